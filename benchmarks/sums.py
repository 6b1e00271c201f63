"""On the CPU, the CRF's log-partition in float32: beside hmmlearn's scaling loop, and with two ways to mask."""

import itertools

import numpy as np

import cuseq
from benchmarks.harness import Bench, Contender, Goal
from benchmarks.viterbi import by_sequence, one_series, random_hmm

_MASKED = "CRF sums with masks of -10,000"
GOALS = [
    Goal("Log-partition, 9 to 128 tags", "Log-partition", ("hmmlearn",), 12, device="cpu", worst=1),
    Goal("Log-partition, one series", "Log-partition, one series", ("hmmlearn",), 1, device="cpu"),
    Goal(_MASKED, _MASKED, ("masks of -inf",), 0.6, device="cpu"),
]
CPU_ONLY = True
_ENTITY_TYPES = 28  # with O, 57 tags


def run(bench: Bench) -> None:
    for tags, (workload, lengths) in itertools.product(
        (9,) if bench.quick else (9, 57, 128), bench.workloads().items()
    ):
        _compare(bench, "Log-partition", workload, lengths, tags)
    _compare(bench, "Log-partition, one series", *one_series(bench))
    for masks, (workload, lengths) in itertools.product(("BIO", "BIO and rows", "band"), bench.workloads().items()):
        _compare_masks(bench, workload, lengths, masks)


def _compare(bench: Bench, job: str, workload: str, lengths: np.ndarray, tags: int) -> None:
    emissions, transitions = random_hmm(bench, lengths, tags)

    def hmmlearn() -> Contender:
        from hmmlearn import _hmmc

        parts, start, moves = by_sequence(emissions, lengths), np.ones(tags), np.exp(transitions.astype(float))
        return Contender(lambda: [_hmmc.forward_scaling(start, moves, np.exp(part))[0] for part in parts])

    bench.compare(
        job,
        {"workload": workload, "tags": tags},
        ours=Contender(lambda: cuseq.crf_log_partition(emissions, transitions, lengths=lengths)),
        baselines={"hmmlearn": hmmlearn},
        tolerance=1e-5,
    )


def _compare_masks(bench: Bench, workload: str, lengths: np.ndarray, masks: str) -> None:
    """Masked are the transitions that BIO forbids; those and half of each row; or all but staying and moving on."""
    names = ["O", *(f"{letter}-{number}" for number in range(_ENTITY_TYPES) for letter in "BI")]
    emissions, transitions = random_hmm(bench, lengths, len(names))
    allowed = cuseq.allowed_transitions(names)
    moves, start = np.isfinite(allowed.transitions), np.isfinite(allowed.start)
    kept = np.ones(emissions.shape, bool)
    if masks == "BIO and rows":
        kept[:, 1:] = bench.random(*kept[:, 1:].shape) > 0
    if masks == "band":
        moves, start = np.eye(len(names), dtype=bool) | np.eye(len(names), k=1, dtype=bool), np.arange(len(names)) == 0

    def with_low(low: float) -> Contender:
        pairs = (kept, emissions), (moves, transitions), (start, np.float32(0))
        scores, between, first = (np.where(mask, given, np.float32(low)) for mask, given in pairs)
        return Contender(lambda: cuseq.crf_marginals(scores, between, start=first, lengths=lengths))

    bench.compare(
        _MASKED,
        {"masks": masks, "workload": workload},
        ours=with_low(-1e4),
        baselines={"masks of -inf": with_low(-np.inf)},
        tolerance=1e-4,
    )
