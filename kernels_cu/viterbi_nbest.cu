// The n best paths of each sequence, backtraces included, in one launch.
//
// A block walks one sequence at a time. Each tag keeps a sorted list of its n best scores; entry `tag * n + rank` is a
// state. A warp makes one tag's next list by merging the lists before it: its lanes divide those lists, and compare
// their heads once for each entry. `lists` is (blocks, 2, tags * n), and `pointers` is (rows, tags * n).
//
// Macros: POINTER (holds a state), MOST_THREADS (of a block), and those of crf.cuh.
#include "crf.cuh"

using Pointer = POINTER;

// Calls `take(rank, best)`, in every lane, for the n best of `before[state] + transition(state / n)`.
template <class Transition, class Take>
__device__ inline void merge_lists(const Score* before, int tags, int n, Transition transition, Take take) {
  // The best in this lane's lists that ranks behind `last`, when `taken` entries in all have gone.
  const auto next_after = [&](Best last, int taken) {
    Best next = Best::none();
    for (int from = threadIdx.x % WARP; from < tags; from += WARP) {
      const Score added = transition(from);
      int low = from * n, high = low + taken;
      while (low < high) {
        const int middle = (low + high) / 2;
        const Score score = before[middle] + added;
        if (score > last.top || (score == last.top && middle <= last.from)) low = middle + 1;
        else high = middle;
      }
      next.merge({before[low] + added, low});
    }
    return next;
  };
  Best head = next_after(Best::none(), 0);
  for (int rank = 0; rank < n; ++rank) {
    const Best best = across_lanes(head);
    take(rank, best);
    if (best.from == head.from && rank + 1 < n) head = next_after(best, rank + 1);
  }
}

// Unless told that one block is enough, the compiler spills registers to fit a second.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
viterbi_nbest(const Emission* __restrict__ emissions, const Index* __restrict__ worklist, Index sequences, Index tags,
              const Score* __restrict__ transitions, const Score* __restrict__ start, const Score* __restrict__ end,
              Index paths_each, Score* scores, int* paths, Pointer* pointers, Score* lists) {
  const ChainBatch batch{emissions, worklist, sequences, int(tags), transitions, start, end, false};
  const int n = paths_each, states = tags * n, lane = threadIdx.x % WARP;
  Score *before = lists + Index(blockIdx.x) * 2 * states, *after = before + states;
  const auto publish = [&] {
    __syncthreads();
    Score* const old = before;
    before = after, after = old;
  };

  bool chain_undefined = false;
  for (Index i = threadIdx.x; i < tags * tags; i += blockDim.x) chain_undefined |= undefined(transitions[i]);
  for (int tag = threadIdx.x; tag < tags; tag += blockDim.x)
    chain_undefined |= undefined(batch.entry(tag)) || undefined(batch.exit(tag));

  for (Index position = blockIdx.x; position < sequences; position += gridDim.x) {
    const Span span = batch.span(position);
    Score* const results = scores + span.sequence * n;
    if (!span.length) {
      for (int rank = threadIdx.x; rank < n; rank += blockDim.x) results[rank] = rank ? forbidden() : 0;
      continue;
    }
    bool is_undefined = chain_undefined;
    Rebasing rebasing;
    // Adds a row's emissions to what has arrived, in `after`, and rebases it if that is due.
    const auto reach = [&](Index row) {
      publish();
      const auto best_of = [&](int tag) { return before[tag * n] + batch.emission(row, tag); };
      const Score shift = rebasing.shift_for(fold_row<Best>(tags, best_of));
      for (int state = threadIdx.x; state < states; state += blockDim.x) {
        const Score emitted = batch.emission(row, state / n);
        is_undefined |= undefined(emitted);
        after[state] = before[state] + (emitted - shift);
      }
      publish();
    };
    for (int state = threadIdx.x; state < states; state += blockDim.x)
      after[state] = state % n ? forbidden() : batch.entry(state / n);
    reach(span.first);

    const Index last_row = span.first + span.length - 1;
    for (Index row = span.first + 1; row <= last_row; ++row) {
      for (int tag = threadIdx.x / WARP; tag < tags; tag += blockDim.x / WARP) {
        merge_lists(before, tags, n, [&](int from) { return batch.transition(from, tag); }, [&](int rank, Best best) {
          const int state = tag * n + rank;
          if (lane == 0) after[state] = best.top, pointers[row * states + state] = best.from;
        });
      }
      reach(row);
    }

    // One warp ranks the endings, and each of its lanes follows its share of them back.
    is_undefined = __syncthreads_or(is_undefined);
    if (threadIdx.x >= WARP) continue;
    merge_lists(before, tags, n, [&](int tag) { return batch.exit(tag); }, [&](int rank, Best best) {
      if (rank % WARP != lane) return;
      const Score rest = is_undefined ? infinity<Score>() : best.top;
      const double score = final_score(rebasing.total + batch.levels_of(span), rest);
      results[rank] = score;
      paths[last_row * n + rank] = has_path(score, rest) ? best.from : -1;
    });
    for (int rank = lane; rank < n; rank += WARP) {
      int state = paths[last_row * n + rank];
      for (Index row = last_row; row >= span.first; --row) {
        paths[row * n + rank] = state < 0 ? -1 : state / n;
        if (state >= 0 && row > span.first) state = pointers[row * states + state];
      }
    }
  }
}
