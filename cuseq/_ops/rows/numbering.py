"""Each row's sequence, or its place in that sequence, as int64."""

import numpy as np

from cuseq._device import Array, Cpu, Device, kernel
from cuseq._layout.integers import ranges
from cuseq._layout.lod import LoD


def number_rows(device: Device, lod: LoD, by_place: bool) -> Array:
    if isinstance(device, Cpu):
        return ranges(0, lod.lengths) if by_place else np.repeat(np.arange(len(lod.lengths)), lod.lengths)
    with device:
        device.refuse_capture()
        out = device.empty(int(lod.offsets[-1]), np.int64)
        device.elementwise(kernel("number_rows"), len(out), device.offsets(lod), len(lod.lengths), by_place, out)
    return out
