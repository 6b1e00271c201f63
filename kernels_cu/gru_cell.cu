// The GRU cell's arithmetic, forward and backward, for every time loop. Gates are in the order r, z, n.
// It has one stage if the reset comes after the recurrent product, and two if it comes before.
//
// Macros: rnn.cuh's; RESET_AFTER.
#include "rnn.cuh"

template <int STAGE> struct Stage {
  static constexpr bool CANDIDATE_ONLY = !RESET_AFTER && STAGE != BACKWARD;
  static constexpr int FIRST = CANDIDATE_ONLY ? 2 : 0, END = RESET_AFTER || CANDIDATE_ONLY ? 3 : 2;
};

// It keeps z, or the gradient of z's sum, from one stage to the next.
struct Cell : Unit {
  static constexpr int STAGES = RESET_AFTER ? 1 : 2;
  Sum bias[GATES], inner_bias;  // the last is the part that the reset gate scales

  __device__ void assign(const Pass& pass, int direction_, int unit_, bool owner = true) {
    locate(pass, direction_, unit_, owner);
    inner_bias = 0;
#pragma unroll
    for (int gate = 0; gate < GATES; ++gate) {
      const int at = at_bias(pass, gate);
      bias[gate] = pass.b_ih ? Sum(pass.b_ih[at]) : 0;
      if (pass.b_hh) (RESET_AFTER && gate == 2 ? inner_bias : bias[gate]) += Sum(pass.b_hh[at]);
    }
  }

  // The row's input is added last, so that its load can still be in flight while the product runs.
  __device__ Sum gate_value(const Inputs& in, int gate, Sum product) const {
    return sigmoid(product + bias[gate] + Sum(in.projected[gate]));
  }

  __device__ Sum candidate_value(const Inputs& in, Sum reset, Sum product) const {
    return activate((RESET_AFTER ? reset * (product + inner_bias) : product) + bias[2] + Sum(in.projected[2]));
  }

#if !BACKWARD
  __device__ void begin(const Pass&, const Inputs&, Values& values) { values[0] = state; }

  __device__ void between(const Pass&, const Inputs& in, Values& values) {
    kept = gate_value(in, 1, values[1]);
    values[0] = gate_value(in, 0, values[0]) * state;
  }

  __device__ void end(const Pass& pass, const Inputs& in, const Values& values) {
    const Sum update = RESET_AFTER ? gate_value(in, 1, values[1]) : kept;
    const Sum candidate = candidate_value(in, RESET_AFTER ? gate_value(in, 0, values[0]) : 1, values[2]);
    state = candidate + update * (state - candidate);
    store_state(pass);
  }
#else
  // What the forward pass's second stage multiplied, given its first stage's products.
  __device__ Sum second_operand(const Inputs& in) const {
    return gate_value(in, 0, in.recurrent[0]) * Sum(in.previous);
  }

  __device__ void begin(const Pass& pass, const Inputs& in, Values& values) {
    const Sum reset = gate_value(in, 0, in.recurrent[0]), update = gate_value(in, 1, in.recurrent[1]);
    const Sum candidate = candidate_value(in, reset, in.recurrent[2]);
    const Sum total = state + Sum(in.arriving), d_candidate = total * (1 - update) * slope_at(candidate);
    state = total * update;
    values[1] = kept = state * (1 - update) * (Sum(in.previous) - candidate);
    values[2] = RESET_AFTER ? d_candidate * reset : d_candidate;
    store_gradients(pass, 1, values[1], values[1]);
    store_gradients(pass, 2, d_candidate, values[2]);
    if (RESET_AFTER) {
      values[0] = values[2] * (1 - reset) * (Sum(in.recurrent[2]) + inner_bias);
      store_gradients(pass, 0, values[0], values[0]);
    }
  }

  __device__ void between(const Pass& pass, const Inputs& in, Values& values) {
    const Sum reset = gate_value(in, 0, in.recurrent[0]), passed = values[0] * reset;
    state += passed;
    values[0] = passed * (1 - reset) * Sum(in.previous), values[1] = kept;
    store_gradients(pass, 0, values[0], values[0]);
  }

  __device__ void end(const Pass&, const Inputs&, const Values& values) { state += values[0]; }
#endif
};
