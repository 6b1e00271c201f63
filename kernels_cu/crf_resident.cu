// A whole sweep of up to 128 tags in one launch, backtrace included, with the transitions in registers.
//
// A team of TEAM threads walks one sequence; small teams share a warp, which is then the whole block. Each tag has
// one thread, or two that take turns at chunks of the tags before it. Running scores pass through shared memory, with
// one barrier per step. Back-pointers go to global memory, and the backtrace reloads them a window of rows at a time.
//
// Macros: TAGS (a multiple of 4, at least `tags`), TEAM (below 32, a power of two; else 2 * TAGS), THREADS (a
// team, or a warp at least), and those of crf_sweep.cuh.
#include "crf_sweep.cuh"

constexpr int TEAMS = THREADS / TEAM;
constexpr int RESIDENT_BLOCKS = SAME<Score, float> ? 512 / THREADS : 1;  // other blocks hide a short sequence's loads
constexpr int PARTS = TEAM / TAGS;
constexpr int CHUNK = TAGS % 8 ? 4 : 8, CHUNKS = TAGS / PARTS / CHUNK;
constexpr int AHEAD = BEST_PATH && TAGS <= 64 ? 4 : 1;  // steps in a round: one short step cannot hide a load
constexpr int WINDOW = 64;                              // rows

using Chunk = Scores<CHUNK>;
using Word = Pack<unsigned, 4>;
constexpr int WINDOW_WORDS = WINDOW * TAGS / sizeof(Word) + 1;
using Window = Word[WINDOW_WORDS];

// The fold of `before + column` over all tags. `before` starts at this thread's first chunk.
template <class Kind> __device__ inline Kind fold_column(const Chunk* before, const Chunk (&column)[CHUNKS], int part) {
  Kind fold = Kind::none();
#pragma unroll
  for (int c = 0; c < CHUNKS; ++c) absorb_transitions(fold, Chunk(before[c * PARTS]), column[c], c * PARTS * CHUNK);
  if constexpr (SAME<Kind, Best>) fold.from += part * CHUNK;
  return across_lanes(fold, PARTS);
}

// Counts no further than this round and the next.
__device__ inline int steps_left(Index length, Index step) {
  const Index left = min(length - step, Index(2 * AHEAD));
  return TEAMS == 1 ? left : max(left, Index(0));  // a team may have ended long before the others in its warp
}

// Follows the back-pointers from tag `at` of the last row, or writes -1 throughout if that is `at`.
__device__ inline void trace_back(const Pointer* pointers, int tags, Span span, Index longest, int at, Window& window,
                                  int* paths) {
  const int member = threadIdx.x % TEAM;
  for (Index step = (longest + WINDOW - 1) / WINDOW * WINDOW - WINDOW; step >= 0; step -= WINDOW) {
    const int rows = max(min(span.length - step, Index(WINDOW)), Index(0));
    const Index first = (span.first + step) * tags;
    const int lead = first % sizeof(Word), words = rows ? (lead + rows * tags + sizeof(Word) - 1) / sizeof(Word) : 0;
    const Word* const source = reinterpret_cast<const Word*>(pointers + first - lead);
#pragma unroll
    for (int w = 0; w < WINDOW_WORDS; w += TEAM)
      if (w + member < words) window[w + member] = source[w + member];
    __syncthreads();
    const Pointer* came_from = reinterpret_cast<const Pointer*>(window) + lead;
    int* const path = paths + span.first + step;
    if (at < 0) {
      for (int row = member; row < rows; row += TEAM) path[row] = -1;
    } else if (member == 0) {
      for (int row = rows - 1; row >= 0; --row) path[row] = at, at = came_from[row * tags + at];
    }
    __syncthreads();
  }
}

