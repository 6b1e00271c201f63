"""Importing a recurrent layer from Keras. Classes are recognised by name, to support both Keras 2 and Keras 3."""

from typing import Any

from cuseq._device import Array
from cuseq._importers import Imported
from cuseq._importers.gates import CellKind, agreed, right_importer

_KERAS = ("keras", "tf_keras")
_BACKENDS = ("jax", "jaxlib", "tensorflow", "torch")
# Settings that make no difference at inference, or that the weights already reflect.
_HARMLESS = {
    *("name", "dtype", "trainable", "seed", "implementation", "batch_input_shape"),
    *("units", "use_bias", "unit_forget_bias"),
}
_HARMLESS_ENDINGS = ("_initializer", "_regularizer", "_constraint", "dropout")


def read_keras(kind: CellKind, layer: Any) -> Imported:
    directions = [layer]
    if _keras_class(layer) == "Bidirectional":
        agreed(kind.name, "merge_mode", [layer.merge_mode], ["concat"])
        agreed(kind.name, "go_backwards, inside Bidirectional,", [layer.forward_layer.go_backwards], [False])
        directions = [layer.forward_layer, layer.backward_layer]
    stacks = [_cells(kind, direction) for direction in directions]
    if len(stacks) > 1 and max(map(len, stacks)) > 1:
        raise ValueError("cannot import StackedRNNCells inside Bidirectional, whose layers each read one direction")
    if getattr(directions[0], "stateful", False):
        raise ValueError("cannot import a layer that is stateful; set stateful=False, and carry the states yourself")
    cells = [cell for stack in stacks for cell in stack]
    units = [cell.units for cell in cells]
    agreed(kind.name, "number of units", units, units)
    options = {"reverse": getattr(directions[0], "go_backwards", False)}
    for name, setting in kind.keras_settings.items():
        options |= setting.options(kind.name, name, [_setting(cell, name) for cell in cells])
    for part in layer, *directions, *cells:
        _refuse_added_code(kind, part)
    for cell in cells:
        _refuse_unknown_settings(kind, cell)
    weights = [[_weights(kind, cell) for cell in side_by_side] for side_by_side in zip(*stacks, strict=True)]
    return Imported(weights, options)


def _cells(kind: CellKind, layer: Any) -> list[Any]:
    """The cells of one direction, from the first layer to the last."""
    cell = layer.cell if _keras_class(layer) in (kind.name, "RNN") else layer
    cells = list(cell.cells) if _keras_class(cell) == "StackedRNNCells" else [cell]
    for cell in cells:
        # A subclass may compute anything.
        if _keras_class(cell) != f"{kind.name}Cell":
            raise _wrong_class(kind, cell)
    return cells


def _wrong_class(kind: CellKind, found: Any) -> TypeError:
    advice = right_importer(lambda other: _keras_class(found) in (other.name, f"{other.name}Cell"))
    return TypeError(
        f"from_keras takes Keras's own {kind.name} or {kind.name}Cell, or a wrapper of one, "
        f"not {type(found).__name__} of {type(found).__module__}{advice}"
    )


def _setting(cell: Any, name: str) -> Any:
    value = getattr(cell, name)
    # A config may hold only a function's name, and anyone's function may be called `relu`.
    if callable(value) and _package(value) not in _KERAS + _BACKENDS:
        return value
    return cell.get_config()[name]


def _weights(kind: CellKind, cell: Any) -> tuple[Array, ...]:
    if not cell.built:
        raise ValueError("the layer has no weights yet; build it, or call it once")
    w_ih, w_hh = cell.kernel.numpy().T, cell.recurrent_kernel.numpy().T
    biases = cell.bias.numpy().reshape(-1, len(w_hh)) if cell.use_bias else []
    return kind.direction("keras", w_ih, w_hh, *biases)


def _refuse_added_code(kind: CellKind, layer: Any) -> None:
    if any(vars(layer).get(name) for name in ("call", "_forward_hooks", "_forward_pre_hooks")):
        raise ValueError(f"cannot import {layer.name!r}, which has a hook or a replaced call; {_remedy(kind)}")


def _refuse_unknown_settings(kind: CellKind, cell: Any) -> None:
    for name, value in cell.get_config().items():
        if value and name not in _HARMLESS | kind.keras_settings.keys() and not name.endswith(_HARMLESS_ENDINGS):
            raise ValueError(
                f"cannot import a cell with the setting {name}, which cuseq does not know; {_remedy(kind)}"
            )


def _remedy(kind: CellKind) -> str:
    return (
        f"if that leaves the result alone, copy the weights into a plain {kind.name} with set_weights, and import that"
    )


def _keras_class(layer: Any) -> str:
    return type(layer).__name__ if _package(type(layer)) in _KERAS else ""


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]
