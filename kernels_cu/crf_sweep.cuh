// A sweep walks every sequence once, for its best path or for the sum of all its paths. This is what it writes.
//
// Macros: BEST_PATH (1 or 0), POINTER (the type of a back-pointer), REBASE_ROWS (how often the largest running
// score moves into a float64 total), and those of crf.cuh.
#include "crf.cuh"

using Pointer = POINTER;
#if BEST_PATH
using Fold = Best;
using Result = Score;
#else
using Fold = LogSum;
using Result = double;  // a gold path's score is still to be set against it
#endif

__device__ inline int source_of(Best best) { return best.from; }
__device__ inline int source_of(LogSum) { return 0; }

// Notes how each tag of each row was entered.
struct Trail {
  Pointer* pointers;  // (rows, tags), for the best path
  Score* messages;    // for the sums, or null: (rows, tags), and going forward one more column for the shifts
  int tags;
  bool reversed;

  __device__ Index pitch() const { return tags + (!BEST_PATH && !reversed); }
  __device__ Index cell(Index row, int tag) const { return row * pitch() + tag; }
  __device__ void note(Index cell, Score incoming, int from) const {
    if (BEST_PATH) pointers[cell] = from;
    else if (messages) messages[cell] = incoming;
  }
  __device__ void note_shift(Index first_cell, Score shift) const {
    if (!BEST_PATH && messages && !reversed) messages[first_cell + tags] = shift;
  }
};
