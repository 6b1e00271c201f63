// Rows times one panel: a few vectors' width of a matrix, packed row after row.
//
// A tile keeps the sums of a few rows with the panel in registers, and takes its terms in order. So a row's result
// depends neither on the other rows nor on the thread.
#pragma once

#include <array>
#include <utility>

#include "threads.h"

// Sums, a panel's line and one factor fill 32 registers, or 16. Without fused multiply-adds, a product needs one too.
#if VECTOR_BYTES == 64 || defined(WITH_NEON)
constexpr int TILE_ROWS = 6, TILE_VECTORS = 4;
#elif VECTOR_BYTES == 32
constexpr int TILE_ROWS = 4, TILE_VECTORS = 3;
#else
constexpr int TILE_ROWS = 5, TILE_VECTORS = 2;
#endif
// AVX2 multiplies pairs and adds them in two instructions, so it too needs a register for a product.
template <class T> constexpr int MOST_ROWS = TILE_ROWS - (VECTOR_BYTES == 32 && std::is_same_v<T, Pair>);
template <class T> constexpr Index PANEL = TILE_VECTORS * LANES<T>;

// The ordinary product, and Viterbi's.
struct SumOfProducts {
  template <class T> static constexpr T NONE = 0;
  template <class V> INLINED static V fold(V sum, V a, V b) { return fused(a, b, sum); }
};
struct BestOfSums {
  template <class T> static constexpr T NONE = -INFINITE<T>;
  template <class V> INLINED static V fold(V best, V a, V b) { return larger(a + b, best); }
};

// out = in * matrix + add. `add` may be null, or be `out`.
template <class T> struct Line {
  const T* in;
  const T* add;
  T* out;
};

template <class T> struct Lines {
  const Line<T>* first;
  Index count;
  bool is_padded = true;  // whether `out` may be written up to a whole vector
  Index stride = 1;   // between the numbers of `in`
};

// A matrix in the caller's memory. One of its strides is 1.
template <class T> struct Matrix {
  const T* data;
  Index depth, columns;
  Index depth_stride, column_stride;

  static Matrix of_rows(const T* data, Index rows, Index width) { return {data, rows, width, width, 1}; }
  Matrix transposed() const { return {data, columns, depth, column_stride, depth_stride}; }
  const T* at(Index k, Index column) const { return data + k * depth_stride + column * column_stride; }
};

// Memory that a tile fetches into the cache as it goes, for a later one: so many bytes for each term of its sums.
struct Ahead {
  const char* next = nullptr;
  Index bytes = 0;
};

// Gives a tile its sums, where `fold_terms(sums, terms)` makes those of a range of terms. Other lines overload it.
template <class Sums, class T, class FoldTerms>
INLINED inline void make_sums(Sums& sums, const Line<T>*, Index depth, Index, FoldTerms fold_terms) {
  fold_terms(sums, Range{0, depth});
}

// With more than TILE_VECTORS, it takes two full panels that lie one after the other.
template <class Ring, int ROWS, int VECTORS, class T, class... MaybeAhead>
void tile(const Line<T>* lines, const Lines<T>& batch, const T* panel, Index depth, Index column, int last_lanes,
          MaybeAhead... ahead) {
  const Index stride = batch.stride;
  const T* rows[ROWS];
#pragma GCC unroll 8
  for (int r = 0; r < ROWS; ++r) rows[r] = lines[r].in;
  Vector<std::decay_t<decltype(*lines->out)>> sums[ROWS][VECTORS];
  make_sums(sums, lines, depth, column, [&](Vector<T>(&folded)[ROWS][VECTORS], Range terms) INLINED {
#pragma GCC unroll 32
    for (int i = 0; i < ROWS * VECTORS; ++i) folded[i / VECTORS][i % VECTORS] = all(Ring::template NONE<T>);
    for (Index at = terms.first * stride; at != terms.stop * stride; at += stride) {
      ((__builtin_prefetch(ahead.next, 0, 2), ahead.next += ahead.bytes), ...);
      Vector<T> weights[VECTORS];
#pragma GCC unroll 8
      for (int v = 0; v < VECTORS; ++v)
        weights[v] = in_register(load(panel + v / TILE_VECTORS * depth * PANEL<T> + v % TILE_VECTORS * LANES<T>));
      panel += std::min(VECTORS, TILE_VECTORS) * LANES<T>;
#pragma GCC unroll 8
      for (int r = 0; r < ROWS; ++r) {
        const Vector<T> factor = all(rows[r][at]);
#pragma GCC unroll 8
        for (int v = 0; v < VECTORS; ++v)
          folded[r][v] = before_later_loads(Ring::fold(folded[r][v], factor, weights[v]));
      }
    }
  });

  const bool whole = last_lanes == LANES<T>, stores_whole = whole || batch.is_padded;
#pragma GCC unroll 8
  for (int r = 0; r < ROWS; ++r) {
    const Line<T> line = lines[r];
#pragma GCC unroll 8
    for (int v = 0; v < VECTORS; ++v) {
      const Index at = column + v * LANES<T>;
      const bool inner = v < VECTORS - 1;
      if (line.add) sums[r][v] += inner || whole ? load(line.add + at) : load_first(line.add + at, last_lanes);
      inner || stores_whole ? store(line.out + at, sums[r][v]) : store_first(line.out + at, sums[r][v], last_lanes);
    }
  }
}

template <class Ring, class T, int... SHAPE> constexpr auto every_tile(std::integer_sequence<int, SHAPE...>) {
  return std::array{&tile<Ring, SHAPE / TILE_VECTORS + 1, SHAPE % TILE_VECTORS + 1, T>...};
}

// Multiplies every line by one panel, which holds these columns of a matrix.
template <class Ring, class T>
INLINED inline void multiply_panel(const Lines<T>& lines, const T* panel, Index depth, Range columns) {
  static constexpr auto TILES = every_tile<Ring, T>(std::make_integer_sequence<int, MOST_ROWS<T> * TILE_VECTORS>());
  const Index vectors = divided_up(columns.size(), LANES<T>);
  const int last_lanes = columns.size() - (vectors - 1) * LANES<T>;
  for (Index done = 0, rows; done < lines.count; done += rows) {
    // Two medium tiles are faster than a full one and a thin one.
    const Index left = lines.count - done;
    rows = left <= MOST_ROWS<T> ? left : std::min<Index>(MOST_ROWS<T>, (left + 1) / 2);
    TILES[(rows - 1) * TILE_VECTORS + vectors - 1](lines.first + done, lines, panel, depth, columns.first, last_lanes);
  }
}

// Likewise for a full panel of a matrix that comes from memory. The first tile of each panel would wait for all of it,
// so the full tiles of this one fetch the next between them.
template <class Ring, class T>
void multiply_fetching(Lines<T> lines, const T* panel, Index depth, Range columns, const T* next_panel) {
  const Index tiles = lines.count / MOST_ROWS<T> - (lines.count % MOST_ROWS<T> > 0);
  Ahead ahead = {reinterpret_cast<const char*>(next_panel), std::min<Index>(PANEL<T> * sizeof(T) / tiles, CACHE_LINE)};
  for (Index done = 0; done < tiles; ++done, ahead.next += depth * ahead.bytes) {
    tile<Ring, MOST_ROWS<T>, TILE_VECTORS>(lines.first, lines, panel, depth, columns.first, LANES<T>, ahead);
    lines.first += MOST_ROWS<T>;
    lines.count -= MOST_ROWS<T>;
  }
  multiply_panel<Ring>(lines, panel, depth, columns);
}
