"""The three forms in which functions take and return sequences: `Ragged`, flat and padded."""

from typing import Any, NamedTuple

import numpy as np

from cuseq._device import Array, Device, device_of
from cuseq._interop import as_array
from cuseq._layout.lod import LoD, check_grid, check_rows, check_same_offsets, dense_lod, lod_of_lengths
from cuseq._ops import rows
from cuseq._ragged import Ragged, require_ragged
from cuseq._ragged.advice import missing_features


class Form(NamedTuple):
    """The form in which the caller passed its sequences. Call `flat` and `wrap` inside `with device:`."""

    lod: LoD
    ragged: bool = False
    width: int | None = None  # the number of time steps, if the array is padded
    dense: bool = False  # whether it is known that every sequence fills that width

    def flat(self, device: Device, array: Array) -> Array:
        """Remove any padding from an array that `unwrap` found to have this form."""
        if self.dense:
            sequences, steps, features = array.shape
            return array.reshape(sequences * steps, features)
        return array if self.width is None else rows.unpad_for_model.run(device, array, self.lod)

    def wrap(self, device: Device, values: Array, fill: int = 0) -> Any:
        """Put flat results, one for each row, into the caller's form."""
        if self.ragged:
            return Ragged(values, self.lod)
        if self.width is None:
            return values
        if self.dense:
            return values.reshape(len(self.lod.lengths), self.width, values.shape[1])
        return rows.pad.run(device, values, self.lod, self.width, np.array(fill, values.dtype)[()])

    def unwrap_other(self, name: str, given: Any, features: int | None, owner: str) -> "tuple[Array, Form]":
        """Unwrap a second argument, in any form, that must have the same lengths as the argument named `owner`."""
        if not isinstance(given, Ragged):
            return unwrap(name, given, self.lod, features)
        lod, own = (given.lod, self.lod) if self.ragged else (LoD(given.offsets), LoD(self.lod.offsets))
        check_same_offsets(name, lod, owner, own)
        return ragged_values(name, given, features), Form(self.lod, ragged=True)


def unwrap(name: str, x: Any, lengths: Any, features: int | None) -> tuple[Array, Form]:
    """Return the flat or padded array that `x` holds, and its form. Nothing is copied. `lengths` may be a `LoD`.

    Rows are scalars if `features` is None, and vectors otherwise. Their width is not checked: `features` only gives a
    width to empty lists, which have none.
    """
    if _is_ragged(name, x, lengths):
        return ragged_values(name, x, features), Form(x.lod, ragged=True)
    array = as_array(name, x)
    lod = lod_of_lengths(lengths)
    flat_axes, row = _flat_shape(features)
    if features and not array.size and array.shape in ((0,), (len(lod.lengths), 0)):
        array = array.reshape(*array.shape, features)
    if array.ndim == flat_axes:
        check_rows(name, len(array), lod)
        return array, Form(lod)
    if array.ndim != flat_axes + 1:
        raise ValueError(f"{name} must have shape (rows{row}) or (sequences, steps{row}), not {array.shape}")
    try:
        check_grid(lod, *array.shape[:2])
    except ValueError as error:
        raise ValueError(f"{name}, taken as padded for its shape {array.shape}: {error}") from None
    return array, Form(lod, width=array.shape[1])


def unwrap_dense(name: str, x: Any) -> tuple[Array, Form]:
    """Like `unwrap`, for an array that came with no lengths, so that every sequence is full."""
    array = as_array(name, x)
    if array.ndim != 3:
        raise TypeError(
            f"{name} is not a Ragged, so it needs lengths=, or else the shape (sequences, steps, features), "
            f"not {array.shape}"
        )
    sequences, steps, _ = array.shape
    return array, Form(dense_lod(sequences, steps), False, steps, True)


def unwrap_any_rows(name: str, x: Any, lengths: Any) -> tuple[Array, Form]:
    """Like `unwrap`, for rows of any shape. Only the number of axes decides the form, as sizes can agree by chance."""
    if _is_ragged(name, x, lengths):
        array = as_array(name, require_ragged(name, x).values)
        check_rows(name, len(array), x.lod)  # the caller may have reshaped the values in place
        return array, Form(x.lod, ragged=True)
    array = as_array(name, x)
    lod = lod_of_lengths(lengths)
    if not array.ndim:
        raise ValueError(f"{name} must have at least one dimension, its rows")
    is_padded = array.ndim > 2
    try:
        if is_padded:
            check_grid(lod, *array.shape[:2])
        else:
            check_rows(name, len(array), lod)
    except ValueError as error:
        raise ValueError(f"{error}{_other_reading(name, array, lod)}") from None
    return array, Form(lod, width=array.shape[1] if is_padded else None)


def as_ragged(name: str, x: Any, lengths: Any) -> tuple[Ragged, Form | None]:
    """`x` as a `Ragged`, and its form if it was an array. An array gets one level: the last, if `lengths` has more."""
    if lengths is None and isinstance(x, Ragged):
        return require_ragged(name, x), None
    array, form = unwrap_any_rows(name, x, lengths)
    lod = form.lod if len(form.lod.levels) == 1 else LoD(form.lod.offsets)
    with device_of(array) as device:
        return Ragged(form.flat(device, array), lod), form


def ragged_values(name: str, x: Any, features: int | None) -> Array:
    """The checked values of an argument that must be a `Ragged`. `features` is as in `unwrap`."""
    values = as_array(name, require_ragged(name, x).values)
    flat_axes, row = _flat_shape(features)
    if features and values.shape == (0,):
        return values.reshape(0, features)
    if values.ndim != flat_axes:
        hint = missing_features(values, x.lod)
        raise ValueError(f"the values of {name} must have shape (rows{row}), not {values.shape}{hint}")
    check_rows(name, len(values), x.lod)  # the caller may have reshaped them in place
    return values


def locate(lod: LoD, row: int) -> tuple[int, int]:
    """The sequence that contains a row, and the row's position in it, for an error message."""
    sequence = int(lod.offsets.searchsorted(row, side="right")) - 1
    return sequence, row - int(lod.offsets[sequence])


def _is_ragged(name: str, x: Any, lengths: Any) -> bool:
    """Whether `x` is a `Ragged`. Raises unless its lengths were given exactly once."""
    if isinstance(x, Ragged):
        if lengths is not None:
            raise TypeError(f"{name} is a Ragged, which has its own lengths; leave out lengths=")
        return True
    if lengths is None:
        raise TypeError(f"{name} is not a Ragged, so it needs lengths=")
    return False


def _flat_shape(features: int | None) -> tuple[int, str]:
    """The number of axes of flat values, and the text for their feature axis in error messages."""
    return (1, "") if features is None else (2, ", features")


def _other_reading(name: str, array: Array, lod: LoD) -> str:
    """Advice for an array that would match its lengths if it were read as padded instead of flat, or the reverse."""
    if array.ndim == 2 and len(array) == len(lod.lengths):
        return f"; if {name} is padded, give it an axis of features with {name}[..., None]"
    if array.ndim > 2 and len(array) == lod.offsets[-1]:
        return f"; {name} is taken as padded for its {array.ndim} axes, so if it is flat, use Ragged.from_lengths"
    return ""
