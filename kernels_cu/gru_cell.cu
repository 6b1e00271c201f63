// The GRU's element-wise parts, each called for one index `i` by an ElementwiseKernel.
//
// Macros: gru.cuh's.
#include "gru.cuh"

// The plain GRU: what lies between two matrix products, for one unit of one sequence, on time-major rows.
//
// `stage` is that of the product just done, into `results`, or -1 before the first. That step begins at `row`.
// The next step begins at `next_row` and has the first `next_count` sequences of `order`.
// operands: [sequences, 3, H], for the next product. carried: [sequences, H, 2].
__device__ void gru_cell(Index i, LAYER_PARAMETERS, const Index* order, Sum* carried, REAL* operands,
                         const Sum* results, Index direction, Index stage, Index row, Index next_row,
                         Index next_count) {
  const Layer layer = LAYER_FROM_PARAMETERS;
  const Index place = i / hidden, at = place * 3 * hidden + i % hidden;
  Cell cell;
  cell.assign(layer, direction, i % hidden);
  Sum values[3] = {};
  if (stage < 0) {
    cell.start(layer, order[place]);
  } else {
    cell.state = carried[2 * i], cell.kept = carried[2 * i + 1], cell.row = row + place;
    for (int result = 0; result < RESULTS; ++result) values[result] = results[at + result * hidden];
    if (stage < STAGES - 1) cell.between(layer, cell.load(layer), values);
    else cell.end(layer, cell.load(layer), values);
  }
  if (stage < 0 || stage == STAGES - 1) {
    if (place >= next_count) return cell.finish(layer, order[place]);
    cell.row = next_row + place;
    cell.begin(layer, cell.load(layer), values);
  }
  carried[2 * i] = cell.state, carried[2 * i + 1] = cell.kept;
  for (int operand = 0; operand < OPERANDS; ++operand) operands[at + operand * hidden] = values[operand];
}

// Element i of [rows, D, H]: the state that its row started from, given the forward pass's states and h0.
__device__ void gru_previous(Index i, REAL* previous, const REAL* states, const REAL* h0, const Index* offsets,
                             Index sequences, Index hidden, Index directions, Index reverse) {
  const Index width = directions * hidden, row = i / width, direction = i % width / hidden;
  const Index sequence = sequence_of(row, offsets, 0, sequences);
  const bool reversed = reverse != direction;
  const Index first_row = reversed ? offsets[sequence + 1] - 1 : offsets[sequence];
  if (row != first_row) previous[i] = states[reversed ? i + width : i - width];
  else previous[i] = h0 ? h0[(direction * sequences + sequence) * hidden + i % hidden] : REAL(0.f);
}

// Element i of [rows, D, H]: r times the previous state, which n's weights multiply if the reset comes before.
__device__ void gru_gated(Index i, LAYER_PARAMETERS, REAL* gated) {
  const Layer layer = LAYER_FROM_PARAMETERS;
  Cell cell;
  cell.assign(layer, i / hidden % directions, i % hidden);
  cell.row = i / (directions * hidden);
  const Inputs in = cell.load(layer);
  gated[i] = cell.gate_value(in, 0, in.recurrent[0]) * Sum(in.previous);
}
