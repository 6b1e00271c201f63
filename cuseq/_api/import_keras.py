"""A GRU's weights from a Keras layer. Classes are told by name, so that Keras 2 and 3 both serve."""

from typing import Any

from cuseq._api.import_gates import Imported, agreed, reset_gate_first
from cuseq._device import Array


def read_keras(layer: Any) -> Imported:
    directions = [layer]
    if _kind(layer) == "Bidirectional":
        agreed("merge_mode", [layer.merge_mode], "concat")
        agreed("go_backwards, inside Bidirectional,", [layer.forward_layer.go_backwards], False)
        directions = [layer.forward_layer, layer.backward_layer]
    stacks = list(map(_cells, directions))
    if len(stacks) > 1 and max(map(len, stacks)) > 1:
        raise ValueError("cannot import StackedRNNCells inside Bidirectional: its directions do not mix between layers")
    if getattr(directions[0], "stateful", False):
        raise ValueError("cannot import a GRU that is stateful; set stateful=False, and pass each last state as h0")
    configs = [cell.get_config() for stack in stacks for cell in stack]
    agreed("recurrent_activation", [config["recurrent_activation"] for config in configs], "sigmoid")
    agreed("number of units", [config["units"] for config in configs], *{config["units"] for config in configs})
    return Imported(
        [list(map(_weights, cells)) for cells in zip(*stacks, strict=True)],
        agreed("reset_after", [config["reset_after"] for config in configs], True, False),
        agreed("activation", [config["activation"] for config in configs], "tanh", "relu"),
        getattr(directions[0], "go_backwards", False),
    )


def _cells(layer: Any) -> list[Any]:
    """The cells of one direction, from the first layer to the last."""
    cell = layer.cell if _kind(layer) in ("GRU", "RNN") else layer
    cells = list(cell.cells) if _kind(cell) == "StackedRNNCells" else [cell]
    for cell in cells:
        # A subclass may compute anything.
        if _kind(cell) != "GRUCell":
            raise TypeError(f"from_keras takes a Keras GRU or GRUCell, or a wrapper of one, not {type(cell).__name__}")
    return cells


def _weights(cell: Any) -> tuple[Array, ...]:
    if not cell.built:
        raise ValueError("the layer has no weights yet; build it, or call it once")
    kernel, recurrent_kernel, *bias = cell.get_weights()
    biases = list(map(reset_gate_first, bias[0].reshape(-1, kernel.shape[1]))) if bias else []
    return (reset_gate_first(kernel.T), reset_gate_first(recurrent_kernel.T), *biases, None, None)[:4]


def _kind(layer: Any) -> str:
    return type(layer).__name__ if "keras" in type(layer).__module__.partition(".")[0] else ""
