// The activation that a recurrent cell may choose: tanh or relu.
#pragma once

#include "functions.h"

template <class V> INLINED inline V activate(bool relu, V x) { return relu ? larger(V{}, x) : hyperbolic_tangent(x); }

// The derivative, from what `activate` returned.
template <class V> INLINED inline V slope_at(bool relu, V activated) {
  return relu ? (activated > 0 ? V{} + 1 : V{}) : 1 - activated * activated;
}
