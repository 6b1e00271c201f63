// When Viterbi rebases a row, and what it then scores: see chain.py.
#pragma once

#include <cmath>

#include "chain.h"

struct Limits {
  Index ordinary, modest;

  auto fields() { return std::tie(ordinary, modest); }
};

// The shifts of one sequence so far.
template <class T> struct Rebasing {
  double total;
  T limit;

  // For a row whose best score is `top`.
  INLINED T shift_for(T top, Limits limits) {
    if (!(std::abs(top) > limit) || std::isinf(top)) return 0;
    total += top;
    limit = limits.modest;
    return top;
  }
};

// How a path of `length` rows ends. Its score may be beyond the range of T.
template <class T> struct Ending {
  T score;
  bool has_path;

  Ending(const Chain<T>& chain, Index length, double total, T rest)
      : score(rest < INFINITE<T> ? total + chain.levels_of(length) + rest : NOT_A_NUMBER<T>),
        has_path(!std::isnan(score) && rest > -INFINITE<T>) {}
};
