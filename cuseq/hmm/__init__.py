"""Hidden Markov models with the interface of `hmmlearn.hmm`. They are scikit-learn estimators, and need it."""

from cuseq._device.optional import require as _require
from cuseq._migrations import publish as _publish

_require("sklearn", "scikit-learn")

from cuseq.hmm._baum_welch import ConvergenceMonitor  # noqa: E402
from cuseq.hmm._categorical import CategoricalHMM  # noqa: E402
from cuseq.hmm._estimator import BaseHMM  # noqa: E402
from cuseq.hmm._gaussian import GaussianHMM  # noqa: E402
from cuseq.hmm._mixture import GMMHMM  # noqa: E402
from cuseq.hmm._multinomial import MultinomialHMM  # noqa: E402
from cuseq.hmm._poisson import PoissonHMM  # noqa: E402

__all__ = ["GMMHMM", "BaseHMM", "CategoricalHMM", "ConvergenceMonitor", "GaussianHMM", "MultinomialHMM", "PoissonHMM"]

_publish(__name__)
