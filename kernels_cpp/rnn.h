// What the time loops and every cell share. The loops take their cell as a template argument, and know no other.
//
// A cell has GATES gates and one or two stages: the products with the recurrent weights that a row needs. The first
// multiplies the previous state, and the second an operand that the cell makes. Beside the state, a cell may carry a
// memory of its own from row to row. Its functions take one row:
//
//   forward:   product, open_gates, [product,] advance
//   backward:  begin_back, [transposed product, between_back,] transposed product
#pragma once

#include <vector>

#include "functions.h"
#include "product.h"
#include "slots.h"

constexpr int RNN_SLOTS = 24;  // also the rows that are projected at once
constexpr int PEEPHOLE_COUNT = 3;

// The activation that a cell may choose: tanh or relu.
template <class V> INLINED inline V activate(bool relu, V x) { return relu ? larger(V{}, x) : hyperbolic_tangent(x); }

// The derivative, from what `activate` returned.
template <class V> INLINED inline V slope_at(bool relu, V activated) {
  return relu ? (activated > 0 ? V{} + 1 : V{}) : 1 - activated * activated;
}

// What goes from row to row, or the gradients of that. The memory is null unless the cell HAS_MEMORY.
template <class T> struct Carried {
  T *state, *memory;

  auto fields() { return std::tie(state, memory); }
  // Of arrays that may be null, for which `absent` then stands.
  Carried at(Index offset, T* absent = nullptr) const {
    return {state ? state + offset : absent, memory ? memory + offset : absent};
  }
};

template <class Cell, class From, class T> void copy_carried(Carried<From> from, Carried<T> to, Index hidden) {
  std::copy_n(from.state, hidden, to.state);
  if (Cell::HAS_MEMORY) std::copy_n(from.memory, hidden, to.memory);
}

// One row of one direction, going forward.
template <class T> struct Step {
  Index hidden;
  const T* peepholes;         // [PEEPHOLE_COUNT][H] or null
  T* gates;                   // [GATES][H]: the input's products with their bias, which the cell turns into its gates
  T* extra;                   // [H]: the memory, a second stage's operand, or what else the backward pass needs
  T* recurrent;               // [GATES][H]: the recurrent products with their bias
  Carried<const T> previous;  // [H] each

  T* gate(int number) const { return gates + number * hidden; }
  T* of_state(int number) const { return recurrent + number * hidden; }

  // For a gate that only adds its two products.
  template <class P> INLINED Vector<T> sum(P part, int number) const {
    return part.of(gate(number)) + part.of(of_state(number));
  }
};

// One row of one direction, going backward. `gradients` may be `gates`, so a cell reads a gate before it writes there.
template <class T> struct StepBack {
  Index hidden;
  const T* peepholes;
  const T* gates;  // [GATES + 1][H]: a `Step`'s gates, then its `extra`
  T* gradients;    // of the recurrent products; then of the input's product, for a gate that does more than add the two
  Carried<const T> previous;

  const T* gate(int number) const { return gates + number * hidden; }
  T* gradient(int number) const { return gradients + number * hidden; }
};

// One direction's, in PyTorch's layout. All but `w_hh` may be null.
template <class T> struct Weights {
  T *w_ih, *w_hh, *b_ih, *b_hh, *peepholes;

  auto fields() { return std::tie(w_ih, w_hh, b_ih, b_hh, peepholes); }
};

template <class Cell, class T> struct Layer {
  Cell cell;
  std::vector<Weights<const T>> directions;
  Index inputs;  // the columns of x: with no `w_ih`, the projections of every direction
  Index hidden;
  bool reverse;  // of direction 0

  auto fields() { return std::tie(cell, directions, inputs, hidden, reverse); }
  Index count() const { return directions.size(); }
  Index width() const { return Cell::GATES * hidden; }
  Index saved_width() const { return width() + hidden; }
  bool descends(Index direction) const { return reverse != bool(direction); }
  Range columns_of(int stage) const {
    const Range gates = cell.gates_of(stage);
    return {gates.first * hidden, gates.stop * hidden};
  }

  // How the time loop uses threads.
  ThreadSplit split(const Sequences& sequences, Index allowed, Index weight_bytes = sizeof(T)) const {
    return {sequences.count * count(), sequences.rows() * count(), width() * hidden * weight_bytes, allowed};
  }

  // How many threads any part of a pass may use.
  int threads(const Sequences& sequences, Index allowed) const {
    const ThreadSplit of_loop = split(sequences, allowed);
    const double vector_products = double(sequences.rows()) * count() * width() * (hidden + inputs) / LANES<T>;
    return std::max({of_loop.walkers, of_loop.sharers, threads_for(vector_products / 2, allowed)});
  }

  Matrix<T> input_weights(Index d) const { return Matrix<T>::of_rows(directions[d].w_ih, width(), inputs); }
  Matrix<T> recurrent_weights(Index d, int stage) const {
    const Range rows = columns_of(stage);
    return Matrix<T>::of_rows(directions[d].w_hh + rows.first * hidden, rows.size(), hidden);
  }
};

// How many sequences each of a direction's walkers is dealt before it draws. Those of like lengths end together, and
// the first walker to draw would fill all its slots with the last few. So they are all dealt, unless they are many.
inline Index dealt_to_each(const Sequences& sequences, Index walkers) {
  constexpr Index MOST_DEALT = 8 * RNN_SLOTS;
  if (walkers < 2 || !sequences.order || sequences.count > walkers * MOST_DEALT) return RNN_SLOTS;
  const Index longest = sequences.rows_of(sequences.order[0]).size();
  const Index shortest = sequences.rows_of(sequences.order[sequences.count - 1]).size();
  return 4 * shortest >= 3 * longest ? divided_up(sequences.count, walkers) : RNN_SLOTS;
}

// Calls `walk(direction, queue, walker)` until all is done. A thread takes one direction of some sequences, and then
// helps with the other.
template <class Walk> void walk_directions(const Sequences& sequences, Index directions, int walkers, Walk walk) {
  // Thread w begins with direction w % D, as walker w / D of that direction's queue.
  const Index dealt = walkers % directions ? RNN_SLOTS : dealt_to_each(sequences, walkers / directions);
  Queue queues[] = {{sequences, divided_up(walkers, directions), dealt}, {sequences, walkers / 2, dealt}};
  share_out(walkers, [&](int walker) {
    for (Index turn = 0; turn < directions; ++turn) {
      const Index d = (walker + turn) % directions;
      walk(d, queues[d], turn ? Slots<RNN_SLOTS>::NO_WALKER : walker / directions);
    }
  });
}

// Calls `work(rows)` for ranges of a time step's rows, on as many of the sharers as the cell's arithmetic is worth.
template <class T, class Work> INLINED inline void split_rows(int count, Index hidden, int sharers, Work work) {
  constexpr Index PRODUCTS_A_VECTOR = 64;  // about what a cell costs
  split_step(count, count * hidden / LANES<T> * PRODUCTS_A_VECTOR, sharers, work);
}
