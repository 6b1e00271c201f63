// The log-densities and the moments of normal distributions, and the counts of symbols. See _ops/hmm/reference.py.
#pragma once

#include "hmm_blocks.h"

struct Normals {
  const double* means;      // [components][features]
  const double* whitening;  // the same or, if they are full, [components][features][features] and lower triangular
  const double* log_norms;  // [components][features]
  Index components;
  bool is_full;

  auto fields() { return std::tie(means, whitening, log_norms, components, is_full); }
};

inline Index cycles_for_normals(Index components, Index features, bool is_full) {
  return 4 + components * features * (is_full ? features + 8 : 8) / (2 * LANES<double>);
}

// One component's density at a strip of a block's rows. A strip has enough vectors to keep the multipliers busy.
class NormalStrips {
  using V = Vector<double>;
  static constexpr int VECTORS = 4;
  const Normals& normals;
  const Index features;
  const Buffer<double> deviations;  // [features][ROWS]

  template <class Visit> INLINED static void each_vector(Visit visit) {
#pragma GCC unroll 4
    for (int v = 0; v < VECTORS; ++v) visit(v, v * LANES<double>);
  }

 public:
  static constexpr Index ROWS = VECTORS * LANES<double>;

  NormalStrips(const Normals& normals, Index features)
      : normals(normals), features(features), deviations(features * ROWS) {}

  template <bool HAS_NAN> void diagonal(const ColumnBlock& x, Index first, Index component, double* out) const {
    V sums[VECTORS] = {};
    double log_norm = 0;
    for (Index feature = 0, at = component * features; feature < features; ++feature, ++at) {
      if (!HAS_NAN) log_norm += normals.log_norms[at];
      each_vector([&](int v, Index row) INLINED {
        const V value = load(x[feature] + first + row), white = (value - normals.means[at]) * normals.whitening[at];
        if (HAS_NAN) sums[v] = is_nan(value) ? sums[v] : sums[v] + fused(white, white, all(normals.log_norms[at]));
        else sums[v] = fused(white, white, sums[v]);
      });
    }
    each_vector([&](int v, Index row) INLINED { store(out + row, -0.5 * (sums[v] + log_norm)); });
  }

  void full(const ColumnBlock& x, Index first, Index component, double* out) const {
    V sums[VECTORS] = {};
    for (Index feature = 0, at = component * features; feature < features; ++feature, ++at) {
      each_vector([&](int, Index row) INLINED {
        store(&deviations[feature * ROWS + row], load(x[feature] + first + row) - normals.means[at]);
      });
      V white[VECTORS] = {};
      for (Index other = 0; other <= feature; ++other) {
        const V weight = all(normals.whitening[at * features + other]);
        each_vector([&](int v, Index row) INLINED {
          white[v] = fused(weight, load(&deviations[other * ROWS + row]), white[v]);
        });
      }
      each_vector([&](int v, Index) INLINED { sums[v] += fused(white[v], white[v], all(normals.log_norms[at])); });
    }
    each_vector([&](int v, Index row) INLINED { store(out + row, -0.5 * sums[v]); });
  }
};

inline void normal_densities(Sheet<const double> x, bool has_nan, Normals normals, Sheet<double> densities,
                             Index threads) {
  const Index cycles = cycles_for_normals(normals.components, x.columns, normals.is_full);
  const int parts = threads_for(double(x.rows) * cycles, threads);
  share_out(parts, [&](int part) {
    const FlushToZero flushing;
    const ColumnBlock values(x.columns), found(normals.components);
    const NormalStrips strips(normals, x.columns);
    each_block(share_of(x.rows, part, parts), cycles, [&](Range rows) {
      values.take(x, rows);
      for (Index component = 0; component < normals.components; ++component) {
        for (Index first = 0; first < rows.size(); first += NormalStrips::ROWS) {
          if (normals.is_full) strips.full(values, first, component, found[component] + first);
          else if (has_nan) strips.diagonal<true>(values, first, component, found[component] + first);
          else strips.diagonal<false>(values, first, component, found[component] + first);
        }
      }
      found.put(densities, rows);
    });
  });
}

// Adds a block's rows to one component's moments: [features][its weight, its first moment, its second moments].
class NormalMoments {
  using V = Vector<double>;
  static constexpr int DOWN = 2, ACROSS = 4;  // a tile of the second moments
  const Index features;
  const bool is_full;
  const ColumnBlock deviations, weighted;  // with columns of zeros, up to whole tiles

