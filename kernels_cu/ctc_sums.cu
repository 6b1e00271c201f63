// The sum over all of a CTC lattice's paths, in one launch. With two `directions`, a second block walks each lattice
// from its end at the same time, and both keep their nodes for ctc_gradient.cu.
//
// For float scores, the QUICK kernel goes first. It gives up on a sequence whose exponents might not stay exact, which
// includes one with no path or with a NaN. The other kernel then redoes only those, in float64 log space.
//
// Macros: QUICK (1 or 0), and ctc_sweep.cuh's.
#include "ctc_sweep.cuh"

#if QUICK
using Number = Scaled;
// No sum of paths can then pass REACH. Those that matter are also near the total, if that lies within REACH.
__device__ inline float ceiling_for(Index rows) { return (Scaled::REACH / rows - 2) / LOG2_E; }
__device__ inline bool is_exact(Scaled total, Index rows) {
  return fabsf(total.exponent) < Scaled::REACH && ceiling_for(rows) >= 0;
}
#else
using Number = Logged<false>;
__device__ inline Score ceiling_for(Index) { return -LogSum::LOWEST; }
__device__ inline bool is_exact(Number, Index) { return true; }
#endif

// `entries` is not __restrict__, or the compiler could put off its loads beyond a barrier.
extern "C" __global__ void __launch_bounds__(STRIP_PAIRS)
ctc_sums(BATCH_PARAMETERS(const Emission), Index directions, Score* scores) {
  const Index sequence = sequence_at(blockIdx.x / directions, table, sequences);
  const Lattice lattice = LATTICE_OF(sequence);
  if (!lattice.fits()) {
    if (threadIdx.x == 0 && blockIdx.x % directions == 0) scores[sequence] = forbidden();
    return;
  }
  if (!QUICK && SAME<Score, float> && lattice.header().is_quick) return;

  const int direction = blockIdx.x % directions;
  Sweep<Number> sweep = {lattice, entries, direction == 1, nullptr, ceiling_for(lattice.rows)};
  if (sweep.is_spare_warp()) return;
  Word* const after_nodes = reinterpret_cast<Word*>(lattice.nodes<Number>(directions == 2 ? 2 : 0));
  sweep.room = after_nodes + direction * sweep.words_of_room();
  if (sweep.SHIFTS) sweep.find_offsets();

  for (Index strip = 0; strip < sweep.strips(); ++strip) {
    const Index pair = sweep.pair_in(strip), pitch = lattice.size + 1;
    const bool keeps = directions == 2 && pair < pitch;
    Pair<Number>* node = lattice.nodes<Number>(direction) + pair - idle_steps(lattice.rows) * pitch;
    sweep.walk(strip, lattice.rows, [&](const Step<Number>& step) {
      const Pair<Number> kept = direction ? step.arrived : step.reached;
      if (keeps && !step.is_idle) *node = kept;
      node += pitch;
    });
  }

  const bool too_high = __syncthreads_or(sweep.too_high);
  if (direction == 1 || !sweep.has_the_end()) return;
  const Number total = sweep.before + sweep.blank;
  reinterpret_cast<Number&>(lattice.header().total) = total;
  lattice.header().is_quick = QUICK && !too_high && is_exact(total, lattice.rows);
  scores[sequence] = score_of(total.logarithm(), sweep.taken_out(), !too_high);
}
