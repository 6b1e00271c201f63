// Scratch memory.
#pragma once

#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include "system.h"
#include "vector.h"

// These become Python's raw allocator, which needs no GIL, so that tracemalloc counts the memory. They come by address,
// since the stable ABI lacks them before Python 3.13.
inline void* (*raw_allocate)(size_t bytes) = std::malloc;
inline void (*raw_free)(void* block) = std::free;

inline void use_allocator(Index allocate, Index free) {
  raw_allocate = reinterpret_cast<decltype(raw_allocate)>(allocate);
  raw_free = reinterpret_cast<decltype(raw_free)>(free);
}

struct OutOfMemory : std::bad_alloc {
  size_t bytes;

  explicit OutOfMemory(size_t bytes) : bytes(bytes) {}
};

// Starts on a cache line, and has a spare one at its end: a whole vector may be stored at any of its positions.
template <class T> class Buffer {
  static constexpr size_t LARGE = 4 << 20;
  struct Free {
    void operator()(void* block) const { raw_free(block); }
  };
  std::unique_ptr<void, Free> block;
  T* first = nullptr;
  Index capacity = 0;

 public:
  Buffer() = default;
  explicit Buffer(Index count) { reserve(count); }
  Buffer(Index count, T fill) : Buffer(count) { std::fill_n(first, count, fill); }

  // What it held is lost.
  void reserve(Index count) {
    if (first && count <= capacity) return;
    block.reset();
    block.reset(raw_allocate(count * sizeof(T) + 2 * CACHE_LINE));
    if (!block) throw OutOfMemory(count * sizeof(T));
    const uintptr_t address = reinterpret_cast<uintptr_t>(block.get());
    first = reinterpret_cast<T*>((address + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE);
    capacity = count;
    if (count * sizeof(T) >= LARGE) ask_for_huge_pages(first, count * sizeof(T));
  }

  T* data() const { return first; }
  T& operator[](Index at) const { return first[at]; }
};

template <class T> struct CountedAllocator {
  using value_type = T;

  CountedAllocator() = default;
  template <class Other> CountedAllocator(const CountedAllocator<Other>&) {}
  bool operator==(const CountedAllocator&) const { return true; }
  bool operator!=(const CountedAllocator&) const { return false; }

  T* allocate(size_t count) {
    void* const block = raw_allocate(count * sizeof(T));
    if (!block) throw OutOfMemory(count * sizeof(T));
    return static_cast<T*>(block);
  }
  void deallocate(T* block, size_t) { raw_free(block); }
};

// For what must keep its contents as it grows.
template <class T> using List = std::vector<T, CountedAllocator<T>>;

// Scratch rows a cache line longer than they need be, so that they do not all fall in the same sets of the cache.
template <class T> constexpr Index pitch_for(Index count) { return whole_vectors<T>(count) + CACHE_LINE / sizeof(T); }
