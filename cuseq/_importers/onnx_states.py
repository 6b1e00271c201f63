"""Tracing where the initial state of an ONNX node comes from."""

import enum
from functools import partial
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._device.optional import require
from cuseq._importers.onnx_graph import Graph

# Every element of these operators' output is an element of their first input, but for those that ScatterND writes.
_COPYING = {
    *("Cast", "CastLike", "Identity"),
    *("Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"),
    *("Expand", "Tile"),
    *("Gather", "GatherElements", "GatherND", "Slice", "Split", "ScatterND"),
}


class _Origin(enum.IntEnum):
    """Where the elements of a value are known to come from. A mixture counts as the highest of its parts."""

    ZERO = enum.auto()
    INPUT = enum.auto()
    OTHER = enum.auto()


def is_zero_or_the_callers(graph: Graph, name: str) -> bool:
    """Whether each element of a value is known to be zero, or a copy of an element of one of the model's inputs."""
    path = graph.ancestors(name, partial(_operands, graph))
    origins: dict[str, _Origin] = {}
    for each in path:
        origins[each] = _origin(graph, each, [origins[operand] for operand in _operands(graph, each)])
    return origins[name] is not _Origin.OTHER and _misses_writes(graph, name, path)


def _operands(graph: Graph, name: str) -> list[str]:
    """The inputs that decide the origin of this value."""
    operator = graph.operator(name)
    if graph.is_constant(name) or operator not in {*_COPYING, "Concat", "Add", "Sub", "Mul"}:
        return []
    inputs = list(graph.producers[name].input)
    return inputs[:1] if operator in _COPYING else inputs


def _origin(graph: Graph, name: str, operands: list[_Origin]) -> _Origin:
    operator = graph.operator(name)
    if graph.is_constant(name):
        return _Origin.OTHER if np.any(graph.constant(name)) else _Origin.ZERO
    if name in graph.inputs:
        return _Origin.INPUT
    if operator == "ConstantOfShape":
        fills = [require("onnx").numpy_helper.to_array(fill.t) for fill in graph.producers[name].attribute]
        return _Origin.OTHER if any(fill.any() for fill in fills) else _Origin.ZERO
    if operator in ("Add", "Sub"):
        return _Origin.ZERO if set(operands) == {_Origin.ZERO} else _Origin.OTHER
    if operator == "Mul":
        return _Origin.ZERO if _Origin.ZERO in operands else _Origin.OTHER
    return max(operands, default=_Origin.OTHER)


def _misses_writes(graph: Graph, name: str, path: list[str]) -> bool:
    """Whether a value has none of the elements that a ScatterND on its path wrote.

    A streaming model reads a layer's state from a cache in which the earlier layers have already stored their new ones.
    So the copies are made on a cache of zeros, in which each ScatterND writes ones.
    """
    copies = [graph.producers[each] for each in path if _operands(graph, each) and graph.operator(each) in _COPYING]
    marks = {node.output[0]: _mark_for(node) for node in copies if node.op_type == "ScatterND"}
    if not marks:
        return True
    positions = [each for node in copies for each in marks.get(node.output[0], node).input[1:]]
    if any(_depends_on_data(graph, each) for each in positions):
        return False
    try:
        return not np.any(graph.evaluated(name, marks, [_mark_operator()]))
    except Exception:  # such as for an input whose shape is not stated
        return False


def _depends_on_data(graph: Graph, name: str) -> bool:
    """Whether a value depends on the elements of an input, and not just on its shape."""
    ancestors = graph.ancestors(name, lambda each: () if graph.operator(each) == "Shape" else graph.reads(each))
    return not graph.inputs.keys().isdisjoint(ancestors)


def _mark_for(scatter: Any) -> Any:
    return require("onnx").helper.make_node("Mark", scatter.input[:2], scatter.output)


def _mark_operator() -> type:
    def run(_: Any, data: Array, indices: Array) -> tuple[Array]:
        marked = data.copy()
        marked[tuple(np.moveaxis(indices, -1, 0))] = 1
        return (marked,)

    return type("Mark", (require("onnx.reference.op_run").OpRun,), {"_run": run})
