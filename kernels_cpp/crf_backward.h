// The gradients of a CRF's sums, from its forward pass's messages.
//
// Threads walk sequences from their last row. Each tag's marginal is divided among the previous row's tags, in
// proportion to their terms in the forward sum, which gives that row's marginals. The expected transition counts are
// then summed over ranges of rows. The ranges do not depend on the number of threads, so neither does the result.
#pragma once

#include "crf.h"

template <class T> struct Posterior {
  const T* emissions;
  const Index* gold;  // or null
  const T* messages;
  const T* scores;
  const T* weights;  // or null
  T* d_emissions;

  auto fields() { return std::tie(emissions, gold, messages, scores, weights, d_emissions); }

  T weight_of(Index sequence) const {
    const T given = weights ? weights[sequence] : 1, score = scores[sequence];
    return given == 0 || score == -INFINITE<T> ? 0 : std::isnan(score) ? score : given;
  }
};

// One thread's tools for dividing a tag's marginal among the previous row's tags.
template <class T> struct Apportioner {
  const Transitions<T>& transitions;
  const Posterior<T>& given;
  const Index tags, pitch;
  const Buffer<T> logs, terms;

  Apportioner(const Transitions<T>& transitions, const Posterior<T>& given)
      : transitions(transitions), given(given), tags(transitions.tags), pitch(transitions.pitch), logs(pitch),
        terms(pitch) {}

  const T* message_of(Index row) const { return given.messages + row * (tags + 1); }
  bool lags(Index row) const { return message_of(row)[tags] != 0; }

  INLINED void reach_again(Reached<T>& reached, Index row, bool first) const {
    const T* message = message_of(row);
    each_part<T>(tags, [&](auto part) INLINED { store(reached.mantissas + part.at, part.of(message)); });
    transitions.reach(reached, given.emissions + row * tags, first, lags(row));
  }

  // What arrived at each tag of a row, for each unit of its sum. Tags that lag get 0.
  INLINED void divide(const T* arrived, Index row, T* ratios) const {
    const T* message = message_of(row);
    each_part<T>(tags, [&](auto part) INLINED {
      const Vector<T> sum = part.of(message);
      store(ratios + part.at, sum > 0 ? load(arrived + part.at) / sum : Vector<T>{});
    });
  }

  // Fills `terms` for the paths into `to`, and returns their sum.
  T find_terms(Index to) const {
    const auto keep = [&](Index at, Vector<T> found) { store(&terms[at], found); };
    const T top = transitions.top_into(logs.data(), to);
    if (top == -INFINITE<T>) std::fill_n(terms.data(), pitch, T(0));
    return transitions.sum_into(logs.data(), to, top, keep);
  }

  // Calls `take(to, share)` for each lagging tag at which something arrived. `share * terms` came from each tag.
  template <class Take> void share_lagging(const T* arrived, Index row, const Reached<T>& before, Take take) const {
    bool has_logs = false;
    each_part<T>(tags, [&](auto part) INLINED {
      each_lane((part.of(message_of(row)) <= 0) & (load(arrived + part.at) != 0), part, [&](Index to) {
        if (!std::exchange(has_logs, true)) transitions.take_logarithms(before, logs.data());
        take(to, arrived[to] / find_terms(to));
      });
    });
  }
};

