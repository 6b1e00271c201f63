"""What every `Ragged` is: values, offsets, and the ways to and from lists."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from cuseq._device import Array, as_array, common_device, device_named, device_of, is_array
from cuseq._device.transfer import transfer
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD, as_lod, check_rows, lod_of_lengths

if TYPE_CHECKING:
    from typing_extensions import Self


class Base:
    def __init__(self, values: Array, lod: Any) -> None:
        self._values, self._lod = as_rows("values", values), as_lod(lod)
        check_rows("values", len(self._values), self._lod)

    @classmethod
    def from_lengths(cls, values: Array, lengths: Any) -> Self:
        """From flat values and the rows in each sequence. Lengths on a GPU cost one wait."""
        return cls(values, lod_of_lengths(lengths))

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


def as_rows(name: str, value: Any) -> Array:
    """`value` as an array that has an axis of rows."""
    array = as_array(name, value)
    if not array.ndim:
        raise ValueError(f"{name} must have at least one dimension, its rows")
    return array


def _holds_sequences(entries: list[Any]) -> bool:
    """Whether the entries' own entries are sequences, and not rows."""
    if not all(isinstance(entry, list | tuple) for entry in entries):
        return False
    sample: Any = next(itertools.chain.from_iterable(entries), 0)
    if not isinstance(sample, list | tuple):
        return is_array(sample) and sample.ndim > 0
    inner = list(itertools.chain.from_iterable(entries))
    return len(set(map(operator.length_hint, inner))) > 1 or _holds_sequences(inner)


def _joined(sequences: list[Any], dtype: Any) -> Array:
    if all(isinstance(sequence, list | tuple) for sequence in sequences):
        with contextlib.suppress(ValueError):  # the slower way below names the sequence at fault
            return np.array(list(itertools.chain.from_iterable(sequences)), dtype)
    arrays = {n: s if is_array(s) else as_array(f"sequence {n}", s) for n, s in enumerate(sequences)}
    for n, array in arrays.items():
        if not array.ndim:
            raise TypeError(f"sequence {n} is a single value; from_list takes a list of sequences")
    # An empty sequence has a say in the dtype and the features only where there is nothing else.
    arrays = {n: a for n, a in arrays.items() if len(a)} or {n: a for n, a in arrays.items() if is_array(sequences[n])}
    if not arrays:
        return np.empty(0, dtype)
    first, device = next(iter(arrays)), device_of(next(iter(arrays.values())))
    row_shape = arrays[first].shape[1:]
    for n, array in arrays.items():
        if array.shape[1:] != row_shape:
            raise ValueError(f"sequence {n} has rows of shape {array.shape[1:]}, but sequence {first} of {row_shape}")
        if device_of(array) is not device:
            common_device(**{f"sequence {first}": arrays[first], f"sequence {n}": array})
    with device:
        parts = [array if dtype is None else array.astype(dtype, copy=False) for array in arrays.values()]
        return device.contiguous(device.xp.concatenate(parts))
