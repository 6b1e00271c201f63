// Exact sums and means of dates and durations, which are counts of a unit. Each thread takes a range of sequences.
#pragma once

#include <atomic>

#include "segment_rolling.h"

constexpr Index NOT_A_TIME = std::numeric_limits<Index>::min();

// Up to 2^31 - 1 times, whose sum is high * 2^32 + low.
struct TimeTotal {
  static constexpr Index BASE = Index(1) << 32;
  Index high = 0, low = 0, present = 0;

  // A `sign` of -1 takes it out again.
  void add(Index time, Index sign) {
    const bool is_present = time != NOT_A_TIME;
    const Index count = is_present ? time : 0;
    high += sign * (count >> 32);
    low += sign * (count & (BASE - 1));
    present += sign * is_present;
  }

  Index top() const { return high + (low >> 32); }
  Index wrapped() const { return uint64_t(high) * BASE + low; }
  bool fits() const { return wrapped() >> 32 == top() && wrapped() != NOT_A_TIME; }

  // Long division, in digits of 32 bits.
  Index mean(bool towards_zero) const {
    const bool borrows = top() % present < 0;
    const Index upper = top() / present - borrows, carried = top() % present + borrows * present;
    const Index rest = carried * BASE + (low & (BASE - 1)), floor = upper * BASE + rest / present;
    return floor + (towards_zero && floor < 0 && rest % present);
  }
};

struct TimeSums {
  Index window;  // the most rows in each row's result, or 0 for one result for each sequence
  bool is_mean, skips_missing, towards_zero;

  auto fields() { return std::tie(window, is_mean, skips_missing, towards_zero); }

  // `features` is an Index, or a constant. Returns whether every result fits.
  template <class Features>
  INLINED bool run(const Index* rows, Index length, Features features, TimeTotal* totals, Index* out) const {
    bool all_fit = true;
    const auto finished = [&](const TimeTotal& total, Index terms) INLINED {
      if (!skips_missing && total.present < terms) return NOT_A_TIME;
      if (is_mean) return total.present ? total.mean(towards_zero) : NOT_A_TIME;
      all_fit &= total.fits();
      return total.wrapped();
    };
    for (Index f = 0; f < features; ++f) totals[f] = {};
    for (Index row = 0; row < length; ++row)
      for (Index f = 0; f < features; ++f) {
        if (window && row >= window) totals[f].add(rows[(row - window) * features + f], -1);
        totals[f].add(rows[row * features + f], 1);
        if (window) out[row * features + f] = finished(totals[f], std::min(row + 1, window));
      }
    for (Index f = 0; !window && f < features; ++f) out[f] = finished(totals[f], length);
    return all_fit;
  }
};

// Returns whether every result fits.
inline Index add_times(Values<Index> values, TimeSums sums, Index* out, Index threads) {
  const Index features = values.features;
  std::atomic<bool> all_fit = true;
  each_sequence(values, SERIAL, threads, [&] {
    return [=, &all_fit, totals = Buffer<TimeTotal>(features)](Index sequence, const Index* rows, Index length) {
      Index* results = out + (sums.window ? rows - values.numbers : sequence * features);
      TimeTotal alone;
      const bool fit = features == 1 ? sums.run(rows, length, ONE_FEATURE, &alone, results)
                                     : sums.run(rows, length, features, totals.data(), results);
      if (!fit) all_fit = false;
    };
  });
  return all_fit;
}
