// CUDA's keywords and built-in functions for g++, and the entry point of a kernel's library.
#include "runtime.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __shared__ thread_local
#define memcpy __builtin_memcpy

#define MATH(name)                                                \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline float name(float x) { return __builtin_##name##f(x); }    \
  inline double name(double x) { return __builtin_##name(x); }
MATH(exp) MATH(exp2) MATH(expm1) MATH(log) MATH(log2) MATH(log1p) MATH(tanh) MATH(sqrt) MATH(fabs) MATH(floor)
#define MATH2(name)                                                           \
  inline float name##f(float x, float y) { return __builtin_##name##f(x, y); } \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); }    \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
MATH2(fmax) MATH2(fmin) MATH2(copysign)
inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline float __expf(float x) { return expf(x); }
inline float __logf(float x) { return logf(x); }
inline float __fdividef(float x, float y) { return x / y; }
template <class T> bool isnan(T x) { return x != x; }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
// As on a GPU, a NaN loses to a number.
template <class T> T min(T a, T b) { return b < a || a != a ? b : a; }
template <class T> T max(T a, T b) { return b > a || a != a ? b : a; }

template <class To, class From> To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
inline unsigned __float_as_uint(float x) { return bits_as<unsigned>(x); }
inline int __float_as_int(float x) { return bits_as<int>(x); }
inline float __uint_as_float(unsigned x) { return bits_as<float>(x); }
inline float __int_as_float(int x) { return bits_as<float>(x); }
inline long long __double_as_longlong(double x) { return bits_as<long long>(x); }
inline double __longlong_as_double(long long x) { return bits_as<double>(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }

// Fibers are never interrupted, so plain reads and writes are atomic.
#define ATOMIC(name, result) \
  template <class T> T name(T* p, decltype(+*p) value) { const T old = *p; *p = result; return old; }
ATOMIC(atomicAdd, old + value) ATOMIC(atomicOr, old | value) ATOMIC(atomicExch, value)
ATOMIC(atomicMin, min(old, value)) ATOMIC(atomicMax, max(old, value))
inline void __threadfence() {}

inline void __syncthreads() { emulator::meet_block(); }
inline int __syncthreads_count(int vote) { return emulator::meet_block(vote != 0); }
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) > 0; }
inline int __syncthreads_and(int vote) { return !__syncthreads_or(!vote); }

namespace emulator {
inline int lane() { return threadIdx.x % 32; }

// Every lane's `value`. All 32 must take part; one that has left or gone elsewhere shows as a deadlock.
template <class T> auto from_lanes(const T& value, unsigned mask = ~0u) {
  static_assert(sizeof(T) <= LANE_BYTES);
  require(mask == ~0u, "only whole-warp operations are emulated");
  return [all = pool(&value, sizeof value)](int source) {
    T theirs;
    memcpy(&theirs, all + source * LANE_BYTES, sizeof theirs);
    return theirs;
  };
}
}  // namespace emulator

inline void __syncwarp(unsigned mask = ~0u) { emulator::from_lanes(0, mask); }

template <class T> T __shfl_sync(unsigned mask, T value, int source, int width = 32) {
  return emulator::from_lanes(value, mask)(emulator::lane() / width * width + (source & (width - 1)));
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {
  return __shfl_sync(mask, value, emulator::lane() ^ flip, width);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, int by, int width = 32) {
  return __shfl_sync(mask, value, emulator::lane() - (emulator::lane() % width >= by ? by : 0), width);
}
template <class T> T __shfl_down_sync(unsigned mask, T value, int by, int width = 32) {
  return __shfl_sync(mask, value, emulator::lane() + (emulator::lane() % width + by < width ? by : 0), width);
}
inline unsigned __ballot_sync(unsigned mask, int vote) {
  const auto votes = emulator::from_lanes(vote, mask);
  unsigned bits = 0;
  for (int source = 0; source < 32; ++source) bits |= unsigned(votes(source) != 0) << source;
  return bits;
}
inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) == ~0u; }

#include "primitives.h"

namespace emulator {
// A letter for each parameter: lower case for a value, upper case for a pointer to one, "?" for other pointers.
template <class T> constexpr char LETTER = '!';
template <> constexpr char LETTER<long long> = 'q';
template <> constexpr char LETTER<unsigned long long> = 'q';
template <> constexpr char LETTER<int> = 'i';
template <> constexpr char LETTER<unsigned> = 'i';
template <> constexpr char LETTER<double> = 'd';
template <> constexpr char LETTER<float> = 'f';
template <class T> constexpr char LETTER<const T> = LETTER<T>;
template <class T> constexpr char LETTER<T*> = LETTER<T> == '!' ? '?' : LETTER<T> - 'a' + 'A';

template <class... A> const char* signature(void (*)(A...)) {
  static const char letters[] = {LETTER<A>..., 0};
  return letters;
}

template <class... A> void call(void (*kernel)(A...), void** addresses) {
  struct Ordered { Ordered(void (*f)(A...), A... values) { f(values...); } };
  Ordered{kernel, *static_cast<A*>(*addresses++)...};  // braces evaluate from left to right
}
}  // namespace emulator

#define EXPORT(kernel)                                                                     \
  extern "C" void kernel##_entry(void** addresses) { emulator::call(kernel, addresses); } \
  extern "C" const char* kernel##_signature() { return emulator::signature(kernel); }

extern "C" void* shared_landmark() {
  static __shared__ char landmark;
  return &landmark;
}
