// The expectation step of an HMM with few states, which a sweep keeps in scalar registers. Arrays are [states][rows].
//
// The forward and the backward sweep need nothing of each other, so even one series has two threads. A last pass, with
// vectors along time, joins them. All of it multiplies probabilities, and gives up if one may have been lost: a mass
// below 1e-308 is dropped, which does not matter while each row's sum is above LEAST_SUM and each state is then reached
// with LEAST_ARRIVING of that sum.
#pragma once

#include <array>
#include <cmath>
#include <numeric>

#include "functions.h"
#include "hmm_blocks.h"

constexpr int MOST_FEW_STATES = 8;

struct FewStates {
  const double *log_densities, *start, *transitions;
  Index states;
  const Index* offsets;
  Index sequences;

  auto fields() { return std::tie(log_densities, start, transitions, states, offsets, sequences); }
  Index rows() const { return offsets[sequences]; }

  // The first sequence that starts at this row or later.
  Index sequence_from(Index row) const { return std::lower_bound(offsets, offsets + sequences, row) - offsets; }

  // Asks for the memory of some later rows, which then arrives while a sweep waits for its own arithmetic.
  INLINED void fetch(Range later, double* masses) const {
    constexpr Index LINE = CACHE_LINE / sizeof(double);
    for (Index row = divided_up(later.first, LINE) * LINE; row < later.stop; row += LINE) {
      for (Index at = row; at < states * rows(); at += rows()) {
        __builtin_prefetch(log_densities + at);
        __builtin_prefetch(masses + at, 1);
      }
    }
  }

  // Fills `chances` with the densities over the largest of their row. Returns the sum of the logarithms of those.
  double scale_densities(Range block, const ColumnBlock& chances) const {
    const double* const first = log_densities + block.first;
    Vector<double> total = {};
    each_part<double>(block.size(), [&](auto part) INLINED {
      Vector<double> top = part.of(first);
      for (Index state = 1; state < states; ++state) top = larger(part.of(first + state * rows()), top);
      for (Index state = 0; state < states; ++state)
        store(chances[state] + part.at, exponential(part.of(first + state * rows()) - top));
      total += top;
    });
    return across(total, plus);
  }
};

// The paths from one end of a sequence to the row in hand.
template <int STATES> struct Sweep {
  static constexpr double RESCALED_BELOW = 0x1p-64, LEAST_SUM = 1e-100, LEAST_ARRIVING = 1e-170;
  double moves[STATES][STATES], entry[STATES];
  double arriving[STATES] = {};
  double sum = 1;             // of the last row's masses
  double least_arriving = 1;  // at any state of any row
  Index exponents = 0;        // of all that the masses were divided by

  Sweep(const FewStates& model, bool is_backward) {
    for (int from = 0; from < STATES; ++from) {
      entry[from] = is_backward ? 1 : model.start[from];
      for (int to = 0; to < STATES; ++to)
        moves[from][to] = model.transitions[is_backward ? to * STATES + from : from * STATES + to];
    }
  }

  // Takes `count` rows from `at` on, in this direction, and replaces their chances with their masses.
  bool walk(const ColumnBlock& chances, Index at, Index count, Index direction) {
    std::array<double, STATES> next, masses;
    std::copy_n(arriving, STATES, next.begin());
    double total = sum, least = least_arriving;
    for (; count; --count, at += direction) {
      for (int state = 0; state < STATES; ++state) masses[state] = next[state] * chances[state][at];
      total = std::accumulate(masses.begin() + 1, masses.end(), masses[0]);
      if (!(total >= RESCALED_BELOW)) {
        if (!(total >= LEAST_SUM)) return false;
        const double scale = power_of_two<double>(-exponent_of(total));
        exponents += exponent_of(total);
        total *= scale;
        for (double& mass : masses) mass *= scale;
      }
      for (int to = 0; to < STATES; ++to) {
        chances[to][at] = masses[to];
        next[to] = masses[0] * moves[0][to];
        for (int from = 1; from < STATES; ++from) next[to] += masses[from] * moves[from][to];
      }
      least = smaller(std::accumulate(next.begin() + 1, next.end(), next[0], smaller), least);
    }
    std::copy_n(next.begin(), STATES, arriving);
    sum = total;
    least_arriving = least;
    return true;
  }
};

