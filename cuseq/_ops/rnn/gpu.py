"""A recurrent layer on a GPU: matrix products over all rows at once, around one launch for the time loop."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from cuseq._device import Array, Gpu
from cuseq._layout.lod import LoD
from cuseq._ops.rnn.gpu_pass import Arrays, Pass, TimeLoop, bucket, kernel_for
from cuseq._ops.rnn.layer import Carried, Kept, Layer, Needs, Problem, Weights, empty_pair, joined


def around(prepare_loop: Callable[[Problem], TimeLoop]) -> Callable[[Problem], Callable[..., Any]]:
    """Given the function that prepares a time loop, return one that prepares the whole forward or backward pass."""

    def prepare(problem: Problem) -> Callable[..., Any]:
        return functools.partial(_backward if problem.backward else _forward, problem, prepare_loop(problem))

    return prepare


class _ForForward(NamedTuple):
    projection: Array  # (I, D * G * H), or None
    padded: Array
    vectors: tuple[Array, Array, Array]  # the biases and the peepholes


def for_forward(layer: Layer, gpu: Gpu) -> _ForForward:
    """The weights as the product and the time loop read them."""
    w_ih, w_hh, b_ih, b_hh, peepholes = layer.arranged(joined, gpu)
    padded = _padded(gpu, w_hh, layer, transposed=False)
    return _ForForward(None if w_ih is None else w_ih.T, padded, (b_ih, b_hh, peepholes))


def _forward(
    problem: Problem, loop: TimeLoop, x: Array, lod: LoD, layer: Layer, initial: Carried, saves: bool
) -> tuple[Kept, Carried]:
    gpu = problem.device
    directions = len(layer.directions)
    has_memory = problem.cell.has_memory
    projection, padded, vectors = layer.arranged(for_forward, gpu)
    # The product is queued first, so that the GPU works while the host sets up the loop.
    projected = gpu.contiguous(x) if projection is None else gpu.matmul(x, projection, tf32=layer.tf32)
    kept = empty_pair(gpu, (len(x), directions * problem.hidden), problem.dtype, has_memory and saves)
    last = empty_pair(gpu, (directions, len(lod.lengths), problem.hidden), problem.dtype, has_memory)
    arrays = Arrays(projected, *kept, *vectors, *_contiguous_pair(gpu, initial), *last)
    loop(Pass(arrays, lod, layer.reverse, layer.tf32), padded)
    return kept, last


def _backward(
    problem: Problem,
    loop: TimeLoop,
    x: Array,
    lod: LoD,
    layer: Layer,
    initial: Carried,
    kept: Kept,
    d_states: Array,
    d_last: Carried,
    needs: Needs,
) -> tuple[Array, Weights, Carried]:
    gpu, cell, dtype, hidden, _ = problem
    tf32 = layer.tf32
    w_ih, w_hh, b_ih, b_hh, peepholes = layer.arranged(joined, gpu)
    directions, sequences = len(layer.directions), len(lod.lengths)
    width = len(w_hh) // directions
    projected = x.copy(order="C") if w_ih is None else gpu.matmul(x, w_ih.T, tf32=tf32)
    recurrent = projected if cell.adds_products else gpu.empty(projected.shape, dtype)
    previous_state, previous_memory = previous = empty_pair(gpu, d_states.shape, dtype, cell.has_memory)
    operands = [previous_state, *[gpu.empty(d_states.shape, dtype) for _ in cell.stages[1:]]]
    d_initial = empty_pair(gpu, (directions, sequences, hidden), dtype, cell.has_memory)
    d_last_state, d_last_memory = _contiguous_pair(gpu, d_last)
    # Gradients flow backwards, so those of the last states are this pass's `initial`.
    arrays = Arrays(
        projected=projected,
        states=gpu.contiguous(d_states),
        memories=None,
        b_ih=b_ih,
        b_hh=b_hh,
        peepholes=peepholes,
        initial=d_last_state,
        initial_memory=d_last_memory,
        last=d_initial[0],
        last_memory=d_initial[1],
        recurrent=None if cell.adds_products else recurrent,
        previous=previous_memory if cell.has_memory else previous_state,
        d_peepholes=None if peepholes is None else gpu.empty((len(x), peepholes.size), dtype),
    )
    work = Pass(arrays, lod, layer.reverse, tf32)

    def blocks(stage: int, matrix: Array) -> list[tuple[Array, Array, Array]]:
        """For each direction: a stage's operand, its rows of a matrix like `w_hh`, and its columns of `recurrent`."""
        if directions == len(operands) == 1:
            return [(operands[0], matrix, recurrent)]
        gates = cell.stages[stage]
        found = []
        for d in range(directions):
            own = slice(d * width + gates.start * hidden, d * width + gates.stop * hidden)
            found.append((operands[stage][:, d * hidden : (d + 1) * hidden], matrix[own], recurrent[:, own]))
        return found

    ones = gpu.empty((1, len(x)), dtype)
    sources = *_contiguous_pair(gpu, kept), *_contiguous_pair(gpu, initial), gpu.offsets(lod)
    sizes = sequences, hidden, directions, int(layer.reverse)
    gpu.elementwise(kernel_for(problem, "rnn_step", "rnn_previous"), d_states.size, *previous, ones, *sources, *sizes)
    for stage, operand in enumerate(operands):
        if stage:
            gpu.elementwise(kernel_for(problem, "rnn_step", "rnn_operand"), operand.size, *work.arguments(), operand)
        for factor, matrix, products in blocks(stage, w_hh):
            gpu.matmul(factor, matrix.T, products, tf32=tf32, adds=cell.adds_products)

    loop(work, _padded(gpu, w_hh, layer, transposed=True))  # leaves gradients where the products were

    d_x = None
    if needs.d_x:
        d_x = projected if w_ih is None else gpu.matmul(projected, w_ih, tf32=tf32)
    if not needs.d_weights:
        return d_x, Weights(None, None, None, None), d_initial
    d_w_hh = gpu.empty(w_hh.shape, dtype)
    for stage in range(len(operands)):
        for factor, d_matrix, d_products in blocks(stage, d_w_hh):
            gpu.matmul(d_products.T, factor, d_matrix, tf32=tf32)
    d_b_ih = None if b_ih is None else gpu.matmul(ones, projected).ravel()
    if b_hh is not None and d_b_ih is not None and cell.adds_products:
        d_b_hh = d_b_ih.copy()
    else:
        d_b_hh = None if b_hh is None else gpu.matmul(ones, recurrent).ravel()
    d_peepholes = None if peepholes is None else gpu.matmul(ones, arrays.d_peepholes).reshape(peepholes.shape)
    d_w_ih = None if w_ih is None else gpu.matmul(projected.T, x, tf32=tf32)
    return d_x, Weights(d_w_ih, d_w_hh, d_b_ih, d_b_hh, d_peepholes), d_initial


def _contiguous_pair(gpu: Gpu, pair: Carried) -> Carried:
    state, memory = pair
    return None if state is None else gpu.contiguous(state), None if memory is None else gpu.contiguous(memory)


def _padded(gpu: Gpu, w_hh: Array, layer: Layer, transposed: bool) -> Array:
    """(D, G, padded, padded), with zeros for the units that pad H to its bucket."""
    hidden = w_hh.shape[1]
    gates = w_hh.reshape(len(layer.directions), layer.cell.gates, hidden, hidden)
    padded = bucket(hidden)
    if transposed:
        gates = gates.swapaxes(2, 3)
    if padded == hidden:
        return gpu.aligned(gates)
    weights = gpu.zeros((*gates.shape[:2], padded, padded), w_hh.dtype)
    weights[:, :, :hidden, :hidden] = gates
    return weights
