"""Whole fits of hidden Markov models in float64, from the same start, beside both modes of hmmlearn."""

import functools
import itertools
from types import ModuleType
from typing import Any

import numpy as np

from benchmarks.harness import Bench, Contender, Goal, Turns

_LONG, _BATCHES, _SHORT, _OTHERS = (
    "HMM fit, a long series",
    "HMM fit",
    "HMM fit, a short series",
    "HMM fit, other kinds",
)
_MODES = "hmmlearn, scaling", "hmmlearn, log"
GOALS = [
    Goal(_LONG, _LONG, _MODES, 8, device="cpu"),
    Goal("HMM fit, 5 to 64 states", _BATCHES, _MODES, 20, device="cpu", worst=8),
    Goal(_SHORT, _SHORT, _MODES, 3, device="cpu"),
]
_SERIES = (
    (100_000, 2, 1),
    (200_000, 3, 1),
    (200_000, 4, 4),
    (100_000, 5, 2),
    (1_000_000, 3, 2),
)  # rows, states, features
_SIZES = (5, 4), (15, 30), (64, 16)  # states and features
_MANY_SEQUENCES = 100  # on which hmmlearn takes seconds, so that a warm-up call would change nothing
_OTHER_KINDS = "CategoricalHMM", "MultinomialHMM", "PoissonHMM", "GMMHMM"
_MIX, _TRIALS, _STAY = 3, 20, 10  # the last is the rows for which the data keeps a state


def run(bench: Bench) -> None:
    for rows, states, features in _SERIES[:1] if bench.quick else _SERIES:
        _compare(bench, _LONG, np.array([rows // 500 if bench.quick else rows]), states, features, 10)
    _compare(bench, _SHORT, np.array([100 if bench.quick else 2500]), 3, 1, 20)
    for (states, features), covariance in itertools.product([(2, 2)] if bench.quick else _SIZES, ("diag", "full")):
        for workload, lengths in bench.workloads().items():
            _compare(bench, _BATCHES, lengths, states, features, 5, workload=workload, covariance=covariance)
    for kind in () if bench.quick and bench.on_gpu else _OTHER_KINDS:  # the emulator would compile for a minute
        _compare(bench, _OTHERS, np.array([300 if bench.quick else 100_000]), 4, 6, 5, kind=kind)


def _compare(
    bench: Bench, job: str, lengths: np.ndarray, states: int, features: int, iterations: int, **labels: str
) -> None:
    from cuseq import hmm

    kind, iterations = labels.get("kind", "GaussianHMM"), 1 if bench.quick else iterations
    x, settings, start = _problem(kind, int(lengths.sum()), states, features, labels.get("covariance", "diag"))

    def fitting(library: ModuleType, rows: Any, **mode: str) -> Contender:
        def fit() -> Any:
            model = getattr(library, kind)(states, n_iter=iterations, tol=-np.inf, init_params="", **settings, **mode)
            for name, value in start.items():
                setattr(model, name, value)
            return model.fit(rows, lengths)

        return Contender(fit, lambda model: tuple(getattr(model, name) for name in start))

    def hmmlearn(mode: str) -> Contender:
        import hmmlearn.hmm

        return fitting(hmmlearn.hmm, x, implementation=mode.partition(", ")[2])

    bench.compare(
        job,
        {**labels, "rows": len(x), "states": states, "features": features, "iterations": iterations},
        ours=fitting(hmm, bench.put(x)),
        baselines={mode: functools.partial(hmmlearn, mode) for mode in _MODES},
        tolerance=1e-7,
        turns=Turns(3, 0.15, warm=len(lengths) < _MANY_SEQUENCES),
    )


def _problem(kind: str, rows: int, states: int, features: int, covariance: str) -> tuple[np.ndarray, dict, dict]:
    """Rows that stay in a state for a while, the model's settings, and a start that is near the truth."""
    generator = np.random.default_rng(0)
    path = generator.integers(states, size=rows // _STAY + 1).repeat(_STAY)[:rows]
    chain = {"startprob_": np.full(states, 1 / states), "transmat_": 0.5 / states + 0.5 * np.eye(states)}
    shares = generator.dirichlet(np.ones(features), states)
    guess = chain | {"emissionprob_": (shares + 1 / features) / 2}
    if kind == "CategoricalHMM":
        return generator.multinomial(1, shares[path]).argmax(axis=1)[:, None], {"n_features": features}, guess
    if kind == "MultinomialHMM":
        return generator.multinomial(_TRIALS, shares[path]), {"n_trials": _TRIALS}, guess
    if kind == "PoissonHMM":
        return generator.poisson(_TRIALS * shares[path]), {}, chain | {"lambdas_": _TRIALS * guess["emissionprob_"]}

    means = generator.normal(size=(states, features)) * 3 / features**0.5
    x = means[path] + generator.normal(size=(rows, features))
    shape = (states, _MIX, features) if kind == "GMMHMM" else (states, features)
    near = means.reshape(states, *[1] * (len(shape) - 2), features) + 0.3 * generator.normal(size=shape)
    covars = np.ones(shape) if covariance == "diag" else np.ones(shape)[..., None] * np.eye(features)
    start, settings = chain | {"means_": near, "covars_": covars}, {"covariance_type": covariance}
    if kind == "GMMHMM":
        return x, settings | {"n_mix": _MIX}, start | {"weights_": np.full((states, _MIX), 1 / _MIX)}
    return x, settings, start