// Sweeps some sequences into `masses`. Returns their log-likelihood, or NaN if it gives up.
template <int STATES>
double sweep_few_states(const FewStates& model, Range sequences, bool is_backward, double* masses) {
  constexpr Index STRETCH_ROWS = 32;  // between fetches
  const FlushToZero flushing;
  const Range rows = {model.offsets[sequences.first], model.offsets[sequences.stop]};
  const ColumnBlock chances(STATES);
  Sweep<STATES> sweep(model, is_backward);
  double log_likelihood = 0;
  Index begun = 0, left = 0;  // sequences, and rows of the last of them
  for (Index done = 0; done < rows.size(); done += BLOCK_ROWS) {
    may_stop(BLOCK_ROWS * STATES * STATES);
    const Index size = std::min(BLOCK_ROWS, rows.size() - done);
    const Index first = is_backward ? rows.stop - done - size : rows.first + done;
    log_likelihood += model.scale_densities({first, first + size}, chances);
    for (Index walked = 0; walked < size;) {
      if (!left) {
        const Index sequence = is_backward ? sequences.stop - ++begun : sequences.first + begun++;
        left = model.offsets[sequence + 1] - model.offsets[sequence];
        std::copy_n(sweep.entry, STATES, sweep.arriving);
        continue;
      }
      const Index count = std::min({left, size - walked, STRETCH_ROWS});
      const Index ahead = is_backward ? first + size - walked - count - BLOCK_ROWS : first + walked + BLOCK_ROWS;
      model.fetch({std::max(ahead, rows.first), std::min(ahead + count, rows.stop)}, masses);
      if (!sweep.walk(chances, is_backward ? size - 1 - walked : walked, count, is_backward ? -1 : 1))
        return NOT_A_NUMBER<double>;
      walked += count;
      left -= count;
      if (!left && !is_backward) log_likelihood += std::log(sweep.sum);
    }
    if (!is_backward && sweep.least_arriving < sweep.LEAST_ARRIVING) return NOT_A_NUMBER<double>;
    chances.put({masses, model.rows(), STATES, true}, {first, first + size});
  }
  return log_likelihood + sweep.exponents * LN2;
}

// Turns a block of the backward masses into marginals. It adds to `sums`: the marginals of first rows, and then the
// expected transitions, each over its probability. `forward` may be read from one number before its start.
template <int STATES>
void join_few_states(const FewStates& model, Range block, const double* forward, double* backward, double* sums) {
  using V = Vector<double>;
  double is_first[BLOCK_ROWS] = {};
  for (Index sequence = model.sequence_from(block.first); model.offsets[sequence] < block.stop; ++sequence)
    is_first[model.offsets[sequence] - block.first] = 1;

  const Index rows = model.rows();
  V starts[STATES] = {}, pairs[STATES][STATES] = {};
  each_part<double>(block.size(), [&](auto part) INLINED {
    const auto begins = part.of(is_first) > 0;
    V before[STATES], arriving[STATES], after[STATES], total = {};
    for (int state = 0; state < STATES; ++state) before[state] = part.of(forward + state * rows + block.first - 1);
    for (int to = 0; to < STATES; ++to) {
      V sum = {};
      for (int from = 0; from < STATES; ++from)
        sum = fused(before[from], all(model.transitions[from * STATES + to]), sum);
      arriving[to] = begins ? all(model.start[to]) : sum;
      after[to] = part.of(backward + to * rows + block.first);
      total = fused(arriving[to], after[to], total);
    }
    const V scale = total > 0 ? 1 / total : V{};  // it is 0 only past the last row
    for (int to = 0; to < STATES; ++to) {
      const V ratio = after[to] * scale, marginal = arriving[to] * ratio;
      part.put(backward + to * rows + block.first, marginal);
      starts[to] += begins ? marginal : V{};
      for (int from = 0; from < STATES; ++from)
        pairs[from][to] = fused(before[from], begins ? V{} : ratio, pairs[from][to]);
    }
  });
  for (int to = 0; to < STATES; ++to) {
    sums[to] += across(starts[to], plus);
    for (int from = 0; from < STATES; ++from) sums[(1 + from) * STATES + to] += across(pairs[from][to], plus);
  }
}

template <int... FEWER> constexpr auto kernels_by_states(std::integer_sequence<int, FEWER...>) {
  return std::array{std::pair{&sweep_few_states<FEWER + 1>, &join_few_states<FEWER + 1>}...};
}

// Returns the log-likelihood, or NaN if it gives up. `counts` has a row for the first states, then the moves.
// `masses` has room for one number, the forward masses and the marginals, in that order.
inline double expect_few_states(FewStates model, double* masses, double* counts, Index allowed) {
  const auto kernels = kernels_by_states(std::make_integer_sequence<int, MOST_FEW_STATES>()).at(model.states - 1);
  const auto sweep = kernels.first;
  const auto join = kernels.second;
  const Index rows = model.rows(), states = model.states, size = (1 + states) * states;
  const int threads = threads_for(rows * (20.0 + 2 * states * states), allowed);
  double *const forward = masses + 1, *const marginals = forward + states * rows;
  forward[-1] = 0;

  const Shares shares(rows, size);
  const Buffer<double> log_likelihoods(2 * shares.count);
  std::atomic<Index> next = 0;
  share_out(threads, [&](int) {
    for (Index task; (task = next++) < 2 * shares.count;) {
      const Range own = shares[task / 2], sequences = {model.sequence_from(own.first), model.sequence_from(own.stop)};
      const bool is_backward = task % 2;
      log_likelihoods[task] = sweep(model, sequences, is_backward, is_backward ? marginals : forward);
    }
  });
  double log_likelihood = 0;
  for (Index task = 0; task < 2 * shares.count; ++task) {
    if (is_nan(log_likelihoods[task])) return NOT_A_NUMBER<double>;
    if (task % 2 == 0) log_likelihood += log_likelihoods[task];
  }

  shares.sum(counts, size, threads, [&](Range own, auto totals) {
    const FlushToZero flushing;
    for (Index share = own.first; share < own.stop; ++share)
      each_block(shares[share], size, [&](Range block) { join(model, block, forward, marginals, totals(share)); });
  });
  for (Index move = 0; move < states * states; ++move) counts[states + move] *= model.transitions[move];
  return log_likelihood;
}
