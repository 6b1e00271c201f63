"""Checking what a GRU is given: its options, weights, input and states."""

from collections.abc import Sequence
from typing import Any

from cuseq._api.forms import Form, unwrap
from cuseq._device import Array, as_array, common_device, device_of
from cuseq._device.dtypes import is_float
from cuseq._ops.gru import Cell, Layer

Weights = Sequence[Sequence[Sequence[Array]]]  # by layer and direction: w_ih, w_hh, b_ih, b_hh

# The kernels index the weights, and cuBLAS counts rows, in 32 bits.
MOST_HIDDEN, MOST_ROWS = 32768, 2**31 - 1


def checked_cell(reset_after: bool, activation: str, reverse: bool, tf32: bool) -> Cell:
    if activation not in ("tanh", "relu"):
        raise ValueError(f'activation must be "tanh" or "relu", not {activation!r}')
    return Cell(bool(reset_after), activation, bool(reverse), bool(tf32))


def checked_direction(weights: Sequence[Any], where: str = "") -> Layer:
    """`(w_ih, w_hh, b_ih, b_hh)` as a layer of one direction, without a copy. `where` ends each name in errors."""
    w_hh = as_array(f"w_hh{where}", weights[1])
    if w_hh.ndim != 2 or not w_hh.size or w_hh.shape[0] != 3 * w_hh.shape[1]:
        raise ValueError(f"w_hh{where} must have shape (3H, H), not {w_hh.shape}")
    if w_hh.shape[1] > MOST_HIDDEN:
        raise ValueError(f"w_hh{where} has {w_hh.shape[1]} hidden units, but the limit is {MOST_HIDDEN}")
    if not is_float(w_hh.dtype):
        raise TypeError(f"w_hh{where} must be float16, bfloat16, float32 or float64, not {w_hh.dtype}")
    gates = len(w_hh)
    w_ih = checked_like(f"w_ih{where}", weights[0], (gates, "inputs"), w_hh)
    b_ih = checked_like(f"b_ih{where}", weights[2], (gates,), w_hh)
    b_hh = checked_like(f"b_hh{where}", weights[3], (gates,), w_hh)
    return Layer(w_ih, w_hh[None], with_direction(b_ih), with_direction(b_hh))


def checked_input(x: Any, lengths: Any, layer: Layer) -> tuple[Array, Form]:
    """The flat values that go into this layer, and their form."""
    directions, gates, _ = layer.w_hh.shape
    inputs = directions * gates if layer.w_ih is None else layer.w_ih.shape[1]
    values, form = unwrap("x", x, lengths, inputs)
    if len(values) > MOST_ROWS:
        raise ValueError(f"x has {len(values)} rows, but the limit is {MOST_ROWS}; split the batch")
    return checked_like("x", values, ("rows", inputs), layer.w_hh), form


def checked_like(name: str, value: Any, shape: tuple[int | str, ...], w_hh: Array) -> Array:
    """None, or an array of this shape with the weights' dtype and device. A string in `shape` allows any size."""
    if value is None:
        return None
    array = as_array(name, value)
    if device_of(array) is not device_of(w_hh):
        common_device(**{"w_hh": w_hh, name: array})
    if array.dtype != w_hh.dtype:
        raise TypeError(f"{name} is {array.dtype}, but w_hh is {w_hh.dtype}; a GRU's arrays must have one dtype")
    sizes = [size if isinstance(wanted, str) else wanted for size, wanted in zip(array.shape, shape, strict=False)]
    if array.ndim != len(shape) or list(array.shape) != sizes:
        raise ValueError(f"{name} must have shape ({', '.join(map(str, shape))}), not {array.shape}")
    return array


def with_direction(array: Array) -> Array:
    return None if array is None else array[None]
