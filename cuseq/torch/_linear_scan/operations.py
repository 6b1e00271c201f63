"""`linear_scan` as a custom operation. Its gradient is the scan the other way, so it has derivatives of every order."""

from typing import Any

import torch
from torch import Tensor

from cuseq._device import device_of
from cuseq._device.tensors import as_torch_would
from cuseq._ops.linear_scan import scan_rows
from cuseq.torch._dtypes import accumulator
from cuseq.torch._fallback import falls_back
from cuseq.torch._forms import column, uploaded
from cuseq.torch._linear_scan import fallback
from cuseq.torch._operations import arrays, lod_of, operation, results


def scan(x: Tensor, decay: Tensor, initial: Tensor | None, offsets: Tensor, reverse: bool) -> Tensor:
    """The operation, or its fallback."""
    if falls_back("linear_scan", x, decay, initial):
        return fallback.scan(x, decay, initial, offsets, reverse)
    return linear_scan(x, decay, initial, offsets, reverse)


class _Ends:
    """The row at which the scan enters each sequence, and the one at which it leaves. There must be a row."""

    def __init__(self, offsets: Tensor, rows: Tensor, reverse: bool) -> None:
        self._count, self._direction = rows.shape[0], -1 if reverse else 1
        offsets = offsets.long()  # a jagged tensor's may be int32, which `index_fill_` refuses
        begins, ends = offsets[:-1], offsets[1:]
        # An empty sequence names a spare row after the last, so that no shape depends on the lengths.
        indices = torch.where(begins < ends, torch.stack([begins, ends - 1]), self._count)
        top, bottom = uploaded(indices, rows.device)
        self._entries, self._exits = (bottom, top) if reverse else (top, bottom)

    def previous(self, rows: Tensor, initial: Tensor | None) -> Tensor:
        """For each row, the one that the scan visits before it; at an entry, that sequence's `initial` or 0."""
        shifted = self._shifted(rows, self._direction)
        if initial is None:
            return shifted.index_fill_(0, self._entries, 0)[:-1]
        return shifted.index_copy_(0, self._entries, initial.to(rows.dtype))[:-1]

    def following(self, rows: Tensor) -> Tensor:
        """For each row, the one that the scan visits after it, or 0."""
        return self._shifted(rows, -self._direction).index_fill_(0, self._exits, 0)[:-1]

    def at_entries(self, rows: Tensor) -> Tensor:
        """One row for each sequence; zeros for an empty one."""
        found = rows.index_select(0, self._entries.clamp(max=self._count - 1))
        is_empty = self._entries == self._count
        return found.masked_fill(column(is_empty, rows), 0)

    @staticmethod
    def _shifted(rows: Tensor, by: int) -> Tensor:
        """A copy that is one row later or earlier, with the spare row."""
        spare = rows.new_zeros(1, *rows.shape[1:])
        return torch.cat([spare, rows] if by > 0 else [rows[1:], spare, spare])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, decay, initial, offsets, ctx.reverse = inputs
    # Only the decay's gradient reads `initial` and the states. Without it, the caller may change them in place.
    for_decay = ctx.needs_input_grad[1]
    ctx.save_for_backward(decay, offsets, initial if for_decay else None, output if for_decay else None)


def _gradients(ctx: Any, d_states: Tensor) -> tuple[Tensor | None, ...]:
    decay, offsets, initial, states = ctx.saved_tensors
    _, for_decay, for_initial, *_ = ctx.needs_input_grad
    has_rows, wide = decay.dim() == d_states.dim(), accumulator(d_states)
    d_decay = d_initial = d_offsets = d_reverse = None
    if d_states.shape[0] == 0:
        if for_initial:
            d_initial = d_states.new_zeros(offsets.shape[0] - 1, *d_states.shape[1:], dtype=wide)
        return d_states, torch.zeros_like(decay), d_initial, d_offsets, d_reverse

    ends = _Ends(offsets, d_states, ctx.reverse) if has_rows or for_decay or for_initial else None
    dtype = d_states.dtype
    if for_decay or for_initial:  # their gradients come from that of `x`, which could overflow half precision
        d_states = d_states.to(wide)
    d_x = scan(d_states, ends.following(decay) if ends and has_rows else decay, None, offsets, not ctx.reverse)
    if ends and for_decay:
        d_decay = (d_x * ends.previous(states.to(wide), initial)).sum_to_size(decay.shape).to(decay.dtype)
    if ends and for_initial:
        first_decays = ends.at_entries(decay.expand(d_x.shape))
        d_initial = first_decays.to(wide) * ends.at_entries(d_x)
    return d_x.to(dtype), d_decay, d_initial, d_offsets, d_reverse


@operation(lambda x, *_: x.new_empty(x.shape), _save, _gradients)
def linear_scan(x: Tensor, decay: Tensor, initial: Tensor | None, offsets: Tensor, reverse: bool) -> Tensor:
    """`decay` broadcasts to the flat `x`, and has rows if it has as many axes."""
    with as_torch_would(x):
        rows, decays, initial_states = arrays(x, decay, initial)
        lod = lod_of(offsets, "x", len(rows))
        with device_of(rows) as device:
            states = scan_rows(device, rows, lod, decays, initial_states, reverse)
        return results(states)[0]
