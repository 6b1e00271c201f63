// Viterbi decoding: a sweep, and a backtrace that finds one back-pointer for each row.
#pragma once

#include "viterbi_sweep.h"

// Writes the path of a finished sweep, and returns its score.
template <class T>
T trace_back(const Sweeper<T>& sweeper, typename Sweeper<T>::Track& track, int32_t* path, int threads) {
  T top;
  Index tag = sweeper.best_source(sweeper.best_of(track, track.length - 1), sweeper.tags, top);
  const Ending<T> ending(sweeper.chain, track.length, track.rebasing.total, top);
  if (!ending.has_path) {
    std::fill_n(path, track.length, -1);
    return ending.score;
  }
  for (Index row = track.length - 1; row > 0; --row) {
    path[row] = tag;
    if (row < track.base) sweeper.sweep_segment_before(track, threads);
    tag = sweeper.best_source(sweeper.best_of(track, row - 1), tag);
  }
  path[0] = tag;
  return ending.score;
}

template <class T>
void viterbi(Chain<T> chain, Limits limits, Sequences sequences, const T* emissions, T* scores, int32_t* paths,
             Index threads) {
  const Sweeper<T> sweeper(chain, limits, false, threads);
  const ThreadSplit split(sequences.count, sequences.rows(), chain.matrix_bytes(), threads);
  Queue queue(sequences, split.walkers, TILE_ROWS);
  const auto finish = [&](auto& track, Index sequence) {
    int32_t* path = paths + sequences.offsets[sequence];
    if (!track.done) std::fill_n(path, track.length, -1);
    const T unswept = track.length ? NOT_A_NUMBER<T> : 0;
    scores[sequence] = track.done ? trace_back(sweeper, track, path, split.sharers) : unswept;
  };
  share_out(split.walkers, [&](int walker) { sweeper.walk(emissions, queue, walker, split.sharers, finish); });
}
