"""The densities and moments of an HMM's normal distributions on a GPU, beside a loop over the states in CuPy.

Unlike the whole fits of the suite `hmm`, this needs neither scikit-learn nor hmmlearn.
"""

import itertools
from typing import Any

import numpy as np

from benchmarks.harness import Bench, Contender
from cuseq._ops import hmm

GPU_ONLY = True
# Rows, states and features.
_SIZES = (2500, 3, 1), (1_000_000, 3, 2), (200_000, 4, 4), (100_000, 15, 30), (100_000, 64, 16)


def run(bench: Bench) -> None:
    for size, is_full in itertools.product([(40, 2, 3)] if bench.quick else _SIZES, (False, True)):
        _compare(bench, *size, is_full)


def _compare(bench: Bench, rows: int, states: int, features: int, is_full: bool) -> None:
    def random(*shape: int) -> np.ndarray:
        return bench.random(*shape, dtype="float64")

    xp, x, weights = bench.xp, bench.put(random(rows, features)), bench.put(random(rows, states) ** 2)
    whitening = np.tril(random(states, features, features)) if is_full else random(states, features)
    normals = hmm.Normals(*map(bench.put, (random(states, features), whitening, random(states, features))))

    def densities() -> Any:
        found = xp.empty((rows, states))
        hmm.normal_densities(x, False, normals, found)
        return found

    def plain_densities() -> Any:
        squares = []
        for mean, whitening in zip(normals.means, normals.whitening, strict=True):
            white = (x - mean) @ whitening.T if is_full else (x - mean) * whitening
            squares.append(xp.square(white).sum(axis=1))
        return -0.5 * (xp.stack(squares, axis=1) + normals.log_norms.sum(axis=1))

    def moments() -> Any:
        return tuple(hmm.normal_moments(x, False, weights, normals.means, is_full))[1:]

    def plain_moments() -> Any:
        firsts, seconds = [], []
        for mean, own_weights in zip(normals.means, weights.T, strict=True):
            deviations = x - mean
            weighted = own_weights[:, None] * deviations
            firsts.append(weighted.sum(axis=0))
            seconds.append(weighted.T @ deviations if is_full else (weighted * deviations).sum(axis=0))
        return xp.stack(firsts), xp.stack(seconds)

    labels = {"covariance": "full" if is_full else "diag", "rows": rows, "states": states, "features": features}
    for job, ours, plain in (
        ("Normal densities", densities, plain_densities),
        ("Normal moments", moments, plain_moments),
    ):
        bench.compare(job, labels, ours=Contender(ours), baselines={"CuPy": Contender(plain)}, tolerance=1e-10)
