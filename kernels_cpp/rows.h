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

// The time-major order of a batch, without an index for each row.
struct TimeMajor {
  const Index* starts;  // the row with which each sequence starts, longest first
  const Index* step_offsets;
  Index steps, direction;

  auto fields() { return std::tie(starts, step_offsets, steps, direction); }
};

// Copies rows into time-major order, or with BACK out of it.
template <bool BACK>
void copy_steps(const std::byte* rows, TimeMajor order, Index row_bytes, std::byte* out, Index threads) {
  const Index count = order.step_offsets[order.steps];
  const int parts = threads_for(count * (2 + row_bytes / 8.0), threads);
  share_out(parts, [=](int part) {
    with_row_size(row_bytes, [=](auto size) {
      const Range own = share_of(count, part, parts);
      const Index* edges = order.step_offsets;
      Index step = std::upper_bound(edges, edges + order.steps, own.first) - edges - 1;
      for (Index i = own.first; i < own.stop; ++step) {
        const Index first = edges[step], stop = std::min(edges[step + 1], own.stop);
        for (; i < stop; ++i) {
          const Index flat = order.starts[i - first] + step * order.direction;
          std::memcpy(out + (BACK ? flat : i) * size, rows + (BACK ? i : flat) * size, size);
        }
      }
    });
  });
}

// Sequences in a padded array.
struct Grid {
  const Index* offsets;
  Index count, width;
  bool left;
  Index row_bytes;

  auto fields() { return std::tie(offsets, count, width, left, row_bytes); }

  // Calls `visit(sequence, first flat byte, first padded byte, bytes)` for each of these sequences.
  template <class Visit> INLINED void each(Range own, Visit visit) const {
    for (Index sequence = own.first; sequence < own.stop; ++sequence) {
      const Index flat = offsets[sequence], length = offsets[sequence + 1] - flat;
      const Index padded = sequence * width + (left ? width - length : 0);
      visit(sequence, flat * row_bytes, padded * row_bytes, length * row_bytes);
    }
  }
};

// `filler` holds some copies of the padding's value, or is null if `out` is full of that already. It is laid a stretch
// ahead, which is still in the cache when its sequences' rows arrive.
inline void pad_rows(const std::byte* rows, Grid grid, const std::byte* filler, Index filler_bytes, std::byte* out,
                     Index threads) {
  const Index pitch = grid.width * grid.row_bytes;
  share_sequences(grid.offsets, grid.count, grid.row_bytes, threads, [=](Range own) {
    const Index limit = own.stop * pitch;
    Index filled = filler ? own.first * pitch : limit;
    grid.each(own, [&](Index sequence, Index flat, Index padded, Index bytes) INLINED {
      for (; filled < (sequence + 1) * pitch; filled += filler_bytes)
        std::memcpy(out + filled, filler, std::min(filler_bytes, limit - filled));
      std::memcpy(out + padded, rows + flat, bytes);
    });
  });
}

inline void unpad_rows(const std::byte* rows, Grid grid, std::byte* out, Index threads) {
  share_sequences(grid.offsets, grid.count, grid.row_bytes, threads, [=](Range own) {
    grid.each(own, [=](Index, Index flat, Index padded, Index bytes) INLINED {
      std::memcpy(out + flat, rows + padded, bytes);
    });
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

// Shifts each row by `shift` positions, wrapping round at the end of its sequence.
inline void roll_rows(const std::byte* rows, const Index* offsets, Index count, Index shift, Index row_bytes,
                      std::byte* out, Index threads) {
  share_sequences(offsets, count, row_bytes, threads, [=](Range own) {
    for (Index sequence = own.first; sequence < own.stop; ++sequence) {
      const Index first = offsets[sequence], length = offsets[sequence + 1] - first;
      if (!length) continue;
      const Index rest = -length < shift && shift < length ? shift : shift % length;  // which saves a division
      const Index wrapped = rest < 0 ? rest + length : rest, kept = length - wrapped;
      std::memcpy(out + first * row_bytes, rows + (first + kept) * row_bytes, wrapped * row_bytes);
      std::memcpy(out + (first + wrapped) * row_bytes, rows + first * row_bytes, kept * row_bytes);
    }
  });
}
