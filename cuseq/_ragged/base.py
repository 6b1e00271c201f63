"""What every `Ragged` is: values, offsets, and the ways to and from lists."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from cuseq._device import Array, as_array, common_device, device_named, device_of, is_array
from cuseq._device.transfer import transfer
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD, as_lod, check_rows

if TYPE_CHECKING:
    from typing_extensions import Self


class Base:
    def __init__(self, values: Array, lod: Any) -> None:
        self._values, self._lod = as_array("values", values), as_lod(lod)
        if not self._values.ndim:
            raise ValueError("values must have at least one dimension, its rows")
        check_rows("values", len(self._values), self._lod)

    @classmethod
    def from_lengths(cls, values: Array, lengths: Any) -> Self:
        """From flat values and the rows in each sequence. Lengths on a GPU cost one wait."""
        return cls(values, LoD.from_lengths(lengths))

    @classmethod
    def from_list(cls, sequences: Iterable[Any], *, dtype: Any = None) -> Self:
        """From a list of sequences, each an array or a list of rows. Lists of lists of those give more levels.

        An array is always one sequence, and the innermost lists are features if all have one length.
        """
        entries, outer = list(sequences), []
        while _holds_sequences(entries):
            outer.append([len(entry) for entry in entries])
            entries = list(itertools.chain.from_iterable(entries))
        values = _joined(entries, dtype)
        return cls(values, LoD.from_lengths(*outer, [len(entry) for entry in entries]))

    @property
    def values(self) -> Array:
        """All rows, one sequence after another."""
        return self._values

    @property
    def lod(self) -> LoD:
        """The offsets of every level."""
        return self._lod

    @property
    def offsets(self) -> Integers:
        """The last level's offsets, on the host."""
        return self._lod.offsets

    @property
    def lengths(self) -> Integers:
        """The last level's lengths, on the host."""
        return self._lod.lengths

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the values."""
        return self._values.dtype

    @property
    def device(self) -> str:
        """Where the values are: "cpu" or, say, "cuda:0"."""
        return device_of(self._values).name

    @property
    def ndim(self) -> int:
        """One axis for each level, one along the sequences, then the feature axes."""
        return len(self._lod.levels) + self._values.ndim

    def with_values(self, values: Array) -> Self:
        """Other values, with as many rows, under the same offsets."""
        return type(self)(values, self._lod)

    def to_list(self) -> list[Any]:
        """A view of each sequence, in lists nested as the levels are."""
        entries = self._values
        for offsets in reversed(self._lod.levels):
            entries = [entries[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]
        return entries

    def to_device(self, device: str, *, stream: Any = None) -> Self:
        """The same batch on "cpu", "cuda" or, say, "cuda:3". Only a copy to the host waits."""
        return self.with_values(transfer(self._values, device_named(device), stream))

    def __len__(self) -> int:
        return len(self._lod)

    def __bool__(self) -> bool:
        raise TypeError("the truth of a Ragged is ambiguous; use len(x), x.any() or x.all()")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise TypeError(
            "a Ragged is not a rectangular array; use x.values, x.to_padded() or x.to_list(), "
            "or cuseq.gather_rows(table, x) for an embedding lookup"
        )

    def __reduce__(self) -> tuple[type[Self], tuple[Array, LoD]]:
        return type(self), (self._values, self._lod)


def _holds_sequences(entries: list[Any]) -> bool:
    """Whether the entries' own entries are sequences, and not rows."""
    if not all(isinstance(entry, list | tuple) for entry in entries):
        return False
    inner = list(itertools.chain.from_iterable(entries))
    if not inner or not all(isinstance(item, list | tuple) or (is_array(item) and item.ndim) for item in inner):
        return False
    return len(set(map(len, inner))) > 1 or _holds_sequences(inner)


def _joined(sequences: list[Any], dtype: Any) -> Array:
    arrays = {f"sequence {n}": as_array(f"sequence {n}", sequence) for n, sequence in enumerate(sequences)}
    for name, array in arrays.items():
        if not array.ndim:
            raise TypeError(f"{name} is a single value; from_list takes a list of sequences")
    # An empty list says nothing of the dtype or the features.
    typed = {name: a for (name, a), given in zip(arrays.items(), sequences, strict=True) if len(a) or is_array(given)}
    typed = {name: array for name, array in typed.items() if len(array)} or dict(list(typed.items())[:1])
    if not typed:
        return np.empty(0, dtype)
    first_name, first = next(iter(typed.items()))
    for name, array in typed.items():
        if array.shape[1:] != first.shape[1:]:
            raise ValueError(f"{name} has rows of shape {array.shape[1:]}, but {first_name} of {first.shape[1:]}")
    with common_device(**typed) as device:
        values = device.xp.concatenate(list(typed.values()))
        return device.contiguous(values, None if dtype is None else np.dtype(dtype))
