// Reductions and scans along each sequence. Each thread takes a range of whole sequences.
//
// A sequence of single numbers is a *run*, which vectors go along. Where rows have several features, vectors go
// across each row instead, and most of those loops are the compiler's to vectorise.
#pragma once

#include <cmath>

#include "buffer.h"
#include "functions.h"
#include "short_runs.h"
#include "spans.h"

template <class T> struct Values {
  const T* numbers;  // [rows][features]
  const Index* offsets;
  Index count, features;

  auto fields() { return std::tie(numbers, offsets, count, features); }
};

// The numbers of a run that are summed, or searched, as one.
constexpr Index BLOCK = 1024;

// `Wide` is what long folds are kept in. Integers are unsigned there, so that they wrap round.
template <class T> using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <class T> struct Sum {
  using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  static constexpr T NONE = 0;
  template <class V> INLINED static V fold(V a, V b) { return a + b; }
};

template <class T> struct Product {
  using Wide = Wrapping<T>;
  static constexpr T NONE = 1;
  template <class V> INLINED static V fold(V a, V b) { return a * b; }
};

template <class T, bool LARGEST> struct Extreme {
  using Wide = T;
  using Numeric = std::numeric_limits<T>;
  static constexpr T NONE = Numeric::has_infinity ? (LARGEST ? -Numeric::infinity() : Numeric::infinity())
                                                  : (LARGEST ? Numeric::lowest() : Numeric::max());
  // A NaN beats every number, and nothing beats a NaN.
  static bool beats(T challenger, T holder) {
    return !(is_nan(holder) | (LARGEST ? challenger <= holder : challenger >= holder));
  }
  static constexpr auto better = [](auto a, auto b) INLINED { return LARGEST ? larger(a, b) : smaller(a, b); };
  static T fold(T holder, T challenger) {
    const T best = better(challenger, holder);  // inside the condition, GCC would branch on the comparison
    return is_nan(challenger) ? Numeric::quiet_NaN() : best;  // given the challenger, Clang would mask the store
  }

  INLINED static T of_run(const T* run, Index length) {
    Vector<T> best = all(NONE);
    Mask<Vector<T>> undefined = {};
    each_part<T>(length, [&](auto part) INLINED {
      const Vector<T> numbers = part.of(run, NONE);
      best = better(numbers, best);
      undefined |= is_nan(numbers);
    });
    return bits_of(undefined) ? Numeric::quiet_NaN() : across(best, better);
  }

  // Returns whether there was no NaN.
  INLINED static bool of_short_runs(ShortRuns<T> runs, Vector<T>& found) {
    Mask<Vector<T>> undefined = {};
    found = runs.folded(NONE, better, [&](Vector<T> numbers) INLINED { undefined |= is_nan(numbers); });
    return !bits_of(undefined);
  }
};
template <class T> using Max = Extreme<T, true>;
template <class T> using Min = Extreme<T, false>;

// Where a scan starts: it leaves even a lone -0 as it is.
template <class Fold> constexpr typename Fold::Wide START = Fold::NONE ? Fold::NONE : typename Fold::Wide(-0.0);

// How many times as long as reading the numbers an operation takes, roughly.
constexpr Index PLAIN = 1, SERIAL = 4, WITH_EXP = 8;

// Calls `visit(sequence, first number, rows)` for each sequence, on threads that each have what `make_visit` gives.
template <class T, class MakeVisit>
void each_sequence(const Values<T>& values, Index cost, Index threads, MakeVisit make_visit) {
  const Values<T> own = values;
  const Index row_cost = own.features * sizeof(T) * cost;
  share_sequences(own.offsets, own.count, row_cost, threads, [own, &make_visit](Range sequences) {
    auto visit = make_visit();
    for (Index sequence = sequences.first; sequence < sequences.stop; ++sequence) {
      const Index first = own.offsets[sequence];
      visit(sequence, own.numbers + first * own.features, own.offsets[sequence + 1] - first);
    }
  });
}

// Likewise for a `visit` that needs no scratch. It may have rows of several features too.
template <class T, class Visit> void each_run(const Values<T>& values, Index cost, Index threads, Visit visit) {
  each_sequence(values, cost, threads, [&] { return visit; });
}

// Calls `together(first sequence, runs)` for short runs, and `alone(sequence, run, length)` for the others. Short runs
// go alone too if `together` returns false, as it does for a NaN, whose bits would depend on the order of operands.
template <class T, class Together, class Alone>
void each_run_or_several(const Values<T>& values, Index threads, Together together, Alone alone) {
  constexpr int COUNT = ShortRuns<T>::COUNT;
  share_sequences(values.offsets, values.count, sizeof(T), threads, [=](Range own) {
    const T* const numbers = values.numbers;
    const Index *const offsets = values.offsets, rows = offsets[values.count];
    for (Index first = own.first; first < own.stop; first += COUNT) {
      const ShortRuns<T> runs = {numbers, offsets + first};
      if (first + COUNT <= own.stop && runs.are_short(rows) && together(first, runs)) continue;
      for (Index sequence = first; sequence < std::min(first + COUNT, own.stop); ++sequence)
        alone(sequence, numbers + offsets[sequence], offsets[sequence + 1] - offsets[sequence]);
    }
  });
}

