// The arithmetic of a CRF's sums, for its forward and backward passes.
//
// A step is a product of probabilities, which needs one exp for each tag. A sum that comes out tiny may have lost its
// terms to underflow: that tag *lags*, and is summed again in logarithms. So a row's *message* holds for each tag
// either the sum of the paths into it, which is positive, or the logarithm of that sum, which is negative.
#pragma once

#include <cmath>

#include "chain.h"
#include "functions.h"

constexpr int CRF_SLOTS = 2 * TILE_ROWS;
constexpr int SPAN = 256;  // the factor by which a row's largest mass may differ from 1 before the row is rescaled

// `a + b - top` for a sum near `top`, without losing the smaller term to a huge one.
template <class V, class T> INLINED inline V sum_less(V a, V b, T top) {
  return top < 0 ? (smaller(a, b) - top) + larger(a, b) : (larger(a, b) - top) + smaller(a, b);
}

// The paths that end in each tag of one row, with its emissions. All arrays have `pitch` numbers.
template <class T> struct Reached {
  T* mantissas;  // a tag's mass is its mantissa * exp(its offset) / 2^exponent
  T* offsets;
  T* masses;  // the largest is within a factor of SPAN of 1
  int exponent;
  T trusted;    // terms that underflowed do not matter to a sum of these masses that is at least this
  T top, rest;  // the offsets were lowered by both; `top` is not finite if no path is left

  static constexpr Index ARRAYS = 3;
  void use_memory(T* memory, Index pitch) {
    mantissas = memory;
    offsets = memory + pitch;
    masses = memory + 2 * pitch;
  }
};

