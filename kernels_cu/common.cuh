// Types and small tools for every kernel. Nothing here needs CUDA's own headers, which are slow to compile.
#include "primitives.cuh"

using Index = long long;  // what a Python int arrives as
constexpr int WARP = 32;
constexpr unsigned ALL_LANES = ~0u;

// The half-precision types are only for storage: arithmetic on them happens in float.
struct Half {
  unsigned short bits;
  Half() = default;
  __device__ Half(float value) : bits(float_to_half(value)) {}
  __device__ operator float() const { return half_to_float(bits); }
};

struct BFloat16 {
  unsigned short bits;
  BFloat16() = default;
  __device__ BFloat16(float value) {
    const unsigned wide = __float_as_uint(value);
    bits = value != value ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;  // to nearest, ties to even
  }
  __device__ operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

// The type that arithmetic on a T is done in.
template <class T> struct Widened { using Type = T; };
template <> struct Widened<Half> { using Type = float; };
template <> struct Widened<BFloat16> { using Type = float; };
template <class T> using Wide = typename Widened<T>::Type;

template <class A, class B> constexpr bool SAME = false;
template <class A> constexpr bool SAME<A, A> = true;

template <class T> __device__ inline T infinity() { return T(__uint_as_float(0x7f800000)); }
template <class T> __device__ inline T not_a_number() { return T(__uint_as_float(0x7fc00000)); }

// N adjacent values that one instruction loads or stores, so at most 16 bytes.
template <class T, int N> struct alignas(sizeof(T) * N) Pack { T at[N]; };

// An unsigned type of this size, for copying rows whatever their dtype.
template <int BYTES> struct Untyped { using Type = Pack<unsigned, BYTES / 4>; };
template <> struct Untyped<2> { using Type = unsigned short; };
template <> struct Untyped<1> { using Type = unsigned char; };

// An array argument of an ElementwiseKernel.
struct Address {
  unsigned long long bits;
  template <class T> __device__ operator T*() const { return reinterpret_cast<T*>(bits); }
};

__device__ inline Index thread_in_grid() { return Index(blockIdx.x) * blockDim.x + threadIdx.x; }

// The sum over each group of COUNT adjacent lanes, in a fixed order. All lanes of the warp call it, and get their sum.
template <int COUNT = WARP, class T> __device__ inline T sum_of_lanes(T own) {
#pragma unroll
  for (int flip = 1; flip < COUNT; flip *= 2) own += __shfl_xor_sync(ALL_LANES, own, flip);
  return own;
}

// The sequence that holds `row`, known to lie in [low, high). An empty sequence is never the answer.
__device__ inline Index sequence_of(Index row, const Index* __restrict__ offsets, Index low, Index high) {
  while (high - low > 1) {
    const Index middle = (low + high) / 2;
    if (offsets[middle] <= row) low = middle;
    else high = middle;
  }
  return low;
}

// A barrier for a team of blocks in a cooperative grid. The team's counter starts at zero.
struct TeamBarrier {
  unsigned long long* counter;
  unsigned blocks;
  unsigned long long target = 0;

  __device__ void sync() {
    target += blocks;
    __syncthreads();
    if (blocks == 1) return;
    if (threadIdx.x == 0) {
      __threadfence();
      atomicAdd(counter, 1ull);
      await_count(counter, target);
    }
    __syncthreads();
  }
};
