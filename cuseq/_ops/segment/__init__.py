"""Along each sequence: reductions, scans, softmax and sorting, for every feature on its own.

What a sequence gets, to the last bit, depends on its own rows alone.
"""

from cuseq._device import by_device
from cuseq._ops.segment import cpu, gpu

reduce = by_device(cpu.reduce, gpu.reduce)
scan = by_device(cpu.scan, gpu.scan)
softmax = by_device(cpu.softmax, gpu.softmax)
repeat = by_device(cpu.repeat, gpu.repeat)
sort = by_device(cpu.sort, gpu.sort)
argsort = by_device(cpu.argsort, gpu.argsort)
compress = by_device(cpu.compress, gpu.compress)
