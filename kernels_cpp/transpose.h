// Transposes a matrix, a square of 16 bytes by 16 at a time. Wider squares are no faster, since memory sets the pace.
#pragma once

#include "vector.h"

template <class T> constexpr int SQUARE = 16 / sizeof(T);

// Interleaves the first halves of two vectors, or their second halves.
template <int HALF, class V> INLINED inline V interleaved(V a, V b) {
  if constexpr (sizeof(Element<V>) == 8) return V{a[HALF], b[HALF]};
  else return V{a[2 * HALF], b[2 * HALF], a[2 * HALF + 1], b[2 * HALF + 1]};
}

// `row_at(i)` is the address of the square's row `i`.
template <class T, class RowAt> INLINED inline void transpose_square(RowAt row_at, T* to, Index to_pitch) {
  constexpr int SIDE = SQUARE<T>;
  Vector<T, 16> rows[SIDE], shuffled[SIDE];
  for (int i = 0; i < SIDE; ++i) std::memcpy(&rows[i], row_at(i), 16);
  for (int done = 1; done < SIDE; done *= 2) {
    for (int i = 0; i < SIDE / 2; ++i) {
      shuffled[2 * i] = interleaved<0>(rows[i], rows[i + SIDE / 2]);
      shuffled[2 * i + 1] = interleaved<1>(rows[i], rows[i + SIDE / 2]);
    }
    for (int i = 0; i < SIDE; ++i) rows[i] = shuffled[i];
  }
  for (int i = 0; i < SIDE; ++i) std::memcpy(to + i * to_pitch, &rows[i], 16);
}

// to[column][row] = from[row][column]. It takes a run of each row at a time, so that both sides stay in cache.
template <class T> void transpose(const T* from, Index from_pitch, Index rows, Index columns, T* to, Index to_pitch) {
  constexpr Index SIDE = SQUARE<T>, RUN = 128;
  const Index square_rows = rows / SIDE * SIDE, square_columns = columns / SIDE * SIDE;
  for (Index first = 0; first < square_columns; first += RUN)
    for (Index row = 0; row < square_rows; row += SIDE)
      for (Index column = first; column < std::min(first + RUN, square_columns); column += SIDE)
        transpose_square([&](int i) INLINED { return from + (row + i) * from_pitch + column; },
                         to + column * to_pitch + row, to_pitch);
  for (Index row = 0; row < rows; ++row)
    for (Index column = row < square_rows ? square_columns : 0; column < columns; ++column)
      to[column * to_pitch + row] = from[row * from_pitch + column];
}
