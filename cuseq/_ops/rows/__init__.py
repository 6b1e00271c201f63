"""Moving whole rows, of any dtype and shape. An index is a NumPy array, or is on the rows' device."""

from cuseq._device import by_device
from cuseq._ops.rows import cpu, gpu

gather = by_device(cpu.gather, gpu.gather)
scatter = by_device(cpu.scatter, gpu.scatter)
check_index = by_device(cpu.check_index, gpu.check_index)
to_time_major = by_device(cpu.to_time_major, gpu.to_time_major)
from_time_major = by_device(cpu.from_time_major, gpu.from_time_major)
pad = by_device(cpu.pad, gpu.pad)
unpad = by_device(cpu.unpad, gpu.unpad)
