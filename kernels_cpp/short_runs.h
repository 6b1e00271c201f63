// Reduces as many short runs at once as a vector has lanes.
//
// A short run on its own pays for a mispredicted branch at its end, and for folding its vector's lanes. Here every run
// reads the same few vectors, and each fold serves several runs. Numbers meet in the same order as in a run on its own,
// so the results have the same bits.
#pragma once

#include <utility>

#include "vector.h"

// The numbers at `run + at`, with `fill` from `run + length` on. Unlike `load_first`, it reads a whole vector.
template <class T> INLINED inline Vector<T> load_within(const T* run, int at, int length, T fill) {
  using Words = Vector<int32_t>;  // SSE2 compares no wider integers
  Words positions = {};
  for (int word = 0; word < LANES<int32_t>; ++word) positions[word] = at + word * sizeof(int32_t) / sizeof(T);
  const Words numbers = Words(in_register(load(run + at)));  // a masked load would be slower
  return Vector<T>(positions < length ? numbers : Words(all(fill)));
}

// From each 2 * STRIDE lanes, the first or the second half of `a`'s, and then that of `b`'s.
template <int STRIDE, bool SECOND, class V, size_t... LANE>
INLINED inline V halves_of_both(V a, V b, std::index_sequence<LANE...>) {
  return V{(LANE & STRIDE ? b : a)[SECOND ? LANE | STRIDE : LANE & ~STRIDE]...};
}

// Lane `i` of the result is `across(vectors[i], fold)`.
template <int STRIDE = 1, class V, class Fold> INLINED inline V across_each(const V* vectors, Fold fold) {
  if constexpr (STRIDE == LANES<Element<V>>) {
    return *vectors;
  } else {
    constexpr auto EACH = std::make_index_sequence<LANES<Element<V>>>();
    const V a = across_each<2 * STRIDE>(vectors, fold), b = across_each<2 * STRIDE>(vectors + STRIDE, fold);
    return fold(halves_of_both<STRIDE, false>(a, b, EACH), halves_of_both<STRIDE, true>(a, b, EACH));
  }
}

template <class T> struct ShortRuns {
  using V = Vector<T>;
  static constexpr int COUNT = LANES<T>;
  static constexpr int AT_ONCE = 16;  // numbers, which may lie beyond their run
  static constexpr Index MOST_ROWS = 32 * COUNT;
  using Indices = Vector<Index, COUNT * sizeof(Index)>;
  using Counts = Vector<int32_t, COUNT * sizeof(int32_t)>;  // only AVX-512 converts between int64 and floats

  const T* numbers;
  const Index* offsets;  // of the first of these runs

  // `rows` is how many numbers there are to read.
  bool are_short(Index rows) const {
    return offsets[COUNT] - offsets[0] <= MOST_ROWS && offsets[COUNT] + AT_ONCE <= rows;
  }

  INLINED V lengths() const {
    Indices firsts, stops;
    std::memcpy(&firsts, offsets, sizeof firsts);
    std::memcpy(&stops, offsets + 1, sizeof stops);
    return __builtin_convertvector(__builtin_convertvector(stops - firsts, Counts), V);
  }

  // Each run's numbers are folded in as `fold(numbers, kept)`, and then its lanes. `see` gets all that is folded in.
  template <class Fold, class See> INLINED V folded(T none, Fold fold, See see) const {
    V kept[COUNT];
#pragma GCC unroll 16
    for (int run = 0; run < COUNT; ++run) {
      const T* next = numbers + offsets[run];
      int left = offsets[run + 1] - offsets[run];
      V own = all(none);
      do {
        for (int at = 0; at < AT_ONCE; at += COUNT) {
          const V read = load_within(next, at, left, none);
          see(read);
          own = fold(read, own);
        }
        next += AT_ONCE;
      } while (__builtin_expect((left -= AT_ONCE) > 0, 0));
      kept[run] = own;
    }
    return across_each(kept, fold);
  }

  // Where each run first holds its own lane of `wanted`, or -1 if it is empty.
  INLINED void find(V wanted, Index* positions) const {
    T each[COUNT];
    store(each, wanted);
    V lanes = {}, hits[COUNT];
    for (int lane = 0; lane < COUNT; ++lane) lanes[lane] = lane;
#pragma GCC unroll 16
    for (int run = 0; run < COUNT; ++run) {
      V own = all(T(AT_ONCE));
      for (int at = AT_ONCE - COUNT; at >= 0; at -= COUNT)
        own = load(numbers + offsets[run] + at) == each[run] ? lanes + T(at) : own;
      hits[run] = own;
    }
    const V found = smaller(across_each(hits, smaller), lengths() - 1);
    const Indices whole = __builtin_convertvector(__builtin_convertvector(found, Counts), Indices);
    std::memcpy(positions, &whole, sizeof whole);
    for (unsigned later = bits_of(found == T(AT_ONCE)); later; later &= later - 1) {
      const int run = __builtin_ctz(later);
      positions[run] = find_later(run, each[run]);
    }
  }

  // Only if another thread has changed the numbers is there no hit within the run.
  INLINED Index find_later(int run, T wanted) const {
    const Index last = offsets[run + 1] - offsets[run] - 1;
    for (Index first = AT_ONCE; first < last; first += AT_ONCE) {
      unsigned hits = 0;
      for (int at = 0; at < AT_ONCE; at += COUNT)
        hits |= bits_of(load(numbers + offsets[run] + first + at) == wanted) << at;
      if (hits) return std::min(first + __builtin_ctz(hits), last);
    }
    return last;
  }
};
