// A whole sweep of any number of tags in one cooperative launch, backtrace included.
//
// The grid takes `wave` sequences at a time, longest first. A step is then like a matrix product, (sequences, tags)
// by (tags, tags), and ends in a barrier of the whole grid. The blocks divide its tiles: wide ones, which use
// each transition for 16 sequences, or thin ones, which spread a few sequences over many blocks. In a tile, a lane has
// a column or two, and the warps take turns at the tags before them. One warp starts and finishes each sequence.
//
// `pitch` is `tags` rounded up to 64. `scratch` is (pitch + 2 * wave, pitch), and `state` is 4 + 5 * wave zeros.
//
// Macros: THREADS, THIN (the sequences in a thin tile), and those of crf_sweep.cuh.
#include "crf_sweep.cuh"

constexpr int WARPS = THREADS / WARP, CHUNK = 8;
constexpr int WIDE = SAME<Score, float> ? 16 : THIN;  // sequences; doubles would not fit in the registers

using Chunk = Scores<CHUNK>;
using Quad = Scores<4>;

struct Slot {
  Index origin, length;
  Rebasing rebasing;  // its total is NaN once an emission is undefined
};
static_assert(sizeof(Slot) <= 5 * sizeof(Index));

struct Sweep {
  ChainBatch batch;
  Trail trail;
  int pitch, wave;
  Chunk* chunks;   // (pitch / CHUNK, pitch): a chunk of the transitions into each tag
  Score* running;  // (2, wave, pitch), padded with -inf. The sums' emissions are only added when a row is rebased
  Slot* slots;
  unsigned long long* suspected;  // (2): the last even and odd step at which some row may have been due for a rebase

  __device__ Score* scores_at(Index step, int slot) const { return running + (step % 2 * wave + slot) * pitch; }
  __device__ Index row_at(Index step, int slot) const { return slots[slot].origin + step * batch.direction(); }
  __device__ const Chunk& chunk_into(int tag, int from) const { return chunks[Index(from / CHUNK) * pitch + tag]; }
};

struct SharedTile {
  Quad before[WARPS][WARP];
  Fold partial[WARPS][WIDE][WARP];
};

// Lays the transitions out in chunks. True if this thread met an undefined score.
__device__ inline bool arrange_transitions(const Sweep& sweep) {
  const ChainBatch& batch = sweep.batch;
  bool is_undefined = false;
  for (Index i = thread_in_grid(); i < Index(sweep.pitch / CHUNK) * sweep.pitch; i += gridDim.x * blockDim.x) {
    const int first = i / sweep.pitch * CHUNK, to = min(int(i % sweep.pitch), batch.tags - 1);
    Chunk chunk;
#pragma unroll
    for (int k = 0; k < CHUNK; ++k)
      is_undefined |= undefined(chunk.at[k] = batch.transition(min(first + k, batch.tags - 1), to));
    sweep.chunks[i] = chunk;
    if (first == 0) is_undefined |= undefined(batch.entry(to)) || undefined(batch.exit(to));
  }
  return is_undefined;
}

// Adds a row's emissions to what `arrived` at each tag, and rebases it if that is due.
template <class Arrived> __device__ inline void reach(const Sweep& sweep, Index step, int slot, Arrived arrived) {
  const ChainBatch& batch = sweep.batch;
  const Index row = sweep.row_at(step, slot);
  Rebasing rebasing = sweep.slots[slot].rebasing;
  const Top top = fold_row<Top>(batch.tags, [&](int tag) { return arrived(tag) + batch.emission(row, tag); });
  const Score shift = rebasing.shift_for(top);
  for (int tag = threadIdx.x % WARP; tag < batch.tags; tag += WARP)
    sweep.scores_at(step, slot)[tag] = arrived(tag) + (batch.emission(row, tag) - shift);
  __syncwarp();
  if (threadIdx.x % WARP) return;
  sweep.slots[slot].rebasing = rebasing;
  sweep.trail.note_shift(row, shift);
}

__device__ inline void begin(const Sweep& sweep, int slot, Span span) {
  const ChainBatch& batch = sweep.batch;
  const Index row = batch.origin(span);
  bool is_undefined = false;
  for (int tag = threadIdx.x % WARP; tag < sweep.pitch && span.length; tag += WARP) {
    sweep.scores_at(0, slot)[tag] = forbidden();
    if (tag >= batch.tags) continue;
    is_undefined |= undefined(batch.emission(row, tag));
    sweep.trail.note(sweep.trail.node(row, tag), batch.entry(tag), 0);
  }
  is_undefined = __any_sync(ALL_LANES, is_undefined);
  if (threadIdx.x % WARP == 0) sweep.slots[slot] = {row, span.length, {is_undefined ? not_a_number<double>() : 0}};
  __syncwarp();
  if (span.length) reach(sweep, 0, slot, [&](int tag) { return batch.entry(tag); });
}

