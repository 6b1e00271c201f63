"""Models of every kind with known parameters, for cuseq and for hmmlearn, and sums by enumeration."""

import itertools

import numpy as np
from hmmlearn import hmm as hmmlearn
from numpy.testing import assert_allclose
from scipy import special, stats

import cuseq.hmm

TYPES = "diag", "full", "spherical", "tied"
KINDS = [*(f"{name} {kind}" for name in ("GaussianHMM", "GMMHMM") for kind in TYPES)]
KINDS += ["CategoricalHMM", "MultinomialHMM", "PoissonHMM"]
ATTRIBUTES = "startprob_", "transmat_", "means_", "_covars_", "weights_", "emissionprob_", "lambdas_"
MIX, TRIALS, SYMBOLS = 2, 9, 5


def covariances(rng, kind, count, features):
    if kind in ("diag", "spherical"):
        return rng.uniform(0.5, 2, (*count, features) if kind == "diag" else count)
    roots = rng.normal(size=(*(count[:-1] if kind == "tied" else count), features, features))
    return roots @ roots.swapaxes(-1, -2) / features + 0.5 * np.eye(features)


def model(kind, seed=0, states=3, features=3, library=cuseq.hmm, **settings):
    name, _, covariance_type = kind.partition(" ")
    rng = np.random.default_rng(seed)
    settings = {"init_params": "", "tol": -np.inf} | settings
    given = {"startprob_": rng.dirichlet([3] * states), "transmat_": rng.dirichlet([3] * states, states)}
    if covariance_type:
        count = (states, MIX) if name == "GMMHMM" else (states,)
        settings["covariance_type"] = covariance_type
        given |= {"means_": 1.5 * rng.normal(size=(*count, features))}
        given |= {"covars_": covariances(rng, covariance_type, count, features)}
    if name == "GMMHMM":
        settings["n_mix"], given["weights_"] = MIX, rng.dirichlet([5] * MIX, states)
    elif name == "PoissonHMM":
        given["lambdas_"] = rng.uniform(1, 9, (states, features))
    elif name != "GaussianHMM":
        settings |= {"n_features": SYMBOLS} if name == "CategoricalHMM" else {"n_trials": TRIALS}
        given["emissionprob_"] = rng.dirichlet([2] * (SYMBOLS if name == "CategoricalHMM" else features), states)
    made = getattr(library, name)(states, **settings)
    for attribute, value in given.items():
        setattr(made, attribute, value)
    return made


def pair(kind, **options):
    return model(kind, **options), model(kind, library=hmmlearn, **options)


def rows(kind, count, **sizes):
    """From another model of the kind."""
    return model(kind, seed=99, **sizes).sample(count, random_state=0)[0]


def parameters(fitted):
    return {name: value for name, value in vars(fitted).items() if name in (*ATTRIBUTES, "covars_")}


def assert_same_parameters(found, expected, tolerance=1e-9):
    assert parameters(found).keys() == parameters(expected).keys()
    for name, value in parameters(expected).items():
        assert_allclose(vars(found)[name], value, rtol=tolerance, atol=tolerance / 100, err_msg=name, strict=True)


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


def with_holes(x, share=0.25):
    """Some values are missing, and so is all of the second row."""
    x = np.where(np.random.default_rng(0).random(x.shape) < share, np.nan, x)
    x[1] = np.nan
    return x
