// The GRU cell's arithmetic, forward and backward, for every GRU kernel. Gates are in the order r, z, n.
//
// A `Cell` follows one hidden unit along one sequence. All that it needs of the other units is a product with
// the recurrent weights: one a row if the reset comes after, two stages if it comes before. The kernels differ
// only in how they compute that product, from and into three `values` a cell:
//
//   forward:  values[gate] = weights[gate] * (every unit's values[0])
//   backward: values[0] = the sum over gates of transposed weights[gate] * (every unit's values[gate])
//
// Macros: REAL (the arrays' type), RESET_AFTER, RELU (the candidate's activation, else tanh), BACKWARD.
#include "common.cuh"

using Sum = Wide<REAL>;

constexpr int STAGES = RESET_AFTER ? 1 : 2;
constexpr int OPERANDS = BACKWARD ? 3 : 1, RESULTS = BACKWARD ? 1 : 3;
constexpr int ROWS_AHEAD = 6;  // between a prefetch and its use

// The gates FIRST to END that a stage multiplies.
template <int STAGE> struct Stage {
  static constexpr bool CANDIDATE_ONLY = !RESET_AFTER && STAGE != BACKWARD;
  static constexpr int FIRST = CANDIDATE_ONLY ? 2 : 0, END = RESET_AFTER || CANDIDATE_ONLY ? 3 : 2;
};
__device__ constexpr int operand_of(int gate) { return BACKWARD ? gate : 0; }
__device__ constexpr int result_of(int gate) { return BACKWARD ? 0 : gate; }

// One layer of D directions. The backward pass overwrites `projected` and `recurrent` with their gradients.
struct Layer {
  REAL* projected;          // [rows, D, 3, H]: the input's products, without biases
  REAL* recurrent;          // the same shape: the previous state's products (backward only)
  const REAL* previous;     // [rows, D, H]: the state that each row started from (backward only)
  REAL* states;             // [rows, D, H]: written forward; backward, their gradients are read
  const REAL *b_ih, *b_hh;  // [D, 3, H] or null
  const REAL* initial;      // [D, sequences, H] or null: h0, or the gradient of the last states
  REAL* last;               // the same shape: the last states, or the gradient of h0
  Index rows, sequences;
  int hidden, directions;
  bool reverse;  // of direction 0

  // Whether this pass goes from a sequence's last row to its first.
  __device__ bool descends(int direction) const { return (reverse + direction + BACKWARD) % 2; }
};

#define LAYER_PARAMETERS                                                                                       \
  REAL *projected, REAL *recurrent, const REAL *previous, REAL *states, const REAL *b_ih, const REAL *b_hh,    \
      const REAL *initial, REAL *last, Index rows, Index sequences, Index hidden, Index directions, Index reverse
#define LAYER_FROM_PARAMETERS                                                                                  \
  Layer{projected, recurrent, previous, states, b_ih, b_hh, initial, last, rows, sequences, int(hidden),       \
        int(directions), reverse != 0}

// The hardware's tanh is good to 5e-4 only, so float goes through exp, which is good to 2e-7 here.
__device__ inline float sigmoid(float x) { return __fdividef(1.f, 1.f + __expf(-x)); }
__device__ inline float squash(float x) { return 1.f - __fdividef(2.f, 1.f + __expf(2.f * x)); }
__device__ inline double sigmoid(double x) { return 1. / (1. + exp(-x)); }
__device__ inline double squash(double x) { return tanh(x); }
__device__ inline Sum activate(Sum x) { return RELU ? (x < 0 ? 0 : x) : squash(x); }
__device__ inline Sum slope_at(Sum activated) { return RELU ? Sum(activated > 0) : 1 - activated * activated; }

// A cell's inputs for one row. They are converted only where they are used, so that loading them does not stall.
struct Inputs { REAL projected[3], recurrent[3], previous, arriving; };

struct Cell {
  int direction, unit;
  bool real;    // not one of the units that pad H to a bucket
  bool writes;  // where several threads follow one unit, only one's results count
  Sum bias[3], inner_bias;  // the last is the part that the reset gate scales
  Index row;
  Sum state;  // backward, its gradient
  Sum kept;   // from the first stage to the second: z, or the gradient of its sum

  __device__ void assign(const Layer& layer, int direction_, int unit_, bool owner = true) {
    direction = direction_, real = unit_ < layer.hidden, unit = real ? unit_ : 0, writes = real && owner;
    inner_bias = kept = 0;
#pragma unroll
    for (int gate = 0; gate < 3; ++gate) {
      const int at = (direction * 3 + gate) * layer.hidden + unit;
      bias[gate] = layer.b_ih ? Sum(layer.b_ih[at]) : 0;
      if (layer.b_hh) (RESET_AFTER && gate == 2 ? inner_bias : bias[gate]) += Sum(layer.b_hh[at]);
    }
  }

  __device__ void start(const Layer& layer, Index sequence) {
    state = layer.initial ? Sum(layer.initial[at_sequence(layer, sequence)]) : 0;
  }

  __device__ void finish(const Layer& layer, Index sequence) const {
    if (writes) layer.last[at_sequence(layer, sequence)] = state;
  }

  __device__ Inputs load(const Layer& layer) const {
    Inputs in = {};
    each_input(layer, row, in, [](REAL& to, const REAL* from) { to = *from; });
    return in;
  }

  // Past the end of this sequence lies the one that is likely to be next.
  __device__ void prefetch_ahead(const Layer& layer) const {
    const Index later = layer.descends(direction) ? row - ROWS_AHEAD : row + ROWS_AHEAD;
    Inputs unused;
    if ((unsigned long long)later < layer.rows)
      each_input(layer, later, unused, [](REAL&, const REAL* p) { prefetch(p); });
  }