  void add_tile(Index first_down, Index first_across, Index rows, double* moments) const {
    V sums[DOWN][ACROSS] = {};
    for (Index row = 0; row < rows; row += LANES<double>) {
#pragma GCC unroll 8
      for (int i = 0; i < DOWN * ACROSS; ++i) {
        const V down = load(weighted[first_down + i / ACROSS] + row);
        const V other = load(deviations[first_across + i % ACROSS] + row);
        sums[i / ACROSS][i % ACROSS] = fused(down, other, sums[i / ACROSS][i % ACROSS]);
      }
    }
#pragma GCC unroll 8
    for (int i = 0; i < DOWN * ACROSS; ++i) {
      const Index down = first_down + i / ACROSS, other = first_across + i % ACROSS;
      if (down < features && other < down)
        moments[down * pitch() + 2 + other] += across(sums[i / ACROSS][i % ACROSS], plus);
    }
  }

 public:
  NormalMoments(Index features, bool is_full)
      : features(features),
        is_full(is_full),
        deviations(is_full ? features + ACROSS : 0),
        weighted(is_full ? features + DOWN : 0) {}

  static Index pitch(Index features, bool is_full) { return 2 + (is_full ? features : 1); }
  Index pitch() const { return pitch(features, is_full); }

  // Of full second moments, it fills the lower triangle.
  template <bool HAS_NAN>
  void add(const ColumnBlock& x, const double* weights, Index rows, const double* means, double* moments) const {
    double total_weight = 0;
    for (Index feature = 0; feature < features; ++feature) {
      const V mean = all(means[feature]);
      const bool adds_weights = HAS_NAN || feature == 0;
      V totals[2] = {}, firsts[2] = {}, seconds[2] = {};  // two of each, so that no sum waits for the last
      for (Index row = 0; row < rows; row += 2 * LANES<double>) {
#pragma GCC unroll 2
        for (Index half = 0, at = row; half < 2; ++half, at += LANES<double>) {
          V weight = load(weights + at), deviation = load(x[feature] + at) - mean;
          if (HAS_NAN) weight = is_nan(deviation) ? V{} : weight, deviation = is_nan(deviation) ? V{} : deviation;
          const V product = weight * deviation;
          if (adds_weights) totals[half] += weight;
          firsts[half] += product;
          seconds[half] = fused(product, deviation, seconds[half]);
          if (is_full) store(deviations[feature] + at, deviation), store(weighted[feature] + at, product);
        }
      }
      if (adds_weights) total_weight = across(totals[0] + totals[1], plus);
      double* const own = moments + feature * pitch();
      own[0] += total_weight;
      own[1] += across(firsts[0] + firsts[1], plus);
      own[2 + (is_full ? feature : 0)] += across(seconds[0] + seconds[1], plus);
    }
    for (Index down = 0; is_full && down < features; down += DOWN)
      for (Index other = 0; other < down + DOWN - 1 && other < features; other += ACROSS)
        add_tile(down, other, rows, moments);
  }
};

inline void normal_moments(Sheet<const double> x, bool has_nan, Sheet<const double> weights, const double* means,
                           bool is_full, double* moments, Index threads) {
  const Index features = x.columns, pitch = NormalMoments::pitch(features, is_full), each = features * pitch;
  const Index cycles = cycles_for_normals(weights.columns, features, is_full);
  const auto add = has_nan ? &NormalMoments::add<true> : &NormalMoments::add<false>;
  const Shares shares(x.rows, weights.columns * each);
  const int parts = threads_for(double(x.rows) * cycles, threads);
  shares.sum(moments, weights.columns * each, parts, [&](Range own, auto totals) {
    const FlushToZero flushing;
    const ColumnBlock values(features), block_weights(weights.columns);
    const NormalMoments sums(features, is_full);
    for (Index share = own.first; share < own.stop; ++share) {
      each_block(shares[share], cycles, [&](Range rows) {
        values.take(x, rows);
        block_weights.take(weights, rows);
        for (Index at = 0; at < weights.columns; ++at)
          (sums.*add)(values, block_weights[at], rows.size(), means + at * features, totals(share) + at * each);
      });
    }
  });
  for (Index row = 0; is_full && row < weights.columns * features; ++row) {
    const Index feature = row % features;
    for (Index other = 0; other < feature; ++other)
      moments[(row - feature + other) * pitch + 2 + feature] = moments[row * pitch + 2 + other];
  }
}

// `counts` is [symbols][states].
inline void count_symbols(Sheet<const double> weights, const Index* symbols, Index symbol_count, double* counts,
                          Index threads) {
  const Index states = weights.columns, cycles = 2 + states;
  const Index row_stride = weights.is_by_column ? 1 : states, state_stride = weights.is_by_column ? weights.rows : 1;
  const Shares shares(weights.rows, symbol_count * states);
  const int parts = threads_for(double(weights.rows) * cycles, threads);
  shares.sum(counts, symbol_count * states, parts, [&](Range own, auto totals) {
    for (Index share = own.first; share < own.stop; ++share) {
      for (Index row = shares[share].first, stop = shares[share].stop; row < stop; ++row) {
        double* const sums = totals(share) + symbols[row] * states;
        for (Index state = 0; state < states; ++state)
          sums[state] += weights.data[row * row_stride + state * state_stride];
      }
    }
  });
}
