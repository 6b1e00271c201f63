"""`resets=`: a dense batch that is cut at its resets is a ragged batch of episodes.

A reset at step `t` is a boundary between steps `t - 1` and `t`. A sequence's initial state enters its first episode,
and in the second direction its last.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from cuseq._layout.lod import lod_of_valid_levels
from cuseq.torch._forms import check_tensor, uploaded
from cuseq.torch._internals import untraced_shape
from cuseq.torch._operations import offsets_tensor, operation
from cuseq.torch._tracing import is_tracing


def check_resets(resets: Any, x: Tensor, packed: PackedSequence | None) -> None:
    if packed or x.is_nested:
        raise ValueError("packed and jagged input take no resets; make each episode a sequence of its own")
    check_tensor("resets", resets)
    if resets.dtype != torch.bool:
        raise TypeError(f"resets must hold booleans, not {resets.dtype}; pass resets.bool()")
    expected = untraced_shape(x)[:-1]
    if resets.is_nested or untraced_shape(resets) != expected:
        found = "is nested" if resets.is_nested else f"has {tuple(resets.shape)}"
        raise ValueError(f"resets must have the shape of input[..., 0], {tuple(expected)}, but {found}")


def past_the_first_step(
    module: Any, initial: Sequence[Tensor], resets: Tensor, is_direct: bool
) -> tuple[Sequence[Tensor], Tensor | None]:
    """The initial states after the first step's resets; and the resets, unless no later step can have one."""
    if is_direct and resets.is_cpu and not np.count_nonzero(resets.numpy()):
        # As with any other resets, the caller may refill its states before the backward pass.
        return [state.clone() for state in initial] if torch.is_grad_enabled() else initial, None
    time_axis = 1 if module.batch_first else 0
    steps = untraced_shape(resets)[time_axis]
    if initial and steps:
        first = resets.select(time_axis, 0).unsqueeze(1)
        if first.device != initial[0].device:
            first = uploaded(first, initial[0].device)
        if module.bidirectional:
            first = torch.stack([first, torch.zeros_like(first)] * module.num_layers)
        elif torch.is_grad_enabled() or not is_direct:
            first = first.clone()  # the backward pass reads it, and callers refill their rollout buffers
        initial = [state.masked_fill(first, 0) for state in initial]
    # A trace must serve longer input too.
    return initial, resets if is_tracing() or steps > 1 else None


class Episodes:
    """The episodes of (sequences, steps) resets, one after another. Resets on a GPU cost one synchronisation."""

    def __init__(self, module: Any, resets: Tensor, device: torch.device) -> None:
        directions = 2 if module.bidirectional else 1
        self.offsets, table = episodes(resets if resets.is_meta else resets.cpu(), module.num_layers, directions)
        self._entries, self._exits = uploaded(table, device).expand(-1, -1, -1, module.hidden_size).unbind()

    def initial(self, states: Sequence[Tensor]) -> list[Tensor]:
        """From the sequences' initial states, the episodes'."""
        count = self.offsets.shape[0] - 1
        return [each.new_zeros(each.shape[0], count, each.shape[2]).scatter_(1, self._entries, each) for each in states]

    def last(self, states: Sequence[Tensor]) -> list[Tensor]:
        """From the episodes' final states, the sequences'."""
        return [each.gather(1, self._exits) for each in states]


def _fake(resets: Tensor, layers: int, directions: int) -> tuple[Tensor, Tensor]:
    sequences = resets.shape[0]
    size = sequences + 1 if resets.is_meta else torch.library.get_ctx().new_dynamic_size(min=2)
    table = resets.new_empty(2, layers * directions, sequences, 1, dtype=torch.int64)
    return table.new_empty(size), table


@operation(_fake)
def episodes(resets: Tensor, layers: int, directions: int) -> tuple[Tensor, Tensor]:
    """The episodes' offsets; and the episodes by which each sequence's states enter, and exit."""
    is_start = resets.numpy().copy()
    is_start[:, 0] = True
    offsets = np.append(np.flatnonzero(is_start), is_start.size)
    bounds = offsets.searchsorted(np.arange(0, is_start.size + 1, is_start.shape[1]))
    ends = [bounds[:-1], bounds[1:] - 1]
    table = np.array([ends[:directions] * layers, ends[::-1][:directions] * layers])
    return offsets_tensor(lod_of_valid_levels([offsets])), torch.from_numpy(table[..., None])
