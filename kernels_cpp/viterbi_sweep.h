// Viterbi's sweep, which finds each row's best scores. A thread takes as many sequences at once as a tile has rows.
//
// It keeps those scores and no back-pointers: a backtrace finds the few pointers that it needs. For a long sequence it
// may keep only one segment of rows, and a checkpoint from which to recompute each earlier one.
#pragma once

#include "rebasing.h"

template <class T> class Sweeper {
  static constexpr Index SEGMENT_BYTES = 4 << 20;

 public:
  // One sequence's sweep.
  struct Track {
    const T* emissions;  // its own
    Index length, done;
    Index base;             // the first row of the segment
    Buffer<T> best;         // [1 + segment][tags]: the row before the segment, then its own
    Buffer<T> checkpoints;  // [segments][tags]: the row before each
    Buffer<T> limits;       // [segments]: the limit at that row
    Buffer<T> shifts;       // of each row, if all rows are kept
    Rebasing<T> rebasing;
  };

  const Chain<T> chain;
  const Index tags, pitch;

 private:
  const Limits limits;
  const bool keeps_all, defined;
  Index segment = 16;
  const Buffer<T> arrivals;
  const Panels<T, BestOfSums> transitions;

  // Adds a row's emissions to what has arrived, which is padded with -inf, and rebases it if that is due.
  template <class VectorAt> INLINED void reach(Track& track, VectorAt arrived, Index row) const {
    const T* emitted = track.emissions + row * tags;
    T* best = best_of(track, row);
    Vector<T> top = all(-INFINITE<T>);
    each_part<T>(tags, [&](auto part) INLINED { top = larger(arrived(part.at) + part.of(emitted), top); });
    const T limit = track.rebasing.limit;
    const bool may_be_due = bits_of(top > limit) || !bits_of(top >= -limit);
    const T shift = may_be_due ? track.rebasing.shift_for(across(top, larger), limits) : 0;
    if (keeps_all) track.shifts[row] = shift;
    each_part<T>(tags, [&](auto part) INLINED {
      store(best + part.at, arrived(part.at) + (part.of(emitted) - shift));
    });
  }

  static auto stored_at(const T* scores) {
    return [scores](Index at) INLINED { return load(scores + at); };
  }

  void begin(Track& track) const {
    track.base = 0;
    track.done = 1;
    track.rebasing = {0, T(limits.ordinary)};
    reach(track, stored_at(&arrivals[(tags + 1) * pitch]), 0);
  }

  // Begins a segment if the track's is full, and returns how many rows it has room for.
  Index make_room(Track& track) const {
    if (track.done == track.base + segment) {
      const T* latest = best_of(track, track.done - 1);
      std::copy_n(latest, tags, &track.checkpoints[track.done / segment * tags]);
      std::copy_n(latest, tags, track.best.data());
      track.limits[track.done / segment] = track.rebasing.limit;
      track.base = track.done;
    }
    return track.base + segment - track.done;
  }

  // For one track whose tags fit in a vector. Each row waits for the last, so what arrives stays in a register.
  Index sweep_alone(Track& track, Index most) const {
    most = std::min(most, make_room(track));
    for (Index row = track.done; row < track.done + most; ++row) {
      may_stop(tags);
      const T* before = best_of(track, row - 1);
      Vector<T> arrived = all(-INFINITE<T>);
      for (Index from = 0; from < tags; ++from)
        arrived = larger(before[from] + transitions.vector_of_row(from), arrived);
      reach(track, [arrived](Index) INLINED { return arrived; }, row);
    }
    track.done += most;
    return most;
  }

  // Advances the tracks by up to `most` rows, and returns how many.
  Index sweep(Track* const* tracks, int count, Index most, int threads) const {
    if (count == 1 && tags <= LANES<T>) return sweep_alone(*tracks[0], most);
    Line<T> lines[TILE_ROWS];
    for (int i = 0; i < count; ++i) {
      Track& track = *tracks[i];
      most = std::min(most, make_room(track));
      lines[i] = {best_of(track, track.done - 1), nullptr, best_of(track, track.done)};
    }
    for (Index step = 0; step < most; ++step) {
      may_stop(count * tags * pitch / LANES<T>);
      transitions.multiply({lines, count}, threads);
      for (int i = 0; i < count; ++i) {
        reach(*tracks[i], stored_at(lines[i].out), tracks[i]->done + step);
        lines[i] = {lines[i].out, nullptr, lines[i].out + tags};
      }
    }
    for (int i = 0; i < count; ++i) tracks[i]->done += most;
    return most;
  }

 public:
  Sweeper(const Chain<T>& chain, Limits limits, bool keeps_all, Index threads)
      : chain(chain),
        tags(chain.tags),
        pitch(chain.pitch()),
        limits(limits),
        keeps_all(keeps_all),
        defined(chain.defined()),
        arrivals(chain.arrivals()),
        transitions(Matrix<T>::of_rows(chain.transitions, tags, tags), threads) {
    while (2 * segment * tags * Index(sizeof(T)) <= SEGMENT_BYTES) segment *= 2;
    if (keeps_all) segment = std::numeric_limits<Index>::max();
  }

  T* best_of(const Track& track, Index row) const { return &track.best[(row - track.base + 1) * tags]; }

  // The scores from each tag into `to`, which may be the end: that is tag number `tags`.
  const T* moves_into(Index to) const { return &arrivals[to * pitch]; }

  // The lowest tag from which the best score `top` enters `to`.
  INLINED Index best_source(const T* before, Index to, T& top) const {
    const T* into = moves_into(to);
    top = largest_sum(before, into, pitch);
    // A word of lanes at a time, since a branch for each vector would be mispredicted.
    for (Index first = 0; first < pitch; first += 64) {
      uint64_t hits = 0;
      for (Index at = first; at < std::min(first + 64, pitch); at += LANES<T>)
        hits |= uint64_t(bits_of(load(before + at) + load(into + at) == top)) << (at - first);
      if (hits) return std::min(first + __builtin_ctzll(hits), tags - 1);
    }
    return 0;
  }

  // The same for a tag whose score is not needed. If one vector holds all the tags, it finds every tag's source, and so
  // need not wait for `to`.
  INLINED Index best_source(const T* before, Index to) const {
    if (T top; tags > std::min(LANES<T>, 12)) return best_source(before, to, top);
    Vector<T> best = all(-INFINITE<T>);
    Mask<Vector<T>> source = {}, number = {};
    for (Index from = 0; from < tags; ++from, number += 1) {
      const Vector<T> candidate = before[from] + transitions.vector_of_row(from);
      source = candidate > best ? number : source;
      best = larger(candidate, best);
    }
    return source[to];
  }

  void sweep_segment_before(Track& track, int threads) const {
    const Index stop = track.base;
    track.done = track.base -= segment;
    if (track.base) {
      std::copy_n(&track.checkpoints[track.base / segment * tags], tags, track.best.data());
      track.rebasing.limit = track.limits[track.base / segment];
    } else {
      begin(track);
    }
    for (Track* alone = &track; track.done < stop;) sweep(&alone, 1, stop - track.done, threads);
  }

  // Calls `finish(track, sequence)` after each sweep. A sequence that is empty or undefined has no rows `done`.
  template <class Finish> void walk(const T* emissions, Queue& queue, Index walker, int sharers, Finish finish) const {
    Track tracks[TILE_ROWS];
    const auto start = [&](Slot& slot) {
      Track& track = tracks[slot.scratch_index];
      track.emissions = emissions + slot.row * tags;
      track.length = slot.left;
      track.done = 0;
      if (!slot.left || !defined || !all_defined(track.emissions, slot.left * tags)) {
        slot.left = 0;
        return;
      }
      track.best.reserve((std::min(track.length, segment) + 1) * tags);
      if (track.length > segment) {
        track.checkpoints.reserve(divided_up(track.length, segment) * tags);
        track.limits.reserve(divided_up(track.length, segment));
      }
      if (keeps_all) track.shifts.reserve(track.length);
      begin(track);
      --slot.left;
    };
    const auto end = [&](const Slot& slot) { finish(tracks[slot.scratch_index], slot.sequence); };
    for (Slots<TILE_ROWS> slots(queue, walker, false); slots.refill(start, end);) {
      Track* running[TILE_ROWS];
      for (int s = 0; s < slots.size(); ++s) running[s] = &tracks[slots[s].scratch_index];
      slots.advance(sweep(running, slots.size(), slots.common_steps(), sharers));
    }
  }
};
