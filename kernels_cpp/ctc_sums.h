// The sum over all of a CTC lattice's paths, and its gradient.
//
// A sequence is swept forward and back at once, while its nodes are in cache, and only its posteriors are kept. Float
// input is summed in float, unless the exponents might not stay exact; then, and for a NaN or no path, again in double,
// without the rows' offsets.
//
// A large lattice keeps only a checkpoint for each stretch of rows, from which the backward sweep recomputes its nodes.
#pragma once

#include <cmath>

#include "ctc.h"
#include "scaled.h"

template <class T> class CtcSums {
  using Number = Scaled<T>;
  static constexpr bool QUICK = sizeof(T) == 4;
  static constexpr Index MOST_BYTES_UNCUT = 64 << 20;
  static constexpr Index NORMALISE_ROWS = 8;  // a row changes a fraction by a factor of 5 at most

  // Pair `p` has its blank at position p, and its label at p + 1. Position 0 of `scores` is the blank's.
  struct Row {
    T* first;
    Index pitch;

    T* scores() const { return first + 4 * pitch; }
    INLINED Number blanks(Index at) const { return get(0, at); }
    INLINED Number labels(Index at) const { return get(2, at); }
    INLINED Number get(int part, Index at) const {
      return {load(first + part * pitch + at), load(first + (part + 1) * pitch + at)};
    }
    INLINED void put(int part, Index at, Number number) const {
      store(first + part * pitch + at, number.fraction);
      store(first + (part + 1) * pitch + at, number.exponent);
    }
    INLINED void put_blanks(Index at, Number number) const { put(0, at, number); }
    INLINED void put_labels(Index at, Number number) const { put(2, at, number); }
  };

  Buffer<T> nodes;  // two rows that take turns, those of one stretch, and the checkpoints
  Buffer<T> skips, unscaled;
  Index pairs = 0, pitch = 0, kept_rows = 0;
  T ceiling = 0;  // of the scores that these numbers can take
  double taken_out = 0;
  bool is_defined = true;  // whether no score was above the ceiling, or NaN

  Row row_at(Index number) const { return {&nodes[number * 5 * pitch], pitch}; }
  Row kept(Index row_in_stretch) const { return row_at(2 + row_in_stretch); }
  Row checkpoint(Index stretch) const { return kept(kept_rows + stretch); }

  // All paths start in the blank of one pair.
  void start(Row row, Index pair) const {
    for (Index at = 0; at < pitch; at += LANES<T>) {
      row.put_blanks(at, Number::zero());
      row.put_labels(at, Number::zero());
    }
    row.first[pitch + pair] = 0;
  }

  template <class In> INLINED void gather(const Lattice& lattice, const In* given, Row row) {
    const In offset = QUICK ? 0 : lattice.offset_of(given);
    if (!QUICK) taken_out += offset;
    T* scores = row.scores();
    store(scores + pitch - LANES<T>, all(-INFINITE<T>));
    store(scores + pairs - LANES<T>, all(-INFINITE<T>));
    scores[0] = given[lattice.blank] - offset;
    for (Index pair = 0; pair < lattice.size; ++pair) scores[pair + 1] = given[lattice.target[pair]] - offset;
    Mask<Vector<T>> too_high = {};
    for (Index at = 0; at < pairs; at += LANES<T>) too_high |= ~(load(scores + at) <= ceiling);
    is_defined = !bits_of(too_high);
  }

  // One row of either sweep. Going back, a blank goes with the label before it, and is entered from the one after.
  // `see(position, arrived blanks, arrived labels)` gets the paths into the states, without this row's scores.
  template <bool BACK, class See> INLINED void step(Row from, const T* scores, Row to, bool normalises, See see) const {
    may_stop(4 * pairs);
    const Number of_blank = Number::of_logarithm(all(scores[0]));
    for (Index at = 0; at < pairs; at += LANES<T>) {
      const Index own = at + !BACK, neighbour = at + BACK;
      const Number blank = from.blanks(at), joined = from.labels(neighbour) + blank;
      const Number entered = joined.where(load(&skips[at]) != 0, blank) + from.labels(own);
      see(at, joined, entered);
      const Number new_blank = joined * of_blank, new_label = entered * Number::of_logarithm(load(scores + own));
      to.put_blanks(at, normalises ? new_blank.normalised() : new_blank);
      to.put_labels(own, normalises ? new_label.normalised() : new_label);
    }
  }

  // Returns the nodes after these rows.
  template <class In>
  Row sweep(const Lattice& lattice, const Entries<const In>& log_probs, Range rows, Row reached, bool keeps) {
    for (Index row = rows.first; row < rows.stop && is_defined; ++row) {
      const Row next = keeps ? kept(row - rows.first) : row_at(row % 2);
      gather(lattice, lattice.row_of(log_probs, row), next);
      next.put_labels(0, Number::zero());  // nothing lies before the first pair
      step<false>(reached, next.scores(), next, row % NORMALISE_ROWS == 0, [](auto...) INLINED {});
      reached = next;
    }
    return reached;
  }

  // Through the stretch whose nodes are kept.
  template <class In> void sweep_back(const Lattice& lattice, Range rows, T total, In* shares) const {
    const Index width = lattice.shares_a_row();
    const bool by_column = lattice.shares_by_column();
    for (Index row = rows.stop; row-- > rows.first;) {
      const Row up_to = kept(row - rows.first);
      Vector<T> blanks = {}, labels = {};
      const auto see = [&](Index at, Number after_blank, Number after_label) INLINED {
        const Vector<T> share = (up_to.labels(at) * after_label).share_of(total);
        store(&unscaled[at], share);
        labels += share;
        blanks += (up_to.blanks(at) * after_blank).share_of(total);
      };
      step<true>(row_at(row % 2), up_to.scores(), row_at(1 - row % 2), row % NORMALISE_ROWS == 0, see);
      // Dividing by the row's own sum cancels the rounding that all its states have in common.
      const T of_blank = across(blanks, plus), sum = of_blank + across(labels, plus), inverse = sum > 0 ? 1 / sum : 0;
      In* own = shares + row * width;
      if (by_column) {
        std::fill_n(own, width, 0);
        for (Index pair = 0; pair < lattice.size; ++pair) own[lattice.target[pair]] += unscaled[pair + 1] * inverse;
      } else {
        for (Index at = 0; at < width; ++at) own[at] = unscaled[at] * inverse;
      }
      own[by_column ? lattice.blank : 0] = of_blank * inverse;
    }
  }

 public:
  // Writes the score, and the posteriors unless `shares` is null. Returns false if it gave up, which double never does.
  template <class In> bool run(const Lattice& lattice, const Entries<const In>& log_probs, In& score, In* shares) {
    // No sum of paths can then pass REACH. Those that matter are also near the total, if that lies within REACH.
    ceiling = QUICK ? (Number::REACH / (lattice.rows + 1) - 2) * LN2 : std::numeric_limits<T>::max();
    if (ceiling < 0) return false;
    pairs = whole_vectors<T>(lattice.size + 1);
    pitch = pairs + LANES<T>;
    const bool is_cut = shares && 5.0 * pitch * sizeof(T) * lattice.rows > MOST_BYTES_UNCUT;
    const Index stretches = is_cut ? Index(std::sqrt(lattice.rows)) : 1, last = stretches - 1;
    const auto rows_of = [&](Index stretch) { return share_of(lattice.rows, stretch, stretches); };
    kept_rows = shares ? rows_of(last).size() : 0;  // no other stretch is longer
    nodes.reserve((2 + kept_rows + stretches) * 5 * pitch);
    skips.reserve(pairs);
    unscaled.reserve(pairs);
    for (Index pair = 0; pair < pairs; ++pair) skips[pair] = lattice.skips(pair);

    taken_out = 0;
    is_defined = true;
    Row reached = checkpoint(0);
    start(reached, 0);
    for (Index stretch = 0; stretch <= last; ++stretch) {
      if (stretch) std::copy_n(reached.first, 4 * pitch, checkpoint(stretch).first);
      reached = sweep(lattice, log_probs, rows_of(stretch), checkpoint(stretch), shares && stretch == last);
    }
    const Number total = (reached.labels(lattice.size) + reached.blanks(lattice.size)).normalised();
    const T exponent = total.exponent[0];
    if (QUICK && !(is_defined && std::abs(exponent) < Number::REACH)) return false;
    score = ctc_score<In>(exponent * LN2 + std::log(double(total.fraction[0])), taken_out, is_defined);
    if (!shares || !std::isfinite(score)) return true;

    for (Index turn : {0, 1}) start(row_at(turn), lattice.size);
    for (Index stretch = last; stretch >= 0; --stretch) {
      if (stretch < last) sweep(lattice, log_probs, rows_of(stretch), checkpoint(stretch), true);
      sweep_back(lattice, rows_of(stretch), exponent, shares);
    }
    return true;
  }
};

