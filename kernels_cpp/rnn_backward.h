// A recurrent layer's backward pass, from the gates that the forward pass saved.
//
// Threads first walk the sequences against the forward pass, and keep every row's gradients. Then each takes some
// units, and sums their weights' gradients over the rows in order. One more product gives the input's gradient.
#pragma once

#include <deque>

#include "outer_product.h"
#include "rnn.h"

template <class T> struct BackwardArrays {
  const T* x;
  Carried<const T> initial;
  const T *states, *saved;  // as the forward pass left them
  const T* d_states;
  Carried<const T> d_last;  // may be null
  T* d_x;                   // or null
  Carried<T> d_initial;
  T* gradients;  // like `saved`, and may be that

  auto fields() { return std::tie(x, initial, states, saved, d_states, d_last, d_x, d_initial, gradients); }
};

// The pass of one direction.
template <class Cell, class T> class BackwardPass {
  static constexpr Index ROWS_AT_ONCE = 512;  // whose terms of a weight's gradient are summed in registers
  const Layer<Cell, T>& layer;
  const Sequences& sequences;
  const BackwardArrays<T>& arrays;
  const Index direction, hidden;
  Panels<T> onto_operand[Cell::MOST_STAGES];
  const Buffer<T> zeros;
  const Buffer<Carried<const T>> previous;  // what each row started from

  Index at_saved(Index row) const { return (direction * sequences.rows() + row) * layer.saved_width(); }
  Index at_state(Index row) const { return (row * layer.count() + direction) * hidden; }
  Index at_sequence(Index sequence) const { return (direction * sequences.count + sequence) * hidden; }
  const T* extra_of(Index row) const { return arrays.saved + at_saved(row) + layer.width(); }
  T* gradients_of(Index row) const { return arrays.gradients + at_saved(row); }
  // Where a row of `gradients` has that of a gate's product with the input.
  Index input_column(Index gate) const { return (gate < layer.cell.plain_gates() ? gate : Cell::GATES) * hidden; }

  StepBack<T> step_at(Index row) const {
    const T* peepholes = layer.directions[direction].peepholes;
    return {hidden, peepholes, arrays.saved + at_saved(row), gradients_of(row), previous[row]};
  }

  Carried<const T> carried_into(const Slot& slot) const {
    if (slot.left == 1) return arrays.initial.at(at_sequence(slot.sequence), zeros.data());
    const Index before = layer.descends(direction) ? slot.row + 1 : slot.row - 1;
    return {arrays.states + at_state(before), extra_of(before)};
  }

  // A sequence's gradients as they go back, and that of a second stage's operand.
  struct Running {
    Index row;
    Carried<T> gradient;
    T* d_operand;
  };

  INLINED void cell_back(int stage, const Running running) const {
    const Cell cell = layer.cell;
    const StepBack<T> step = step_at(running.row);
    T *d_state = running.gradient.state, *d_memory = running.gradient.memory;
    if (stage == cell.stages() - 1) {
      const T* arriving = arrays.d_states + at_state(running.row);
      each_part<T>(hidden, [&](auto part) INLINED {
        part.put(d_state, cell.begin_back(step, part, part.of(d_state) + part.of(arriving), d_memory));
      });
    } else if constexpr (Cell::MOST_STAGES > 1) {
      each_part<T>(hidden, [&](auto part) INLINED {
        part.put(d_state, part.of(d_state) + cell.between_back(step, part, part.of(running.d_operand)));
      });
    }
  }

  // Takes each sequence's gradients one row back.
  void step_back(const Running* running, int count, int sharers, bool is_odd) const {
    may_stop(count * layer.width() * hidden / LANES<T>);
    for (int stage = layer.cell.stages(); stage--;) {
      split_rows<T>(count, hidden, sharers, [&](Range own) {
        for (Index i = own.first; i < own.stop; ++i) cell_back(stage, running[i]);
      });
      Line<T> lines[RNN_SLOTS];
      for (int i = 0; i < count; ++i) {
        const T* gradients = gradients_of(running[i].row) + layer.columns_of(stage).first;
        T* d_state = running[i].gradient.state;
        lines[i] = stage ? Line<T>{gradients, nullptr, running[i].d_operand} : Line<T>{gradients, d_state, d_state};
      }
      onto_operand[stage].multiply({lines, count}, sharers, is_odd);
    }
  }

  // Sums `term(row, part)` over some rows, for some units. The sums of later rows are added onto those of the first.
  template <class Term> static void sum_rows(Range rows, Range units, T* totals, Term term) {
    each_part<T>(units.size(), [&](auto part) INLINED {
      part.at += units.first;
      Vector<T> sum = {};
      for (Index row = rows.first; row < rows.stop; ++row) sum += term(row, part);
      part.put(totals, rows.first ? part.of(totals) + sum : sum);
    });
  }

  // Sums a gate's gradients, for some rows and units, into its weights' and biases'.
  void sum_gate(Index gate, Range rows, Range units, const Panels<T>& inputs, const Panels<T>& operands,
                OuterProducts<T>& outer, const Weights<T>& totals) const {
    const Index first = gate * hidden + units.first;
    const auto own_rows = [&](T* total, Index width) { return total ? total + first * width : nullptr; };
    const auto take = [&](Index column) {
      outer.take(gradients_of(rows.first) + column + units.first, layer.saved_width(), rows.size(), units.size());
    };
    may_stop(rows.size() * units.size() * (hidden + layer.inputs) / LANES<T>);
    take(gate * hidden);
    outer.sum(operands, own_rows(totals.w_hh, hidden), own_rows(totals.b_hh, 1), rows.first > 0);
    if (input_column(gate) != gate * hidden) take(input_column(gate));
    outer.sum(inputs, own_rows(totals.w_ih, layer.inputs), own_rows(totals.b_ih, 1), rows.first > 0);
  }

 public:
  BackwardPass(const Layer<Cell, T>& layer, const Sequences& sequences, const BackwardArrays<T>& arrays,
               Index direction, Index threads)
      : layer(layer),
        sequences(sequences),
        arrays(arrays),
        direction(direction),
        hidden(layer.hidden),
        zeros(hidden, 0),
        previous(sequences.rows()) {
    for (int stage = 0; stage < layer.cell.stages(); ++stage)
      onto_operand[stage] = Panels<T>(layer.recurrent_weights(direction, stage), threads);
  }

  void walk(Queue& queue, Index walker, int sharers) const {
    const Index pitch = pitch_for<T>(hidden), size = std::min<Index>(RNN_SLOTS, sequences.count) * pitch;
    const Buffer<T> d_states(size), d_memories(size), d_operands(size);
    const Carried<T> scratch = {d_states.data(), d_memories.data()};
    const auto gradient_of = [&](const Slot& slot) { return scratch.at(slot.scratch_index * pitch); };
    const auto start = [&](const Slot& slot) {
      copy_carried<Cell>(arrays.d_last.at(at_sequence(slot.sequence), zeros.data()), gradient_of(slot), hidden);
    };
    const auto finish = [&](const Slot& slot) {
      copy_carried<Cell>(gradient_of(slot), arrays.d_initial.at(at_sequence(slot.sequence)), hidden);
    };
    bool is_odd = false;
    for (Slots<RNN_SLOTS> slots(queue, walker, !layer.descends(direction)); slots.refill(start, finish);) {
      Running running[RNN_SLOTS];
      for (int s = 0; s < slots.size(); ++s) {
        previous[slots[s].row] = carried_into(slots[s]);
        running[s] = {slots[s].row, gradient_of(slots[s]), &d_operands[s * pitch]};
      }
      step_back(running, slots.size(), sharers, is_odd);
      is_odd = !is_odd;
      slots.advance(1);
    }
  }

  // Writes these units' gradients, in every gate, to `totals`. There must be a row.
  void sum_weights(Range units, const Weights<T>& totals) const {
    const Cell cell = layer.cell;
    const Index chunks = divided_up(sequences.rows(), ROWS_AT_ONCE);
    OuterProducts<T> outer(divided_up(sequences.rows(), chunks));
    Panels<T> inputs, operands;
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      const Range rows = share_of(sequences.rows(), chunk, chunks);
      const auto pack = [&](Panels<T>& factors, Index width, auto row_at) {
        factors.resize(rows.size(), width);
        for (Index row = rows.first; row < rows.stop; ++row) factors.set_row(row - rows.first, row_at(row));
      };
      if (totals.w_ih) pack(inputs, layer.inputs, [&](Index row) { return arrays.x + row * layer.inputs; });
      for (int stage = 0; stage < cell.stages(); ++stage) {
        pack(operands, hidden, [&](Index row) { return stage ? extra_of(row) : previous[row].state; });
        for (Index gate = cell.gates_of(stage).first; gate < cell.gates_of(stage).stop; ++gate)
          for (Index first = units.first; first < units.stop; first += outer.MOST_COLUMNS) {
            const Range few = {first, std::min(first + outer.MOST_COLUMNS, units.stop)};
            sum_gate(gate, rows, few, inputs, operands, outer, totals);
          }
      }
      if constexpr (Cell::HAS_MEMORY)
        for (int peephole = 0; totals.peepholes && peephole < PEEPHOLE_COUNT; ++peephole)
          sum_rows(rows, units, totals.peepholes + peephole * hidden,
                   [&](Index row, auto part) INLINED { return cell.peephole_term(step_at(row), part, peephole); });
    }
  }

  // Writes the input's gradient, or adds to what the first direction wrote.
  void pass_to_input(Index threads) const {
    const Index plain = layer.cell.plain_gates(), inputs = layer.inputs;
    const T* w_ih = layer.directions[direction].w_ih;
    for (const Range gates : {Range{0, plain}, Range{plain, Cell::GATES}}) {
      const Index column = input_column(gates.first), count = gates.size() * hidden;
      if (!count) continue;
      if (!w_ih) {
        T* own = arrays.d_x + direction * layer.width() + gates.first * hidden;
        for (Index row = 0; row < sequences.rows(); ++row)
          std::copy_n(gradients_of(row) + column, count, own + row * inputs);
        continue;
      }
      const auto line_at = [&](Index row) {
        T* d_x = arrays.d_x + row * inputs;
        return Line<T>{gradients_of(row) + column, direction || gates.first ? d_x : nullptr, d_x};
      };
      const auto weights = Matrix<T>::of_rows(w_ih + gates.first * hidden * inputs, count, inputs);
      multiply_once(sequences.rows(), line_at, weights, threads);
    }
  }
};

