"""Checking the arguments of recurrent layers and their stacks, in `cuseq`, `cuseq.torch` and `cuseq.paddle`."""

from collections.abc import Sequence
from typing import Any

from cuseq._api.forms import Form, unwrap, unwrap_dense
from cuseq._device import CPU, Array, common_device, device_of
from cuseq._device.dtypes import is_float, is_untyped
from cuseq._interop import as_array
from cuseq._ops.rnn import MOST_HIDDEN, MOST_ROWS, Carried, GruCell, Layer, LstmCell, StackWeights, Weights
from cuseq._ragged import Ragged

Shape = tuple[int | str, ...]  # a string allows any size
StackPeepholes = Sequence[Sequence[Array]]  # by layer, then by direction
_Layers = list[list[Weights]]
_LISTS = (list, tuple)


class Checker:
    """Checks that arrays have the dtype and device of the recurrent weights. Errors use the caller's names for them."""

    __slots__ = ("_dtype", "_name", "_w_hh", "device", "hidden")

    def __init__(self, name: str, w_hh: Array, hidden: int) -> None:
        """`w_hh` may have any layout."""
        check_hidden(name, hidden)
        if not is_float(w_hh.dtype):
            raise TypeError(f"{name} must be float16, bfloat16, float32 or float64, not {w_hh.dtype}")
        self._name, self._w_hh = name, w_hh
        self._dtype = w_hh.dtype
        self.device = device_of(w_hh)
        self.hidden = hidden

    @classmethod
    def of(cls, name: str, w_hh: Any, gates: int) -> "Checker":
        """A checker for recurrent weights that must have PyTorch's layout, (gates * H, H)."""
        w_hh = as_array(name, w_hh)
        if w_hh.ndim != 2 or not w_hh.size or w_hh.shape[0] != gates * w_hh.shape[1]:
            raise ValueError(f"{name} must have shape ({gates}H, H), not {w_hh.shape}")
        return cls(name, w_hh, w_hh.shape[1])

    def array(self, name: str, value: Any, shape: Shape) -> Array:
        """Check that `value` is None or an array of this shape, and return it."""
        if value is None:
            return None
        is_alike = type(value) is type(self._w_hh) and value.dtype is self._dtype and value.shape == shape
        if is_alike and (self.device is CPU or device_of(value) is self.device):
            return value
        array = as_array(name, value)
        if device_of(array) is not self.device:
            common_device(**{self._name: self._w_hh, name: array})
        if array.dtype != self._dtype and is_untyped(array):
            with self.device:
                array = array.astype(self._dtype)
        if array.dtype != self._dtype:
            raise TypeError(f"{name} is {array.dtype}, but {self._name} is {self._dtype}; they must have one dtype")
        if array.shape != shape and not _fits(array.shape, shape):
            raise ValueError(f"{name} must have shape ({', '.join(map(str, shape))}), not {array.shape}")
        return array

    def direction(self, names: Sequence[str], given: Sequence[Any], gates: int, inputs: int | str) -> Weights:
        """Check one direction's `(w_ih, w_hh, b_ih, b_hh)` and any peepholes. Nothing is copied."""
        hidden = self.hidden
        width = gates * hidden
        shapes = (width, inputs), (width, hidden), (width,), (width,), (3, hidden)
        return Weights(*map(self.array, names, given, shapes))

    def rows(self, name: str, array: Array, form: Form, features: int) -> Array:
        """Check the number of rows and features of an array that `unwrap` found to have this form."""
        shape = array.shape
        check_row_count(name, shape[0] if form.width is None else form.lod.offsets[-1])
        if shape[-1] == features:
            return self.array(name, array, shape)
        return self.array(name, array, ("rows", features) if form.width is None else ("sequences", "steps", features))

    def input(self, name: str, x: Any, lengths: Any, layer: Layer) -> tuple[Array, Form]:
        """Check a layer's input. Returns its flat or padded array, and its form."""
        inputs = layer.inputs
        is_dense = lengths is None and not isinstance(x, Ragged)
        array, form = unwrap_dense(name, x) if is_dense else unwrap(name, x, lengths, inputs)
        return self.rows(name, array, form, inputs), form


