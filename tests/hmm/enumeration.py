"""A model's sums and best path by enumerating all paths, on SciPy's densities."""

import itertools

import numpy as np
from scipy import special, stats

from tests.hmm.cases import TRIALS


def component_logs(model, state, row):
    """The log-density of the observed part of a row in each component of a state, by SciPy."""
    seen = ~np.isnan(row)
    means = np.reshape(model.means_[state], (-1, len(row)))
    weights = model.weights_[state] if hasattr(model, "weights_") else [1.0]
    logs = np.log(weights)
    for at, mean in enumerate(means if seen.any() else []):
        is_shared = not hasattr(model, "weights_") or model.covariance_type == "tied"
        covariance = model.covars_[state] if is_shared else model.covars_[state, at]
        covariance = covariance if np.ndim(covariance) == 2 else covariance * np.eye(len(row))
        logs[at] += stats.multivariate_normal.logpdf(row[seen], mean[seen], covariance[np.ix_(seen, seen)])
    return logs


def log_density(model, state, row):
    seen = ~np.isnan(row)
    if not seen.any():
        return 0.0
    if hasattr(model, "means_"):
        return special.logsumexp(component_logs(model, state, row))
    if hasattr(model, "lambdas_"):
        return stats.poisson.logpmf(row[seen], model.lambdas_[state, seen]).sum()
    if len(row) == 1:
        return np.log(model.emissionprob_[state, int(row[0])])
    completions = [range(TRIALS + 1) if np.isnan(count) else [int(count)] for count in row]
    whole = [each for each in itertools.product(*completions) if sum(each) == TRIALS]
    return special.logsumexp(stats.multinomial.logpmf(whole, TRIALS, model.emissionprob_[state]))


def by_enumeration(model, sequence):
    """The log-likelihood, the marginals, and the best path with its log-probability."""
    states = model.n_components
    densities = np.array([[log_density(model, state, row) for state in range(states)] for row in sequence])
    paths = np.array(list(itertools.product(range(states), repeat=len(sequence))))
    logs = np.log(model.startprob_)[paths[:, 0]] + np.log(model.transmat_)[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    logs += densities[np.arange(len(sequence)), paths].sum(axis=1)
    marginals = np.tensordot(special.softmax(logs), np.eye(states)[paths], 1)
    return special.logsumexp(logs), marginals, paths[logs.argmax()], logs.max()