// `emissions` is not __restrict__, or the compiler could put off its loads beyond a barrier.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
crf_resident(const Emission* emissions, const Index* __restrict__ worklist, Index sequences, Index tags,
             const Score* __restrict__ transitions, const Score* __restrict__ start, const Score* __restrict__ end,
             Result* scores, int* paths, Pointer* pointers, Score* messages, Score* shifts, Index reversed) {
  __shared__ Scores<TEAM / PARTS> running[2][TEAMS];
  __shared__ Window windows[TEAMS];
  const ChainBatch batch{emissions, worklist, sequences, int(tags), transitions, start, end, !BEST_PATH && reversed};
  const Trail trail{pointers, messages, shifts, batch.tags, batch.reversed};
  const int team = threadIdx.x / TEAM, member = threadIdx.x % TEAM, slot = member / PARTS, part = member % PARTS;
  const int tag = min(slot, batch.tags - 1);  // spare threads shadow the last tag, and publish -inf
  const bool owner = slot == tag && part == 0;

  const Score entry = batch.entry(tag), exit = batch.exit(tag);
  const Chunk stay[CHUNKS] = {};
  Chunk column[CHUNKS];
  int chain_undefined = undefined(entry) || undefined(exit);
#pragma unroll
  for (int i = 0; i < CHUNKS * CHUNK; ++i) {
    const int from = (i / CHUNK * PARTS + part) * CHUNK + i % CHUNK;
    const Score score = column[i / CHUNK].at[i % CHUNK] = batch.transition<int>(min(from, batch.tags - 1), tag);
    chain_undefined |= undefined(score);
  }
  chain_undefined = __syncthreads_or(chain_undefined);

  // The two buffers alternate, so that nobody overwrites what a slower thread still reads.
  int turn = 0;
  const auto published = [&] { return reinterpret_cast<const Chunk*>(&running[turn][team]) + part; };
  const auto write = [&](Score score) {
    turn ^= 1;
    if (part == 0) running[turn][team].at[slot] = owner ? score : forbidden();
  };
  const auto publish = [&](Score score) {
    write(score);
    __syncthreads();
  };

  for (Index position = Index(blockIdx.x) * TEAMS; position < sequences; position += Index(gridDim.x) * TEAMS) {
    const Span span = batch.span(position + team);
    const Index longest = TEAMS == 1 ? span.length : batch.span(position).length;
    const int stride = batch.direction() * batch.tags;
    const Emission* next = emissions + batch.origin(span) * tags + tag;
    const Score first = span.length ? widened(*next) : 0;

    // Each round loads the emissions of the next. Past the sequence's end, the previous values are kept.
    Emission ahead[AHEAD] = {};
    const auto load_ahead = [&](int rows_left) {
#pragma unroll
      for (int k = 0; k < AHEAD; ++k)
        if (next += stride; k < rows_left) ahead[k] = *next;
    };
    load_ahead(steps_left(span.length, 1));

    // A bool would take a predicate register, and the fold needs all of those.
    int is_undefined = chain_undefined || undefined(first);
    Score mine = 0;
    Rebasing rebasing;
    Index row = batch.origin(span), node = trail.node(row, tag);
    const auto reach = [&](Score arrived, int from, Score emitted, bool walking) {
      if (walking) mine = arrived + emitted;
      if (walking && owner) trail.note(node, arrived, from);
      write(mine);
      if (!BEST_PATH) __syncthreads();
      else if (!__syncthreads_or(walking & rebasing.suspects(mine, tag))) return;  // && would delay the loads
      // Viterbi seldom comes here, so a large team prefers little code to a short wait.
      const auto score_at = [&](int other) { return running[turn][team].at[other]; };
      const Top top =
          BEST_PATH && TAGS > 64 ? fold_row<Top>(TAGS, score_at) : fold_column<Top>(published(), stay, part);
      if (walking) {
        const Score shift = rebasing.shift_for(top);
        mine = arrived + (emitted - shift);
        if (member == 0) trail.note_shift(row, shift);
      }
      publish(mine);
    };
    reach(entry, 0, first, span.length);

    for (Index step = 1; step < longest; step += AHEAD) {
      const int block_left = steps_left(longest, step), left = steps_left(span.length, step);
      Score emitted[AHEAD];
#pragma unroll
      for (int k = 0; k < AHEAD; ++k) {
        emitted[k] = widened(ahead[k]);
        is_undefined |= undefined(emitted[k]);
      }
      load_ahead(left - AHEAD);
#pragma unroll
      for (int k = 0; k < AHEAD; ++k) {
        if (k > 0 && k >= block_left) break;
        row += batch.direction();
        node += batch.direction() * trail.pitch();
        const Fold incoming = fold_column<Fold>(published(), column, part);
        reach(incoming.value(), source_of(incoming), emitted[k], TEAMS == 1 || k < left);
      }
    }

    // An infinite score wins either fold, which is how one thread's NaN reaches the result.
    publish(is_undefined || undefined(mine) ? infinity<Score>() : mine + exit);
    const Fold last = fold_column<Fold>(published(), stay, part);
    const double score = score_of(batch, span, rebasing.total, last.value());
    if (member == 0 && span.sequence >= 0 && scores) scores[span.sequence] = score;
    const int last_tag = has_path(score, last.value()) ? source_of(last) : -1;
    if (BEST_PATH) trace_back(pointers, batch.tags, span, longest, last_tag, windows[team], paths);
  }
}
