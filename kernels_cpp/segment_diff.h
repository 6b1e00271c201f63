// Each row less the one before it in its sequence. Each thread takes a range of sequences.
#pragma once

#include "segment_times.h"

template <class T> T minus(T later, T earlier) { return later - earlier; }
inline uint8_t flags_differ(uint8_t later, uint8_t earlier) { return !later != !earlier; }
inline Index time_between(Index later, Index earlier) {
  return smaller(later, earlier) == NOT_A_TIME ? NOT_A_TIME : minus<uint64_t>(later, earlier);
}

// `shorter` has the offsets of `out`. Integers are given as unsigned, so that they wrap round.
template <class T, T DIFFERENCE(T, T)>
void segment_diff(Values<T> values, const Index* shorter, T* out, Index threads) {
  constexpr Index AT_ONCE = 16;
  share_sequences(shorter, values.count, values.features * sizeof(T), threads, [=](Range own) {
    const Index features = values.features, limit = shorter[own.stop] * features;
    for (Index sequence = own.first; sequence < own.stop; ++sequence) {
      const Index first = shorter[sequence] * features, count = shorter[sequence + 1] * features - first;
      const T* earlier = values.numbers + values.offsets[sequence] * features;
      // Writing on into this thread's later sequences lets short ones all take the same branches.
      Index done = 0;
      for (; done < count && first + done + AT_ONCE <= limit; done += AT_ONCE) {
        T found[AT_ONCE];
#pragma GCC unroll 1  // unrolled first, it would not be vectorised
        for (Index at = 0; at < AT_ONCE; ++at)
          found[at] = DIFFERENCE(earlier[done + at + features], earlier[done + at]);
        std::memcpy(out + first + done, found, sizeof found);
      }
      for (; done < count; ++done) out[first + done] = DIFFERENCE(earlier[done + features], earlier[done]);
    }
  });
}
