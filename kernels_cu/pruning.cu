// Normalises each row of CTC scores, and keeps the labels that a search should try. One warp takes a row.
//
// `count_survivors` counts them, so that the caller can allocate for `gather_survivors`. See survivors.py.
//
// Macros: REAL, THREADS.
#include "common.cuh"

using Score = Wide<REAL>;

struct Row {
  const REAL* scores;
  Index labels;
  int lane = threadIdx.x % WARP;

  __device__ Score at(Index label) const { return label < labels ? Score(scores[label]) : -infinity<Score>(); }

  __device__ Score best() const {
    const auto larger = [](Score a, Score b) { return a > b ? a : b; };
    Score own = -infinity<Score>();
    for (Index label = lane; label < labels; label += WARP) own = larger(at(label), own);
#pragma unroll
    for (int flip = 1; flip < WARP; flip *= 2) own = larger(own, __shfl_xor_sync(ALL_LANES, own, flip));
    return own;
  }

  // Calls `visit(label, gap, place)` on the lane of each survivor, and returns their number.
  template <class Visit> __device__ Index each_survivor(Score best, Score log_sum, double floor, Visit visit) const {
    const Score cut = floor + log_sum;
    Index count = 0;
    for (Index first = 0; first < labels; first += WARP) {
      const Score gap = at(first + lane) - best;
      unsigned survivors = __ballot_sync(ALL_LANES, gap >= (cut > 0 ? 0 : cut) && gap > -infinity<Score>());
      if (cut > 0) survivors &= count ? 0 : -survivors;  // even the best is below the floor: only the first stays
      if (survivors >> lane & 1) visit(first + lane, gap, count + __popc(survivors & ((1u << lane) - 1)));
      count += __popc(survivors);
    }
    return count;
  }
};

// `starts` has each row's place among the entries, or is null if the rows follow one another.
#define ROW_PARAMETERS \
  const REAL* __restrict__ entries, const Index* __restrict__ starts, Index rows, Index labels, double floor

extern "C" __global__ void __launch_bounds__(THREADS)
count_survivors(ROW_PARAMETERS, double tolerance, int* counts, Score* log_sums, bool* are_probabilities) {
  const Index number = thread_in_grid() / WARP;
  if (number >= rows) return;
  const Row row = {entries + (starts ? starts[number] : number * labels), labels};
  const Score best = row.best();
  Score exponentials = 0, total = 0;
  for (Index label = row.lane; label < labels; label += WARP) {
    const Score score = row.at(label);
    exponentials += exp(score - best);
    total += score < 0 ? infinity<Score>() : score;
  }
  const Score log_sum = log(sum_of_lanes(exponentials));
  const bool holds_probabilities = abs(sum_of_lanes(total) - 1) <= Score(tolerance);
  const Index count = row.each_survivor(best, log_sum, floor, [](Index, Score, Index) {});
  if (row.lane) return;
  counts[number] = log_sum == log_sum ? count : 0;
  log_sums[number] = log_sum;
  are_probabilities[number] = holds_probabilities;
}

// `stops` is the running sum of the counts.
extern "C" __global__ void __launch_bounds__(THREADS)
gather_survivors(ROW_PARAMETERS, const Index* __restrict__ stops, const Score* __restrict__ log_sums, int* kept,
                 Score* gaps) {
  const Index number = thread_in_grid() / WARP;
  if (number >= rows) return;
  const Row row = {entries + (starts ? starts[number] : number * labels), labels};
  const Index first = number ? stops[number - 1] : 0, count = stops[number] - first;
  row.each_survivor(row.best(), log_sums[number], floor, [&](Index label, Score gap, Index place) {
    if (place >= count) return;
    kept[first + place] = label;
    gaps[first + place] = gap;
  });
}
