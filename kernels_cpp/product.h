// Rows times a matrix, for the recurrences and the chains. The matrix is packed into panels, which tiles multiply.
#pragma once

#include "buffer.h"
#include "tile.h"
#include "transpose.h"

// Copies some rows and columns of a matrix to their place in a panel, which is [depth][whole vectors].
template <class Ring, class T> void pack_panel(const Matrix<T>& matrix, Range rows, Range columns, T* panel) {
  constexpr T NONE = Ring::template NONE<T>;
  const Index width = whole_vectors<T>(columns.size());
  if (matrix.column_stride == 1) {
    for (Index k = rows.first; k < rows.stop; ++k)
      each_part<T>(columns.size(), [&](auto part) INLINED {
        store(panel + k * width + part.at, part.of(matrix.at(k, columns.first), NONE));
      });
    return;
  }
  if (width > columns.size())
    for (Index k = rows.first; k < rows.stop; ++k) store(panel + (k + 1) * width - LANES<T>, all(NONE));
  transpose(matrix.at(rows.first, columns.first), matrix.column_stride, columns.size(), rows.size(),
            panel + rows.first * width, width);
}

// How some columns are cut into panels. All are full but the last, which takes a vector from the one before rather
// than be one vector wide: such a tile has too few sums to keep the multipliers busy.
template <class T> struct Cuts {
  Range columns = {0, 0};
  Index count = 0, full = 0, last_start = 0;  // the panels; those that are full; the last one's first column

  Cuts() = default;
  explicit Cuts(Range columns) : columns(columns), count(divided_up(columns.size(), PANEL<T>)) {
    last_start = columns.first + (count - 1) * PANEL<T>;
    if (count > 1 && columns.stop - last_start <= LANES<T>) last_start -= LANES<T>;
    full = columns.size() % PANEL<T> ? (last_start - columns.first) / PANEL<T> : count;
  }

  INLINED Range operator[](Index panel) const {
    if (panel == count - 1) return {last_start, columns.stop};
    const Index first = columns.first + panel * PANEL<T>;
    return {first, std::min(first + PANEL<T>, last_start)};
  }
};

// Calls `work` with ranges of `count` things: one range, or one a thread if they take long enough.
template <class Work> INLINED inline void split_step(Index count, Index vector_products, int threads, Work work) {
  constexpr Index WORTH_A_THREAD = 2048;
  if (threads == 1 || vector_products < 2 * WORTH_A_THREAD) return work(Range{0, count});
  const int parts = std::min({Index(threads), count, vector_products / WORTH_A_THREAD});
  share_out(parts, [&](int part) { work(share_of(count, part, parts)); }, true);
}

