"""Where the values of an ONNX graph come from: which are constants, and which are zeros or the caller's inputs."""

import enum
import graphlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._device.optional import require

STANDARD_DOMAINS = ("", "ai.onnx")
_RANDOM = ("Random", "Bernoulli", "Multinomial")
# Every element of these operators' output is an element of their first input, but for those that ScatterND writes.
_COPYING = {
    *("Cast", "CastLike", "Identity"),
    *("Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"),
    *("Expand", "Tile"),
    *("Gather", "GatherElements", "GatherND", "Slice", "Split", "ScatterND"),
}


class Graph:
    """A model's main graph, which is checked to define each value once and to have no cycle."""

    def __init__(self, model: Any) -> None:
        self._onnx = require("onnx")
        self._model = model
        self._stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self._stored |= {tensor.values.name: tensor for tensor in model.graph.sparse_initializer}
        self.producers: dict[str, Any] = {}
        for node in model.graph.node:
            for name in filter(None, node.output):
                if name in self.producers or name in self._stored:
                    raise ValueError(f"the graph defines {name!r} twice")
                self.producers[name] = node
        defined = {*self._stored, *self.producers}
        self.inputs = {value.name: value for value in model.graph.input if value.name not in defined}
        known = {*defined, *self.inputs}
        self._needs = {name: _names_read(node, known) for name, node in self.producers.items()}
        try:
            self._order = list(graphlib.TopologicalSorter(self._needs).static_order())
        except graphlib.CycleError as error:
            raise ValueError(f"the graph has a cycle through {error.args[1][0]!r}") from None
        self._constants = set(self._stored)
        for name in filter(self.producers.__contains__, self._order):
            if self._needs[name] <= self._constants and not self.producers[name].op_type.startswith(_RANDOM):
                self._constants.add(name)

    def is_constant(self, name: str) -> bool:
        return name in self._constants

    def constant(self, name: str) -> Array:
        """An exporter that does not fold constants leaves in the nodes that reorder the gates, so those are run."""
        try:
            if name in self._stored:
                return self._onnx.numpy_helper.to_array(self._dense(name))
            return self.evaluated(name, {})
        except MemoryError:
            raise
        except Exception as error:  # onnx reports a damaged tensor or node as almost anything
            raise ValueError(f"the value {name!r} cannot be read: {error}") from None

    def size_of(self, name: str, axis: int) -> int | None:
        """The length of a value along an axis, if the model fixes it."""
        graph = self._onnx.shape_inference.infer_shapes(self._model, data_prop=True).graph
        for value in *graph.input, *graph.value_info:
            axes = value.type.tensor_type.shape.dim
            if value.name == name and 0 <= axis < len(axes):
                return axes[axis].dim_value or None
        return None

    def operator(self, name: str) -> str:
        """The standard operator that computes a value, or "" if there is none."""
        node = self.producers.get(name)
        return node.op_type if node is not None and node.domain in STANDARD_DOMAINS else ""

    def reads(self, name: str) -> Iterable[str]:
        return self._needs.get(name, ())

    def ancestors(self, name: str, parts_of: Callable[[str], Iterable[str]]) -> list[str]:
        """The value and all that it depends on through `parts_of`, in topological order."""
        wanted = {name}
        found = []
        for each in reversed(self._order):
            if each in wanted:
                wanted.update(parts_of(each))
                found.append(each)
        return [*wanted.difference(found), *reversed(found)]

    def evaluated(self, name: str, replaced: Mapping[str, Any], new_operators: Sequence[type] = ()) -> Array:
        """Compute a value from inputs of zeros. `replaced` has other nodes for some values."""
        helper = self._onnx.helper
        names = self.ancestors(name, lambda each: replaced[each].input if each in replaced else self.reads(each))
        producers = {**self.producers, **replaced}
        nodes = {id(producers[each]): producers[each] for each in names if each in producers}
        stored = [self._dense(each) for each in names if each in self._stored]
        zeros = {each: self._zeros(each) for each in names if each in self.inputs}
        graph = helper.make_graph(nodes.values(), "part", [], [helper.make_empty_tensor_value_info(name)], stored)
        model = helper.make_model(graph, opset_imports=self._model.opset_import)
        return require("onnx.reference").ReferenceEvaluator(model, new_ops=list(new_operators)).run(None, zeros)[0]

    def _zeros(self, name: str) -> Array:
        """A stand-in for an input. An axis of any size, such as the batch, gets one entry."""
        stated = self.inputs[name].type.tensor_type
        shape = [axis.dim_value or 1 for axis in stated.shape.dim]
        return np.zeros(shape, self._onnx.helper.tensor_dtype_to_np_dtype(stated.elem_type))

    def _dense(self, name: str) -> Any:
        tensor, arrays = self._stored[name], self._onnx.numpy_helper
        if not isinstance(tensor, self._onnx.SparseTensorProto):
            return tensor
        values, indices = arrays.to_array(tensor.values), arrays.to_array(tensor.indices)
        dense = np.zeros(tensor.dims, values.dtype)
        dense[np.unravel_index(indices, dense.shape) if indices.ndim == 1 else tuple(indices.T)] = values
        return arrays.from_array(dense, name)


def nodes_inside(node: Any) -> Iterator[Any]:
    """The nodes in the bodies of a Loop, a Scan or an If, at any depth."""
    for attribute in node.attribute:
        for body in (attribute.g, *attribute.graphs):
            for inner in body.node:
                yield inner
                yield from nodes_inside(inner)


def _names_read(node: Any, outer_names: set[str]) -> set[str]:
    captured = {name for inner in nodes_inside(node) for name in inner.input} & outer_names
    return {*filter(None, node.input), *captured}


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
