"""A pytest plugin that puts our classes in hmmlearn's modules."""

import copy
import random

import hmmlearn.base
import hmmlearn.hmm
import numpy as np
import pytest

import cuseq.hmm


def start_only(model, X, lengths=None):
    """hmmlearn's tests call its private `_init` for what a fit of no iterations does."""
    vars(model).update(vars(copy.copy(model).set_params(n_iter=0).fit(X)), n_iter=model.n_iter)


cuseq.hmm.BaseHMM._init = start_only
hmmlearn.base.ConvergenceMonitor = cuseq.hmm.ConvergenceMonitor
for name in hmmlearn.hmm.__all__:
    setattr(hmmlearn.hmm, name, getattr(cuseq.hmm, name))


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)
    random.seed(0)
