// The labels that a beam's hypotheses have taken, as a tree. What they all agree on leaves it, and becomes plain text.
#pragma once

#include "hypothesis.h"

class Trace {
  static constexpr size_t LEAST_TO_TIDY = 1024;
  struct Step {
    Index before;    // the step before it, or ABSENT
    Index survivor;  // that it took
    int32_t label;   // that it wrote, or ABSENT
  };
  List<Step> steps;
  List<char> agreed;
  size_t tidy_at = LEAST_TO_TIDY;

  template <class Text> static void take(const Step& step, const Spellings& texts, Text& text, uint8_t* taken) {
    if (taken) taken[step.survivor] = true;
    if (step.label == ABSENT) return;
    for (const char byte : texts[step.label])
      if (byte != ' ' || (!text.empty() && text.back() != ' ')) text.push_back(byte);
  }

 public:
  Index add(Index before, Index survivor, int32_t label) {
    steps.push_back({before, survivor, label});
    return steps.size() - 1;
  }

  bool is_untidy() const { return steps.size() >= tidy_at; }

  // Drops the steps that no hypothesis has taken, and those that all have. The latter are marked in `taken`, if given.
  void tidy(List<Hypothesis>& hypotheses, const Spellings& texts, uint8_t* taken) {
    List<Index> counts(steps.size() + 1);
    Index* const takers = counts.data() + 1;  // so that ABSENT has a place
    for (const Hypothesis& hypothesis : hypotheses) ++takers[hypothesis.step];
    for (Index step = steps.size() - 1; step >= 0; --step) takers[steps[step].before] += takers[step];

    Index* const moved = takers;  // each count is read before it is replaced
    moved[ABSENT] = ABSENT;
    Index kept = 0;
    for (size_t step = 0; step < steps.size(); ++step) {
      const Index count = takers[step];
      if (!count) continue;
      const bool is_agreed = count == Index(hypotheses.size());
      if (is_agreed) take(steps[step], texts, agreed, taken);
      else steps[kept] = {moved[steps[step].before], steps[step].survivor, steps[step].label};
      moved[step] = is_agreed ? ABSENT : kept++;
    }
    steps.resize(kept);
    for (Hypothesis& hypothesis : hypotheses) hypothesis.step = moved[hypothesis.step];
    tidy_at = 2 * kept + LEAST_TO_TIDY;
  }

  // A hypothesis's whole text. The survivors that it took are marked in `taken`, if given.
  std::string text_of(const Hypothesis& hypothesis, const Spellings& texts, uint8_t* taken) const {
    List<Index> own;
    for (Index step = hypothesis.step; step != ABSENT; step = steps[step].before) own.push_back(step);
    std::string text(agreed.begin(), agreed.end());
    for (auto step = own.rbegin(); step != own.rend(); ++step) take(steps[*step], texts, text, taken);
    if (!text.empty() && text.back() == ' ') text.pop_back();
    return text;
  }
};
