// The log-densities and the moments of an HMM's normal distributions, in float64. See _ops/hmm/reference.py.
//
// Macros: IS_FULL (1 or 0).
#include "common.cuh"

// One thread for each row of each component. A warp mostly has one component, so its lanes share their loads of that.
extern "C" __global__ void normal_densities(const double* __restrict__ x, Index rows, Index features, Index components,
                                            const double* __restrict__ means, const double* __restrict__ whitening,
                                            const double* __restrict__ log_norms, double* densities, Index row_stride,
                                            Index component_stride) {
  const Index row = thread_in_grid() % rows, component = thread_in_grid() / rows;
  if (component >= components) return;
  const double *const values = x + row * features, *const mean = means + component * features;
  double sum = 0;
  for (Index feature = 0, at = component * features; feature < features; ++feature, ++at) {
    double white = 0;
    if (IS_FULL) {
      for (Index other = 0; other <= feature; ++other)
        white = fma(whitening[at * features + other], values[other] - mean[other], white);
    } else {
      white = whitening[at] * (values[feature] - mean[feature]);
    }
    if (IS_FULL || !isnan(values[feature])) sum += fma(white, white, log_norms[at]);
  }
  densities[row * row_stride + component * component_stride] = -0.5 * sum;
}

// One warp for each share of the rows, component, feature and second moment. Its lanes take turns at the rows, so the
// sums have a fixed order. `partial` is (shares, components, features, the weight + the first + the second moments).
extern "C" __global__ void normal_moments(const double* __restrict__ x, Index rows, Index features, Index components,
                                          const double* __restrict__ means, const double* __restrict__ weights,
                                          Index row_stride, Index component_stride, Index shares, double* partial) {
  const Index seconds = IS_FULL ? features : 1, warp = thread_in_grid() / WARP, line = warp / seconds;
  const Index feature = line % features, component = line / features % components, share = line / features / components;
  const Index second = warp % seconds, other = IS_FULL ? second : feature;
  if (share >= shares || other > feature) return;

  const double mean = means[component * features + feature], other_mean = means[component * features + other];
  double total = 0, first_moment = 0, second_moment = 0;
  for (Index row = rows * share / shares + threadIdx.x % WARP; row < rows * (share + 1) / shares; row += WARP) {
    const double value = x[row * features + feature], other_value = x[row * features + other];
    if (isnan(value) || isnan(other_value)) continue;
    const double weight = weights[row * row_stride + component * component_stride], product = weight * (value - mean);
    total += weight;
    first_moment += product;
    second_moment = fma(product, other_value - other_mean, second_moment);
  }
  total = sum_of_lanes(total);
  first_moment = sum_of_lanes(first_moment);
  second_moment = sum_of_lanes(second_moment);
  if (threadIdx.x % WARP) return;
  double* const own = partial + line * (2 + seconds);
  own[2 + second] = second_moment;
  if (other == feature) own[0] = total, own[1] = first_moment;
  else partial[(line - feature + other) * (2 + seconds) + 2 + feature] = second_moment;
}
