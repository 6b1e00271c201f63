// The sums of long sequences with few tags, in parallel along time. A sequence is cut into chunks.
//
// `crf_transfer` walks each chunk once from every tag, which gives its transfer matrix. `crf_join` passes a sequence's
// state through those, from cut to cut. `crf_walk` then walks all chunks at once from their true states, and writes
// what a sweep does. `crf_add_up` totals them.
//
// A team of LANES adjacent lanes walks, with a tag in each. Its *state* is the logarithms of the sums into the last
// row's tags, with their emissions, less the row's shift and then less the largest of them.
//
// Macros: LANES (a power of two, at least `tags`), and those of crf.cuh.
#include "crf.cuh"

template <class T> __device__ inline T of_tag(T own, int tag) { return __shfl_sync(ALL_LANES, own, tag, LANES); }

template <class T> __device__ inline T finite_peak(T own) {
#pragma unroll
  for (int flip = 1; flip < LANES; flip *= 2) own = fmax(own, __shfl_xor_sync(ALL_LANES, own, flip));
  return isfinite(own) ? own : 0;
}

struct Chunk {
  Span span;
  Index first_step, steps;
  Index cut_before;  // which it starts from, unless it is the first
};

// Each sequence has one chunk more than it has cuts.
struct Cuts {
  const Index* table;  // the offsets of the sequences' cuts; those of their chunks; each one's steps to a chunk
  Index sequences;

  __device__ const Index* cut_offsets() const { return table; }
  __device__ const Index* chunk_offsets() const { return table + sequences + 1; }

  // The chunk with this number among the chunks, or the one before the cut with this number. Past those, an empty one.
  __device__ Chunk chunk(const ChainBatch& batch, const Index* offsets, Index number) const {
    if (number >= offsets[sequences]) return {{-1, 0, 0}, 0, 0, 0};
    const Index sequence = sequence_of(number, offsets, 0, sequences), place = number - offsets[sequence];
    const Span span = {sequence, batch.worklist[sequence], batch.worklist[sequence + 1] - batch.worklist[sequence]};
    const Index size = table[2 * (sequences + 1) + sequence];
    return {span, place * size, min(size, span.length - place * size), cut_offsets()[sequence] + place - 1};
  }
};

// One lane's part of a walk. A step multiplies probabilities, and sums again in logarithms where that may underflow.
class Walker {
  static constexpr Score TRUSTED = SAME<Score, float> ? 1e-28 : 1e-290;
  const ChainBatch& batch;
  Score column[LANES], factors[LANES], peak = forbidden();  // the transitions into this tag; over their peak

  __device__ Score arrival(Score state) const {
    const Score mass = exp(state);
    Score sum = 0;
#pragma unroll
    for (int from = 0; from < LANES; ++from) sum = fma(of_tag(mass, from), factors[from], sum);
    const bool lags = sum < TRUSTED && peak > forbidden();
    LogSum exact = LogSum::none();
    if (__any_sync(ALL_LANES, lags)) {
      Score candidates[LANES];
#pragma unroll
      for (int from = 0; from < LANES; ++from) candidates[from] = of_tag(state, from) + column[from];
      exact.absorb(candidates, 0);
    }
    return lags ? exact.value() : log(sum) + peak;
  }

 public:
  const int tag = threadIdx.x % LANES;
  const bool is_tag = tag < batch.tags;
  bool is_undefined = is_tag && (undefined(batch.entry(tag)) || undefined(batch.exit(tag)));

  __device__ explicit Walker(const ChainBatch& batch) : batch(batch) {
#pragma unroll
    for (int from = 0; from < LANES; ++from) {
      column[from] = is_tag && from < batch.tags ? batch.transition<int>(from, tag) : forbidden();
      is_undefined |= undefined(column[from]);
      peak = fmax(peak, column[from]);
    }
#pragma unroll
    for (int from = 0; from < LANES; ++from) factors[from] = peak > forbidden() ? exp(column[from] - peak) : 0;
  }

  // Returns the state after a chunk. For each row, it calls `note(row, arrived, shift, largest)`. The teams of a warp
  // go on together until all have ended.
  template <class Note> __device__ Score walk(Chunk chunk, Score state, Note note) {
    Index row = batch.origin(chunk.span) + batch.direction() * chunk.first_step;
    Score ahead = is_tag && chunk.steps ? batch.emission(row, tag) : forbidden();
    for (Index step = 0; __any_sync(ALL_LANES, step < chunk.steps); ++step, row += batch.direction()) {
      const Score emitted = ahead;
      if (is_tag && step + 1 < chunk.steps) ahead = batch.emission(row + batch.direction(), tag);
      const Score moved = arrival(state), arrived = is_tag && chunk.first_step + step == 0 ? batch.entry(tag) : moved;
      const Score shift = finite_peak(arrived + emitted), reached = arrived + (emitted - shift);
      const Score largest = finite_peak(reached);
      if (step >= chunk.steps) continue;
      is_undefined |= undefined(emitted) || undefined(reached);
      state = reached - largest;
      note(row, arrived, shift, largest);
    }
    return state;
  }
};

// All that a walk from one tag took out of its rows. Huge shifts are summed apart and exactly, so that they cancel
// between walks without taking the digits of the rest.
struct Taken {
  double huge, huge_error, rest;

  __device__ void add(double shift) {
    if (fabs(shift) <= ORDINARY) {
      rest += shift;
      return;
    }
    const double sum = huge + shift, part = sum - huge;
    huge_error += (huge - (sum - part)) + (shift - part);
    huge = sum;
  }
};

#define CHAIN_PARAMETERS                                                                                           \
  const Emission *emissions, const Index *worklist, Index sequences, Index tags, const Score *transitions,         \
      const Score *start, const Score *end, Index reversed, const Index *cut_table