template <class T> class Smoother : Apportioner<T> {
  using Base = Apportioner<T>;
  using Base::transitions, Base::given, Base::tags, Base::pitch, Base::terms;
  static constexpr Index ARRAYS = 3;

  struct Track {
    T* marginals;  // of the row last written
    T* ratios;
    T* earlier;  // the marginals of the row before, in the making
    T weight;
  } tracks[CRF_SLOTS];
  const Buffer<T> scratch;
  Reached<T> reached;

  // Scales `track.earlier` to add up to 1, which keeps rounding from piling up, and writes it as a row's gradient.
  INLINED void write(Track& track, Index row) const {
    std::swap(track.marginals, track.earlier);
    T *marginals = track.marginals, *gradient = given.d_emissions + row * tags;
    Vector<T> sum = {};
    for (Index at = 0; at < pitch; at += LANES<T>) sum += load(marginals + at);
    const T scale = 1 / across(sum, plus), weight = given.gold ? -track.weight : track.weight;
    each_part<T>(tags, [&](auto part) INLINED {
      const Vector<T> marginal = load(marginals + part.at) * scale;
      store(marginals + part.at, marginal);
      part.put(gradient, marginal * weight);
    });
    if (given.gold) gradient[given.gold[row]] = (1 - marginals[given.gold[row]]) * track.weight;
  }

  void begin(Track& track, Index row, bool first) {
    this->reach_again(reached, row, first);
    if (transitions.leaving(reached) >= reached.trusted) {
      for (Index at = 0; at < pitch; at += LANES<T>)
        store(track.earlier + at, load(reached.masses + at) * load(transitions.exits() + at));
    } else {
      transitions.take_logarithms(reached, this->logs.data());
      this->find_terms(transitions.end);
      std::copy_n(terms.data(), pitch, track.earlier);
    }
    write(track, row);
  }

  // `track.earlier` holds the product of the next row's ratios with the factors.
  INLINED void step_back(Track& track, Index row, bool first) {
    T* earlier = track.earlier;
    this->reach_again(reached, row, first);
    for (Index at = 0; at < pitch; at += LANES<T>) store(earlier + at, load(earlier + at) * load(reached.masses + at));
    if (this->lags(row + 1)) {
      this->share_lagging(track.marginals, row + 1, reached, [&](Index, T share) {
        for (Index from = 0; from < pitch; ++from) earlier[from] += share * terms[from];
      });
    }
    write(track, row);
  }

 public:
  Smoother(const Transitions<T>& transitions, const Posterior<T>& given)
      : Apportioner<T>(transitions, given), scratch((CRF_SLOTS * ARRAYS + Reached<T>::ARRAYS) * pitch) {
    T* memory = scratch.data();
    for (Track& track : tracks) {
      track = {memory, memory + pitch, memory + 2 * pitch, 0};
      memory += ARRAYS * pitch;
    }
    reached.use_memory(memory, pitch);
  }

  void walk(const Panels<T>& backward, Queue& queue, Index walker, int sharers) {
    const FlushToZero flushing;
    const auto start = [&](Slot& slot) {
      Track& track = tracks[slot.scratch_index];
      track.weight = given.weight_of(slot.sequence);
      if (slot.left && track.weight != 0 && !std::isnan(track.weight)) {
        begin(track, slot.row--, --slot.left == 0);
        return;
      }
      std::fill_n(given.d_emissions + (slot.row + 1 - slot.left) * tags, slot.left * tags, track.weight);
      slot.left = 0;
    };
    for (Slots<CRF_SLOTS> slots(queue, walker, true); slots.refill(start, [](const Slot&) {}); slots.advance(1)) {
      may_stop(slots.size() * tags * pitch / LANES<T>);
      Line<T> lines[CRF_SLOTS];
      for (int s = 0; s < slots.size(); ++s) {
        const Track& track = tracks[slots[s].scratch_index];
        this->divide(track.marginals, slots[s].row + 1, track.ratios);
        lines[s] = {track.ratios, nullptr, track.earlier};
      }
      backward.multiply({lines, slots.size()}, sharers);
      for (const Slot& slot : slots) step_back(tracks[slot.scratch_index], slot.row, slot.left == 1);
    }
  }
};

