"""A recurrent layer on NumPy: the rows in time-major order, a chunk at a time, so that the gates stay in cache."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._device.dtypes import accumulator
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD
from cuseq._layout.plan import Plan
from cuseq._ops.rnn.layer import Carried, Kept, Layer, Needs, Weights

_CHUNK_ROWS = 512


@np.errstate(invalid="ignore", over="ignore")
def forward(x: Array, lod: LoD, layer: Layer, initial: Carried, saves: bool) -> tuple[Kept, Carried]:
    directions = layer.arranged(by_gate)
    hidden = layer.hidden
    last = _stacked(initial, lod, layer)
    kept = [np.empty((len(x), len(directions) * hidden), x.dtype) for _ in range(len(last) if saves else 1)]
    for d, weights in enumerate(directions):
        plan = lod.plan(layer.reverses(d))
        carried = last[:, d].take(plan.order, axis=1)
        for rows, steps in _chunks(plan):
            projected = _projected(x[rows], weights, d)
            found = np.empty((len(carried), len(rows), hidden), carried.dtype)
            for step, running in steps:
                found[:, step] = carried[:, running] = layer.cell.step(projected[:, step], carried[:, running], weights)
            for array, part in zip(kept, found, strict=False):
                array[rows, d * hidden : (d + 1) * hidden] = part
        last[:, d, plan.order] = carried
    return _paired(kept, x.dtype), _paired(last, x.dtype)


@np.errstate(invalid="ignore", over="ignore")
def backward(
    x: Array, lod: LoD, layer: Layer, initial: Carried, kept: Kept, d_states: Array, d_last: Carried, needs: Needs
) -> tuple[Array, Weights, Carried]:
    directions = layer.arranged(by_gate)
    hidden = layer.hidden
    starts, d_initial = _stacked(initial, lod, layer), _stacked(d_last, lod, layer)
    d_x = np.zeros(x.shape, starts.dtype)
    totals = Weights(
        *(part if part is None else np.zeros((len(directions), *part.shape), part.dtype) for part in directions[0])
    )
    for d, weights in enumerate(directions):
        plan = lod.plan(not layer.reverses(d))  # gradients flow the other way
        columns = slice(d * hidden, (d + 1) * hidden)
        previous = [
            _previous(array[:, columns], lod, start[d], layer.reverses(d))
            for array, start in zip(kept, starts, strict=False)
        ]
        d_carried = d_initial[:, d].take(plan.order, axis=1)
        for rows, steps in _chunks(plan):
            inputs, arriving = (a.astype(d_x.dtype, copy=False) for a in (x[rows], d_states[rows, columns]))
            before = np.array([array[rows] for array in previous], d_x.dtype)
            slopes = layer.cell.slopes(_projected(inputs, weights, d), before, weights)
            for step, running in steps:
                d_carried[0, running] += arriving[step]
                d_carried[:, running] = slopes.step_back(step, d_carried[:, running])
            d_projected, d_recurrent, d_peepholes = slopes.gradients()
            for gates, operand in zip(layer.cell.stages, slopes.operands, strict=True):
                totals.w_hh[d, gates] += d_recurrent[gates].mT @ operand
            totals.b_ih[d] += d_projected.sum(axis=1, keepdims=True)
            totals.b_hh[d] += d_recurrent.sum(axis=1, keepdims=True)
            if d_peepholes is not None:
                totals.peepholes[d] += d_peepholes
            if weights.w_ih is None:
                d_x.reshape(len(x), len(directions), -1, hidden)[rows, d] = d_projected.swapaxes(0, 1)
            else:
                totals.w_ih[d] += d_projected.mT @ inputs
                d_x[rows] += (d_projected @ weights.w_ih).sum(axis=0)
        d_initial[:, d, plan.order] = d_carried
    d_weights = (
        None if like is None else total.reshape(len(directions) * len(like), *like.shape[1:]).astype(x.dtype)
        for total, like in zip(totals, layer.directions[0], strict=True)
    )
    return d_x.astype(x.dtype, copy=False), Weights(*d_weights), _paired(d_initial, x.dtype)


def by_gate(layer: Layer) -> list[Weights]:
    """Each direction with the gates as a first axis, in the type that sums are kept in, and with both biases."""
    gates = layer.cell.gates
    hidden = layer.hidden
    wide = accumulator(layer.directions[0].w_hh.dtype)

    def matrix(given: Array) -> Array:
        return None if given is None else given.astype(wide, copy=False).reshape(gates, hidden, given.shape[1])

    def vectors(given: Array) -> Array:
        return None if given is None else given.astype(wide).reshape(-1, 1, hidden)

    def bias(given: Array) -> Array:
        return vectors(np.zeros(gates * hidden) if given is None else given)

    # Small products are faster if the transposes that they take are contiguous.
    return [
        Weights(matrix(w_ih), matrix(w_hh).mT.copy().mT, bias(b_ih), bias(b_hh), vectors(peepholes))
        for w_ih, w_hh, b_ih, b_hh, peepholes in layer.directions
    ]


def activate(relu: bool, x: Array) -> Array:
    return np.maximum(x, 0) if relu else np.tanh(x)


def slope_at(relu: bool, activated: Array) -> Array:
    """The derivative, from what `activate` returned."""
    return activated > 0 if relu else 1 - activated * activated


def sigmoid(x: Array) -> Array:
    """In place, as a tanh, which is faster than exp and cannot overflow."""
    x *= 0.5
    np.tanh(x, out=x)
    x += 1
    x *= 0.5
    return x


def _chunks(plan: Plan) -> Iterator[tuple[Integers, list[tuple[slice, slice]]]]:
    """Each chunk's source rows and, for each of its time steps, slices of the chunk and of the sorted sequences."""
    step_offsets = plan.step_offsets
    for start in range(0, len(plan.row_index), _CHUNK_ROWS):
        stop = min(start + _CHUNK_ROWS, len(plan.row_index))
        edges = step_offsets[step_offsets.searchsorted(start, "right") - 1 : step_offsets.searchsorted(stop) + 1]
        steps = []
        for begin, end in itertools.pairwise(edges.tolist()):
            low = max(begin, start)
            high = min(end, stop)
            steps.append((slice(low - start, high - start), slice(low - begin, high - begin)))
        yield plan.row_index[start:stop], steps


