// A GRU's whole time loop in one launch, one sequence at a time, with the recurrent weights in registers.
//
// A block, or a cluster of blocks where one has too few registers, takes one direction of the sequences that
// start in its share of the rows. So nothing is sorted, and a few long sequences spread over the whole GPU.
// SLICES neighbouring threads follow one hidden unit, each summing a part of its products in float.
//
// Macros: gru.cuh's; HIDDEN (H padded to a bucket), SLICES, CLUSTER (blocks; above 1 needs sm_90).
#include "gru.cuh"

constexpr int UNITS = HIDDEN / CLUSTER, THREADS = UNITS * SLICES;  // in one block
constexpr int QUADS = HIDDEN / (4 * SLICES);                       // groups of four weights, for each thread and gate
static_assert(THREADS % WARP == 0 && QUADS * 4 * SLICES == HIDDEN && 4 * SLICES <= WARP && CLUSTER <= 4 * SLICES);

using Quad = Pack<float, 4>;

// Where every unit's operands meet. Two sides take turns, so that one barrier a product is enough.
struct Board {
  alignas(Quad) float operands[2][OPERANDS][HIDDEN];
  unsigned long long arrived[2];
};

template <class S> __device__ void share_operands(Board& board, unsigned turn, int unit, const float (&values)[3]) {
  constexpr int FIRST = operand_of(S::FIRST), LAST = operand_of(S::END - 1);
  auto& side = board.operands[turn % 2];
#if CLUSTER == 1
#pragma unroll
  for (int operand = FIRST; operand <= LAST; ++operand)
    if (threadIdx.x % SLICES == 0) side[operand][unit] = values[operand];
  __syncthreads();
#else
  // The threads of four units gather their values, and the first few send them to one block each.
  const int rank = threadIdx.x % (4 * SLICES);
#pragma unroll
  for (int operand = FIRST; operand <= LAST; ++operand) {
    unsigned quad[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      quad[i] = __shfl_sync(ALL_LANES, __float_as_uint(values[operand]), i * SLICES, 4 * SLICES);
    if (rank < CLUSTER) send(&side[operand][unit / 4 * 4], &board.arrived[turn % 2], rank, quad);
  }
  if (threadIdx.x == 0) expect(&board.arrived[turn % 2], (LAST - FIRST + 1) * HIDDEN * sizeof(float));
  await(&board.arrived[turn % 2], turn / 2 % 2);
#endif
}

template <class S>
__device__ void multiply(const Quad (&weights)[3][QUADS], const float (&operands)[OPERANDS][HIDDEN],
                         float (&values)[3]) {
  float parts[3][2] = {};  // two chains a gate keep the multipliers busy
#pragma unroll
  for (int q = 0; q < QUADS; ++q)
#pragma unroll
    for (int gate = S::FIRST; gate < S::END; ++gate) {
      const Quad operand = reinterpret_cast<const Quad*>(operands[operand_of(gate)])[q * SLICES + threadIdx.x % SLICES];
#pragma unroll
      for (int i = 0; i < 4; ++i) parts[gate][i % 2] += weights[gate][q].at[i] * operand.at[i];
    }
#pragma unroll
  for (int gate = S::FIRST; gate < S::END; ++gate)
    values[result_of(gate)] = parts[gate][0] + parts[gate][1] + (BACKWARD && gate > S::FIRST ? values[0] : -0.f);
#pragma unroll
  for (int result = result_of(S::FIRST); result <= result_of(S::END - 1); ++result)
#pragma unroll
    for (int apart = 1; apart < SLICES; apart *= 2) values[result] += __shfl_xor_sync(ALL_LANES, values[result], apart);
}

// The first sequence of a share. A sequence weighs one more than its rows, so that empty ones are shared out too.
__device__ Index first_of_share(const Layer& layer, const Index* __restrict__ offsets, Index share, Index shares) {
  if (shares == layer.sequences) return share;
  const Index weight_before = (layer.rows + layer.sequences) * share / shares;
  Index low = 0, high = layer.sequences;
  while (low < high) {
    const Index middle = (low + high) / 2;
    if (offsets[middle] + middle < weight_before) low = middle + 1;
    else high = middle;
  }
  return low;
}

#if CLUSTER > 1
#define CLUSTERED __cluster_dims__(CLUSTER, 1, 1)
#else
#define CLUSTERED
#endif

// padded_weights: [D, 3, HIDDEN, HIDDEN], each gate transposed for the backward pass.
extern "C" __global__ void CLUSTERED __launch_bounds__(THREADS, 1)
gru_solo(LAYER_PARAMETERS, const Pack<REAL, 4>* __restrict__ padded_weights, const Index* __restrict__ offsets) {
  __shared__ Board board;
  const Layer layer = LAYER_FROM_PARAMETERS;
  const int direction = blockIdx.x / CLUSTER % layer.directions, share = blockIdx.x / CLUSTER / layer.directions;
  const int unit = blockIdx.x % CLUSTER * UNITS + threadIdx.x / SLICES, slice = threadIdx.x % SLICES;

  // Neighbouring lanes look for the share's two ends at once.
  const Index edge = first_of_share(layer, offsets, share + threadIdx.x % 2, gridDim.x / CLUSTER / layer.directions);
  const Index first = __shfl_sync(ALL_LANES, edge, 0), count = __shfl_sync(ALL_LANES, edge, 1) - first;
  if (count == 0) return;

  Quad weights[3][QUADS];
#pragma unroll
  for (int gate = 0; gate < 3; ++gate)
#pragma unroll
    for (int q = 0; q < QUADS; ++q) {
      const int row = (direction * 3 + gate) * HIDDEN + unit;
      const Pack<REAL, 4> stored = padded_weights[row * (HIDDEN / 4) + q * SLICES + slice];
#pragma unroll
      for (int i = 0; i < 4; ++i) weights[gate][q].at[i] = stored.at[i];
    }
#if CLUSTER > 1
  if (threadIdx.x < 2) init_barrier(&board.arrived[threadIdx.x]);
  cluster_sync();
#endif

  Cell cells[1];
  Cell& cell = cells[0];
  cell.assign(layer, direction, unit, slice == 0);
  unsigned turn = 0;
  const auto product = [&](auto stage, float (&values)[1][3]) {
    const float mine[3] = {cell.real ? values[0][0] : 0, cell.real ? values[0][1] : 0, cell.real ? values[0][2] : 0};
    share_operands<decltype(stage)>(board, turn, unit, mine);
    multiply<decltype(stage)>(weights, board.operands[turn++ % 2], values[0]);
  };

  // Sequences are taken in the order of their rows, so that each one starts where the last one stopped.
  const bool descends = layer.descends(direction);
  cell.row = descends ? offsets[first + count] - 1 : offsets[first];
  Index sequence = descends ? first + count - 1 : first;
  for (Index left = count; left > 0; --left, sequence += descends ? -1 : 1) {
    cell.start(layer, sequence);
    for (const Index stop = descends ? offsets[sequence] - 1 : offsets[sequence + 1]; cell.row != stop;)
      advance(layer, cells, {true}, product);
    cell.finish(layer, sequence);
  }
#if CLUSTER > 1
  cluster_sync();  // no block may leave while its messages are in flight
#endif
}
