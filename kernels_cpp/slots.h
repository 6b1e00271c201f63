// How threads walk a batch. Each has several sequences in progress, one in each of its slots, so that the rows of a
// time step share their loads of the weights. A slot takes the next sequence as soon as its own ends. Nothing is padded
// or reordered, and no thread waits for another.
//
// A *walker* is a thread that takes sequences of its own. *Sharers* are threads that split one matrix product.
#pragma once

#include <tuple>

#include "threads.h"

struct Sequences {
  const Index* offsets;
  const Index* order;  // in which to take them: longest first, or null for the original order
  Index count;

  auto fields() { return std::tie(offsets, order, count); }
  Index rows() const { return offsets[count]; }
  Range rows_of(Index sequence) const { return {offsets[sequence], offsets[sequence + 1]}; }
};

// Gives each sequence to one walker. The first few are dealt in turns, or one walker would take all the longest.
class Queue {
  alignas(128) std::atomic<Index> next;

 public:
  const Sequences sequences;
  const Index walkers, dealt_each;

  Queue(const Sequences& sequences, Index walkers, Index dealt_each)
      : next(walkers * dealt_each), sequences(sequences), walkers(walkers), dealt_each(dealt_each) {}

  // The order reverses at each turn, so that no walker always gets the longer sequence.
  Index dealt(Index walker, Index turn) const { return turn * walkers + (turn % 2 ? walkers - 1 - walker : walker); }

  // Several at a time where they are many, since every draw moves a cache line between cores.
  Range draw() {
    const Index count = std::clamp<Index>(sequences.count / (64 * (walkers + 1)), 1, 256);
    const Index first = next.fetch_add(count, std::memory_order_relaxed);
    return {first, first + count};
  }
};

struct Slot {
  Index sequence;
  Index row;          // the next to process
  Index left;         // the rows that remain, including that one
  int scratch_index;  // unique among this thread's slots
};

template <int CAPACITY> class Slots {
  Queue& queue;
  const Index walker;
  const int direction;
  Index turn;
  Range drawn = {0, 0};
  Slot slots[CAPACITY];
  int active = 0;

  // -1 when none is left.
  Index next_sequence() {
    const Sequences& sequences = queue.sequences;
    if (turn >= queue.dealt_each && !drawn.size()) drawn = queue.draw();
    const Index position = turn < queue.dealt_each ? queue.dealt(walker, turn++) : drawn.first;
    if (position >= sequences.count) return -1;
    drawn.first += drawn.size() > 0;
    return sequences.order ? sequences.order[position] : position;
  }

 public:
  static constexpr Index NO_WALKER = -1;  // for a thread that is dealt nothing, and only draws

  Slots(Queue& queue, Index walker, bool descending)
      : queue(queue), walker(walker), direction(descending ? -1 : 1), turn(walker < 0 ? queue.dealt_each : 0) {
    for (int at = 0; at < CAPACITY; ++at) slots[at].scratch_index = at;
  }

  // Calls `finish` for each sequence that has no rows left, and `start` for each that replaces one. `start` may
  // process some of the rows, or all. Returns whether any sequence is in progress.
  template <class Start, class Finish> INLINED bool refill(Start start, Finish finish) {
    for (int at = active; at--;) {
      if (slots[at].left) continue;
      finish(slots[at]);
      std::swap(slots[at], slots[--active]);
    }
    while (active < CAPACITY) {
      Slot& slot = slots[active];
      if ((slot.sequence = next_sequence()) < 0) break;
      const Range rows = queue.sequences.rows_of(slot.sequence);
      slot.row = direction > 0 ? rows.first : rows.stop - 1;
      slot.left = rows.size();
      start(slot);
      if (slot.left) ++active;
      else finish(slot);
    }
    return active;
  }

  int size() const { return active; }
  Slot& operator[](int at) { return slots[at]; }
  Slot* begin() { return slots; }
  Slot* end() { return slots + active; }
  Index row_after(const Slot& slot, Index steps) const { return slot.row + direction * steps; }

  // The steps that every slot can take.
  Index common_steps() {
    Index steps = slots[0].left;
    for (const Slot& slot : *this) steps = std::min(steps, slot.left);
    return steps;
  }

  void advance(Index steps) {
    for (Slot& slot : *this) {
      slot.row += direction * steps;
      slot.left -= steps;
    }
  }
};

// Threads either take sequences of their own, or share each product by its columns. Sharing costs a meeting in every
// step, but each core then reads only its part of the matrix. That pays if a walker would have too few rows to hide
// the loads of a matrix that its own cache cannot hold, or if no cache can hold it.
struct ThreadSplit {
  int walkers, sharers;

  ThreadSplit(Index walks, Index rows, Index matrix_bytes, Index allowed) {
    constexpr Index WORTH_SHARING_BYTES = 256 << 10, OWN_CACHE_BYTES = 1 << 20, LAST_CACHE_BYTES = 16 << 20;
    constexpr Index FEW_EACH = 8, ROW_CYCLES = 50;
    const int threads = threads_for(double(rows) * (matrix_bytes / 32 + ROW_CYCLES), allowed);
    const Index worth = std::min(allowed, 2 * matrix_bytes / OWN_CACHE_BYTES);
    const Index few = matrix_bytes > OWN_CACHE_BYTES ? FEW_EACH * worth : matrix_bytes >= WORTH_SHARING_BYTES;
    const bool shares = walks <= few || matrix_bytes > LAST_CACHE_BYTES;
    walkers = shares ? 1 : std::clamp<Index>(walks, 1, threads);
    sharers = shares ? std::clamp<Index>(allowed, 1, MOST_THREADS) : 1;
  }
};
