"""Importing a recurrent layer from one node of an ONNX model."""

import os
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._device.optional import require
from cuseq._importers.gates import CellKind, right_importer
from cuseq._importers.imported import Imported, agreed
from cuseq._importers.onnx_graph import STANDARD_DOMAINS, Graph, Origin, nodes_inside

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
    node, caveats = _chosen_node(kind.name, model, choice)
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
    caveats += _check_inputs(kind, graph, inputs)
    weights = _weights(kind, graph, inputs, directions, attributes.get("hidden_size"))
    if "P" in inputs:
        options["peepholes"] = [_peepholes(kind, graph, inputs["P"], directions, hidden=weights[0][1].shape[1])]
    return Imported([weights], options, caveats)


def _chosen_node(operator: str, model: Any, choice: str | int | None) -> tuple[Any, list[str]]:
    def is_wanted(node: Any) -> bool:
        return node.op_type == operator and node.domain in STANDARD_DOMAINS

    holders = [f"{node.op_type} {node.name!r}" for node in model.graph.node if any(map(is_wanted, nodes_inside(node)))]
    holders += [f"function {function.name!r}" for function in model.functions if any(map(is_wanted, function.node))]
    out_of_reach = [f"the {operator} inside {holder} is not imported" for holder in holders]
    nodes = list(filter(is_wanted, model.graph.node))
    if not nodes:
        present = {node.op_type for node in model.graph.node if node.domain in STANDARD_DOMAINS}
        advice = right_importer(lambda other: other.name in present)
        raise ValueError("; ".join([f"the model's main graph has no {operator} node", *out_of_reach]) + advice)
    chosen = [node for index, node in enumerate(nodes) if choice in (None, index, node.name)]
    if len(chosen) != 1:
        listed = ", ".join(f"{index}: {node.name!r}" for index, node in enumerate(nodes))
        problem = f"node is {choice!r}, but must be the index or name of one of the model's {operator} nodes"
        raise ValueError("; ".join([f"{problem} ({listed})", *out_of_reach]))
    return chosen[0], out_of_reach if choice is None else []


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


def _check_inputs(kind: CellKind, graph: Graph, inputs: dict[str, str]) -> list[str]:
    """Check that the graph leaves the initial states and the lengths to the caller. Returns the caveats."""
    caveats = []
    for role in filter(inputs.__contains__, kind.onnx_states):
        origin = graph.origin(inputs[role])
        state = f"the node's {role} ({inputs[role]!r})"
        if origin is Origin.OTHER:
            raise ValueError(
                f"{state} is stored or computed in the model, and not known to be zero; "
                "drop that input from the node, and pass its value as the initial state of each call"
            )
        if origin is Origin.RECURRENT_NODE:
            caveats.append(f"{state} is another node's state; pass it as the initial state of each call")
    if graph.is_constant(inputs.get("sequence_lens", "")):
        caveats.append("the node's sequence_lens are stored in the model; each call's lengths are used instead")
    return caveats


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
