# Builds the emulated libcuda and libnvrtc in the current directory:
#
#     make -f tests/cuda_emulator/Makefile [SANITIZE=1]

SOURCE_DIRECTORY := $(dir $(abspath $(lastword $(MAKEFILE_LIST))))
FLAGS := -std=c++17 -shared -fPIC -fno-strict-aliasing -march=native
# AddressSanitizer does not track fiber stacks, so -fsanitize=undefined checks local array bounds.
SANITIZER_FLAGS := $(if $(SANITIZE),-fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all --param asan-stack=0)
KERNEL_COMMAND := g++ $(FLAGS) -O1 $(SANITIZER_FLAGS) -include $(SOURCE_DIRECTORY)prelude.h -Wl,--no-as-needed -L$(CURDIR) -lcuda -x c++

all: libcuda.so libnvrtc.so.13 cuda12/libnvrtc.so.12

libcuda.so: $(SOURCE_DIRECTORY)driver.cpp $(SOURCE_DIRECTORY)threads.cpp $(wildcard $(SOURCE_DIRECTORY)*.h) $(SOURCE_DIRECTORY)Makefile
	g++ $(FLAGS) -O2 -fcf-protection=none -Wall -Werror $(filter %.cpp,$^) -o $@

# Rebuilding invalidates the cached cubins.
libnvrtc.so.13 cuda12/libnvrtc.so.12: $(SOURCE_DIRECTORY)nvrtc.cpp $(wildcard $(SOURCE_DIRECTORY)*.h) $(SOURCE_DIRECTORY)Makefile
	rm -rf cache
	mkdir -p $(@D)
	g++ $(FLAGS) -Wall -Werror -DNVRTC_MAJOR=$(subst .,,$(suffix $@)) -DCOMPILE='"$(KERNEL_COMMAND)"' $< -o $@
