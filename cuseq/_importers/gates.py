"""How each library orders a cell's gates and names its settings. All that the importers know of a cell is here."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import Array


class Setting(NamedTuple):
    """One of another library's settings."""

    meanings: Mapping[Any, Any]  # our value for each value that we support, with the library's default first
    argument: str | None = None  # the name of our argument, or None if we support only one value

    @property
    def default(self) -> Any:
        return next(iter(self.meanings))

    def options(self, cell: str, name: str, values: Sequence[Any]) -> dict[str, Any]:
        """Our keyword argument, given the setting's value in each direction and layer."""
        value = agreed(cell, name, values, list(self.meanings))
        return {self.argument: self.meanings[value]} if self.argument else {}


def agreed(cell: str, name: str, values: Sequence[Any], supported: Sequence[Any]) -> Any:
    """Check that a setting has one supported value in every direction and layer, and return it."""
    for value in values:
        if value not in supported:
            choices = " or ".join(map(repr, supported))
            raise ValueError(f"cannot import this {cell}, whose {name} is {value!r}: cuseq supports only {choices}")
    if len(set(values)) > 1:
        raise ValueError(f"cannot import this {cell}, whose {name} is not the same throughout: {values}")
    return values[0]


class CellKind(NamedTuple):
    name: str  # of PyTorch's module, Keras's layer and ONNX's operator
    with_article: str
    gates: str  # a letter each, in the order of cuseq, PyTorch and Paddle 2
    gate_orders: Mapping[str, str]  # the same letters, in the order of each other library
    keras_settings: Mapping[str, Setting]
    onnx_flags: Mapping[str, Setting]
    onnx_activations: int  # how many a direction has: the gates' first, and then those that our `activation` sets
    onnx_states: tuple[str, ...]  # the inputs that follow `sequence_lens`
    peephole_gates: str = ""  # the gates that may read the cell state
    may_project: bool = False  # whether PyTorch and Paddle give it a `proj_size`

    def positions(self, source: str) -> list[int]:
        """The position of each of our gates in the order of the library `source`."""
        return [self.gate_orders[source].index(gate) for gate in self.gates]

    def gate_columns(self, source: str, array: Array) -> list[Array]:
        """Split the last axis, which has the source's gate order, into one view for each gate, in our order."""
        hidden = array.shape[-1] // len(self.gates)
        return [array[..., position * hidden : (position + 1) * hidden] for position in self.positions(source)]

    def peephole_rows(self, source: str, array: Array) -> list[Array]:
        """Split a vector of peepholes, in the source's gate order, into one view for each gate, in our order."""
        order = [gate for gate in self.gate_orders[source] if gate in self.peephole_gates]
        rows = array.reshape(len(order), -1)
        return [rows[order.index(gate)] for gate in self.peephole_gates]

    def direction(self, source: str, *arrays: Array) -> tuple[Array, ...]:
        """Reorder the gates along the first axis of two to four host arrays, giving `(w_ih, w_hh, b_ih, b_hh)`."""
        split = [np.split(array, len(self.gates)) for array in arrays]
        reordered = [np.concatenate([blocks[position] for position in self.positions(source)]) for blocks in split]
        return (*reordered, None, None)[:4]


_RESET_AFTER = Setting({False: False, True: True}, "reset_after")
_KERAS_ACTIVATIONS = {
    "recurrent_activation": Setting({"sigmoid": None}),
    "activation": Setting({"tanh": "tanh", "relu": "relu"}, "activation"),
}

GRU_KIND = CellKind(
    name="GRU",
    with_article="a GRU",
    gates="rzn",
    gate_orders={"keras": "zrn", "onnx": "zrn", "fluid": "zrn", "search_grnn": "nrz"},
    keras_settings=_KERAS_ACTIVATIONS | {"reset_after": _RESET_AFTER},
    onnx_flags={"linear_before_reset": _RESET_AFTER},
    onnx_activations=2,
    onnx_states=("initial_h",),
)

LSTM_KIND = CellKind(
    name="LSTM",
    with_article="an LSTM",
    gates="ifgo",
    gate_orders={"keras": "ifgo", "onnx": "iofg", "fluid": "gifo"},
    keras_settings=_KERAS_ACTIVATIONS,
    onnx_flags={"input_forget": Setting({False: None})},
    onnx_activations=3,
    onnx_states=("initial_h", "initial_c"),
    peephole_gates="ifo",
    may_project=True,
)


def right_importer(fits: Callable[[CellKind], bool]) -> str:
    """Advice on which class to use, for an error about the wrong kind of cell. It is empty if no kind fits."""
    return "".join(f"; for {kind.with_article}, use cuseq.{kind.name}" for kind in (GRU_KIND, LSTM_KIND) if fits(kind))
