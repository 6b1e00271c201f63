// Viterbi decoding for few tags. Each lane of a vector has its own sequence, so no lane is spent on padding.
//
// A thread takes a *bundle* of sequences of similar length, longest first, and steps through them together. The lanes
// that are still *live* are therefore the first ones. The others compute on whatever follows their sequences, and
// nothing reads their results. A row's back-pointers are packed into one or two words.
//
// Every lane does the arithmetic of viterbi_sweep.h, so the batch may decide which of the two runs.
#pragma once

#include <numeric>
#include <stdexcept>

#include "rebasing.h"

// With more tags, viterbi.h is as fast, or else a back-pointer would need more than four bits.
template <class T> constexpr Index most_lane_tags() { return std::min(3 * LANES<T>, 16); }

template <class T> class LaneDecoder {
  using V = Vector<T>;
  using Word = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  using Words = Vector<Word>;
  static constexpr int POINTER_BITS = 4, MOST_TAGS = most_lane_tags<T>();
  static constexpr int WORD_TAGS = 8 * sizeof(Word) / POINTER_BITS;
  static constexpr int STAGED_ROWS = 16;  // whose emissions are transposed at once

  const Chain<T> chain;
  const Limits limits;
  const Sequences sequences;
  const T* const emissions;
  T* const scores;
  int32_t* const paths;
  const int tags, words;
  const bool defined;
  const Index tail_row;                      // a block of rows that starts after this one would overrun the emissions
  T tail[2 * STAGED_ROWS * MOST_TAGS] = {};  // the emissions from that row on, and then zeros
  Buffer<Word> pointers;                     // [row][word][live lanes]

  // The bundle. Lanes that have no sequence have no rows.
  Range rows[LANES<T>];
  Index numbers[LANES<T>];
  bool has_path[LANES<T>];
  double totals[LANES<T>];
  V limit;
  V checksum;  // of the emissions: a NaN or +inf among them leaves it one of those
  Words last_tags = {};
  V staged[STAGED_ROWS * MOST_TAGS] = {}, arrived[MOST_TAGS], best[MOST_TAGS];

  void stage(Index row, int live) {
    const Index count = std::min<Index>(STAGED_ROWS, rows[0].size() - row) * tags;
    may_stop(count * tags);
    for (int first = 0; first < live; first += SQUARE<T>) {
      const T* from[SQUARE<T>];
      for (int i = 0; i < SQUARE<T>; ++i) {
        const Index at = std::min(rows[first + i].first + row, rows[first + i].stop);
        from[i] = at < tail_row ? emissions + at * tags : tail + (at - tail_row) * tags;
      }
      T* const to = reinterpret_cast<T*>(staged) + first;
      for (Index at = 0; at < count; at += SQUARE<T>)
        transpose_square([&](int i) INLINED { return from[i] + at; }, to + at * LANES<T>, LANES<T>);
    }
  }

  // Adds a row's emissions to what has arrived, and rebases the lanes in which that is due.
  __attribute__((noinline)) void reach(const V* emitted) {
    V top = all(-INFINITE<T>);
    for (int tag = 0; tag < tags; ++tag) top = larger(arrived[tag] + emitted[tag], top);
    const auto is_due = is_beyond_limit(top);
    const V shift = is_due ? top : V{};
    limit = is_due ? all(T(limits.modest)) : limit;
    for (int lane = 0; lane < LANES<T>; ++lane) totals[lane] += shift[lane];
    for (int tag = 0; tag < tags; ++tag) best[tag] = arrived[tag] + (emitted[tag] - shift);
  }

  INLINED Mask<V> is_beyond_limit(V top) const {
    const V size = larger(top, -top);
    return (size > limit) & (size < INFINITE<T>);
  }

  // Either form is one instruction: the first where masks have registers of their own, and the second elsewhere.
  INLINED static Words less_one_where(Mask<Words> holds, Words number) {
    return VECTOR_BYTES == 64 ? holds ? number - 1 : number : number + Words(holds);
  }

  struct Best {
    V top;
    Words source;
  };

  // The best way into one tag from the tags FIRST to STOP, whose `moves` are `stride` apart.
  template <int FIRST, int STOP> INLINED static Best best_of(const V* before, const T* moves, int stride, V lowest) {
    if constexpr (STOP - FIRST > 4) {  // a longer run of maxima would leave the processor waiting
      const Best low = best_of<FIRST, (FIRST + STOP) / 2>(before, moves, stride, lowest);
      const Best high = best_of<(FIRST + STOP) / 2, STOP>(before, moves, stride, lowest);
      const V top = larger(high.top, low.top);
      return {top, Words(top) == Words(low.top) ? low.source : high.source};
    } else {
      V tops[STOP - FIRST], top = lowest;
      for (int from = FIRST; from < STOP; ++from)
        tops[from - FIRST] = top = larger(before[from] + moves[from * stride], top);
      // The source is where the running maximum takes its last value. To count is cheaper than to select.
      Words source = all(Word(STOP - 1));
      for (int from = FIRST; from < STOP - 1; ++from)
        source = less_one_where(Words(tops[from - FIRST]) == Words(top), source);
      return {top, source};
    }
  }

  // Takes in `count` staged rows, and returns the end of their pointers.
  template <int TAGS> Word* advance(const V* emitted, int count, int live, Word* next) {
    const T* const moves = chain.transitions;
    const V lowest = in_register(all(-INFINITE<T>));
    for (; count; --count, emitted += TAGS) {
      V before[TAGS], row_top = lowest, sum = {};
      for (int from = 0; from < TAGS; ++from) before[from] = best[from];
      for (int first = 0; first < TAGS; first += WORD_TAGS, next += live) {
        Words word = {};
        const int stop = std::min(first + WORD_TAGS, TAGS);
#pragma GCC unroll 1
        for (int to = stop - 1; to >= first; --to) {
          const auto [top, source] = best_of<0, TAGS>(before, moves + to, TAGS, lowest);
          word = word << POINTER_BITS | source;
          arrived[to] = top;
          sum += emitted[to];
          row_top = larger(best[to] = top + emitted[to], row_top);
        }
        store(next, word);
      }
      checksum += sum;
      if (bits_of(is_beyond_limit(row_top))) reach(emitted);
    }
    return next;
  }

  template <int... FEWER> static constexpr auto every_advance(std::integer_sequence<int, FEWER...>) {
    return std::array{&LaneDecoder::advance<FEWER + 1>...};
  }

  // Scores the sequences that have just had their last row, and returns how many lanes live on.
  int finish(Index length, int live) {
    V top = all(-INFINITE<T>);
    Words source = {};
    for (int from = 0; from < tags; ++from) {
      const V candidate = best[from] + (chain.end ? chain.end[from] : 0);
      source = candidate > top ? all(Word(from)) : source;
      top = larger(candidate, top);
    }
    last_tags = first_lanes<T>(live) ? source : last_tags;
    for (; live && rows[live - 1].size() == length; --live) {
      const int lane = live - 1;
      const T* own = emissions + rows[lane].first * tags;
      const bool is_defined = defined && (checksum[lane] < INFINITE<T> || all_defined(own, length * tags));
      const Ending<T> ending(chain, length, totals[lane], is_defined ? top[lane] : NOT_A_NUMBER<T>);
      scores[numbers[lane]] = ending.score;
      has_path[lane] = ending.has_path;
    }
    limit = first_lanes<T>(live) ? limit : all(INFINITE<T>);
    return live;
  }

  // Returns the end of the pointers.
  const Word* sweep(int live) {
    static constexpr auto ADVANCES = every_advance(std::make_integer_sequence<int, MOST_TAGS>());
    std::fill_n(totals, LANES<T>, 0.0);
    limit = first_lanes<T>(live) ? all(T(limits.ordinary)) : all(INFINITE<T>);
    for (int tag = 0; tag < tags; ++tag) arrived[tag] = all(chain.start ? chain.start[tag] : 0);
    stage(0, live);
    reach(staged);
    checksum = std::accumulate(staged, staged + tags, V{});
    Word* next = pointers.data();
    for (Index row = 1;;) {
      if (rows[live - 1].size() == row && !(live = finish(row, live))) return next;
      const int at = row % STAGED_ROWS, count = std::min<Index>(STAGED_ROWS - at, rows[live - 1].size() - row);
      if (!at) stage(row, live);
      next = (this->*ADVANCES[tags - 1])(staged + at * tags, count, live, next);
      row += count;
    }
  }

  void trace_back(const Word* next, int count) const {
    Words tag = last_tags;
    int32_t* own_paths[LANES<T>];
    for (int lane = 0; lane < count; ++lane) own_paths[lane] = paths + rows[lane].first;
    Index row = rows[0].size() - 1;
    for (int live = 1; live <= count; ++live) {
      tag = first_lanes<T>(live - 1) ? tag : last_tags;
      for (const Index next_length = live < count ? rows[live].size() : 0; row >= next_length; --row) {
        for (int lane = 0; lane < live; ++lane) own_paths[lane][row] = tag[lane];
        if (!row) return;
        next -= words * live;
        const Words word = tag < WORD_TAGS ? load(next) : load(next + (words - 1) * live);
        tag = (word >> tag % WORD_TAGS * POINTER_BITS) % (1 << POINTER_BITS);
      }
    }
  }

 public:
  LaneDecoder(const Chain<T>& chain, Limits limits, const Sequences& sequences, const T* emissions, T* scores,
              int32_t* paths)
      : chain(chain),
        limits(limits),
        sequences(sequences),
        emissions(emissions),
        scores(scores),
        paths(paths),
        tags(chain.tags),
        words(divided_up(tags, WORD_TAGS)),
        defined(chain.defined()),
        tail_row(std::max<Index>(sequences.rows() - STAGED_ROWS, 0)) {
    if (chain.tags > MOST_TAGS) throw std::invalid_argument("there are too many tags for a sequence in each lane");
    std::copy(emissions + tail_row * tags, emissions + sequences.rows() * tags, tail);
  }

  void decode(Index bundle) {
    const Index first = bundle * LANES<T>;
    Index total = 0;
    int live = 0;
    std::fill_n(rows, LANES<T>, Range{0, 0});
    for (int lane = 0; lane < std::min<Index>(LANES<T>, sequences.count - first); ++lane) {
      numbers[lane] = sequences.order[first + lane];
      rows[lane] = sequences.rows_of(numbers[lane]);
      total += rows[lane].size();
      if (rows[lane].size()) ++live;
      else scores[numbers[lane]] = 0;
    }
    if (!live) return;
    pointers.reserve(total * words);
    trace_back(sweep(live), live);
    for (int lane = 0; lane < live; ++lane)
      if (!has_path[lane]) std::fill_n(paths + rows[lane].first, rows[lane].size(), -1);
  }
};

// The sequences must have an order.
template <class T>
void viterbi_lanes(Chain<T> chain, Limits limits, Sequences sequences, const T* emissions, T* scores, int32_t* paths,
                   Index threads) {
  const Index bundles = divided_up(sequences.count, LANES<T>);
  const double row_cycles = 8 + 2.0 * chain.tags * (chain.tags + 4) / LANES<T>;
  const int parts = threads_for(sequences.rows() * row_cycles + sequences.count * 50, std::min(threads, bundles));
  std::atomic<Index> next{parts};
  share_out(parts, [&](int part) {
    LaneDecoder<T> decoder(chain, limits, sequences, emissions, scores, paths);
    for (Index bundle = part; bundle < bundles; bundle = next++) decoder.decode(bundle);
  });
}
