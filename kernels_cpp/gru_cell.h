// The GRU cell's arithmetic, forward and backward. Gates are in the order r, z, n.
// It has one stage if the reset comes after the recurrent product, and two if it comes before.
// Its `extra` is the candidate's recurrent product in the first case, and the reset state in the second.
#pragma once

#include "rnn.h"

struct GruCell {
  static constexpr int GATES = 3, RESET = 0, UPDATE = 1, CANDIDATE = 2, EXTRA = GATES;
  static constexpr int MOST_STAGES = 2;
  static constexpr bool HAS_MEMORY = false;
  bool reset_after, relu;

  auto fields() { return std::tie(reset_after, relu); }
  int stages() const { return reset_after ? 1 : 2; }
  Range gates_of(int stage) const {
    if (reset_after) return {0, GATES};
    return stage ? Range{CANDIDATE, GATES} : Range{0, CANDIDATE};
  }
  // So many gates, from the first, only add their two products, which therefore have one gradient.
  int plain_gates() const { return reset_after ? CANDIDATE : GATES; }

  template <class T> INLINED void open_gates(const Step<T> step) const {
    each_part<T>(step.hidden, [&](auto part) INLINED {
      const Vector<T> reset = sigmoid(step.sum(part, RESET)), update = sigmoid(step.sum(part, UPDATE));
      part.put(step.gate(RESET), reset);
      part.put(step.gate(UPDATE), update);
      part.put(step.extra, reset_after ? part.of(step.of_state(CANDIDATE)) : reset * part.of(step.previous.state));
    });
  }

  // With the reset before, it is already in the product.
  template <class S, class P> INLINED auto late_reset(const S& step, P part) const {
    const auto reset = part.of(step.gate(RESET));
    return reset_after ? reset : all(Element<decltype(reset)>(1));
  }

  template <class T> INLINED void advance(const Step<T> step, T* state) const {
    each_part<T>(step.hidden, [&](auto part) INLINED {
      const Vector<T> product = part.of(step.of_state(CANDIDATE));
      const Vector<T> sum = fused(late_reset(step, part), product, part.of(step.gate(CANDIDATE)));
      const Vector<T> candidate = activate(relu, sum);
      part.put(step.gate(CANDIDATE), candidate);
      part.put(state, fused(part.of(step.gate(UPDATE)), part.of(step.previous.state) - candidate, candidate));
    });
  }

  // Given the state's gradient, writes those of the last stage's gates and of z. Returns the previous state's so far.
  template <class T, class P>
  INLINED Vector<T> begin_back(const StepBack<T>& step, P part, Vector<T> d_state, T*) const {
    const Vector<T> reset = late_reset(step, part), update = part.of(step.gate(UPDATE));
    const Vector<T> candidate = part.of(step.gate(CANDIDATE));
    const Vector<T> d_candidate = d_state * (1 - update) * slope_at(relu, candidate), d_product = d_candidate * reset;
    part.put(step.gradient(UPDATE), d_state * update * (1 - update) * (part.of(step.previous.state) - candidate));
    part.put(step.gradient(CANDIDATE), d_product);
    if (reset_after) {
      part.put(step.gradient(RESET), d_product * (1 - reset) * part.of(step.gate(EXTRA)));
      part.put(step.gradient(EXTRA), d_candidate);
    }
    return d_state * update;
  }

  // Given the operand's gradient, writes that of r. Returns what it adds to the previous state's.
  template <class T, class P>
  INLINED Vector<T> between_back(const StepBack<T>& step, P part, Vector<T> d_operand) const {
    const Vector<T> reset = part.of(step.gate(RESET)), passed = d_operand * reset;
    part.put(step.gradient(RESET), passed * (1 - reset) * part.of(step.previous.state));
    return passed;
  }
};
