"""The GRU on NumPy: time-major, one chunk of rows at a time, so that the projections stay in cache.

Gate arrays are (3, rows, H), which makes each gate of a step contiguous.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cuseq._device import Array, log_choice
from cuseq._device.dtypes import accumulator
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD
from cuseq._ops.gru.layer import Cell, Layer

_CHUNK_ROWS = 1024


class _Direction(NamedTuple):
    """One direction's weights, in the type that sums are kept in."""

    w_ih: Array  # (3, H, I) or None
    w_hh: Array  # (3, H, H), each gate transposed
    bias: Array  # (3, 1, H): all that can be added to the projections
    candidate_bias: Array  # (H,): what the reset gate scales, if it comes after


def prepare(w_hh: Array) -> Array:
    directions, _, hidden = w_hh.shape
    return np.ascontiguousarray(w_hh.reshape(directions, 3, hidden, hidden).swapaxes(2, 3), accumulator(w_hh.dtype))


@np.errstate(invalid="ignore", over="ignore")
def forward(x: Array, lod: LoD, layer: Layer, cell: Cell, h0: Array, prepared: Array = None) -> tuple[Array, Array]:
    log_choice("gru", "numpy", "the arrays are on the host")
    prepared = prepare(layer.w_hh) if prepared is None else prepared
    directions, _, hidden = layer.w_hh.shape
    states = np.empty((len(x), directions, hidden), x.dtype)
    last = np.empty((directions, len(lod.lengths), hidden), x.dtype)
    for d in range(directions):
        weights, plan = _direction(layer, prepared, cell, d), lod.plan(cell.reverses(d))
        h = _in_order(h0, d, plan.order, weights)
        for rows, steps in _chunks(plan.step_offsets, plan.row_index):
            gates = _projected(_inputs(x, rows, d, weights), weights)
            for within, sequences in steps:
                _step(gates[:, within], h[sequences], weights, cell)
            states[rows, d] = gates[2]
        last[d, plan.order] = h
    return states.reshape(len(x), directions * hidden), last


def _step(gates: Array, h: Array, weights: _Direction, cell: Cell) -> None:
    """Advance `h` in place, and leave a copy of it in `gates[2]`."""
    _activate(gates, h, weights, cell)
    candidate = gates[2]
    h -= candidate
    h *= gates[1]
    h += candidate
    candidate[...] = h


def _activate(gates: Array, h: Array, weights: _Direction, cell: Cell) -> Array:
    """Turn projections into r, z and n, in place. Returns what the reset gate multiplied."""
    sigmoids, candidate = gates[:2], gates[2]
    sums = h @ (weights.w_hh if cell.reset_after else weights.w_hh[:2])
    # The sigmoid as a tanh, which is faster than exp and cannot overflow.
    sigmoids += sums[:2]
    sigmoids *= 0.5
    np.tanh(sigmoids, out=sigmoids)
    sigmoids *= 0.5
    sigmoids += 0.5
    if cell.reset_after:
        gated = sums[2]
        gated += weights.candidate_bias
        candidate += np.multiply(gates[0], gated, out=sums[0])
    else:
        gated = h
        candidate += np.multiply(gates[0], h, out=sums[0]) @ weights.w_hh[2]
    if cell.activation == "relu":
        np.maximum(candidate, 0, out=candidate)
    else:
        np.tanh(candidate, out=candidate)
    return gated


@np.errstate(invalid="ignore", over="ignore")
def backward(
    x: Array, lod: LoD, layer: Layer, cell: Cell, h0: Array, states: Array, d_states: Array, d_last: Array
) -> tuple[Array, Layer, Array]:
    prepared = prepare(layer.w_hh)
    (directions, _, hidden), wide = layer.w_hh.shape, prepared.dtype
    d_x, d_h0 = np.zeros(x.shape, wide), np.empty((directions, len(lod.lengths), hidden), x.dtype)
    d_w_ih = np.zeros((directions, 3, hidden, 0 if layer.w_ih is None else x.shape[1]), wide)
    d_w_hh, d_biases = np.zeros_like(prepared), np.zeros((2, directions, 3, hidden), wide)
    for d in range(directions):
        # Gradients flow the other way, so they follow the other plan.
        weights, plan = _direction(layer, prepared, cell, d), lod.plan(not cell.reverses(d))
        columns, w_hh = slice(d * hidden, (d + 1) * hidden), np.ascontiguousarray(weights.w_hh.swapaxes(1, 2))
        previous = _previous(states[:, columns], lod, None if h0 is None else h0[d], cell.reverses(d))
        carried = _in_order(d_last, d, plan.order, weights)
        for rows, steps in _chunks(plan.step_offsets, plan.row_index):
            inputs, h = _inputs(x, rows, d, weights), previous[rows].astype(wide, copy=False)
            gates = _projected(inputs, weights)
            slopes = _slopes(gates, _activate(gates, h, weights, cell), h, cell)
            arriving = d_states[rows, columns].astype(wide, copy=False)
            for within, sequences in steps:
                _step_back(slopes[:, within], gates[:, within], arriving[within], carried[sequences], w_hh, cell)
            d_sums, d_projected = slopes[1:], slopes[[1, 2, 0]] if cell.reset_after else slopes[1:]
            d_w_hh[d, :2] += d_sums[:2].mT @ h
            d_w_hh[d, 2] += d_sums[2].T @ (h if cell.reset_after else gates[0] * h)
            d_biases[:, d] += d_projected.sum(axis=1), d_sums.sum(axis=1)
            if layer.w_ih is None:
                d_x.reshape(len(x), directions, 3, hidden)[rows, d] = d_projected.swapaxes(0, 1)
            else:
                d_w_ih[d] += d_projected.mT @ inputs
                d_x[rows] += (d_projected @ weights.w_ih).sum(axis=0)
        d_h0[d, plan.order] = carried
    pairs = zip((d_w_ih, d_w_hh, *d_biases), layer, strict=True)
    d_layer = Layer(*(None if like is None else total.reshape(like.shape).astype(x.dtype) for total, like in pairs))
    return d_x.astype(x.dtype, copy=False), d_layer, d_h0


