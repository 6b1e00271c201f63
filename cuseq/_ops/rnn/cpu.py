"""A recurrent layer on the compiled kernels. Half precision is widened to float32."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from cuseq._device import CPU, Array, threads
from cuseq._device.dtypes import accumulator
from cuseq._layout.lod import LoD
from cuseq._ops.compiled import converted, not_built, readable, sequences
from cuseq._ops.rnn.layer import Carried, Cell, Kept, Layer, Needs, Problem, Weights, empty_pair
from cuseq._ops.table import Implementation

# From this many rows on, packing the weights pays for itself within one call.
_ROWS_TO_PACK = 32
_FLOAT32 = np.dtype(np.float32)


def saved_vectors(cell: Cell, itemsize: int) -> int:
    """A row's gates, and one more vector. In half precision they would lose digits, so they are computed again."""
    return cell.gates + 1 if itemsize > 2 else 0


class _Kernels:
    """One build's kernels for one cell and dtype. Unless it `packs`, a forward pass reads the weights in place."""

    def __init__(self, problem: Problem, packs: bool) -> None:
        self._wide = accumulator(problem.dtype)
        self._packs = packs
        self._has_memory = problem.cell.has_memory
        self._saved_width = saved_vectors(problem.cell, self._wide.itemsize) * problem.hidden
        self._forward = getattr(CPU.kernels, f"{problem.cell.name}_forward_{self._wide}")
        self._backward = getattr(CPU.kernels, f"{problem.cell.name}_backward_{self._wide}")

    def forward(self, x: Array, lod: LoD, layer: Layer, initial: Carried, saves: bool) -> tuple[Kept, Carried]:
        wide = self._wide
        if x.dtype != wide:
            kept, last = self.forward(converted(x, wide), lod, layer, initial, False)
            return _narrowed_pair(kept, x.dtype), _narrowed_pair(last, x.dtype)
        allowed = threads.allowed()
        hidden = layer.hidden
        directions = len(layer.directions)
        states = np.empty((len(x), directions * hidden), wide)
        saved = _aligned_rows(len(x), directions * self._saved_width, wide) if saves else None
        last = empty_pair(CPU, (directions, len(lod.lengths), hidden), wide, self._has_memory)
        given = readable(x, wide), _readable_pair(initial, wide)
        self._forward(
            _described(layer, wide), self._packs, sequences(lod, allowed), *given, states, saved, last, allowed
        )
        return (states, saved), last

    def backward(
        self,
        x: Array,
        lod: LoD,
        layer: Layer,
        initial: Carried,
        kept: Kept,
        d_states: Array,
        d_last: Carried,
        needs: Needs,
    ) -> tuple[Array, Weights, Carried]:
        wide, dtype = self._wide, x.dtype
        allowed = threads.allowed()
        directions = range(len(layer.directions))
        x, initial = readable(x, wide), _readable_pair(initial, wide)
        if kept[1] is None:
            kept, _ = self.forward(x, lod, layer, initial, True)
            needs = needs._replace(saved=False)
        states, saved = _readable_pair(kept, wide)
        gradients = _aligned_rows(len(saved), saved.shape[1], wide) if needs.saved else saved
        allocate = np.empty if len(x) else np.zeros
        totals = [
            allocate((len(directions), *like.shape), wide) if needs.d_weights and like is not None else None
            for like in layer.directions[0]
        ]
        d_x = np.empty(x.shape, wide) if needs.d_x else None
        d_initial = empty_pair(CPU, (len(directions), len(lod.lengths), layer.hidden), wide, self._has_memory)
        arriving = readable(d_states, wide), _readable_pair(d_last, wide)
        arrays = x, initial, states, saved, *arriving, d_x, d_initial, gradients
        by_direction = [
            [None if total is None else total[d] for total in totals] for d in directions if needs.d_weights
        ]
        self._backward(_described(layer, wide), sequences(lod, allowed), arrays, by_direction, allowed)
        joined = [None if t is None else t.reshape(t.shape[0] * t.shape[1], *t.shape[2:]) for t in totals]
        if dtype == wide:
            return d_x, Weights(*joined), d_initial
        d_x, *d_weights = (_narrowed(found, dtype) for found in (d_x, *joined))
        return d_x, Weights(*d_weights), _narrowed_pair(d_initial, dtype)


