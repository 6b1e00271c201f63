// The parts of a CRF that are not sequential in time: shifted emissions, scores, marginals and expected counts.
//
// `gold` is the tags whose log-likelihood is wanted, or null for the log-partition. `messages` is the forward sweep's
// (rows, tags + 1). crf_marginals and crf_count take crf_shift's emissions. Every sum has a fixed order.
//
// Macros: THREADS, TILE (the tags along a side of crf_count's tile), and those of crf.cuh.
#include "crf.cuh"

// What crf_count needs to know of a row's sequence.
struct alignas(2 * sizeof(Score)) Note {
  Score weight;
  bool first, last;
};

// `lanes` adjacent lanes subtract from a row its shift in the forward sweep, and then its largest sum if that sweep
// did. A tag that no path enters is forbidden, lest it lead on the way back.
extern "C" __global__ void crf_shift(const Emission* __restrict__ emissions, const Score* __restrict__ messages,
                                     Index rows, Index tags, Index lanes, Index is_normalised, Score* shifted) {
  const Index row = thread_in_grid() >> (__ffs(lanes) - 1);
  const Score* const message = messages + row * (tags + 1);
  const auto lowered = [&](int tag) { return widened(emissions[row * tags + tag]) - message[tags]; };
  const auto reached = [&](int tag) { return message[tag] + lowered(tag); };
  const Score largest = is_normalised ? fold_row<Peak>(row < rows ? tags : 0, reached, lanes).shift() : 0;
  if (row >= rows) return;
  for (int tag = threadIdx.x & (lanes - 1); tag < tags; tag += lanes)
    shifted[row * tags + tag] = message[tag] == forbidden() ? forbidden() : lowered(tag) - largest;
}

// A warp turns what the sweep left of a sequence's log-partition into its results.
extern "C" __global__ void crf_score(const Emission* emissions, const Index* worklist, Index sequences, Index tags,
                                     const Score* transitions, const Score* start, const Score* end,
                                     const Index* __restrict__ gold, const Score* __restrict__ shifts,
                                     const double* rests, Score* scores, Score* partitions) {
  const ChainBatch batch{emissions, worklist, sequences, int(tags), transitions, start, end, false};
  const Span span = batch.span(thread_in_grid() / WARP);
  double sum = 0;
#pragma unroll 4
  for (Index row = span.first + threadIdx.x % WARP; row < span.first + span.length; row += WARP)
    sum += score_term(batch, span, row, gold, shifts[row]);
  sum = sum_of_lanes(sum);
  if (threadIdx.x % WARP || span.sequence < 0) return;
  write_scores(batch, span, gold, rests[span.sequence], sum, scores, partitions);
}

// `lanes` adjacent lanes turn one row of the reversed sweep's messages, in `d_emissions`, into that row's gradient.
extern "C" __global__ void crf_marginals(const Emission* __restrict__ emissions, const Score* __restrict__ messages,
                                         const Index* gold, Index rows, Index tags, Score* d_emissions, Note* notes,
                                         const Index* offsets, Index sequences, const Score* scores,
                                         const Score* weights, Index lanes) {
  const Index row = thread_in_grid() >> (__ffs(lanes) - 1);
  const auto through = [&](int tag) {
    return (messages[row * (tags + 1) + tag] + widened(emissions[row * tags + tag])) + d_emissions[row * tags + tag];
  };
  const LogSum all = fold_row<LogSum>(row < rows ? tags : 0, through, lanes);
  if (row >= rows) return;

  const Index sequence = sequence_of(row, offsets, 0, sequences);
  const Score score = scores[sequence], given = weights ? weights[sequence] : 1;
  const Score weight = given == 0 || score == forbidden() ? 0 : isnan(score) ? score : given;
  const Score scale = (gold ? -weight : weight) / all.sum;
  const int member = threadIdx.x & (lanes - 1), gold_tag = gold ? gold[row] : -1;
  for (int tag = member; tag < tags; tag += lanes) {
    const Score gradient = scale * exp(through(tag) - all.top) + (tag == gold_tag ? weight : 0);
    d_emissions[row * tags + tag] = weight == 0 ? 0 : gradient;
  }
  if (member) return;
  notes[row].weight = weight, notes[row].first = row == offsets[sequence];
  notes[row].last = row + 1 == offsets[sequence + 1];
}

constexpr int EACH = 4, SIDE = TILE / EACH;
static_assert(SIDE * SIDE == THREADS, "the threads of a block cover a tile");
constexpr int STAGED = 128 / sizeof(Score);  // rows

