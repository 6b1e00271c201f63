// What CTC's sums and its alignment share: the batch, and how threads divide it. A sequence is one thread's work.
//
// A target's states are taken as pairs of a blank and the label after it; the last pair has no label.
#pragma once

#include <cmath>
#include <tuple>

#include "buffer.h"
#include "threads.h"

// Log-probabilities or their gradients, flat or padded.
template <class T> struct Entries {
  T* data;
  Index sequence_pitch;  // 0 if they are flat
  Index row_pitch;

  auto fields() { return std::tie(data, sequence_pitch, row_pitch); }
};

struct Lattice {
  Index sequence, first_row, rows;
  const Index* target;
  Index size, blank;
  Range shares;  // of its posteriors: for each row, that of all the blanks and then that of each label

  bool fits() const { return size <= rows; }
  Index shares_a_row() const { return rows ? shares.size() / rows : 0; }
  // A target that is longer than the alphabet has a posterior for each column instead.
  bool shares_by_column() const { return shares_a_row() <= size; }

  // Where a pair has no label, the blank stands in. Such a state leads nowhere.
  Index label_of(Index pair) const { return pair >= 0 && pair < size ? target[pair] : blank; }
  // Whether a path may go from the label before this pair's straight to that.
  bool skips(Index pair) const { return label_of(pair) != label_of(pair - 1); }

  template <class T> T* row_of(const Entries<T>& entries, Index row) const {
    const Index first = entries.sequence_pitch ? sequence * entries.sequence_pitch : first_row * entries.row_pitch;
    return entries.data + first + row * entries.row_pitch;
  }

  // What to take out of a row's scores, as lattice.py defines it.
  template <class T> T offset_of(const T* scores) const {
    constexpr T LARGE = 1024;
    T best = scores[blank];
    if (std::abs(best) <= LARGE) return 0;
    may_stop(size);
    for (Index pair = 0; pair < size; ++pair) best = larger(scores[target[pair]], best);
    return std::abs(best) > LARGE && std::isfinite(best) ? best : 0;
  }
};

struct Lattices {
  const Index* table;  // the offsets of the rows, the targets and the shares; the sequences, longest first; the labels
  Index count, blank;

  auto fields() { return std::tie(table, count, blank); }
  const Index* part(int number) const { return table + number * (count + 1); }

  Lattice at(Index position) const {
    const Index sequence = part(3)[position];
    const Index *rows = part(0) + sequence, *labels = part(1) + sequence, *target = part(3) + count + labels[0];
    const Range shares = {part(2)[sequence], part(2)[sequence + 1]};
    return {sequence, rows[0], rows[1] - rows[0], target, labels[1] - labels[0], blank, shares};
  }

  // Calls `work(scratch, lattice)` for each. A thread keeps its `Scratch` from one to the next.
  template <class Scratch, class Work> void each(double cycles_a_pair, Index allowed, Work work) const {
    constexpr double PAIRS_PER_ROW = 8;  // the fixed cost of a row, measured in pairs
    double pairs = 0;
    for (Index position = 0; position < count; ++position)
      pairs += at(position).rows * (at(position).size + 1 + PAIRS_PER_ROW);
    const int threads = threads_for(pairs * cycles_a_pair, allowed);
    std::atomic<Index> next = 0;
    share_out(std::clamp<Index>(count, 1, threads), [&](int) {
      Scratch scratch;
      for (Index position; (position = next.fetch_add(1, std::memory_order_relaxed)) < count;)
        work(scratch, at(position));
    });
  }
};

// The total with the offsets that were taken out, or NaN if it is undefined or overflows to +inf.
template <class T> T ctc_score(double total, double taken_out, bool is_defined) {
  const T score = total == -INFINITE<double> ? total : total + taken_out;
  return is_defined && score < INFINITE<T> ? score : NOT_A_NUMBER<T>;
}
