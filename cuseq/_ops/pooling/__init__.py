"""The gradients of `segment`'s reductions and softmax, for floats. `reference.py` defines them."""

from cuseq._ops.compiled import if_built
from cuseq._ops.pooling import cpu, gpu, reference
from cuseq._ops.table import Operation, on_any_gpu, on_numpy

extremes = Operation(
    "extremes",
    on_gpu=[on_any_gpu("pooling", gpu.extremes)],
    on_cpu=[if_built("pooling_cpu", cpu.extremes), on_numpy(reference.extremes)],
)
gradient = Operation(
    "pooling_gradient",
    on_gpu=[on_any_gpu("pooling", gpu.gradient)],
    on_cpu=[if_built("pooling_cpu", cpu.gradient), on_numpy(reference.gradient)],
)
