"""The GRU on a GPU: matrix products over all rows at once, around one launch for the time loop."""

from cuseq._device import Array, Gpu
from cuseq._layout.lod import LoD
from cuseq._ops.gru import time_loops
from cuseq._ops.gru.gpu_pass import Pass
from cuseq._ops.gru.layer import Cell, Layer


def prepare(gpu: Gpu, w_hh: Array, transposed: bool = False) -> Array:
    """(D, 3, padded, padded), with zeros for the units that pad H to its bucket."""
    directions, _, hidden = w_hh.shape
    gates, padded = w_hh.reshape(directions, 3, hidden, hidden), time_loops.bucket(hidden)
    if transposed:
        gates = gates.swapaxes(2, 3)
    if padded == hidden:
        return gates if gates.flags.c_contiguous and gates.data.ptr % 16 == 0 else gates.copy(order="C")
    weights = gpu.zeros((directions, 3, padded, padded), w_hh.dtype)
    weights[:, :, :hidden, :hidden] = gates
    return weights


def forward(
    gpu: Gpu, x: Array, lod: LoD, layer: Layer, cell: Cell, h0: Array, prepared: Array = None
) -> tuple[Array, Array]:
    directions, _, hidden = layer.w_hh.shape
    # The product is queued first, so that the GPU works while the host lays the loop out.
    projected = gpu.contiguous(x) if layer.w_ih is None else gpu.matmul(x, layer.w_ih.T, tf32=cell.tf32)
    states = gpu.empty((len(x), directions * hidden), x.dtype)
    work = Pass.of(gpu, lod, layer, cell, h0, projected, states)
    time_loops.run(gpu, work, prepare(gpu, layer.w_hh) if prepared is None else prepared)
    return states, work.last


def backward(
    gpu: Gpu, x: Array, lod: LoD, layer: Layer, cell: Cell, h0: Array, states: Array, d_states: Array, d_last: Array
) -> tuple[Array, Layer, Array]:
    directions, gates, hidden = layer.w_hh.shape
    projected = x.copy(order="C") if layer.w_ih is None else gpu.matmul(x, layer.w_ih.T, tf32=cell.tf32)
    recurrent, previous = gpu.empty(projected.shape, x.dtype), gpu.empty(states.shape, x.dtype)
    work = Pass.of(gpu, lod, layer, cell, d_last, projected, gpu.contiguous(d_states), recurrent, previous)
    sources = gpu.contiguous(states), None if h0 is None else gpu.contiguous(h0), gpu.offsets(lod)
    sizes = len(lod.lengths), hidden, directions, cell.reverse
    gpu.elementwise(work.kernel("gru_cell", "gru_previous"), previous.size, previous, *sources, *sizes)

    # What each range of the recurrent weights' rows multiplies.
    gated = None if cell.reset_after else gpu.empty(states.shape, x.dtype)
    factors = [(previous, 0, gates)] if cell.reset_after else [(previous, 0, 2 * hidden), (gated, 2 * hidden, gates)]

    def blocks(factor: Array, start: int, stop: int, weights: Array) -> list[tuple[Array, Array, Array]]:
        return [
            (factor[:, d * hidden : (d + 1) * hidden], weights[d, start:stop], recurrent[:, d * gates :][:, start:stop])
            for d in range(directions)
        ]

    for factor, start, stop in factors:
        if factor is gated:
            gpu.elementwise(work.kernel("gru_cell", "gru_gated"), states.size, *work.arguments(), gated)
        for operand, weights, products in blocks(factor, start, stop, layer.w_hh):
            gpu.matmul(operand, weights.T, products, tf32=cell.tf32)

    time_loops.run(gpu, work, prepare(gpu, layer.w_hh, transposed=True))  # leaves gradients where the products were

    d_w_hh = gpu.empty(layer.w_hh.shape, x.dtype)
    for factor, start, stop in factors:
        for operand, d_weights, d_products in blocks(factor, start, stop, d_w_hh):
            gpu.matmul(d_products.T, operand, d_weights, tf32=cell.tf32)
    ones = gpu.xp.ones((1, len(x)), x.dtype)
    d_b_ih, d_b_hh = (
        None if bias is None else gpu.matmul(ones, gradient).reshape(bias.shape)
        for bias, gradient in ((layer.b_ih, projected), (layer.b_hh, recurrent))
    )
    if layer.w_ih is None:
        return projected, Layer(None, d_w_hh, d_b_ih, d_b_hh), work.last
    d_x, d_w_ih = gpu.matmul(projected, layer.w_ih, tf32=cell.tf32), gpu.matmul(projected.T, x, tf32=cell.tf32)
    return d_x, Layer(d_w_ih, d_w_hh, d_b_ih, d_b_hh), work.last