// `totals` has the weights' gradients of each direction, null where the layer's weights are; or is empty, for none.
// They are left alone if there are no rows.
template <class Cell, class T>
void rnn_backward(Layer<Cell, T> layer, Sequences sequences, BackwardArrays<T> arrays, std::vector<Weights<T>> totals,
                  Index allowed) {
  const Index directions = layer.count(), blocks = divided_up(layer.hidden, LANES<T>);
  const ThreadSplit split = layer.split(sequences, allowed);
  const int threads = layer.threads(sequences, allowed);
  with_threads(threads, [&] {
    std::deque<BackwardPass<Cell, T>> passes;
    for (Index d = 0; d < directions; ++d) passes.emplace_back(layer, sequences, arrays, d, threads);
    walk_directions(sequences, directions, split.walkers,
                    [&](Index d, Queue& queue, Index walker) { passes[d].walk(queue, walker, split.sharers); });
    const int summers = std::min<Index>(threads, directions * blocks);
    share_out(summers, [&](int summer) {
      const Range own = share_of(totals.size() * blocks, summer, summers);
      for (Index d = 0; sequences.rows() && d < Index(totals.size()); ++d) {
        const Index first = (own.first - d * blocks) * LANES<T>, stop = (own.stop - d * blocks) * LANES<T>;
        const Range units = {std::max<Index>(first, 0), std::min(stop, layer.hidden)};
        if (units.size() > 0) passes[d].sum_weights(units, totals[d]);
      }
    });
    for (Index d = 0; arrays.d_x && d < directions; ++d) passes[d].pass_to_input(threads);
  });
}
