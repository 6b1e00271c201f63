// One text that a search has in its beam, and what writing a label adds to its score. rules.py defines that.
#pragma once

#include <string_view>

#include "hashing.h"
#include "trie.h"

struct Hypothesis {
  double total;    // the log of the sum over its alignments, plus what its finished words and hotwords have added
  double guess;    // at what its unfinished word and hotword will add
  double lead;     // the log of the likeliest alignment's share of that sum
  Hash text;
  uint64_t tail;   // the last 8 bytes of the text
  Index step;      // the last of the likeliest alignment, in the trace
  Index letters;   // of the unfinished word
  int32_t last;    // the last row's label
  int32_t prefix;  // the unfinished word in the lexicon, or ABSENT
  int32_t hot;     // the state of the hotwords
  History history;

  double score() const { return total + guess; }
};

// The bytes of each label, in one array.
struct Spellings {
  const char* bytes;
  const Index* offsets;

  auto fields() { return std::tie(bytes, offsets); }
  std::string_view operator[](Index label) const {
    return {bytes + offsets[label], size_t(offsets[label + 1] - offsets[label])};
  }
};

struct Label {
  std::string_view text, word_key, hotword_key;
};

struct Rules {
  Spellings texts, word_keys, hotword_keys;  // as they are written, and as each trie knows them
  Index blank;
  bool is_spaced;
  NgramModel model;
  const Lexicon* lexicon;
  double per_log10, per_word, per_unknown_word, per_unknown_letter, per_hotword, per_share;
  Index beam;
  double margin;
  const Hotwords* hotwords;

  auto fields() {
    return std::tie(texts, word_keys, hotword_keys, blank, is_spaced, model, lexicon, per_log10, per_word,
                    per_unknown_word, per_unknown_letter, per_hotword, per_share, beam, margin, hotwords);
  }

  Label label(Index number) const { return {texts[number], word_keys[number], hotword_keys[number]}; }

  Hypothesis first_hypothesis() const {
    const int32_t hot = hotwords->next(Trie::ROOT, ' ');
    return {0, 0, 0, 0, ' ', ABSENT, 0, int32_t(blank), Trie::ROOT, hot, model.first_history()};
  }

  // Returns whether the text changed.
  INLINED bool write(Hypothesis& hypothesis, const Label& label) const {
    bool is_changed = false;
    for (const char byte : label.text) {
      if (byte == ' ' && char(hypothesis.tail) == ' ') continue;
      hypothesis.text = mixed(hypothesis.text, uint8_t(byte));
      hypothesis.tail = hypothesis.tail << 8 | uint8_t(byte);
      is_changed = true;
    }
    if (!is_changed) return false;
    if (lexicon) {
      for (const char byte : label.word_key) byte == ' ' ? end_word(hypothesis) : add_byte(hypothesis, byte);
    }
    hypothesis.guess = word_guess(hypothesis);
    if (!hotwords->is_empty()) {
      for (const char byte : label.hotword_key) match_hotwords(hypothesis, byte);
      hypothesis.guess += per_share * hotwords->states[hypothesis.hot].share;
    }
    return true;
  }

  void end_text(Hypothesis& hypothesis) const {
    if (is_spaced) write(hypothesis, {" ", " ", " "});
    if (lexicon) hypothesis.total += per_log10 * model.advance(hypothesis.history, model.end);
    hypothesis.guess = 0;
  }

 private:
  double unknown_word(const Hypothesis& hypothesis) const {
    return per_unknown_word + per_unknown_letter * hypothesis.letters;
  }

  INLINED double word_guess(const Hypothesis& hypothesis) const {
    if (!lexicon) return 0;
    return hypothesis.prefix == ABSENT ? unknown_word(hypothesis) : per_log10 * lexicon->likeliest[hypothesis.prefix];
  }

  INLINED void match_hotwords(Hypothesis& hypothesis, char byte) const {
    if (byte == ' ' && hotwords->trie.bytes[hypothesis.hot] == ' ') return;
    hypothesis.hot = hotwords->next(hypothesis.hot, byte);
    hypothesis.total += per_hotword * hotwords->states[hypothesis.hot].matches;
  }

  INLINED void add_byte(Hypothesis& hypothesis, char byte) const {
    hypothesis.letters += (byte & 0xc0) != 0x80;  // UTF-8's other bytes continue a character
    if (hypothesis.prefix != ABSENT) hypothesis.prefix = lexicon->trie.child(hypothesis.prefix, byte);
  }

  void end_word(Hypothesis& hypothesis) const {
    if (hypothesis.prefix == Trie::ROOT) return;
    const int32_t word = hypothesis.prefix == ABSENT ? ABSENT : lexicon->words[hypothesis.prefix];
    const double log10_prob = model.advance(hypothesis.history, word == ABSENT ? model.unknown : word);
    hypothesis.total += (word == ABSENT ? unknown_word(hypothesis) : per_log10 * log10_prob) + per_word;
    hypothesis.prefix = Trie::ROOT;
    hypothesis.letters = 0;
  }
};
