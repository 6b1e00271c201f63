"""Pooling's gradients, launched as the segment kernels are."""

import functools

import numpy as np

from cuseq._device import Array, Gpu, Kernel
from cuseq._device.dtypes import accumulator
from cuseq._layout.lod import LoD
from cuseq._ops.segment import gpu as segment
from cuseq._ops.segment.reference import mirrored

_SECTIONS = {
    "EXTREMES": ("extremes_of_rows", "extremes_of_states"),
    "SUMS": ("mean_gradient", "extreme_gradient", "dot_rows", "softmax_gradient"),
    "PEAKS": ("logsumexp_gradient",),
}


def extremes(gpu: Gpu, values: Array, lod: LoD, operation: str) -> tuple[Array, Array]:
    shape = (len(lod.lengths), *values.shape[1:])
    found, positions = gpu.empty(shape, values.dtype), gpu.empty(shape, np.int64)
    if found.size:
        walk = _Walk(gpu, values, lod, f"arg{operation}", "EXTREMES")
        top = len(walk.tiers) - 1
        function = "extremes_of_states" if top else "extremes_of_rows"
        walk.launch(function, top, walk.up(top)[-1], walk.offsets, found, positions)
    return found, positions


def gradient(gpu: Gpu, d_result: Array, lod: LoD, operation: str, kept: Array) -> Array:
    shape = (int(lod.offsets[-1]), *d_result.shape[1:])
    if 0 in shape:
        return gpu.empty(shape, d_result.dtype)
    if operation == "sum":
        return segment.repeat(gpu, d_result, lod)
    if operation == "prod":
        return _product_gradient(gpu, d_result, lod, kept)
    out = gpu.empty(shape, d_result.dtype)
    if operation == "mean":
        walk = _Walk(gpu, d_result, lod, "sum", "SUMS")
        walk.launch("mean_gradient", 0, walk.values, *walk.sequences(), out)
    elif operation in ("min", "max"):
        walk = _Walk(gpu, d_result, lod, "sum", "SUMS")
        walk.launch("extreme_gradient", 0, walk.values, gpu.aligned(kept), *walk.sequences(), out)
    elif operation == "logsumexp":
        walk = _Walk(gpu, kept, lod, "softmax", "PEAKS")
        states = walk.up(len(walk.tiers))[-1]
        walk.launch("logsumexp_gradient", 0, walk.values, states, gpu.aligned(d_result), *walk.sequences(), out)
    else:
        walk = _Walk(gpu, kept, lod, "sum", "SUMS")
        d_weights = gpu.aligned(d_result)
        dots = walk.launch("dot_rows", 0, walk.values, d_weights, walk.states(0))
        for tier in range(1, len(walk.tiers)):
            dots = walk.launch("reduce_states", tier, dots, walk.offsets, None, walk.states(tier))
        walk.launch("softmax_gradient", 0, walk.values, d_weights, dots, *walk.sequences(), out)
    return out


def _product_gradient(gpu: Gpu, d_products: Array, lod: LoD, values: Array) -> Array:
    """Each row's gradient is the product of the other rows, which one scan in each direction gives."""
    found = _products_before(gpu, values, lod)
    found *= _products_before(gpu, values[::-1], mirrored(lod))[::-1]
    found *= segment.repeat(gpu, gpu.contiguous(d_products, found.dtype), lod)
    return gpu.contiguous(found, d_products.dtype)


def _products_before(gpu: Gpu, values: Array, lod: LoD) -> Array:
    shifted = gpu.empty((len(values) + 1, *values.shape[1:]), accumulator(values.dtype))
    shifted[1:] = values
    shifted[gpu.offsets(lod)] = 1
    return segment.scan(gpu, shifted[:-1], lod, "cumprod")


class _Walk(segment.Walk):
    """The walk of one of `segment`'s operations, on the kernels of a section of pooling.cu."""

    def __init__(self, gpu: Gpu, values: Array, lod: LoD, operation: str, section: str) -> None:
        super().__init__(gpu, values, lod, operation)
        self.count = len(lod.lengths)
        self.shape = self.shape._replace(kernels=_kernels(self.shape.kernels["reduce_rows"], section))

    def sequences(self) -> tuple[Array, int]:
        """The offsets, and how many sequences a piece must search to find its own: 0 if no sequence was cut."""
        return self.offsets, self.count if len(self.tiers) > 1 else 0


@functools.lru_cache(1024)
def _kernels(like: Kernel, section: str) -> dict[str, Kernel]:
    functions = "reduce_rows", "reduce_states", *_SECTIONS[section]
    return {function: Kernel("pooling", function, (*like.macros, (section, 1))) for function in functions}
