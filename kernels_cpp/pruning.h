// Normalises each row of CTC scores, and keeps the labels that a search should try. See survivors.py.
//
// The first kernel counts them, so that the caller can allocate for the second. Each thread takes a range of rows.
#pragma once

#include <cmath>
#include <tuple>

#include "functions.h"
#include "threads.h"

template <class T> struct ScoreRows {
  const T* entries;
  const Index* starts;  // of the rows among the entries, or null if they follow one another
  Index count, labels;
  double floor;

  auto fields() { return std::tie(entries, starts, count, labels, floor); }
  const T* operator[](Index row) const { return entries + (starts ? starts[row] : row * labels); }

  // How far below a row's best score a survivor may be. It is finite, so that -inf never survives.
  T cut(T log_sum) const { return larger(floor + log_sum, double(std::numeric_limits<T>::lowest())); }

  // Calls `work` with ranges of up to a vector's worth of rows.
  template <class Work> void each_group(Index threads, Work work) const {
    const Index cycles = 50 + labels;
    const int parts = threads_for(double(count) * cycles, threads);
    share_out(parts, [&](int part) {
      const Range own = share_of(count, part, parts);
      for (Index first = own.first; first < own.stop; first += LANES<T>) {
        may_stop(cycles * LANES<T>);
        work(Range{first, std::min(first + LANES<T>, own.stop)});
      }
    });
  }

  INLINED T best_of(const T* scores) const {
    Vector<T> bests = all(-INFINITE<T>);
    each_part<T>(labels, [&](auto part) INLINED { bests = larger(part.of(scores, -INFINITE<T>), bests); });
    return across(bests, larger);
  }

  INLINED T sum_of_exponentials(const T* scores, T best) const {
    // Lower gaps add nothing that rounding keeps, and their exponentials could be subnormal, which is slow.
    const Vector<T> lowest = all(T(-64));
    Vector<T> sums = {};
    each_part<T>(labels, [&](auto part) INLINED {
      sums += exponential(larger(lowest, part.of(scores, -INFINITE<T>) - best));
    });
    return across(sums, plus);
  }

  // Calls `visit(first, bits)` for each vector of a row: its first label, and which of its labels reach the cut.
  template <class Visit> INLINED void compare(const T* scores, T best, T cut, Visit visit) const {
    each_part<T>(labels, [&](auto part) INLINED {
      visit(part.at, bits_of(part.of(scores, -INFINITE<T>) - best >= cut));
    });
  }

  bool holds_probabilities(const T* scores, double tolerance) const {
    double sum = 0;
    for (Index label = 0; label < labels; ++label) {
      if (scores[label] < 0) return false;
      sum += scores[label];
    }
    return std::abs(sum - 1) <= tolerance;
  }
};

// `best_labels` is right for the rows that have one survivor.
template <class T> void count_survivors(ScoreRows<T> rows, double tolerance, Index* counts, int32_t* best_labels,
                                        T* log_sums, uint8_t* are_probabilities, Index threads) {
  rows.each_group(threads, [=](Range group) {
    T bests[LANES<T>];
    for (Index row = group.first; row < group.stop; ++row) {
      const T best = bests[row - group.first] = rows.best_of(rows[row]);
      log_sums[row] = rows.sum_of_exponentials(rows[row], best);
    }
    const Vector<T> sums = load_first(log_sums + group.first, group.size(), T(1));
    store_first(log_sums + group.first, sums > 1 ? logarithm(sums) : sums - 1, group.size());  // a NaN stays

    for (Index row = group.first; row < group.stop; ++row) {
      const T best = bests[row - group.first], cut = rows.cut(log_sums[row]);
      Index count = 0, best_label = 0;
      rows.compare(rows[row], best, smaller(cut, T(0)), [&](Index first, unsigned bits) INLINED {
        best_label = count ? best_label : first + __builtin_ctz(bits | 1u << 31);
        count += __builtin_popcount(bits);
      });
      counts[row] = is_nan(log_sums[row]) ? 0 : cut > 0 ? 1 : count;
      best_labels[row] = std::min(best_label, rows.labels - 1);
      are_probabilities[row] = best > 0 && rows.holds_probabilities(rows[row], tolerance);
    }
  });
}

// A row with one survivor is not read again.
template <class T> void gather_survivors(ScoreRows<T> rows, const Index* offsets, const int32_t* best_labels,
                                         const T* log_sums, int32_t* labels, double* gaps, Index threads) {
  rows.each_group(threads, [=](Range group) {
    for (Index row = group.first; row < group.stop; ++row) {
      Index at = offsets[row];
      const Index stop = offsets[row + 1];
      if (stop - at > 1) {
        const T* const scores = rows[row];
        const T best = rows.best_of(scores);
        rows.compare(scores, best, rows.cut(log_sums[row]), [&](Index first, unsigned bits) INLINED {
          for (; bits && at < stop; bits &= bits - 1, ++at) {
            labels[at] = first + __builtin_ctz(bits);
            gaps[at] = scores[labels[at]] - best;
          }
        });
      }
      // More than one is left only if another thread has changed the scores since they were counted.
      for (; at < stop; ++at) labels[at] = best_labels[row], gaps[at] = 0;
    }
  });
}
