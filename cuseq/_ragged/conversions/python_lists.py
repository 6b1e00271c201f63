"""Conversions to and from nested lists of rows or of arrays."""

import contextlib
import itertools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from cuseq._device import CPU, Array, common_device, device_of
from cuseq._device.dtypes import unknowns
from cuseq._device.transfer import transfer
from cuseq._interop import as_stored, times
from cuseq._interop.foreign import LISTS, holds_arrays, is_sequence, to_numpy, unboxed
from cuseq._layout.integers import Integers, whole_number
from cuseq._layout.lod import LoD
from cuseq._ragged.promotion import check_floats_round_no_integer, joinable

_MAX_LEVELS = 1000


def from_list(sequences: Iterable[Any], dtype: Any, levels: int | None) -> tuple[Array, LoD]:
    entries = list(sequences)
    _check_depth(entries)
    keeps_objects = dtype is not None and np.dtype(dtype) == object
    outermost = _as_lists_or_arrays(entries, keeps_objects)
    if levels is None:
        depths = _inferred_depths(outermost, keeps_objects)
    else:
        depths = _given_depths(outermost, keeps_objects, whole_number("levels", levels, least=1))
    values = _joined(depths[-1], dtype)
    return values, LoD.from_lengths(*(np.fromiter(map(len, depth), np.int64, len(depth)) for depth in depths))


def to_arrays(values: Array, lod: LoD) -> list[Any]:
    """A view of each sequence, in nested lists."""
    return _nested(_split(values, lod.offsets), lod)


def to_lists(values: Array, lod: LoD) -> list[Any]:
    """Python scalars, in nested lists."""
    return _nested(_split(transfer(values, CPU).tolist(), lod.offsets), lod)


