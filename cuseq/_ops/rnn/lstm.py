"""The LSTM cell, with its arithmetic on NumPy. Gates are in the order i, f, g, o, and peepholes i, f, o."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cuseq._device import Array
from cuseq._ops.rnn.layer import Weights
from cuseq._ops.rnn.reference import activate, sigmoid, slope_at


class _Gates(NamedTuple):
    input: Array
    forget: Array
    candidate: Array
    output: Array
    memory: Array  # the new one


class LstmCell(NamedTuple):
    peepholes: bool = False
    relu: bool = False  # the activation of the candidate and of the memory, in place of tanh
    name: str = "lstm"
    gates: int = 4
    has_memory: bool = True
    adds_products: bool = True

    @property
    def stages(self) -> Sequence[slice]:
        return [slice(0, 4)]

    @property
    def options(self) -> dict[str, bool]:
        return {"PEEPHOLES": self.peepholes, "RELU": self.relu}

    def step(self, projected: Array, previous: Array, weights: Weights) -> Array:
        gates = _gates(self, projected, previous, weights)
        return np.array([gates.output * activate(self.relu, gates.memory), gates.memory])

    def slopes(self, projected: Array, previous: Array, weights: Weights) -> "_Slopes":
        return _Slopes(self, _gates(self, projected, previous, weights), previous, weights)


def _gates(cell: LstmCell, projected: Array, previous: Array, weights: Weights) -> _Gates:
    state, old_memory = previous
    sums = state @ weights.w_hh.mT
    sums += weights.b_hh
    sums += projected
    if weights.peepholes is not None:
        sums[:2] += weights.peepholes[:2] * old_memory
    input, forget = sigmoid(sums[:2])
    candidate = activate(cell.relu, sums[2])
    memory = forget * old_memory + input * candidate
    if weights.peepholes is not None:
        sums[3] += weights.peepholes[2] * memory
    return _Gates(input, forget, candidate, sigmoid(sums[3]), memory)


class _Slopes:
    """Derivatives of the new memory for the sums of i, f and g, then of the state for the sum of o.

    `step_back` turns its rows of them into gradients, in place.
    """

    def __init__(self, cell: LstmCell, gates: _Gates, previous: Array, weights: Weights) -> None:
        input, forget, candidate, output, memory = gates
        state, old_memory = previous
        activated = activate(cell.relu, memory)
        of_input = candidate * input * (1 - input)
        of_forget = old_memory * forget * (1 - forget)
        of_candidate = input * slope_at(cell.relu, candidate)
        of_output = activated * output * (1 - output)
        self._slopes = np.stack([of_input, of_forget, of_candidate, of_output])
        self._state_by_memory = output * slope_at(cell.relu, activated)
        self._memory_by_old = forget
        self._peephole_inputs = None
        if weights.peepholes is not None:
            self._state_by_memory += weights.peepholes[2] * of_output
            self._memory_by_old = forget + weights.peepholes[0] * of_input + weights.peepholes[1] * of_forget
            self._peephole_inputs = np.stack([old_memory, old_memory, memory])
        self._w_hh = np.ascontiguousarray(weights.w_hh)
        self.operands: Sequence[Array] = [state]

    def gradients(self) -> tuple[Array, Array, Array]:
        d_sums = self._slopes
        if self._peephole_inputs is None:
            return d_sums, d_sums, None
        return d_sums, d_sums, (d_sums[[0, 1, 3]] * self._peephole_inputs).sum(axis=1, keepdims=True)

    def step_back(self, rows: slice, d_carried: Array) -> Array:
        d_state, d_memory = d_carried
        d_memory = d_memory + d_state * self._state_by_memory[rows]
        d_sums = self._slopes[:, rows]
        d_sums[:3] *= d_memory
        d_sums[3] *= d_state
        return np.array([(d_sums @ self._w_hh).sum(axis=0), d_memory * self._memory_by_old[rows]])