// Viterbi has added the emissions already, so it follows the back-pointers to find what arrived.
__device__ inline void rebase(const Sweep& sweep, Index step, int slot) {
  reach(sweep, step, slot, [&](int tag) {
    if (!BEST_PATH) return sweep.scores_at(step, slot)[tag];
    const int from = sweep.trail.pointers[sweep.trail.node(sweep.row_at(step, slot), tag)];
    return sweep.scores_at(step - 1, slot)[from] + sweep.batch.transition(from, tag);
  });
}

// One step of slots `first_slot...` into tags `first_tag...`. Slots from `walking` on have ended.
template <int SLOTS, int COLUMNS>
__device__ inline void advance_tile(const Sweep& sweep, SharedTile& shared, Index step, int walking, int first_slot,
                                    int first_tag) {
  constexpr int DEPTH = WARP / 2 / SLOTS;  // chunks in a warp's turn: its lanes bring half a chunk of scores each
  constexpr int OWNED = (SLOTS + WARPS - 1) / WARPS;
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, tags = sweep.batch.tags;
  const Score* const source = sweep.scores_at(step - 1, min(first_slot + lane / (2 * DEPTH), walking - 1));

  Quad next_before = {};
  Chunk next_chunks[DEPTH][COLUMNS] = {};
  const auto fetch = [&](int from) {
    if (from >= tags) return;
    next_before = reinterpret_cast<const Quad*>(source + from)[lane % (2 * DEPTH)];
#pragma unroll
    for (int i = 0; i < DEPTH * COLUMNS; ++i) {
      const int d = i / COLUMNS, c = i % COLUMNS;
      next_chunks[d][c] = sweep.chunk_into(first_tag + c * WARP + lane, from + d * CHUNK);
    }
  };
  fetch(warp * DEPTH * CHUNK);

  Index rows[OWNED];
  Emission emitted[OWNED][COLUMNS];
#pragma unroll
  for (int r = 0; r < OWNED; ++r) {
    rows[r] = sweep.row_at(step, min(first_slot + r * WARPS + warp, walking - 1));
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c)
      emitted[r][c] = sweep.batch.emissions[rows[r] * tags + min(first_tag + c * WARP + lane, tags - 1)];
  }

  Fold folds[SLOTS][COLUMNS];
#pragma unroll
  for (int i = 0; i < SLOTS * COLUMNS; ++i) folds[i / COLUMNS][i % COLUMNS] = Fold::none();
  for (int from = warp * DEPTH * CHUNK; from < tags; from += WARPS * DEPTH * CHUNK) {
    Chunk chunks[DEPTH][COLUMNS];
#pragma unroll
    for (int i = 0; i < DEPTH * COLUMNS; ++i) chunks[i / COLUMNS][i % COLUMNS] = next_chunks[i / COLUMNS][i % COLUMNS];
    shared.before[warp][lane] = next_before;
    __syncwarp();
    fetch(from + WARPS * DEPTH * CHUNK);
#pragma unroll
    for (int i = 0; i < SLOTS * DEPTH; ++i) {
      const Chunk before = reinterpret_cast<const Chunk*>(shared.before[warp])[i];
#pragma unroll
      for (int c = 0; c < COLUMNS; ++c)
        absorb_transitions<false>(folds[i / DEPTH][c], before, chunks[i % DEPTH][c], from + i % DEPTH * CHUNK);
    }
    __syncwarp();
  }

  // Each warp gathers all the warps' folds for its own slots.
  Fold merged[OWNED][COLUMNS];
#pragma unroll
  for (int c = 0; c < COLUMNS; ++c) {
#pragma unroll
    for (int s = 0; s < SLOTS; ++s) shared.partial[warp][s][lane] = folds[s][c];
    __syncthreads();
#pragma unroll
    for (int r = 0; r < OWNED; ++r) {
      const int s = (r * WARPS + warp) % SLOTS;
      merged[r][c] = shared.partial[0][s][lane];
#pragma unroll
      for (int other = 1; other < WARPS; ++other) merged[r][c].merge(shared.partial[other][s][lane]);
    }
    __syncthreads();
  }
  if (warp >= SLOTS) return;

  // So far only the best chunk is known. All of these loads come before any store, so that they overlap.
  Best exact[OWNED][COLUMNS];
#pragma unroll
  for (int i = 0; i < OWNED * COLUMNS; ++i) {
    const int r = i / COLUMNS, c = i % COLUMNS, from = source_of(merged[r][c]);
    const Score* const before = sweep.scores_at(step - 1, min(first_slot + r * WARPS + warp, walking - 1)) + from;
    exact[r][c] = Best::none();
    if (BEST_PATH)
      absorb_transitions(exact[r][c], Chunk(*reinterpret_cast<const Chunk*>(before)),
                         Chunk(sweep.chunk_into(first_tag + c * WARP + lane, from)), from);
  }
