"""Which sequences and rows an index picks."""

from typing import Any

import numpy as np

from cuseq._layout.integers import Integers, first, integers, on_host
from cuseq._layout.lod import LoD
from cuseq._layout.selection import slice_sequences, take_sequences


def picked(lod: LoD | None, count: int, key: Any) -> tuple[LoD | None, slice | Integers]:
    """The offsets and the rows of `key` among `count` outermost sequences, or rows if there is no `lod`."""
    if isinstance(key, slice):
        start, stop, step = key.indices(count)
        if step == 1:
            stop = max(start, stop)
            return (None, slice(start, stop)) if lod is None else slice_sequences(lod, start, stop)
        key = np.arange(start, stop, step)
    if isinstance(key, tuple):
        raise TypeError("index takes one axis here: a slice, sequence numbers or a mask")
    index = on_host("index", key)
    if index.dtype == bool:
        if index.shape != (count,):
            raise IndexError(f"a mask must have shape ({count},), not {index.shape}")
        index = np.flatnonzero(index)
    outside = ((index < -count) | (index >= count)).ravel() if index.dtype.kind in "iu" else np.zeros(0, bool)
    if outside.any():
        raise IndexError(f"index {index.flat[first(outside)]} is out of range for a batch of {count}")
    numbers = integers("index", np.atleast_1d(index)) % max(count, 1)
    if not index.ndim:
        return picked(lod, count, slice(numbers[0], numbers[0] + 1))
    return (None, numbers) if lod is None else take_sequences(lod, numbers)
