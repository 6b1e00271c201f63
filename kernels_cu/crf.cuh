// What the kernels of a linear chain share: the batch, and the ways to fold the paths that enter a tag.
//
// Macros: EMISSION, SCORE (float or double: the type of the transitions and of the arithmetic), and the limits ORDINARY
// and MODEST of chain.py, which explains levels, shifts and rebasing.
#include "common.cuh"

using Emission = EMISSION;
using Score = SCORE;

__device__ inline Score forbidden() { return -infinity<Score>(); }
__device__ inline bool undefined(Score score) { return !(score < infinity<Score>()); }
__device__ inline Score widened(Emission emission) { return Wide<Emission>(emission); }
__device__ inline float quick_exp(float x) { return __expf(x); }
__device__ inline double quick_exp(double x) { return exp(x); }

template <int N> struct alignas(16) Scores { Score at[N]; };

struct Span { Index sequence, first, length; };

// The finite score nearest to 0, if they all have one sign and none is modest. All lanes of a warp call it.
__device__ inline Score level_of(const Score* scores, Index count) {
  if (!scores) return 0;
  Score lowest = infinity<Score>(), highest = forbidden();
  for (Index first = 0; first < count; first += WARP) {
    const Score score = scores[min(first + threadIdx.x % WARP, count - 1)];
    if (__any_sync(ALL_LANES, fabs(score) <= MODEST)) return 0;
    if (isfinite(score)) lowest = fmin(lowest, score), highest = fmax(highest, score);
  }
  for (int flip = 1; flip < WARP; flip *= 2) {
    lowest = fmin(lowest, __shfl_xor_sync(ALL_LANES, lowest, flip));
    highest = fmax(highest, __shfl_xor_sync(ALL_LANES, highest, flip));
  }
  return isfinite(highest) ? fmin(fmax(lowest, Score(0)), highest) : 0;
}

// It gives the chain's scores without their levels. All lanes of a warp construct it.
struct ChainBatch {
  const Emission* emissions;
  const Index* worklist;  // the offsets, then the sequences from longest to shortest
  Index sequences;
  int tags;
  const Score *transitions, *start, *end;  // the last two may be null
  bool reversed;                           // walk from the last row to the first, using the transposed transitions
  Score transitions_level = level_of(transitions, Index(tags) * tags);
  Score start_level = level_of(start, tags), end_level = level_of(end, tags);

  // The sequence at this position in the worklist; past its end, an empty one.
  __device__ Span span(Index position) const {
    if (position >= sequences) return {-1, 0, 0};
    const Index sequence = worklist[sequences + 1 + position];
    return {sequence, worklist[sequence], worklist[sequence + 1] - worklist[sequence]};
  }
  __device__ int direction() const { return reversed ? -1 : 1; }
  __device__ Index origin(Span span) const { return reversed ? span.first + span.length - 1 : span.first; }
  __device__ Score emission(Index row, int tag) const { return widened(emissions[row * tags + tag]); }
  // An `Offset` of int takes fewer registers, where it can count the transitions.
  template <class Offset = Index> __device__ Score transition(int from, int to) const {
    return transitions[reversed ? Offset(to) * tags + from : Offset(from) * tags + to] - transitions_level;
  }
  __device__ Score starting(int tag) const { return start ? start[tag] - start_level : 0; }
  __device__ Score ending(int tag) const { return end ? end[tag] - end_level : 0; }
  __device__ Score entry(int tag) const { return reversed ? ending(tag) : starting(tag); }
  __device__ Score exit(int tag) const { return reversed ? starting(tag) : ending(tag); }

  // What the levels add to every path. The product may not be fused, since the host's is not.
  __device__ double levels_of(Span span) const {
    return __dmul_rn(span.length - 1, transitions_level) + (double(start_level) + end_level);
  }
};

// The best candidate and its index. Ties go to the lowest index, and a NaN never wins.
struct Best {
  Score top;
  int from;

  __device__ static Best none() { return {forbidden(), 0}; }
  __device__ Score value() const { return top; }
  __device__ Best of_lane(int flip) const {
    return {__shfl_xor_sync(ALL_LANES, top, flip), __shfl_xor_sync(ALL_LANES, from, flip)};
  }
  __device__ void merge(Best other) {
    from = (other.top > top) | ((other.top == top) & (other.from < from)) ? other.from : from;
    top = fmax(top, other.top);
  }

  // Candidates `first` to `first + N - 1`, which follow all earlier ones. Unless EXACT, `from` only says which
  // call held the best, and a candidate costs one comparison instead of three.
  template <bool EXACT = true, int N> __device__ void absorb(const Score (&candidates)[N], int first) {
    const Best winner = among<0, N>(candidates);
    from = winner.top > top ? first + (EXACT ? winner.from : 0) : from;
    top = fmax(top, winner.top);
  }

  template <int FIRST, int COUNT> __device__ static Best among(const Score* candidates) {
    if constexpr (COUNT == 1) {
      return {candidates[FIRST], FIRST};
    } else {
      const Best low = among<FIRST, COUNT / 2>(candidates), high = among<FIRST + COUNT / 2, COUNT / 2>(candidates);
      return {fmax(low.top, high.top), high.top > low.top ? high.from : low.from};
    }
  }
};

// The largest candidate, for a rebase.
struct Peak {
  Score top;

