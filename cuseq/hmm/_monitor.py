"""The history of a fit, and when it stops."""

import collections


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
