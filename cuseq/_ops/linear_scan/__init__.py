"""`h[t] = decay[t] * h[t - 1] + x[t]` along each sequence, for every feature on its own.

    h = scan(x, lod, decay, initial, reverse)

`x` is float (rows, features), and `h` has its shape and dtype. The state is kept in the working type: float32 at least.
`initial` is None, or (sequences, features) of the working type. `decay` is one of:

    a Python float
    (features,), of the working type
    (rows, features) or (rows, 1), of the working type or that of `x`

A sequence's result is bitwise independent of the other sequences. `scan_rows` takes rows of any shape.
"""

import math
from typing import Any

import numpy as np

from cuseq._device import Array, Device
from cuseq._device.dtypes import accumulator
from cuseq._layout.lod import LoD
from cuseq._ops.linear_scan import cpu, gpu, reference
from cuseq._ops.linear_scan.shapes import Problem
from cuseq._ops.table import Operation, on_numpy

scan = Operation("linear_scan", Problem.of, on_gpu=[gpu.SCAN], on_cpu=[cpu.SCAN, on_numpy(reference.scan)])


def scan_rows(device: Device, x: Array, lod: LoD, decay: Any, initial: Array, reverse: bool) -> Array:
    """`scan` for float rows of any shape, on a device that the caller has entered.

    `decay` is a float, or an array that broadcasts to `x`. It varies from row to row if it has as many axes as `x`.
    Both it and `initial` may have any real dtype.
    """
    device.refuse_capture()
    if not x.size:
        return device.empty(x.shape, x.dtype)
    features = math.prod(x.shape[1:])
    with np.errstate(all="ignore"):  # overflow gives infinities, as on a GPU
        if not isinstance(decay, float):
            decay = _flat_decay(device, decay, x)
        if initial is not None:
            initial = device.contiguous(initial, accumulator(x.dtype)).reshape(-1, features)
        rows = device.contiguous(x).reshape(-1, features)
        return scan.run(device, rows, lod, decay, initial, reverse).reshape(x.shape)


def _flat_decay(device: Device, decay: Array, x: Array) -> Array:
    working = accumulator(x.dtype)
    if decay.ndim < x.ndim:
        return device.contiguous(_broadcast(device, decay, x.shape[1:]), working).reshape(-1)
    if decay.size != len(x):
        decay = _broadcast(device, decay, x.shape)
    return device.contiguous(decay, x.dtype if decay.dtype == x.dtype else working).reshape(len(x), -1)


def _broadcast(device: Device, array: Array, shape: tuple[int, ...]) -> Array:
    return array if array.shape == shape else device.xp.broadcast_to(array, shape)
