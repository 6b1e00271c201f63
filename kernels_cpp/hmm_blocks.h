// An HMM's kernels put their vectors along time, so that these are full however few the states or the features are.
#pragma once

#include <tuple>

#include "buffer.h"
#include "threads.h"
#include "transpose.h"

constexpr Index BLOCK_ROWS = 256;

// (rows, columns), in either order.
template <class T> struct Sheet {
  T* data;
  Index rows, columns;
  bool is_by_column;

  auto fields() { return std::tie(data, rows, columns, is_by_column); }
  T* row(Index number) const { return data + number * columns; }  // unless it is by column
};

// Some rows of a sheet, column after column.
class ColumnBlock {
  static constexpr Index PITCH = pitch_for<double>(BLOCK_ROWS);
  const Buffer<double> numbers;

 public:
  explicit ColumnBlock(Index columns) : numbers(columns * PITCH, 0) {}

  double* operator[](Index column) const { return numbers.data() + column * PITCH; }

  // The rest of a short block becomes zeros.
  void take(const Sheet<const double>& sheet, Range rows) const {
    const bool is_copy = sheet.is_by_column || sheet.columns == 1;
    if (!is_copy) transpose(sheet.row(rows.first), sheet.columns, rows.size(), sheet.columns, (*this)[0], PITCH);
    for (Index column = 0; column < sheet.columns; ++column) {
      if (is_copy) std::copy_n(sheet.data + column * sheet.rows + rows.first, rows.size(), (*this)[column]);
      std::fill((*this)[column] + rows.size(), (*this)[column] + BLOCK_ROWS, 0);
    }
  }

  void put(const Sheet<double>& sheet, Range rows) const {
    if (!sheet.is_by_column)
      return transpose((*this)[0], PITCH, sheet.columns, rows.size(), sheet.row(rows.first), sheet.columns);
    for (Index column = 0; column < sheet.columns; ++column)
      std::copy_n((*this)[column], rows.size(), sheet.data + column * sheet.rows + rows.first);
  }
};

template <class Visit> INLINED inline void each_block(Range rows, Index cycles_a_row, Visit visit) {
  for (Index first = rows.first; first < rows.stop; first += BLOCK_ROWS) {
    may_stop(BLOCK_ROWS * cycles_a_row);
    visit(Range{first, std::min(first + BLOCK_ROWS, rows.stop)});
  }
}

// Ranges of whole blocks that are summed apart. They do not depend on the threads, so neither does the total.
struct Shares {
  Index rows, count;

  Shares(Index rows, Index sums) : rows(rows) {
    constexpr Index MOST = 64, MOST_SUMS = 1 << 20;
    count = std::clamp<Index>(rows / (2 * BLOCK_ROWS), 1, std::clamp<Index>(MOST_SUMS / sums, 2, MOST));
  }

  Range operator[](Index share) const {
    const Range blocks = share_of(divided_up(rows, BLOCK_ROWS), share, count);
    return {blocks.first * BLOCK_ROWS, std::min(blocks.stop * BLOCK_ROWS, rows)};
  }

  // Calls `add(own, totals)` for the shares of each thread, where `totals(share)` is that share's zeroed sums.
  template <class Add> void sum(double* sums, Index size, int threads, Add add) const {
    const Index pitch = pitch_for<double>(size);
    const Buffer<double> partial(count * pitch, 0);
    const int parts = std::min<Index>(threads, count);
    share_out(parts, [&](int part) {
      add(share_of(count, part, parts), [&](Index share) { return &partial[share * pitch]; });
    });
    std::fill_n(sums, size, 0);
    for (Index share = 0; share < count; ++share)
      std::transform(sums, sums + size, &partial[share * pitch], sums, plus);
  }
};
