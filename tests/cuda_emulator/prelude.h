// The host implementation of src/backend/cuda/kernels/prelude.cuh.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define DEVICE static inline
#define EXPORT
#define UNROLL
#define NO_UNROLL
#define UNROLL_BY_8
#define KERNEL(threads, resident_blocks) extern "C" const int max_threads = threads; extern "C" void

struct alignas(8) float2 { float x, y; };
struct alignas(8) int2 { int x, y; };
struct alignas(8) uint2 { u32 x, y; };
struct alignas(16) uint4 { u32 x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };

// Defined in threads.cpp.
extern int current_thread, current_block;
void synchronize_block(int line = __builtin_LINE());
float shuffle_xor(float value, int lanes, int line = __builtin_LINE());
void multiply_accumulate_tf32(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2], int line = __builtin_LINE());
void multiply_accumulate_bf16(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2], int line = __builtin_LINE());
void load_matrices(u32 (&destination)[4], const void* row, int line = __builtin_LINE());
void load_matrices_transposed(u32 (&destination)[4], const void* row, int line = __builtin_LINE());
void copy_async(void* destination, const void* source, bool is_valid);
void commit_copies();
void complete_copies(int pending_groups);
void synchronize_grid_dependencies();
u64 read_nanoseconds();
extern char* shared_memory;
void run_block(void (*kernel)(const void*), const void* parameter, int block, int threads, unsigned shared_bytes);

DEVICE int get_thread_index() { return current_thread; }
DEVICE int get_block_index() { return current_block; }
DEVICE float shuffle_lane(float value, int lane, int line = __builtin_LINE()) { return shuffle_xor(value, (current_thread ^ lane) % 32, line); }

template <class T> DEVICE T& get_shared_memory() { return *(T*)shared_memory; }
template <int PENDING> DEVICE void wait_for_copies() { complete_copies(PENDING); }
DEVICE float select_max_or_nan(float a, float b) { return a != a || a > b ? a : b; }

DEVICE u32 to_tf32(float value) { return value != value ? 0x7fffe000u : (__builtin_bit_cast(u32, value) + 0x1000) & ~0x1fffu; }

DEVICE u32 to_bf16_pair(float low, float high) {
  auto round_to_bf16 = [](float value) {
    u32 bits = __builtin_bit_cast(u32, value);
    return value != value ? 0x7fffu : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return round_to_bf16(low) | round_to_bf16(high) << 16;
}

// The built-in functions of CUDA C++ that the kernels use.
extern "C" float sqrtf(float) noexcept, expf(float) noexcept, logf(float) noexcept, tanhf(float) noexcept, fabsf(float) noexcept;
extern "C" float fmaf(float, float, float) noexcept, fmaxf(float, float) noexcept;
DEVICE float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
DEVICE u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
DEVICE float __fdividef(float a, float b) { return a / b; }
// Blocks run one at a time, so every access is atomic and visible at once.
DEVICE float4 __ldcg(const float4* source) { return *source; }
DEVICE void __threadfence() {}
DEVICE void atomicMax(u64* destination, u64 value) { *destination = *destination > value ? *destination : value; }
DEVICE u32 atomicInc(u32* destination, u32 limit) {
  u32 old = *destination;
  return *destination = old >= limit ? 0 : old + 1, old;
}
DEVICE int min(int a, int b) { return a < b ? a : b; }
DEVICE int max(int a, int b) { return a > b ? a : b; }
