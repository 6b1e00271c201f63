// What Viterbi and the CRF's sums share.
#pragma once

#include "product.h"
#include "slots.h"

// Whether none of these scores is NaN or +inf.
template <class T> bool all_defined(const T* scores, Index count) {
  Mask<Vector<T>> undefined = {};
  each_part<T>(count, [&](auto part) INLINED { undefined |= ~(part.of(scores) < INFINITE<T>); });
  return !bits_of(undefined);
}

// Its scores are without their levels: see chain.py, which also explains shifts and rebasing.
template <class T> struct Chain {
  const T* transitions;  // [from][to]
  const T *start, *end;  // either may be null
  const double* levels;  // of those three, or null
  Index tags;

  auto fields() { return std::tie(transitions, start, end, levels, tags); }
  double levels_of(Index length) const { return levels ? (length - 1) * levels[0] + (levels[1] + levels[2]) : 0; }
  Index pitch() const { return whole_vectors<T>(tags); }
  Index matrix_bytes() const { return tags * pitch() * sizeof(T); }

  bool defined() const {
    return all_defined(transitions, tags * tags) && (!start || all_defined(start, tags)) &&
           (!end || all_defined(end, tags));
  }

  // [tags + 2][pitch], padded with -inf: the scores into each tag, then those into the end, then the start's.
  Buffer<T> arrivals() const {
    constexpr Index RUN = 16;
    Buffer<T> table((tags + 2) * pitch(), -INFINITE<T>);
    for (Index first = 0; first < tags; first += RUN)
      for (Index to = 0; to < tags; ++to)
        for (Index from = first; from < std::min(first + RUN, tags); ++from)
          table[to * pitch() + from] = transitions[from * tags + to];
    for (Index tag = 0; tag < tags; ++tag) {
      table[tags * pitch() + tag] = end ? end[tag] : 0;
      table[(tags + 1) * pitch() + tag] = start ? start[tag] : 0;
    }
    return table;
  }
};

// The largest of `a + b`, for rows that may be read up to `pitch`. A NaN is ignored.
template <class T> INLINED inline T largest_sum(const T* a, const T* b, Index pitch) {
  Vector<T> top = all(-INFINITE<T>);
  for (Index at = 0; at < pitch; at += LANES<T>) top = larger(load(a + at) + load(b + at), top);
  return across(top, larger);
}
