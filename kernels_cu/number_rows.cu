// Numbers each row by its sequence, or by its place in that sequence. The body of an ElementwiseKernel: one thread
// a row, which searches the offsets, so skewed lengths cost nothing more. There are no macros.
#include "common.cuh"

__device__ inline void number_rows(Index row, const Index* offsets, Index sequences, Index by_place, Index* out) {
  const Index sequence = sequence_of(row, offsets, 0, sequences);
  out[row] = by_place ? row - offsets[sequence] : sequence;
}
