// The stable order of rows by a key, and among equal keys by a second one: a radix sort from the top digit down.
//
// Each thread first takes a range of rows, and distributes them into buckets by their keys' top digit. It then takes a
// range of buckets, each of which is usually small enough to be sorted in the cache.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "buffer.h"
#include "spans.h"

namespace groups {

struct Item {
  uint64_t key;
  Index row;
};

constexpr int DEALING_BITS = 8;  // with more buckets than this, the positions being written do not stay in the cache
constexpr int MOST_BITS = 11;
constexpr Index FEW = 24;  // items that are sorted by insertion
constexpr Index CYCLES_A_ROW = 16;

inline int bit_length(uint64_t number) { return number ? 64 - __builtin_clzll(number) : 0; }

// The top `bits` bits in which keys from `least` to `most` can differ.
struct Digit {
  uint64_t least;
  int shift;
  Index values;

  Digit(uint64_t least, uint64_t most, int bits)
      : least(least), shift(std::max(bit_length(most - least) - bits, 0)), values(of(most) + 1) {}
  Index of(uint64_t key) const { return (key - least) >> shift; }
};

inline void insertion_sort(Item* items, Index count) {
  for (Index next = 1; next < count; ++next) {
    const Item item = items[next];
    Index at = next;
    for (; at && items[at - 1].key > item.key; --at) items[at] = items[at - 1];
    items[at] = item;
  }
}

// Stable. `spare` has room for as many items. Each level of the recursion settles five bits or more.
inline void sort(Item* items, Item* spare, Index count) {
  if (count <= FEW) return insertion_sort(items, count);
  may_stop(CYCLES_A_ROW * count);
  uint64_t least = items[0].key, most = least;
  bool is_sorted = true;
  for (Index i = 1; i < count; ++i) {
    is_sorted &= items[i].key >= most;
    least = std::min(least, items[i].key);
    most = std::max(most, items[i].key);
  }
  if (is_sorted) return;

  const Digit digit(least, most, std::min(bit_length(count), MOST_BITS));
  Index positions[(1 << MOST_BITS) + 1];  // where each bucket starts, and once it is filled, where it stops
  std::fill_n(positions, digit.values + 1, 0);
  for (Index i = 0; i < count; ++i) ++positions[digit.of(items[i].key) + 1];
  for (Index bucket = 0; bucket < digit.values; ++bucket) positions[bucket + 1] += positions[bucket];
  for (Index i = 0; i < count; ++i) spare[positions[digit.of(items[i].key)]++] = items[i];
  std::copy_n(spare, count, items);
  if (!digit.shift) return;
  for (Index bucket = 0, start = 0; bucket < digit.values; start = positions[bucket++])
    if (positions[bucket] - start > 1) sort(items + start, spare, positions[bucket] - start);
}

// Fills `items` bucket by bucket, each in the order of its rows. Returns the offsets of the buckets.
inline Buffer<Index> deal(const uint64_t* keys, Index count, Digit digit, Item* items, Index threads) {
  const int parts = threads_for(count * CYCLES_A_ROW, threads);
  // Each part's count for each bucket, and later its next position in that bucket.
  const Buffer<Index> positions(parts * digit.values, 0);
  const auto for_each_row = [&](auto visit) {
    share_out(parts, [&](int part) {
      const Range own = share_of(count, part, parts);
      Index* own_positions = &positions[part * digit.values];
      for (Index row = own.first; row < own.stop; ++row) visit(row, own_positions[digit.of(keys[row])]);
    });
  };
  for_each_row([](Index, Index& counted) { ++counted; });
  Buffer<Index> offsets(digit.values + 1, 0);
  for (Index bucket = 0, dealt = 0; bucket < digit.values; offsets[++bucket] = dealt)
    for (int part = 0; part < parts; ++part) dealt += std::exchange(positions[part * digit.values + bucket], dealt);
  for_each_row([=](Index row, Index& position) { items[position++] = {keys[row], row}; });
  return offsets;
}

// Sorts one bucket by its keys, marks where each group starts, and sorts each group by `within`, if there is one.
inline void sort_bucket(Item* items, Item* spare, Index count, const uint64_t* within, bool* is_first) {
  sort(items, spare, count);
  for (Index i = 0; i < count; ++i) is_first[i] = !i || items[i].key != items[i - 1].key;
  if (!within) return;
  for (Index i = 0; i < count; ++i) items[i].key = within[items[i].row];
  for (Index start = 0, stop = 0; start < count; start = stop) {
    stop = std::find(is_first + start + 1, is_first + count, true) - is_first;
    sort(items + start, spare, stop - start);
  }
}

}  // namespace groups

// `order` gets the row numbers, and `is_first` whether each starts a group. All keys lie from `least` to `most`, which
// `bounds` holds, and nothing may change them during the call.
inline void group_rows(const uint64_t* keys, const uint64_t* within, Index count, const uint64_t* bounds, Index* order,
                       bool* is_first, Index threads) {
  using namespace groups;
  const Digit digit(bounds[0], bounds[1], DEALING_BITS);
  const Buffer<Item> items(count);
  const Buffer<Index> offsets = deal(keys, count, digit, items.data(), threads);
  share_sequences(offsets.data(), digit.values, CYCLES_A_ROW * sizeof(Item), threads, [&](Range own) {
    Buffer<Item> spare;
    for (Index bucket = own.first; bucket < own.stop; ++bucket) {
      const Range rows = {offsets[bucket], offsets[bucket + 1]};
      spare.reserve(rows.size());
      sort_bucket(&items[rows.first], spare.data(), rows.size(), within, is_first + rows.first);
      for (Index i = rows.first; i < rows.stop; ++i) order[i] = items[i].row;
    }
  });
}
