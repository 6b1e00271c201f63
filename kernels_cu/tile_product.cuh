// One warp's product of GROUP rows of weights with an OCTET of vectors, a chunk of their common length at a time.
//
// Lane 4 * line + piece brings that piece of the chunk from weight rows `line` and `line + 8`, and from vector
// `line`: three 16-byte loads. It ends with the sums of those two rows for vectors 2 * piece and 2 * piece + 1.
// That is how tensor cores lay a product out, up to an order of the terms that both sides share.
//
// Macros: REAL; TENSOR_CORES (half precision from sm_80), else plain multiply-adds at full precision.
#include "common.cuh"

constexpr int GROUP = 16, OCTET = 8;
constexpr int PIECE = 16 / sizeof(REAL), CHUNK = 4 * PIECE;  // elements
using Piece = Pack<unsigned, 4>;

#if TENSOR_CORES
constexpr int WIDTH = 2;  // octets that share one load of the weights, as registers allow
using Operand = Piece;

struct TileProduct {
  float sums[4];

  __device__ void add(const Piece& upper, const Piece& lower, const Operand& operand) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const unsigned weights[4] = {upper.at[i], lower.at[i], upper.at[i + 1], lower.at[i + 1]};
      mma<SAME<REAL, BFloat16>>(sums, weights, operand.at[i], operand.at[i + 1]);
    }
  }

  __device__ void finish(float (&totals)[4]) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) totals[i] = sums[i];
  }
};
#else
constexpr int WIDTH = 1;

__device__ inline Wide<REAL> element(const Piece& piece, int i) {
  REAL elements[PIECE];
  memcpy(elements, &piece, sizeof piece);
  return elements[i];
}

// This lane's piece of all eight vectors.
struct Operand {
  Piece of[OCTET];

  Operand() = default;
  __device__ explicit Operand(const Piece& own) {
#pragma unroll
    for (int vector = 0; vector < OCTET; ++vector)
#pragma unroll
      for (int i = 0; i < 4; ++i) of[vector].at[i] = __shfl_sync(ALL_LANES, own.at[i], 4 * vector + threadIdx.x % 4);
  }
};

struct TileProduct {
  Wide<REAL> sums[2][OCTET];  // over this lane's pieces only

  __device__ void add(const Piece& upper, const Piece& lower, const Operand& operand) {
#pragma unroll
    for (int i = 0; i < PIECE; ++i)
#pragma unroll
      for (int vector = 0; vector < OCTET; ++vector) {
        sums[0][vector] += element(upper, i) * element(operand.of[vector], i);
        sums[1][vector] += element(lower, i) * element(operand.of[vector], i);
      }
  }

  // Twice, two lanes swap halves and add: eight partial sums a row become two whole ones.
  __device__ void finish(Wide<REAL> (&totals)[4]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
#pragma unroll
      for (int apart = 2; apart >= 1; --apart)
#pragma unroll
        for (int i = 0; i < 2 * apart; ++i) {
          const bool high = threadIdx.x & apart;
          const Wide<REAL> first = sums[row][i], second = sums[row][i + 2 * apart];
          sums[row][i] = (high ? second : first) + __shfl_xor_sync(ALL_LANES, high ? first : second, apart);
        }
      totals[2 * row] = sums[row][0], totals[2 * row + 1] = sums[row][1];
    }
  }
};
#endif
