// All inline PTX of the kernels.

__device__ inline float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ inline unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// The block's share of the `shared_bytes` given at launch.
template <class T> __device__ inline T* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char dynamic_bytes[];
  return reinterpret_cast<T*>(dynamic_bytes);
}

// Only a hint. For sm_120 and sm_121, CUDA 12's assembler crashes on it in kernels that are short of registers.
__device__ inline void prefetch(const void* p) {
#if __CUDA_ARCH__ < 1200 || __CUDACC_VER_MAJOR__ >= 13
  asm volatile("prefetch.global.L1 [%0];" ::"l"(p));
#endif
}

// Spins until other blocks have raised the counter to `target`; what they wrote before is then visible.
__device__ inline void await_count(const unsigned long long* counter, unsigned long long target) {
  unsigned long long seen;
  do {
    asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(seen) : "l"(counter) : "memory");
  } while (seen < target);
}

// Whole warp, from sm_80: d[16, 8] += a[16, 16] * b[16, 8], with half-precision operands and float sums.
template <bool BFLOAT> __device__ inline void mma(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
#define MMA(TYPE)                                                                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." TYPE "." TYPE ".f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (BFLOAT) MMA("bf16");
  else MMA("f16");
#undef MMA
}

// The rest needs sm_90 and CUDA 12.8.

__device__ inline unsigned shared_address(const void* p) { return (unsigned)__cvta_generic_to_shared(p); }

__device__ inline void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// Each phase of the barrier takes one `expect`. Other blocks may use it after the next `cluster_sync`.
__device__ inline void init_barrier(unsigned long long* barrier) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(barrier)));
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Writes 16 bytes into block `rank`'s shared memory and counts them on that block's barrier.
__device__ inline void send(void* where, unsigned long long* barrier, int rank, const unsigned (&v)[4]) {
  asm volatile("{ .reg .b32 a, b; mapa.shared::cluster.u32 a, %0, %2; mapa.shared::cluster.u32 b, %1, %2;"
               "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [a], {%3,%4,%5,%6}, [b]; }"
               ::"r"(shared_address(where)), "r"(shared_address(barrier)), "r"(rank),
                 "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]) : "memory");
}

// Lets the current phase end once `bytes` have landed, counting any that came early.
__device__ inline void expect(unsigned long long* barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
               ::"r"(shared_address(barrier)), "r"(bytes) : "memory");
}

// Waits for the end of the phase with this parity. Senders are in other blocks, so the acquire has
// cluster scope; confining it to shared memory spares L1, which a full one would flush.
__device__ inline void await(unsigned long long* barrier, int parity) {
  unsigned done;
  do {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.relaxed.cluster.shared::cta.b64 p, [%1], %2;"
                 "selp.b32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(shared_address(barrier)), "r"(parity) : "memory");
  } while (!done);
  asm volatile("fence.acquire.sync_restrict::shared::cluster.cluster;" ::: "memory");
}
