"""Conversions to and from PyTorch's jagged tensors and `PackedSequence`.

Gradients do not flow through these. The layers of `cuseq.torch` use the differentiable forms in its `_forms.py`.
"""

from typing import Any

import numpy as np

from cuseq._device import Array, Device, device_of
from cuseq._device.optional import require
from cuseq._device.tensors import from_tensor, to_tensor
from cuseq._interop.foreign import check_no_gradient, native
from cuseq._layout.integers import Integers, checked_lengths, first, integers, longest_first, offsets_of
from cuseq._layout.lod import LoD, check_rows
from cuseq._layout.plan import longer_than_each
from cuseq._ops import rows


def from_jagged(tensor: Any) -> tuple[Array, LoD]:
    torch = require("torch")
    if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.jagged:
        given = tensor.layout if isinstance(tensor, torch.Tensor) else type(tensor).__name__
        raise TypeError(f"tensor must be a nested tensor of layout torch.jagged, not {given}")
    if isinstance(tensor.shape[1], int):
        raise ValueError(f"tensor must be ragged along axis 1, but has shape {tuple(tensor.shape)}; transpose it")
    check_no_gradient("tensor", tensor)
    values = from_tensor(tensor.values())
    offsets = integers("offsets", tensor.offsets())
    lengths = checked_lengths("lengths", np.diff(offsets) if tensor.lengths() is None else tensor.lengths())
    starts = offsets[: len(lengths)]
    lod = LoD.from_lengths(lengths)
    outside = (lengths > 0) & ((starts < 0) | (starts + lengths > len(values)))
    if outside.any():
        at = first(outside)
        raise ValueError(
            f"sequence {at} is rows {starts[at]} to {starts[at] + lengths[at]}, but there are {len(values)} rows"
        )
    shifts = starts - lod.offsets[:-1]
    shift = int(shifts[lengths.argmax()]) if lengths.any() else 0
    if (shifts[lengths > 0] == shift).all():
        return values[shift : shift + int(lod.offsets[-1])], lod
    with device_of(values) as device:
        index = device.upload(starts)[rows.number_rows(device, lod, by_place=False)]
        return rows.gather(values, index + rows.number_rows(device, lod, by_place=True)), lod


def to_jagged(values: Array, lod: LoD) -> Any:
    torch = require("torch")
    _check_one_level("a jagged tensor", lod)
    with device_of(values) as device:
        tensor, offsets = to_tensor(native(values)), to_tensor(device.upload(lod.offsets))
    # Given the extremes, torch need not synchronise with the GPU to find them.
    shortest, longest = (int(lod.lengths.min()), int(lod.lengths.max())) if len(lod) else (0, 0)
    return torch.nested.nested_tensor_from_jagged(tensor, offsets, min_seqlen=shortest, max_seqlen=longest)


def from_packed(packed: Any) -> tuple[Array, LoD]:
    if not isinstance(packed, require("torch").nn.utils.rnn.PackedSequence):
        raise TypeError(f"packed must be a PackedSequence, not {type(packed).__name__}")
    check_no_gradient("packed.data", packed.data)
    data = from_tensor(packed.data)
    batch_sizes = checked_lengths("batch_sizes", packed.batch_sizes)
    if (np.diff(batch_sizes) > 0).any():
        raise ValueError(f"batch_sizes must not increase, but does at step {first(np.diff(batch_sizes) > 0) + 1}")
    sorted_lengths = longer_than_each(batch_sizes)
    ranks = np.arange(len(sorted_lengths))
    if packed.sorted_indices is not None:
        order = integers("sorted_indices", packed.sorted_indices)
        if not np.array_equal(np.sort(order), ranks):
            raise ValueError(f"sorted_indices must be a permutation of the {len(ranks)} sequences")
        ranks = order.argsort()
    lod = LoD.from_lengths(sorted_lengths[ranks])
    check_rows("packed.data", len(data), lod)
    if _is_already_time_major(batch_sizes, ranks):
        return data, lod
    with device_of(data) as device:
        return rows.gather(data, _packed_indices(device, lod, batch_sizes, ranks)), lod


def to_packed(values: Array, lod: LoD) -> Any:
    rnn = require("torch").nn.utils.rnn
    _check_one_level("a PackedSequence", lod)
    if not len(lod):
        raise ValueError("a PackedSequence needs at least one sequence")
    if not lod.lengths.all():
        at = first(lod.lengths == 0)
        raise ValueError(f"sequence {at} is empty, which a PackedSequence cannot hold; pack x[x.lengths > 0]")
    order = longest_first(lod.lengths)
    batch_sizes = longer_than_each(lod.lengths)
    data = native(values)
    ranks = order.argsort()
    with device_of(data) as device:
        if not _is_already_time_major(batch_sizes, ranks):
            indices = _packed_indices(device, lod, batch_sizes, ranks)
            data = rows.scatter(data, indices, device.empty(data.shape, data.dtype))
        return rnn.PackedSequence(*map(to_tensor, (data, batch_sizes, device.upload(order), device.upload(ranks))))


def _check_one_level(what: str, lod: LoD) -> None:
    if len(lod.levels) > 1:
        raise ValueError(
            f"{what} has one level, but this batch has {len(lod.levels)}; Ragged(x.values, x.offsets) keeps the last"
        )


def _is_already_time_major(batch_sizes: Integers, ranks: Integers) -> bool:
    return len(ranks) <= 1 or (len(batch_sizes) == 1 and bool((np.diff(ranks) > 0).all()))


def _packed_indices(device: Device, lod: LoD, batch_sizes: Integers, ranks: Integers) -> Array:
    """The index of each row in the packed data. A `Plan` would not do: PyTorch breaks ties in an order of its own."""
    indices = device.upload(offsets_of(batch_sizes))[rows.number_rows(device, lod, by_place=True)]
    indices += device.upload(ranks)[rows.number_rows(device, lod, by_place=False)]
    return indices