// A block sums the gradient of one square tile of the transitions over its share of the rows, 4 x 4 entries a thread.
// A tag's marginal is divided among the previous row's tags, in proportion to their terms in the forward sum.
// `partial` is (shares, tags + 2, tags): the start row, the end row, then the transitions.
extern "C" __global__ void __launch_bounds__(THREADS)
crf_count(const Emission* __restrict__ emissions, const Score* __restrict__ messages, const Index* __restrict__ gold,
          Index rows, Index tags, const Score* __restrict__ d_emissions, const Note* __restrict__ notes,
          const Score* __restrict__ transitions, Index shares, double* partial) {
  __shared__ Score before[STAGED][TILE], incoming[STAGED][TILE], gradient[STAGED][TILE];
  __shared__ Note staged_notes[STAGED];
  __shared__ int gold_pair[STAGED][2];
  const int across = (tags + TILE - 1) / TILE, share = blockIdx.x % shares, tile = blockIdx.x / shares;
  const int first_from = tile / across * TILE, first_to = tile % across * TILE, last_tag = tags - 1;
  const int down = threadIdx.x / SIDE, along = threadIdx.x % SIDE;

  const Score level = level_of(transitions, tags * tags);
  Score tile_scores[EACH][EACH];
  double sums[EACH][EACH] = {}, edges[EACH] = {};  // threads of `down` 0 sum the start row, and of 1 the end row
#pragma unroll
  for (int i = 0; i < EACH * EACH; ++i) {
    const int from = first_from + i / EACH * SIDE + down, to = first_to + i % EACH * SIDE + along;
    tile_scores[i / EACH][i % EACH] = transitions[min(from, last_tag) * tags + min(to, last_tag)] - level;
  }

  for (Index first_row = share * STAGED; first_row < rows; first_row += shares * STAGED) {
    const int count = min(rows - first_row, Index(STAGED));
#pragma unroll
    for (int i = 0; i < STAGED * TILE / THREADS; ++i) {
      const int r = i * (THREADS / TILE) + threadIdx.x / TILE, k = threadIdx.x % TILE;
      const int from = min(first_from + k, last_tag), to = min(first_to + k, last_tag);
      const Index row = min(first_row + r, rows - 1), previous = max(row - 1, Index(0));
      before[r][k] = messages[previous * (tags + 1) + from] + widened(emissions[previous * tags + from]);
      incoming[r][k] = messages[row * (tags + 1) + to], gradient[r][k] = d_emissions[row * tags + to];
      if (k == 0) staged_notes[r] = notes[row];
      if (k < 2) gold_pair[r][k] = gold ? gold[k ? row : previous] : -1;
    }
    __syncthreads();

    Score recent[EACH][EACH] = {};
    for (int r = 0; r < count; ++r) {
      const Note note = staged_notes[r];
      if (down < 2 && (down ? note.last : note.first)) {
#pragma unroll
        for (int b = 0; b < EACH; ++b) edges[b] += gradient[r][b * SIDE + along];
      }
      if (note.first || note.weight == 0) continue;
#pragma unroll
      for (int b = 0; b < EACH; ++b) {
        const int to = b * SIDE + along;
        if (first_to + b * SIDE > last_tag) break;
        const Score of_gold = first_to + to == gold_pair[r][1] ? note.weight : 0, arrived = gradient[r][to] - of_gold;
#pragma unroll
        for (int a = 0; a < EACH; ++a) {
          const int from = a * SIDE + down;
          if (first_from + a * SIDE > last_tag) break;
          // Nothing arrives at a tag that no path enters, and `fmin` drops the NaN of its -inf minus -inf.
          const Score portion = quick_exp(fmin((before[r][from] + tile_scores[a][b]) - incoming[r][to], Score(0)));
          recent[a][b] += fma(arrived, portion, first_from + from == gold_pair[r][0] ? of_gold : Score(0));
        }
      }
    }
#pragma unroll
    for (int i = 0; i < EACH * EACH; ++i) sums[i / EACH][i % EACH] += recent[i / EACH][i % EACH];
    __syncthreads();
  }

  double* const out = partial + share * (tags + 2) * tags;
#pragma unroll
  for (int i = 0; i < EACH * EACH; ++i) {
    const int from = first_from + i / EACH * SIDE + down, to = first_to + i % EACH * SIDE + along;
    if (from <= last_tag && to <= last_tag) out[(from + 2) * tags + to] = sums[i / EACH][i % EACH];
    if (from < 2 && to <= last_tag) out[from * tags + to] = edges[i % EACH];
  }
}

// Adds the shares up. A block has 32 entries, and its warps take turns at the shares.
extern "C" __global__ void crf_total(const double* __restrict__ partial, Index shares, Index entries, Score* totals) {
  constexpr int WARPS = THREADS / WARP;
  __shared__ double sums[WARPS][WARP];
  const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
  const Index entry = Index(blockIdx.x) * WARP + lane;
  double sum = 0;
#pragma unroll 4
  for (Index share = warp; share < shares && entry < entries; share += WARPS) sum += partial[share * entries + entry];
  sums[warp][lane] = sum;
  __syncthreads();
  if (warp || entry >= entries) return;
  for (int other = 1; other < WARPS; ++other) sum += sums[other][lane];
  totals[entry] = sum;
}