def _split(entries: Any, offsets: Integers) -> list[Any]:
    return [entries[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]


def _nested(sequences: list[Any], lod: LoD) -> list[Any]:
    """Group the sequences of the last level into nested lists, as the outer levels specify."""
    for offsets in reversed(lod.levels[:-1]):
        sequences = _split(sequences, offsets)
    return sequences


def _inferred_depths(outermost: list[Any], keeps_objects: bool) -> list[list[Any]]:
    """The sequences of each level. Every depth of lists is a level, whatever their lengths. Arrays add none."""
    depths = [outermost]
    while _holds_sequences(depths[-1]):
        if len(depths) == _MAX_LEVELS:
            raise _too_deep()
        depths.append(_as_lists_or_arrays(list(itertools.chain.from_iterable(depths[-1])), keeps_objects))
    return depths


def _given_depths(outermost: list[Any], keeps_objects: bool, levels: int) -> list[list[Any]]:
    """The sequences of each of `levels` levels. An array above the last level is split along its first axis."""
    if levels > _MAX_LEVELS:
        raise ValueError(f"levels must be at most {_MAX_LEVELS}, but is {levels}")
    depths = [outermost]
    while len(depths) < levels:
        entries = list(itertools.chain.from_iterable(depths[-1]))
        if not _all_lists(entries) and not all(map(is_sequence, entries)):
            at = list(map(is_sequence, entries)).index(False)
            raise ValueError(f"levels is {levels}, but sequence {at} of level {len(depths)} is a single value")
        depths.append(_as_lists_or_arrays(entries, keeps_objects))
    depths[-1] = list(map(_stacked_on_a_gpu, depths[-1]))
    if not keeps_objects:
        _check_rows_alike(depths[-1], levels)
    return depths


def _check_rows_alike(sequences: list[Any], levels: int) -> None:
    for index, sequence in enumerate(sequences):
        has_features = isinstance(sequence, LISTS) and len(sequence) > 1 and is_sequence(sequence[0])
        if has_features and len(set(map(operator.length_hint, sequence))) > 1:
            raise ValueError(f"levels is {levels}, but sequence {index} has rows of different lengths")


def _stacked_on_a_gpu(sequence: Any) -> Any:
    """Stack a list of rows that are on a GPU, which NumPy cannot convert. Return any other sequence unchanged."""
    if not isinstance(sequence, LISTS) or not sequence or device_of(sequence[0]) is CPU:
        return sequence
    with common_device(**{f"row {n}": row for n, row in enumerate(sequence)}) as device:
        return device.xp.stack(sequence)


def _check_depth(entries: list[Any]) -> None:
    """Visit each list once per depth, or a list that contains itself twice would double the work at every depth."""
    for _ in range(_MAX_LEVELS):
        if not _holds_sequences(entries):
            return
        entries = list({id(entry): entry for entry in itertools.chain.from_iterable(entries)}.values())
    raise _too_deep()


def _too_deep() -> ValueError:
    return ValueError(f"sequences has lists nested more than {_MAX_LEVELS} deep, or a list that holds itself")


def _all_lists(entries: list[Any]) -> bool:
    return all(issubclass(kind, LISTS) for kind in set(map(type, entries)))


def _holds_sequences(entries: list[Any]) -> bool:
    """Whether the entries are lists of lists or of arrays. An empty array stands for an empty list."""
    if not _all_lists(entries) and not all(isinstance(e, LISTS) or getattr(e, "shape", ()) == (0,) for e in entries):
        return False
    return is_sequence(next(itertools.chain.from_iterable(entries), None))


def _as_lists_or_arrays(entries: list[Any], keeps_objects: bool) -> list[Any]:
    """Convert each entry to a list or an array. An object array of arrays becomes a list of them."""

    def converted(name: str, entry: Any) -> Any:
        array = as_stored(name, entry)
        if not array.ndim:
            raise TypeError(f"{name} is a single value; from_list takes a list of sequences")
        if keeps_objects or array.dtype != object:
            return array
        return array.tolist() if holds_arrays(array) else unboxed(name, array, as_values=True)

    if _all_lists(entries):
        return entries
    return [e if isinstance(e, LISTS) else converted(f"sequence {n}", e) for n, e in enumerate(entries)]


def _joined(sequences: list[Any], dtype: Any) -> Array:
    if _all_lists(sequences):
        with contextlib.suppress(ValueError):  # the slower path below names the sequence that caused the error
            return to_numpy("sequences", list(itertools.chain.from_iterable(sequences)), as_values=True, dtype=dtype)
    arrays = {
        n: to_numpy(f"sequence {n}", s, as_values=True, dtype=dtype) if isinstance(s, LISTS) else s
        for n, s in enumerate(sequences)
    }
    arrays = {n: array for n, array in arrays.items() if len(array)} or _best_described(sequences)
    if not arrays:
        return np.empty(0, dtype)
    first = next(iter(arrays))
    device = device_of(next(iter(arrays.values())))
    row_shape = arrays[first].shape[1:]
    for n, array in arrays.items():
        if array.shape[1:] != row_shape:
            raise ValueError(f"sequence {n} has rows of shape {array.shape[1:]}, but sequence {first} of {row_shape}")
        if device_of(array) is not device:
            common_device(**{f"sequence {first}": arrays[first], f"sequence {n}": array})
    with device:
        parts = joinable(list(arrays.values()), dtype)
        if dtype is None:
            check_floats_round_no_integer(parts)
        else:
            parts = [part.astype(dtype, copy=False) for part in parts]
        return times.zoned_like(device.contiguous(device.xp.concatenate(parts)), list(arrays.values()))


def _best_described(empties: list[Any]) -> dict[int, Array]:
    """If all sequences are empty, the arrays among them that say most about the dtype and the row shape."""
    arrays = {n: sequence for n, sequence in enumerate(empties) if not isinstance(sequence, LISTS)}
    fewest = min(map(unknowns, arrays.values()), default=0)
    return {n: array for n, array in arrays.items() if unknowns(array) == fewest}
