// Every hardware instruction that the kernels use. tests/cuda_emulator implements each on the host.
#ifdef __CUDACC_RTC__

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define DEVICE __device__ __forceinline__
#define KERNEL(threads, resident_blocks) extern "C" __global__ void __launch_bounds__(threads, resident_blocks)
#define EXPORT __device__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define UNROLL_BY_8 _Pragma("unroll 8")

// The range lets the compiler omit the code for negative dividends, which saves registers.
DEVICE int get_thread_index() {
  int index = threadIdx.x;
  __builtin_assume(index >= 0 && index < 256);
  return index;
}

DEVICE int get_block_index() { return blockIdx.x; }
DEVICE void synchronize_block() { __syncthreads(); }
DEVICE float shuffle_lane(float value, int lane) { return __shfl_sync(~0u, value, lane); }
DEVICE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

template <class T> DEVICE T& get_shared_memory() {
  extern __shared__ __align__(128) char memory[];
  return *(T*)memory;
}

// Rounds to nearest, with ties away from zero.
DEVICE u32 to_tf32(float value) {
  u32 rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
  return rounded;
}

// Rounds to nearest, with ties to even.
DEVICE u32 to_bf16_pair(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Unlike fmaxf, this returns NaN if an operand is NaN.
DEVICE float select_max_or_nan(float a, float b) {
  float maximum;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(maximum) : "f"(a), "f"(b));
  return maximum;
}

#define DEFINE_MMA(name, shape) \
  DEVICE void name(float (&c)[4], const u32 (&a)[4], const u32 (&b)[2]) { \
    asm volatile("mma.sync.aligned." shape ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1])); \
  }
DEFINE_MMA(multiply_accumulate_tf32, "m16n8k8.row.col.f32.tf32.tf32")
DEFINE_MMA(multiply_accumulate_bf16, "m16n8k16.row.col.f32.bf16.bf16")

#define DEFINE_LDMATRIX(name, modifier) \
  DEVICE void name(u32 (&destination)[4], const void* row) { \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" modifier ".shared.b16 {%0,%1,%2,%3}, [%4];" \
                 : "=r"(destination[0]), "=r"(destination[1]), "=r"(destination[2]), "=r"(destination[3]) \
                 : "r"((u32)__cvta_generic_to_shared(row)) \
                 : "memory"); \
  }
DEFINE_LDMATRIX(load_matrices, "")
DEFINE_LDMATRIX(load_matrices_transposed, ".trans")

// Starts a copy of 16 bytes to shared memory. Unless `is_valid`, it writes zeros and reads nothing.
DEVICE void copy_async(void* destination, const void* source, bool is_valid) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
               :: "r"((u32)__cvta_generic_to_shared(destination)), "l"(source), "r"(is_valid ? 16 : 0));
}
DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> DEVICE void wait_for_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// Programmatic dependent launch: waits until the preceding kernels have finished, then lets the
// following ones start their prologues.
DEVICE void synchronize_grid_dependencies() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

DEVICE u64 read_nanoseconds() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time) :: "memory");
  return time;
}

#endif
