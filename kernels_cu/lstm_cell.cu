// The LSTM cell's arithmetic, forward and backward, for every time loop. It has one stage.
//
// Macros: rnn.cuh's; PEEPHOLES.
#include "rnn.cuh"

constexpr int INPUT = 0, FORGET = 1, CANDIDATE = 2, OUTPUT = 3;

template <int STAGE> struct Stage {
  static constexpr int FIRST = 0, END = GATES;
};

// The candidate has no peephole.
__device__ constexpr int peephole_of(int gate) { return gate == OUTPUT ? 2 : gate; }

struct Gates { Sum input, forget, candidate, memory, output, activated; };  // the last is of the new memory

struct Cell : Unit {
  static constexpr int STAGES = 1;
  Sum bias[GATES], peephole[PEEPHOLE_COUNT];

  __device__ void assign(const Pass& pass, int direction_, int unit_, bool owner = true) {
    locate(pass, direction_, unit_, owner);
#pragma unroll
    for (int gate = 0; gate < GATES; ++gate) {
      const int at = at_bias(pass, gate);
      bias[gate] = (pass.b_ih ? Sum(pass.b_ih[at]) : 0) + (pass.b_hh ? Sum(pass.b_hh[at]) : 0);
    }
#pragma unroll
    for (int p = 0; p < PEEPHOLE_COUNT; ++p)
      peephole[p] = PEEPHOLES ? Sum(pass.peepholes[(direction * PEEPHOLE_COUNT + p) * pass.hidden + unit]) : 0;
  }

  // The row's input is added last, so that its load can still be in flight while the product runs.
  __device__ Sum sum_of(const Inputs& in, const Values& products, int gate) const {
    return (BACKWARD ? bias[gate] : products[gate] + bias[gate]) + Sum(in.projected[gate]);
  }

  __device__ Sum gate_value(const Inputs& in, const Values& products, int gate, Sum peephole_input) const {
    const Sum sum = sum_of(in, products, gate);
    return sigmoid(PEEPHOLES ? sum + peephole[peephole_of(gate)] * peephole_input : sum);
  }

  // Backward, `in` holds the products already.
  __device__ Gates gates(const Inputs& in, const Values& products, Sum old_memory) const {
    const Sum input = gate_value(in, products, INPUT, old_memory);
    const Sum forget = gate_value(in, products, FORGET, old_memory);
    const Sum candidate = activate(sum_of(in, products, CANDIDATE));
    const Sum new_memory = forget * old_memory + input * candidate;
    const Sum output = gate_value(in, products, OUTPUT, new_memory);
    return {input, forget, candidate, new_memory, output, activate(new_memory)};
  }

#if !BACKWARD
  __device__ void begin(const Pass&, const Inputs&, Values& values) { values[0] = state; }

  __device__ void end(const Pass& pass, const Inputs& in, const Values& values) {
    const Gates found = gates(in, values, memory);
    memory = found.memory;
    state = found.output * found.activated;
    store_state(pass);
  }
#else
  // Stores a row's term of a peephole's gradient, and adds what goes back through it to the memory's.
  __device__ void peephole_backward(const Pass& pass, int gate, Sum d_sum, Sum peephole_input) {
    if (!PEEPHOLES) return;
    memory += peephole[peephole_of(gate)] * d_sum;
    if (writes) *gate_in(pass, pass.d_peepholes, row, peephole_of(gate), PEEPHOLE_COUNT) = d_sum * peephole_input;
  }

  __device__ void begin(const Pass& pass, const Inputs& in, Values& values) {
    const Sum old_memory = in.previous, total = state + Sum(in.arriving);
    const auto [input, forget, candidate, new_memory, output, activated] = gates(in, values, old_memory);
    values[OUTPUT] = total * (activated * output * (1 - output));
    memory += total * (output * slope_at(activated));
    peephole_backward(pass, OUTPUT, values[OUTPUT], new_memory);
    values[INPUT] = memory * (candidate * input * (1 - input));
    values[FORGET] = memory * (old_memory * forget * (1 - forget));
    values[CANDIDATE] = memory * (input * slope_at(candidate));
    memory *= forget;
    peephole_backward(pass, INPUT, values[INPUT], old_memory);
    peephole_backward(pass, FORGET, values[FORGET], old_memory);
#pragma unroll
    for (int gate = 0; gate < GATES; ++gate) store_gradients(pass, gate, values[gate], values[gate]);
  }

  __device__ void end(const Pass&, const Inputs&, const Values& values) { state = values[0]; }
#endif
};
