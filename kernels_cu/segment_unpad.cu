// Drops the padding, in time that follows the rows however much padding there is.
//
// Threads divide the flat array's words as in trans_map.cu, whose macros apply. Each warp first finds the sequences
// at the two ends of its block's words; each thread then bisects between those for its own words.
#include "trans_map.cu"

// The last sequence that starts at or before `row`. The 32 lanes try 32 places at once.
__device__ Index sequence_of(Index row, const Index* __restrict__ offsets, Index sequences) {
  Index low = 0;
  for (Index span = sequences; span > 1;) {
    span = (span + WARP - 1) / WARP;
    const Index tried = low + threadIdx.x % WARP * span;
    low += (__popc(__ballot_sync(ALL_LANES, tried < sequences && offsets[tried] <= row)) - 1) * span;
  }
  return low;
}

extern "C" __global__ void drop_padding(const Word* padded, Word* flat, const Index* __restrict__ offsets, Index rows,
                                        Index words, Index sequences, Index width, Index pad_left) {
  const Index begin = Index(blockIdx.x) * ITEMS * blockDim.x;
  const Index first = sequence_of(begin / words, offsets, sequences);
  const Index last = sequence_of((begin + ITEMS * blockDim.x - 1) / words, offsets, sequences);
  move_words(padded, flat, rows * words, Word{}, [=](Index i) {
    Index low = first;
    for (Index high = last; low < high;) {
      const Index middle = (low + high + 1) / 2;
      if (offsets[middle] * words <= i) low = middle;
      else high = middle - 1;
    }
    const Index shift = pad_left ? (low + 1) * width - offsets[low + 1] : low * width - offsets[low];
    return Move{i + shift * words, i};
  });
}
