"""On the CPU, reductions of 262,144 short sequences of single numbers, against Awkward Array.

In the cases labelled "reused", our `LoD` and Awkward's offsets are made before the clock starts; in those labelled
"fresh", each call makes them from the lengths.
"""

import functools
import itertools

import numpy as np

import cuseq
from benchmarks import workloads
from benchmarks.harness import LONG_TURNS, Bench, Contender, Goal

GOALS = [
    Goal(f"Ragged {name} of 262,144 short sequences", f"{name} of short sequences", ("Awkward",), 1.2, "cpu", worst=1)
    for name in ("sum", "max", "argmax")
]
CPU_ONLY = True


def run(bench: Bench) -> None:
    lengths = np.tile(workloads.lengths("queries"), 1 if bench.quick else 64)
    values = bench.random(lengths.sum())
    for name, lod in itertools.product(("sum", "max", "argmax"), ("reused", "fresh")):
        given = name, values, lengths, lod == "fresh"
        bench.compare(
            f"{name} of short sequences",
            {"lod": lod},
            ours=_ours(*given),
            baselines={"Awkward": functools.partial(_awkward, *given)},
            tolerance=1e-4,
            turns=LONG_TURNS,
        )


def _ours(name: str, values: np.ndarray, lengths: np.ndarray, is_fresh: bool) -> Contender:
    reduce, reused = getattr(cuseq.Ragged, name), cuseq.Ragged.from_lengths(values, lengths)
    return Contender(lambda: reduce(cuseq.Ragged.from_lengths(values, lengths) if is_fresh else reused, axis=1))


def _awkward(name: str, values: np.ndarray, lengths: np.ndarray, is_fresh: bool) -> Contender:
    import awkward as ak

    reduce, reused = getattr(ak, name), ak.unflatten(values, lengths)
    return Contender(
        lambda: reduce(ak.unflatten(values, lengths) if is_fresh else reused, axis=1, mask_identity=False), ak.to_numpy
    )
