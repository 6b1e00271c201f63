// A recurrent layer's forward pass.
#pragma once

#include "rnn_products.h"

template <class Cell, class T> struct ForwardPass {
  const Layer<Cell, T>& layer;
  const std::vector<Products<Cell, T>>& products;
  const T* x;                // [rows][inputs]
  Carried<const T> initial;  // [D][sequences][H] or null
  T* states;                 // [rows][D][H]
  T* saved;                  // [D][rows][saved_width]: each `Step`'s gates and `extra`; or null
  Carried<T> last;           // like `initial`
  bool is_projected;         // whether `saved` already holds the input's products
  int sharers;

  // One time step of some sequences, whose new states go to the given rows.
  void advance(Index direction, const Step<T>* steps, const Index* rows, int count, bool is_odd) const {
    may_stop(count * layer.width() * (layer.hidden + layer.inputs) / LANES<T>);
    const Cell cell = layer.cell;
    for (int stage = 0; stage < cell.stages(); ++stage) {
      products[direction].recur(stage, steps, count, sharers, is_odd);
      split_rows<T>(count, layer.hidden, sharers, [&](Range own) {
        if (stage == 0)
          for (Index i = own.first; i < own.stop; ++i) cell.open_gates(steps[i]);
        if (stage == cell.stages() - 1)
          for (Index i = own.first; i < own.stop; ++i) cell.advance(steps[i], state_of(direction, rows[i]));
      });
    }
  }

  T* state_of(Index direction, Index row) const { return states + (row * layer.count() + direction) * layer.hidden; }

  void walk(Index direction, Queue& queue, Index walker) const {
    const T* peepholes = layer.directions[direction].peepholes;
    const Index hidden = layer.hidden, width = layer.width(), pitch = pitch_for<T>(width);
    const Index all_rows = queue.sequences.rows(), most_active = std::min<Index>(RNN_SLOTS, queue.sequences.count);
    const Buffer<T> recurrent(most_active * pitch), zeros(hidden, 0);
    const Buffer<T> gates(saved ? 0 : std::min<Index>(RNN_SLOTS, all_rows) * pitch), extras(most_active * hidden);
    const Index earlier_sequences = direction * queue.sequences.count;
    const auto at_sequence = [&](const Slot& slot) { return (earlier_sequences + slot.sequence) * hidden; };

    Carried<const T> latest[RNN_SLOTS];
    const auto start = [&](const Slot& slot) {
      latest[slot.scratch_index] = initial.at(at_sequence(slot), zeros.data());
    };
    const auto finish = [&](const Slot& slot) {
      copy_carried<Cell>(latest[slot.scratch_index], last.at(at_sequence(slot)), hidden);
    };
    bool is_odd = false;
    for (Slots<RNN_SLOTS> slots(queue, walker, layer.descends(direction)); slots.refill(start, finish);) {
      // With few active sequences, several steps are projected at once, so that the input weights are still reused.
      const int active = slots.size(), ahead = std::min<Index>(RNN_SLOTS / active, slots.common_steps());
      Index rows[RNN_SLOTS];
      Step<T> steps[RNN_SLOTS];
      for (int t = 0, i = 0; t < ahead; ++t)
        for (int s = 0; s < active; ++s, ++i) {
          rows[i] = slots.row_after(slots[s], t);
          T* own = saved ? saved + (direction * all_rows + rows[i]) * layer.saved_width() : &gates[i * pitch];
          T* extra = saved ? own + width : &extras[slots[s].scratch_index * hidden];
          steps[i] = {hidden, peepholes, own, extra, &recurrent[s * pitch], {}};
        }
      if (!is_projected) products[direction].project(x, rows, steps, ahead * active, sharers);

      for (int first = 0; first < ahead * active; first += active, is_odd = !is_odd) {
        for (int s = 0; s < active; ++s) {
          Carried<const T>& carried = latest[slots[s].scratch_index];
          steps[first + s].previous = carried;
          carried = {state_of(direction, rows[first + s]), steps[first + s].extra};
        }
        advance(direction, steps + first, rows + first, active, is_odd);
      }
      slots.advance(ahead);
    }
  }

  void run(const Sequences& sequences, int walkers) const {
    walk_directions(sequences, layer.count(), walkers, [&](Index d, Queue& queue, Index w) { walk(d, queue, w); });
  }
};

// One call with these weights, which it `packs` or else reads in place.
template <class Cell, class T>
void rnn_forward(Layer<Cell, T> layer, bool packs, Sequences sequences, const T* x, Carried<const T> initial,
                 T* states, T* saved, Carried<T> last, Index allowed) {
  const Index rows = sequences.rows(), each_direction = rows * layer.saved_width();
  const ThreadSplit split = layer.split(sequences, allowed);
  const int threads = layer.threads(sequences, allowed);
  // The products of so few rows take about the memory of the packed input weights, and come in one pass over those.
  const bool projects_all = packs && layer.directions[0].w_ih && rows <= 2 * layer.inputs;
  Buffer<T> unsaved;
  if (projects_all && !saved) {
    unsaved.reserve(layer.count() * each_direction);
    saved = unsaved.data();
  }
  with_threads(threads, [&] {
    const Prepared<Cell, T> prepared(layer, {packs && !projects_all, packs}, threads);
    const auto& products = prepared.directions;
    for (Index d = 0; projects_all && d < layer.count(); ++d)
      products[d].project_all(x, rows, saved + d * each_direction, threads);
    const ForwardPass<Cell, T> pass = {layer, products, x, initial, states, saved, last, projects_all, split.sharers};
    pass.run(sequences, split.walkers);
  });
}

// A model's layer, packed once for any number of calls.
template <class Cell, class T> std::unique_ptr<Prepared<Cell, T>> rnn_pack(Layer<Cell, T> layer, Index threads) {
  return std::make_unique<Prepared<Cell, T>>(layer, Packing{true, true}, threads);
}

// Likewise in 16-bit integers. The layer still points at the weights, which must not change.
template <class Cell>
std::unique_ptr<Prepared<Cell, float>> rnn_quantize(Layer<Cell, float> layer, bool is_bottom, bool vnni,
                                                    Index threads) {
  auto prepared = std::make_unique<Prepared<Cell, float>>(layer, Packing{false, false}, threads);
  prepared->weight_bytes = sizeof(int16_t);
  for (auto& products : prepared->directions)
    products.quantize(is_bottom ? FOR_INPUT : FOR_STATES, vnni, threads);
  return prepared;
}

// A model's layers. `initial` and `last` hold one layer after the other, and `states` gets the top layer's.
template <class Cell, class T>
void rnn_run_packed(std::vector<const Prepared<Cell, T>*> stack, Sequences sequences, const T* x,
                    Carried<const T> initial, T* states, Carried<T> last, Index allowed) {
  const Index layers = stack.size(), features = stack[0]->layer.count() * stack[0]->layer.hidden;
  const Buffer<T> other_states(layers > 1 ? sequences.rows() * features : 0);
  for (Index number = 0; number < layers; ++number) {
    const auto& [layer, products, weight_bytes] = *stack[number];
    const ThreadSplit split = layer.split(sequences, allowed, weight_bytes);
    const Index own = number * sequences.count * features;
    T* output = (layers - number) % 2 ? states : other_states.data();
    const ForwardPass<Cell, T> pass = {
        layer, products, x, initial.at(own), output, nullptr, last.at(own), false, split.sharers};
    pass.run(sequences, split.walkers);
    x = output;
  }
}
