// The CPU twins of kernels_cu/primitives.cuh, which this guard keeps out.
#define PRIMITIVES_CUH

inline float half_to_float(unsigned short bits) { return bits_as<_Float16>(bits); }
inline unsigned short float_to_half(float value) { return bits_as<unsigned short>(_Float16(value)); }

template <class T> T* dynamic_shared() { return static_cast<T*>(emulator::dynamic_shared()); }

// A real read, so that AddressSanitizer sees a prefetch that leaves its array.
inline void prefetch(const void* p) { (void)*static_cast<const volatile char*>(p); }

inline void await_count(const unsigned long long* counter, unsigned long long target) {
  emulator::wait_until([&] { return *counter >= target; });
}