// Sums the gradient of the chain over a range of rows.
template <class T> class Counter : Apportioner<T> {
  using Base = Apportioner<T>;
  using Base::transitions, Base::given, Base::tags, Base::pitch, Base::terms;
  static constexpr Index CHUNK = 128;  // rows whose products are summed in registers

  const T unit;  // the largest weight; ratios are taken relative to it, so that they cannot overflow
  const Buffer<T> scratch, ratios, masses, products;
  const Buffer<Line<T>> lines;
  Panels<T> packed_masses;
  Index staged = 0;
  double* totals = nullptr;  // [tags + 2][tags]: the start, the end, then the transitions into each tag

  double* into(Index to) const { return totals + (to + 2) * tags; }

  void add_staged() {
    may_stop(staged * tags * pitch / LANES<T>);
    packed_masses.resize(staged, tags);
    for (Index i = 0; i < staged; ++i) packed_masses.set_row(i, &masses[i * pitch]);
    for (Index first = 0; first < tags; first += CHUNK) {
      const Index count = std::min(CHUNK, tags - first);
      for (Index i = 0; i < count; ++i) lines[i] = {&ratios[first + i], nullptr, &products[i * pitch]};
      packed_masses.multiply({lines.data(), count, true, pitch});
      for (Index i = 0; i < count; ++i) {
        const T *sums = &products[i * pitch], *factors = &transitions.factors[(first + i) * pitch];
        double* total = into(first + i);
        for (Index from = 0; from < tags; ++from) total[from] += double(sums[from] * factors[from]) * unit;
      }
    }
    staged = 0;
  }

  void add_transition(Index row, bool after_first, T weight) {
    T* arrived = scratch.data();
    const T* gradient = given.d_emissions + row * tags;
    each_part<T>(tags, [&](auto part) INLINED { store(arrived + part.at, part.of(gradient) / unit); });
    if (given.gold) {
      arrived[given.gold[row]] = (gradient[given.gold[row]] - weight) / unit;
      into(given.gold[row])[given.gold[row - 1]] += weight;
    }
    Reached<T> before;
    before.use_memory(arrived + pitch, pitch);
    before.masses = &masses[staged * pitch];
    this->reach_again(before, row - 1, after_first);
    this->divide(arrived, row, &ratios[staged * pitch]);
    if (this->lags(row)) {
      this->share_lagging(arrived, row, before, [&](Index to, T share) {
        for (Index from = 0; from < tags; ++from) into(to)[from] += double(share * terms[from]) * unit;
      });
    }
    if (++staged == CHUNK) add_staged();
  }

 public:
  Counter(const Transitions<T>& transitions, const Posterior<T>& given, T unit)
      : Apportioner<T>(transitions, given),
        unit(unit),
        scratch((1 + Reached<T>::ARRAYS) * pitch),
        ratios(CHUNK * pitch),
        masses(CHUNK * pitch),
        products(CHUNK * pitch),
        lines(CHUNK) {}

  void count(const Sequences& sequences, Range rows, double* share_totals) {
    const FlushToZero flushing;
    totals = share_totals;
    std::fill_n(totals, (tags + 2) * tags, 0.0);
    const Index* offsets = sequences.offsets;
    Index sequence = std::upper_bound(offsets, offsets + sequences.count, rows.first) - offsets - 1;
    for (Index row = rows.first; row < rows.stop; ++row) {
      while (row == offsets[sequence + 1]) ++sequence;
      const T weight = given.weight_of(sequence), *gradient = given.d_emissions + row * tags;
      if (weight == 0) continue;
      const auto add_to = [&](double* edge) { std::transform(edge, edge + tags, gradient, edge, plus); };
      if (row + 1 == offsets[sequence + 1]) add_to(totals + tags);
      if (row == offsets[sequence]) add_to(totals);
      else add_transition(row, row - 1 == offsets[sequence], weight);
    }
    if (staged) add_staged();
  }
};

template <class T>
void count_transitions(const Transitions<T>& transitions, const Sequences& sequences, const Posterior<T>& given,
                       T* d_chain, int threads) {
  constexpr Index MOST_SHARES = 32, LEAST_ROWS = 512, MOST_BYTES = 32 << 20;
  const Index tags = transitions.tags, entries = (tags + 2) * tags;
  const Index affordable = std::clamp<Index>(MOST_BYTES / (entries * sizeof(double)), 2, MOST_SHARES);
  const Index shares = std::clamp<Index>(sequences.rows() / LEAST_ROWS, 1, affordable);
  T unit = 0;
  for (Index sequence = 0; sequence < sequences.count; ++sequence)
    if (sequences.offsets[sequence + 1] > sequences.offsets[sequence])
      unit = larger(std::abs(given.weight_of(sequence)), unit);

  const Buffer<double> totals(shares * entries);
  std::atomic<Index> next{0};
  share_out(std::min<Index>(threads, shares), [&](int) {
    Counter<T> counter(transitions, given, unit ? unit : 1);
    for (Index share; (share = next++) < shares;)
      counter.count(sequences, share_of(sequences.rows(), share, shares), &totals[share * entries]);
  });
  for (Index share = 1; share < shares; ++share)
    for (Index entry = 0; entry < entries; ++entry) totals[entry] += totals[share * entries + entry];
  std::copy_n(totals.data(), 2 * tags, d_chain);
  for (Index from = 0; from < tags; ++from)
    for (Index to = 0; to < tags; ++to) d_chain[(from + 2) * tags + to] = totals[(to + 2) * tags + from];
}

// `d_chain` is [tags + 2][tags], or null.
template <class T>
void crf_backward(Chain<T> chain, Sequences sequences, Posterior<T> given, T* d_chain, Index threads) {
  const Transitions<T> transitions(chain);
  const Panels<T> backward(transitions.factors_from(), threads);
  const ThreadSplit split(sequences.count, sequences.rows(), chain.matrix_bytes(), threads);
  Queue queue(sequences, split.walkers, CRF_SLOTS);
  share_out(split.walkers, [&](int walker) {
    Smoother<T>(transitions, given).walk(backward, queue, walker, split.sharers);
  });
  const double cycles = sequences.rows() * (100 + chain.matrix_bytes() / 32.0);
  if (d_chain) count_transitions(transitions, sequences, given, d_chain, threads_for(cycles, threads));
}
