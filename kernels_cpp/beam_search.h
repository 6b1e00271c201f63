// CTC prefix beam search, over the labels that survived pruning. _decoding/reference.py is its definition.
//
// A sequence is one thread's work. Texts are told apart by a hash of 64 bits.
#pragma once

#include <cmath>

#include "slots.h"
#include "trace.h"

struct Survivors {
  const Index* offsets;  // of each row's
  const int32_t* labels;
  const double* gaps;  // to the row's best score

  auto fields() { return std::tie(offsets, labels, gaps); }
};

// All that a search carries from one row to the next.
struct Beam {
  List<Hypothesis> hypotheses;
  Trace trace;
  Index rows = 0;
  int32_t common_label = ABSENT;  // in which every hypothesis ends, if that is known

  explicit Beam(const Rules& rules) : hypotheses{rules.first_hypothesis()} {}
};

using Ranking = std::vector<std::pair<double, std::string>>;

// It may reorder the numbers. `n` counts from 1.
inline double nth_largest(double* numbers, Index count, Index n) {
  constexpr Index FEW = 8 * LANES<double>;  // which are compared pair by pair, with no branch to mispredict
  if (count > FEW) {
    std::nth_element(numbers, numbers + n - 1, numbers + count, std::greater<>());
    return numbers[n - 1];
  }
  Vector<double> least = all(INFINITE<double>);
  each_part<double>(count, [&](auto part) INLINED {
    const Vector<double> own = part.of(numbers, INFINITE<double>);
    Vector<double> above = {};  // not integers, on which GCC 12 crashes for SSE2
    for (Index other = 0; other < count; ++other) above += all(numbers[other]) > own ? all(1.0) : all(0.0);
    least = above < double(n) ? smaller(own, least) : least;
  });
  return across(least, smaller);
}

// Its members are only scratch space, so it may serve one beam after another.
class BeamSearch {
  static constexpr Index CYCLES_A_CANDIDATE = 50;
  const Rules& rules;
  uint8_t* const taken;  // if given, it marks the survivors of a best text's likeliest alignment, other than blanks
  List<Hypothesis> candidates;
  Buffer<double> scores;
  struct Slot {
    Index round;  // of joining, in which it was filled. So the table is never cleared
    Hash key;
    Hypothesis* hypothesis;
  };
  List<Slot> slots;
  Index round = 0;

  Hash with_history(Hash hash, const Hypothesis& hypothesis) const {
    for (int at = 0; at < rules.model.longest_history(); ++at) hash = mixed(hash, hypothesis.history[at]);
    return hash;
  }

  // With no spaces, one text may be split into words in several ways.
  Hash identity(const Hypothesis& hypothesis) const {
    const Hash hash = mixed(hypothesis.text, hypothesis.last);
    return rules.is_spaced ? hash : with_history(hash, hypothesis);
  }

  // All that decides what later rows add to its score, and its tail.
  Hash future(const Hypothesis& hypothesis) const {
    Hash hash = mixed(0, hypothesis.tail);
    for (const int32_t state : {hypothesis.last, hypothesis.prefix, hypothesis.hot}) hash = mixed(hash, state);
    return with_history(hash, hypothesis);
  }

  static void add_alignments(Hypothesis& kept, const Hypothesis& other) {
    const double total = larger(kept.total, other.total) + std::log1p(std::exp(-std::abs(kept.total - other.total)));
    const Hypothesis& likelier = other.total + other.lead > kept.total + kept.lead ? other : kept;
    kept.lead = likelier.lead + (likelier.total - total);
    kept.step = likelier.step;
    kept.total = total;
  }

  static void keep_better(Hypothesis& kept, const Hypothesis& other) {
    if (other.score() > kept.score()) kept = other;
  }

  // Of those that reach `floor`, each that has the key of an earlier one is joined into that.
  template <class Key, class Join>
  INLINED void join_alike(List<Hypothesis>& hypotheses, double floor, Key key_of, Join join) {
    const size_t size = slots_for(hypotheses.size());
    if (slots.size() < size) slots.resize(size);
    ++round;
    Hypothesis* kept = hypotheses.data();
    for (const Hypothesis& hypothesis : hypotheses) {
      if (!(hypothesis.score() >= floor)) continue;
      const Hash key = key_of(hypothesis);
      Hash at = key & (size - 1);
      while (slots[at].round == round && slots[at].key != key) at = (at + 1) & (size - 1);
      if (slots[at].round == round) {
        join(*slots[at].hypothesis, hypothesis);
      } else {
        slots[at] = {round, key, kept};
        *kept++ = hypothesis;
      }
    }
    hypotheses.erase(hypotheses.begin() + (kept - hypotheses.data()), hypotheses.end());
  }

  // The least score within the margin of the best. It is finite, so that what has overflowed is dropped.
  double floor_below(double best) const { return larger(best - rules.margin, std::numeric_limits<double>::lowest()); }

  // Keeps their order, and the first of any that tie.
  void keep_best(List<Hypothesis>& hypotheses) {
    const Index count = hypotheses.size();
    scores.reserve(count);
    double best = -INFINITE<double>, worst = INFINITE<double>;
    for (Index at = 0; at < count; ++at) {
      scores[at] = hypotheses[at].score();
      best = larger(scores[at], best);
      worst = smaller(scores[at], worst);
    }
    double floor = floor_below(best);
    if (count <= rules.beam && worst >= floor) return;
    if (count > rules.beam) floor = larger(nth_largest(scores.data(), count, rules.beam), floor);

    Index room_for_ties = rules.beam;
    for (Index at = 0; at < count; ++at) room_for_ties -= scores[at] > floor;
    Index kept = 0;
    for (const Hypothesis& hypothesis : hypotheses) {
      const bool ties = hypothesis.score() == floor;
      const bool stays = (hypothesis.score() > floor) | (ties & (room_for_ties > 0));
      room_for_ties -= ties;
      hypotheses[kept] = hypothesis;
      kept += stays;
    }
    hypotheses.erase(hypotheses.begin() + kept, hypotheses.end());
  }

