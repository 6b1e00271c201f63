"""The shapes that `decay` and `initial` may have, for every interface, and the problem that they make."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import Array, Device
from cuseq._layout.lod import LoD


class Problem(NamedTuple):
    device: Device
    dtype: np.dtype[Any]
    features: int
    row_decay_dtype: np.dtype[Any] | None  # None if every row has the same decay

    @classmethod
    def of(cls, device: Device, x: Array, lod: LoD, decay: Any, *_: Any) -> "Problem":
        return cls(device, x.dtype, x.shape[1], decay.dtype if is_per_row(decay) else None)


def is_per_row(decay: Any) -> bool:
    return not isinstance(decay, float) and decay.ndim == 2


def check_decay(shape: Sequence[int], x_shape: Sequence[int], leading: int = 1) -> bool:
    """Check the shape, and return whether it has a row for each row of `x`. The first `leading` axes index the rows."""
    has_rows = len(shape) == len(x_shape)
    row_shape = x_shape[leading:]
    features = shape[leading:] if has_rows else shape
    rows_fit = not has_rows or tuple(shape[:leading]) == tuple(x_shape[:leading])
    if rows_fit and _broadcasts(features, row_shape):
        return has_rows
    vector = f", have the shape of a row, {tuple(row_shape)}," if row_shape else ""
    lacks_axes = len(shape) < len(x_shape) and tuple(shape) == tuple(x_shape[:leading])
    advice = "; to give one number for each row, pass decay[..., None]" if lacks_axes else ""
    raise ValueError(
        f"decay must be a number{vector} or have the shape of x, {tuple(x_shape)}, but has shape {tuple(shape)}{advice}"
    )


def check_initial(shape: Sequence[int], sequences: int, row_shape: Sequence[int]) -> None:
    expected = (sequences, *row_shape)
    if tuple(shape) != expected:
        raise ValueError(f"initial must have shape {expected}, one row for each sequence, not {tuple(shape)}")


def _broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    if len(shape) > len(to):
        return False
    return all(size == 1 or size == full for size, full in zip(shape, to[len(to) - len(shape) :], strict=True))
