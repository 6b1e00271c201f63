// The time loop of every CTC kernel. A block walks one lattice a strip at a time, with a thread for each of its pairs.
//
// A thread's states stay in registers. It needs only the label before its own, which passes through shared memory with
// one barrier per step. The label before a strip's first pair comes from the edge that the previous strip left.
// One short step cannot hide a load, so steps go in rounds, each of which loads the scores of the next.
//
// Macros: STRIP_PAIRS (the most threads), AHEAD (the steps in a round), LARGE (see lattice.py), and crf.cuh's.
#include "ctc.cuh"

static_assert(AHEAD == 2 || AHEAD == 4);

__device__ inline int idle_steps(Index rows) { return -rows & (AHEAD - 1); }

// One row of one pair.
template <class Number> struct Step {
  bool is_idle;
  Pair<Number> entering, staying;  // the paths that come from lower states, and those that were here already
  Pair<Number> arrived, reached;   // both, without this row's scores and with them
};

template <class Number> struct Sweep {
  static constexpr bool SHIFTS = !SAME<Number, Scaled>;  // those numbers lose no digits to an offset within their reach

  const Lattice& lattice;
  const Emission* log_probs;
  bool mirrored;     // from the last row and the last label to the first
  Word* room;        // for the offsets and the edges
  Score ceiling;     // of the scores that these numbers can take
  int too_high = 0;  // whether this thread met one above that, or a NaN
  bool has_offsets = false;

  // What the end of the lattice is reached from, after `walk`, in the thread of the last pair.
  Number blank, before;

  __device__ Index strips() const { return lattice.size / blockDim.x + 1; }
  __device__ Index pair_in(Index strip) const { return strip * blockDim.x + threadIdx.x; }
  __device__ bool has_the_end() const { return pair_in(strips() - 1) == lattice.size; }
  // A block is as wide as the batch's longest target needs.
  __device__ bool is_spare_warp() const { return threadIdx.x / WARP * WARP > lattice.size; }

  __device__ Score* offsets() const { return reinterpret_cast<Score*>(room); }  // [rows], in the order of the walk
  // [strips - 1, rows]: the last label of each strip, after each row.
  __device__ Number* edges() const { return reinterpret_cast<Number*>(room + lattice.rows); }
  __device__ Index words_of_room() const { return strips() * lattice.rows; }

  // Before the first walk. A thread takes a row, and mostly reads only its blank.
  __device__ void find_offsets() {
    const Index threads = min(Index(blockDim.x), (lattice.size / WARP + 1) * WARP);
    bool found = false;
    for (Index step = threadIdx.x; step < lattice.rows; step += threads) {
      const Index row = mirrored ? lattice.rows - 1 - step : step;
      const Emission* scores = log_probs + lattice.first_entry + row * lattice.row_pitch;
      Score best = widened(scores[lattice.blank]);
      if (fabs(best) > LARGE) {
#pragma unroll 1
        for (Index pair = 0; pair < lattice.size; ++pair) best = fmax(best, widened(scores[lattice.target[pair]]));
      }
      const bool is_offset = fabs(best) > LARGE && isfinite(best);
      offsets()[step] = is_offset ? best : 0;
      found |= is_offset;
    }
    has_offsets = __syncthreads_or(found);
  }

  __device__ double taken_out() const {
    double sum = 0;
    for (Index step = 0; has_offsets && step < lattice.rows; ++step) sum += offsets()[step];
    return sum;
  }

  // Walks the first `rows` rows. `note(step)` sees each of this thread's steps, and must ignore one that `is_idle`.
  template <class Note> __device__ __forceinline__ void walk(Index strip, Index rows, Note note) {
    __shared__ Number published[2][STRIP_PAIRS + 1];
    const Index pair = pair_in(strip), own = lattice.label_of(pair, mirrored);
    const bool skips = own != lattice.label_of(pair - 1, mirrored);
    const bool reads_edge = threadIdx.x == 0 && strip > 0;
    const bool writes_edge = threadIdx.x == blockDim.x - 1 && pair < lattice.size;
    const Number zero = Number::of_logarithm(forbidden());
    __syncthreads();  // the last walk has ended

    // Idle steps make the first round whole. They allow only the blank, and so leave the start as it is.
    int idle = idle_steps(rows);
    const Index stride = mirrored ? -lattice.row_pitch : lattice.row_pitch;
    const Index origin = lattice.first_entry + (mirrored ? lattice.rows - 1 : 0) * lattice.row_pitch - idle * stride;
    const Emission *next_blank = log_probs + origin + lattice.blank, *next_label = log_probs + origin + own;
    Number* edge = edges() + strip * lattice.rows - idle;
    const Number* next_edge = edge - lattice.rows;
    const Score* next_offset = offsets() - idle;

    Emission blanks_ahead[AHEAD], labels_ahead[AHEAD];
    Number edges_ahead[AHEAD];
    Score offsets_ahead[AHEAD] = {};
    for (int k = 0; k < AHEAD; ++k) blanks_ahead[k] = 0.f, labels_ahead[k] = forbidden(), edges_ahead[k] = zero;
    const auto load_ahead = [&](int first) {
#pragma unroll
      for (int k = 0; k < AHEAD; ++k, next_blank += stride, next_label += stride, ++next_edge, ++next_offset) {
        if (k >= first) blanks_ahead[k] = *next_blank, labels_ahead[k] = *next_label;
        if (k >= first && reads_edge) edges_ahead[k] = *next_edge;
        if (SHIFTS && k >= first && has_offsets) offsets_ahead[k] = *next_offset;
      }
    };
    load_ahead(rows ? idle : AHEAD);

    Pair<Number> mine = {pair == 0 ? Number::of_logarithm(0) : zero, zero};
    before = zero;
    for (Index rounds = (rows + idle) / AHEAD; rounds--; edge += AHEAD, idle = 0) {
      Pair<Number> emitted[AHEAD];
      Number entering[AHEAD];
#pragma unroll
      for (int k = 0; k < AHEAD; ++k) {
        const auto shifted = [&](Emission score) { return Number::of_logarithm(widened(score) - offsets_ahead[k]); };
        emitted[k] = {shifted(blanks_ahead[k]), shifted(labels_ahead[k])};
        entering[k] = edges_ahead[k];
        too_high |= !(widened(labels_ahead[k]) <= ceiling);  // the last pair's stand-in checks the blank
      }
      load_ahead(rounds ? 0 : AHEAD);  // after a branch, the compiler would await the loads to merge registers
#pragma unroll
      for (int k = 0; k < AHEAD; ++k) {
        const Number joined = before + mine.blank, passing = skips ? joined : mine.blank;
        const Pair<Number> left = mine, arrived = {joined, passing + mine.label};
        mine = {arrived.blank * emitted[k].blank, arrived.label * emitted[k].label};
        if (k == AHEAD - 1) mine.blank.normalise(), mine.label.normalise();
        published[k % 2][threadIdx.x + 1] = mine.label;
        if (writes_edge && k >= idle) edge[k] = mine.label;
        note(Step<Number>{k < idle, {before, passing}, left, arrived, mine});
        __syncthreads();
        before = threadIdx.x ? published[k % 2][threadIdx.x] : entering[k];
      }
    }
    blank = mine.blank;
  }
};
