"""The forms in which PyTorch holds sequences, to and from flat rows.

Each has `offsets`, on the CPU; `flatten`, for a tensor in that form; and `wrap`, its inverse. All are differentiable.
`Ragged` converts two of these layouts too, but with NumPy or CuPy, which neither autograd nor Dynamo can trace.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from cuseq._layout.integers import offsets_of
from cuseq._layout.plan import longer_than_each
from cuseq.torch._internals import assume, is_ragged_in_dimension_1, known_length_range
from cuseq.torch._operations import operation


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(value).__name__}")


def check_jagged(name: str, nested: Tensor) -> None:
    if nested.layout != torch.jagged or not is_ragged_in_dimension_1(nested):
        raise ValueError(f"{name} must have layout=torch.jagged, and be ragged in dimension 1")


class Flat:
    """Rows that are flat already."""

    def __init__(self, offsets: Tensor) -> None:
        self.offsets = offsets

    def flatten(self, rows: Tensor) -> Tensor:
        return rows

    def wrap(self, rows: Tensor) -> Tensor:
        return rows


class Padded:
    """(steps, sequences, ...), or the other way round, with every row in use."""

    def __init__(self, like: Tensor, batch_first: bool) -> None:
        outer, inner, *_ = like.shape
        self._shape = outer, inner
        self._grid = sequences, steps = (outer, inner) if batch_first else (inner, outer)
        # Each of PyTorch's operations takes about as long as a small batch's kernels, so a call gets few of them.
        self._is_in_order = batch_first or steps <= 1 or sequences <= 1
        if torch.compiler.is_compiling() or type(steps) is not int or not steps:
            self.offsets = torch.arange(sequences + 1, device="cpu") * steps
        else:
            self.offsets = torch.arange(0, (sequences + 1) * steps, steps, device="cpu")

    def flatten(self, padded: Tensor) -> Tensor:
        return (padded if self._is_in_order else padded.transpose(0, 1)).flatten(0, 1)

    def wrap(self, rows: Tensor) -> Tensor:
        """A view if the rows are in order already, and a copy if not."""
        if self._is_in_order:
            return rows.view(*self._shape, *rows.shape[1:])
        return rows.view(*self._grid, *rows.shape[1:]).transpose(0, 1).contiguous()


class Masked:
    """A padded tensor, of which a mask keeps any rows. A mask on a GPU costs one synchronisation."""

    def __init__(self, like: Tensor, mask: Tensor, batch_first: bool) -> None:
        self._grid = mask.shape
        kept = mask.bool() if batch_first else mask.bool().T
        self.offsets = cumulative_offsets(kept.sum(1).cpu())
        sequence, step = torch.nonzero_static(kept, size=last_size(self.offsets)).unbind(1)
        slow, fast = (sequence, step) if batch_first else (step, sequence)
        self._indices = uploaded(torch.add(fast, slow, alpha=mask.shape[1]), like.device)

    def flatten(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._indices)

    def wrap(self, rows: Tensor, fill: int = -1) -> Tensor:
        """Masked-out steps get `fill`, which by default means no tag."""
        return _spread(rows, self._indices, self._grid.numel(), fill).view(*self._grid, *rows.shape[1:])


class Jagged:
    """A nested tensor, whose sequences may have gaps between them. Offsets on a GPU cost one synchronisation."""

    def __init__(self, name: str, like: Any) -> None:
        check_jagged(name, like)
        self._like, self._indices = like, None
        if like.lengths() is None:
            self.offsets = like.offsets().cpu()
            return
        starts, lengths = torch.stack([like.offsets()[:-1], like.lengths()]).cpu()
        self.offsets = cumulative_offsets(lengths)
        rows = last_size(self.offsets)
        shifts = (starts - self.offsets[:-1]).repeat_interleave(lengths, output_size=rows)
        self._indices = uploaded(shifts + torch.arange(rows, device="cpu"), like.device)

    def flatten(self, jagged: Tensor) -> Tensor:
        return jagged.values() if self._indices is None else jagged.values().index_select(0, self._indices)

    def wrap(self, rows: Tensor) -> Tensor:
        like = self._like
        if self._indices is not None:
            rows = _spread(rows, self._indices, like.values().shape[0], 0)
        # Torch adds two nested tensors only if they share the very same offsets, and pads to the longest it knows of.
        shortest, longest = known_length_range(like)
        return torch.nested.nested_tensor_from_jagged(rows, like.offsets(), like.lengths(), 1, shortest, longest)


class Packed:
    """The data of a `PackedSequence`. Flat rows keep its order of sequences, longest first."""

    def __init__(self, like: PackedSequence) -> None:
        data, batch_sizes, order, _ = like
        count = last_size(batch_sizes[:1]) if order is None else order.shape[0]
        self.offsets, self._to_flat, self._to_packed = unpack(batch_sizes, count, data.shape[0], data.device)

    def flatten(self, data: Tensor) -> Tensor:
        return permuted(data, self._to_packed, self._to_flat)

    def wrap(self, rows: Tensor) -> Tensor:
        return permuted(rows, self._to_flat, self._to_packed)


def _save_inverse(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[2])


def _unpermuted(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
    (inverse,) = ctx.saved_tensors
    return gradient.index_select(0, inverse), None, None


@operation(lambda rows, *_: rows.new_empty(rows.shape), _save_inverse, _unpermuted)
def permuted(rows: Tensor, order: Tensor, inverse: Tensor) -> Tensor:
    """`rows[order]`, whose gradient is a gather too. Torch's would sum by atomics, and its scatter is slow."""
    return rows.index_select(0, order)