def _stacked(given: Carried, lod: LoD, layer: Layer) -> Array:
    """A copy, in the type that sums are kept in: (1 or 2, D, sequences, H)."""
    shape = 1 + layer.cell.has_memory, len(layer.directions), len(lod.lengths), layer.hidden
    stacked = np.zeros(shape, accumulator(layer.directions[0].w_hh.dtype))
    for own, array in zip(stacked, given, strict=False):
        if array is not None:
            own[...] = array
    return stacked


def _paired(arrays: Array, dtype: np.dtype[Any]) -> Carried:
    state, *memory = (array.astype(dtype, copy=False) for array in arrays)
    return state, memory[0] if memory else None


def _projected(inputs: Array, weights: Weights, direction: int) -> Array:
    """(G, rows, H): the input's products, with their bias."""
    inputs = inputs.astype(weights.b_ih.dtype, copy=False)
    if weights.w_ih is not None:
        return inputs @ weights.w_ih.mT + weights.b_ih
    gates, _, hidden = weights.b_ih.shape
    return inputs.reshape(len(inputs), -1, gates, hidden)[:, direction].swapaxes(0, 1) + weights.b_ih


def _previous(kept: Array, lod: LoD, initial: Array, reverse: bool) -> Array:
    """The state, or the memory, that each row started from."""
    previous = np.roll(kept, -1 if reverse else 1, axis=0)
    first_rows = lod.offsets[1:] - 1 if reverse else lod.offsets[:-1]
    has_rows = lod.lengths > 0
    previous[first_rows[has_rows]] = initial[has_rows]
    return previous
