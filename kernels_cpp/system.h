// All that differs between operating systems.
#pragma once

#if defined(_WIN32)
#include <process.h>
#else
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>
#endif

#include <cstddef>
#include <cstdint>

inline int process_id() { return getpid(); }

// Has `handler` run in each child of `fork`, where the system has that call. Returns whether it will.
inline bool run_in_forked_children([[maybe_unused]] void (*handler)()) {
#if defined(_WIN32)
  return false;
#else
  return pthread_atfork(nullptr, nullptr, handler) == 0;
#endif
}

// For a `call` that may end its thread. glibc then unwinds the stack with GCC's library, which crashes in a frame that
// expects LLVM's, as those of a wheel do. This frame claims to be the last, so the unwinding ends here.
template <class Call> __attribute__((noinline)) void as_outermost_frame(Call call) {
#if defined(__GLIBC__) && defined(__GCC_HAVE_DWARF2_CFI_ASM)
  asm volatile(".cfi_return_column 0; .cfi_undefined 0" ::: "memory");
  call();
  asm volatile("");  // or the call would be a jump, and leave no frame
#else
  call();
#endif
}

// Fresh memory then takes far fewer page faults, and large weights far fewer misses of the TLB. It is only advice.
inline void ask_for_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t PAGE = 2 << 20;
  const uintptr_t address = reinterpret_cast<uintptr_t>(start);
  const uintptr_t first = (address + PAGE - 1) / PAGE * PAGE, stop = (address + bytes) / PAGE * PAGE;
  if (first < stop) madvise(reinterpret_cast<void*>(first), stop - first, MADV_HUGEPAGE);
#endif
}
