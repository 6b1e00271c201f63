"""The estimator that all families of emissions share. It owns the loop of Baum-Welch."""

import contextlib
import copy
import copyreg
import functools
import logging
import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from cuseq._device import Array
from cuseq._layout.integers import whole_number
from cuseq._progress import Progress
from cuseq.hmm._baum_welch import ConvergenceMonitor, Emissions, HiddenChain
from cuseq.hmm._observations import Observations
from cuseq.hmm._parameters import count_of, draw_from, one_of, probabilities
from cuseq.hmm._starts import Start, starts

_ALGORITHMS = "viterbi", "map"
_HMMLEARNS_HOOKS = {
    *("_init", "_do_estep", "_do_mstep", "_compute_likelihood", "_compute_log_likelihood"),
    *("_initialize_sufficient_statistics", "_accumulate_sufficient_statistics", "_generate_sample_from_state"),
}
_logger = logging.getLogger("cuseq.hmm")
Model = TypeVar("Model", bound="BaseHMM")
Sampler = Callable[[int], Any]  # draws one row from a state


class _Scoring(NamedTuple):
    data: Observations
    chain: HiddenChain
    log_densities: Array


class BaseHMM(BaseEstimator):  # type: ignore[misc]
    """The methods, settings and attributes that the five models share. It is not for use on its own.

    `X` has the shape (rows, features). It is a NumPy or CuPy array or a data frame, with the `lengths` of its sequences
    unless it is only one; or it is a `Ragged`. Results for each row come back in its form. A NaN is a missing value.
    [Hidden Markov models](hmm.md) has the details, and the differences from hmmlearn.

    Attributes:
        n_components: The number of states.
        startprob_prior: The parameters of a Dirichlet prior on `startprob_`.
        transmat_prior: Those of one on each row of `transmat_`.
        algorithm: What `predict` finds: `"viterbi"` for the likeliest path, or `"map"` for each row's likeliest state.
        random_state: The seed or `RandomState` of `fit` and `sample`.
        n_iter: The most iterations of a fit.
        tol: A fit stops when an iteration gains less log-likelihood than this.
        verbose: Whether `fit` shows a progress bar on standard error.
        params: The first letters of the attributes that `fit` updates.
        init_params: Those of the attributes that `fit` makes afresh. It also makes any that are not set.
        implementation: `"log"` or `"scaling"`. Both run the same code, which does not underflow.
        n_init: The number of starts. The likeliest fit is kept.
        startprob_: The probability of each first state.
        transmat_: The probability of each transition, from the row's state to the column's.
        n_features: The number of features, or of symbols.

    Examples:
        >>> isinstance(cuseq.hmm.PoissonHMM(2), cuseq.hmm.BaseHMM)
        True
    """

    # What a family adds.
    _NAMES: dict[str, str]  # of its attributes, by their letters

    def _start_emissions(self, start: Start, letters: str) -> None:
        """Set the attributes that have these letters."""
        raise NotImplementedError

    def _check_emissions(self) -> None:
        """Make its attributes checked float64 arrays, and set `n_features`."""
        raise NotImplementedError

    def _emissions(self, data: Observations) -> Emissions:
        raise NotImplementedError

    def _free_parameters(self) -> dict[str, int]:
        """By their letters."""
        raise NotImplementedError

    def _sampler(self, random: np.random.RandomState) -> Sampler:
        raise NotImplementedError

    def fit(self: Model, X: Any, lengths: Any = None) -> Model:
        """Fit the model by Baum-Welch, and return it. On a GPU, each iteration synchronises once.

        Raises:
            ValueError: If a sequence is impossible under the model. The message names it.

        Examples:
            >>> X = [[0.0], [0.2], [0.1], [5.0], [5.2], [5.1]]
            >>> model = cuseq.hmm.GaussianHMM(2, random_state=0, n_iter=50).fit(X)
            >>> np.sort(model.means_[:, 0]).round(2).tolist()
            [0.1, 5.1]
        """
        self._check_settings()
        data = Observations(X, lengths)
        if not data.rows:
            raise ValueError("X has no rows to fit")
        monitor, letters = self._monitor_for_fit(), self._letters_to_start()
        given, best, best_score = dict(vars(self)), {}, -math.inf
        with data.device, contextlib.closing(Progress(0 if monitor.verbose else math.inf)) as progress:
            try:
                for number, start in enumerate(starts(data, self.random_state, self.n_init), 1):
                    self.__dict__.update(given)
                    score = self._fit_once(data, start, letters, progress, number)
                    if score > best_score:
                        best, best_score = dict(vars(self), _monitor=copy.deepcopy(monitor)), score
            finally:
                self.__dict__.update(best)
        return self

    def score(self, X: Any, lengths: Any = None) -> float:
        """Compute the log-likelihood of all the sequences. It is `-inf` if one of them is impossible.

        Examples:
            >>> model = cuseq.hmm.CategoricalHMM().fit([[0], [1]])
            >>> round(float(np.exp(model.score([[1], [1], [0]]))), 3)
            0.125
        """
        with self._scoring(X, lengths) as (_, chain, log_densities):
            return float(chain.log_likelihoods(log_densities).sum())

    def score_samples(self, X: Any, lengths: Any = None) -> tuple[float, Any]:
        """Compute `score` and `predict_proba` together.

        Examples:
            >>> log_likelihood, posteriors = cuseq.hmm.CategoricalHMM().fit([[0], [1]]).score_samples([[1]])
            >>> round(log_likelihood, 3), posteriors.tolist()
            (-0.693, [[1.0]])
        """
        with self._scoring(X, lengths) as (data, chain, log_densities):
            log_likelihood, marginals, _ = chain.expect(log_densities)
            return float(log_likelihood), data.wrap(marginals)

    def predict_proba(self, X: Any, lengths: Any = None) -> Any:
        """Compute the probability of each state at each row, given its whole sequence. An impossible sequence has 0.

        Examples:
            >>> model = cuseq.hmm.CategoricalHMM(2)
            >>> model.startprob_, model.transmat_ = [0.5, 0.5], [[1, 0], [0, 1]]
            >>> model.emissionprob_ = [[0.5, 0.5], [1, 0]]
            >>> model.predict_proba([[0], [1]]).round(2).tolist()
            [[1.0, 0.0], [1.0, 0.0]]
        """
        return self.score_samples(X, lengths)[1]

    def filter_proba(self, X: Any, lengths: Any = None) -> Any:
        """Compute the probability of each state at each row, given only the rows up to it, as a live system must.

        Examples:
            >>> model = cuseq.hmm.CategoricalHMM(2)
            >>> model.startprob_, model.transmat_ = [0.5, 0.5], [[1, 0], [0, 1]]
            >>> model.emissionprob_ = [[0.5, 0.5], [1, 0]]
            >>> model.filter_proba([[0], [1]]).round(2).tolist()
            [[0.33, 0.67], [1.0, 0.0]]
        """
        with self._scoring(X, lengths) as (data, chain, log_densities):
            return data.wrap(chain.filtered(log_densities))

    def decode(self, X: Any, lengths: Any = None, algorithm: str | None = None) -> tuple[float, Any]:
        """Find a state for each row, by the model's `algorithm` or the given one. An impossible sequence has -1.

        Returns:
            score: For `"viterbi"`, the log-probability of the paths. For `"map"`, as in hmmlearn, it is the sum of the
                probabilities of the chosen states.
            states: An integer for each row.

        Examples:
            >>> score, states = cuseq.hmm.CategoricalHMM().fit([[0], [1]]).decode([[1], [0]])
            >>> round(score, 3), states.tolist()
            (-1.386, [0, 0])
        """
        algorithm = one_of("algorithm", algorithm or self.algorithm, _ALGORITHMS)
        with self._scoring(X, lengths) as (data, chain, log_densities):
            if algorithm == "viterbi":
                score, states = chain.viterbi(log_densities)
                return float(score), data.wrap(states)
            marginals = chain.expect(log_densities).marginals
            largest = marginals.max(axis=1)
            return float(largest.sum()), data.wrap(data.xp.where(largest > 0, marginals.argmax(axis=1), -1))

    def predict(self, X: Any, lengths: Any = None) -> Any:
        """Find a state for each row, as `decode` does.

        Examples:
            >>> X = cuseq.Ragged.from_list([[0.0, 0.2, 5.0], [5.2, 5.1, 0.1]])
            >>> model = cuseq.hmm.GaussianHMM(2, random_state=0, n_init=3).fit(X)
            >>> (model.predict(X) == model.means_.argmax()).tolist()
            [[False, False, True], [True, True, False]]
        """
        return self.decode(X, lengths)[1]

    def sample(self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None) -> tuple[Array, Array]:
        """Draw one sequence, which starts in `currstate` if that is given. A seed gives what it does in hmmlearn.

        Returns:
            X: A NumPy array of shape (n_samples, features).
            states: The state of each row.

        Examples:
            >>> X, states = cuseq.hmm.PoissonHMM().fit([[3, 0], [5, 0]]).sample(4, random_state=0)
            >>> X.shape, states.tolist()
            ((4, 2), [0, 0, 0, 0])
        """
        self._check()
        if currstate is not None and whole_number("currstate", currstate) >= self.n_components:
            raise IndexError(f"currstate must be below {self.n_components}, the number of states, not {currstate}")
        random = check_random_state(self.random_state if random_state is None else random_state)
        draw_row, moves = self._sampler(random), self.transmat_.cumsum(axis=1)
        states = [draw_from(self.startprob_.cumsum(), random) if currstate is None else currstate]
        rows = [draw_row(states[0])]
        for _ in range(whole_number("n_samples", n_samples, least=1) - 1):
            states.append(draw_from(moves[states[-1]], random))
            rows.append(draw_row(states[-1]))
        return np.array(rows), np.array(states, np.int64)

    def aic(self, X: Any, lengths: Any = None) -> float:
        """Compute Akaike's information criterion. Lower is better.

        Examples:
            >>> round(cuseq.hmm.CategoricalHMM().fit([[0], [1]]).aic([[0], [1]]), 2)
            4.77
        """
        return -2 * self.score(X, lengths) + 2 * sum(self._all_free_parameters().values())

    def bic(self, X: Any, lengths: Any = None) -> float:
        """Compute the Bayesian information criterion. Lower is better.

        Examples:
            >>> round(cuseq.hmm.CategoricalHMM().fit([[0], [1]]).bic([[0], [1]]), 2)
            3.47
        """
        with self._scoring(X, lengths) as (data, chain, log_densities):
            log_likelihood = float(chain.log_likelihoods(log_densities).sum())
        return -2 * log_likelihood + math.log(max(data.rows, 1)) * sum(self._all_free_parameters().values())

    def get_stationary_distribution(self) -> Array:
        """Compute the share of a long sequence that each state has.

        Examples:
            >>> model = cuseq.hmm.GaussianHMM(2)
            >>> model.transmat_ = [[0.9, 0.1], [0.3, 0.7]]
            >>> model.get_stationary_distribution().round(2).tolist()
            [0.75, 0.25]
        """
        transitions = self._checked_transitions()
        states = len(transitions)
        # Where several distributions are stationary, least squares gives a mixture of them all.
        equations = np.vstack([transitions.T - np.eye(states), np.ones(states)])
        shares = np.maximum(np.linalg.lstsq(equations, np.eye(states + 1)[-1])[0], 0)
        return shares / shares.sum()

    @property
    def monitor_(self) -> ConvergenceMonitor:
        """The `ConvergenceMonitor` of the last fit. One that you assign decides when later fits stop.

        Examples:
            >>> cuseq.hmm.CategoricalHMM(n_iter=1).fit([[0], [1]]).monitor_.iter
            1
        """
        if "_monitor" not in vars(self):
            self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)
        return self._monitor

    @monitor_.setter
    def monitor_(self, monitor: ConvergenceMonitor) -> None:
        self._monitor = monitor
        self._monitored = {name: getattr(self, name) for name in ("tol", "n_iter", "verbose")}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if hooks := sorted(_HMMLEARNS_HOOKS.intersection(vars(cls))):
            raise TypeError(f"{cls.__name__} overrides {hooks[0]}, a private method of hmmlearn that cuseq never calls")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "startprob_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __reduce__(self) -> tuple[Any, ...]:
        if type(self).__module__ != "cuseq.hmm":  # a subclass may have any constructor
            return copyreg.__newobj__, (type(self),), vars(self)  # type: ignore[attr-defined]
        settings = self.get_params(deep=False)
        fitted = {name: value for name, value in vars(self).items() if name not in settings}
        return functools.partial(type(self), **settings), (), fitted

    def _keep_settings(self, arguments: dict[str, Any]) -> None:
        """Given a constructor's `locals()`. scikit-learn wants each stored as it is, and checked only on use."""
        self.__dict__.update({name: value for name, value in arguments.items() if name not in ("self", "__class__")})

    def _check_settings(self) -> None:
        count_of(self, "n_components")
        count_of(self, "n_init")
        count_of(self, "n_iter", least=0)
        one_of("implementation", self.implementation, ("log", "scaling"))
        if not isinstance(self.tol, numbers.Real):
            raise TypeError(f"tol must be a number, not {self.tol!r}")
        known = "st" + "".join(self._NAMES)
        if unknown := set(self.params) - set(known):
            raise ValueError(f"params may have the letters {known!r}, but has {min(unknown)!r}")

    def _check(self) -> None:
        self.startprob_ = probabilities(self, "startprob_", n_components=count_of(self, "n_components"))
        self.transmat_ = self._checked_transitions()
        self._check_emissions()

    def _checked_transitions(self) -> Array:
        return probabilities(self, "transmat_", n_components=self.n_components, n_components_again=self.n_components)

    def _take_features(self, data: Observations) -> None:
        """Learn their number from the data of a fit, unless it is known."""
        self.__dict__.setdefault("n_features", data.features)
        self._check_features(data)

    def _check_features(self, data: Observations) -> None:
        if data.features != self.n_features:
            raise ValueError(f"X has {data.features} feature(s), but the model has {self.n_features}")

    def _all_free_parameters(self) -> dict[str, int]:
        states = self.n_components
        return {"s": states - 1, "t": states * (states - 1), **self._free_parameters()}

    def _monitor_for_fit(self) -> ConvergenceMonitor:
        """It gets the settings that have changed since it was made, as in a grid search."""
        monitor = self.monitor_
        for name, before in self._monitored.items():
            if getattr(self, name) != before:
                setattr(monitor, name, getattr(self, name))
        self.monitor_ = monitor
        return monitor

    def _letters_to_start(self) -> str:
        names = {"s": "startprob_", "t": "transmat_", **self._NAMES}
        overwritten = [name for letter, name in names.items() if letter in self.init_params and hasattr(self, name)]
        if overwritten:
            shown = ", ".join(name.lstrip("_") for name in overwritten)
            _logger.warning("%s will be overwritten, because init_params is %r", shown, self.init_params)
        return "".join(
            letter for letter, name in names.items() if letter in self.init_params or not hasattr(self, name)
        )

    @contextlib.contextmanager
    def _restored_on_error(self) -> Iterator[None]:
        attributes = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(attributes)
            raise

    def _start(self, data: Observations, start: Start, letters: str) -> None:
        self._take_features(data)
        self.__dict__.pop("feature_names_in_", None)
        if data.names:
            self.feature_names_in_ = np.array(data.names, object)
        random, concentrations = start.random(), np.full(self.n_components, 1 / self.n_components)
        if "s" in letters:
            self.startprob_ = random.dirichlet(concentrations)
        if "t" in letters:
            self.transmat_ = random.dirichlet(concentrations, self.n_components)
        self._start_emissions(start, letters)
        self._check()
        self._check_features(data)
        free = sum(count for letter, count in self._all_free_parameters().items() if letter in self.params)
        if data.values.size < free:
            _logger.warning(
                "%d numbers are too few for %d parameters: expect a degenerate solution", data.values.size, free
            )

    def _fit_once(self, data: Observations, start: Start, letters: str, progress: Progress, number: int) -> float:
        """Returns the log-likelihood at the end, if there are other starts to compare it with."""
        with self._restored_on_error():
            self._start(data, start, letters)
            chain, emissions = HiddenChain(self, data), self._emissions(data)
        label = f"iterations of start {number}" if self.n_init > 1 else "iterations"
        self._iterate(data, chain, emissions, progress, label)
        return chain.log_likelihoods(emissions.log_densities()).sum() if self.n_init > 1 else -math.inf

    def _iterate(
        self, data: Observations, chain: HiddenChain, emissions: Emissions, progress: Progress, label: str
    ) -> None:
        """If it fails or is interrupted, the model has the parameters of the last whole iteration."""
        monitor, attributes = self._monitor, {}
        monitor._reset()
        try:
            for done in range(1, self.n_iter + 1):
                expected = chain.expect(emissions.log_densities())
                log_likelihood = float(expected.log_likelihood)
                if not math.isfinite(log_likelihood):
                    chain.refuse_impossible(emissions.log_densities())
                chain.update(expected.counts)
                emissions.update(expected.marginals)
                del expected
                attributes = chain.attributes | emissions.attributes
                monitor.report(log_likelihood)
                progress.update(done, self.n_iter, f"{label}, log-likelihood {log_likelihood:,.2f}")
                if monitor.converged:
                    break
        finally:
            self.__dict__.update({name: data.device.download(array) for name, array in attributes.items()})

    @contextlib.contextmanager
    def _scoring(self, X: Any, lengths: Any) -> Iterator[_Scoring]:
        self._check()
        data = Observations(X, lengths)
        fitted_names = list(getattr(self, "feature_names_in_", []))
        if data.names and fitted_names and data.names != fitted_names:
            raise ValueError(f"X has the columns {data.names}, but the model was fitted on {fitted_names}")
        with data.device:
            self._check_features(data)
            yield _Scoring(data, HiddenChain(self, data), self._emissions(data).log_densities())
