// Which instructions this processor and its operating system can run.
//
// It asks the processor itself. `__builtin_cpu_supports` needs a runtime library, and answers no in a Windows DLL.
#pragma once

#include <atomic>

#include "vector.h"

#if defined(__x86_64__)
#include <cpuid.h>

// For the functions that run before it is known that the processor has this build's instructions.
#define ON_ANY_PROCESSOR __attribute__((target("no-avx")))

struct CpuidLeaf {
  unsigned eax, ebx, ecx, edx;
};
constexpr unsigned HIGHEST_LEAF = 0, BASIC_LEAF = 1, EXTENDED_LEAF = 7;

ON_ANY_PROCESSOR inline CpuidLeaf cpuid(unsigned leaf) {
  CpuidLeaf answer;
  __cpuid_count(leaf, 0, answer.eax, answer.ebx, answer.ecx, answer.edx);
  return answer;
}

// A bit for each group of registers that the operating system saves when it switches threads.
ON_ANY_PROCESSOR inline unsigned saved_registers() {
  unsigned groups;
  asm volatile("xgetbv" : "=a"(groups) : "c"(0) : "edx");
  return groups;
}

ON_ANY_PROCESSOR inline bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// In bytes.
ON_ANY_PROCESSOR inline Index widest_vector() {
  constexpr unsigned AVX_REGISTERS = 0x06, AVX512_REGISTERS = 0xe0;
  constexpr unsigned AVX512 = bit_AVX512F | bit_AVX512DQ | bit_AVX512VL | bit_AVX512BW;
  if (cpuid(HIGHEST_LEAF).eax < EXTENDED_LEAF) return 16;
  if (!has_all(cpuid(BASIC_LEAF).ecx, bit_OSXSAVE | bit_AVX | bit_FMA)) return 16;
  const unsigned extended = cpuid(EXTENDED_LEAF).ebx, registers = saved_registers();
  if (!has_all(extended, bit_AVX2) || !has_all(registers, AVX_REGISTERS)) return 16;
  return has_all(extended, AVX512) && has_all(registers, AVX512_REGISTERS) ? 64 : 32;
}
#else
#define ON_ANY_PROCESSOR

inline Index widest_vector() { return 16; }
#endif

ON_ANY_PROCESSOR inline bool processor_runs_this_build() {
#if defined(WITH_AVX2) || defined(WITH_AVX512)
  return widest_vector() >= VECTOR_BYTES;
#else
  return true;
#endif
}

// Whether `add_pair_products` may be told to use AVX-512's VNNI, which no build can count on.
inline Index has_vnni() {
#if defined(WITH_AVX512)
  constexpr int UNASKED = -1;
  static std::atomic<int> answer{UNASKED};  // kept, since `cpuid` is slow in a virtual machine
  if (answer == UNASKED) answer = has_all(cpuid(EXTENDED_LEAF).ecx, bit_AVX512VNNI);
  return answer;
#else
  return false;
#endif
}
