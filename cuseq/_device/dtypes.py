"""The floating-point types that models compute in."""

from typing import Any

import numpy as np


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether it is float16, bfloat16, float32 or float64."""
    # `dtype.name` takes microseconds, so only ml_dtypes' types reach it.
    return dtype.char in "efd" or (dtype.kind == "V" and dtype.name == "bfloat16")


def accumulator(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type in which floats of this type are summed: float32 at least."""
    return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)
