// The n best paths: one Viterbi sweep, and then a pass along the rows for each further path.
//
// A *prefix* is a path's rows up to some row. The prefixes that end in one tag of one row have a ranking, which merges
// the rankings of the previous row's tags. The reference computes n places of every ranking. Here the sweep gives the
// first places, and a prefix's *successor* in its ranking is computed only once a path has used that prefix (Jiménez
// and Marzal's recursive enumeration). The additions and the ties are the same, and so are the results.
//
// A prefix is known by its *owner*, the first path that used it. The end counts as one more row, with one tag.
#pragma once

#include "viterbi_sweep.h"

template <class T> class Ranker {
  using Track = typename Sweeper<T>::Track;
  using Path = int16_t;
  static constexpr Path NONE = -1;

  // A prefix that extends one of the previous row: the successor of the one that `after` owns, or else `source`'s best.
  struct Extension {
    T score;
    uint16_t source;
    Path after;
  };

  struct Prefix {
    Extension successor;
    Path heir;     // the owner of the successor
    Path rival;    // a list of the earlier prefixes of its ranking: the latest from each other source
    Path sibling;  // a list of the row's prefixes that are first in their rankings, which starts at path 0
  };

  // A path owns its prefixes from `row` on. The one before those belongs to `parent`.
  struct Fork {
    Index row;
    Path parent;
  };

  const Sweeper<T>& sweeper;
  const Index tags, n;
  const Buffer<Fork> forks;
  const Buffer<T> untaken;  // a row's best scores, with -inf for the tags that a ranking has drawn on
  Buffer<Prefix> prefixes;
  const Track* track = nullptr;
  int32_t* paths = nullptr;  // [rows][n]

  Prefix& prefix(Path owner, Index row) const { return prefixes[owner * (track->length + 1) + row]; }
  int32_t& tag_of(Path path, Index row) const { return paths[row * n + path]; }
  Path owner_before(Path owner, Index row) const { return row > forks[owner].row ? owner : forks[owner].parent; }

  // Where the owner of a tag's best prefix is recorded.
  Path& owner_of_best(Index row, Index tag, Path& first) const {
    Path* link = &first;
    while (*link != NONE && tag_of(*link, row) != tag) link = &prefix(*link, row).sibling;
    return *link;
  }

  // Writes the path that ends in this way, and makes it the owner of the prefixes that have none.
  void trace(Path path, Extension last) const {
    Index tag = last.source, row = track->length - 1;
    Path after = last.after, parent = NONE;
    for (; row >= 0; --row) {
      Path first = path ? 0 : NONE;
      Path& owner = after == NONE ? owner_of_best(row, tag, first) : prefix(after, row).heir;
      if ((parent = owner) != NONE) break;
      owner = path;
      prefix(path, row) = {{-INFINITE<T>, 0, NONE}, NONE, after, NONE};
      tag_of(path, row) = tag;
      if (after != NONE) {
        const Extension& used = prefix(after, row).successor;
        tag = used.source;
        after = used.after;
      } else if (row) {
        tag = sweeper.best_source(sweeper.best_of(*track, row - 1), tag);
      }
    }
    forks[path] = {row + 1, parent};
    for (; row >= 0; --row) tag_of(path, row) = tag_of(parent, row);
  }

  // The best extension into `tag` from a source that its ranking has not yet drawn on, without the row's emission.
  INLINED Extension best_untaken(Path path, Index row, Index tag) const {
    const T *before = sweeper.best_of(*track, row - 1), *into = sweeper.moves_into(tag);
    T* const heads = untaken.data();
    for (Index at = 0; at < sweeper.pitch; at += LANES<T>) store(heads + at, load(before + at));
    const Index own_source = tag_of(path, row - 1);
    for (Path taken = path; taken != NONE; taken = prefix(taken, row).rival) {
      heads[tag_of(taken, row - 1)] = -INFINITE<T>;
      Path& rival = prefix(taken, row).rival;
      if (rival != NONE && tag_of(rival, row - 1) == own_source) rival = prefix(rival, row).rival;
    }
    T top = -INFINITE<T>;
    Index source = 0;
    // To load a vector just after storing one of its lanes stalls for longer than a few tags take one by one.
    if (tags > 16) source = sweeper.best_source(heads, tag, top);
    else
      for (Index from = 0; from < tags; ++from) {
        const T candidate = heads[from] + into[from];
        source = std::max(source, from * (candidate > top));
        top = larger(candidate, top);
      }
    return {top, uint16_t(source), NONE};
  }

  // The better of that and the next prefix of each source that the ranking has drawn on.
  INLINED Extension best_extension(Path path, Index row, Index tag) const {
    Extension best = prefix(path, row).successor;
    for (Path taken = path; taken != NONE; taken = prefix(taken, row).rival) {
      const uint16_t source = tag_of(taken, row - 1);
      const Path after = owner_before(taken, row);
      const T score = prefix(after, row - 1).successor.score + sweeper.moves_into(tag)[source];
      if (score > best.score || (score == best.score && source < best.source)) best = {score, source, after};
    }
    return best;
  }

  // Finds the successors of the prefixes that a path owns, and returns that of the whole path. The rows of the first
  // loop do not wait for one another.
  Extension advance(Path path) const {
    const Index first = std::max<Index>(forks[path].row, 1), end = track->length;
    prefix(path, end).rival = path - 1;
    for (Index row = first; row <= end; ++row)
      prefix(path, row).successor = best_untaken(path, row, row < end ? tag_of(path, row) : tags);
    for (Index row = first; row < end; ++row) {
      const Index tag = tag_of(path, row);
      Extension found = best_extension(path, row, tag);
      found.score += track->emissions[row * tags + tag] - track->shifts[row];
      prefix(path, row).successor = found;
    }
    return best_extension(path, end, tags);
  }

 public:
  Ranker(const Sweeper<T>& sweeper, Index n)
      : sweeper(sweeper), tags(sweeper.tags), n(n), forks(n), untaken(sweeper.pitch) {}

  void rank(const Track& swept, T* scores, int32_t* own_paths) {
    track = &swept;
    paths = own_paths;
    const Index length = swept.length;
    std::fill_n(scores, n, length && !swept.done ? NOT_A_NUMBER<T> : -INFINITE<T>);
    if (!length) scores[0] = 0;
    Path found = 0;
    if (swept.done) {
      prefixes.reserve(n * (length + 1));
      Extension last = {0, 0, NONE};
      last.source = sweeper.best_source(sweeper.best_of(swept, length - 1), tags, last.score);
      while (last.score > -INFINITE<T>) {
        may_stop(length * sweeper.pitch);
        scores[found] = Ending<T>(sweeper.chain, length, swept.rebasing.total, last.score).score;
        trace(found, last);
        if (++found == n) break;
        last = advance(found - 1);
      }
    }
    for (Path path = 0; path < n; ++path)
      if (path >= found || std::isnan(scores[path]))
        for (Index row = 0; row < length; ++row) tag_of(path, row) = -1;
  }
};

// `scores` is [sequences][n], and `paths` is [rows][n].
template <class T>
void viterbi_nbest(Chain<T> chain, Limits limits, Sequences sequences, const T* emissions, Index n, T* scores,
                   int32_t* paths, Index threads) {
  const Sweeper<T> sweeper(chain, limits, true, threads);
  const ThreadSplit split(sequences.count, sequences.rows() * n, chain.matrix_bytes(), threads);
  Queue queue(sequences, split.walkers, TILE_ROWS);
  share_out(split.walkers, [&](int walker) {
    Ranker<T> ranker(sweeper, n);
    sweeper.walk(emissions, queue, walker, split.sharers, [&](const auto& track, Index sequence) {
      ranker.rank(track, scores + sequence * n, paths + sequences.offsets[sequence] * n);
    });
  });
}
