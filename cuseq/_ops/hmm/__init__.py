"""The parts of Baum-Welch that pass over all rows, in float64. `reference.py` says what each takes and gives.

Nothing here checks its arguments, and only the first `count_symbols` of some `Symbols` synchronises. An array of
(rows, states) may be in either order of memory. `is_by_state` says which one `expect` is fastest on. `has_nan` says
whether `x` may hold a NaN.
"""

from collections.abc import Callable
from typing import Any

from cuseq._ops.compiled import if_built
from cuseq._ops.hmm import cpu, gpu, reference
from cuseq._ops.hmm.reference import Expectations, Moments, Normals, Symbols, log_chain
from cuseq._ops.table import ArrayProblem, Operation, on_any_gpu, on_numpy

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


def _over_rows(
    name: str, on_gpu: Callable[..., Any], compiled: Callable[..., Any], in_numpy: Callable[..., Any]
) -> Operation[ArrayProblem]:
    return Operation(
        name, on_gpu=[on_any_gpu("hmm", on_gpu)], on_cpu=[if_built("hmm_cpu", compiled), on_numpy(in_numpy)]
    )


is_by_state = cpu.has_few_states
expect = Operation(
    "hmm expectations",
    cpu.Problem.of,
    on_gpu=[on_any_gpu("hmm", gpu.expect)],
    on_cpu=[cpu.FEW_STATES, on_numpy(reference.expect)],
)
normal_densities = _over_rows(
    "normal densities", gpu.normal_densities, cpu.normal_densities, reference.normal_densities
)
normal_moments = _over_rows("normal moments", gpu.normal_moments, cpu.normal_moments, reference.normal_moments)
count_symbols = _over_rows("count symbols", gpu.count_symbols, cpu.count_symbols, reference.count_symbols)
