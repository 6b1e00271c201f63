// Rounds a matrix, and the rows that multiply it, to 16-bit integers.
//
// Each feature is first scaled by the size of its weights, so that nothing depends on its unit of measurement. Each run
// of a row, and each column of weights, then gets a unit that keeps the norm of every run under a limit. By the
// Cauchy-Schwarz inequality, no run's sum can overflow, whatever the data.
#pragma once

#include <cmath>

#include "buffer.h"
#include "functions.h"
#include "pairs.h"

constexpr float ROW_NORM = 32700, COLUMN_NORM = 65000;
constexpr int ROUNDING_SLACK = 16;  // more than rounding can add to the norm of a run
static_assert(ROW_NORM + ROUNDING_SLACK <= INT16_MAX);
static_assert(double(ROW_NORM + ROUNDING_SLACK) * (COLUMN_NORM + ROUNDING_SLACK) <= INT32_MAX);

constexpr int VECTORS_A_RUN = TERMS_A_RUN / LANES<float>;

// The sum of a run's vectors, half onto half. `across` goes on in that way, so the order is the same at every width.
template <int STEP = 1, class VectorAt> INLINED inline Vector<float> halving_sum(VectorAt vector_at, int first = 0) {
  if constexpr (STEP == VECTORS_A_RUN) return vector_at(first);
  else return halving_sum<2 * STEP>(vector_at, first) + halving_sum<2 * STEP>(vector_at, first + STEP);
}

class Rounding {
  const Index depth;
  const Buffer<float> feature_scales;  // zero past the last, up to a whole run

  // The root mean square of each feature's weights.
  void find_feature_scales(const Matrix<float>& matrix) {
    const Buffer<double> squares(depth, 0);
    for (Index column = 0; column < matrix.columns; ++column)
      for (Index k = 0; k < depth; ++k) squares[k] += std::pow(double(*matrix.at(k, column)), 2);
    for (Index k = 0; k < depth; ++k) feature_scales[k] = std::sqrt(squares[k] / matrix.columns);
  }

  // Calls `visit(run, scaled)`, where `scaled(v)` is a vector of that run's scaled features.
  template <class Visit> INLINED void each_run(const float* row, Visit visit) const {
    const float* scales = feature_scales.data();
    const Index whole_runs = depth / TERMS_A_RUN, rest = depth % TERMS_A_RUN;
    for (Index run = 0; run < whole_runs; ++run, row += TERMS_A_RUN, scales += TERMS_A_RUN)
      visit(run, [&](int v) INLINED { return load(row + v * LANES<float>) * load(scales + v * LANES<float>); });
    if (rest)
      visit(whole_runs, [&](int v) INLINED {
        const int at = std::min<int>(v * LANES<float>, rest);
        return load_first(row + at, std::min<int>(rest - at, LANES<float>)) * load(scales + at);
      });
  }

 public:
  const Index runs, pairs;  // of a row or a column

  // The matrix must be finite.
  explicit Rounding(const Matrix<float>& matrix)
      : depth(matrix.depth),
        feature_scales(depth + TERMS_A_RUN, 0),
        runs(divided_up(depth, TERMS_A_RUN)),
        pairs(divided_up(depth, 2)) {
    find_feature_scales(matrix);
  }

  struct Column {
    float unit;
    float variance;  // of the error in its product with a row whose squares sum to 1
  };

  Column round_column(const Matrix<float>& matrix, Index column, Pair* out) const {
    const auto scaled = [&](Index k) { return feature_scales[k] ? *matrix.at(k, column) / feature_scales[k] : 0.0; };
    double most_squares = 0, largest = 0;
    for (Index first = 0; first < depth; first += TERMS_A_RUN) {
      double squares = 0;
      for (Index k = first; k < first + TERMS_A_RUN; ++k) {
        squares += scaled(k) * scaled(k);
        largest = std::max(largest, std::abs(scaled(k)));
      }
      most_squares = std::max(most_squares, squares);
    }
    const double unit = std::max({std::sqrt(most_squares) / COLUMN_NORM, largest / INT16_MAX, 1e-30});
    const auto bits = [&](Index k) { return uint32_t(uint16_t(std::lrint(scaled(k) / unit))); };
    for (Index pair = 0; pair < pairs; ++pair) out[pair] = bits(2 * pair) | bits(2 * pair + 1) << 16;
    // Rounding to a unit u has a variance of u * u / 12, in the row and in the column.
    return {float(unit), float((most_squares / (ROW_NORM * ROW_NORM) + unit * unit) / 12)};
  }

  // Rows are rounded in three steps, each for all the rows at once, since one row's steps would wait for one another.

  // Writes the sum of each run's squares, and returns their total. That is not finite unless every feature is.
  INLINED float measure(const float* row, float* run_squares) const {
    float total = 0;
    each_run(row, [&](Index run, auto scaled) INLINED {
      total += run_squares[run] = across(halving_sum([&](int v) INLINED { return scaled(v) * scaled(v); }), plus);
    });
    return total;
  }

  // Replaces each run's squares with its unit.
  static void find_units(float* squares, float* reciprocals, Index count) {
    constexpr float LOST_SQUARES = 1e-35;  // more than can underflow in a run
    for (Index run = 0; run < count; ++run) {
      const float norm = std::sqrt(squares[run] + LOST_SQUARES);
      squares[run] = norm * (1 / ROW_NORM);
      reciprocals[run] = ROW_NORM / norm;
    }
  }

  // Fills whole runs.
  INLINED void round_row(const float* row, const float* reciprocals, Pair* out) const {
    each_run(row, [&](Index run, auto scaled) INLINED {
      const float reciprocal = reciprocals[run];
#pragma GCC unroll 16
      for (int v = 0; v < VECTORS_A_RUN; ++v) {
        const auto bits = Vector<uint32_t>(scaled(v) * reciprocal + Format<float>::ROUNDER);
        const auto integers = __builtin_convertvector(bits, Vector<uint16_t, VECTOR_BYTES / 2>);
        std::memcpy(out + run * PAIRS_A_RUN + v * LANES<float> / 2, &integers, sizeof integers);
      }
    });
  }

  INLINED float sum_of_magnitudes(const float* row) const {
    Vector<float> sums[VECTORS_A_RUN] = {};
    each_run(row, [&](Index, auto scaled) INLINED {
#pragma GCC unroll 16
      for (int v = 0; v < VECTORS_A_RUN; ++v) sums[v] += Vector<float>(Vector<int32_t>(scaled(v)) & INT32_MAX);
    });
    return across(halving_sum([&](int v) INLINED { return sums[v]; }), plus);
  }
};
