// Vectors of VECTOR_BYTES, in the compiler's own extension. All that uses an instruction set is in this file.
//
// The width follows the compiler's flags. Define VECTOR_BYTES to get any width from plain instructions, as tests do.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#if defined(VECTOR_BYTES)
#define INSTRUCTIONS "portable vectors"
#elif defined(__AVX512DQ__)
#define INSTRUCTIONS "AVX-512"
#define VECTOR_BYTES 64
#define WITH_AVX512
#elif defined(__AVX2__) && defined(__FMA__)
#define INSTRUCTIONS "AVX2"
#define VECTOR_BYTES 32
#define WITH_AVX2
#elif defined(__x86_64__)
#define INSTRUCTIONS "SSE2"
#define VECTOR_BYTES 16
#define WITH_SSE2
#elif defined(__aarch64__)
#define INSTRUCTIONS "NEON"
#define VECTOR_BYTES 16
#define WITH_NEON
#else
#define INSTRUCTIONS "portable vectors"
#define VECTOR_BYTES 16
#endif

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// For the small functions and lambdas whose vectors must stay in registers.
#define INLINED __attribute__((always_inline))

using Index = int64_t;

constexpr Index CACHE_LINE = 64;  // bytes

template <class T, int BYTES> struct VectorOf { typedef T Type __attribute__((vector_size(BYTES))); };
template <class T, int BYTES = VECTOR_BYTES> using Vector = typename VectorOf<T, BYTES>::Type;
template <class V> using Element = std::decay_t<decltype(std::declval<V>()[0])>;
// What a comparison gives: integers of the same width, all ones where it holds.
template <class V> using Mask = decltype(V{} < V{});

template <class T> constexpr int LANES = VECTOR_BYTES / sizeof(T);
template <class T> constexpr T INFINITE = std::numeric_limits<T>::infinity();
template <class T> constexpr T NOT_A_NUMBER = std::numeric_limits<T>::quiet_NaN();

constexpr Index divided_up(Index total, Index each) { return (total + each - 1) / each; }
template <class T> constexpr Index whole_vectors(Index count) { return divided_up(count, LANES<T>) * LANES<T>; }

template <class To, class From> INLINED inline To with_bits_of(From number) {
  To same;
  std::memcpy(&same, &number, sizeof same);
  return same;
}

template <class T> INLINED inline Vector<T> all(T value) { return value - Vector<T>{}; }

template <class T> INLINED inline Vector<T> load(const T* from) {
  Vector<T> loaded;
  std::memcpy(&loaded, from, sizeof loaded);
  return loaded;
}

template <class T> INLINED inline void store(T* to, Vector<T> value) { std::memcpy(to, &value, sizeof value); }

template <class T> INLINED inline Mask<Vector<T>> first_lanes(int count) {
  Mask<Vector<T>> numbers = {};
  for (int lane = 0; lane < LANES<T>; ++lane) numbers[lane] = lane;
  return numbers < count;
}

// Reads only `count` numbers. The other lanes get `fill`.
template <class T> INLINED inline Vector<T> load_first(const T* from, int count, T fill = 0) {
#if defined(WITH_AVX512)
  if constexpr (sizeof(T) == 4) return Vector<T>(_mm512_mask_loadu_epi32(__m512i(all(fill)), (1u << count) - 1, from));
  else return Vector<T>(_mm512_mask_loadu_epi64(__m512i(all(fill)), (1u << count) - 1, from));
#elif defined(WITH_AVX2)
  const auto kept = first_lanes<T>(count);
  return kept ? Vector<T>(_mm256_maskload_ps(reinterpret_cast<const float*>(from), __m256i(kept))) : all(fill);
#else
  Vector<T> loaded = all(fill);
  for (int lane = 0; lane < LANES<T>; ++lane)
    if (lane < count) loaded[lane] = from[lane];
  return loaded;
#endif
}

template <class T> INLINED inline void store_first(T* to, Vector<T> value, int count) {
#if defined(WITH_AVX512)
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_epi32(to, (1u << count) - 1, __m512i(value));
  else _mm512_mask_storeu_epi64(to, (1u << count) - 1, __m512i(value));
#else
  // AVX2's masked store is slower than this on AMD's processors.
  for (int lane = 0; lane < LANES<T>; ++lane)
    if (lane < count) to[lane] = value[lane];
#endif
}

// One vector's part of some rows. Only the last part of a row may be short.
template <bool WHOLE> struct Part {
  Index at;
  int count;

  template <class T> INLINED Vector<T> of(const T* row, T fill = 0) const {
    return WHOLE ? load(row + at) : load_first(row + at, count, fill);
  }
  template <class T> INLINED void put(T* row, Vector<T> value) const {
    WHOLE ? store(row + at, value) : store_first(row + at, value, count);
  }
};

template <class T, class Visit> INLINED inline void each_part(Index length, Visit visit) {
  Index at = 0;
  for (; at + LANES<T> <= length; at += LANES<T>) visit(Part<true>{at, LANES<T>});
  if (at < length) visit(Part<false>{at, int(length - at)});
}

