"""Importing a recurrent layer from one node of an ONNX model."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._device.optional import require
from cuseq._importers import Imported
from cuseq._importers.gates import CellKind, agreed, right_importer
from cuseq._importers.onnx_graph import STANDARD_DOMAINS, Graph, is_zero_or_the_callers, nodes_inside

_INPUTS = ("X", "W", "R", "B", "sequence_lens")
# The last two affect only the layout of the node's inputs and outputs.
_ATTRIBUTE_TYPES = {
    "activations": "STRINGS",
    "direction": "STRING",
    "hidden_size": "INT",
    "layout": "INT",
    "output_sequence": "INT",
}


def read_onnx(kind: CellKind, model: Any, node: str | int | None) -> Imported:
    if isinstance(model, require("onnx").ModelProto):
        return _read_node(kind, model, node)
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"from_onnx takes an onnx.ModelProto or the path of one, not {type(model).__name__}")
    try:
        return _read_node(kind, _load(model), node)
    except ValueError as error:
        raise ValueError(f"{os.fspath(model)}: {error}") from None


def _load(path: str | os.PathLike[str]) -> Any:
    try:
        return require("onnx").load(path)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # each format's parser has errors of its own
        raise ValueError(f"it is not an ONNX model, or not a whole one: {error}") from None


def _read_node(kind: CellKind, model: Any, choice: str | int | None) -> Imported:
    node = _chosen_node(kind.name, model, choice)
    attributes, unsupported = _attributes(kind, node)
    direction = attributes.get("direction", "forward")
    agreed(kind.name, "direction", [direction], ["forward", "reverse", "bidirectional"])
    directions = 2 if direction == "bidirectional" else 1
    options = {"reverse": direction == "reverse", **_activations(kind, attributes.get("activations", []), directions)}
    if unsupported:
        raise ValueError(f"cannot import this {kind.name}: cuseq does not support {' or '.join(unsupported)}")
    for name, setting in kind.onnx_flags.items():
        options |= setting.options(kind.name, name, [bool(attributes.get(name, setting.default))])

    roles = [*_INPUTS, *kind.onnx_states]
    if kind.peephole_gates:
        roles.append("P")
    if any(node.input[len(roles) :]):
        raise ValueError(f"the node has {len(node.input)} inputs, but cuseq supports only {', '.join(roles)}")
    graph = Graph(model)
    inputs = {role: name for role, name in zip(roles, node.input, strict=False) if name}
    _check_states(kind, graph, inputs)
    _check_lengths(graph, inputs, time_axis=attributes.get("layout", 0))
    weights = _weights(kind, graph, inputs, directions, attributes.get("hidden_size"))
    if "P" in inputs:
        options["peepholes"] = [_peepholes(kind, graph, inputs["P"], directions, hidden=weights[0][1].shape[1])]
    return Imported([weights], options)


def _chosen_node(operator: str, model: Any, choice: str | int | None) -> Any:
    nodes = [node for node in model.graph.node if _is_standard(operator, node)]
    out_of_reach = list(_out_of_reach(operator, model))
    if not nodes:
        advice = right_importer(lambda other: any(_is_standard(other.name, node) for node in model.graph.node))
        raise ValueError("; ".join(out_of_reach or [f"the model has no {operator} node"]) + advice)
    chosen = [node for index, node in enumerate(nodes) if choice in (None, index, node.name)]
    if len(chosen) != 1 or (choice is None and out_of_reach):
        listed = ", ".join(f"{index}: {node.name!r}" for index, node in enumerate(nodes))
        problem = f"node is {choice!r}, but must be the index or name of one of the model's {operator} nodes"
        raise ValueError("; ".join([f"{problem} ({listed})", *out_of_reach]))
    return chosen[0]


def _is_standard(operator: str, node: Any) -> bool:
    return node.op_type == operator and node.domain in STANDARD_DOMAINS


def _out_of_reach(operator: str, model: Any) -> Iterator[str]:
    """Say why each of the model's other layers of this kind cannot be imported."""
    for node in model.graph.node:
        if any(_is_standard(operator, inner) for inner in nodes_inside(node)):
            yield f"cannot import the {operator} inside {node.op_type} {node.name!r}, as it is not in the main graph"
        # onnxruntime's own operator rounds the inputs of every step too, so float weights would not give its results.
        if any(each.op_type == f"DynamicQuantize{operator}" for each in (node, *nodes_inside(node))):
            yield f"cannot import the quantised {operator} {node.name!r}: import the model from before its quantisation"
    for function in model.functions:
        if any(_is_standard(operator, node) for node in function.node):
            yield f"cannot import the {operator} inside function {function.name!r} until onnx.inliner has inlined it"


