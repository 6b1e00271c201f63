"""To and from PyTorch's jagged tensors and `PackedSequence`. Gradients do not flow through any of these."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cuseq._device import Array, Device, device_of
from cuseq._device.optional import require
from cuseq._device.tensors import from_tensor, to_tensor
from cuseq._layout.integers import Integers, checked_lengths, first, integers, longest_first, offsets_of
from cuseq._layout.lod import LoD, check_rows
from cuseq._layout.plan import longer_than_each
from cuseq._ops import rows
from cuseq._ragged.base import Base

if TYPE_CHECKING:
    from typing_extensions import Self


class TorchLayouts(Base):
    @classmethod
    def from_jagged(cls, tensor: Any) -> Self:
        """From a nested tensor of layout `torch.jagged`, on its device and outside autograd.

        The values are copied only if there are holes between the sequences. On a GPU this waits, to read the
        offsets.
        """
        torch = require("torch")
        if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.jagged:
            given = tensor.layout if isinstance(tensor, torch.Tensor) else type(tensor).__name__
            raise TypeError(f"tensor must be a nested tensor of layout torch.jagged, not {given}")
        if isinstance(tensor.shape[1], int):
            raise ValueError(f"tensor must be ragged along axis 1, but has shape {tuple(tensor.shape)}; transpose it")
        values, offsets = from_tensor(tensor.values()), integers("offsets", tensor.offsets())
        lengths = checked_lengths("lengths", np.diff(offsets) if tensor.lengths() is None else tensor.lengths())
        starts, lod = offsets[: len(lengths)], LoD.from_lengths(lengths)
        outside = (lengths > 0) & ((starts < 0) | (starts + lengths > len(values)))
        if outside.any():
            at = first(outside)
            raise ValueError(
                f"sequence {at} is rows {starts[at]} to {starts[at] + lengths[at]}, but there are {len(values)} rows"
            )
        shifts = starts - lod.offsets[:-1]
        shift = int(shifts[lengths.argmax()]) if lengths.any() else 0
        if (shifts[lengths > 0] == shift).all():
            return cls(values[shift : shift + int(lod.offsets[-1])], lod)
        with device_of(values) as device:
            index = device.upload(starts)[rows.number_rows(device, lod, by_place=False)]
            return cls(rows.gather(values, index + rows.number_rows(device, lod, by_place=True)), lod)

    def to_jagged(self) -> Any:
        """A nested tensor of layout `torch.jagged` on the same memory, unless that is read-only. One level only."""
        torch = require("torch")
        _check_one_level("a jagged tensor", self.lod)
        with device_of(self.values) as device:
            values, offsets = to_tensor(self.values), to_tensor(device.upload(self.offsets))
        # Given the extremes, torch need not wait for the GPU to find them.
        shortest, longest = (int(self.lengths.min()), int(self.lengths.max())) if len(self) else (0, 0)
        return torch.nested.nested_tensor_from_jagged(values, offsets, min_seqlen=shortest, max_seqlen=longest)

    @classmethod
    def from_packed(cls, packed: Any) -> Self:
        """From a `PackedSequence`, in the order of its original batch, on its device and outside autograd.

        If it was packed unsorted on a GPU, this waits to read the order.
        """
        if not isinstance(packed, require("torch").nn.utils.rnn.PackedSequence):
            raise TypeError(f"packed must be a PackedSequence, not {type(packed).__name__}")
        data, running = from_tensor(packed.data), checked_lengths("batch_sizes", packed.batch_sizes)
        if (np.diff(running) > 0).any():
            raise ValueError(f"batch_sizes must not increase, but does at step {first(np.diff(running) > 0) + 1}")
        sorted_lengths = longer_than_each(running)
        ranks = np.arange(len(sorted_lengths))
        if packed.sorted_indices is not None:
            order = integers("sorted_indices", packed.sorted_indices)
            if not np.array_equal(np.sort(order), ranks):
                raise ValueError(f"sorted_indices must be a permutation of the {len(ranks)} sequences")
            ranks = order.argsort()
        lod = LoD.from_lengths(sorted_lengths[ranks])
        check_rows("packed.data", len(data), lod)
        if _stays_put(running, ranks):
            return cls(data, lod)
        with device_of(data) as device:
            return cls(rows.gather(data, _packed_places(device, lod, running, ranks)), lod)

    def to_packed(self) -> Any:
        """A `PackedSequence` on the values' device, from which PyTorch restores this order. One level only.

        PyTorch's layers cannot take an empty sequence or an empty batch, so either is a `ValueError`.
        """
        rnn = require("torch").nn.utils.rnn
        _check_one_level("a PackedSequence", self.lod)
        if not len(self):
            raise ValueError("a PackedSequence needs at least one sequence")
        if not self.lengths.all():
            at = first(self.lengths == 0)
            raise ValueError(f"sequence {at} is empty, which a PackedSequence cannot hold; pack x[x.lengths > 0]")
        order, running = longest_first(self.lengths), longer_than_each(self.lengths)
        data, ranks = self.values, order.argsort()
        with device_of(data) as device:
            if not _stays_put(running, ranks):
                places = _packed_places(device, self.lod, running, ranks)
                data = rows.scatter(data, places, device.empty(data.shape, data.dtype))
            return rnn.PackedSequence(*map(to_tensor, (data, running, device.upload(order), device.upload(ranks))))


def _check_one_level(what: str, lod: LoD) -> None:
    if len(lod.levels) > 1:
        raise ValueError(
            f"{what} has one level, but this batch has {len(lod.levels)}; Ragged(x.values, x.offsets) keeps the last"
        )


def _stays_put(running: Integers, ranks: Integers) -> bool:
    return len(ranks) <= 1 or (len(running) == 1 and bool((np.diff(ranks) > 0).all()))


def _packed_places(device: Device, lod: LoD, running: Integers, ranks: Integers) -> Array:
    """Where each row lies in the packed data. A `Plan` would not do: PyTorch breaks ties in an order of its own."""
    places = device.upload(offsets_of(running))[rows.number_rows(device, lod, by_place=True)]
    places += device.upload(ranks)[rows.number_rows(device, lod, by_place=False)]
    return places
