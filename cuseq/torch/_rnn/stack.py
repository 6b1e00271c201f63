"""Stacked recurrent layers in PyTorch's own operations: the parts of every fallback.

`fused` and `step_by_step` take a padded tensor, or a `PackedSequence`'s data with its `batch_sizes`. `initial` is
`[h_0]`, or `[h_0, c_0]` for an LSTM. Both return the top layer's hidden states, and the final states in the same order.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout, linear

from cuseq._layout.lod import LoD, check_rows
from cuseq.torch._dtypes import HALVES
from cuseq.torch._rnn.cells import Cell, Results, as_hx


class Stack(NamedTuple):
    cell: Cell
    weights: list[Tensor]  # in the order of the module's parameters
    bias: bool
    bidirectional: bool
    num_layers: int = 1
    dropout: float = 0.0
    training: bool = False
    batch_first: bool = False


class Direction(NamedTuple):
    w_ih: Tensor
    w_hh: Tensor
    b_ih: Tensor | None
    b_hh: Tensor | None
    w_hr: Tensor | None = None  # an LSTM's projection


# From the cell, and one layer's directions, input and `initial`.
RunLayer = Callable[[Cell, list[Direction], Tensor, list[Tensor]], Results]


def fused(stack: Stack, x: Tensor, batch_sizes: Tensor | None, initial: Sequence[Tensor]) -> Results:
    """The same operation that PyTorch's module calls, which the exporters know."""
    run, hx = stack.cell.fused, as_hx(stack.cell, initial)
    options = stack.bias, stack.num_layers, stack.dropout, stack.training, stack.bidirectional
    if batch_sizes is None:
        states, *lasts = run(x, hx, stack.weights, *options, stack.batch_first)
    else:
        states, *lasts = run(x, batch_sizes, hx, stack.weights, *options)
    return states, lasts


def step_by_step(stack: Stack, x: Tensor, batch_sizes: Tensor | None, initial: Sequence[Tensor]) -> Results:
    """The formulas. Unlike `fused`, they have every derivative and batching rule on every device."""
    if batch_sizes is not None:
        return _on_packed_rows(stack, x, batch_sizes.tolist(), initial)
    x = x.transpose(0, 1) if stack.batch_first else x
    steps, sequences, _ = x.shape
    rows, lasts = _on_packed_rows(stack, x.flatten(0, 1), [sequences] * steps, initial)
    states = rows.view(steps, sequences, rows.shape[1])
    return states.transpose(0, 1) if stack.batch_first else states, lasts


def on_flat_rows(
    run: Callable[..., Results], stack: Stack, rows: Tensor, offsets: Tensor, initial: Sequence[Tensor]
) -> Results:
    """`run` on sequences that lie one after another, and may be empty."""
    lod = LoD(offsets.tolist())  # a transform hides a tensor's memory from NumPy
    check_rows("input", rows.shape[0], lod)
    if not lod.lengths.any():
        return _on_packed_rows(stack, rows, [], initial)
    plan = lod.plan()
    batch_sizes = np.diff(plan.step_offsets)
    running = int(batch_sizes[0])
    ordered = [_taken(state, 1, plan.order) for state in initial]
    sizes = torch.tensor(batch_sizes.tolist(), device="cpu")
    packed = _taken(rows, 0, plan.row_index)
    states, lasts = run(stack, packed, sizes, [state[:, :running].contiguous() for state in ordered])
    lasts = [torch.cat([last, state[:, running:]], 1) for last, state in zip(lasts, ordered, strict=True)]
    return _taken(states, 0, plan.row_index.argsort()), [_taken(last, 1, plan.order.argsort()) for last in lasts]


def _taken(tensor: Tensor, dimension: int, index: Any) -> Tensor:
    return tensor.index_select(dimension, torch.tensor(index, device=tensor.device))


