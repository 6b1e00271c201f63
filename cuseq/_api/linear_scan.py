"""The first-order linear recurrence along each sequence."""

from typing import Any

import numpy as np

from cuseq._api.forms import Form, unwrap_any_rows
from cuseq._device import CPU, Array, Device, common_device, device_of
from cuseq._device.dtypes import is_float
from cuseq._interop import as_array
from cuseq._layout.lod import check_same_offsets
from cuseq._ops.linear_scan import scan_rows
from cuseq._ops.linear_scan.shapes import check_decay, check_initial
from cuseq._ragged import Ragged, require_ragged


def linear_scan(x: Any, decay: Any, *, initial: Any = None, reverse: bool = False, lengths: Any = None) -> Any:
    """Compute `h[t] = decay[t] * h[t - 1] + x[t]` along each sequence, separately for each feature.

    The running state is kept in at least float32. NaN, infinities and decays of 0 give what a plain loop would give.

    Args:
        x: A `Ragged` or, with `lengths`, an array. An array of shape (rows,) or (rows, features) is flat, and one of
            shape (sequences, steps, features) is padded.
        decay: A number, a vector with one decay for each feature, or one row of decays for each row of `x`, in the
            form of `x`. A feature axis of size 1 is broadcast.
        initial: The state before the first row, with one row for each sequence. The default is zeros.
        reverse: Whether to start from each sequence's last row, so that `h[t] = decay[t] * h[t + 1] + x[t]`.
        lengths: The length of each sequence, or a `LoD`. Leave it out if `x` is a `Ragged`.

    Returns:
        `h`, in the form and dtype of `x`. Integers and booleans give float64. Padding is 0.

    Examples:
        >>> rewards = cuseq.Ragged.from_list([[0.0, 0.0, 8.0], [1.0, 2.0]])
        >>> cuseq.linear_scan(rewards, 0.5, reverse=True).tolist()  # discounted returns
        [[2.0, 4.0, 8.0], [2.0, 2.0]]
        >>> cuseq.linear_scan(rewards.values, 0.5, lengths=[3, 2]).tolist()
        [0.0, 0.0, 8.0, 1.0, 2.5]
    """
    array, form = unwrap_any_rows("x", x, lengths)
    _check_real("x", array)
    leading = 1 if form.width is None else 2
    row_shape = array.shape[leading:]
    decays = _checked_decay(decay, array, form)
    has_rows = check_decay(decays.shape, array.shape, leading)
    starts = None if initial is None else _numbers("initial", initial)
    if starts is not None:
        check_initial(starts.shape, len(form.lod.lengths), row_shape)

    with device_of(array) as device:
        if decays.ndim == 0 and device_of(decays) is CPU:
            decays = float(decays)
        else:
            decays = _on_device_of_x(device, array, "decay", decay, decays)
        if has_rows:
            decays = form.flat(device, decays)
        if starts is not None:
            starts = _on_device_of_x(device, array, "initial", initial, starts)
        rows = form.flat(device, array)
        if not is_float(rows.dtype):
            rows = device.contiguous(rows, np.float64)
        return form.wrap(device, scan_rows(device, rows, form.lod, decays, starts, bool(reverse)))


def _checked_decay(decay: Any, x: Array, form: Form) -> Array:
    decays = _numbers("decay", decay)
    if not isinstance(decay, Ragged):
        return decays
    if not form.ragged:
        raise TypeError("decay is a Ragged, but x is not; pass both in the same form")
    check_same_offsets("decay", decay.lod, "x", form.lod)
    if decays.ndim != x.ndim:
        raise ValueError(
            f"x has rows of shape {x.shape[1:]}, but decay has rows of shape {decays.shape[1:]}; "
            "add the missing axis with [..., None]"
        )
    return decays


def _numbers(name: str, given: Any) -> Array:
    if given is None:
        raise TypeError(f"{name} must hold numbers, but is None")
    array = as_array(name, require_ragged(name, given).values if isinstance(given, Ragged) else given)
    _check_real(name, array)
    return array


def _check_real(name: str, array: Array) -> None:
    if not (array.dtype.kind in "biu" or is_float(array.dtype)):
        raise TypeError(f"{name} must hold booleans, integers or floats of up to 64 bits, not {array.dtype}")


def _on_device_of_x(device: Device, x: Array, name: str, given: Any, array: Array) -> Array:
    """Check that `array` is on the device of `x`. If it was given as a list, upload it instead."""
    if isinstance(given, list | tuple):
        return device.upload(array)
    common_device(x=x, **{name: array})
    return array
