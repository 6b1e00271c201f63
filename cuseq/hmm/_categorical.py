"""Emissions that are one symbol a row."""

import functools
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._ops import hmm
from cuseq.hmm._estimator import BaseHMM, Sampler
from cuseq.hmm._observations import Observations
from cuseq.hmm._parameters import count_of, draw_from, log_of, normalised, prior, probabilities
from cuseq.hmm._starts import Start


class CategoricalHMM(BaseHMM):
    """A hidden Markov model in which each row is one symbol, from 0 up. `BaseHMM` has the other settings.

    `X` has the shape (rows, 1). It may hold floats that are whole, and then NaN.

    Args:
        emissionprob_prior: The parameters of a Dirichlet prior on each row of `emissionprob_`.
        n_features: The number of symbols. By default, `fit` sets it to one more than the largest.
        params: Any of `s`, `t` and `e`, for `startprob_`, `transmat_` and `emissionprob_`.

    Attributes:
        emissionprob_: An array of shape (n_components, n_features).

    Examples:
        >>> cuseq.hmm.CategoricalHMM().fit([[0], [2], [np.nan], [2], [2]]).emissionprob_.tolist()
        [[0.25, 0.0, 0.75]]
    """

    _NAMES = {"e": "emissionprob_"}  # noqa: RUF012

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        *,
        emissionprob_prior: Any = 1.0,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        n_init: int = 1,
    ) -> None:
        self._keep_settings(locals())

    def _take_features(self, data: Observations) -> None:
        _check_symbols(data)
        if self.n_features is None:
            is_given = "e" not in self.init_params and hasattr(self, "emissionprob_")
            self.n_features: int | None = np.shape(self.emissionprob_)[-1] if is_given else int(data.most) + 1
        self._check_largest(data, ValueError)

    def _check_features(self, data: Observations) -> None:
        _check_symbols(data)
        self._check_largest(data, IndexError)

    def _check_largest(self, data: Observations, error: type[Exception]) -> None:
        """hmmlearn raises one type in `fit`, and another elsewhere."""
        count = count_of(self, "n_features")
        if data.most >= count:
            data.refuse(f"must hold symbols below {count}, which is n_features", lambda x: x >= count, error)

    def _check_emissions(self) -> None:
        self.emissionprob_ = probabilities(
            self, "emissionprob_", n_components=self.n_components, n_features=self.n_features
        )
        self.n_features = self.emissionprob_.shape[1]

    def _start_emissions(self, start: Start, letters: str) -> None:
        if "e" in letters:
            self.emissionprob_ = start.distributions(self.n_components, count_of(self, "n_features"))

    def _emissions(self, data: Observations) -> "_Categories":
        return _Categories(self, data)

    def _free_parameters(self) -> dict[str, int]:
        return {"e": self.emissionprob_.size - self.n_components}

    def _sampler(self, random: np.random.RandomState) -> Sampler:
        distributions = self.emissionprob_.cumsum(axis=1)
        return lambda state: [draw_from(distributions[state], random)]


def _check_symbols(data: Observations) -> None:
    if data.features != 1:
        raise ValueError(f"X must have one symbol in each row, and so the shape (rows, 1), not {data.values.shape}")
    data.refuse_unless_counts("symbols")


class _Categories:
    """A missing value is one more symbol, which every state emits with a probability of 1."""

    def __init__(self, model: CategoricalHMM, data: Observations) -> None:
        states, count = model.emissionprob_.shape
        self._device, self._xp, self._params = data.device, data.xp, model.params
        self._is_by_state = hmm.is_by_state(data.device, states)
        self._symbols = hmm.Symbols(data.xp.fmin(data.values[:, 0], count).astype(np.int64), count + 1)
        self._prior = prior(model, "emissionprob_prior", (states, count))
        self.attributes = {"emissionprob_": data.device.upload(model.emissionprob_)}

    @functools.cached_property
    def _pseudocounts(self) -> Array:
        return self._device.upload(self._prior - 1)

    def log_densities(self) -> Array:
        xp, chances, symbols = self._xp, self.attributes["emissionprob_"], self._symbols.values
        count = chances.shape[1]
        if len(symbols) < count:  # as when one sentence is tagged
            return xp.where(symbols < count, log_of(chances.take(xp.minimum(symbols, count - 1), axis=1)), 0.0).T
        table = xp.concatenate([log_of(chances), xp.zeros((len(chances), 1))], axis=1)
        if self._is_by_state:
            return table.take(symbols, axis=1).T
        return self._device.contiguous(table.T).take(symbols, axis=0)

    def update(self, marginals: Array) -> None:
        if "e" in self._params:
            counts = hmm.count_symbols.run(self._device, marginals, self._symbols)[:-1].T
            self.attributes["emissionprob_"] = normalised(counts + self._pseudocounts, self.attributes["emissionprob_"])