template <class T> class Transitions {
  Buffer<T> arrivals;  // the chain's, each row minus its peak
  Buffer<T> peaks;     // of the transitions into each tag

 public:
  const Chain<T> chain;
  const Index tags, pitch, end;  // the end is a target after the last tag
  const bool defined;
  const T least_trusted;
  T end_peak;
  Buffer<T> factors;  // [tags + 1][pitch]: exp(arrivals)

  explicit Transitions(const Chain<T>& chain)
      : arrivals(chain.arrivals()),
        peaks(chain.pitch(), -INFINITE<T>),
        chain(chain),
        tags(chain.tags),
        pitch(chain.pitch()),
        end(tags),
        defined(chain.defined()),
        least_trusted(std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon() * SPAN * tags * tags),
        factors((tags + 1) * pitch) {
    for (Index to = 0; to <= end; ++to) {
      T* into = &arrivals[to * pitch];
      Vector<T> top = all(-INFINITE<T>);
      for (Index at = 0; at < pitch; at += LANES<T>) top = larger(load(into + at), top);
      const T peak = (to == end ? end_peak : peaks[to]) = across(top, larger);
      // A tag that nothing enters has a peak of -inf, so its factors do not matter. Factors of 1 never lag.
      for (Index at = 0; at < pitch; at += LANES<T>) {
        const Vector<T> lowered = peak == -INFINITE<T> ? Vector<T>{} : load(into + at) - peak;
        store(into + at, lowered);
        store(&factors[to * pitch + at], exponential(lowered));
      }
    }
  }

  Matrix<T> factors_from() const { return {factors.data(), tags, tags, pitch, 1}; }  // [to][from]
  const T* exits() const { return &factors[end * pitch]; }

  // What a row's message leaves out of each tag's score.
  const T* entries(bool first) const { return first ? &arrivals[(end + 1) * pitch] : peaks.data(); }

  // Adds a row's emissions to its message, which is in `row.mantissas`. A first row's message is all ones.
  INLINED void reach(Reached<T>& row, const T* emissions, bool first, bool lags) const {
    const T* entry = entries(first);
    T *const mantissas = row.mantissas, *const offsets = row.offsets, *const masses = row.masses;
    // A branch, so that the exps of a row without lag need not wait for the row before.
    if (lags) {
      for (Index at = 0; at < pitch; at += LANES<T>) {
        const Vector<T> message = load(mantissas + at);
        store(masses + at, load(entry + at) + smaller(message, Vector<T>{}));
        store(mantissas + at, message > 0 ? message : all(T(1)));
      }
      entry = masses;
    }
    const auto set_offsets = [&](auto offset_of) INLINED {
      Vector<T> top = all(-INFINITE<T>);
      each_part<T>(tags, [&](auto part) INLINED {
        const Vector<T> offset = offset_of(part.of(emissions), load(entry + part.at));
        store(offsets + part.at, offset);
        top = larger(offset, top);
      });
      return across(top, larger);
    };
    T lowering = row.top = set_offsets(plus);
    row.rest = 0;
    if (!(std::abs(row.top) < 64)) {
      if (!std::isfinite(row.top)) return fill_with_ones(row);
      lowering = row.rest = set_offsets([&](auto a, auto b) INLINED { return sum_less(a, b, row.top); });
    }

    Vector<T> largest = {};
    for (Index at = 0; at < pitch; at += LANES<T>) {
      const Vector<T> offset = load(offsets + at) - lowering, mass = load(mantissas + at) * exponential(offset);
      store(offsets + at, offset);
      store(masses + at, mass);
      largest = larger(mass, largest);
    }
    row.exponent = 0;
    row.trusted = least_trusted;
    // Most rows need no scaling, which spares the next one a wait for the largest mass.
    if (!bits_of(largest > T(1) / SPAN) || bits_of(largest > T(SPAN))) rescale(row, across(largest, larger));
  }

  void rescale(Reached<T>& row, T largest) const {
    row.exponent = exponent_of(largest);
    const T scale = power_of_two<T>(-row.exponent);
    for (Index at = 0; at < pitch; at += LANES<T>) store(row.masses + at, load(row.masses + at) * scale);
    // What underflowed grows with the rest. A sum that lags must be below 1, since its logarithm is known by its sign.
    row.trusted = smaller(row.trusted * larger(scale, T(1)), T(1));
  }

  // Keeps the arithmetic quick for a sequence whose score is settled.
  void fill_with_ones(Reached<T>& row) const {
    for (T* numbers : {row.mantissas, row.masses}) std::fill_n(numbers, pitch, T(1));
    std::fill_n(row.offsets, pitch, T(0));
    row.exponent = 0;
    row.trusted = 0;
  }

  // The logarithms of a row's masses, also of those that underflowed.
  void take_logarithms(const Reached<T>& row, T* logs) const {
    const T scaled = row.exponent * LN2;
    each_part<T>(tags, [&](auto part) INLINED {
      store(logs + part.at, load(row.offsets + part.at) + (logarithm(part.of(row.mantissas, T(1))) - scaled));
    });
  }

  // The best of the paths into `to`, from the `logs` of the row before.
  INLINED T top_into(const T* logs, Index to) const { return largest_sum(logs, &arrivals[to * pitch], pitch); }

  // The sum of those paths, over exp(top). `take` gets each vector of their terms.
  template <class Take> INLINED T sum_into(const T* logs, Index to, T top, Take take) const {
    if (top == -INFINITE<T>) return 1;
    const T* into = &arrivals[to * pitch];
    Vector<T> sum = {};
    for (Index at = 0; at < pitch; at += LANES<T>) {
      // Behind a finite mask, most vectors hold only terms that underflow.
      const Vector<T> lowered = load(logs + at) + load(into + at) - top;
      const Vector<T> terms = bits_of(lowered > T(-Format<T>::BIAS * LN2)) ? exponential(lowered) : Vector<T>{};
      take(at, terms);
      sum += terms;
    }
    return across(sum, plus);
  }

  INLINED T sum_into(const T* logs, Index to, T top) const {
    return sum_into(logs, to, top, [](Index, Vector<T>) {});
  }

  // The sum of the paths into the end, as a product.
  T leaving(const Reached<T>& row) const {
    Vector<T> sum = {};
    for (Index at = 0; at < pitch; at += LANES<T>) sum = fused(load(row.masses + at), load(exits() + at), sum);
    return across(sum, plus);
  }
};

// The lanes of a part in which the mask holds, as bits.
template <class M, class P> INLINED inline unsigned lanes_where(M mask, P part) {
  return bits_of(mask) & ((1u << part.count) - 1);
}

template <class M, class P, class Visit> INLINED inline void each_lane(M mask, P part, Visit visit) {
  for (unsigned bits = lanes_where(mask, part); bits; bits &= bits - 1) visit(part.at + __builtin_ctz(bits));
}
