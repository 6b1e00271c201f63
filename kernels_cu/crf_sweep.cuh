// A sweep walks every sequence once, for its best path or for the sum of all its paths. This is what it writes.
//
// Macros: BEST_PATH (1 or 0), POINTER (the type of a back-pointer), and those of crf.cuh.
#include "crf.cuh"

using Pointer = POINTER;
#if BEST_PATH
using Fold = Best;
using Top = Best;
using Result = Score;
#else
using Fold = LogSum;
using Top = Peak;
using Result = double;  // without the levels and the shifts, which crf_score adds if it needs them
#endif

__device__ inline int source_of(Best best) { return best.from; }
__device__ inline int source_of(LogSum) { return 0; }

// Records, for each tag of each row, its back-pointer or the sum of the paths into it.
struct Trail {
  Pointer* pointers;  // (rows, tags), for the best path
  Score* messages;    // for the sums, or null: (rows, tags), and going forward one more column for the shifts
  Score* shifts;      // (rows), for the sums going forward
  int tags;
  bool reversed;

  __device__ Index pitch() const { return tags + (!BEST_PATH && !reversed); }
  __device__ Index node(Index row, int tag) const { return row * pitch() + tag; }
  __device__ void note(Index node, Score incoming, int from) const {
    if (BEST_PATH) pointers[node] = from;
    else if (messages) messages[node] = incoming;
  }
  __device__ void note_shift(Index row, Score shift) const {
    if (BEST_PATH || reversed) return;
    shifts[row] = shift;
    if (messages) messages[node(row, tags)] = shift;
  }
};

__device__ inline double score_of(const ChainBatch& batch, Span span, double total, Score rest) {
  return span.length ? final_score(BEST_PATH ? total + batch.levels_of(span) : total, rest) : 0;
}