class _StackKernels:
    """Runs a model's layers in one call, in `dtype`. `pack(bottom, above, *settings)` is called once for each model."""

    def __init__(self, cell: Cell, dtype: np.dtype[Any], pack: Callable[..., Any], *settings: Hashable) -> None:
        self._dtype = dtype
        self._has_memory = cell.has_memory
        self._pack, self._settings = pack, settings
        self._run_packed = getattr(CPU.kernels, f"{cell.name}_run_packed_{dtype}")

    def forward(
        self, x: Array, lod: LoD, bottom: Layer, above: tuple[Layer, ...], initial: Carried
    ) -> tuple[Array, Carried]:
        dtype = self._dtype
        allowed = threads.allowed()
        hidden = bottom.hidden
        directions = len(bottom.directions)
        _, packed = bottom.arranged(self._pack, above, *self._settings)
        states = np.empty((len(x), directions * hidden), dtype)
        last = empty_pair(CPU, ((1 + len(above)) * directions, len(lod.lengths), hidden), dtype, self._has_memory)
        given = readable(x, dtype), _readable_pair(initial, dtype)
        self._run_packed(packed, sequences(lod, allowed), *given, states, last, allowed)
        return (states, last) if x.dtype == dtype else (_narrowed(states, x.dtype), _narrowed_pair(last, x.dtype))


def _described(layer: Layer, dtype: np.dtype[Any]) -> tuple[Any, ...]:
    """The `Layer` of rnn.h."""
    directions = [[readable(part, dtype) for part in weights] for weights in layer.directions]
    return tuple(layer.cell.options.values()), directions, layer.inputs, layer.hidden, layer.reverse


def _packed(bottom: Layer, above: tuple[Layer, ...], pack: Callable[..., Any], dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The described layers, and their packed weights. Those still point at the biases, so the two stay together."""
    described = [_described(layer, dtype) for layer in (bottom, *above)]
    return described, [pack(layer, threads.allowed()) for layer in described]


def _quantized(bottom: Layer, above: tuple[Layer, ...], quantize: Callable[..., Any], vnni: bool) -> tuple[Any, Any]:
    """Like `_packed`, in 16-bit integers. These point at the weights too, for the rows that need float32."""
    described = [_described(layer, _FLOAT32) for layer in (bottom, *above)]
    return described, [quantize(layer, n == 0, vnni, threads.allowed()) for n, layer in enumerate(described)]


def _aligned_rows(rows: int, pitch: int, dtype: np.dtype[Any]) -> Array:
    """Scratch that starts on a cache line. It comes from NumPy, which asks for huge pages."""
    line = 64 // dtype.itemsize
    block = np.empty(rows * pitch + line, dtype)
    start = -block.ctypes.data % 64 // dtype.itemsize
    return block[start : start + rows * pitch].reshape(rows, pitch)


def _readable_pair(pair: Carried, dtype: np.dtype[Any]) -> Carried:
    return readable(pair[0], dtype), readable(pair[1], dtype)


def _narrowed_pair(pair: Carried, dtype: np.dtype[Any]) -> Carried:
    return _narrowed(pair[0], dtype), _narrowed(pair[1], dtype)


def _narrowed(array: Array, dtype: np.dtype[Any]) -> Array:
    return None if array is None else converted(array, dtype)


def _prepare(packs: bool, problem: Problem) -> Callable[..., Any]:
    kernels = _Kernels(problem, packs)
    return kernels.backward if problem.backward else kernels.forward


def _prepare_stack(problem: Problem) -> Callable[..., Any]:
    wide = accumulator(problem.dtype)
    pack = getattr(CPU.kernels, f"{problem.cell.name}_pack_{wide}")
    return _StackKernels(problem.cell, wide, _packed, pack, wide).forward


def _prepare_quantized(vnni: bool, problem: Problem) -> Callable[..., Any]:
    quantize = getattr(CPU.kernels, f"{problem.cell.name}_quantize")
    return _StackKernels(problem.cell, _FLOAT32, _quantized, quantize, vnni).forward


def _lacks_vnni(problem: Problem) -> str | None:
    return not_built(problem) or (None if CPU.kernels.has_vnni() else "it needs AVX-512 with VNNI")


def _in_place_defers(problem: Problem, x: Array, *_: Any) -> str | None:
    return "there are enough rows to make packing the weights worthwhile" if len(x) >= _ROWS_TO_PACK else None


IN_PLACE: Implementation[Problem] = Implementation(
    "rnn_in_place", not_built, functools.partial(_prepare, False), _in_place_defers
)
PACKED: Implementation[Problem] = Implementation("rnn_cpu", not_built, functools.partial(_prepare, True))
WHOLE_STACK: Implementation[Problem] = Implementation("rnn_cpu", not_built, _prepare_stack)
QUANTIZED_WITH_VNNI = Implementation("rnn_int16_vnni", _lacks_vnni, functools.partial(_prepare_quantized, True))
QUANTIZED: Implementation[Problem] = Implementation(
    "rnn_int16", not_built, functools.partial(_prepare_quantized, False)
)
