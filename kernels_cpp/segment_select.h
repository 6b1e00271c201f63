// The rows that would lie at given ranks if each sequence were sorted. Each thread takes a range of sequences.
//
// Partitions narrow a long sequence down to a few vectors. Among those, a number's rank is the count of lower ones.
#pragma once

#include "segment.h"

template <class T> struct Neighbours { T low, high; };  // at a rank, and at the next

// `beyond` stands for what follows the highest number.
template <class T> INLINED inline Neighbours<T> select_by_counting(const T* numbers, int size, int rank, T beyond) {
  using Counts = Mask<Vector<T>>;
  Vector<T> low = all(Max<T>::NONE), high = low;
  for (int at = 0; at < size; at += LANES<T>) {
    const Vector<T> own = load_first(numbers + at, std::min(LANES<T>, size - at), Min<T>::NONE);
    Counts lower = {};
    for (int other = 0; other < size; ++other) lower = own > numbers[other] ? lower + 1 : lower;
    low = lower <= rank ? larger(own, low) : low;
    high = lower <= rank + 1 ? larger(own, high) : high;
  }
  return {across(low, larger), rank + 1 < size ? across(high, larger) : beyond};
}

// Moves the numbers for which `goes_first` holds to the front, without a branch, and counts them.
template <class T, class GoesFirst> INLINED inline Index partition(T* numbers, Index size, GoesFirst goes_first) {
  Index count = 0;
  for (Index at = 0; at < size; ++at) {
    const T number = numbers[at];
    numbers[at] = numbers[count];
    numbers[count] = number;
    count += goes_first(number);
  }
  return count;
}

template <class T> constexpr Index MOST_COUNTED = 4 * LANES<T>;

// Reorders the numbers, of which none is NaN.
template <class T> Neighbours<T> select_by_partitions(T* numbers, Index size, Index rank) {
  T beyond = Min<T>::NONE;
  for (int rounds_left = 64; size > MOST_COUNTED<T>; --rounds_left) {
    may_stop(2 * size);
    if (rounds_left <= 0) std::nth_element(numbers, numbers + size / 2, numbers + size);  // pivots have been unlucky
    const T first = numbers[size / 4], middle = numbers[size / 2], last = numbers[size - 1 - size / 4];
    const T pivot = rounds_left <= 0 ? middle : larger(smaller(first, middle), smaller(larger(first, middle), last));
    Index passed = partition(numbers, size, [=](T number) { return number < pivot; });
    if (rank < passed) {
      size = passed;
      beyond = pivot;
      continue;
    }
    if (!passed) {  // the pivot is the lowest, and may be there many times
      passed = partition(numbers, size, [=](T number) { return number <= pivot; });
      if (rank + 1 < passed) return {pivot, pivot};
      if (rank < passed) return {pivot, smaller(Min<T>::of_run(numbers + passed, size - passed), beyond)};
    }
    numbers += passed;
    size -= passed;
    rank -= passed;
  }
  return select_by_counting(numbers, size, rank, beyond);
}

// `ranks` is [wanted][sequences], and `out` is [wanted][2][sequences][features].
template <class T> void segment_select(Values<T> values, const Index* ranks, Index wanted, T* out, Index threads) {
  const Index features = values.features, count = values.count;
  each_sequence(values, 2 * SERIAL * wanted, threads, [&] {
    return [=, column = Buffer<T>()](Index sequence, const T* rows, Index length) mutable {
      const bool in_place = features == 1 && length <= MOST_COUNTED<T>;
      may_stop(SERIAL * wanted * length * features);
      if (!in_place) column.reserve(length);
      for (Index f = 0; f < features; ++f) {
        if (!in_place)
          for (Index row = 0; row < length; ++row) column[row] = rows[row * features + f];
        const T highest = length == 1 ? rows[f] : Max<T>::of_run(in_place ? rows : column.data(), length);
        for (Index each = 0; each < wanted; ++each) {
          const Index rank = ranks[each * count + sequence];
          Neighbours<T> found = {highest, highest};
          if (rank + 1 < length && !is_nan(highest))
            found = in_place ? select_by_counting(rows, length, rank, highest)
                             : select_by_partitions(column.data(), length, rank);
          out[(2 * each * count + sequence) * features + f] = found.low;
          out[((2 * each + 1) * count + sequence) * features + f] = found.high;
        }
      }
    };
  });
}
