// The gradients of a matrix and a bias, from those of their products with many rows.
#pragma once

#include "product.h"

// Holds a few columns of the products' gradients, transposed: a tile that read them in place would touch a cache line,
// and often a page, for each term.
template <class T> class OuterProducts {
  const Index pitch;
  const Buffer<T> numbers;
  Index rows = 0, columns = 0;

 public:
  static constexpr Index MOST_COLUMNS = 48;

  explicit OuterProducts(Index most_rows) : pitch(pitch_for<T>(most_rows)), numbers(MOST_COLUMNS * pitch) {}

  void take(const T* gradients, Index gradients_pitch, Index new_rows, Index new_columns) {
    rows = new_rows;
    columns = new_columns;
    transpose(gradients, gradients_pitch, rows, columns, numbers.data(), pitch);
  }

  // Each column gives a row of `d_matrix` and a number of `d_bias`. `factors` holds the rows that were multiplied.
  // Either result may be null, and it `adds` onto them or overwrites them.
  void sum(const Panels<T>& factors, T* d_matrix, T* d_bias, bool adds) const {
    if (d_matrix) {
      Line<T> lines[MOST_COLUMNS];
      for (Index i = 0; i < columns; ++i) {
        T* sums = d_matrix + i * factors.columns();
        lines[i] = {&numbers[i * pitch], adds ? sums : nullptr, sums};
      }
      factors.multiply({lines, columns, false});
    }
    for (Index i = 0; d_bias && i < columns; ++i) {
      Vector<T> sums = {};
      each_part<T>(rows, [&](auto part) INLINED { sums += part.of(&numbers[i * pitch]); });
      d_bias[i] = across(sums, plus) + (adds ? d_bias[i] : 0);
    }
  }
};
