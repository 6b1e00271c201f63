"""The GRU cell, with its arithmetic on NumPy. Gates are in the order r, z, n."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cuseq._device import Array
from cuseq._ops.rnn.layer import Weights
from cuseq._ops.rnn.reference import activate, sigmoid, slope_at


class _Gates(NamedTuple):
    reset: Array
    update: Array
    candidate: Array
    scaled: Array  # what the reset gate multiplied


class GruCell(NamedTuple):
    reset_after: bool = True
    relu: bool = False  # the candidate's activation, in place of tanh
    name: str = "gru"  # a field, so that this tuple never equals another cell's
    gates: int = 3
    has_memory: bool = False
    adds_products: bool = False

    @property
    def stages(self) -> Sequence[slice]:
        return [slice(0, 3)] if self.reset_after else [slice(0, 2), slice(2, 3)]

    @property
    def options(self) -> dict[str, bool]:
        return {"RESET_AFTER": self.reset_after, "RELU": self.relu}

    def step(self, projected: Array, previous: Array, weights: Weights) -> Array:
        _, update, candidate, _ = _gates(self, projected, previous[0], weights.w_hh, weights.b_hh)
        return candidate + update * (previous - candidate)

    def slopes(self, projected: Array, previous: Array, weights: Weights) -> "_Slopes":
        gates = _gates(self, projected, previous[0], weights.w_hh, weights.b_hh)
        return _Slopes(self, gates, previous[0], weights.w_hh)


def _gates(cell: GruCell, projected: Array, state: Array, w_hh: Array, b_hh: Array) -> _Gates:
    first = 3 if cell.reset_after else 2
    sums = state @ w_hh[:first].mT
    sums += b_hh[:first]
    sigmoids = sigmoid(projected[:2] + sums[:2])
    reset, update = sigmoids[0], sigmoids[1]
    scaled = sums[2] if cell.reset_after else state
    inner = reset * scaled if cell.reset_after else (reset * scaled) @ w_hh[2].T + b_hh[2]
    inner += projected[2]
    return _Gates(reset, update, activate(cell.relu, inner), scaled)


class _Slopes:
    """Derivatives for the recurrent sums of r, z and n, then for n's projection.

    `step_back` turns its rows of them into gradients, in place.
    """

    def __init__(self, cell: GruCell, gates: _Gates, previous: Array, w_hh: Array) -> None:
        reset, update, candidate, scaled = gates
        self._reset_after = cell.reset_after
        self._gates = gates
        self._w_hh = np.ascontiguousarray(w_hh)
        of_candidate = (1 - update) * slope_at(cell.relu, candidate)
        of_update = update * (1 - update) * (previous - candidate)
        of_reset = reset * (1 - reset) * scaled  # for the gradient of `reset * scaled`
        if cell.reset_after:
            self._slopes = np.stack([of_reset * of_candidate, of_update, reset * of_candidate, of_candidate])
        else:
            self._slopes = np.stack([of_reset, of_update, of_candidate])
        self.operands: Sequence[Array] = [previous] if cell.reset_after else [previous, reset * previous]

    def gradients(self) -> tuple[Array, Array, None]:
        return self._slopes[[0, 1, -1]], self._slopes[:3], None

    def step_back(self, rows: slice, d_carried: Array) -> Array:
        d_sums = self._slopes[:, rows]
        kept = d_carried * self._gates.update[rows]
        if self._reset_after:
            d_sums *= d_carried
            return kept + (d_sums[:3] @ self._w_hh).sum(axis=0)
        d_sums[1:] *= d_carried
        d_operand = d_sums[2] @ self._w_hh[2]
        d_sums[0] *= d_operand
        return kept + d_operand * self._gates.reset[rows] + (d_sums[:2] @ self._w_hh[:2]).sum(axis=0)