def _fake_unpack(batch_sizes: Tensor, count: int, rows: int, device: torch.device) -> tuple[Tensor, ...]:
    return batch_sizes.new_empty(count + 1), *(batch_sizes.new_empty(rows, device=device) for _ in range(2))


@operation(_fake_unpack)
def unpack(batch_sizes: Tensor, count: int, rows: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The offsets of packed sequences; and on `device`, where each packed row goes when flat, and the reverse."""
    sizes = batch_sizes.numpy()
    step_offsets = offsets_of(sizes)
    rises = np.count_nonzero(sizes[1:] > sizes[:-1])
    if not len(sizes) or (sizes[0], step_offsets[-1]) != (count, rows) or rises or sizes[-1] < 0:
        raise RuntimeError(
            f"batch_sizes must start at the {count} sequences, never rise, and add up to the {rows} rows"
        )
    offsets = offsets_of(longer_than_each(sizes))
    # The host does the work for each sequence and each step, and the device does the work for each row.
    table = uploaded(torch.from_numpy(np.concatenate([step_offsets, offsets])), device)
    packed = torch.arange(rows, device=device)
    steps = torch.searchsorted(table[1 : len(step_offsets)], packed, right=True)
    flat = table[len(step_offsets) :].take(packed - table.take(steps)).add_(steps)
    return torch.from_numpy(offsets), flat, torch.empty_like(flat).index_copy_(0, flat, packed)


def cumulative_offsets(lengths: Tensor) -> Tensor:
    return torch.constant_pad_nd(lengths.cumsum(0), (1, 0))


def column(numbers: Tensor, like: Tensor) -> Tensor:
    """One number a row, shaped to broadcast over the features of `like`."""
    return numbers[(slice(None), *(None,) * (like.dim() - 1))]


def last_size(numbers: Tensor) -> int:
    """The last entry of a CPU tensor, as a size that the compiler does not specialise on."""
    size: Any = numbers[-1].item()
    assume(size >= 0)
    return size


def uploaded(index: Tensor, device: torch.device) -> Tensor:
    # A copy from pageable memory may synchronise with the GPU. The compiler cannot pin.
    if index.is_cpu and device.type == "cuda" and not torch.compiler.is_compiling():
        return index.pin_memory().to(device, non_blocking=True)
    return index.to(device)


def _spread(rows: Tensor, indices: Tensor, count: int, fill: int) -> Tensor:
    return rows.new_full((count, *rows.shape[1:]), fill).index_copy_(0, indices, rows)
