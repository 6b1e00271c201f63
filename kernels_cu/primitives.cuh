// All inline PTX of the kernels. Each function has a CPU twin in tests/emulator/primitives.h.
#ifndef PRIMITIVES_CUH
#define PRIMITIVES_CUH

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

__device__ inline void prefetch(const void* p) { asm volatile("prefetch.global.L1 [%0];" ::"l"(p)); }

// Spins until other blocks have raised the counter to `target`; what they wrote before is then visible.
__device__ inline void await_count(const unsigned long long* counter, unsigned long long target) {
  unsigned long long seen;
  do {
    asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(seen) : "l"(counter) : "memory");
  } while (seen < target);
}

#endif
