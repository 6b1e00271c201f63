// The best path through each CTC lattice in one launch, backtrace included. Scores are summed in double, without
// their rows' offsets.
//
// Only one strip's back-pointers are kept. When the backtrace leaves a strip, the block walks the one before it again,
// from that one's edge, as far as the row where the path crossed.
//
// Macros: ctc_sweep.cuh's.
#include "ctc_sweep.cuh"

using Number = Logged<true>;

// A pair's back-pointer, as two flags: whether each state was entered at this row. A label is entered from its blank,
// or directly from the previous label if the blank was entered too and the path may skip it.
constexpr unsigned char BLANK_ENTERED = 1, LABEL_ENTERED = 2;

// How far a backtrace has come: the rows that are left, and the path's state at the last of them.
struct Cursor { Index rows, state; };

// Follows the back-pointers, [rows, width] from pair `first`, until the path leaves them.
__device__ inline Cursor trace_back(const Lattice& lattice, const unsigned char* pointers, Index width, Index first,
                                    Cursor cursor, int* path) {
  for (; cursor.rows > 0 && cursor.state >= 2 * first; --cursor.rows) {
    const Index pair = cursor.state / 2, label = lattice.label_of(pair);
    const unsigned char pointer = pointers[(cursor.rows - 1) * width + pair - first];
    const bool on_label = cursor.state % 2, skips = label != lattice.label_of(pair - 1);
    path[cursor.rows - 1] = on_label ? label : lattice.blank;
    if (!on_label) cursor.state -= pointer & BLANK_ENTERED;
    else if (pointer & LABEL_ENTERED) cursor.state -= 1 + (skips && pointer & BLANK_ENTERED);
  }
  return cursor;
}

__device__ inline void write_no_path(const Lattice& lattice, int* path) {
  for (Index row = threadIdx.x; row < lattice.rows && threadIdx.x < WARP; row += WARP) path[row] = -1;
}

// `entries` is not __restrict__, or the compiler could put off its loads beyond a barrier.
extern "C" __global__ void __launch_bounds__(STRIP_PAIRS)
ctc_align(BATCH_PARAMETERS(const Emission), Score* scores, int* paths) {
  __shared__ Cursor cursor;
  const Index sequence = sequence_at(blockIdx.x, table, sequences);
  const Lattice lattice = LATTICE_OF(sequence);
  Sweep<Number> sweep = {lattice, entries, false, lattice.workspace, -LogSum::LOWEST};
  if (sweep.is_spare_warp()) return;
  const Index last_strip = sweep.strips() - 1, width = min(lattice.size + 1, Index(blockDim.x));
  unsigned char* const pointers = reinterpret_cast<unsigned char*>(sweep.room + sweep.words_of_room());
  int* const path = paths + lattice.first_row;
  if (!lattice.fits()) {
    if (threadIdx.x == 0) scores[sequence] = forbidden();
    return write_no_path(lattice, path);
  }
  sweep.find_offsets();

  // Every strip is walked on the way out, and all but the last again on the way back.
  for (Index turn = 0, rows = lattice.rows; turn <= 2 * last_strip; ++turn) {
    const Index strip = min(turn, 2 * last_strip - turn);
    unsigned char* pointer = pointers + threadIdx.x - idle_steps(rows) * width;
    // In a tie the lower state wins, so a state is entered unless staying in it is better.
    sweep.walk(strip, rows, [&](const Step<Number>& step) {
      const bool blank_entered = step.entering.blank.value >= step.staying.blank.value;
      const bool label_entered = step.entering.label.value >= step.staying.label.value;
      const unsigned char found = blank_entered * BLANK_ENTERED | label_entered * LABEL_ENTERED;
      if (threadIdx.x < width && !step.is_idle) *pointer = found;
      pointer += width;
    });
    if (turn < last_strip) continue;

    if (turn == last_strip) {
      const bool too_high = __syncthreads_or(sweep.too_high);
      if (sweep.has_the_end()) {
        const double best = (sweep.before + sweep.blank).value;
        const Score score = scores[sequence] = score_of(best, sweep.taken_out(), !too_high);
        const bool has_path = !undefined(score) && isfinite(best);
        cursor = {has_path ? rows : -1, 2 * lattice.size - (sweep.before.value >= sweep.blank.value)};
      }
      __syncthreads();
      if (cursor.rows < 0) return write_no_path(lattice, path);
    }
    __syncthreads();
    if (threadIdx.x == 0) cursor = trace_back(lattice, pointers, width, strip * blockDim.x, cursor, path);
    __syncthreads();
    rows = cursor.rows;
  }
}