#define CHAIN_BATCH ChainBatch{emissions, worklist, sequences, int(tags), transitions, start, end, bool(reversed)}

// A team for each tag of each cut. `transfers` is (cuts, from, to), and `taken` is (cuts, from).
extern "C" __global__ void crf_transfer(CHAIN_PARAMETERS, Score* transfers, Taken* taken) {
  const ChainBatch batch = CHAIN_BATCH;
  const Cuts cuts = {cut_table, sequences};
  const Index team = thread_in_grid() / LANES;
  const Chunk chunk = cuts.chunk(batch, cuts.cut_offsets(), team / tags);
  Walker walker(batch);
  Taken own = {};
  const auto note = [&](Index, Score, Score shift, Score largest) { own.add(shift), own.rest += largest; };
  const Score state = walker.walk(chunk, walker.tag == team % tags ? 0 : forbidden(), note);
  if (!chunk.steps || !walker.is_tag) return;
  transfers[team * tags + walker.tag] = state;
  if (walker.tag == 0) taken[team] = own;
}

// A team for each sequence. `states` is (cuts, tags).
extern "C" __global__ void crf_join(const Index* cut_offsets, Index sequences, Index tags,
                                    const Score* __restrict__ transfers, const Taken* __restrict__ taken,
                                    Score* states) {
  const Index sequence = thread_in_grid() / LANES, stop = cut_offsets[min(sequence + 1, sequences)];
  const int tag = threadIdx.x % LANES;
  Score state = tag == 0 ? 0 : forbidden();  // the first chunk is the same from every tag
  for (Index cut = cut_offsets[min(sequence, sequences)]; __any_sync(ALL_LANES, cut < stop); ++cut) {
    const bool is_live = cut < stop && tag < tags;
    const Taken own = is_live ? taken[cut * tags + tag] : Taken{};
    Score candidates[LANES];
    bool has_path = false;  // from this lane's tag
#pragma unroll
    for (int other = 0; other < LANES; ++other) {
      const bool is_entry = is_live && other < tags;
      candidates[other] = is_entry ? transfers[(cut * tags + other) * tags + tag] : forbidden();
      has_path |= is_entry && transfers[(cut * tags + tag) * tags + other] > forbidden();
    }
    const double modest = has_path ? state + own.rest : -infinity<double>(), whole = modest + own.huge;
    const bool leads = whole == finite_peak(whole);
    const double huge = own.huge - finite_peak(leads ? own.huge : -infinity<double>());
    const double error = own.huge_error - finite_peak(leads ? own.huge_error : -infinity<double>());
    const double weight = (huge + error) + modest;
    const Score lowered = weight - finite_peak(weight);
#pragma unroll
    for (int from = 0; from < LANES; ++from) candidates[from] += of_tag(lowered, from);
    LogSum sum = LogSum::none();
    sum.absorb(candidates, 0);
    state = sum.value() - finite_peak(sum.value());
    if (is_live) states[cut * tags + tag] = state;
  }
}

// A team for each chunk. `messages` is as in a sweep, or null. `totals` is null, or for each chunk its part of the rest
// and of the sum that `write_scores` takes.
extern "C" __global__ void crf_walk(CHAIN_PARAMETERS, const Score* __restrict__ states, const Index* __restrict__ gold,
                                    Score* messages, double* totals) {
  const ChainBatch batch = CHAIN_BATCH;
  const Cuts cuts = {cut_table, sequences};
  const Index team = thread_in_grid() / LANES, pitch = tags + !reversed;
  const Chunk chunk = cuts.chunk(batch, cuts.chunk_offsets(), team);
  Walker walker(batch);
  const int tag = walker.tag;
  double rest = 0, sum = 0;
  const auto note = [&](Index row, Score arrived, Score shift, Score largest) {
    if (messages && walker.is_tag) messages[row * pitch + tag] = arrived;
    if (tag) return;
    if (messages && !reversed) messages[row * pitch + tags] = shift;
    rest += largest;
    sum += score_term(batch, chunk.span, row, gold, shift);
  };
  const Score before = chunk.first_step && walker.is_tag ? states[chunk.cut_before * tags + tag] : forbidden();
  const Score state = walker.walk(chunk, before, note);

  const Score leaving = walker.is_tag ? state + batch.exit(tag) : forbidden(), top = finite_peak(leaving);
  const Score log_sum = top + log(sum_of_lanes<LANES>(exp(leaving - top)));
  const bool is_undefined = sum_of_lanes<LANES>(int(walker.is_undefined));
  if (tag || !totals || chunk.span.sequence < 0) return;
  if (chunk.first_step + chunk.steps == chunk.span.length) rest += log_sum;
  totals[2 * team] = !chunk.steps ? 0 : is_undefined ? not_a_number<double>() : rest;
  totals[2 * team + 1] = sum;
}

// A warp for each sequence.
extern "C" __global__ void crf_add_up(CHAIN_PARAMETERS, const double* __restrict__ totals, Index has_gold,
                                      Score* scores, Score* partitions) {
  const ChainBatch batch = CHAIN_BATCH;
  const Span span = batch.span(thread_in_grid() / WARP);
  if (span.sequence < 0) return;
  const Index* const chunks = Cuts{cut_table, sequences}.chunk_offsets() + span.sequence;
  double rest = 0, sum = 0;
  for (Index chunk = chunks[0] + threadIdx.x % WARP; chunk < chunks[1]; chunk += WARP)
    rest += totals[2 * chunk], sum += totals[2 * chunk + 1];
  rest = sum_of_lanes(rest), sum = sum_of_lanes(sum);
  if (threadIdx.x % WARP == 0) write_scores(batch, span, has_gold, rest, sum, scores, partitions);
}