  __device__ static Peak none() { return {forbidden()}; }
  __device__ Score shift() const { return isfinite(top) ? top : 0; }
  __device__ Peak of_lane(int flip) const { return {__shfl_xor_sync(ALL_LANES, top, flip)}; }
  __device__ void merge(Peak other) { top = fmax(top, other.top); }
  template <bool EXACT = true, int N> __device__ void absorb(const Score (&candidates)[N], int) {
    top = fmax(top, Best::among<0, N>(candidates).top);
  }
};

// The logarithm of the summed exponentials of the candidates. Each is measured from the largest so far, so that
// scores may lie any distance apart.
struct LogSum {
  Score top, sum;

  // A finite `top` keeps -inf from being subtracted from itself.
  static constexpr Score LOWEST = SAME<Score, float> ? -0x1.fffffep127 : -0x1.fffffffffffffp1023;
  __device__ static LogSum none() { return {LOWEST, 0}; }
  __device__ Score value() const { return top + log(sum); }
  __device__ LogSum of_lane(int flip) const {
    return {__shfl_xor_sync(ALL_LANES, top, flip), __shfl_xor_sync(ALL_LANES, sum, flip)};
  }
  __device__ void merge(LogSum other) {
    const Score scale = quick_exp(-fabs(top - other.top));
    sum = other.top > top ? fma(sum, scale, other.sum) : fma(other.sum, scale, sum);
    top = fmax(top, other.top);
  }

  template <bool EXACT = true, int N> __device__ void absorb(const Score (&candidates)[N], int) {
    const Score peak = fmax(top, Best::among<0, N>(candidates).top);
    Score added = 0;
#pragma unroll
    for (int k = 0; k < N; ++k) added += quick_exp(candidates[k] - peak);
    sum = fma(sum, quick_exp(top - peak), added);
    top = peak;
  }
};

// Absorbs `before + transitions`.
template <bool EXACT = true, class Fold, int N>
__device__ inline void absorb_transitions(Fold& fold, const Scores<N>& before, const Scores<N>& transitions,
                                          int first) {
  Score candidates[N];
#pragma unroll
  for (int k = 0; k < N; ++k) candidates[k] = before.at[k] + transitions.at[k];
  fold.template absorb<EXACT>(candidates, first);
}

// Merges the folds of each group of `lanes` adjacent lanes in a warp; all of them get the result.
template <class Fold> __device__ inline Fold across_lanes(Fold fold, int lanes = WARP) {
#pragma unroll
  for (int flip = 1; flip < WARP; flip *= 2)
    if (flip < lanes) fold.merge(fold.of_lane(flip));
  return fold;
}

// The fold of `score(0)` to `score(count - 1)`, computed by `lanes` adjacent lanes.
template <class Fold, class Read> __device__ inline Fold fold_row(int count, Read score, int lanes = WARP) {
  Fold fold = Fold::none();
  for (int i = threadIdx.x & (lanes - 1); i < count; i += lanes) {
    const Score candidate[1] = {score(i)};
    fold.absorb(candidate, i);
  }
  return across_lanes(fold, lanes);
}

// The shifts of one sequence so far.
struct Rebasing {
  double total = 0;
  Score limit = ORDINARY;
  int leader = 0;  // the best tag when the scores were last compared

  // A row is due only if some tag suspects so. That spares most rows a search for their largest score.
  __device__ bool suspects(Score score, int tag) const {
    return (score > limit) | ((tag == leader) & (score < -limit));
  }

  __device__ Score shift_for(Best best) {
    leader = best.from;
    if (!isfinite(best.top) || fabs(best.top) <= limit) return 0;
    total += best.top;
    limit = MODEST;
    return best.top;
  }

  // The sums rebase every row, and leave the total to crf_score.
  __device__ Score shift_for(Peak peak) { return peak.shift(); }
};

// A sequence's score, from all that was taken out and what was left at its end.
__device__ inline double final_score(double total, Score rest) {
  return undefined(rest) ? not_a_number<double>() : total + rest;
}

// Its score may yet be beyond the range of a Score.
__device__ inline bool has_path(double score, Score rest) { return !isnan(score) && rest > forbidden(); }

// A row's part of the sum that `write_scores` takes: its shift or, with gold tags, their score less the shift.
__device__ inline double score_term(const ChainBatch& batch, Span span, Index row, const Index* gold, Score shift) {
  if (!gold) return shift;
  const int tag = gold[row];
  const Score into_tag = row == span.first ? batch.entry(tag) : batch.transition(gold[row - 1], tag);
  const double term = into_tag + (double(batch.emission(row, tag)) - shift);
  return row + 1 == span.first + span.length ? term + batch.exit(tag) : term;
}

// `rest` is a sequence's log-partition without its shifts and levels. With gold tags, its score is their
// log-likelihood, in which the shifts cancel row by row. Otherwise it is only that rest. Either result may be null.
__device__ inline void write_scores(const ChainBatch& batch, Span span, bool has_gold, double rest, double sum,
                                    Score* scores, Score* partitions) {
  if (scores) scores[span.sequence] = !has_gold || isnan(rest) ? rest : sum == forbidden() ? sum : sum - rest;
  if (partitions) partitions[span.sequence] = span.length ? rest + sum + batch.levels_of(span) : 0;
}
