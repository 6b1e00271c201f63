// The LSTM cell's arithmetic, forward and backward, in one stage. Gates are in the order i, f, g, o.
// Its `extra` is the new memory.
#pragma once

#include "rnn.h"

struct LstmCell {
  static constexpr int GATES = 4, INPUT = 0, FORGET = 1, CANDIDATE = 2, OUTPUT = 3, MEMORY = GATES;
  static constexpr int MOST_STAGES = 1;
  static constexpr bool HAS_MEMORY = true;
  bool has_peepholes, relu;

  auto fields() { return std::tie(has_peepholes, relu); }
  int stages() const { return 1; }
  Range gates_of(int) const { return {0, GATES}; }
  int plain_gates() const { return GATES; }

  // Adds a gate's peephole times `factor`, if there are any. The candidate has none.
  template <class S, class P, class V> INLINED V peeping(const S& step, P part, int number, V factor, V sum) const {
    if (!has_peepholes) return sum;
    return fused(part.of(step.peepholes + std::min(number, PEEPHOLE_COUNT - 1) * step.hidden), factor, sum);
  }

  template <class T, class P> INLINED Vector<T> open(const Step<T>& step, P part, int number, Vector<T> peeped) const {
    const Vector<T> gate = sigmoid(peeping(step, part, number, peeped, step.sum(part, number)));
    part.put(step.gate(number), gate);
    return gate;
  }

  template <class T> INLINED void open_gates(const Step<T> step) const {
    each_part<T>(step.hidden, [&](auto part) INLINED {
      const Vector<T> old_memory = part.of(step.previous.memory);
      const Vector<T> candidate = activate(relu, step.sum(part, CANDIDATE));
      const Vector<T> input = open(step, part, INPUT, old_memory);
      const Vector<T> forget = open(step, part, FORGET, old_memory);
      part.put(step.gate(CANDIDATE), candidate);
      part.put(step.extra, fused(forget, old_memory, input * candidate));
    });
  }

  template <class T> INLINED void advance(const Step<T> step, T* state) const {
    each_part<T>(step.hidden, [&](auto part) INLINED {
      const Vector<T> memory = part.of(step.extra);
      part.put(state, open(step, part, OUTPUT, memory) * activate(relu, memory));
    });
  }

  // Given the state's gradient, writes those of the gates, and takes the memory's a row back. Returns the previous
  // state's so far, which is nothing: only the product reaches it.
  template <class T, class P>
  INLINED Vector<T> begin_back(const StepBack<T>& step, P part, Vector<T> d_state, T* running_d_memory) const {
    const Vector<T> input = part.of(step.gate(INPUT)), forget = part.of(step.gate(FORGET));
    const Vector<T> candidate = part.of(step.gate(CANDIDATE)), output = part.of(step.gate(OUTPUT));
    const Vector<T> activated = activate(relu, part.of(step.gate(MEMORY)));
    const Vector<T> d_output = d_state * activated * output * (1 - output);
    const Vector<T> d_direct = fused(d_state * output, slope_at(relu, activated), part.of(running_d_memory));
    const Vector<T> d_memory = peeping(step, part, OUTPUT, d_output, d_direct);
    const Vector<T> d_input = d_memory * candidate * input * (1 - input);
    const Vector<T> d_forget = d_memory * part.of(step.previous.memory) * forget * (1 - forget);
    part.put(step.gradient(INPUT), d_input);
    part.put(step.gradient(FORGET), d_forget);
    part.put(step.gradient(CANDIDATE), d_memory * input * slope_at(relu, candidate));
    part.put(step.gradient(OUTPUT), d_output);
    const Vector<T> d_old = peeping(step, part, INPUT, d_input, d_memory * forget);
    part.put(running_d_memory, peeping(step, part, FORGET, d_forget, d_old));
    return Vector<T>{};
  }

  // One row's term of a peephole's gradient, once `begin_back` has run.
  template <class T, class P> INLINED static Vector<T> peephole_term(const StepBack<T>& step, P part, int peephole) {
    if (peephole == PEEPHOLE_COUNT - 1) return part.of(step.gradient(OUTPUT)) * part.of(step.gate(MEMORY));
    return part.of(step.gradient(peephole)) * part.of(step.previous.memory);
  }
};
