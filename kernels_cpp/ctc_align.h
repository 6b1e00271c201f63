// The best path through a CTC lattice. Scores are summed in double, without their rows' offsets.
//
// The pairs are walked a strip at a time, through all rows, so that their scores stay in the L1 cache. Only one
// strip's back-pointers are kept. When the backtrace leaves a strip, the one before it is walked again from its edge.
#pragma once

#include <cmath>

#include "ctc.h"

template <class T> class CtcAligner {
  using V = Vector<double>;
  static constexpr int WIDTH = LANES<double>;
  // A bit for each pair of a vector. A label that is entered comes from the blank, or from where that came from if it
  // may skip. In a tie the lower state wins, so a state is entered unless staying in it is better.
  struct Pointers { uint8_t blank_entered, label_entered; };

  Buffer<double> blanks, labels, skips;  // of one strip; `labels` starts with the one before it
  Buffer<Index> columns;
  Buffer<T> offsets;          // [rows]
  Buffer<double> edges;       // [strips][rows]: each strip's last label, after each row
  Buffer<Pointers> pointers;  // [rows][vectors]
  Index vectors = 0;

  // Returns whether no score was NaN or +inf.
  bool walk(const Lattice& lattice, const Entries<const T>& log_probs, Index strip, Index rows) {
    const Index pairs = vectors * WIDTH;
    for (Index at = 0; at < pairs; ++at) {
      blanks[at] = labels[at + 1] = -INFINITE<double>;
      columns[at] = lattice.label_of(strip * pairs + at);
      skips[at] = lattice.skips(strip * pairs + at);
    }
    labels[0] = -INFINITE<double>;
    if (strip == 0) blanks[0] = 0;

    // Writing a byte could change any member, for all that the compiler knows.
    double *const blank_at = blanks.data(), *const label_at = labels.data(), *const edge = &edges[strip * lattice.rows];
    const double* const skip_at = skips.data();
    const Index* const column_at = columns.data();
    Mask<V> undefined = {};
    for (Index row = 0; row < rows; ++row) {
      may_stop(2 * pairs);
      const T* given = lattice.row_of(log_probs, row);
      const T offset = offsets[row];
      const double of_blank = given[lattice.blank] - offset;
      Pointers* const own = &pointers[row * vectors];
      for (Index at = pairs; (at -= WIDTH) >= 0;) {  // downwards, so that the label before is still the last row's
        Vector<T, WIDTH * sizeof(T)> gathered = {};
        for (int lane = 0; lane < WIDTH; ++lane) gathered[lane] = given[column_at[at + lane]];
        const V of_label = __builtin_convertvector(gathered - offset, V);
        undefined |= ~(of_label < INFINITE<double>);  // the last pair's stand-in checks the blank
        const V before = load(label_at + at), blank = load(blank_at + at), label = load(label_at + at + 1);
        const V joined = larger(before, blank), entering = load(skip_at + at) != 0 ? joined : blank;
        own[at / WIDTH] = {uint8_t(bits_of(before >= blank)), uint8_t(bits_of(entering >= label))};
        store(blank_at + at, joined + of_blank);
        store(label_at + at + 1, larger(entering, label) + of_label);
      }
      edge[row] = label_at[pairs];
      if (strip > 0) label_at[0] = edge[row - lattice.rows];
    }
    return !bits_of(undefined);
  }

  // Follows the back-pointers from the last of `rows`, until the path leaves the strip. Returns the rows that are left.
  Index trace_back(const Lattice& lattice, Index strip, Index rows, Index& state, int32_t* path) const {
    const Index first = strip * vectors * WIDTH;
    for (; rows > 0 && state >= 2 * first; --rows) {
      const Index pair = state / 2;
      const Pointers pointer = pointers[(rows - 1) * vectors + (pair - first) / WIDTH];
      const bool blank_entered = pointer.blank_entered >> pair % WIDTH & 1;
      const bool label_entered = pointer.label_entered >> pair % WIDTH & 1;
      const bool on_label = state % 2;
      path[rows - 1] = on_label ? lattice.label_of(pair) : lattice.blank;
      if (!on_label) state -= blank_entered;
      else if (label_entered) state -= 1 + (blank_entered && lattice.skips(pair));
    }
    return rows;
  }

 public:
  T run(const Lattice& lattice, const Entries<const T>& log_probs, Index strip_pairs, int32_t* path) {
    std::fill_n(path, lattice.rows, -1);
    if (!lattice.fits()) return -INFINITE<T>;
    // Strips are made equal, so that the last is not mostly idle.
    vectors = divided_up(lattice.size + 1, divided_up(lattice.size + 1, strip_pairs) * WIDTH);
    const Index pairs = vectors * WIDTH, last_strip = lattice.size / pairs;
    for (Buffer<double>* buffer : {&blanks, &labels, &skips}) buffer->reserve(pairs + 1);
    columns.reserve(pairs);
    edges.reserve((last_strip + 1) * lattice.rows);
    pointers.reserve(lattice.rows * vectors);
    offsets.reserve(lattice.rows);

    double taken_out = 0;
    for (Index row = 0; row < lattice.rows; ++row)
      taken_out += offsets[row] = lattice.offset_of(lattice.row_of(log_probs, row));
    bool is_defined = true;
    for (Index strip = 0; strip <= last_strip; ++strip) is_defined &= walk(lattice, log_probs, strip, lattice.rows);
    const double last_label = labels[lattice.size % pairs], last_blank = blanks[lattice.size % pairs];
    const double best = std::max(last_label, last_blank);
    const T score = ctc_score<T>(best, taken_out, is_defined);
    if (is_nan(score) || best == -INFINITE<double>) return score;
    Index state = 2 * lattice.size - (last_label >= last_blank);
    for (Index strip = last_strip, rows = lattice.rows; rows > 0; --strip) {
      if (strip < last_strip) walk(lattice, log_probs, strip, rows);
      rows = trace_back(lattice, strip, rows, state, path);
    }
    return score;
  }
};

template <class T>
void ctc_align(Lattices lattices, Entries<const T> log_probs, Index strip_pairs, T* scores, int32_t* paths,
               Index threads) {
  lattices.each<CtcAligner<T>>(2, threads, [&](CtcAligner<T>& aligner, const Lattice& lattice) {
    scores[lattice.sequence] = aligner.run(lattice, log_probs, strip_pairs, paths + lattice.first_row);
  });
}