  void extend(Beam& beam, const Survivors& survivors, Range own) {
    may_stop(own.size() * beam.hypotheses.size() * CYCLES_A_CANDIDATE);
    candidates.clear();
    double floor = floor_below(-INFINITE<double>);
    for (Index survivor = own.first; survivor < own.stop; ++survivor) {
      const int32_t label = survivors.labels[survivor];
      const Label spelling = rules.label(label);
      const bool is_timed = taken && label != rules.blank;
      for (const Hypothesis& before : beam.hypotheses) {
        Hypothesis& candidate = candidates.emplace_back(before);
        candidate.total += survivors.gaps[survivor];
        candidate.last = label;
        const bool wrote = label != before.last && rules.write(candidate, spelling);
        if (!(candidate.score() >= floor)) {
          candidates.pop_back();
          continue;
        }
        floor = larger(candidate.score() - rules.margin, floor);
        if (wrote || is_timed) candidate.step = beam.trace.add(before.step, survivor, wrote ? label : ABSENT);
      }
    }
    join_alike(candidates, floor, [&](const Hypothesis& each) { return identity(each); }, add_alignments);
    keep_best(candidates);
    beam.hypotheses.swap(candidates);
  }

  void recombine(List<Hypothesis>& hypotheses) {
    join_alike(hypotheses, -INFINITE<double>, [&](const Hypothesis& each) { return future(each); }, keep_better);
  }

 public:
  BeamSearch(const Rules& rules, uint8_t* taken) : rules(rules), taken(taken) {}

  // It recombines after every `period` rows, or never if that is 0.
  void advance(Beam& beam, const Survivors& survivors, Range rows, Index period) {
    for (Index row = rows.first; row < rows.stop; ++row) {
      const Range own = {survivors.offsets[row], survivors.offsets[row + 1]};
      const int32_t only_label = own.size() == 1 ? survivors.labels[own.first] : ABSENT;
      // Most rows only repeat the last, which changes no text and no score.
      const bool repeats = only_label != ABSENT && only_label == beam.common_label;
      if (!repeats || (taken && only_label != rules.blank)) extend(beam, survivors, own);
      beam.common_label = only_label;
      if (period && ++beam.rows % period == 0) recombine(beam.hypotheses);
      if (beam.trace.is_untidy()) beam.trace.tidy(beam.hypotheses, rules.texts, taken);
    }
  }

  // Up to `n` texts, best first. Unless they are final, their last words stay unfinished.
  Ranking ranked(const Beam& beam, bool is_final, Index n) {
    candidates = beam.hypotheses;
    if (is_final)
      for (Hypothesis& hypothesis : candidates) rules.end_text(hypothesis);
    join_alike(candidates, -INFINITE<double>, [](const Hypothesis& each) { return each.text; }, add_alignments);
    keep_best(candidates);
    List<std::pair<double, Index>> order;
    for (const Hypothesis& hypothesis : candidates) order.emplace_back(-hypothesis.score(), order.size());
    std::sort(order.begin(), order.end());
    Ranking ranking;
    for (Index rank = 0; rank < std::min<Index>(n, order.size()); ++rank) {
      const Hypothesis& hypothesis = candidates[order[rank].second];
      ranking.emplace_back(hypothesis.score(), beam.trace.text_of(hypothesis, rules.texts, rank ? nullptr : taken));
    }
    return ranking;
  }
};

inline std::vector<Ranking> search_batch(Rules rules, Survivors survivors, Sequences sequences, Index n, Index period,
                                         uint8_t* taken, Index threads) {
  constexpr double CYCLES_A_SURVIVOR = 300;
  const Index* const offsets = sequences.offsets;
  const int parts = threads_for(survivors.offsets[offsets[sequences.count]] * CYCLES_A_SURVIVOR, threads);
  std::vector<Ranking> rankings(sequences.count);
  std::atomic<Index> next = 0;
  share_out(std::clamp<Index>(sequences.count, 1, parts), [&](int) {
    BeamSearch search(rules, taken);
    for (Index position; (position = next.fetch_add(1, std::memory_order_relaxed)) < sequences.count;) {
      const Index sequence = sequences.order[position];
      Beam beam(rules);
      search.advance(beam, survivors, {offsets[sequence], offsets[sequence + 1]}, period);
      rankings[sequence] = search.ranked(beam, true, n);
    }
  });
  return rankings;
}

// A stream's next beam. The one before, which is null at the start, is unchanged: a call that fails loses nothing.
inline std::unique_ptr<Beam> continue_beam(Rules rules, const Beam* before, Survivors survivors, Index rows,
                                           Index period) {
  Beam beam = before ? *before : Beam(rules);
  BeamSearch(rules, nullptr).advance(beam, survivors, {0, rows}, period);
  beam.trace.tidy(beam.hypotheses, rules.texts, nullptr);
  return std::make_unique<Beam>(beam);  // a copy has no spare capacity
}

inline std::string best_text(Rules rules, const Beam* beam, bool is_final) {
  return BeamSearch(rules, nullptr).ranked(*beam, is_final, 1).at(0).second;
}