def _slopes(gates: Array, gated: Array, h: Array, cell: Cell) -> Array:
    """How a state moves with n's projection, and with the recurrent sums of r, z and n: (4, rows, H).

    If the reset comes before, the slope for r is that of `r * h` instead.
    """
    reset, update, candidate = gates
    slopes = np.empty((4, *h.shape), h.dtype)
    admitted = 1 - update
    np.multiply(admitted, candidate > 0 if cell.activation == "relu" else 1 - candidate * candidate, out=slopes[0])
    np.multiply(admitted * update, h - candidate, out=slopes[2])
    np.multiply(slopes[0], reset if cell.reset_after else 1, out=slopes[3])
    np.multiply((1 - reset) * gated, slopes[3] if cell.reset_after else reset, out=slopes[1])
    return slopes


def _step_back(slopes: Array, gates: Array, arriving: Array, carried: Array, w_hh: Array, cell: Cell) -> None:
    """Turn the slopes into gradients, and carry the state's gradient one row back, both in place."""
    carried += arriving
    if cell.reset_after:
        slopes *= carried
        carried *= gates[1]
        carried += (slopes[1:] @ w_hh).sum(axis=0)
    else:
        slopes[2:] *= carried
        d_gated = slopes[3] @ w_hh[2]
        slopes[1] *= d_gated
        carried *= gates[1]
        carried += d_gated * gates[0] + (slopes[1:3] @ w_hh[:2]).sum(axis=0)


def _direction(layer: Layer, prepared: Array, cell: Cell, d: int) -> _Direction:
    directions, _, hidden, _ = prepared.shape
    b_ih, b_hh = (
        np.zeros((3, 1, hidden), prepared.dtype) if bias is None else bias[d].astype(prepared.dtype).reshape(3, 1, -1)
        for bias in (layer.b_ih, layer.b_hh)
    )
    outside = 2 if cell.reset_after else 3
    b_ih[:outside] += b_hh[:outside]
    w_ih = layer.w_ih
    if w_ih is not None:
        w_ih = w_ih.reshape(directions, 3, hidden, w_ih.shape[1])[d].astype(prepared.dtype, copy=False)
    return _Direction(w_ih, prepared[d], b_ih, b_hh[2, 0])


def _chunks(step_offsets: Integers, row_index: Integers) -> Iterator[tuple[Integers, list[tuple[slice, slice]]]]:
    """Each chunk's source rows, and its part of each step: where in the chunk, and which of the sorted sequences."""
    for start in range(0, len(row_index), _CHUNK_ROWS):
        stop = min(start + _CHUNK_ROWS, len(row_index))
        edges = step_offsets[step_offsets.searchsorted(start, "right") - 1 : step_offsets.searchsorted(stop) + 1]
        steps = []
        for begin, end in itertools.pairwise(edges.tolist()):
            low, high = max(begin, start), min(end, stop)
            steps.append((slice(low - start, high - start), slice(low - begin, high - begin)))
        yield row_index[start:stop], steps


def _in_order(initial: Array, d: int, order: Integers, weights: _Direction) -> Array:
    if initial is None:
        return np.zeros((len(order), weights.bias.shape[2]), weights.bias.dtype)
    return initial[d, order].astype(weights.bias.dtype, copy=False)


def _inputs(x: Array, rows: Integers, d: int, weights: _Direction) -> Array:
    width = weights.bias.size
    inputs = x[rows, d * width : (d + 1) * width] if weights.w_ih is None else x[rows]
    return inputs.astype(weights.bias.dtype, copy=False)


def _projected(inputs: Array, weights: _Direction) -> Array:
    if weights.w_ih is None:
        return np.add(inputs.reshape(len(inputs), 3, -1).swapaxes(0, 1), weights.bias, order="C")
    gates = inputs @ weights.w_ih.mT
    gates += weights.bias
    return gates


def _previous(states: Array, lod: LoD, h0: Array, reverse: bool) -> Array:
    """The state that each row started from."""
    previous = np.roll(states, -1 if reverse else 1, axis=0)
    running = lod.lengths > 0
    first_rows = lod.offsets[1:] - 1 if reverse else lod.offsets[:-1]
    previous[first_rows[running]] = 0 if h0 is None else h0[running]
    return previous
