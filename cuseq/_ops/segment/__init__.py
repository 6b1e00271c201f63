"""Along each sequence: reductions, scans, windows, softmax, sorts and shifts, for every feature on its own.

A sequence's result is bitwise independent of the other sequences. `reference.py` says what each operation returns,
and `KINDS` what each name, such as "nanmean", stands for.
"""

from collections.abc import Callable
from typing import Any

from cuseq._ops.rows import copying
from cuseq._ops.rows import cpu as compiled_rows
from cuseq._ops.segment import cpu, gpu, gpu_rolling, gpu_rows, reference
from cuseq._ops.segment.dates import with_dates
from cuseq._ops.segment.kinds import KINDS, REDUCTIONS, RUNNING, Problem, types_of
from cuseq._ops.segment.reference import as_column
from cuseq._ops.table import Implementation, Operation, on_any_gpu, on_numpy

__all__ = [
    "KINDS",
    "REDUCTIONS",
    "RUNNING",
    "as_column",
    "compress",
    "diff",
    "reduce",
    "repeat",
    "roll",
    "rolling",
    "scan",
    "select",
    "softmax",
    "sort",
    "types_of",
]


def _along(
    name: str,
    file: str,
    on_gpu: Callable[..., Any],
    compiled: Implementation[Problem],
    in_numpy: Callable[..., Any],
    *between: Implementation[Problem],
) -> Operation[Problem]:
    on_cpu = [with_dates(compiled, cpu.add_times), *between, with_dates(on_numpy(in_numpy))]
    return Operation(name, Problem.of, on_gpu=[on_any_gpu(file, on_gpu)], on_cpu=on_cpu)


reduce = _along("reduce", "segment", gpu.reduce, cpu.ALONG, reference.reduce, cpu.AS_SIGNED)
scan = _along("scan", "segment_scan", gpu.scan, cpu.ALONG, reference.scan)
softmax = _along("softmax", "segment_softmax", gpu.softmax, cpu.ALONG, reference.softmax)
rolling = _along("rolling", "segment_rolling", gpu_rolling.rolling, cpu.ROLLING, reference.rolling)
sort = _along("sort", "segment_sort", gpu_rows.sort, cpu.SORT, reference.sort)
select = _along("select", "segment_sort", gpu_rows.select, cpu.SELECT, reference.select)
repeat = copying(gpu.repeat, compiled_rows.REPEAT, reference.repeat, "segment")
roll = copying(gpu_rows.roll, cpu.ROLL, reference.roll, "segment_roll")
diff = Operation(
    "diff", on_gpu=[on_any_gpu("segment_diff", gpu_rows.diff)], on_cpu=[cpu.DIFF, on_numpy(reference.diff)]
)
compress = Operation("compress", on_gpu=[on_any_gpu("segment", gpu.compress)], on_cpu=[on_numpy(reference.compress)])