// The sum of `term(part)` over a run that is not empty. Blocks keep float from drifting.
template <class T, class Term> INLINED inline T sum_of_run(Index length, Term term) {
  using Lane = Wrapping<T>;
  auto total = typename Sum<T>::Wide(-0.0);  // which leaves a lone -0 as it is
  for (Index first = 0; first < length; first += BLOCK) {
    Vector<Lane> sum = all(Lane(-0.0));
    each_part<T>(std::min(BLOCK, length - first), [&](auto part) INLINED {
      part.at += first;
      sum += Vector<Lane>(term(part));
    });
    total += across(sum, plus);
  }
  return total;
}

// So many rows of a long sequence are taken as one, where a single row would leave most of a vector empty.
constexpr Index MOST_JOINED = 16, NARROW = 32;
inline Index rows_joined(Index length, Index features) {
  return features < NARROW && length >= 4 * MOST_JOINED ? MOST_JOINED : 1;
}
inline Index joined_width(Index features) { return features < NARROW ? MOST_JOINED * features : features; }

// Folds `count` numbers onto `kept`, `width` at a time.
template <class Fold, class T, class Wide>
INLINED inline void fold_onto(const T* __restrict numbers, Index count, Index width, Wide* __restrict kept) {
  for (Index at = 0; at < count; at += width)
    for (Index f = 0, stop = std::min(width, count - at); f < stop; ++f)
      kept[f] = Fold::fold(kept[f], Wide(numbers[at + f]));
}

// `kept` has room for `joined` rows, and the first of them gets the result.
template <class Fold, class T>
INLINED inline void fold_rows(const T* rows, Index length, Index features, Index joined, typename Fold::Wide* kept) {
  const Index width = joined * features;
  for (Index f = 0; f < width; ++f) kept[f] = length ? rows[f] : Fold::NONE;
  if (length <= 1) return;
  fold_onto<Fold>(rows + width, length * features - width, width, kept);
  fold_onto<Fold>(kept + features, width - features, features, kept);
}

// A product is taken `in_order`, since in any other it could overflow.
template <class Fold, class T> void reduce_rows(const Values<T>& values, T* out, Index threads, bool in_order = false) {
  const Index features = values.features;
  each_sequence(values, PLAIN, threads, [&] {
    using Wide = typename Fold::Wide;
    return [=, kept = Buffer<Wide>(joined_width(features))](Index sequence, const T* rows, Index length) {
      fold_rows<Fold>(rows, length, features, in_order ? 1 : rows_joined(length, features), kept.data());
      std::copy_n(kept.data(), features, out + sequence * features);
    };
  });
}

template <bool MEAN, class T> void sum_rows(const Values<T>& values, T* out, Index threads) {
  const Index features = values.features;
  each_sequence(values, PLAIN, threads, [&] {
    using Wide = typename Sum<T>::Wide;
    return [=, kept = Buffer<Wide>(joined_width(features))](Index sequence, const T* rows, Index length) {
      fold_rows<Sum<T>>(rows, length, features, rows_joined(length, features), kept.data());
      for (Index f = 0; f < features; ++f) out[sequence * features + f] = MEAN ? T(kept[f]) / T(length) : T(kept[f]);
    };
  });
}

template <bool MEAN, class T> void segment_sum(Values<T> values, T* out, Index threads) {
  static_assert(ShortRuns<T>::MOST_ROWS <= BLOCK);
  if (values.features != 1) return sum_rows<MEAN>(values, out, threads);
  const auto together = [=](Index first, ShortRuns<T> runs) INLINED {
    using Lanes = Vector<Wrapping<T>>;
    const auto add = [](Vector<T> a, Vector<T> b) INLINED { return Vector<T>(Lanes(a) + Lanes(b)); };
    const Vector<T> lengths = runs.lengths();
    const Vector<T> sums = lengths > 0 ? runs.folded(T(-0.0), add, [](auto) INLINED {}) : Vector<T>{};
    store(out + first, MEAN ? sums / lengths : sums);
    return !bits_of(is_nan(sums));
  };
  each_run_or_several(values, threads, together, [=](Index sequence, const T* run, Index length) INLINED {
    const auto term = [&](auto part) INLINED { return part.of(run, T(-0.0)); };
    const T sum = length > 1 ? sum_of_run<T>(length, term) : length ? *run : 0;
    out[sequence] = MEAN ? sum / T(length) : sum;
  });
}