// a * b + c. The build forbids the compiler to fuse on its own, so every loop rounds a given value the same way.
template <class V> INLINED inline V fused(V a, V b, V c) {
#if defined(WITH_AVX512)
  if constexpr (sizeof(Element<V>) == 4) return _mm512_fmadd_ps(a, b, c);
  else return _mm512_fmadd_pd(a, b, c);
#elif defined(WITH_AVX2)
  if constexpr (sizeof(Element<V>) == 4) return _mm256_fmadd_ps(a, b, c);
  else return _mm256_fmadd_pd(a, b, c);
#elif defined(WITH_NEON)
  if constexpr (sizeof(Element<V>) == 4) return V(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
  else return V(vfmaq_f64(float64x2_t(c), float64x2_t(a), float64x2_t(b)));
#else
  return a * b + c;
#endif
}

// Two 16-bit integers, the first in the low half.
using Pair = int32_t;

#if defined(WITH_AVX512)
constexpr bool MAY_HAVE_VNNI = true;
#else
constexpr bool MAY_HAVE_VNNI = false;
#endif

// Adds to each sum the two products of the halves of two pairs. All lanes of `same` hold one pair.
template <bool VNNI>
INLINED inline Vector<int32_t> add_pair_products(Vector<int32_t> sums, Vector<Pair> same, Vector<Pair> pairs) {
#if defined(WITH_AVX512) || defined(WITH_AVX2)
  // In assembly, since GCC would add into the products' register and copy that back.
  Vector<int32_t> products;
  if constexpr (VNNI) asm("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(same), "v"(pairs));
  else asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(same), "v"(pairs));
  return sums;
#elif defined(WITH_SSE2)
  return sums + Vector<int32_t>(_mm_madd_epi16(__m128i(same), __m128i(pairs)));
#elif defined(WITH_NEON)
  const int16x4_t firsts = vmovn_s32(pairs), seconds = vshrn_n_s32(pairs, 16);
  return vmlal_laneq_s16(vmlal_laneq_s16(sums, firsts, int16x8_t(same), 0), seconds, int16x8_t(same), 1);
#else
  const auto first = [](Vector<Pair> both) INLINED { return Vector<Pair>(Vector<uint32_t>(both) << 16) >> 16; };
  return sums + first(same) * first(pairs) + (same >> 16) * (pairs >> 16);
#endif
}

// GCC would load a weight again for each of its uses, and loads, not multiplies, would set the pace.
template <class V> INLINED inline V in_register(V value) {
#if defined(WITH_AVX512) || defined(WITH_AVX2)
  asm("" : "+v"(value));
#endif
  return value;
}

// Later loads wait for this value. Clang would begin them early, and with 16 registers then spill a sum in every turn.
template <class V> INLINED inline V before_later_loads(V value) {
#if defined(__clang__) && defined(WITH_AVX2)
  asm volatile("" : "+x"(value));
#endif
  return value;
}

// Bit `i` is set where lane `i` of the mask is.
template <class M> INLINED inline unsigned bits_of(M mask) {
  [[maybe_unused]] constexpr bool NARROW = sizeof(Element<M>) == 4;
#if defined(WITH_AVX512)
  return NARROW ? _mm512_movepi32_mask(__m512i(mask)) : _mm512_movepi64_mask(__m512i(mask));
#elif defined(WITH_AVX2)
  return NARROW ? _mm256_movemask_ps(__m256(mask)) : _mm256_movemask_pd(__m256d(mask));
#elif defined(WITH_SSE2)
  return NARROW ? _mm_movemask_ps(__m128(mask)) : _mm_movemask_pd(__m128d(mask));
#else
  unsigned bits = 0;
  for (int lane = 0; lane < LANES<Element<M>>; ++lane) bits |= mask[lane] & 1 << lane;
  return bits;
#endif
}

// For numbers and vectors alike. With a NaN on either side, these two give `b`.
constexpr auto larger = [](auto a, auto b) INLINED { return a > b ? a : b; };
constexpr auto smaller = [](auto a, auto b) INLINED { return a < b ? a : b; };
constexpr auto differ = [](auto a, auto b) INLINED { return a != b; };
constexpr auto is_nan = [](auto a) INLINED { return differ(a, a); };
constexpr auto plus = [](auto a, auto b) INLINED { return a + b; };

// Between two bounds; a NaN stays. Beside a constant, GCC would compare and blend where x86 has one instruction.
template <class V> INLINED inline V clamped(V x, V low, V high) {
#if defined(WITH_AVX512)
  if constexpr (sizeof(Element<V>) == 4) return _mm512_maskz_max_ps(-1, low, _mm512_maskz_min_ps(-1, high, x));
  else return _mm512_maskz_max_pd(-1, low, _mm512_maskz_min_pd(-1, high, x));
#elif defined(WITH_AVX2)
  if constexpr (sizeof(Element<V>) == 4) return _mm256_max_ps(low, _mm256_min_ps(high, x));
  else return _mm256_max_pd(low, _mm256_min_pd(high, x));
#else
  return larger(low, smaller(high, x));
#endif
}

// Folds a vector's lanes into one number, half onto half.
template <class V, class Fold> INLINED inline Element<V> across(V lanes, Fold fold) {
  if constexpr (sizeof(V) == 2 * sizeof(Element<V>)) {
    return fold(lanes[0], lanes[1]);
  } else {
    Vector<Element<V>, sizeof(V) / 2> halves[2];
    std::memcpy(halves, &lanes, sizeof lanes);
    return across(fold(halves[0], halves[1]), fold);
  }
}

// While it lives, this thread's subnormal results are zero: on x86 each would cost a hundred cycles or more.
class [[maybe_unused]] FlushToZero {
#if defined(__x86_64__)
  const unsigned saved = _mm_getcsr();

 public:
  FlushToZero() { _mm_setcsr(saved | _MM_FLUSH_ZERO_ON); }
  ~FlushToZero() { _mm_setcsr(saved); }
#endif
};

// Tells the processor that this thread is only waiting.
inline void relax() {
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}
