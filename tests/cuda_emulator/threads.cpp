// A block's threads as fibers. Each warp runs alone until the next barrier, with warps and lanes
// in a random order, which is the schedule most likely to expose a data race.

#include <sys/mman.h>
#include <ucontext.h>

#include <chrono>
#include <cstring>

#include "common.h"
#include "prelude.h"

int current_thread, current_block;
char* shared_memory;

namespace {

enum class State { Ready, InWarpInstruction, AtBarrier, Finished };

// An instruction of a whole warp, given each lane's operands.
using Instruction = void (*)(void** lanes);

// A `cp.async` that has not completed. A null `from` writes zeros.
struct Copy {
  void* destination;
  const void* source;
  int group;
};

struct Fiber {
  void* resume_context[5];
  bool is_started;
  State state;
  // The source line of the barrier or the warp instruction at which it is suspended.
  int line;
  Instruction instruction;
  std::vector<Copy> copies;
  int committed_groups, dependency_waits;
};

constexpr int MAX_THREADS = 1024, DEPENDENCY_WAIT_LINE = -1;
Fiber fibers[MAX_THREADS];
void* operands[MAX_THREADS];
void* scheduler[5];
unsigned shared_size;
void (*kernel)(const void*);
const void* parameter;

// swapcontext makes a system call each time, so it only starts a fiber.
[[gnu::noipa]] void jump_to_context(void** destination) { __builtin_longjmp(destination, 1); }
[[gnu::noipa]] void switch_context(void** source, void** destination) {
  if (!__builtin_setjmp(source)) jump_to_context(destination);
}

void suspend_fiber(State state) {
  fibers[current_thread].state = state;
  switch_context(fibers[current_thread].resume_context, scheduler);
}

void run_fiber() {
  for (;;) {
    Fiber& fiber = fibers[current_thread];
    fiber.committed_groups = fiber.dependency_waits = 0;
    kernel(parameter);
    assert_condition(fiber.dependency_waits == 1, "a thread did not wait exactly once for the preceding kernels");
    fiber.copies.clear();
    suspend_fiber(State::Finished);
  }
}

[[gnu::noipa]] void start_fiber() {
  // An odd size maps the tops of the stacks to different cache sets.
  size_t bytes = (256 << 10) + 320 * current_thread;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  context.uc_stack.ss_size = bytes;
  makecontext(&context, run_fiber, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void run_thread(int thread) {
  current_thread = thread;
  if (fibers[thread].is_started) return switch_context(scheduler, fibers[thread].resume_context);
  fibers[thread].is_started = true;
  start_fiber();
}

void run_warp(int first, const std::vector<int>& lanes) {
  for (;;) {
    for (int lane : lanes) run_thread(first + lane);
    const Fiber& leader = fibers[first];
    for (int lane = 1; lane < 32; lane++) {
      const Fiber& other = fibers[first + lane];
      assert_condition(other.state == leader.state && other.instruction == leader.instruction &&
                  (leader.state == State::Finished || other.line == leader.line),
              "the lanes of a warp diverged at a warp instruction or a barrier");
    }
    if (leader.state != State::InWarpInstruction) return;
    leader.instruction(&operands[first]);
  }
}

void execute_warp_instruction(Instruction instruction, void* lane_operands, int line) {
  fibers[current_thread].line = line;
  fibers[current_thread].instruction = instruction;
  operands[current_thread] = lane_operands;
  suspend_fiber(State::InWarpInstruction);
}

struct Fragments {
  float* c;
  const u32 *a, *b;
};

// The fragment layouts of the PTX manual's "Matrix Fragments for mma.m16n8k8" (K = 8, TF32) and
// "for mma.m16n8k16 with floating point type" (K = 16, bf16).
template <int K> void execute_mma(void** lanes) {
  constexpr int PACKED = K / 8;
  auto unpack_element = [](u32 bits, int half) {
    return __builtin_bit_cast(float, PACKED == 1 ? bits & ~0x1fffu : bits >> (16 * half) << 16);
  };
  float a[K][16], b[K][8], product[8][16] = {};
  for (int lane = 0; lane < 32; lane++) {
    auto& lane_operands = *(Fragments*)lanes[lane];
    int group = lane / 4;
    for (int half = 0; half < PACKED; half++) {
      int k = lane % 4 * PACKED + half;
      for (int i = 0; i < 4; i++) a[k + i / 2 * K / 2][group + i % 2 * 8] = unpack_element(lane_operands.a[i], half);
      for (int i = 0; i < 2; i++) b[k + i * K / 2][group] = unpack_element(lane_operands.b[i], half);
    }
  }
  for (int n = 0; n < 8; n++)
    for (int k = 0; k < K; k++)
      for (int m = 0; m < 16; m++) product[n][m] += a[k][m] * b[k][n];
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 4; i++) ((Fragments*)lanes[lane])->c[i] += product[lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8];
}

void require_shared_vector(const void* address) {
  u64 offset = (const char*)address - shared_memory;
  assert_condition(offset % 16 == 0 && offset < shared_size && offset + 16 <= shared_size, "a vector is misaligned, or outside shared memory");
}

struct MatrixRow {
  u32* destination;
  const u16* row;
};

// `ldmatrix.m8n8.x4`: lanes 8i to 8i + 7 give the rows of matrix i, and each lane gets two adjacent
// elements of every matrix in register i.
template <bool TRANSPOSED> void execute_ldmatrix(void** lanes) {
  for (int matrix = 0; matrix < 4; matrix++) {
    auto get_row = [&](int row) { return ((MatrixRow*)lanes[8 * matrix + row])->row; };
    int banks = 0;
    for (int row = 0; row < 8; row++) require_shared_vector(get_row(row)), banks |= 1 << (u64)get_row(row) / 16 % 8;
    assert_condition(banks == 255, "ldmatrix has a bank conflict");
    for (int lane = 0; lane < 32; lane++) {
      auto get_element = [&](int column) -> u32 { return TRANSPOSED ? get_row(column)[lane / 4] : get_row(lane / 4)[column]; };
      ((MatrixRow*)lanes[lane])->destination[matrix] = get_element(lane % 4 * 2) | get_element(lane % 4 * 2 + 1) << 16;
    }
  }
}

struct ShuffleOperands {
  float input;
  int lanes;
  float output;
};

void execute_shuffle(void** lanes) {
  for (int lane = 0; lane < 32; lane++) {
    auto& lane_operands = *(ShuffleOperands*)lanes[lane];
    lane_operands.output = ((ShuffleOperands*)lanes[lane ^ lane_operands.lanes])->input;
  }
}

}  // namespace

void synchronize_block(int line) {
  static const long skipped_line = read_setting("EMULATOR_MISSING_BARRIER", 0);
  if (line == skipped_line) return;
  fibers[current_thread].line = line;
  suspend_fiber(State::AtBarrier);
}

float shuffle_xor(float value, int lanes, int line) {
  ShuffleOperands lane_operands{value, lanes, 0};
  execute_warp_instruction(execute_shuffle, &lane_operands, line);
  return lane_operands.output;
}

void multiply_accumulate_tf32(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2], int line) {
  Fragments lane_operands{c, a, b};
  execute_warp_instruction(execute_mma<8>, &lane_operands, line);
}

