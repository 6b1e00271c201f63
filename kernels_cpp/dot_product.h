// Rows times a matrix whose columns are contiguous, read without a copy. For a few rows, packing would cost more.
#pragma once

#include "product.h"

constexpr int DOT_COLUMNS = 4, DOT_ROWS = TILE_ROWS > 5 ? 4 : 2;

template <int ROWS, class T> void dot_tile(const Line<T>* lines, const Matrix<T>& matrix, Index first_column) {
  const int count = std::min<Index>(DOT_COLUMNS, matrix.columns - first_column);
  const T* columns[DOT_COLUMNS];
  for (int c = 0; c < DOT_COLUMNS; ++c)
    columns[c] = matrix.data + (first_column + std::min(c, count - 1)) * matrix.column_stride;

  Vector<T> sums[ROWS][DOT_COLUMNS] = {};
  each_part<T>(matrix.depth, [&](auto part) INLINED {
    Vector<T> weights[DOT_COLUMNS];
#pragma GCC unroll 4
    for (int c = 0; c < DOT_COLUMNS; ++c) weights[c] = in_register(part.of(columns[c]));
#pragma GCC unroll 4
    for (int r = 0; r < ROWS; ++r) {
      const Vector<T> factors = part.of(lines[r].in);
#pragma GCC unroll 4
      for (int c = 0; c < DOT_COLUMNS; ++c) sums[r][c] = fused(factors, weights[c], sums[r][c]);
    }
  });

#pragma GCC unroll 16
  for (int i = 0; i < ROWS * DOT_COLUMNS; ++i) {
    const int r = i / DOT_COLUMNS, c = i % DOT_COLUMNS;
    const Index at = first_column + c;
    if (c < count) lines[r].out[at] = across(sums[r][c], plus) + (lines[r].add ? lines[r].add[at] : 0);
  }
}

template <int ROWS, class T> void dot_tiles(const Line<T>* lines, Index count, const Matrix<T>& matrix, Index column) {
  for (; count >= ROWS; count -= ROWS, lines += ROWS) dot_tile<ROWS>(lines, matrix, column);
  if constexpr (ROWS > 1) dot_tiles<ROWS / 2>(lines, count, matrix, column);
}

template <class T> void multiply_in_place(const Lines<T>& lines, const Matrix<T>& matrix, int threads) {
  const Index blocks = divided_up(matrix.columns, DOT_COLUMNS);
  split_step(blocks, lines.count * matrix.depth * matrix.columns / LANES<T>, threads, [&](Range own) {
    for (Index block = own.first; block < own.stop; ++block)
      dot_tiles<DOT_ROWS>(lines.first, lines.count, matrix, block * DOT_COLUMNS);
  });
}
