// All that a `Buffer` needs of Python, for programs that run without it.
#pragma once

#include <cstdlib>

inline void* PyMem_RawMalloc(size_t bytes) { return std::malloc(bytes); }
inline void PyMem_RawFree(void* block) { std::free(block); }
