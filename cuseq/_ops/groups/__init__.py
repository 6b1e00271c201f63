"""Grouping the rows that have the same key. The result determines offsets, so this runs on the host.

`reference.py` says what it takes and gives.
"""

from cuseq._ops.compiled import if_built
from cuseq._ops.groups import cpu, reference
from cuseq._ops.table import Operation, on_numpy

group_rows = Operation(
    "group_rows",
    on_gpu=[],
    on_cpu=[if_built("groups_cpu", cpu.group_rows), on_numpy(reference.group_rows)],
)
