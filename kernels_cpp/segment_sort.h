// A stable sort of each sequence, with NaN last. Each thread takes a range of sequences.
//
// In a short run, a number's rank is the count of those that are lower, which vectors find without a branch.
// The runs of a longer sequence are then merged.
#pragma once

#include "segment.h"

// The integers that stand for numbers of this type, in the same order. Both zeros are 0, and every NaN is the highest.
template <class T> using Key = Element<Mask<Vector<T>>>;

template <class T> INLINED inline Vector<Key<T>> keys_of(Vector<T> numbers) {
  const auto bits = Vector<Key<T>>(numbers);
  if constexpr (std::is_integral_v<T>) {
    return bits;
  } else {
    constexpr Key<T> HIGHEST = std::numeric_limits<Key<T>>::max();
    const Vector<Key<T>> magnitudes = bits & HIGHEST;
    return is_nan(numbers) ? all(HIGHEST) : bits < 0 ? -magnitudes : magnitudes;
  }
}

template <class T> class Sorter {
  // Beyond this many numbers, merging costs less than counting.
  static constexpr Index RUN = 16 * LANES<T>;
  struct Entry {
    Key<T> key;
    Index position;
  };
  Buffer<Entry> entries, merged;

  // Calls `put(rank, position, key)` for each of up to RUN numbers.
  template <class Put> INLINED static void rank_run(const T* run, int size, Put put) {
    using Keys = Vector<Key<T>>;
    Key<T> keys[RUN], ranks[RUN];
    for (int at = 0; at < size; at += LANES<T>)
      store(keys + at, keys_of<T>(load_first(run + at, std::min(LANES<T>, size - at))));
    for (int at = 0; at < size; at += LANES<T>) {
      const Keys own = load(keys + at);
      Keys lower = {};
      for (int other = 0; other < size; ++other) lower = own > keys[other] ? lower + 1 : lower;
      store(ranks + at, lower);
    }
    // Equal numbers have the same count, and take the ranks from there in their own order.
    uint8_t taken[RUN] = {};
    for (int at = 0; at < size; ++at) put(ranks[at] + taken[ranks[at]]++, at, keys[at]);
  }

  static void merge(const Entry* first, const Entry* middle, const Entry* stop, Entry* to) {
    may_stop(8 * (stop - first));
    const Entry* second = middle;
    while (first < middle && second < stop) {
      const bool takes_second = second->key < first->key;
      *to++ = *(takes_second ? second : first);
      second += takes_second;
      first += !takes_second;
    }
    std::copy(second, stop, std::copy(first, middle, to));
  }

 public:
  // Calls `put(rank, position)` for each number.
  template <class Put> INLINED void order(const T* numbers, Index length, Put put) {
    if (length == 1) return put(0, 0);
    if (length <= RUN) return rank_run(numbers, length, [&](Index rank, Index at, Key<T>) INLINED { put(rank, at); });
    entries.reserve(length);
    merged.reserve(length);
    Entry *from = entries.data(), *to = merged.data();
    for (Index first = 0; first < length; first += RUN) {
      may_stop(16 * RUN);
      rank_run(numbers + first, std::min(RUN, length - first),
               [&](Index rank, Index at, Key<T> key) INLINED { from[first + rank] = {key, first + at}; });
    }
    for (Index run = RUN; run < length; run *= 2, std::swap(from, to))
      for (Index first = 0; first < length; first += 2 * run)
        merge(from + first, from + std::min(first + run, length), from + std::min(first + 2 * run, length), to + first);
    for (Index rank = 0; rank < length; ++rank) put(rank, from[rank].position);
  }
};

// With POSITIONS, `out` gets where each number was, and not the number.
template <bool POSITIONS, class T>
void segment_sort(Values<T> values, std::conditional_t<POSITIONS, Index, T>* out, Index threads) {
  constexpr Index COST = 16;
  const Index features = values.features;
  each_sequence(values, COST, threads, [&] {
    return [=, sorter = Sorter<T>(), column = Buffer<T>()](Index, const T* rows, Index length) mutable {
      may_stop(COST * length * features);
      if (features > 1) column.reserve(length);
      const T* numbers = features > 1 ? column.data() : rows;
      for (Index f = 0; f < features; ++f) {
        if (features > 1)
          for (Index row = 0; row < length; ++row) column[row] = rows[row * features + f];
        auto* results = out + (rows - values.numbers) + f;
        sorter.order(numbers, length, [=](Index rank, Index position) INLINED {
          if constexpr (POSITIONS) results[rank * features] = position;
          else results[rank * features] = numbers[position];
        });
      }
    };
  });
}
