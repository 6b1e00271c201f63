from cuseq._device import Array, Gpu
from cuseq._layout.lod import LoD
from cuseq._ops.gru.layer import Cell, Layer


def prepare(gpu: Gpu, w_hh: Array) -> Array:
    return w_hh


def forward(
    gpu: Gpu, x: Array, lod: LoD, layer: Layer, cell: Cell, h0: Array, prepared: Array = None
) -> tuple[Array, Array]:
    raise NotImplementedError


def backward(
    gpu: Gpu, x: Array, lod: LoD, layer: Layer, cell: Cell, h0: Array, states: Array, d_states: Array, d_last: Array
) -> tuple[Array, Layer, Array]:
    raise NotImplementedError
