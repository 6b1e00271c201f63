// What the CTC kernels share: where a sequence's lattice lies, and the kinds of number that its states hold.
//
// A target's states are taken as pairs of a blank and the label after it; the last pair has no label. Each kind of
// number takes one word, and has `+` to join paths and `*` to extend them.
//
// Macros: crf.cuh's.
#include "crf.cuh"

using Word = unsigned long long;
constexpr float LOG2_E = 1.44269502f, LOG2_E_REST = 1.92596303e-8f;
constexpr double LN2 = 0.693147180559945309417;

// fraction * 2^exponent. Each state has an exponent of its own, so none underflows, and a step needs no exp or log.
// Exponents are whole numbers, or -inf for zero. They stay exact below REACH.
struct alignas(Word) Scaled {
  float fraction, exponent;

  static constexpr float REACH = 1 << 21;
  static constexpr float ROUNDER = 3 << 22;  // adding it leaves the nearest integer in the lowest bits

  __device__ static Scaled of_logarithm(float x) {
    const float whole = fmaf(x, LOG2_E, ROUNDER) - ROUNDER;
    const float rest = fmaf(x, LOG2_E_REST, fmaf(x, LOG2_E, -whole));
    return {exp2f(fminf(fmaxf(rest, -1), 1)), whole};  // `rest` is larger only for a state that cannot matter
  }
  // 0 below the normal numbers, and for NaN.
  __device__ static float power_of_two(float whole) {
    return __uint_as_float(__float_as_uint(fmaxf(whole, -127) + (ROUNDER + 127)) << 23);
  }

  __device__ double logarithm() const { return exponent * LN2 + log(double(fraction)); }
  // This value divided by 2^(the total's exponent).
  __device__ float share_of(Scaled total) const { return fraction * power_of_two(exponent - total.exponent); }

  __device__ Scaled operator*(Scaled other) const { return {fraction * other.fraction, exponent + other.exponent}; }
  __device__ Scaled operator+(Scaled other) const {
    const float scale = power_of_two(-fabsf(exponent - other.exponent));
    const bool leads = exponent > other.exponent;
    const float sum = fmaf(leads ? other.fraction : fraction, scale, leads ? fraction : other.fraction);
    return {sum, fmaxf(exponent, other.exponent)};
  }

  // Brings the fraction back between 1 and 2. A step changes it by a factor of 6 at most.
  __device__ void normalise() {
    const unsigned bits = __float_as_uint(fraction);
    exponent += __uint_as_float(__float_as_uint(ROUNDER) + (bits >> 23)) - (ROUNDER + 127);
    fraction = __uint_as_float((bits & 0x7fffff) | __float_as_uint(1.f));
  }
};

// A logarithm. The sum of the paths, or with BEST only the best of them.
template <bool BEST> struct Logged {
  double value;

  __device__ static Logged of_logarithm(double x) { return {x}; }
  __device__ double logarithm() const { return value; }
  __device__ double share_of(Logged total) const { return exp(fmin(value - total.value, 1.)); }

  __device__ Logged operator*(Logged other) const { return {value + other.value}; }
  __device__ Logged operator+(Logged other) const {
    const double top = value > other.value ? value : other.value;
    if (BEST || top == -infinity<double>()) return {top};
    return {top + log1p(exp(-fabs(value - other.value)))};
  }
  __device__ void normalise() {}
};

template <class Number> struct alignas(2 * sizeof(Word)) Pair { Number blank, label; };

struct Header {
  Word total;     // a Scaled, or else a Logged
  Word is_quick;  // which of them, here and in the nodes
};

#define BATCH_PARAMETERS(ENTRY)                                                                        \
  const Index *__restrict__ table, Index sequences, Index blank, ENTRY *entries, Index sequence_pitch, \
      Index row_pitch, Word *workspace
#define LATTICE_OF(SEQUENCE) Lattice(table, sequences, SEQUENCE, blank, sequence_pitch, row_pitch, workspace)

// The table holds: the offsets of the rows, targets and workspaces; the sequences, longest first; and the labels.
__device__ inline Index sequence_at(Index position, const Index* table, Index sequences) {
  return table[3 * (sequences + 1) + position];
}

// One sequence's lattice. For the sums, its workspace holds a Header, the nodes of each direction if there are two,
// and then each direction's offsets and edges. For an alignment, it holds those two and then one strip's back-pointers.
// If the target does not fit, there is only the Header.
struct Lattice {
  Index first_row, rows, size;  // `size` is the length of the target
  const Index* target;
  Index blank;
  Index first_entry, row_pitch;  // of its log-probabilities, or their gradients
  Word* workspace;

  __device__ Lattice(const Index* table, Index sequences, Index sequence, Index blank, Index sequence_pitch,
                     Index row_pitch, Word* all_workspaces)
      : blank(blank), row_pitch(row_pitch) {
    const Index* row_at = table + sequence;
    const Index* label_at = row_at + sequences + 1;
    const Index* workspace_at = label_at + sequences + 1;
    first_row = row_at[0];
    rows = row_at[1] - first_row;
    size = label_at[1] - label_at[0];
    target = table + 4 * sequences + 3 + label_at[0];
    first_entry = sequence_pitch ? sequence * sequence_pitch : first_row * row_pitch;
    workspace = all_workspaces + workspace_at[0];
  }

  __device__ bool fits() const { return size <= rows; }

  // Where a pair has no label, the blank stands in. Such a state leads nowhere.
  __device__ Index label_of(Index pair, bool mirrored = false) const {
    return pair >= 0 && pair < size ? target[mirrored ? size - 1 - pair : pair] : blank;
  }

  __device__ Header& header() const { return *reinterpret_cast<Header*>(workspace); }
  // [rows, size + 1]. Direction 0 has the paths up to and including a row. 1 is mirrored, and has the paths after it.
  template <class Number> __device__ Pair<Number>* nodes(int direction) const {
    return reinterpret_cast<Pair<Number>*>(&header() + 1) + direction * rows * (size + 1);
  }
};

// The total with the offsets that were taken out, or NaN if it is undefined or overflows to +inf.
__device__ inline Score score_of(double total, double taken_out, bool is_defined) {
  const Score score = total == -infinity<double>() ? total : total + taken_out;
  return is_defined && !undefined(score) ? score : not_a_number<Score>();
}
