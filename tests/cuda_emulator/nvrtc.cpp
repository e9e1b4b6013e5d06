// An emulated libnvrtc. Its cubins are host shared libraries, built by the command COMPILE with
// the source path as its next argument.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <iterator>
#include <string>

#include "common.h"

namespace {

enum Result { OK = 0, INVALID_OPTION = 5, COMPILATION = 6 };

constexpr int ARCHITECTURES[] = {80, 86, 89, 90};

struct Program {
  std::string source, cubin, log;
  bool is_ptx = false;
};

struct TemporaryFile {
  int file = memfd_create("nvrtc", MFD_CLOEXEC);
  std::string path = "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file);

  ~TemporaryFile() { close(file); }
  std::string read_contents() const {
    std::ifstream stream(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(stream), {}};
  }
};

// Generates the wrapper through which the emulated driver calls the only kernel of `source`.
std::string generate_entry_point(const std::string& source) {
  size_t start = source.find(") ", source.rfind("KERNEL(")) + 2;
  std::string name = source.substr(start, source.find('(', start) - start);
  return "\ntemplate <class P> P get_parameter(void (*)(P));\n"
         "using Parameter = decltype(get_parameter(" + name + "));\n"
         "extern \"C\" const u64 parameter_bytes = sizeof(Parameter);\n"
         "extern \"C\" void call_kernel(const void* parameter) { " + name + "(*(const Parameter*)parameter); }\n";
}

}  // namespace

extern "C" {

Result nvrtcVersion(int* major, int* minor) { return *major = NVRTC_MAJOR, *minor = 0, OK; }
Result nvrtcGetNumSupportedArchs(int* count) { return *count = std::size(ARCHITECTURES), OK; }
Result nvrtcGetSupportedArchs(int* destination) { return std::copy_n(ARCHITECTURES, std::size(ARCHITECTURES), destination), OK; }

Result nvrtcCreateProgram(Program** program, const char* source, const char*, int, const char**, const char**) {
  return *program = new Program{source, "", ""}, OK;
}

Result nvrtcDestroyProgram(Program** program) { return delete *program, OK; }

Result nvrtcCompileProgram(Program* program, int, const char** options) {
  int architecture = 0;
  program->is_ptx = sscanf(options[0], "--gpu-architecture=compute_%d", &architecture);
  sscanf(options[0], "--gpu-architecture=sm_%d", &architecture);
  if (!std::count(std::begin(ARCHITECTURES), std::end(ARCHITECTURES), architecture)) return INVALID_OPTION;
  if (read_setting("EMULATOR_FAIL_COMPILATION", 0)) return COMPILATION;
  TemporaryFile source, cubin, log;
  std::ofstream(source.path) << program->source << generate_entry_point(program->source);
  std::string command = "env -u LD_PRELOAD " COMPILE " " + source.path + " -o " + cubin.path + " 2>" + log.path;
  int status = system(command.c_str());
  program->cubin = cubin.read_contents();
  program->log = log.read_contents();
  return status ? COMPILATION : OK;
}

// A virtual architecture has no cubin. Its PTX is the same shared library.
Result nvrtcGetCUBINSize(Program* program, size_t* bytes) { return *bytes = program->is_ptx ? 0 : program->cubin.size(), OK; }
Result nvrtcGetPTXSize(Program* program, size_t* bytes) { return *bytes = program->cubin.size(), OK; }
Result nvrtcGetPTX(Program* program, char* ptx) { return program->cubin.copy(ptx, program->cubin.size()), OK; }
Result nvrtcGetCUBIN(Program* program, char* cubin) { return program->cubin.copy(cubin, program->cubin.size()), OK; }
Result nvrtcGetProgramLogSize(Program* program, size_t* bytes) { return *bytes = program->log.size() + 1, OK; }
Result nvrtcGetProgramLog(Program* program, char* log) { return strcpy(log, program->log.c_str()), OK; }
}
