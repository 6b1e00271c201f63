// The forward products of one direction of a recurrent layer.
#pragma once

#include <optional>

#include "dot_product.h"
#include "quantized_product.h"
#include "rnn.h"

// Which weights are packed. The others are read where the caller has them.
struct Packing {
  bool input, recurrent;
};

template <class Cell, class T> class Products {
  struct Factor {
    Matrix<T> matrix;
    std::optional<Panels<T>> panels;
    std::unique_ptr<const QuantizedPanels> quantized;

    void multiply(const Lines<T>& lines, int threads, bool backwards) const {
      if constexpr (std::is_same_v<T, float>)
        if (quantized) return quantized->multiply<RNN_SLOTS>(lines, threads, backwards);
      panels ? panels->multiply(lines, threads, backwards) : multiply_in_place(lines, matrix, threads);
    }
  };
  const Layer<Cell, T>& layer;
  Index direction;
  Factor of_input, of_stage[Cell::MOST_STAGES];

 public:
  Products(const Layer<Cell, T>& layer, Index direction, Packing packing, Index threads)
      : layer(layer), direction(direction) {
    const auto prepare = [&](Factor& factor, Matrix<T> weights, bool packs) {
      factor.matrix = weights.transposed();
      if (packs) factor.panels.emplace(factor.matrix, threads);
    };
    if (layer.directions[direction].w_ih) prepare(of_input, layer.input_weights(direction), packing.input);
    for (int stage = 0; stage < layer.cell.stages(); ++stage)
      prepare(of_stage[stage], layer.recurrent_weights(direction, stage), packing.recurrent);
  }

  // Packs the weights in 16 bits, or in float32 those that must stay so.
  void quantize(Tolerance of_rows, bool vnni, Index threads) {
    const auto prepare = [&](Factor& factor, Tolerance tolerance) {
      if (!QuantizedPanels::takes(factor.matrix)) factor.panels.emplace(factor.matrix, threads);
      else factor.quantized = std::make_unique<QuantizedPanels>(factor.matrix, tolerance, vnni, threads);
    };
    if (layer.directions[direction].w_ih) prepare(of_input, of_rows);
    for (int stage = 0; stage < layer.cell.stages(); ++stage) prepare(of_stage[stage], FOR_STATES);
  }

  // Fills `gates` of each step from its row of x.
  void project(const T* x, const Index* rows, const Step<T>* steps, int count, int threads) const {
    const Weights<const T>& weights = layer.directions[direction];
    Line<T> lines[RNN_SLOTS];
    for (int i = 0; i < count; ++i) lines[i] = {x + rows[i] * layer.inputs, weights.b_ih, steps[i].gates};
    if (weights.w_ih) return of_input.multiply({lines, count, false}, threads, false);
    for (int i = 0; i < count; ++i)
      each_part<T>(layer.width(), [&](auto part) INLINED {
        const Vector<T> given = part.of(lines[i].in + direction * layer.width());
        part.put(lines[i].out, weights.b_ih ? given + part.of(weights.b_ih) : given);
      });
  }

  // Fills the gates of every row that is `saved`, with no packed copy of the input weights.
  void project_all(const T* x, Index rows, T* saved, Index threads) const {
    const T* bias = layer.directions[direction].b_ih;
    const auto line_at = [&](Index row) {
      return Line<T>{x + row * layer.inputs, bias, saved + row * layer.saved_width()};
    };
    multiply_once(rows, line_at, of_input.matrix, threads);
  }

  // Fills a stage's part of `recurrent` in each step.
  void recur(int stage, const Step<T>* steps, int count, int threads, bool backwards) const {
    const T* bias = layer.directions[direction].b_hh;
    const Index column = layer.columns_of(stage).first;
    Line<T> lines[RNN_SLOTS];
    for (int i = 0; i < count; ++i) {
      const Step<T>& step = steps[i];
      lines[i] = {stage ? step.extra : step.previous.state, bias ? bias + column : nullptr, step.recurrent + column};
    }
    of_stage[stage].multiply({lines, count}, threads, backwards);
  }
};

// A layer with the products of every direction. They point at the caller's biases, and at any weights not packed.
template <class Cell, class T> struct Prepared {
  const Layer<Cell, T> layer;
  std::vector<Products<Cell, T>> directions;
  Index weight_bytes = sizeof(T);

  Prepared(const Layer<Cell, T>& given, Packing packing, Index threads) : layer(given) {
    for (Index d = 0; d < layer.count(); ++d) directions.emplace_back(layer, d, packing, threads);
  }
  Prepared(const Prepared&) = delete;
};
