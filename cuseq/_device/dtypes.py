"""Facts about dtypes: which floats models compute in, and which arrays have no dtype of their own."""

from typing import Any

import numpy as np


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether it is float16, bfloat16, float32 or float64."""
    # `dtype.name` takes microseconds, so only ml_dtypes' types reach it.
    return dtype.char in "efd" or (dtype.kind == "V" and dtype.name == "bfloat16")


def accumulator(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which floats of this type are summed: float32 at least."""
    return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)


def is_untyped(array: Any) -> bool:
    """Whether it is an empty float64 array, as NumPy makes of an empty list. It adopts the dtype of what it joins."""
    return not array.size and array.dtype == np.float64


def unknowns(array: Any) -> int:
    """What it leaves to the arrays that it joins: 0 for nothing, 1 for the dtype, and 2 for the row shape too."""
    if not is_untyped(array):
        return 0
    return 1 if array.ndim > 1 else 2
