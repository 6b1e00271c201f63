"""Normalising rows of CTC scores, and keeping the labels that a beam search should try.

    survivors = prune(scores, lod, floor)

`scores` holds floats, and is flat, (rows, labels), or padded, (sequences, steps, labels). The `Survivors` are on the
host, so a call on a GPU synchronises: once for their number, and once to download them.
"""

from cuseq._ops.pruning import cpu, gpu, reference
from cuseq._ops.pruning.survivors import Survivors
from cuseq._ops.table import Implementation, Operation, on_numpy, refuses_nothing

__all__ = ["Survivors", "prune"]

prune = Operation(
    "prune",
    on_gpu=[Implementation("pruning", refuses_nothing, gpu.prepare)],
    on_cpu=[cpu.PRUNE, on_numpy(reference.prune)],
)
