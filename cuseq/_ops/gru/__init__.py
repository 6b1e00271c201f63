"""One GRU layer, in one or two directions. Every array has the same float dtype.

`forward(x, lod, layer, cell, h0, prepared=None)` gives the states (rows, D * H) and the last ones
(D, sequences, H). `prepared` is `prepare(layer.w_hh)`, for callers that use a layer many times.

`backward(x, lod, layer, cell, h0, states, d_states, d_last)` gives the gradients of `x`, the layer and `h0`.
With every state known, the gates of all rows are matrix products, so the forward pass saves none of them.
"""

from cuseq._device import by_device
from cuseq._ops.gru import cpu, gpu
from cuseq._ops.gru.layer import Cell, Layer

__all__ = ["Cell", "Layer", "backward", "forward", "prepare"]

prepare = by_device(cpu.prepare, gpu.prepare)
forward = by_device(cpu.forward, gpu.forward)
backward = by_device(cpu.backward, gpu.backward)
