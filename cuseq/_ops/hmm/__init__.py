"""The parts of Baum-Welch that pass over all rows, in float64. `reference.py` says what each takes and gives.

Nothing here checks its arguments, and only the first `count_symbols` of some `Symbols` synchronises. An array of
(rows, states) may be in either order of memory. `is_by_state` says which one `expect` is fastest on. `has_nan` says
whether `x` may hold a NaN.
"""

from cuseq._ops.hmm import cpu, gpu, reference
from cuseq._ops.hmm.reference import Expectations, Moments, Normals, Symbols, log_chain
from cuseq._ops.table import Operation, on_any_gpu, on_numpy

__all__ = [
    "Expectations",
    "Moments",
    "Normals",
    "Symbols",
    "count_symbols",
    "expect",
    "is_by_state",
    "log_chain",
    "normal_densities",
    "normal_moments",
]

is_by_state = cpu.has_few_states
expect = Operation(
    "hmm expectations",
    cpu.Problem.of,
    on_gpu=[on_any_gpu("hmm", gpu.expect)],
    on_cpu=[cpu.FEW_STATES, on_numpy(reference.expect)],
)
normal_densities = Operation(
    "normal densities",
    on_gpu=[on_any_gpu("hmm", gpu.normal_densities)],
    on_cpu=[cpu.NORMAL_DENSITIES, on_numpy(reference.normal_densities)],
)
normal_moments = Operation(
    "normal moments",
    on_gpu=[on_any_gpu("hmm", gpu.normal_moments)],
    on_cpu=[cpu.NORMAL_MOMENTS, on_numpy(reference.normal_moments)],
)
count_symbols = Operation(
    "count symbols",
    on_gpu=[on_any_gpu("hmm", gpu.count_symbols)],
    on_cpu=[cpu.COUNT_SYMBOLS, on_numpy(reference.count_symbols)],
)
