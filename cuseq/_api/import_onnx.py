"""A GRU's weights from one node of an ONNX model."""

import os
from typing import Any

import numpy as np

from cuseq._api.import_gates import Imported, agreed, reset_gate_first
from cuseq._device import Array
from cuseq._device.optional import require

# The last two only shape the node's inputs and outputs.
_UNDERSTOOD = {"activations", "direction", "hidden_size", "linear_before_reset", "layout", "output_sequence"}


def read_onnx(model: Any, node: str | int | None) -> Imported:
    onnx = require("onnx")
    if isinstance(model, str | os.PathLike):
        model = _load(onnx, model)
    elif not isinstance(model, onnx.ModelProto):
        raise TypeError(f"from_onnx takes an onnx.ModelProto or the path of one, not {type(model).__name__}")
    gru = _chosen_node(model.graph, node)
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in gru.attribute}
    direction = attributes.get("direction", b"forward").decode()
    count = 1 + (agreed("direction", [direction], "forward", "reverse", "bidirectional") == "bidirectional")
    activation = _activation(attributes, count)
    for name, value in attributes.items():
        if name not in _UNDERSTOOD and value != []:
            raise ValueError(f"cannot import a GRU with {name}={value}: cuseq does not compute {name}")

    constants = _Constants(onnx, model)
    inputs = dict(zip(("X", "W", "R", "B", "sequence_lens", "initial_h"), gru.input, strict=False))
    if constants.has_non_zero(inputs.get("initial_h", "")):
        raise ValueError("cannot import a GRU with an initial_h stored in the model; drop that input and pass it as h0")
    w, r = (constants.weight(name, inputs.get(name, "")) for name in "WR")
    hidden = attributes.get("hidden_size", r.shape[-1])
    _check_shape("W", w, (count, 3 * hidden, w.shape[-1]))
    _check_shape("R", r, (count, 3 * hidden, hidden))
    parts = [w, r]
    if inputs.get("B"):
        b = constants.weight("B", inputs["B"])
        _check_shape("B", b, (count, 6 * hidden))
        parts += np.split(b, 2, axis=1)
    layer = [(*map(reset_gate_first, arrays), None, None)[:4] for arrays in zip(*parts, strict=True)]
    return Imported([layer], bool(attributes.get("linear_before_reset", 0)), activation, direction == "reverse")


def _load(onnx: Any, path: str | os.PathLike[str]) -> Any:
    try:
        return onnx.load(path)
    except require("google.protobuf.message", "protobuf").DecodeError:
        raise ValueError(f"{os.fspath(path)} is not an ONNX model") from None


def _chosen_node(graph: Any, node: str | int | None) -> Any:
    grus = [each for each in graph.node if each.op_type == "GRU" and each.domain in ("", "ai.onnx")]
    if not grus:
        raise ValueError("the model's main graph has no GRU node")
    chosen = [gru for number, gru in enumerate(grus) if node in (None, number, gru.name)]
    if len(chosen) != 1:
        listed = ", ".join(f"{number}: {gru.name!r}" for number, gru in enumerate(grus))
        raise ValueError(f"node is {node!r}, but must be the number or name of one of the model's GRU nodes ({listed})")
    return chosen[0]


def _activation(attributes: dict[str, Any], directions: int) -> str:
    names = [name.decode() for name in attributes.get("activations", [])]
    names = names or ["Sigmoid", "Tanh"] * directions
    if len(names) != 2 * directions:
        raise ValueError(f"activations must name two functions for each direction, but is {names}")
    # onnxruntime ignores their case, and so some exporters do.
    names = [name.capitalize() if name.lower() in ("sigmoid", "tanh", "relu") else name for name in names]
    agreed("gate function in activations", names[::2], "Sigmoid")
    return agreed("candidate function in activations", names[1::2], "Tanh", "Relu").lower()


def _check_shape(name: str, array: Array, expected: tuple[int, ...]) -> None:
    if array.shape != expected:
        raise ValueError(f"{name} has shape {array.shape}, but the node's direction and hidden_size need {expected}")


class _Constants:
    """The values in a graph that do not depend on its inputs."""

    def __init__(self, onnx: Any, model: Any) -> None:
        self._onnx, self._model = onnx, model
        self._stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self._makers = {name: node for node in model.graph.node for name in node.output if name}

    def weight(self, role: str, name: str) -> Array:
        value = self._value(name)
        if value is None:
            raise ValueError(f"the GRU's {role} ({name!r}) is not stored in the model, but depends on its inputs")
        return value

    def has_non_zero(self, name: str) -> bool:
        """Whether it is a constant other than zero, or one repeated for each sequence."""
        maker = self._makers.get(name)
        if maker is not None and maker.op_type in ("Expand", "Tile"):
            return self.has_non_zero(maker.input[0])
        value = self._value(name)
        return value is not None and bool(value.any())

    def _value(self, name: str) -> Array | None:
        if name in self._stored:
            return self._onnx.numpy_helper.to_array(self._stored[name])
        # An exporter that does not fold constants leaves the nodes that reorder the gates.
        needed = {name}
        nodes: list[Any] = []
        for node in reversed(self._model.graph.node):
            if needed.intersection(filter(None, node.output)):
                needed.update(filter(None, node.input))
                nodes.insert(0, node)
        if needed - self._stored.keys() - self._makers.keys():
            return None
        helper, stored = self._onnx.helper, [self._stored[each] for each in needed & self._stored.keys()]
        graph = helper.make_graph(nodes, "constant", [], [helper.make_empty_tensor_value_info(name)], stored)
        model = helper.make_model(graph, opset_imports=self._model.opset_import)
        return require("onnx.reference").ReferenceEvaluator(model).run(None, {})[0]