def _attributes(kind: CellKind, node: Any) -> tuple[dict[str, Any], list[str]]:
    """The values of the attributes that we support, and the names of any others that are set."""
    onnx = require("onnx")
    types = _ATTRIBUTE_TYPES | dict.fromkeys(kind.onnx_flags, "INT")
    known: dict[str, Any] = {}
    others = []
    for attribute in node.attribute:
        name = attribute.name
        found = onnx.AttributeProto.AttributeType.Name(attribute.type)
        if name in known or attribute.ref_attr_name:
            raise ValueError(f"the node's attribute {name} is given twice, or refers to another")
        value = onnx.helper.get_attribute_value(attribute)
        if name in types and found == types[name]:
            known[name] = _decoded(value)
        elif name in types and value != []:
            raise ValueError(f"the node's attribute {name} has type {found}, but must have {types[name]}")
        elif value != []:
            others.append(str(name))
    return known, others


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _activations(kind: CellKind, names: list[str], directions: int) -> dict[str, Any]:
    count = kind.onnx_activations
    if not names:
        return {}
    if len(names) != count * directions:
        raise ValueError(f"activations must name {count} functions for each direction, but is {names}")
    # onnxruntime ignores their case, and so some exporters do.
    names = [name.capitalize() if name.capitalize() in ("Sigmoid", "Tanh", "Relu") else name for name in names]
    agreed(kind.name, "gate function in activations", names[::count], ["Sigmoid"])
    del names[::count]
    return {"activation": agreed(kind.name, "state function in activations", names, ["Tanh", "Relu"]).lower()}


def _check_states(kind: CellKind, graph: Graph, inputs: dict[str, str]) -> None:
    for role in filter(inputs.__contains__, kind.onnx_states):
        if not is_zero_or_the_callers(graph, inputs[role]):
            raise ValueError(
                f"the node's {role} ({inputs[role]!r}) is not an input of the model, and not known to be zero; "
                "drop that input from the node, and pass its value as the initial state of each call"
            )


def _check_lengths(graph: Graph, inputs: dict[str, str], time_axis: int) -> None:
    """Stored lengths pass only if they say what no lengths would: that every sequence is full."""
    name = inputs.get("sequence_lens", "")
    if graph.is_constant(name) and np.any(graph.constant(name) != graph.size_of(inputs.get("X", ""), time_axis)):
        raise ValueError(
            f"the node's sequence_lens ({name!r}) are stored in the model; "
            "drop that input from the node, and pass the lengths to each call"
        )


def _weights(
    kind: CellKind, graph: Graph, inputs: dict[str, str], directions: int, hidden: int | None
) -> list[tuple[Array, ...]]:
    w, r = (_stored(graph, role, inputs.get(role, ""), axes=3) for role in "WR")
    hidden = r.shape[2] if hidden is None else hidden
    width = len(kind.gates) * hidden
    _check_shape("W", w, (directions, width, w.shape[2]))
    _check_shape("R", r, (directions, width, hidden))
    parts = [w, r]
    if "B" in inputs:
        b = _stored(graph, "B", inputs["B"], axes=2)
        _check_shape("B", b, (directions, 2 * width))
        parts += np.split(b, 2, axis=1)
    return [kind.direction("onnx", *arrays) for arrays in zip(*parts, strict=True)]


def _peepholes(kind: CellKind, graph: Graph, name: str, directions: int, hidden: int) -> list[Array]:
    p = _stored(graph, "P", name, axes=2)
    _check_shape("P", p, (directions, len(kind.peephole_gates) * hidden))
    return [np.stack(kind.peephole_rows("onnx", vector)) for vector in p]


def _stored(graph: Graph, role: str, name: str, axes: int) -> Array:
    if not graph.is_constant(name):
        raise ValueError(f"the node's {role} ({name!r}) is not stored in the model, nor computed from constants alone")
    array = graph.constant(name)
    if np.ndim(array) != axes:
        raise ValueError(f"{role} has shape {np.shape(array)}, but must have {axes} axes")
    return array


def _check_shape(name: str, array: Array, expected: tuple[int, ...]) -> None:
    if array.shape != expected:
        raise ValueError(f"{name} has shape {array.shape}, but the node's direction and hidden_size need {expected}")
