"""One recurrent layer, in one or two directions, with any cell. Every array has the same float dtype.

    kept, last = forward(x, lod, layer, initial, saves)
    d_x, d_weights, d_initial = backward(x, lod, layer, initial, kept, d_states, d_last, needs)
    states, last = forward_stack(x, lod, bottom, above, initial)

`initial`, `last` and their gradients are `Carried` pairs of (D, sequences, H) arrays; as arguments, these may be None
for zeros. `kept` is the states, (rows, D * H), and what else a pass that `saves` leaves for the backward pass: None, or
(rows, D * `saved_vectors` * H) in the implementation's own layout. `d_weights` has one direction's rows after the
other's. `forward_stack` takes a model's layers, which `keep` made, with the states of one layer after the other's.
`forward_quantized` is the same with 16-bit products, where there are kernels for them.
"""

from typing import Any

import numpy as np

from cuseq._device import CPU, Array, Device, Gpu
from cuseq._device.dtypes import accumulator
from cuseq._layout.lod import LoD
from cuseq._ops.rnn import cpu, gpu, gpu_grid, gpu_solo, gpu_step, reference
from cuseq._ops.rnn.gru import GruCell
from cuseq._ops.rnn.layer import (
    MOST_HIDDEN,
    MOST_ROWS,
    Carried,
    Cell,
    Layer,
    Needs,
    Problem,
    StackWeights,
    Weights,
    layer_by_layer,
)
from cuseq._ops.rnn.lstm import LstmCell
from cuseq._ops.table import Operation, on_numpy

__all__ = [
    "MOST_HIDDEN",
    "MOST_ROWS",
    "Carried",
    "Cell",
    "GruCell",
    "Layer",
    "LstmCell",
    "Needs",
    "Problem",
    "StackWeights",
    "Weights",
    "backward",
    "forward",
    "forward_quantized",
    "forward_stack",
    "keep",
    "saved_vectors",
    "states_and_memories",
]


def _forward_problem(device: Device, x: Array, lod: LoD, layer: Layer, *_: Any) -> Problem:
    return Problem(device, layer.cell, x.dtype, layer.hidden, False)


def _backward_problem(device: Device, x: Array, lod: LoD, layer: Layer, *_: Any) -> Problem:
    return Problem(device, layer.cell, x.dtype, layer.hidden, True)


_ON_GPU = [gpu_solo.IN_A_BLOCK, gpu_solo.IN_A_CLUSTER, gpu_grid.ON_A_GRID, gpu_step.STEP_BY_STEP]
_COMPILED = [cpu.IN_PLACE, cpu.PACKED]
forward = Operation("rnn", _forward_problem, on_gpu=_ON_GPU, on_cpu=[*_COMPILED, on_numpy(reference.forward)])
backward = Operation(
    "rnn backward", _backward_problem, on_gpu=_ON_GPU, on_cpu=[*_COMPILED, on_numpy(reference.backward)]
)
_STACK_ON_GPU = [layer_by_layer(each) for each in _ON_GPU]
_STACK_ON_NUMPY = layer_by_layer(on_numpy(reference.forward))
forward_stack = Operation("rnn", _forward_problem, on_gpu=_STACK_ON_GPU, on_cpu=[cpu.WHOLE_STACK, _STACK_ON_NUMPY])
forward_quantized = Operation(
    "rnn",
    _forward_problem,
    on_gpu=_STACK_ON_GPU,
    on_cpu=[cpu.QUANTIZED_WITH_VNNI, cpu.QUANTIZED, _STACK_ON_NUMPY],
)


def saved_vectors(on_gpu: bool, cell: Cell, itemsize: int) -> int:
    """The compiled CPU kernels save the gates. Elsewhere, matrix products give them again from states and memories."""
    if on_gpu or not CPU.kernels:
        return 1 if cell.has_memory else 0
    return cpu.saved_vectors(cell, itemsize)


def states_and_memories(device: Device, x: Array, lod: LoD, layer: Layer, initial: Carried) -> Carried:
    """Both at every row of one direction. Whatever a pass saves of a row ends with its memory."""
    wide = x if isinstance(device, Gpu) else x.astype(accumulator(x.dtype), copy=False)  # or the CPU would save nothing
    (states, saved), _ = forward.run(device, wide, lod, layer, initial, True)
    with np.errstate(over="ignore"):
        return device.contiguous(states, x.dtype), device.contiguous(saved[:, -layer.hidden :], x.dtype)


def keep(device: Device, layer: Layer) -> Layer:
    """A layer for many calls, with its own copy of the weights."""
    layer = layer.frozen(device)
    if isinstance(device, Gpu):
        layer.arranged(gpu.for_forward, device)  # now, since another stream would not wait for a first call's copy
    return layer
