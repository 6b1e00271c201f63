"""Emissions that count the outcomes of several trials in each row."""

from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq.hmm._estimator import BaseHMM, Sampler
from cuseq.hmm._observations import Counts, Observations, log_factorial
from cuseq.hmm._parameters import normalised, numbers, probabilities, product, ratio
from cuseq.hmm._starts import Start


class MultinomialHMM(BaseHMM):
    """A hidden Markov model in which each row counts the symbols of some trials. `BaseHMM` has the other settings.

    For one symbol a row, use `CategoricalHMM`.

    Args:
        n_trials: The sum of each row: one number, or one for each. By default, `fit` takes it from the rows. It is
            needed to draw samples, and for a row that lacks some of its counts but not all.
        params: Any of `s`, `t` and `e`, for `startprob_`, `transmat_` and `emissionprob_`.

    Attributes:
        emissionprob_: An array of shape (n_components, n_features).

    Examples:
        >>> cuseq.hmm.MultinomialHMM().fit([[3, 1], [0, 4]]).emissionprob_.tolist()
        [[0.375, 0.625]]
    """

    _NAMES = {"e": "emissionprob_"}  # noqa: RUF012

    def __init__(
        self,
        n_components: int = 1,
        n_trials: Any = None,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        *,
        n_init: int = 1,
    ) -> None:
        self._keep_settings(locals())

    def _take_features(self, data: Observations) -> None:
        super()._take_features(data)
        sums = data.device.download(data.values.sum(axis=1))
        is_complete = ~np.isnan(sums)
        if self.n_trials is None:
            found = np.unique(sums[is_complete]).astype(np.int64)
            self.n_trials: Any = found[0] if len(found) == 1 else None
        elif (wrong := is_complete & (sums != self._trials(data))).any():
            raise ValueError(f"each row of X must sum to n_trials, but row {wrong.argmax()} sums to {sums[wrong][0]:g}")

    def _trials(self, data: Observations) -> Array:
        """Of each row, on the host."""
        if self.n_trials is None:
            raise ValueError("a row of X lacks some of its counts, so n_trials must say what it would sum to")
        trials = numbers("n_trials", self.n_trials)
        if trials.shape not in ((), (1,), (data.rows,)):
            raise ValueError(f"n_trials must be one number or one for each of the {data.rows} rows, not {trials.shape}")
        return np.full(data.rows, trials)

    def _check_features(self, data: Observations) -> None:
        super()._check_features(data)
        data.refuse_unless_counts("counts")

    def _check_emissions(self) -> None:
        self.emissionprob_ = probabilities(self, "emissionprob_", n_components=self.n_components, n_features=None)
        self.n_features = self.emissionprob_.shape[1]

    def _start_emissions(self, start: Start, letters: str) -> None:
        if "e" in letters:
            self.emissionprob_ = start.distributions(self.n_components, self.n_features)

    def _emissions(self, data: Observations) -> "_Outcomes":
        return _Outcomes(self, data)

    def _free_parameters(self) -> dict[str, int]:
        return {"e": self.emissionprob_.size - self.n_components}

    def _sampler(self, random: np.random.RandomState) -> Sampler:
        trials = [] if self.n_trials is None else np.unique(self.n_trials).tolist()
        if len(trials) != 1:
            raise ValueError("to draw samples, n_trials must be one number")
        distributions = self.emissionprob_ / self.emissionprob_.sum(axis=1, keepdims=True)
        return lambda state: random.multinomial(trials[0], distributions[state])


class _Outcomes:
    """A row's missing symbols count as one, which has all the trials that the others leave."""

    def __init__(self, model: MultinomialHMM, data: Observations) -> None:
        counts = self._counts = Counts(data, model.n_components)
        self._params = model.params
        self.attributes = {"emissionprob_": data.device.upload(model.emissionprob_)}
        trials = counts.values.sum(axis=1)
        self._log_orderings = -counts.log_factorials
        self._left: Array = None  # the trials of each row's missing symbols
        if counts.is_observed is not None:
            observed = data.device.download(counts.is_observed.sum(axis=1))
            if (is_partial := (observed > 0) & (observed < data.features)).any():
                left = (model._trials(data) - data.device.download(trials)) * is_partial
                if left.min() < 0:
                    raise ValueError(f"row {left.argmin()} of X sums to more than n_trials")
                self._left, self._is_missing = data.device.upload(left), 1 - counts.is_observed
                trials += self._left
                self._log_orderings -= log_factorial(self._left)
        self._log_orderings += log_factorial(trials)

    def log_densities(self) -> Array:
        counts, chances = self._counts, self.attributes["emissionprob_"]
        logs = counts.times(counts.values, counts.finite_log(chances))
        if self._left is not None:
            logs += self._left[:, None] * counts.finite_log(counts.times(self._is_missing, chances))
        logs = counts.with_infinities(logs)
        logs += self._log_orderings[:, None]
        return logs

    def update(self, marginals: Array) -> None:
        if "e" not in self._params:
            return
        counts, before = self._counts, self.attributes["emissionprob_"]
        expected = product(marginals.T, counts.values)
        if self._left is not None:
            shares = ratio(marginals * self._left[:, None], counts.times(self._is_missing, before), 0.0)
            expected += before * product(shares.T, self._is_missing)
        self.attributes["emissionprob_"] = normalised(expected, before)