template <class T> void segment_product(Values<T> values, T* out, Index threads) {
  if (values.features != 1) return reduce_rows<Product<T>>(values, out, threads, true);
  each_run(values, SERIAL, threads, [=](Index sequence, const T* run, Index length) INLINED {
    Wrapping<T> product = 1;
    for (Index row = 0; row < length; ++row) product *= run[row];
    out[sequence] = product;
  });
}

template <class Fold, class T> void segment_extreme(Values<T> values, T* out, Index threads) {
  if (values.features != 1) return reduce_rows<Fold>(values, out, threads);
  const auto together = [=](Index first, ShortRuns<T> runs) INLINED {
    Vector<T> found;
    const bool is_defined = Fold::of_short_runs(runs, found);
    store(out + first, found);
    return is_defined;
  };
  each_run_or_several(values, threads, together, [=](Index sequence, const T* run, Index length) INLINED {
    out[sequence] = length == 1 ? *run : Fold::of_run(run, length);
  });
}

// The first position of a run's extreme: find the block that holds it, then look there.
template <class Fold, class T> INLINED inline Index position_in_run(const T* run, Index length) {
  if (length <= LANES<T>) {
    const Vector<T> numbers = load_first(run, length, Fold::NONE);
    const unsigned undefined = bits_of(is_nan(numbers));
    return __builtin_ctz(undefined ? undefined : bits_of(numbers == across(numbers, Fold::better)));
  }
  Index start = 0;
  T best = Fold::of_run(run, std::min(BLOCK, length));
  for (Index first = BLOCK; first < length; first += BLOCK) {
    const T found = Fold::of_run(run + first, std::min(BLOCK, length - first));
    if (!Fold::beats(found, best)) continue;
    best = found;
    start = first;
  }
  for (;; start += LANES<T>) {
    const Vector<T> numbers = load_first(run + start, std::min<Index>(LANES<T>, length - start), Fold::NONE);
    const unsigned hits = bits_of((numbers == best) | is_nan(numbers));
    // Only if another thread has changed the values is there no hit, or one beyond the run.
    if (hits) return std::min(start + __builtin_ctz(hits), length - 1);
    if (start + LANES<T> >= length) return start;
  }
}

template <class Fold, class T>
INLINED inline void position_in_rows(const T* __restrict rows, Index length, Index features, T* __restrict best,
                                     Index* __restrict positions) {
  std::fill_n(positions, features, length ? 0 : -1);
  std::copy_n(rows, length ? features : 0, best);
  for (Index row = 1; row < length; ++row)
    for (Index f = 0; f < features; ++f) {
      const T number = rows[row * features + f];
      const bool better = Fold::beats(number, best[f]);
      positions[f] = better ? row : positions[f];
      best[f] = better ? number : best[f];
    }
}

template <class Fold, class T> void segment_position(Values<T> values, Index* out, Index threads) {
  const Index features = values.features;
  if (features == 1) {
    const auto together = [=](Index first, ShortRuns<T> runs) INLINED {
      Vector<T> found;
      if (!Fold::of_short_runs(runs, found)) return false;
      runs.find(found, out + first);
      return true;
    };
    return each_run_or_several(values, threads, together, [=](Index sequence, const T* run, Index length) INLINED {
      out[sequence] = length > 1 ? position_in_run<Fold>(run, length) : length - 1;
    });
  }
  each_sequence(values, SERIAL, threads, [&] {
    return [=, best = Buffer<T>(features)](Index sequence, const T* rows, Index length) {
      position_in_rows<Fold>(rows, length, features, best.data(), out + sequence * features);
    };
  });
}

template <class Fold, class T> void segment_scan(Values<T> values, T* out, Index threads) {
  using Wide = typename Fold::Wide;
  const Index features = values.features;
  const auto out_of = [=](const T* rows) { return out + (rows - values.numbers); };
  if (features == 1) {
    return each_run(values, SERIAL, threads, [=](Index, const T* run, Index length) INLINED {
      Wide kept = START<Fold>;
      T* results = out_of(run);
      for (Index at = 0; at < length; ++at) results[at] = kept = Fold::fold(kept, Wide(run[at]));
    });
  }
  each_sequence(values, SERIAL, threads, [&] {
    return [=, buffer = Buffer<Wide>(features)](Index, const T* rows, Index length) {
      Wide* __restrict kept = buffer.data();
      T* __restrict results = out_of(rows);
      std::fill_n(kept, features, START<Fold>);
      for (Index at = 0; at < length * features; at += features)
        for (Index f = 0; f < features; ++f) results[at + f] = kept[f] = Fold::fold(kept[f], Wide(rows[at + f]));
    };
  });
}
