// An emulated libcuda. Stream operations are deferred at random until a synchronization. Graph
// nodes run in a random topological order, and blocks in a random order.

#include <dlfcn.h>
#include <elf.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "common.h"
#include "prelude.h"

namespace {

enum Result { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_FOUND = 500 };

struct Module {
  void* library;
  int file;
  void (*kernel)(const void*);
  size_t parameter_bytes;
  int max_threads;
  unsigned max_shared_bytes = 48 << 10;
};

struct Launch {
  Module* module;
  unsigned blocks, threads, shared_bytes;
  std::vector<char> parameter;

  bool is_valid() const {
    return blocks > 0 && blocks < 1u << 31 && threads > 0 && threads <= unsigned(module->max_threads) && shared_bytes <= module->max_shared_bytes;
  }
  void run_blocks() const {
    for (int block : generate_permutation(blocks)) run_block(module->kernel, parameter.data(), block, threads, shared_bytes);
  }
};

struct Node {
  Launch launch;
  std::vector<size_t> dependencies;
};
using Graph = std::vector<Node>;

// CUDA_KERNEL_NODE_PARAMS_v2.
struct NodeParameters {
  Module* function;
  unsigned grid[3], block[3], shared_bytes;
  void **parameters, **extra, *kernel, *context;
};

struct Stream {
  std::deque<std::function<void()>> queue;
  size_t completed_count = 0;

  size_t get_end_position() const { return completed_count + queue.size(); }
  void run_until(size_t position) {
    while (completed_count < position) {
      auto operation = std::move(queue.front());
      queue.pop_front();
      completed_count++;
      operation();
    }
  }
  Result enqueue_operation(std::function<void()> operation) {
    queue.push_back(std::move(operation));
    if (rng() % 8 == 0) run_until(get_end_position());
    return OK;
  }
};

struct Event {
  Stream* stream = nullptr;
  size_t position = 0;

  void wait_until_complete() const {
    if (stream) stream->run_until(position);
  }
};

using Allocations = std::map<const char*, size_t>;

std::mutex driver_mutex;
thread_local void* context;
std::deque<Stream> streams;
Allocations device_memory, pinned_memory, module_globals;
// The allocations that netc filled with NaN, which are those that a step computes.
std::set<const char*> computed_arrays;
const size_t page_bytes = getpagesize();

// Printed at exit, for the tests.
struct CallCounts {
  long graph_launches, kernel_launches, stream_synchronizations, bytes_sent;
  ~CallCounts() {
    if (read_setting("EMULATOR_COUNTS", 0))
      fprintf(stderr, "emulator: {\"graph_launches\": %ld, \"kernel_launches\": %ld, \"stream_synchronizations\": %ld, \"bytes_sent\": %ld}\n",
              graph_launches, kernel_launches, stream_synchronizations, bytes_sent);
  }
} counts;

bool contains_range(const Allocations& allocations, const char* start, size_t bytes) {
  auto after = allocations.upper_bound(start);
  return after != allocations.begin() && start + bytes <= std::prev(after)->first + std::prev(after)->second;
}

size_t get_total_bytes() { return read_setting("EMULATOR_MEMORY", 8l << 30); }

size_t get_free_bytes() {
  size_t used = 0;
  for (auto [start, bytes] : device_memory) used += bytes;
  return get_total_bytes() - used;
}

// New memory is filled with NaN, so that a read of uninitialized memory is detected.
Result allocate_memory(Allocations& allocations, char** start, size_t bytes) {
  if (bytes == 0) return INVALID_VALUE;
  size_t alignment = prologue_check ? page_bytes : 256, padding = prologue_check ? -bytes % page_bytes : 0;
  if (posix_memalign((void**)start, alignment, bytes + padding)) return OUT_OF_MEMORY;
  allocations[(char*)memset(*start, 0xff, bytes)] = bytes;
  return OK;
}

Result free_allocation(Allocations& allocations, char* start) {
  if (!allocations.erase(start)) return INVALID_VALUE;
  computed_arrays.erase(start);
  free(start);
  return OK;
}

Launch capture_launch(Module* module, unsigned blocks, unsigned threads, unsigned shared_bytes, void** parameters) {
  char* first = (char*)parameters[0];
  return {module, blocks, threads, shared_bytes, {first, first + module->parameter_bytes}};
}

Result add_edge(Graph& graph, size_t source, size_t destination) {
  if (source == 0 || source >= destination || destination > graph.size()) return INVALID_VALUE;
  std::vector<size_t>& dependencies = graph[destination - 1].dependencies;
  if (std::count(dependencies.begin(), dependencies.end(), source - 1)) return INVALID_VALUE;
  return dependencies.push_back(source - 1), OK;
}

// A depth-first search from random roots, so that a node often runs as early as its edges allow.
void run_graph(const Graph& graph) {
  std::vector<bool> is_visited(graph.size());
  std::function<void(size_t)> run_node = [&](size_t node) {
    if (is_visited[node]) return;
    is_visited[node] = true;
    for (int dependency : generate_permutation(graph[node].dependencies.size())) run_node(graph[node].dependencies[dependency]);
    graph[node].launch.run_blocks();
  };
  for (int node : generate_permutation(graph.size())) run_node(node);
}

}  // namespace

