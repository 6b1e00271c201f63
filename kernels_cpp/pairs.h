// Tiles of 16-bit integers, which are multiplied two terms at a time.
//
// Integer sums are exact, so they are the same on every instruction set, but they have only 32 bits. A tile therefore
// sums a short run of terms at a time, and adds the runs in float32.
#pragma once

#include "tile.h"

constexpr int TERMS_A_RUN = 32, PAIRS_A_RUN = TERMS_A_RUN / 2;

template <bool VNNI> struct SumOfPairs {
  template <class T> static constexpr T NONE = 0;
  template <class V> INLINED static V fold(V sum, V a, V b) { return add_pair_products<VNNI>(sum, a, b); }
};

// A *unit* is the value for which an integer of 1 stands.
template <> struct Line<Pair> {
  const Pair* in;
  const float* add;
  float* out;
  const float* run_units;     // of `in`
  const float* column_units;  // of the matrix, up to a whole vector
};

template <int ROWS, int VECTORS, class FoldTerms>
INLINED inline void make_sums(Vector<float> (&sums)[ROWS][VECTORS], const Line<Pair>* lines, Index depth, Index column,
                              FoldTerms fold_terms) {
  const auto each_sum = [](auto visit) INLINED {
#pragma GCC unroll 32
    for (int i = 0; i < ROWS * VECTORS; ++i) visit(i / VECTORS, i % VECTORS);
  };
  each_sum([&](int r, int v) INLINED { sums[r][v] = Vector<float>{}; });
  for (Index first = 0, run = 0; first < depth; first += PAIRS_A_RUN, ++run) {
    Vector<int32_t> of_run[ROWS][VECTORS];
    fold_terms(of_run, Range{first, std::min(first + PAIRS_A_RUN, depth)});
    each_sum([&](int r, int v) INLINED {
      const Vector<float> converted = __builtin_convertvector(of_run[r][v], Vector<float>);
      sums[r][v] = fused(converted, all(lines[r].run_units[run]), sums[r][v]);
    });
  }
  each_sum([&](int r, int v) INLINED { sums[r][v] *= load(lines->column_units + column + v * LANES<float>); });
}
