"""Moving whole rows, of any dtype and shape. An index is a NumPy array, or is on the rows' device."""

from cuseq._device import Array, Cpu, Device, by_device
from cuseq._layout.lod import LoD
from cuseq._ops.rows import cpu, gpu

gather = by_device(cpu.gather, gpu.gather)
scatter = by_device(cpu.scatter, gpu.scatter)
check_index = by_device(cpu.check_index, gpu.check_index)
to_time_major = by_device(cpu.to_time_major, gpu.to_time_major)
from_time_major = by_device(cpu.from_time_major, gpu.from_time_major)
pad = by_device(cpu.pad, gpu.pad)
unpad = by_device(cpu.unpad, gpu.unpad)


def number_rows(device: Device, lod: LoD, by_place: bool) -> Array:
    """Each row's sequence, or its place in that sequence, as int64. No array is given, so the device is."""
    if isinstance(device, Cpu):
        return cpu.number_rows(lod, by_place)
    with device:
        device.refuse_capture()
        return gpu.number_rows(device, lod, by_place)
