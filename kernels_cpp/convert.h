// Converts numbers to the type that a kernel computes in, and back, as NumPy would. Each thread takes a range.
//
// Half precision is held as its bits. The conversions have no branches, so that the compiler vectorises them.
#pragma once

#include "threads.h"

struct Float16 {
  static constexpr int SHIFT = 13;              // the bits of a float's fraction that it lacks
  static constexpr int32_t REBIAS = 112 << 23;  // the difference between the exponents' biases
  static constexpr int32_t INFINITE_BITS = 0x7c00, LEAST_NORMAL = 0x400;

  static float widened(uint16_t half) {
    const int32_t size = half & 0x7fff;
    const int32_t normal = (size << SHIFT) + (size >= INFINITE_BITS ? 2 * REBIAS : REBIAS);
    const uint32_t bits = size < LEAST_NORMAL ? with_bits_of<int32_t>(size * 0x1p-24f) : normal;
    return with_bits_of<float>(bits | uint32_t(half & 0x8000) << 16);
  }

  static uint16_t narrowed(float number) {
    const uint32_t bits = with_bits_of<uint32_t>(number);
    const int32_t size = bits & 0x7fffffff;
    const int32_t rounded = (size - REBIAS + 0xfff + (size >> SHIFT & 1)) >> SHIFT;  // a tie goes to the even one
    // Floats from 0.5 up are as far apart as subnormal halves, so adding that does the rounding.
    const int32_t subnormal = with_bits_of<int32_t>(with_bits_of<float>(size) + 0.5f) - with_bits_of<int32_t>(0.5f);
    const int32_t defined = size < REBIAS + (LEAST_NORMAL << SHIFT) ? subnormal : smaller(rounded, INFINITE_BITS);
    const int32_t undefined = INFINITE_BITS + larger(size >> SHIFT & 0x3ff, 1);
    return (size > with_bits_of<int32_t>(INFINITE<float>) ? undefined : defined) | (bits >> 16 & 0x8000);
  }
};

struct BFloat16 {
  static float widened(uint16_t half) { return with_bits_of<float>(uint32_t(half) << 16); }

  static uint16_t narrowed(float number) {
    const uint32_t bits = with_bits_of<uint32_t>(number);
    const uint32_t rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16, undefined = (bits >> 16 & 0x8000) | 0x7fc0;
    return is_nan(number) ? undefined : rounded;
  }
};

template <class From, class To> To cast_of(From number) { return number; }
template <class To> To truth_of(uint8_t flag) { return flag != 0; }

template <class From, class To, To CONVERTED(From)> void convert(const From* in, Index count, To* out, Index threads) {
  const int parts = threads_for(count, threads);
  share_out(parts, [=](int part) {
    const Range own = share_of(count, part, parts);
    const From* __restrict from = in;
    To* __restrict to = out;
    for (Index at = own.first; at < own.stop; ++at) to[at] = CONVERTED(from[at]);
  });
}
