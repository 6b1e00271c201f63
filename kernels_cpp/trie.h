// The tries that a search follows one byte at a time: of the model's words, and of the hotwords.
#pragma once

#include <numeric>
#include <stdexcept>
#include <string>

#include "buffer.h"
#include "ngrams.h"

// Nodes are numbered breadth first, so a node's children are adjacent, and come after it.
struct Trie {
  static constexpr int32_t ROOT = 0;
  List<int32_t> offsets;  // of each node's children
  List<char> bytes;       // that lead to each node
  List<int32_t> entries;  // which of the texts each node spells, or ABSENT

  // The texts must differ.
  explicit Trie(const std::vector<std::string>& texts) : bytes(1) {
    struct Group {
      Index first, stop;  // in `order`
      size_t depth;
    };
    List<int32_t> order(texts.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int32_t a, int32_t b) { return texts[a] < texts[b]; });
    List<Group> groups = {{0, Index(texts.size()), 0}};
    for (size_t node = 0; node < groups.size(); ++node) {
      auto [first, stop, depth] = groups[node];
      const bool is_entry = first < stop && texts[order[first]].size() == depth;
      entries.push_back(is_entry ? order[first++] : ABSENT);
      offsets.push_back(groups.size());
      for (Index next = first; first < stop; first = next) {
        const char byte = texts[order[first]][depth];
        while (next < stop && texts[order[next]][depth] == byte) ++next;
        groups.push_back({first, next, depth + 1});
        bytes.push_back(byte);
      }
      if (groups.size() >= INT32_MAX) throw std::invalid_argument("the words have over 2**31 bytes in all");
    }
    offsets.push_back(groups.size());
  }

  int32_t size() const { return entries.size(); }

  INLINED int32_t child(int32_t node, char byte) const {
    const void* found = std::memchr(bytes.data() + offsets[node], byte, offsets[node + 1] - offsets[node]);
    return found ? static_cast<const char*>(found) - bytes.data() : ABSENT;
  }

  // Parents come before their children.
  template <class Visit> void each_edge(Visit visit) const {
    for (int32_t parent = 0; parent < size(); ++parent)
      for (int32_t node = offsets[parent]; node < offsets[parent + 1]; ++node) visit(parent, node);
  }

  // For each node, the largest value of the entries strictly below it.
  template <class Value> List<float> best_below(Value value_of) const {
    List<float> best(size(), -INFINITE<float>);
    for (int32_t parent = size() - 1; parent >= 0; --parent) {
      for (int32_t node = offsets[parent]; node < offsets[parent + 1]; ++node) {
        best[parent] = larger(best[parent], best[node]);
        if (entries[node] != ABSENT) best[parent] = larger(best[parent], value_of(entries[node]));
      }
    }
    return best;
  }
};

// The model's words.
struct Lexicon {
  Trie trie;
  List<int32_t> words;    // that each node spells, or ABSENT
  List<float> likeliest;  // the log10 of the best unigram that starts with each node

  Lexicon(const std::vector<std::string>& keys, const int32_t* numbers, const float* log10_probs)
      : trie(keys), words(trie.size(), ABSENT) {
    likeliest = trie.best_below([&](int32_t entry) { return log10_probs[numbers[entry]]; });
    for (int32_t node = 0; node < trie.size(); ++node) {
      if (trie.entries[node] == ABSENT) continue;
      words[node] = numbers[trie.entries[node]];
      likeliest[node] = larger(likeliest[node], log10_probs[words[node]]);
    }
    likeliest[Trie::ROOT] = 0;
  }
};

inline std::unique_ptr<Lexicon> make_lexicon(std::vector<std::string> keys, const int32_t* words,
                                             const float* log10_probs) {
  return std::make_unique<Lexicon>(keys, words, log10_probs);
}

// An Aho-Corasick automaton. Its state is the node of the longest suffix of the text that begins a hotword.
struct Hotwords {
  struct State {
    int32_t shorter = Trie::ROOT;  // the state of the next longest such suffix
    int32_t matches = 0;           // the hotwords that end here
    double share = 0;              // of a hotword's weight, as rules.py defines it
  };
  Trie trie;
  List<State> states;

  // Each key starts with a space, which is no part of the hotword.
  explicit Hotwords(const std::vector<std::string>& keys) : trie(keys), states(trie.size()) {
    const List<float> least_size = trie.best_below([&](int32_t entry) { return -float(keys[entry].size()); });
    List<int32_t> depths(trie.size());
    trie.each_edge([&](int32_t parent, int32_t node) {
      depths[node] = depths[parent] + 1;
      const int32_t shorter = parent == Trie::ROOT ? Trie::ROOT : next(states[parent].shorter, trie.bytes[node]);
      const double spelled = (depths[node] - 1) / (-double(least_size[node]) - 1);
      const int32_t matches = states[shorter].matches + (trie.entries[node] != ABSENT);
      states[node] = {shorter, matches, larger(spelled * spelled, states[shorter].share)};
    });
  }

  bool is_empty() const { return trie.size() == 1; }

  INLINED int32_t next(int32_t state, char byte) const {
    for (;; state = states[state].shorter) {
      const int32_t child = trie.child(state, byte);
      if (child != ABSENT) return child;
      if (state == Trie::ROOT) return state;
    }
  }
};

inline std::unique_ptr<Hotwords> make_hotwords(std::vector<std::string> keys) {
  return std::make_unique<Hotwords>(keys);
}
