// Reduces each sequence, and copies a state from each piece to its items. segment_walk.cuh says how threads divide
// the work, and lists the macros.
#include "segment_walk.cuh"

// Leaves each piece's state in `states`. Where that is null, pieces are whole sequences and `out` gets their results.
template <bool ROWS, class P, class Item>
__device__ void reduce_piece(P part, const Item* items, const Index* offsets, Outs* out, States* states) {
  States total = no_states();
  for_items(part, items, [&](Index item, Item value, bool real) {
    if (real) total = joined(total, states_of<ROWS>(value, item));
  });
  if constexpr (P::together) {
    for (int gap = WARP / 2; gap >= part.across; gap /= 2)
      total = joined(total, from_lane(total, threadIdx.x % WARP ^ gap));
  }
  if (part.team || !part.has_column()) return;
  if (states) {
    states[part.place(part.piece)] = total;
  } else {
    const Index begin = ROWS ? part.begin : offsets[part.piece], end = ROWS ? part.end : offsets[part.piece + 1];
    out[part.place(part.piece)] = each_feature<Out>([&](int f) { return Out(Op::result(total.at[f], begin, end)); });
  }
}

extern "C" __global__ void reduce_rows(const Ins* rows, const Index* offsets, Outs* out, States* states, LAYOUT) {
  WALK([=](auto part) { reduce_piece<true>(part, rows, offsets, out, states); });
}

extern "C" __global__ void reduce_states(const States* below, const Index* offsets, Outs* out, States* states, LAYOUT) {
  WALK([=](auto part) { reduce_piece<false>(part, below, offsets, out, states); });
}

template <class P> __device__ void spread_piece(P part, const States* states, States* below) {
  if (!part.has_column()) return;
  const States state = states[part.place(part.piece)];
  for (Index item = part.begin + part.team; item < part.end; item += part.teams) below[part.place(item)] = state;
}

extern "C" __global__ void spread_states(const States* states, States* below, LAYOUT) {
  WALK([=](auto part) { spread_piece(part, states, below); });
}
