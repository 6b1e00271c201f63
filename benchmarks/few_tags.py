"""On the CPU, the best path and the four best with 4 to 12 tags, in float32, beside hmmlearn's one best."""

import itertools

import numpy as np

import cuseq
from benchmarks.harness import LONG_TURNS, SHORT_TURNS, Bench, Contender, Goal
from benchmarks.viterbi import hmmlearn_viterbi, path_scores, random_hmm

_BEST, _FOUR_BEST = "Viterbi, 4 to 12 tags", "The four best paths, 4 to 12 tags"
GOALS = [
    Goal(_BEST, _BEST, ("hmmlearn",), 15, device="cpu"),
    Goal(_FOUR_BEST, _FOUR_BEST, ("hmmlearn's one best",), 1, device="cpu"),
]
CPU_ONLY = True


def run(bench: Bench) -> None:
    # On the queries, hmmlearn's time is mostly that of a call for each sequence.
    longer = {name: lengths for name, lengths in bench.workloads().items() if name != "queries"}
    for tags, batch in itertools.product((4,) if bench.quick else (4, 6, 9, 12), longer.items()):
        _compare(bench, *batch, tags)


def _compare(bench: Bench, workload: str, lengths: np.ndarray, tags: int) -> None:
    emissions, transitions = random_hmm(bench, lengths, tags)
    scores = path_scores(emissions, transitions, lengths)
    best = Contender(lambda: cuseq.viterbi(emissions, transitions, lengths=lengths), lambda found: scores(found[1]))
    four_best = Contender(
        lambda: cuseq.viterbi_nbest(emissions, transitions, 4, lengths=lengths), lambda found: scores(found[1][:, 0])
    )
    for job, ours, baseline in (_BEST, best, "hmmlearn"), (_FOUR_BEST, four_best, "hmmlearn's one best"):
        bench.compare(
            job,
            {"workload": workload, "tags": tags},
            ours=ours,
            baselines={baseline: lambda: hmmlearn_viterbi(emissions, transitions, lengths)},
            tolerance=1e-5,
            turns=LONG_TURNS if job == _BEST else SHORT_TURNS,
        )
