// The posteriors of a CTC lattice's labels, from the nodes that ctc_sums.cu kept. One warp takes a row.
//
// A row's shares are divided by their own sum, which cancels the rounding that all its states have in common. The
// occurrences of one label in the target are added in order, so there are no atomics.
//
// Macros: THREADS, and crf.cuh's.
#include "ctc.cuh"

template <class Number> __device__ void add_row(const Lattice& lattice, Index step, Score weight, Score* d_row) {
  __shared__ Score posted[THREADS];
  const int lane = threadIdx.x % WARP;
  const Index size = lattice.size;
  const Number total = reinterpret_cast<const Number&>(lattice.header().total);
  const Pair<Number>* up_to = lattice.nodes<Number>(0) + step * (size + 1);
  const Pair<Number>* after = lattice.nodes<Number>(1) + (lattice.rows - 1 - step) * (size + 1);
  const auto of_label = [&](Index pair) -> Score {
    return pair < size ? (up_to[pair].label * after[size - 1 - pair].label).share_of(total) : 0;
  };

  Score blanks = 0, labels = 0;
  for (Index pair = lane; pair <= size; pair += WARP) {
    blanks += Score((up_to[pair].blank * after[size - pair].blank).share_of(total));
    labels += of_label(pair);
  }
  blanks = sum_of_lanes(blanks);
  const Score sum = blanks + sum_of_lanes(labels), inverse = sum > 0 ? 1 / sum : 0;
  if (lane == 0) d_row[lattice.blank] = blanks * inverse * weight;

  for (Index first = 0; first < size; first += WARP) {
    const Index pair = first + lane, label = lattice.label_of(pair);
    posted[threadIdx.x] = of_label(pair);
    __syncwarp();
    unsigned alike = __match_any_sync(ALL_LANES, int(label));
    if (pair < size && __ffs(alike) - 1 == lane) {
      Score share = 0;
      for (; alike; alike &= alike - 1) share += posted[threadIdx.x - lane + __ffs(alike) - 1];
      d_row[label] += share * inverse * weight;
    }
    __syncwarp();
  }
}

// `entries` holds zeros. `weights` may be null.
extern "C" __global__ void __launch_bounds__(THREADS, 2)
ctc_gradient(BATCH_PARAMETERS(Score), const Score* __restrict__ scores, const Score* __restrict__ weights) {
  const Index row = thread_in_grid() / WARP;
  if (row >= table[sequences]) return;
  const Index sequence = sequence_of(row, table, 0, sequences);
  const Score score = scores[sequence], given = weights ? weights[sequence] : 1;
  if (score == forbidden() || given == 0) return;

  const Lattice lattice = LATTICE_OF(sequence);
  const Index step = row - lattice.first_row;
  const Score weight = undefined(score) ? not_a_number<Score>() : given;
  Score* const d_row = entries + lattice.first_entry + step * row_pitch;
  if (SAME<Score, float> && lattice.header().is_quick) add_row<Scaled>(lattice, step, weight, d_row);
  else add_row<Logged<false>>(lattice, step, weight, d_row);
}
