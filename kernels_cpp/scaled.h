// Vectors of positive numbers that cannot underflow: fraction * 2^exponent, with an exponent for each lane.
//
// Unlike logarithms they add without exp or log, and keep all their digits however small they are. Exponents are whole
// numbers, or -inf for zero.
#pragma once

#include "functions.h"

template <class T> struct Scaled {
  using V = Vector<T>;
  using F = Format<T>;
  using Bits = Vector<typename F::Bits>;
  V fraction, exponent;

  // Exponents, and sums of a few, are exact below this.
  static constexpr T REACH = typename F::Bits(1) << (F::FRACTION_BITS - 2);

  INLINED static Scaled zero() { return {all(T(1)), all(-INFINITE<T>)}; }

  // Whether `fused` keeps the digits of its product.
  INLINED static bool fuses() {
    const V above_one = all(1 + std::numeric_limits<T>::epsilon());
    return fused(above_one, above_one, -(above_one * above_one))[0] != 0;
  }

  // x - whole * LN2_HIGH, exactly. Unfused, a float's product is exact up to 2 * REACH only in pieces of two bits.
  INLINED static V less_high_part(V x, V whole) {
    if (!F::SINGLE || fuses()) return fused(whole, all(-F::LN2_HIGH), x);
    constexpr T FIRST = 0.75, SECOND = -0.0625, THIRD = F::LN2_HIGH - FIRST - SECOND;
    return x - whole * FIRST - whole * SECOND - whole * THIRD;
  }

  INLINED static Scaled of_logarithm(V x) {
    const V whole = fused(x, all(T(1 / LN2)), all(F::ROUNDER)) - F::ROUNDER;
    const V rest = fused(whole, all(-F::LN2_LOW), less_high_part(x, whole));
    const V tamed = smaller(larger(rest, all(T(-0.5))), all(T(0.5)));  // it is larger only beyond REACH
    return {1 + exponential_less_one(tamed), whole};
  }

  // 0 below the normal numbers, and for NaN.
  INLINED static V power_of_two(V whole) {
    return V(Bits(larger(whole, all(T(-F::BIAS))) + (F::ROUNDER + F::BIAS)) << F::FRACTION_BITS);
  }

  // Over 2^total, of which it is a part. The cap keeps the result finite where exponents are not exact.
  INLINED V share_of(T total) const { return fraction * power_of_two(smaller(exponent - total, all(T(32)))); }

  INLINED Scaled operator*(Scaled other) const { return {fraction * other.fraction, exponent + other.exponent}; }
  INLINED Scaled operator+(Scaled other) const {
    const V top = larger(exponent, other.exponent), scale = power_of_two(smaller(exponent, other.exponent) - top);
    const auto leads = exponent > other.exponent;
    return {fused(leads ? other.fraction : fraction, scale, leads ? fraction : other.fraction), top};
  }
  INLINED Scaled where(Mask<V> holds, Scaled other) const {
    return {holds ? fraction : other.fraction, holds ? exponent : other.exponent};
  }

  // With the fraction between 1 and 2.
  INLINED Scaled normalised() const {
    const Bits biased = Bits(fraction) >> F::FRACTION_BITS;
    const V moved = V(biased + Bits(all(F::ROUNDER))) - (F::ROUNDER + F::BIAS);
    return {V(Bits(fraction) - ((biased - F::BIAS) << F::FRACTION_BITS)), exponent + moved};
  }
};
