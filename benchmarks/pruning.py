"""What CTC decoding does on a GPU: keeping the likely labels of each row, and downloading those.

Downloading all the scores is the least that it would cost to prune them on the CPU instead.
"""

import itertools

import numpy as np

import cuseq
from benchmarks.harness import Bench, Contender
from cuseq._ops.pruning import prune, reference

GPU_ONLY = True
_BATCHES = (1, 10), (1, 500), (32, 500)  # clips and the rows of each; the first is a piece of a stream
_LABELS = 32, 1024, 5000
_FLOOR = -5.0  # the decoder's default


def run(bench: Bench) -> None:
    cases = itertools.product(("float32", "float16"), _LABELS, _BATCHES)
    for dtype, labels, batch in [("float32", 40, (2, 5))] if bench.quick else cases:
        _compare(bench, dtype, labels, *batch)


def _compare(bench: Bench, dtype: str, labels: int, clips: int, rows: int) -> None:
    host, lengths = _scores(bench, clips * rows, labels).astype(dtype), np.full(clips, rows)
    scores = bench.put(host)
    bench.compare(
        "Pruning CTC scores",
        {"dtype": dtype, "labels": labels, "clips": clips, "rows of each": rows},
        ours=Contender(lambda: prune(scores, cuseq.LoD.from_lengths(lengths), _FLOOR), lambda kept: kept.labels),
        baselines={"downloading all": Contender(scores.get, answer=None)},
        expected=reference.prune(host, cuseq.LoD.from_lengths(lengths), _FLOOR).labels,
    )


def _scores(bench: Bench, rows: int, labels: int) -> np.ndarray:
    """The blank and one other label are likely. None is so near the floor that rounding could decide."""
    scores = bench.random(rows, labels) / 4 - 15
    scores[:, 0] = 0
    scores[np.arange(rows), np.arange(rows) % labels] = -1
    return scores
