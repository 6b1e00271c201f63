// Parses the plain lines of an ARPA file's section. It stops at any other, which arpa.py then reads or refuses.
#pragma once

#include <cmath>
#include <string>
#include <string_view>

#include "buffer.h"
#include "hashing.h"
#include "ngrams.h"

// From a word's bytes to its number.
class Vocabulary {
  struct Slot {
    Index first = 0;  // in `spellings`
    int32_t size = 0, word = ABSENT;
  };
  List<char> spellings;
  List<Slot> slots;

  Index slot_of(std::string_view spelling) const {
    Hash hash = 0;
    for (const char byte : spelling) hash = hash * 257 + byte;
    for (hash = mixed(hash, 0);; ++hash) {
      const Index at = hash & (slots.size() - 1);
      const Slot& slot = slots[at];
      if (slot.word == ABSENT || spelling == std::string_view(spellings.data() + slot.first, slot.size)) return at;
    }
  }

 public:
  explicit Vocabulary(Index count) : slots(slots_for(count) / 2) {}

  void add(std::string_view spelling, int32_t word) {
    slots[slot_of(spelling)] = {Index(spellings.size()), int32_t(spelling.size()), word};
    spellings.insert(spellings.end(), spelling.begin(), spelling.end());
  }

  int32_t find(std::string_view spelling) const { return slots[slot_of(spelling)].word; }
};

inline std::unique_ptr<Vocabulary> make_vocabulary(std::vector<std::string> spellings, const int32_t* words) {
  auto vocabulary = std::make_unique<Vocabulary>(spellings.size());
  for (const std::string& spelling : spellings) vocabulary->add(spelling, *words++);
  return vocabulary;
}

// The fields of one line. It reads no further than the newline, which must be there.
struct ArpaLine {
  const char* at;

  static bool is_gap(char byte) { return byte == ' ' || byte == '\t' || byte == '\r'; }
  bool is_field_over() const { return uint8_t(*at) <= ' ' && (is_gap(*at) || *at == '\n'); }

  bool has_field() {
    while (is_gap(*at)) ++at;
    return *at != '\n';
  }

  // Empty if there is none.
  std::string_view word() {
    has_field();
    const char* const first = at;
    while (!is_field_over()) ++at;
    return {first, size_t(at - first)};
  }

  // Appends the digits that come next to `number`, and returns 10 to the power of their count.
  double digits(double& number) {
    double scale = 1;
    for (; *at >= '0' && *at <= '9'; ++at, scale *= 10) number = number * 10 + (*at - '0');
    return scale;
  }

  double sign() { return *at == '-' || *at == '+' ? (*at++ == '-' ? -1 : 1) : 1; }

  // NaN unless it is a decimal number of ordinary size.
  float number() {
    constexpr double LARGEST = 1e30;
    has_field();
    const double outer_sign = sign();
    double size = 0, scale = 1, exponent = 0;
    if (digits(size) == 1) return NOT_A_NUMBER<float>;
    if (*at == '.') ++at, scale = digits(size);
    if (*at == 'e' || *at == 'E') {
      ++at;
      const double exponent_sign = sign();
      if (digits(exponent) == 1) return NOT_A_NUMBER<float>;
      scale /= std::pow(10, exponent_sign * exponent);
    }
    const bool is_ordinary = size < LARGEST && scale < LARGEST && scale > 0 && size / scale < LARGEST;
    return is_ordinary && is_field_over() ? outer_sign * size / scale : NOT_A_NUMBER<float>;
  }
};

// Where a section's n-grams go.
struct NgramColumns {
  std::vector<int32_t*> words;
  float* log10_probs;
  float* log10_backoffs;  // null in the last order, which has no use for them

  auto fields() { return std::tie(words, log10_probs, log10_backoffs); }

  // Returns whether the line is a plain n-gram.
  bool read(ArpaLine& line, const Vocabulary& vocabulary, Index row) const {
    if (!((log10_probs[row] = line.number()) <= 0)) return false;
    for (int32_t* column : words)
      if ((column[row] = vocabulary.find(line.word())) == ABSENT) return false;
    const float log10_backoff = line.has_field() ? line.number() : 0;
    if (log10_backoffs) log10_backoffs[row] = log10_backoff;
    return !is_nan(log10_backoff) && !line.has_field();
  }
};

// Reads lines of `text`, from `first` on, into the rows from `first_row` on. Returns how many, and where they end.
inline std::pair<Index, Index> parse_ngrams(const char* text, Index first, Index stop, const Vocabulary* vocabulary,
                                            NgramColumns columns, Index first_row, Index stop_row) {
  while (stop > first && text[stop - 1] != '\n') --stop;
  Index row = first_row;
  for (; row < stop_row && first < stop; ++row) {
    ArpaLine line = {text + first};
    if (!columns.read(line, *vocabulary, row)) break;
    first = line.at + 1 - text;
  }
  return {row - first_row, first};
}
