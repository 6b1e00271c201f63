"""What the jobs share. A job is a small call, whose `put` copies an input to the device that is being checked."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import cuseq
from cuseq._device import Array
from cuseq._device.dtypes import is_float
from cuseq._device.optional import require

Put: TypeAlias = Callable[[Array], Array]
Results: TypeAlias = tuple[Any, ...]  # arrays and Raggeds
Job: TypeAlias = Callable[[Put], Results]

SHORT = (5, 0, 9, 1, 3)
LONG = (3, 1100, 1, 40)  # the segment kernels take the second in pieces, and then combine those


def batch(put: Put, lengths: tuple[int, ...], width: int) -> Any:
    return cuseq.Ragged.from_lengths(put(random(sum(lengths), width)), lengths)


def random(*shape: int, dtype: str = "float32", scale: float = 1) -> Array:
    """The same numbers whenever the shape is the same, so that the reference gets them too."""
    numbers = np.random.default_rng(shape).normal(0, scale, shape)
    return numbers.astype(dtype_named(dtype))


def dtype_named(name: str) -> Any:
    return require("ml_dtypes").bfloat16 if name == "bfloat16" else name


def widened(array: Array) -> Array:
    return array.astype(np.float64) if is_float(array.dtype) else array


def in_float64(job: Job, put: Put) -> Results:
    return job(lambda array: put(widened(array)))
