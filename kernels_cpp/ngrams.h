// A back-off n-gram model, on the tables that ngrams.py defines and Python owns.
#pragma once

#include <array>
#include <numeric>
#include <tuple>
#include <vector>

#include "buffer.h"
#include "threads.h"

constexpr int32_t ABSENT = -1;

struct NgramTable {
  const int32_t *offsets, *words;
  const float *log10_probs, *log10_backoffs;

  auto fields() { return std::tie(offsets, words, log10_probs, log10_backoffs); }

  // The n-gram that is `word` after `context`, which is an n-gram of the table before.
  INLINED int32_t find(int32_t context, int32_t word) const {
    if (context == ABSENT) return ABSENT;
    Index first = offsets[context], count = offsets[context + 1] - first;
    if (!count) return ABSENT;
    for (; count > 1; count -= count / 2) first += words[first + count / 2] <= word ? count / 2 : 0;
    return words[first] == word ? first : ABSENT;
  }
};

constexpr int MOST_ORDER = 10;
// The n-grams that are the last word, the last two, and so on. Any may be absent, since files may lack a suffix.
using History = std::array<int32_t, MOST_ORDER - 1>;

struct NgramModel {
  std::vector<NgramTable> tables;  // none, if there is no model
  Index start, end, unknown;       // the words <s>, </s> and <unk>

  auto fields() { return std::tie(tables, start, end, unknown); }
  int longest_history() const { return int(tables.size()) - 1; }

  History first_history() const {
    History history;
    history.fill(ABSENT);
    history[0] = start;
    return history;
  }

  // Returns log10 P(word | history), and adds the word to the history.
  double advance(History& history, int32_t word) const {
    double log10_prob = tables[0].log10_probs[word];
    int32_t ngram = word;
    for (int length = 0; length < longest_history(); ++length) {
      const NgramTable& longer = tables[length + 1];
      const int32_t context = std::exchange(history[length], ngram);
      ngram = longer.find(context, word);
      if (ngram != ABSENT && !is_nan(longer.log10_probs[ngram])) log10_prob = longer.log10_probs[ngram];
      else if (context != ABSENT) log10_prob += tables[length].log10_backoffs[context];
    }
    return log10_prob;
  }
};

inline void find_ngrams(NgramTable table, const int32_t* contexts, const int32_t* words, Index count, int32_t* ngrams,
                        Index threads) {
  constexpr Index CYCLES_EACH = 100;
  const int parts = threads_for(count * CYCLES_EACH, threads);
  share_out(parts, [=](int part) {
    const Range own = share_of(count, part, parts);
    for (Index at = own.first; at < own.stop; ++at) {
      may_stop(CYCLES_EACH);
      ngrams[at] = table.find(contexts[at], words[at]);
    }
  });
}

// Orders n-grams stably by context and then by word. `offsets` holds zeros, one more than there are contexts.
inline void sort_ngrams(const int32_t* contexts, const int32_t* words, Index count, int32_t* offsets,
                        Index context_count, int32_t* order) {
  constexpr Index CYCLES_EACH = 100;
  for (Index at = 0; at < count; ++at) may_stop(CYCLES_EACH), ++offsets[contexts[at]];
  std::partial_sum(offsets, offsets + context_count + 1, offsets);
  for (Index at = count - 1; at >= 0; --at) may_stop(CYCLES_EACH), order[--offsets[contexts[at]]] = at;

  const auto is_before = [=](int32_t a, int32_t b) { return std::tie(words[a], a) < std::tie(words[b], b); };
  for (Index context = 0; context < context_count; ++context) {
    int32_t *const first = order + offsets[context], *const stop = order + offsets[context + 1];
    may_stop((stop - first) * CYCLES_EACH);
    if (!std::is_sorted(first, stop, is_before)) std::sort(first, stop, is_before);
  }
}
