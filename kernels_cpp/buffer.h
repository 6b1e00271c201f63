// Scratch memory. It comes from Python's raw allocator, which needs no GIL, so that tracemalloc counts it.
#pragma once

#include <Python.h>
#include <sys/mman.h>

#include <memory>
#include <new>
#include <vector>

#include "vector.h"

// Fresh memory then takes far fewer page faults, and large weights far fewer misses of the TLB. It is only advice.
inline void ask_for_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t PAGE = 2 << 20;
  const uintptr_t address = reinterpret_cast<uintptr_t>(start);
  const uintptr_t first = (address + PAGE - 1) / PAGE * PAGE, stop = (address + bytes) / PAGE * PAGE;
  if (first < stop) madvise(reinterpret_cast<void*>(first), stop - first, MADV_HUGEPAGE);
#endif
}

struct OutOfMemory : std::bad_alloc {
  size_t bytes;

  explicit OutOfMemory(size_t bytes) : bytes(bytes) {}
};

// Starts on a cache line, and has a spare one at its end: a whole vector may be stored at any of its positions.
template <class T> class Buffer {
  static constexpr size_t LINE = 64, LARGE = 4 << 20;
  struct Free {
    void operator()(void* block) const { PyMem_RawFree(block); }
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
    block.reset(PyMem_RawMalloc(count * sizeof(T) + 2 * LINE));
    if (!block) throw OutOfMemory(count * sizeof(T));
    first = reinterpret_cast<T*>((reinterpret_cast<uintptr_t>(block.get()) + LINE - 1) / LINE * LINE);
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
    void* const block = PyMem_RawMalloc(count * sizeof(T));
    if (!block) throw OutOfMemory(count * sizeof(T));
    return static_cast<T*>(block);
  }
  void deallocate(T* block, size_t) { PyMem_RawFree(block); }
};

// For what must keep its contents as it grows.
template <class T> using List = std::vector<T, CountedAllocator<T>>;

// Scratch rows a cache line longer than they need be, so that they do not all fall in the same sets of the cache.
template <class T> constexpr Index pitch_for(Index count) { return whole_vectors<T>(count) + 64 / sizeof(T); }