def stacked(run_layer: RunLayer, stack: Stack, x: Tensor, initial: Sequence[Tensor]) -> Results:
    """Each layer in turn, with dropout between them."""
    count = 1 + stack.bidirectional
    parts = len(stack.weights) // (stack.num_layers * count)
    directions = [_direction(stack.weights[at : at + parts], stack.bias) for at in range(0, len(stack.weights), parts)]
    by_layer = []
    for layer in range(stack.num_layers):
        if layer and stack.training and stack.dropout:
            x = dropout(x, stack.dropout)
        own = slice(layer * count, (layer + 1) * count)
        x, lasts = run_layer(stack.cell, directions[own], x, [state[own] for state in initial])
        by_layer.append(lasts)
    return x, [torch.cat(each) for each in zip(*by_layer, strict=True)]


def steps_first(run_layer: RunLayer, stack: Stack, x: Tensor, initial: Sequence[Tensor]) -> Results:
    """`stacked` on a padded batch, for layers that take its steps first."""
    states, lasts = stacked(run_layer, stack, x.transpose(0, 1) if stack.batch_first else x, initial)
    return states.transpose(0, 1) if stack.batch_first else states, lasts


def each_direction(
    run_direction: Callable[..., Results], cell: Cell, directions: list[Direction], x: Tensor, initial: list[Tensor]
) -> Results:
    """A `RunLayer`, once `run_direction` is bound. That gets one direction's projected input and initial states."""
    sides, lasts = [], []
    for number, direction in enumerate(directions):
        projected = linear(x, direction.w_ih, direction.b_ih)
        own_initial = [state[number] for state in initial]
        states, carried = run_direction(cell, direction, projected, own_initial, reverse=number == 1)
        sides.append(states)
        lasts.append(carried)
    return torch.cat(sides, -1), [torch.stack(each) for each in zip(*lasts, strict=True)]


def _direction(weights: list[Tensor], bias: bool) -> Direction:
    w_ih, w_hh, *others = weights
    return Direction(w_ih, w_hh, *(others if bias else [None, None, *others]))


def _on_packed_rows(stack: Stack, rows: Tensor, batch_sizes: list[int], initial: Sequence[Tensor]) -> Results:
    # An empty step still gives the results their shapes and their graph.
    run_layer = functools.partial(each_direction, functools.partial(_packed_direction, batch_sizes or [0]))
    return stacked(summed_in_float32(run_layer, rows), stack, rows, initial)


def summed_in_float32(run_layer: RunLayer, x: Tensor) -> RunLayer:
    """Half precision is summed as the kernels do. Rounding at every step would lose a long sequence's memory."""
    return functools.partial(_in_float32, run_layer) if x.dtype in HALVES else run_layer


def _in_float32(
    run_layer: RunLayer, cell: Cell, directions: list[Direction], x: Tensor, initial: list[Tensor]
) -> Results:
    directions = [Direction._make(None if part is None else part.float() for part in each) for each in directions]
    states, lasts = run_layer(cell, directions, x.float(), [state.float() for state in initial])
    return states.to(x.dtype), [last.to(x.dtype) for last in lasts]


def _packed_direction(
    batch_sizes: list[int], cell: Cell, direction: Direction, projected: Tensor, carried: list[Tensor], reverse: bool
) -> Results:
    steps = projected.split_with_sizes(batch_sizes)
    states = []
    for rows in reversed(steps) if reverse else steps:
        size = rows.shape[0]
        is_whole = size == carried[0].shape[0]
        running = carried if is_whole else [part[:size] for part in carried]
        recurrent = linear(running[0], direction.w_hh, direction.b_hh)
        state, memory = cell.formula(rows, recurrent, running[0], running[-1])
        after = [state if direction.w_hr is None else linear(state, direction.w_hr), memory][: len(carried)]
        states.append(after[0])
        carried = after if is_whole else [torch.cat([new, old[size:]]) for new, old in zip(after, carried, strict=True)]
    return torch.cat(states[::-1] if reverse else states), carried
