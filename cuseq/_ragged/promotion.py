"""Concatenating arrays of different dtypes, where NumPy's own promotion would lose values or waste memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._interop import strings, times

_MAX_EXACT = 2**53  # in float64


def joinable(parts: Sequence[Array], dtype: Any) -> list[Array]:
    """The arrays, converted so that concatenating them changes no value. `dtype` is the one asked for, if any."""
    if dtype is not None:
        cast = [times.cast(part, dtype) for part in parts]
        return times.in_common_unit(cast) if np.dtype(dtype).kind in "Mm" else cast
    _check_integers_stay_exact(parts)
    return strings.joinable(times.in_common_unit(parts))


def _check_integers_stay_exact(parts: Sequence[Array]) -> None:
    """Signed integers and uint64 promote to float64. Only that mix reads the values, which on a GPU synchronises."""
    dtypes = {part.dtype for part in parts}
    if any(dtype.kind not in "biu" for dtype in dtypes) or np.result_type(*dtypes).kind != "f":
        return
    _check_exact_as_floats("signed integers and uint64", parts)


def check_floats_round_no_integer(parts: Sequence[Array]) -> None:
    """Only 64-bit integers beside floats are read, which on a GPU synchronises."""
    if any(part.dtype.kind in "fc" for part in parts):
        wide = [part for part in parts if part.dtype.kind in "iu" and part.itemsize == 8]
        _check_exact_as_floats("integers and floats", wide)


def _check_exact_as_floats(what: str, integers: Sequence[Array]) -> None:
    for extreme in (int(end) for part in integers if part.size for end in (part.min(), part.max())):
        if abs(extreme) > _MAX_EXACT:
            raise ValueError(
                f"{what} would be joined as float64, which is not exact at {extreme}; "
                "give all of them one dtype with astype"
            )
