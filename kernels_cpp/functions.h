// exp, log and the activations on vectors of float or double, to a few units in the last place. NaN passes through.
#pragma once

#include "vector.h"

template <class T> struct Format {
  static constexpr bool SINGLE = sizeof(T) == 4;
  using Bits = std::conditional_t<SINGLE, uint32_t, uint64_t>;
  static constexpr int FRACTION_BITS = std::numeric_limits<T>::digits - 1;
  static constexpr int BIAS = std::numeric_limits<T>::max_exponent - 1;
  // ln 2 in two parts, of which the first times any exponent is exact.
  static constexpr T LN2_HIGH = SINGLE ? 0.693359375 : 6.93147180369123816490e-01;
  static constexpr T LN2_LOW = SINGLE ? -2.12194440e-4 : 1.90821492927058770002e-10;
  // Adding it rounds a small number to an integer, and leaves that in the lowest bits.
  static constexpr T ROUNDER = T(Bits(3) << (FRACTION_BITS - 1));
};
constexpr double LN2 = 0.693147180559945309417;

constexpr double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

// 1 / N! + r / (N + 1)! + ..., up to LAST!. It takes the terms in pairs, so that fewer operations wait for one another.
template <int N, int LAST, class V> INLINED inline V exponential_series(V r, V squared) {
  constexpr Element<V> EVEN = 1 / factorial(N), ODD = 1 / factorial(N + 1);
  const V pair = fused(all(ODD), r, all(EVEN));
  if constexpr (N + 1 == LAST) return pair;
  else return fused(exponential_series<N + 2, LAST>(r, squared), squared, pair);
}

// exp(r) - 1, for r within ln 2 / 2 of zero.
template <class V> INLINED inline V exponential_less_one(V r) {
  const V squared = r * r;
  return fused(exponential_series<2, Format<Element<V>>::SINGLE ? 7 : 13>(r, squared), squared, r);
}

// 1 / N + s / (N + 2) + ..., up to LAST.
template <int N, int LAST, class V> INLINED inline V logarithm_series(V s) {
  constexpr Element<V> TERM = 1.0 / N;
  if constexpr (N == LAST) return all(TERM);
  else return fused(logarithm_series<N + 2, LAST>(s), s, all(TERM));
}

// exp(x) is power * (1 + rest), for a power of two. That is 0 below the normal numbers, and stops at the largest.
template <class V> struct Exponential {
  V power, rest;

  INLINED explicit Exponential(V x) {
    using T = Element<V>;
    using F = Format<T>;
    const V reach = all(T(F::BIAS * LN2)), rounder = all(F::ROUNDER + F::BIAS);
    x = clamped(x, -reach, reach);
    const V rounded = fused(x, all(T(1 / LN2)), rounder), n = rounded - rounder;
    const V r = fused(n, all(-F::LN2_LOW), fused(n, all(-F::LN2_HIGH), x));
    power = V(Vector<typename F::Bits>(rounded) << F::FRACTION_BITS);
    rest = exponential_less_one(r);
  }
};

template <class V> INLINED inline V exponential(V x) {
  const Exponential<V> split(x);
  return fused(split.power, split.rest, split.power);
}

template <class V> INLINED inline V sigmoid(V x) {
  const Exponential<V> split(-x);
  return 1 / fused(split.power, split.rest, split.power + 1);
}

// Through exp(2x) - 1, which keeps its digits near 0.
template <class V> INLINED inline V hyperbolic_tangent(V x) {
  const Exponential<V> split(x + x);
  const V less_one = fused(split.power, split.rest, split.power - 1);
  return less_one / (less_one + 2);
}

// Of positive normal numbers only.
template <class V> INLINED inline V logarithm(V x) {
  using T = Element<V>;
  using F = Format<T>;
  using Bits = Vector<typename F::Bits>;
  // x is m * 2^n, with m between the roots of 1/2 and 2.
  const Bits biased = Bits(x * T(1.41421356237)) >> F::FRACTION_BITS;
  const V n = V(biased + Bits(all(F::ROUNDER))) - (F::ROUNDER + F::BIAS);
  const V m = V(Bits(x) - ((biased - F::BIAS) << F::FRACTION_BITS));
  const V s = (m - 1) / (m + 1);
  const V of_m = (s + s) * logarithm_series<1, F::SINGLE ? 9 : 21>(s * s);
  return fused(n, all(F::LN2_HIGH), fused(n, all(F::LN2_LOW), of_m));
}

// The `n` for which a positive normal number is at least 2^n, and below 2^(n + 1).
template <class T> inline int exponent_of(T x) {
  const auto bits = with_bits_of<typename Format<T>::Bits>(x);
  return int(bits >> Format<T>::FRACTION_BITS) - Format<T>::BIAS;
}

template <class T> inline T power_of_two(int n) {
  return with_bits_of<T>(typename Format<T>::Bits(n + Format<T>::BIAS) << Format<T>::FRACTION_BITS);
}
