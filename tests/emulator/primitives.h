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

// Lane 4 * g + q holds terms 2q and 2q + 1, and the same 8 further on, of a's rows g and g + 8 and b's column g.
template <bool BFLOAT> void mma(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  struct Fragments { unsigned a[4], b[2]; };
  const auto lanes = emulator::from_lanes(Fragments{{a[0], a[1], a[2], a[3]}, {b0, b1}});
  const auto term = [](unsigned pair, int i) {
    const unsigned short bits = pair >> 16 * i;
    return BFLOAT ? __uint_as_float(unsigned(bits) << 16) : half_to_float(bits);
  };
  for (int q = 0; q < 4; ++q) {
    const Fragments left = lanes(emulator::lane() / 4 * 4 + q);
    for (int column = 0; column < 2; ++column) {
      const Fragments right = lanes((emulator::lane() % 4 * 2 + column) * 4 + q);
      for (int row = 0; row < 2; ++row)
        for (int k = 0; k < 4; ++k)
          d[2 * row + column] += term(left.a[k / 2 * 2 + row], k % 2) * term(right.b[k / 2], k % 2);
    }
  }
}

namespace emulator {
// Fills an mbarrier's 8 bytes. A phase ends when no arrival is pending and the byte count, which may dip below
// zero, is zero.
struct Barrier {
  int bytes;
  short pending;
  unsigned short parity;

  static Barrier& at(void* address) {
    require(static_cast<Barrier*>(address)->parity < 2, "barrier used before init_barrier");
    return *static_cast<Barrier*>(address);
  }
  void update(int arrivals, int more_bytes) {
    pending -= arrivals, bytes += more_bytes;
    require(pending >= 0, "two expects in one phase");
    if (pending == 0 && bytes == 0) pending = 1, parity ^= 1;
  }
};
}  // namespace emulator

inline void cluster_sync() { emulator::meet_cluster(); }
inline void init_barrier(unsigned long long* barrier) { *reinterpret_cast<emulator::Barrier*>(barrier) = {0, 1, 0}; }
inline void expect(unsigned long long* barrier, int bytes) { emulator::Barrier::at(barrier).update(1, bytes); }

inline void await(unsigned long long* barrier, int parity) {
  const emulator::Barrier& own = emulator::Barrier::at(barrier);
  emulator::wait_until([&] { return own.parity != parity; });
}

inline void send(void* where, unsigned long long* barrier, int rank, const unsigned (&v)[4]) {
  emulator::send(rank, where, barrier, v, [](void* theirs) { emulator::Barrier::at(theirs).update(0, -16); });
}