// At level 2 all device memory is inaccessible, which tests the check itself.
void protect_device_memory(bool is_protected) {
  auto report_access = [](int) {
    fputs("emulator: a kernel accessed memory before it waited for its dependencies\n", stderr);
    _exit(1);
  };
  signal(SIGSEGV, is_protected ? +report_access : SIG_DFL);
  for (auto [start, bytes] : device_memory) {
    int prologue_access = prologue_check == 2 || computed_arrays.count(start) ? PROT_NONE : PROT_READ;
    assert_condition(!mprotect((void*)start, bytes, is_protected ? prologue_access : PROT_READ | PROT_WRITE), "mprotect failed");
  }
}

#define LOCK_CONTEXT                   \
  std::lock_guard lock(driver_mutex); \
  if (!context) return INVALID_CONTEXT

extern "C" {

Result cuInit(unsigned) { return read_setting("EMULATOR_GPUS", 1) ? OK : NO_DEVICE; }
Result cuGetErrorString(Result, const char** text) { return *text = "emulator error", OK; }
Result cuDriverGetVersion(int* version) { return *version = read_setting("EMULATOR_DRIVER", 13000), OK; }
Result cuDeviceGetCount(int* count) { return *count = read_setting("EMULATOR_GPUS", 1), OK; }
Result cuDeviceGet(int* device, int ordinal) { return *device = ordinal, OK; }
Result cuDeviceGetName(char* name, int bytes, int) { return snprintf(name, bytes, "host emulator"), OK; }

Result cuDeviceGetAttribute(int* value, int attribute, int) {
  constexpr int MULTIPROCESSOR_COUNT = 16, INTEGRATED = 18, MAJOR = 75, MINOR = 76, MEMORY_POOLS_SUPPORTED = 115;
  if (attribute == MEMORY_POOLS_SUPPORTED) return *value = 1, OK;
  if (attribute == MULTIPROCESSOR_COUNT) return *value = 132, OK;
  if (attribute == INTEGRATED) return *value = read_setting("EMULATOR_INTEGRATED", 0), OK;
  int architecture = read_setting("EMULATOR_ARCHITECTURE", 90);
  *value = attribute == MAJOR ? architecture / 10 : architecture % 10;
  return attribute == MAJOR || attribute == MINOR ? OK : INVALID_VALUE;
}

Result cuDevicePrimaryCtxRetain(void** primary, int) { return *primary = &streams, OK; }
Result cuCtxGetCurrent(void** current) { return *current = context, OK; }
Result cuCtxSetCurrent(void* current) { return context = current, OK; }

Result cuCtxSynchronize() {
  LOCK_CONTEXT;
  for (Stream& stream : streams) stream.run_until(stream.get_end_position());
  return OK;
}

Result cuMemGetInfo_v2(size_t* free, size_t* total) {
  LOCK_CONTEXT;
  return *free = std::min<size_t>(get_free_bytes(), read_setting("EMULATOR_REPORTED_FREE", -1)), *total = get_total_bytes(), OK;
}

Result cuMemAllocAsync(char** start, size_t bytes, Stream*) {
  LOCK_CONTEXT;
  return bytes > get_free_bytes() ? OUT_OF_MEMORY : allocate_memory(device_memory, start, bytes);
}

Result cuMemFreeAsync(char* start, Stream* stream) {
  LOCK_CONTEXT;
  return stream->enqueue_operation([=] { assert_condition(free_allocation(device_memory, start) == OK, "cuMemFreeAsync got an unallocated address"); });
}

Result cuMemHostAlloc(char** start, size_t bytes, unsigned) {
  LOCK_CONTEXT;
  return allocate_memory(pinned_memory, start, bytes);
}

Result cuMemFreeHost(char* start) {
  LOCK_CONTEXT;
  return free_allocation(pinned_memory, start);
}

Result cuMemsetD8Async(char* destination, unsigned char byte, size_t bytes, Stream* stream) {
  LOCK_CONTEXT;
  if (!contains_range(device_memory, destination, bytes)) return INVALID_VALUE;
  if (byte == 0xff) computed_arrays.insert(destination);
  return stream->enqueue_operation([=] { memset(destination, byte, bytes); });
}

// Pinned memory is read when the copy runs. Other memory is staged before the call returns.
Result cuMemcpyHtoDAsync_v2(char* destination, const char* source, size_t bytes, Stream* stream) {
  LOCK_CONTEXT;
  if (!contains_range(device_memory, destination, bytes)) return INVALID_VALUE;
  counts.bytes_sent += bytes;
  if (contains_range(pinned_memory, source, bytes)) return stream->enqueue_operation([=] { memcpy(destination, source, bytes); });
  return stream->enqueue_operation([destination, staged = std::string(source, bytes)] { memcpy(destination, staged.data(), staged.size()); });
}

Result cuMemcpyDtoHAsync_v2(char* destination, const char* source, size_t bytes, Stream* stream) {
  LOCK_CONTEXT;
  if (!contains_range(device_memory, source, bytes) && !contains_range(module_globals, source, bytes)) return INVALID_VALUE;
  return stream->enqueue_operation([=] { memcpy(destination, source, bytes); });
}

Result cuStreamCreate(Stream** stream, unsigned) {
  LOCK_CONTEXT;
  return *stream = &streams.emplace_back(), OK;
}

Result cuStreamDestroy_v2(Stream*) { return OK; }

Result cuStreamSynchronize(Stream* stream) {
  LOCK_CONTEXT;
  counts.stream_synchronizations++;
  return stream->run_until(stream->get_end_position()), OK;
}

Result cuStreamWaitEvent(Stream* stream, Event* event, unsigned) {
  LOCK_CONTEXT;
  return stream->enqueue_operation([recorded = *event] { recorded.wait_until_complete(); });
}

Result cuEventCreate(Event** event, unsigned) {
  LOCK_CONTEXT;
  return *event = new Event, OK;
}

Result cuEventDestroy_v2(Event* event) { return delete event, OK; }

Result cuEventRecord(Event* event, Stream* stream) {
  LOCK_CONTEXT;
  return *event = {stream, stream->get_end_position()}, OK;
}

Result cuEventSynchronize(Event* event) {
  LOCK_CONTEXT;
  return event->wait_until_complete(), OK;
}

// An emulated cubin is a shared library, which ends with its section headers.
Result cuModuleLoadData(Module** module, const Elf64_Ehdr* image) {
  LOCK_CONTEXT;
  ssize_t bytes = image->e_shoff + image->e_shnum * image->e_shentsize;
  int file = memfd_create("cubin", 0);
  if (write(file, image, bytes) != bytes) return INVALID_IMAGE;
  void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
  if (!library) return fprintf(stderr, "emulator: %s\n", dlerror()), INVALID_IMAGE;
  *module = new Module{library, file, (void (*)(const void*))dlsym(library, "call_kernel"),
                       *(size_t*)dlsym(library, "parameter_bytes"), *(int*)dlsym(library, "max_threads")};
  return OK;
}

Result cuModuleGetFunction(Module** function, Module* module, const char* name) {
  return *function = module, dlsym(module->library, name) ? OK : NOT_FOUND;
}

// Every global of the kernels is an `int`.
Result cuModuleGetGlobal_v2(char** address, size_t* bytes, Module* module, const char* name) {
  LOCK_CONTEXT;
  if (!(*address = (char*)dlsym(module->library, name))) return NOT_FOUND;
  return module_globals[*address] = *bytes = sizeof(int), OK;
}

// The limit is that of sm_86 and sm_89, the lowest of any supported GPU.
Result cuFuncSetAttribute(Module* function, int attribute, int value) {
  constexpr int MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
  if (attribute != MAX_DYNAMIC_SHARED_SIZE_BYTES || value > 99 << 10) return INVALID_VALUE;
  return function->max_shared_bytes = value, OK;
}

Result cuModuleUnload(Module* module) {
  LOCK_CONTEXT;
  dlclose(module->library);
  close(module->file);
  return delete module, OK;
}

Result cuLaunchKernel(Module* function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads, unsigned block_y,
                      unsigned block_z, unsigned shared_bytes, Stream* stream, void** parameters, void** extra) {
  LOCK_CONTEXT;
  Launch launch = capture_launch(function, blocks, threads, shared_bytes, parameters);
  if (!launch.is_valid() || grid_y * grid_z * block_y * block_z != 1 || extra) return INVALID_VALUE;
  counts.kernel_launches++;
  return stream->enqueue_operation([launch] { launch.run_blocks(); });
}

Result cuGraphCreate(Graph** graph, unsigned) { return *graph = new Graph, OK; }
Result cuGraphDestroy(Graph* graph) { return delete graph, OK; }
Result cuGraphExecDestroy(Graph* graph) { return delete graph, OK; }

// A node's handle is its index plus one.
Result cuGraphAddKernelNode_v2(size_t* handle, Graph* graph, const size_t* dependencies, size_t count, const NodeParameters* parameters) {
  LOCK_CONTEXT;
  Node node{capture_launch(parameters->function, parameters->grid[0], parameters->block[0], parameters->shared_bytes, parameters->parameters), {}};
  if (!node.launch.is_valid() || parameters->grid[1] * parameters->grid[2] * parameters->block[1] * parameters->block[2] != 1) return INVALID_VALUE;
  graph->push_back(node);
  *handle = graph->size();
  for (size_t i = 0; i < count; i++)
    if (add_edge(*graph, dependencies[i], *handle)) return INVALID_VALUE;
  return OK;
}

// A programmatic edge runs as an ordinary one. Drivers have this function from CUDA 12.3.
Result cuGraphAddDependencies_v2(Graph* graph, const size_t* source, const size_t* destination, const void* edge_data, size_t count) {
  LOCK_CONTEXT;
  // The programmatic port, the default port, the programmatic type and reserved zeros.
  constexpr unsigned char PROGRAMMATIC_EDGE[8] = {1, 0, 1};
  if (memcmp(edge_data, PROGRAMMATIC_EDGE, sizeof PROGRAMMATIC_EDGE)) return INVALID_VALUE;
  assert_condition(read_setting("EMULATOR_DRIVER", 13000) >= 12030 && read_setting("EMULATOR_ARCHITECTURE", 90) >= 90, "this GPU has no programmatic edges");
  return count == 1 ? add_edge(*graph, *source, *destination) : INVALID_VALUE;
}

Result cuGraphKernelNodeSetAttribute(size_t, int attribute, const void*) {
  constexpr int PRIORITY = 8;
  return attribute == PRIORITY ? OK : INVALID_VALUE;
}

Result cuGraphInstantiateWithFlags(Graph** instance, Graph* graph, unsigned long long) {
  LOCK_CONTEXT;
  *instance = new Graph(*graph);
  size_t missing_edge_node = read_setting("EMULATOR_MISSING_EDGE", -1);
  if (missing_edge_node < graph->size() && !(*graph)[missing_edge_node].dependencies.empty()) (**instance)[missing_edge_node].dependencies.pop_back();
  return OK;
}

Result cuGraphLaunch(Graph* graph, Stream* stream) {
  LOCK_CONTEXT;
  counts.graph_launches++;
  return stream->enqueue_operation([graph] { run_graph(*graph); });
}
}
