"""The CRF's sums of long sequences, cut into chunks and uncut: a ratio under 1 marks a threshold to move.

The thresholds are in `cuseq/_ops/crf/gpu_chunked.py`. The sweep of rows shows where `_LEAST_ROWS` belongs, and the
sweep of sequences does so for `_LANES_AN_SM`.
"""

import functools
import itertools

import numpy as np

import cuseq
from benchmarks.harness import OURS, Bench, Contender
from cuseq._ops.table import forced

GPU_ONLY = True
_CHAINS = (3, "float64"), (8, "float32"), (16, "float32")  # an HMM's is in float64
_ROWS = 128, 256, 512, 1024, 2048, 4096, 100_000
_SEQUENCES, _THEIR_ROWS = (4, 16, 64, 256, 1024), 4096
_TOLERANCES = {"float32": 1e-3, "float64": 1e-9}


def run(bench: Bench) -> None:
    shapes = [*((1, rows) for rows in _ROWS), *((sequences, _THEIR_ROWS) for sequences in _SEQUENCES)]
    cases = [(_CHAINS[0], (1, 70))] if bench.quick else itertools.product(_CHAINS, shapes)
    for chain, shape in cases:
        _compare(bench, *chain, *shape)


def _compare(bench: Bench, tags: int, dtype: str, sequences: int, rows: int) -> None:
    emissions = bench.put(bench.random(sequences * rows, tags, dtype=dtype))
    transitions, lengths = bench.put(bench.random(tags, tags, dtype=dtype)), np.full(sequences, rows)
    calls = {
        "Log-partition": lambda: cuseq.crf_log_partition(emissions, transitions, lengths=lengths),
        "Expectations": lambda: cuseq.crf_expectations(emissions, transitions, lengths=lengths).transitions,
    }
    for job, call in calls.items():
        bench.compare(
            f"{job}, in chunks and uncut",
            {"tags": tags, "dtype": dtype, "sequences": sequences, "rows of each": rows},
            ours=Contender(call),
            baselines={
                f"{OURS} on {name}": Contender(call, within=functools.partial(forced, name))
                for name in ("crf_chunked", "crf_resident")
            },
            tolerance=_TOLERANCES[dtype],
        )