void multiply_accumulate_bf16(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2], int line) {
  Fragments lane_operands{c, a, b};
  execute_warp_instruction(execute_mma<16>, &lane_operands, line);
}

void load_matrices(u32 (&destination)[4], const void* row, int line) {
  MatrixRow lane_operands{destination, (const u16*)row};
  execute_warp_instruction(execute_ldmatrix<false>, &lane_operands, line);
}

void load_matrices_transposed(u32 (&destination)[4], const void* row, int line) {
  MatrixRow lane_operands{destination, (const u16*)row};
  execute_warp_instruction(execute_ldmatrix<true>, &lane_operands, line);
}

// The destination is filled with NaN immediately, and receives its data as late as PTX allows.
void copy_async(void* destination, const void* source, bool is_valid) {
  require_shared_vector(destination);
  assert_condition((u64)source % 16 == 0, "the source of cp.async is misaligned");
  if (is_valid && prologue_check) (void)*(const volatile char*)source;
  Fiber& fiber = fibers[current_thread];
  fiber.copies.push_back({memset(destination, 0xff, 16), is_valid ? source : nullptr, fiber.committed_groups});
}

void commit_copies() { fibers[current_thread].committed_groups++; }

void complete_copies(int pending_groups) {
  static const long extra_groups = read_setting("EMULATOR_MISSING_WAIT", 0);
  Fiber& fiber = fibers[current_thread];
  auto copy = fiber.copies.begin();
  for (; copy != fiber.copies.end() && copy->group < fiber.committed_groups - pending_groups - extra_groups; copy++)
    copy->source ? memcpy(copy->destination, copy->source, 16) : memset(copy->destination, 0, 16);
  fiber.copies.erase(fiber.copies.begin(), copy);
}

// The prologue check makes this a barrier, so that it covers every thread's whole prologue.
void synchronize_grid_dependencies() {
  fibers[current_thread].dependency_waits++;
  if (prologue_check) synchronize_block(DEPENDENCY_WAIT_LINE);
}

u64 read_nanoseconds() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void run_block(void (*function)(const void*), const void* argument, int block, int threads, unsigned shared_bytes) {
  assert_condition(threads % 32 == 0 && threads <= MAX_THREADS, "the thread count of a block must be a multiple of 32 and at most 1024");
  kernel = function, parameter = argument, current_block = block;
  // A separate allocation, so that AddressSanitizer checks its bounds. It is filled with NaN.
  assert_condition(!posix_memalign((void**)&shared_memory, 128, shared_size = shared_bytes), "out of memory");
  memset(shared_memory, 0xff, shared_bytes);
  for (int thread = 0; thread < threads; thread++) fibers[thread].instruction = nullptr;
  std::vector<int> lanes = generate_permutation(32);
  if (prologue_check) protect_device_memory(true);
  do {
    for (int warp : generate_permutation(threads / 32)) run_warp(32 * warp, lanes);
    for (int thread = 1; thread < threads; thread++)
      assert_condition(fibers[thread].state == fibers[0].state &&
                  (fibers[0].state == State::Finished || fibers[thread].line == fibers[0].line),
              "the threads of a block reached different barriers");
    if (fibers[0].state == State::AtBarrier && fibers[0].line == DEPENDENCY_WAIT_LINE) protect_device_memory(false);
  } while (fibers[0].state != State::Finished);
  free(shared_memory);
}