  // The row's input is added last, so that it may still be on its way while the product runs.
  __device__ Sum gate_value(const Inputs& in, int gate, Sum product) const {
    return sigmoid(product + bias[gate] + Sum(in.projected[gate]));
  }

  __device__ Sum candidate_value(const Inputs& in, Sum reset, Sum product) const {
    return activate((RESET_AFTER ? reset * (product + inner_bias) : product) + bias[2] + Sum(in.projected[2]));
  }

#if !BACKWARD
  // Each row is `begin`, a product, `between` and another if the reset comes before, and `end`.
  __device__ void begin(const Layer&, const Inputs&, Sum (&values)[3]) { values[0] = state; }

  __device__ void between(const Layer&, const Inputs& in, Sum (&values)[3]) {
    kept = gate_value(in, 1, values[1]);
    values[0] = gate_value(in, 0, values[0]) * state;
  }

  __device__ void end(const Layer& layer, const Inputs& in, const Sum (&values)[3]) {
    const Sum update = RESET_AFTER ? gate_value(in, 1, values[1]) : kept;
    const Sum candidate = candidate_value(in, RESET_AFTER ? gate_value(in, 0, values[0]) : 1, values[2]);
    state = candidate + update * (state - candidate);
    if (writes) layer.states[at_state(layer, row)] = state;
  }
#else
  __device__ void begin(const Layer& layer, const Inputs& in, Sum (&values)[3]) {
    const Sum reset = gate_value(in, 0, in.recurrent[0]), update = gate_value(in, 1, in.recurrent[1]);
    const Sum candidate = candidate_value(in, reset, in.recurrent[2]);
    const Sum total = state + Sum(in.arriving), d_candidate = total * (1 - update) * slope_at(candidate);
    state = total * update;
    values[1] = kept = state * (1 - update) * (Sum(in.previous) - candidate);
    values[2] = RESET_AFTER ? d_candidate * reset : d_candidate;
    store_gradients(layer, 1, values[1], values[1]);
    store_gradients(layer, 2, d_candidate, values[2]);
    if (RESET_AFTER) {
      values[0] = values[2] * (1 - reset) * (Sum(in.recurrent[2]) + inner_bias);
      store_gradients(layer, 0, values[0], values[0]);
    }
  }

  __device__ void between(const Layer& layer, const Inputs& in, Sum (&values)[3]) {
    const Sum reset = gate_value(in, 0, in.recurrent[0]), passed = values[0] * reset;
    state += passed;
    values[0] = passed * (1 - reset) * Sum(in.previous), values[1] = kept;
    store_gradients(layer, 0, values[0], values[0]);
  }

  __device__ void end(const Layer&, const Inputs&, const Sum (&values)[3]) { state += values[0]; }

  __device__ void store_gradients(const Layer& layer, int gate, Sum of_projected, Sum of_recurrent) const {
    if (!writes) return;
    layer.projected[at_gate(layer, row, gate)] = of_projected;
    layer.recurrent[at_gate(layer, row, gate)] = of_recurrent;
  }
#endif

  template <class Visit> __device__ void each_input(const Layer& layer, Index of_row, Inputs& in, Visit visit) const {
#pragma unroll
    for (int gate = 0; gate < 3; ++gate) {
      visit(in.projected[gate], layer.projected + at_gate(layer, of_row, gate));
      if (BACKWARD) visit(in.recurrent[gate], layer.recurrent + at_gate(layer, of_row, gate));
    }
    if (BACKWARD) visit(in.previous, layer.previous + at_state(layer, of_row));
    if (BACKWARD) visit(in.arriving, layer.states + at_state(layer, of_row));
  }

  __device__ Index at_state(const Layer& layer, Index of_row) const {
    return of_row * unsigned(layer.directions * layer.hidden) + (direction * layer.hidden + unit);
  }
  __device__ Index at_gate(const Layer& layer, Index of_row, int gate) const {
    const int width = 3 * layer.hidden;
    return of_row * unsigned(layer.directions * width) + (direction * width + unit) + gate * layer.hidden;
  }
  __device__ Index at_sequence(const Layer& layer, Index sequence) const {
    return (direction * layer.sequences + sequence) * layer.hidden + unit;
  }
};

// Takes a thread's running cells one row on. `product(Stage<n>{}, values)` is the kernel's own, and is called by
// every thread; it must pass on 0 for a cell that is not `real`.
template <int CELLS, class Product>
__device__ __forceinline__ void advance(const Layer& layer, Cell (&cells)[CELLS], const bool (&running)[CELLS],
                                        Product product) {
  Inputs in[CELLS] = {};
  Sum values[CELLS][3] = {};
  const auto each_running = [&](auto work) {
#pragma unroll
    for (int c = 0; c < CELLS; ++c)
      if (running[c]) work(cells[c], in[c], values[c]);
  };
  each_running([&](Cell& cell, Inputs& own, auto&) { own = cell.load(layer), cell.prefetch_ahead(layer); });
  each_running([&](Cell& cell, Inputs& own, auto& mine) { cell.begin(layer, own, mine); });
  product(Stage<0>{}, values);
  if constexpr (!RESET_AFTER) {
    each_running([&](Cell& cell, Inputs& own, auto& mine) { cell.between(layer, own, mine); });
    product(Stage<1>{}, values);
  }
  each_running([&](Cell& cell, Inputs& own, auto& mine) {
    cell.end(layer, own, mine);
    cell.row += layer.descends(cell.direction) ? -1 : 1;
  });
}
