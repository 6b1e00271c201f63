"""What the estimator's loop works with: a family's emissions, the hidden chain, and the monitor that stops it."""

import collections
from typing import Any, Protocol

import numpy as np

from cuseq._device import Array
from cuseq._layout.integers import first
from cuseq._ops import crf, hmm, segment
from cuseq.hmm._observations import Observations
from cuseq.hmm._parameters import normalised, prior

Attributes = dict[str, Array]  # a model's fitted arrays, by their names


class Emissions(Protocol):
    """A model's emissions for some `Observations`, on their device. Neither method synchronises."""

    attributes: Attributes

    def log_densities(self) -> Array:
        """(rows, states). The next call may overwrite it."""

    def update(self, marginals: Array) -> None:
        """The maximisation step, which replaces arrays and changes none. It may overwrite `marginals`."""


class HiddenChain:
    """A model's chain of states, on one device: its sums, its best path and its update.

    It holds the first states' probabilities as one more row, above the transitions.
    """

    def __init__(self, model: Any, data: Observations) -> None:
        upload, states = data.device.upload, model.n_components
        chances = np.vstack([model.startprob_, model.transmat_])
        priors = np.vstack(
            [prior(model, "startprob_prior", (states,)), prior(model, "transmat_prior", (states, states))]
        )
        is_updated = np.array(["s" in model.params, *["t" in model.params] * states])
        self._data, self._chances = data, upload(chances)
        self._pseudocounts, self._is_updated = upload(priors - 1), upload(is_updated[:, None])
        self._scratch: dict[str, Array] = {}

    @property
    def attributes(self) -> Attributes:
        return {"startprob_": self._chances[0], "transmat_": self._chances[1:]}

    def expect(self, log_densities: Array) -> hmm.Expectations:
        return hmm.expect.run(self._data.device, log_densities, self._data.lod, self._chances, self._scratch)

    def update(self, counts: Array) -> None:
        """A probability of 0 stays 0, whatever the prior. A row that gets no counts stays as it is."""
        may_change = (self._chances > 0) & self._is_updated
        self._chances = normalised((counts + self._pseudocounts) * may_change, self._chances)

    def log_likelihoods(self, log_densities: Array) -> Array:
        """Of each sequence, on the host."""
        return self._data.device.download(self._run(crf.forward, log_densities, None, keep=False)[0])

    def refuse_impossible(self, log_densities: Array) -> None:
        sequence = first(~np.isfinite(self.log_likelihoods(log_densities)))
        raise ValueError(
            f"sequence {sequence} of X is impossible under the model: every path of states has a probability of 0"
        )

    def viterbi(self, log_densities: Array) -> tuple[Array, Array]:
        scores, states = self._run(crf.viterbi, log_densities)
        return scores.sum(), states.astype(np.int64)

    @np.errstate(invalid="ignore", under="ignore")
    def filtered(self, log_densities: Array) -> Array:
        """From the first row that no path reaches, a sequence's probabilities are all 0."""
        xp = self._data.xp
        logs = self._run(crf.forward, log_densities, None, as_logarithms=True)[1][:, :-1] + log_densities
        tops = logs.max(axis=1, keepdims=True)
        is_lost = segment.scan((~xp.isfinite(tops)).astype(np.int64), self._data.lod, "cumsum") > 0
        logs -= tops
        masses = xp.exp(logs, out=logs)
        masses /= masses.sum(axis=1, keepdims=True)
        return xp.where(is_lost, 0.0, masses)

    def _run(self, operation: Any, log_densities: Array, *arguments: Any, **options: Any) -> Any:
        device, chain = self._data.device, hmm.log_chain(self._chances)
        return operation.run(device, device.contiguous(log_densities), self._data.lod, chain, *arguments, **options)


class ConvergenceMonitor:
    """A model's `monitor_`, which records the log-likelihoods of a fit and says when to stop.

    To stop by another rule, override `converged` in a subclass, and assign an instance to `monitor_` before `fit`.

    Args:
        tol: A fit stops when an iteration gains less log-likelihood than this.
        n_iter: The most iterations.
        verbose: Whether `fit` shows a progress bar.

    Attributes:
        history: The log-likelihood before each iteration's update.
        iter: The number of iterations that have run.

    Examples:
        >>> monitor = cuseq.hmm.ConvergenceMonitor(0.01, 10, False)
        >>> monitor.iter, monitor.converged
        (0, False)
    """

    def __init__(self, tol: float, n_iter: int, verbose: bool) -> None:
        self.tol, self.n_iter, self.verbose = tol, n_iter, verbose
        self.history: collections.deque[float] = collections.deque()
        self.iter = 0

    def report(self, log_prob: float) -> None:
        """Record an iteration's log-likelihood.

        Examples:
            >>> monitor = cuseq.hmm.ConvergenceMonitor(0.01, 10, False)
            >>> monitor.report(-7.5)
            >>> list(monitor.history)
            [-7.5]
        """
        self.history.append(log_prob)
        self.iter += 1

    @property
    def converged(self) -> bool:
        """Whether the last iteration gained less than `tol`. As in hmmlearn, it is also true after `n_iter` of them.

        Examples:
            >>> monitor = cuseq.hmm.ConvergenceMonitor(0.01, 10, False)
            >>> monitor.report(-7.5)
            >>> monitor.report(-7.499)
            >>> monitor.converged
            True
        """
        return self.iter == self.n_iter or (len(self.history) > 1 and self.history[-1] - self.history[-2] < self.tol)

    def __repr__(self) -> str:
        settings = f"tol={self.tol}, n_iter={self.n_iter}, verbose={self.verbose}"
        return f"{type(self).__name__}({settings}, iter={self.iter}, history={list(self.history)})"

    def _reset(self) -> None:
        """Under hmmlearn's name, so that its monitors work here too."""
        self.history.clear()
        self.iter = 0
