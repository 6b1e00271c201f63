// What every time loop and every cell share. A loop includes its cell's file by the macro CELL, and knows no other.
//
// A `Cell` follows one hidden unit along one sequence. All that it needs of the other units is one or two products
// per row with the recurrent weights: its stages. The loops differ only in how they compute such a product, from and
// into a cell's `values`:
//
//   forward:  values[gate] = weights[gate] * (every unit's values[0])
//   backward: values[0] = the sum over gates of transposed weights[gate] * (every unit's values[gate])
//
// Each row is the cell's `begin`, a product, `between` and another if there are two stages, and `end`.
//
// Macros: CELL and its own, GATES, HAS_MEMORY, ADDS_PRODUCTS, RELU (else tanh), REAL (the arrays' type), BACKWARD.
#include "common.cuh"

using Sum = Wide<REAL>;
using Values = Sum[GATES];
using Row = unsigned;  // the host allows fewer than 2^31

constexpr int OPERANDS = BACKWARD ? GATES : 1, RESULTS = BACKWARD ? 1 : GATES;
constexpr int ROWS_AHEAD = 6;  // between a prefetch and its use
constexpr int PEEPHOLE_COUNT = 3;

// The cell's file defines this with FIRST and END: the gates that the pass multiplies in that stage of a row.
template <int STAGE> struct Stage;
__device__ constexpr int operand_of(int gate) { return BACKWARD ? gate : 0; }
__device__ constexpr int result_of(int gate) { return BACKWARD ? 0 : gate; }

// One pass over a layer of D directions. Backward, it overwrites `projected` and `recurrent` with their gradients.
struct Pass {
  REAL* projected;          // [rows, D, GATES, H]: the input's products, without biases
  REAL* states;             // [rows, D, H]: written forward; backward, their gradients are read
  REAL* memories;           // the same shape, or null: written forward
  const REAL *b_ih, *b_hh;  // [D, GATES, H] or null
  const REAL* peepholes;    // [D, PEEPHOLE_COUNT, H] or null
  // [D, sequences, H]. Backward, they are the gradients of the last and of the initial ones. The first two may be null.
  const REAL *initial, *initial_memory;
  REAL *last, *last_memory;
  // Backward only.
  REAL* recurrent;       // like `projected`: the recurrent products. With ADDS_PRODUCTS, that has them added instead
  const REAL* previous;  // like `states`: the memory that each row started from, or its state if the cell has none
  REAL* d_peepholes;     // [rows, D, PEEPHOLE_COUNT, H] or null
  Index rows, sequences;
  int hidden, directions;
  bool reverse;  // of direction 0

  // Whether this pass goes from a sequence's last row to its first.
  __device__ bool descends(int direction) const { return (reverse + direction + BACKWARD) % 2; }
  __device__ int rows_per_step(int direction) const { return descends(direction) ? -1 : 1; }
};

#define PASS_PARAMETERS                                                                                            \
  REAL *projected, REAL *states, REAL *memories, const REAL *b_ih, const REAL *b_hh, const REAL *peepholes,        \
      const REAL *initial, const REAL *initial_memory, REAL *last, REAL *last_memory, REAL *recurrent,             \
      const REAL *previous, REAL *d_peepholes, Index rows, Index sequences, Index hidden, Index directions,        \
      Index reverse
#define PASS_FROM_PARAMETERS                                                                                       \
  Pass{projected, states, memories, b_ih, b_hh, peepholes, initial, initial_memory, last, last_memory, recurrent,  \
       previous, d_peepholes, rows, sequences, int(hidden), int(directions), reverse != 0}

// The hardware's tanh is good to 5e-4 only, so float goes through exp, which is good to 2e-7 here.
__device__ inline float sigmoid(float x) { return __fdividef(1.f, 1.f + __expf(-x)); }
__device__ inline float quick_tanh(float x) { return 1.f - __fdividef(2.f, 1.f + __expf(2.f * x)); }
__device__ inline double sigmoid(double x) { return 1. / (1. + exp(-x)); }
__device__ inline double quick_tanh(double x) { return tanh(x); }

__device__ inline Sum activate(Sum x) { return RELU ? (x < 0 ? 0 : x) : quick_tanh(x); }
__device__ inline Sum slope_at(Sum activated) { return RELU ? Sum(activated > 0) : 1 - activated * activated; }

// A cell's inputs for one row. They are converted only where they are used, so that loading them does not stall.
struct Inputs { REAL projected[GATES], recurrent[GATES], previous, arriving; };

// The same column, `rows` further on. Counting in bytes makes it one multiply-add.
template <class T> __device__ T* rows_on(T* column, Row rows, int width) {
  return (T*)((char*)column + Index(rows) * unsigned(width * sizeof(T)));
}

// The base of every cell: where its unit lies in the arrays, and what it carries.
struct Unit {
  int direction, unit;
  bool real;    // not one of the units that pad H to a bucket
  bool writes;  // where several threads follow one unit, only one's results count
  Row row;
  Sum state, memory;  // backward, their gradients
  Sum kept;           // from the first stage to the second

