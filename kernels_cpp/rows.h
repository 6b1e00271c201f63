// Copying whole rows as bytes. Each thread takes a range of rows, or of sequences.
#pragma once

#include <cstddef>
#include <stdexcept>

#include "spans.h"

// Calls `work` with the size of a row: as a constant where it is small, so that one instruction copies a row.
template <class Work> void with_row_size(Index bytes, Work work) {
  switch (bytes) {
    case 1: return work(std::integral_constant<Index, 1>());
    case 2: return work(std::integral_constant<Index, 2>());
    case 4: return work(std::integral_constant<Index, 4>());
    case 8: return work(std::integral_constant<Index, 8>());
    case 16: return work(std::integral_constant<Index, 16>());
    case 32: return work(std::integral_constant<Index, 32>());
    default: return work(bytes);
  }
}

[[noreturn]] inline void refuse_changed_index() {
  throw std::out_of_range("index was changed during the call, to an entry that is out of range");
}

// out[i] = rows[index[i]], or with SCATTER out[index[i]] = rows[i]. The index was found to lie below `bound`, but is
// the caller's, so each entry is read once and checked again: another thread may have changed it since.
template <bool SCATTER>
void copy_rows(const std::byte* rows, const Index* index, Index count, Index bound, Index row_bytes, std::byte* out,
               Index threads) {
  const int parts = threads_for(count * (2 + row_bytes / 8.0), threads);
  share_out(parts, [=](int part) {
    with_row_size(row_bytes, [=](auto size) {
      const Range own = share_of(count, part, parts);
      for (Index i = own.first; i < own.stop; ++i) {
        const Index other = __atomic_load_n(index + i, __ATOMIC_RELAXED);
        if (uint64_t(other) >= uint64_t(bound)) refuse_changed_index();
        std::memcpy(out + (SCATTER ? other : i) * size, rows + (SCATTER ? i : other) * size, size);
      }
    });
  });
}

// Copies each sequence into its `width` rows of a padded array, or with UNPAD out of them.
template <bool UNPAD>
void copy_sequences(const std::byte* rows, const Index* offsets, Index count, Index width, bool left, Index row_bytes,
                    std::byte* out, Index threads) {
  share_sequences(offsets, count, row_bytes, threads, [=](Range own) {
    for (Index sequence = own.first; sequence < own.stop; ++sequence) {
      const Index flat = offsets[sequence], length = offsets[sequence + 1] - flat;
      const Index padded = sequence * width + (left ? width - length : 0);
      const Index from = UNPAD ? padded : flat, to = UNPAD ? flat : padded;
      std::memcpy(out + to * row_bytes, rows + from * row_bytes, length * row_bytes);
    }
  });
}

// Row `i` for every row of sequence `i`.
inline void repeat_rows(const std::byte* rows, const Index* offsets, Index count, Index row_bytes, std::byte* out,
                        Index threads) {
  share_sequences(offsets, count, row_bytes, threads, [=](Range own) {
    with_row_size(row_bytes, [=](auto size) {
      const std::byte* __restrict from = rows;
      std::byte* __restrict to = out;
      for (Index sequence = own.first; sequence < own.stop; ++sequence)
        for (Index row = offsets[sequence], stop = offsets[sequence + 1]; row < stop; ++row)
          std::memcpy(to + row * size, from + sequence * size, size);
    });
  });
}
