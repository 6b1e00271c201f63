"""Pinned (page-locked) host memory, which a GPU can read and write while the host carries on."""

import collections
import threading
from typing import Any

import numpy as np

from cuseq._device.cpu import Array

# (event, staging array) of each upload in flight: `ndarray.set` does not keep its source alive.
_in_flight: collections.deque[tuple[Any, Array]] = collections.deque()
_lock = threading.Lock()


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """A NumPy array in pinned memory, or in ordinary memory if pinned memory has run out."""
    import cupyx

    try:
        return cupyx.empty_pinned(shape, dtype)
    except RuntimeError as error:
        if "cudaErrorMemoryAllocation" not in str(error):
            raise
        return np.empty(shape, dtype)  # slower, but still correct


def upload(array: Array, out: Array, stream: Any) -> None:
    """Queue a copy of a host array into the contiguous `out`, on `stream`.

    The array is staged in pinned memory first, so the caller may change it at once.
    """
    with _lock:
        while _in_flight and _in_flight[0][0].done:
            _in_flight.popleft()
    staging = empty(array.shape, out.dtype)
    staging[...] = array
    out.set(staging, stream)
    _in_flight.append((stream.record(), staging))