  __device__ void locate(const Pass& pass, int direction_, int unit_, bool owner) {
    direction = direction_;
    real = unit_ < pass.hidden;
    unit = real ? unit_ : 0;
    writes = real && owner;
    kept = memory = 0;
  }

  __device__ void start(const Pass& pass, Index sequence) {
    state = pass.initial ? Sum(pass.initial[at_sequence(pass, sequence)]) : 0;
    if (HAS_MEMORY) memory = pass.initial_memory ? Sum(pass.initial_memory[at_sequence(pass, sequence)]) : 0;
  }

  __device__ void finish(const Pass& pass, Index sequence) const {
    if (writes) pass.last[at_sequence(pass, sequence)] = state;
    if (writes && HAS_MEMORY) pass.last_memory[at_sequence(pass, sequence)] = memory;
  }

  __device__ void between(const Pass&, const Inputs&, Values&) {}  // for a cell of one stage

  __device__ Inputs load(const Pass& pass) const { return inputs_of(pass, row); }
  __device__ Inputs load_next(const Pass& pass) const { return inputs_of(pass, row_ahead(pass, 1)); }

  __device__ void prefetch_ahead(const Pass& pass) const {
    Inputs unused;
    each_input(pass, row_ahead(pass, ROWS_AHEAD), unused, [](REAL&, const REAL* p) { prefetch(p); });
  }

  __device__ void store_state(const Pass& pass) const {
    if (writes) *state_in(pass, pass.states, row) = state;
    if (writes && HAS_MEMORY && pass.memories) *state_in(pass, pass.memories, row) = memory;
  }

  __device__ void store_gradients(const Pass& pass, int gate, Sum of_projected, Sum of_recurrent) const {
    if (!writes) return;
    *gate_in(pass, pass.projected, row, gate) = of_projected;
    if (!ADDS_PRODUCTS) *gate_in(pass, pass.recurrent, row, gate) = of_recurrent;
  }

  // Past the end of this sequence lies the one that is likely to be next. Beyond the arrays, it is their last row.
  __device__ Row row_ahead(const Pass& pass, int steps) const {
    return min(row + steps * pass.rows_per_step(direction), Row(pass.rows - 1));
  }

  __device__ Inputs inputs_of(const Pass& pass, Row of_row) const {
    Inputs in = {};
    each_input(pass, of_row, in, [](REAL& to, const REAL* from) { to = *from; });
    return in;
  }

  template <class Visit> __device__ void each_input(const Pass& pass, Row of_row, Inputs& in, Visit visit) const {
#pragma unroll
    for (int gate = 0; gate < GATES; ++gate) {
      visit(in.projected[gate], gate_in(pass, pass.projected, of_row, gate));
      if (BACKWARD && !ADDS_PRODUCTS) visit(in.recurrent[gate], gate_in(pass, pass.recurrent, of_row, gate));
    }
    if (BACKWARD) visit(in.previous, state_in(pass, pass.previous, of_row));
    if (BACKWARD) visit(in.arriving, state_in(pass, pass.states, of_row));
  }

  template <class T> __device__ T* state_in(const Pass& pass, T* array, Row of_row) const {
    return rows_on(array + (direction * pass.hidden + unit), of_row, pass.directions * pass.hidden);
  }
  __device__ REAL* gate_in(const Pass& pass, REAL* array, Row of_row, int gate, int gates = GATES) const {
    const int width = gates * pass.hidden;
    return rows_on(array + (direction * width + unit), of_row, pass.directions * width) + gate * pass.hidden;
  }

  __device__ int at_bias(const Pass& pass, int gate) const { return (direction * GATES + gate) * pass.hidden + unit; }
  __device__ Index at_sequence(const Pass& pass, Index sequence) const {
    return (direction * pass.sequences + sequence) * pass.hidden + unit;
  }
};

// Advances a thread's running cells by one row, given their inputs. `product(Stage<n>{}, values)` is the loop's own.
// Every thread calls it, and it must pass on 0 for a cell that is not `real`.
template <class Cell, int CELLS, class Product>
__device__ __forceinline__ void advance(const Pass& pass, Cell (&cells)[CELLS], const bool (&running)[CELLS],
                                        const Inputs (&in)[CELLS], Product product) {
  Values values[CELLS] = {};
  const auto each_running = [&](auto work) {
#pragma unroll
    for (int c = 0; c < CELLS; ++c)
      if (running[c]) work(cells[c], in[c], values[c]);
  };
  each_running([&](Cell& cell, auto& own, auto& mine) { cell.begin(pass, own, mine); });
  if constexpr (Cell::STAGES == 2) {
    product(Stage<Cell::STAGES - 2>{}, values);
    each_running([&](Cell& cell, auto& own, auto& mine) { cell.between(pass, own, mine); });
  }
  product(Stage<Cell::STAGES - 1>{}, values);
  each_running([&](Cell& cell, auto& own, auto& mine) {
    cell.end(pass, own, mine);
    cell.row += pass.rows_per_step(cell.direction);
  });
}
