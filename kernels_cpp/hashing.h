// Hashes of 64 bits, built up one number at a time.
#pragma once

#include "vector.h"

using Hash = uint64_t;

INLINED inline Hash mixed(Hash hash, uint64_t number) {
  hash = (hash + number + 1) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 32;
}

// The size of a table that is at most a quarter full, where most searches end at the first slot. It is a power of two.
inline Index slots_for(Index count) { return Index(4) << (64 - __builtin_clzll(count | 1)); }