def check_hidden(name: str, hidden: int) -> None:
    if hidden > MOST_HIDDEN:
        raise ValueError(f"{name} has {hidden} hidden units, but the limit is {MOST_HIDDEN}")


def check_row_count(name: str, rows: int) -> None:
    if rows > MOST_ROWS:
        raise ValueError(f"{name} has {rows} rows, but the limit is {MOST_ROWS}; split the batch")


def gru_cell(reset_after: bool, activation: str, name: str = "activation") -> GruCell:
    return GruCell(bool(reset_after), _is_relu(name, activation))


def lstm_cell(has_peepholes: bool, activation: str) -> LstmCell:
    return LstmCell(has_peepholes, _is_relu("activation", activation))


def _is_relu(name: str, activation: str) -> bool:
    if activation not in ("tanh", "relu"):
        raise ValueError(f'{name} must be "tanh" or "relu", not {activation!r}')
    return activation == "relu"


def pair(name: str, given: Any, parts: str) -> Carried:
    """Unpack an LSTM's `(h, c)`. An array is rejected, since it is more likely to be one of the two than both."""
    if given is None:
        return None, None
    if not isinstance(given, tuple | list):
        raise TypeError(f"{name} must be a pair {parts}, not {type(given).__name__}")
    if len(given) != 2:
        raise ValueError(f"{name} must be a pair {parts}, not a {type(given).__name__} of {len(given)}")
    return given[0], given[1]


def _fits(sizes: tuple[int, ...], shape: Shape) -> bool:
    pairs = zip(sizes, shape, strict=False)
    return len(sizes) == len(shape) and all(isinstance(wanted, str) or size == wanted for size, wanted in pairs)


def checked_stack(weights: StackWeights, peepholes: StackPeepholes | None, gates: int) -> tuple[Checker, _Layers]:
    check, layers = _checked_layers(weights, gates)
    return check, layers if peepholes is None else _with_peepholes(check, layers, peepholes)


def _checked_layers(weights: StackWeights, gates: int) -> tuple[Checker, _Layers]:
    if not (
        isinstance(weights, _LISTS)
        and weights
        and all(
            isinstance(layer, _LISTS) and len(layer) in (1, 2) and len(layer) == len(weights[0]) for layer in weights
        )
        and all(isinstance(direction, _LISTS) and len(direction) == 4 for layer in weights for direction in layer)
    ):
        raise ValueError(
            "weights[layer][direction] must be (w_ih, w_hh, b_ih, b_hh), and all layers must have one direction, "
            "or all two"
        )
    check = Checker.of("w_hh of weights[0][0]", weights[0][0][1], gates)
    projected = weights[0][0][0] is None
    inputs: int | str = "inputs"
    layers: _Layers = []
    for n, layer in enumerate(weights):
        layers.append([])
        for d, given in enumerate(layer):
            if (given[0] is None) != (projected and n == 0):
                raise ValueError(f"weights[{n}][{d}]: w_ih may be None only in the first layer, in all its directions")
            if given[1] is None:
                raise ValueError(f"weights[{n}][{d}]: w_hh may not be None")
            names = [f"{name} of weights[{n}][{d}]" for name in Weights._fields]
            direction = check.direction(names, given, gates, inputs)
            layers[n].append(direction)
            if direction.w_ih is not None:
                inputs = direction.w_ih.shape[1]
        inputs = len(layer) * check.hidden
    return check, layers


def _with_peepholes(check: Checker, layers: _Layers, peepholes: StackPeepholes) -> _Layers:
    directions = len(layers[0])
    if not (
        isinstance(peepholes, _LISTS)
        and len(peepholes) == len(layers)
        and all(isinstance(layer, _LISTS) and len(layer) == directions for layer in peepholes)
    ):
        raise ValueError(
            f"peepholes[layer][direction] must be a (3, H) array, in lists nested like the weights: "
            f"{len(layers)} layer(s) of {directions} direction(s)"
        )

    def checked(n: int, d: int) -> Array:
        name = f"peepholes[{n}][{d}]"
        return check.array(name, as_array(name, peepholes[n][d]), (3, check.hidden))

    return [[own._replace(peepholes=checked(n, d)) for d, own in enumerate(layer)] for n, layer in enumerate(layers)]
