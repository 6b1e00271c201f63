// A CRF's log-partition or log-likelihood, and the messages that its backward pass needs.
#pragma once

#include "crf.h"

template <class T> class ForwardSums {
  const Transitions<T>& transitions;
  const Panels<T>& onward;  // [from][to]
  const T* const emissions;
  const Index* const gold;  // a tag for each row, or null
  T* const messages;        // [rows][tags + 1], or null; the last column is 1 where some tag lags
  const bool as_logarithms;
  const Index tags, pitch;
  const Buffer<T> scratch;
  const Buffer<Index> laggards;
  T *const logs, *const tops, *const scaled;  // the paths into a tag that lags sum to exp(top) * scaled

  struct Track {
    Reached<T> row;
    T* sums;          // of the paths into the next row
    double shift;     // all that was taken off the offsets; with gold tags, less those tags' own scores
    Index exponents;  // the same for powers of two
    T verdict;        // -inf or NaN, once the score is known to be that
  } tracks[CRF_SLOTS];

  // Sums the lagging tags of `track.sums` again, if there are any.
  INLINED bool resum_lagging(Track& track) const {
    unsigned lagging = 0;
    each_part<T>(tags, [&](auto part) INLINED {
      lagging |= lanes_where(load(track.sums + part.at) < track.row.trusted, part);
    });
    if (!lagging) return false;
    sum_in_logarithms(track);
    return true;
  }

  void sum_in_logarithms(Track& track) const {
    T* sums = track.sums;
    transitions.take_logarithms(track.row, logs);
    // Each pass takes all the tags, so that none waits for the result just before it.
    const auto lagging = [&](auto part) INLINED { return load(sums + part.at) < track.row.trusted; };
    Index count = 0;
    each_part<T>(tags, [&](auto part) INLINED {
      each_lane(lagging(part), part, [&](Index to) INLINED {
        tops[to] = transitions.top_into(logs, to);
        laggards[count++] = to;
      });
    });
    for (Index i = 0; i < count; ++i) scaled[laggards[i]] = transitions.sum_into(logs, laggards[i], tops[laggards[i]]);
    each_part<T>(tags, [&](auto part) INLINED {
      const auto lags = lagging(part);
      if (!lanes_where(lags, part)) return;
      const Vector<T> found = smaller(load(tops + part.at) + logarithm(load(scaled + part.at)), Vector<T>{});
      store(sums + part.at, lags ? found : load(sums + part.at));
    });
  }

  // In place of a message, the logarithm of each tag's whole sum, which the backward pass cannot read.
  void keep_logarithms(const T* message, bool first, T* kept) const {
    each_part<T>(tags, [&](auto part) INLINED {
      const Vector<T> sum = load(message + part.at);
      part.put(kept, (sum > 0 ? logarithm(sum) : sum) + load(transitions.entries(first) + part.at));
    });
  }

  // Takes in the row whose message is in `track.sums`.
  INLINED void enter(Track& track, Index row, bool first, bool lags) const {
    if (messages) {
      T* message = messages + row * (tags + 1);
      if (as_logarithms) keep_logarithms(track.sums, first, message);
      else each_part<T>(tags, [&](auto part) INLINED { part.put(message, load(track.sums + part.at)); });
      message[tags] = lags;
    }
    std::swap(track.sums, track.row.mantissas);
    transitions.reach(track.row, emissions + row * tags, first, lags);
    const double top = track.row.top;
    if (!std::isfinite(top)) track.verdict += top < 0 ? top : NOT_A_NUMBER<T>;
    track.exponents += track.row.exponent;
    if (!gold) {
      track.shift += top + track.row.rest;
      return;
    }
    const Chain<T>& chain = transitions.chain;
    const Index tag = gold[row];
    const double transition =
        !first ? chain.transitions[gold[row - 1] * tags + tag] : chain.start ? chain.start[tag] : 0;
    track.shift += track.row.rest - sum_less(double(emissions[row * tags + tag]), transition, top);
  }

  struct Outcome {
    T verdict, score;  // the verdict is 0, unless there is no path (-inf) or an undefined score (NaN)
  };

  Outcome outcome_of(const Track& track, Range rows) const {
    if (track.verdict != 0) return {track.verdict, track.verdict};
    double log_sum = transitions.leaving(track.row);
    if (log_sum >= track.row.trusted) {
      log_sum = std::log(log_sum);
    } else {
      transitions.take_logarithms(track.row, logs);
      const T top = transitions.top_into(logs, transitions.end);
      log_sum = top + std::log(double(transitions.sum_into(logs, transitions.end, top)));
    }
    if (log_sum + transitions.end_peak == -INFINITE<double>) return {-INFINITE<T>, -INFINITE<T>};
    const double own_end = gold && transitions.chain.end ? transitions.chain.end[gold[rows.stop - 1]] : 0;
    const double excess = track.shift + track.exponents * LN2 + log_sum + (transitions.end_peak - own_end);
    const T score = gold ? 0 - excess : excess + transitions.chain.levels_of(rows.size());
    return {0, score < INFINITE<T> ? score : NOT_A_NUMBER<T>};
  }

 public:
  ForwardSums(const Transitions<T>& transitions, const Panels<T>& onward, const T* emissions, const Index* gold,
              T* messages, bool as_logarithms)
      : transitions(transitions),
        onward(onward),
        emissions(emissions),
        gold(gold),
        messages(messages),
        as_logarithms(as_logarithms),
        tags(transitions.tags),
        pitch(transitions.pitch),
        scratch((3 + CRF_SLOTS * (1 + Reached<T>::ARRAYS)) * pitch),
        laggards(tags),
        logs(scratch.data()),
        tops(logs + pitch),
        scaled(tops + pitch) {
    std::fill_n(tops, 2 * pitch, T(1));
    T* memory = scaled + pitch;
    for (Track& track : tracks) {
      track.sums = memory;
      track.row.use_memory(memory + pitch, pitch);
      memory += (1 + Reached<T>::ARRAYS) * pitch;
    }
  }

  void walk(Queue& queue, Index walker, int sharers, T* scores) {
    const FlushToZero flushing;
    const auto start = [&](Slot& slot) {
      Track& track = tracks[slot.scratch_index];
      track.shift = track.exponents = track.verdict = 0;
      if (!slot.left) return;
      const bool defined = transitions.defined && all_defined(emissions + slot.row * tags, slot.left * tags);
      if (!defined) track.verdict = NOT_A_NUMBER<T>;
      for (Index at = 0; at < pitch; at += LANES<T>) store(track.sums + at, all(T(1)));
      enter(track, slot.row++, true, false);
      --slot.left;
    };
    const auto finish = [&](const Slot& slot) {
      const Range rows = queue.sequences.rows_of(slot.sequence);
      const Outcome outcome = rows.size() ? outcome_of(tracks[slot.scratch_index], rows) : Outcome{0, 0};
      const bool with_verdicts = messages && !gold;
      scores[slot.sequence] = with_verdicts ? outcome.verdict : outcome.score;
      if (with_verdicts) scores[queue.sequences.count + slot.sequence] = outcome.score;
    };
    for (Slots<CRF_SLOTS> slots(queue, walker, false); slots.refill(start, finish);) {
      const Index steps = slots.common_steps();
      const int active = slots.size();
      for (Index step = 0; step < steps; ++step) {
        may_stop(active * tags * pitch / LANES<T>);
        Line<T> lines[CRF_SLOTS];
        for (int s = 0; s < active; ++s) {
          const Track& track = tracks[slots[s].scratch_index];
          lines[s] = {track.row.masses, nullptr, track.sums};
        }
        onward.multiply({lines, active}, sharers);
        for (const Slot& slot : slots)
          enter(tracks[slot.scratch_index], slot.row + step, false, resum_lagging(tracks[slot.scratch_index]));
      }
      slots.advance(steps);
    }
  }
};

// With `messages` and no `gold`, `scores` is [2][sequences]: the verdicts, then the log-partitions. The backward pass
// reads the verdicts, since it would mistake a log-partition that overflowed to -inf for a sequence with no path.
template <class T>
void crf_forward(Chain<T> chain, Sequences sequences, const T* emissions, const Index* gold, T* scores, T* messages,
                 bool as_logarithms, Index threads) {
  const Transitions<T> transitions(chain);
  const Panels<T> onward(transitions.factors_from().transposed(), threads);
  const ThreadSplit split(sequences.count, sequences.rows(), chain.matrix_bytes(), threads);
  Queue queue(sequences, split.walkers, CRF_SLOTS);
  share_out(split.walkers, [&](int walker) {
    ForwardSums<T> sums(transitions, onward, emissions, gold, messages, as_logarithms);
    sums.walk(queue, walker, split.sharers, scores);
  });
}