// `shares` may be null.
template <class T>
void ctc_forward(Lattices lattices, Entries<const T> log_probs, T* scores, T* shares, Index threads) {
  using Scratch = std::pair<CtcSums<float>, CtcSums<double>>;
  lattices.each<Scratch>(shares ? 8 : 4, threads, [&](Scratch& scratch, const Lattice& lattice) {
    const FlushToZero flushing;
    scores[lattice.sequence] = -INFINITE<T>;
    if (!lattice.fits()) return;
    T* own = shares ? shares + lattice.shares.first : nullptr;
    if constexpr (sizeof(T) == 4)
      if (scratch.first.run(lattice, log_probs, scores[lattice.sequence], own)) return;
    scratch.second.run(lattice, log_probs, scores[lattice.sequence], own);
  });
}

// Adds to `d_log_probs`, which holds zeros. `weights` may be null.
template <class T>
void ctc_backward(Lattices lattices, Entries<T> d_log_probs, const T* scores, const T* shares, const T* weights,
                  Index threads) {
  lattices.each<std::nullptr_t>(4, threads, [&](std::nullptr_t&, const Lattice& lattice) {
    const T score = scores[lattice.sequence], weight = weights ? weights[lattice.sequence] : 1;
    if (score == -INFINITE<T> || weight == 0) return;
    const FlushToZero flushing;
    const Index width = lattice.shares_a_row();
    const bool by_column = lattice.shares_by_column();
    for (Index row = 0; row < lattice.rows; ++row) {
      may_stop(4 * lattice.size);
      T* d_row = lattice.row_of(d_log_probs, row);
      const T* own = shares + lattice.shares.first + row * width;
      if (is_nan(score)) {
        for (Index pair = 0; pair <= lattice.size; ++pair) d_row[lattice.label_of(pair)] = score;
      } else if (by_column) {
        for (Index column = 0; column < width; ++column) d_row[column] = own[column] == 0 ? 0 : weight * own[column];
      } else {
        d_row[lattice.blank] = weight * own[0];
        for (Index pair = 0; pair < lattice.size; ++pair) d_row[lattice.target[pair]] += weight * own[pair + 1];
      }
    }
  });
}
