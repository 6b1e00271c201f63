// Numbers each row by its sequence, or by its place in that sequence. The body of an ElementwiseKernel: one thread
// a row, which searches the offsets, so skewed lengths cost nothing more. There are no macros.
#include "common.cuh"

__device__ inline void number_rows(Index row, const Index* offsets, Index sequences, Index by_place, Index* out) {
  // offsets[low] <= row < offsets[high] throughout, so an empty sequence is never the answer.
  Index low = 0, high = sequences;
  while (high - low > 1) {
    const Index middle = (low + high) / 2;
    if (offsets[middle] <= row) low = middle;
    else high = middle;
  }
  out[row] = by_place ? row - offsets[low] : low;
}