template <class T, class Ring = SumOfProducts> class Panels {
  Buffer<T> numbers;  // panel after panel
  Index depth = 0;
  Cuts<T> cuts;
  bool is_large = false;  // whether it may have to come from memory in each product

  T* start_of(Range columns) const { return numbers.data() + columns.first * depth; }

  // One line has too few sums in a panel to keep the multipliers busy, so it takes the full panels in pairs.
  void multiply_one(const Lines<T>& line, Range own, bool backwards) const {
    const Index pairs = (std::clamp(cuts.full, own.first, own.stop) - own.first) / 2, turns = own.size() - pairs;
    for (Index done = 0; done < turns; ++done) {
      const Index turn = backwards ? turns - 1 - done : done;
      const Range columns = cuts[own.first + turn + std::min(turn, pairs)];
      const T* panel = start_of(columns);
      if (turn < pairs) tile<Ring, 1, 2 * TILE_VECTORS>(line.first, line, panel, depth, columns.first, LANES<T>);
      else multiply_panel<Ring>(line, panel, depth, columns);
    }
  }

  void multiply_many(const Lines<T>& lines, Range own, bool backwards) const {
    const bool fetches = is_large && lines.count >= 2 * MOST_ROWS<T>;
    const Index way = backwards ? -1 : 1, end = backwards ? own.first : own.stop - 1;
    for (Index panel = backwards ? own.stop - 1 : own.first; panel != end + way; panel += way) {
      const Range columns = cuts[panel];
      if (fetches && panel < cuts.full && panel != end)
        multiply_fetching<Ring>(lines, start_of(columns), depth, columns, start_of(cuts[panel + way]));
      else multiply_panel<Ring>(lines, start_of(columns), depth, columns);
    }
  }

 public:
  Panels() = default;

  // Its rows are then to be `set`.
  void resize(Index new_depth, Index columns) {
    constexpr Index LARGE_BYTES = 4 << 20;
    depth = new_depth;
    is_large = depth * columns * Index(sizeof(T)) >= LARGE_BYTES;
    cuts = Cuts<T>({0, columns});
    numbers.reserve(depth * whole_vectors<T>(columns));
  }

  Index columns() const { return cuts.columns.stop; }

  // For a matrix that is one vector wide.
  INLINED Vector<T> vector_of_row(Index k) const { return load(&numbers[k * LANES<T>]); }

  void set_row(Index k, const T* row) {
    const Matrix<T> repeated = {row, depth, columns(), 0, 1};
    for (Index panel = 0; panel < cuts.count; ++panel)
      pack_panel<Ring>(repeated, {k, k + 1}, cuts[panel], start_of(cuts[panel]));
  }

  // Each thread packs the panels that it would multiply, and reads the matrix in the order of its memory.
  explicit Panels(const Matrix<T>& matrix, Index threads = 1) {
    constexpr Index ROWS_AT_ONCE = 16;
    resize(matrix.depth, matrix.columns);
    const Index run = matrix.column_stride == 1 ? ROWS_AT_ONCE : depth;
    const int parts = threads_for(double(depth) * matrix.columns * sizeof(T), threads);
    share_out(parts, [&](int part) {
      const Range own = share_of(cuts.count, part, parts);
      for (Index first = 0; first < depth; first += run)
        for (Index panel = own.first; panel < own.stop; ++panel)
          pack_panel<Ring>(matrix, {first, std::min(first + run, depth)}, cuts[panel], start_of(cuts[panel]));
    });
  }

  // A time loop takes the panels `backwards` in every other step, so as to begin with those that are still in cache.
  INLINED void multiply(const Lines<T>& lines, int threads = 1, bool backwards = false) const {
    if (cuts.count == 1) return multiply_panel<Ring>(lines, numbers.data(), depth, cuts.columns);
    split_step(cuts.count, lines.count * depth * columns() / LANES<T>, threads, [&](Range own) {
      lines.count == 1 ? multiply_one(lines, own, backwards) : multiply_many(lines, own, backwards);
    });
  }
};

// The product of `count` lines, which `line_at` makes, with a matrix that is needed only once. A thread packs one panel
// at a time, which is therefore still in its cache when it is used.
template <class T, class LineAt>
void multiply_once(Index count, LineAt line_at, const Matrix<T>& matrix, Index allowed) {
  constexpr Index MOST_LINES = 384;  // enough to pay for packing a panel
  const Index vectors = divided_up(matrix.columns, LANES<T>);
  const int parts = threads_for(double(count) * matrix.depth * vectors, allowed);
  const bool splits_lines = count >= parts * MOST_LINES / 2 || vectors < parts * TILE_VECTORS;
  share_out(parts, [&](int part) {
    const Range own_lines = splits_lines ? share_of(count, part, parts) : Range{0, count};
    const Range own_vectors = splits_lines ? Range{0, vectors} : share_of(vectors, part, parts);
    const Cuts<T> cuts({own_vectors.first * LANES<T>, std::min(own_vectors.stop * LANES<T>, matrix.columns)});
    const Buffer<T> panel(matrix.depth * PANEL<T>);
    const Index blocks = divided_up(own_lines.size(), MOST_LINES);
    for (Index block = 0; block < blocks; ++block) {
      const Range rows = share_of(own_lines.size(), block, blocks);
      Line<T> lines[MOST_LINES];
      for (Index i = 0; i < rows.size(); ++i) lines[i] = line_at(own_lines.first + rows.first + i);
      for (Index at = 0; at < cuts.count; ++at) {
        may_stop(rows.size() * matrix.depth);
        pack_panel<SumOfProducts>(matrix, {0, matrix.depth}, cuts[at], panel.data());
        multiply_panel<SumOfProducts>({lines, rows.size(), false}, panel.data(), matrix.depth, cuts[at]);
      }
    }
  });
}
