"""`linear_scan` as a loop in PyTorch's own operations, for calls that the kernels do not support."""

import numpy as np
import torch
from torch import Tensor

from cuseq._layout.lod import LoD
from cuseq.torch._dtypes import accumulator
from cuseq.torch._internals import untraced_shape
from cuseq.torch._tracing import is_readable, listed, sweep


def scan(x: Tensor, decay: Tensor, initial: Tensor | None, offsets: Tensor, reverse: bool) -> Tensor:
    """The arguments are those of the operation."""
    rows = x.to(accumulator(x))
    decays = decay.to(rows.dtype).expand_as(rows)
    if initial is None:
        initial = rows.new_zeros(offsets.shape[0] - 1, *rows.shape[1:])
    if untraced_shape(x)[0] == 0:
        return (decays * initial.sum(0) + rows).to(x.dtype)  # which is empty, and gives each input a gradient of 0
    loop = _by_steps if is_readable(offsets) else _by_rows
    return loop(rows, decays, initial, offsets, reverse).to(x.dtype)


def _by_steps(rows: Tensor, decays: Tensor, initial: Tensor, offsets: Tensor, reverse: bool) -> Tensor:
    """All the sequences at once, in time-major order."""
    plan = LoD(listed(offsets)).plan(reverse)
    running = np.diff(plan.step_offsets).tolist()
    sources, order = (torch.tensor(index, device=rows.device) for index in (plan.row_index, plan.order))
    state, states = initial.index_select(0, order), []
    steps = (torch.split(each.index_select(0, sources), running) for each in (rows, decays))
    for x, decay in zip(*steps, strict=True):
        state = decay * state[: len(x)] + x
        states.append(state)
    return torch.cat(states).index_select(0, sources.argsort())


def _by_rows(rows: Tensor, decays: Tensor, initial: Tensor, offsets: Tensor, reverse: bool) -> Tensor:
    """One row at a time. No shape or branch depends on the lengths, so a traced or exported program takes any."""
    offsets = offsets.to(rows.device)
    if reverse:
        backwards = _by_rows(rows.flip(0), decays.flip(0), initial.flip(0), offsets[-1] - offsets.flip(0), False)
        return backwards.flip(0)
    numbers = torch.arange(rows.shape[0], device=rows.device)
    sequences = torch.searchsorted(offsets, numbers, right=True) - 1
    is_first = offsets.index_select(0, sequences) == numbers
    terms = torch.stack([rows, decays, initial.index_select(0, sequences)], 1)
    return sweep(_step, torch.zeros_like(rows[0]), terms, is_first, rows.new_zeros(()))[1]


def _step(state: Tensor, terms: Tensor, is_first: Tensor, unused: Tensor) -> tuple[Tensor, Tensor]:
    """`terms` are a row of x, its decay, and its sequence's initial state."""
    state = terms[1] * torch.where(is_first, terms[2], state) + terms[0]
    return state, state.clone()
