// Rows times a matrix in 16-bit integers. A row that those would not serve well is multiplied in float32.
//
// That choice depends on the row alone, so its result depends neither on the other rows nor on the thread.
#pragma once

#include <variant>

#include "processor.h"
#include "product.h"
#include "rounding.h"

// Which rows 16 bits serve. The limits were set on trained models.
struct Tolerance {
  float error;     // the most standard deviation that rounding may give any column
  float evenness;  // the least mean magnitude of a row's features over their root mean square; normal noise has 0.8
};
constexpr Tolerance FOR_STATES = {4e-4, 0};
// Every layer above amplifies an error here. And a layer that was trained on raw measurements, such as the powers of a
// spectrum, reads faint features beside strong ones.
constexpr Tolerance FOR_INPUT = {1e-4, 0.7};

// Scratch for one product. It is on the stack unless it is so large that the product dwarfs an allocation.
template <class T, int ON_THE_STACK> class Scratch {
  alignas(CACHE_LINE) T few[ON_THE_STACK];
  Buffer<T> many;

 public:
  explicit Scratch(Index count) {
    if (count > ON_THE_STACK) many.reserve(count);
  }
  T* at(Index position) { return (many.data() ? many.data() : few) + position; }
};

class QuantizedPanels {
  const Matrix<float> matrix;
  const Rounding rounding;
  const Buffer<float> column_units;
  std::variant<Panels<Pair, SumOfPairs<false>>, Panels<Pair, SumOfPairs<MAY_HAVE_VNNI>>> integers;
  mutable std::atomic<const Panels<float>*> floats{nullptr};
  const float evenness;
  float most_squares;

  // Packed when a row first needs them.
  const Panels<float>& float_panels() const {
    const Panels<float>* known = floats;
    if (known) return *known;
    auto fresh = std::make_unique<const Panels<float>>(matrix);
    return floats.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
  }

  INLINED bool serves(const float* row, float squares) const {
    if (!(squares <= most_squares)) return false;  // NaN and infinity too
    if (!evenness) return true;
    const float magnitudes = rounding.sum_of_magnitudes(row);
    return magnitudes * magnitudes >= evenness * evenness * matrix.depth * squares;
  }

 public:
  // The weights must be finite. And with few terms to a sum, rounding the rows would cost more than it saves.
  static bool takes(const Matrix<float>& matrix) {
    constexpr Index LEAST_DEPTH = 32;
    for (Index column = 0; column < matrix.columns; ++column)
      for (Index k = 0; k < matrix.depth; ++k)
        if (!std::isfinite(*matrix.at(k, column))) return false;
    return matrix.depth >= LEAST_DEPTH;
  }

  // It points at the matrix, which must not change.
  QuantizedPanels(const Matrix<float>& matrix, Tolerance tolerance, bool vnni, Index threads)
      : matrix(matrix),
        rounding(matrix),
        column_units(whole_vectors<float>(matrix.columns), 0),
        evenness(tolerance.evenness) {
    const Buffer<Pair> rounded(matrix.columns * rounding.pairs);
    float most_variance = 0;
    for (Index column = 0; column < matrix.columns; ++column) {
      const auto [unit, variance] = rounding.round_column(matrix, column, &rounded[column * rounding.pairs]);
      column_units[column] = unit;
      most_variance = std::max(most_variance, variance);
    }
    most_squares = std::min(tolerance.error * tolerance.error / most_variance, std::numeric_limits<float>::max());
    const Matrix<Pair> pairs = Matrix<Pair>::of_rows(rounded.data(), matrix.columns, rounding.pairs).transposed();
    if (vnni && has_vnni()) integers.emplace<1>(pairs, threads);
    else integers.emplace<0>(pairs, threads);
  }
  ~QuantizedPanels() { delete floats; }

  template <int MOST_LINES> void multiply(const Lines<float>& lines, int threads, bool backwards) const {
    constexpr int FEW_RUNS = 8192 / TERMS_A_RUN;
    const Index runs = rounding.runs, all_runs = lines.count * runs;
    Scratch<Pair, FEW_RUNS * PAIRS_A_RUN> pairs(all_runs * PAIRS_A_RUN);
    Scratch<float, FEW_RUNS> units(all_runs), reciprocals(all_runs);
    float squares[MOST_LINES];
    for (Index i = 0; i < lines.count; ++i) squares[i] = rounding.measure(lines.first[i].in, units.at(i * runs));
    Rounding::find_units(units.at(0), reciprocals.at(0), all_runs);

    Line<Pair> rounded[MOST_LINES];
    Line<float> others[MOST_LINES];
    Index rounded_count = 0, other_count = 0;
    for (Index i = 0; i < lines.count; ++i) {
      const Line<float>& line = lines.first[i];
      if (!serves(line.in, squares[i])) {
        others[other_count++] = line;
        continue;
      }
      Pair* own = pairs.at(i * runs * PAIRS_A_RUN);
      rounding.round_row(line.in, reciprocals.at(i * runs), own);
      rounded[rounded_count++] = {own, line.add, line.out, units.at(i * runs), column_units.data()};
    }

    const auto multiply_rounded = [&](const auto& panels) {
      panels.multiply({rounded, rounded_count, lines.is_padded}, threads, backwards);
    };
    if (rounded_count) std::visit(multiply_rounded, integers);
    if (other_count) float_panels().multiply({others, other_count, lines.is_padded}, threads, backwards);
  }
};
