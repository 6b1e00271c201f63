"""Models of every kind with known parameters, for cuseq and for hmmlearn."""

import numpy as np
from numpy.testing import assert_allclose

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
    from hmmlearn import hmm as hmmlearn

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


def with_holes(x, share=0.25):
    """Some values are missing, and so is all of the second row."""
    x = np.where(np.random.default_rng(0).random(x.shape) < share, np.nan, x)
    x[1] = np.nan
    return x
