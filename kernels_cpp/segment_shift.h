// Shifting rows along their sequences, as bytes. Each thread takes a range of sequences.
#pragma once

#include <cstddef>

#include "spans.h"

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
