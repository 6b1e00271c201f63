"""Stacked recurrent layers on a padded batch as loops that read no values, so any tool can record them with resets."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from cuseq.torch._plain_loop import Step, sweep
from cuseq.torch._rnn.cells import CELLS, Cell, Results
from cuseq.torch._rnn.plain import Direction, RunLayer, Stack, each_direction, fused, stacked, summed_in_float32


def looped(stack: Stack, x: Tensor, batch_sizes: None, initial: Sequence[Tensor], resets: Tensor) -> Results:
    """`fused`, with the resets after the first step. A traced or exported program keeps each loop as a loop."""
    run_layer = functools.partial(looped_layer, _flags(stack, resets))
    return steps_first(summed_in_float32(run_layer, x), stack, x, initial)


def fused_at_each_step(
    stack: Stack, x: Tensor, batch_sizes: None, initial: Sequence[Tensor], resets: Tensor
) -> Results:
    """`looped`, for weights that take part in few operations but the fused one."""
    run_layer = functools.partial(_fused_layer, stack.batch_first, _flags(stack, resets))
    return steps_first(run_layer, stack, x, initial)


def steps_first(run_layer: RunLayer, stack: Stack, x: Tensor, initial: Sequence[Tensor]) -> Results:
    states, lasts = stacked(run_layer, stack, x.transpose(0, 1) if stack.batch_first else x, initial)
    return states.transpose(0, 1) if stack.batch_first else states, lasts


def looped_layer(
    flags: Sequence[Tensor] | None, cell: Cell, directions: list[Direction], x: Tensor, initial: list[Tensor]
) -> Results:
    """A `RunLayer`, once `flags` is bound."""
    return each_direction(functools.partial(_swept, flags), cell, directions, x, initial)


def _flags(stack: Stack, resets: Tensor) -> list[Tensor]:
    """For each direction, (steps, sequences, 1) in the order of its steps: whether to zero the states before one."""
    resets = (resets.transpose(0, 1) if stack.batch_first else resets).unsqueeze(2)
    steps = torch.arange(resets.shape[0], device=resets.device)
    later = resets & (steps > 0).view(-1, 1, 1)
    if not stack.bidirectional:
        return [later]
    return [later, later.index_select(0, (resets.shape[0] - steps) * (steps > 0))]


def _swept(
    flags: Sequence[Tensor] | None,
    cell: Cell,
    direction: Direction,
    projected: Tensor,
    carried: list[Tensor],
    reverse: bool,
) -> Results:
    _, w_hh, _, b_hh, w_hr = direction
    # A sweep takes the weights as one tensor: `w_hh`, with `b_hh` as a last column, above any transposed `w_hr`.
    weights = pad(w_hh, (0, 1)) if b_hh is None else torch.cat([w_hh, b_hh.unsqueeze(1)], 1)
    if w_hr is not None:
        weights = torch.cat([weights, pad(w_hr.t(), (0, 1))])
    side = 1 if reverse else 0  # the Dynamo of PyTorch 2.10 cannot index with a bool
    own_flags = torch.zeros_like(projected[:, :, :1], dtype=torch.bool) if flags is None else flags[side]
    step = (_STEPS if w_hr is None else _PROJECTING_STEPS)[cell.name]
    last, states = sweep(step, torch.cat(carried, 1), projected.flip(0) if reverse else projected, own_flags, weights)
    width = w_hh.shape[1]
    return states.flip(0) if reverse else states, [last[:, :width], last[:, width:]][: len(carried)]


def _step_of(formula: Callable[..., tuple[Tensor, Tensor]], project: Callable[[Tensor, Tensor], Tensor]) -> Step:
    """A step that TorchScript can compile. It carries the state and any memory side by side."""

    def step(carried: Tensor, projected: Tensor, flags: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        gates, width = projected.shape[1], weights.shape[1] - 1
        carried = carried.masked_fill(flags, 0.0)
        # The gradient of a slice needs the number of sequences, which an exported scan cannot save.
        state, memory = torch.split(carried, [width, carried.shape[1] - width], 1)
        recurrent = linear(state, weights[:gates, :width], weights[:gates, width])
        state, memory = formula(projected, recurrent, state, memory)
        state = project(state, weights[gates:, :width])
        return torch.cat([state, memory], 1), state

    return step


def _unprojected(state: Tensor, projection: Tensor) -> Tensor:
    return state


_STEPS = {name: _step_of(cell.formula, _unprojected) for name, cell in CELLS.items()}
_PROJECTING_STEPS = {name: _step_of(cell.formula, torch.matmul) for name, cell in CELLS.items()}


def _fused_layer(
    batch_first: bool,
    flags: Sequence[Tensor],
    cell: Cell,
    directions: list[Direction],
    x: Tensor,
    initial: list[Tensor],
) -> Results:
    time_axis = 1 if batch_first else 0  # weights that collect gradients have been told the module's layout
    sides, lasts = [], []
    for number, direction in enumerate(directions):
        weights = [weight for weight in direction if weight is not None]
        one = Stack(
            cell, weights, direction.b_ih is not None, bidirectional=False, training=True, batch_first=batch_first
        )
        carried: Sequence[Tensor] = [state[number : number + 1] for state in initial]
        states = []
        for rows, flag in zip(x.flip(0) if number else x, flags[number], strict=True):
            _, after = fused(one, rows.unsqueeze(time_axis), None, [part.masked_fill(flag, 0) for part in carried])
            carried = [part.view(1, *part.shape[-2:]) for part in after]  # PyTorch 2.11 gives an LSTM's a spare axis
            states.append(carried[0])
        sides.append(torch.cat(states[::-1] if number else states))
        lasts.append(carried)
    return torch.cat(sides, 2), [torch.cat(each) for each in zip(*lasts, strict=True)]