#pragma unroll
  for (int i = 0; i < OWNED * COLUMNS; ++i) {
    const int r = i / COLUMNS, c = i % COLUMNS, slot = first_slot + r * WARPS + warp, tag = first_tag + c * WARP + lane;
    if (slot >= walking) continue;
    const Score arrived = merged[r][c].value(), emission = widened(emitted[r][c]);
    const Score score = tag >= tags ? forbidden() : BEST_PATH ? arrived + emission : arrived;
    Rebasing& rebasing = sweep.slots[slot].rebasing;
    if (BEST_PATH && rebasing.suspects(score, tag)) sweep.suspected[step % 2] = step;
    sweep.scores_at(step, slot)[tag] = score;
    if (tag < tags) sweep.trail.note(sweep.trail.node(rows[r], tag), arrived, exact[r][c].from);
    if (undefined(emission)) rebasing.total = not_a_number<double>();
  }
}

template <int SLOTS, int COLUMNS> __device__ inline int tile_count(const Sweep& sweep, int walking) {
  return (walking + SLOTS - 1) / SLOTS * (sweep.pitch / (COLUMNS * WARP));
}

template <int SLOTS, int COLUMNS>
__device__ inline void advance(const Sweep& sweep, SharedTile& shared, Index step, int walking) {
  const int across = sweep.pitch / (COLUMNS * WARP);
  for (int tile = blockIdx.x; tile < tile_count<SLOTS, COLUMNS>(sweep, walking); tile += gridDim.x)
    advance_tile<SLOTS, COLUMNS>(sweep, shared, step, walking, tile / across * SLOTS, tile % across * COLUMNS * WARP);
}

__device__ inline void finish(const Sweep& sweep, int slot, Span span, bool is_undefined, Result* scores, int* paths) {
  const ChainBatch& batch = sweep.batch;
  const int lane = threadIdx.x % WARP;
  if (!span.length) {
    if (lane == 0) scores[span.sequence] = 0;
    return;
  }
  const Score* const running = sweep.scores_at(span.length - 1, slot);
  const Fold last = fold_row<Fold>(batch.tags, [&](int tag) { return running[tag] + batch.exit(tag); });
  const Score rest = is_undefined ? infinity<Score>() : last.value();
  const double score = score_of(batch, span, sweep.slots[slot].rebasing.total, rest);
  if (lane == 0) scores[span.sequence] = score;
  if (!BEST_PATH) return;
  if (!has_path(score, rest)) {
    for (Index step = lane; step < span.length; step += WARP) paths[span.first + step] = -1;
  } else if (lane == 0) {
    // Rows of back-pointers are too wide to fetch ahead, and this load costs little next to the step that wrote it.
    int at = source_of(last);
    for (Index row = span.first + span.length - 1; row >= span.first; --row)
      paths[row] = at, at = sweep.trail.pointers[row * batch.tags + at];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
crf_tiled(const Emission* __restrict__ emissions, const Index* __restrict__ worklist, Index sequences, Index tags,
          const Score* __restrict__ transitions, const Score* __restrict__ start, const Score* __restrict__ end,
          Result* scores, int* paths, Pointer* pointers, Score* messages, Score* shifts, Index reversed, Index wave,
          Index pitch, Score* scratch, unsigned long long* state) {
  __shared__ SharedTile shared;
  const ChainBatch batch{emissions, worklist, sequences, int(tags), transitions, start, end, !BEST_PATH && reversed};
  const Sweep sweep{batch, {pointers, messages, shifts, batch.tags, batch.reversed}, int(pitch), int(wave),
                    reinterpret_cast<Chunk*>(scratch), scratch + pitch * pitch, reinterpret_cast<Slot*>(state + 4),
                    state + 2};
  TeamBarrier grid{state, gridDim.x};
  unsigned long long& chain_undefined = state[1];
  const int own_slot = threadIdx.x / WARP * gridDim.x + blockIdx.x, warps = gridDim.x * WARPS;

  if (arrange_transitions(sweep)) chain_undefined = 1;
  for (Index position = 0; position < sequences; position += wave) {
    const int count = min(wave, sequences - position);
    for (int slot = own_slot; slot < count; slot += warps) begin(sweep, slot, batch.span(position + slot));
    grid.sync();
    int walking = count;
    for (Index step = 1;; ++step) {
      const auto ended = [&](int slot) { return slot >= 0 && sweep.slots[slot].length <= step; };
      while (ended(walking - 1)) walking -= __syncthreads_count(ended(walking - 1 - int(threadIdx.x)));
      if (!walking) break;
      const bool use_wide =
          WIDE > THIN && walking > WIDE / 2 && 2 * tile_count<WIDE, 2>(sweep, walking) > int(gridDim.x);
      if (use_wide) advance<WIDE, 2>(sweep, shared, step, walking);
      else advance<THIN, 1>(sweep, shared, step, walking);
      grid.sync();
      if (BEST_PATH && sweep.suspected[step % 2] != step) continue;
      for (int slot = own_slot; slot < walking; slot += warps) rebase(sweep, step, slot);
      grid.sync();
    }
    for (int slot = own_slot; slot < count && scores; slot += warps)
      finish(sweep, slot, batch.span(position + slot), chain_undefined, scores, paths);
    if (position + wave < sequences) grid.sync();
  }
}
