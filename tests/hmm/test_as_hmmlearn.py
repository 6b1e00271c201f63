"""From the same parameters, every result is hmmlearn's."""

import inspect

import numpy as np
import pytest
from hmmlearn import hmm as hmmlearn
from numpy.testing import assert_allclose, assert_array_equal

import cuseq.hmm
from tests.hmm.cases import KINDS, MIX, SYMBOLS, assert_same_parameters, pair, rows

LENGTHS = [40, 1, 17, 2, 60]
every_kind = pytest.mark.parametrize("kind", KINDS)


def assert_same_fit(ours, theirs, x, lengths, put=lambda x: x, tolerance=1e-9):
    assert ours.fit(put(x), lengths) is ours
    theirs.fit(x, lengths)
    assert_same_parameters(ours, theirs, tolerance)
    assert_allclose(ours.monitor_.history, theirs.monitor_.history, rtol=1e-11)


@every_kind
def test_a_fit_and_all_that_follows(device, kind):
    (ours, theirs), x = pair(kind, n_iter=3), rows(kind, sum(LENGTHS))
    assert_same_fit(ours, theirs, x, LENGTHS, device.put)
    here = device.put(x)
    for method in ("score", "aic", "bic"):
        assert_allclose(getattr(ours, method)(here, LENGTHS), getattr(theirs, method)(x, LENGTHS), rtol=1e-11)
    assert_allclose(
        device.get(ours.predict_proba(here, LENGTHS)), theirs.predict_proba(x, LENGTHS), atol=1e-10, strict=True
    )
    for algorithm in ("viterbi", "map"):
        (score, states), expected = ours.decode(here, LENGTHS, algorithm), theirs.decode(x, LENGTHS, algorithm)
        assert_allclose(score, expected[0], rtol=1e-10)
        assert_array_equal(device.get(states), expected[1], strict=True)
    assert_allclose(ours.get_stationary_distribution(), theirs.get_stationary_distribution())


@pytest.mark.parametrize(
    "kind", ["GaussianHMM diag", "GaussianHMM full", "GMMHMM full", "CategoricalHMM", "PoissonHMM"]
)
@pytest.mark.parametrize(
    ("states", "features"), [(1, 1), (2, 2), (4, 5), (5, 1), (6, 4), (7, 3), (8, 2), (9, 9), (20, 2)]
)
def test_every_number_of_states_on_every_build(build, kind, states, features):
    sizes, lengths = {"states": states, "features": features}, [255, 1, 1, 600, 257, 3, 1000]
    assert_same_fit(*pair(kind, n_iter=2, **sizes), rows(kind, sum(lengths), **sizes), lengths, tolerance=1e-8)


def priors(kind):
    rng, (name, _, covariance_type) = np.random.default_rng(1), kind.partition(" ")
    chain = {"startprob_prior": [0.5, 2, 3], "transmat_prior": rng.uniform(0.1, 4, (3, 3))}
    chain["startprob_prior"] = np.array(chain["startprob_prior"])
    is_full = covariance_type in ("full", "tied")
    scale = {"covars_prior": 0.2 + np.eye(3) if is_full else 0.7, "covars_weight": 6.5}
    return (
        chain
        | {
            "GaussianHMM": scale | {"means_prior": rng.normal(size=(3, 3)), "means_weight": 2.5},
            "GMMHMM": scale
            | {"means_prior": 0.5, "means_weight": rng.uniform(1, 3, (3, MIX)), "weights_prior": [2, 4]},
            "CategoricalHMM": {"emissionprob_prior": rng.uniform(0.1, 3, (3, SYMBOLS))},
            "PoissonHMM": {"lambdas_prior": 20.0, "lambdas_weight": rng.uniform(1, 9, (3, 3))},
            "MultinomialHMM": {},
        }[name]
    )


@every_kind
def test_priors(host, kind):
    assert_same_fit(*pair(kind, n_iter=3, **priors(kind)), rows(kind, sum(LENGTHS)), LENGTHS)


@every_kind
def test_only_the_named_parameters_change(cpu, kind):
    letters = pair(kind)[0].params
    # hmmlearn's GaussianHMM forgets to count the rows if it updates the covariances alone.
    for params in ("", *(letters.replace("c", "") if "Gaussian" in kind else letters), letters[1:]):
        ours, theirs = pair(kind, n_iter=2, params=params)
        assert_same_fit(ours, theirs, rows(kind, 90), None)


@every_kind
@pytest.mark.parametrize("seed", [3, np.random.RandomState], ids=["integer", "RandomState"])
def test_a_seed_gives_the_same_start_and_so_the_same_fit(cpu, kind, seed):
    name, _, covariance_type = kind.partition(" ")
    settings = {"covariance_type": covariance_type} if covariance_type else {}
    settings |= {"n_mix": 2} if name == "GMMHMM" else {}
    ours, theirs = (
        getattr(library, name)(2, random_state=seed if seed == 3 else seed(3), n_iter=30, tol=0.5, **settings)
        for library in (cuseq.hmm, hmmlearn)
    )
    assert_same_fit(ours, theirs, rows(kind, 300), [100, 200], tolerance=1e-7)
    assert (ours.n_features, ours.monitor_.iter) == (theirs.n_features, theirs.monitor_.iter)


@every_kind
def test_a_seed_draws_the_same_samples(kind):
    ours, theirs = pair(kind)
    for options in ({"random_state": 1}, {"random_state": 2, "currstate": 2}):
        for found, expected in zip(ours.sample(50, **options), theirs.sample(50, **options), strict=True):
            assert_allclose(found, expected, rtol=1e-12, strict=True)


@pytest.mark.parametrize("name", ["CategoricalHMM", "GaussianHMM", "GMMHMM", "MultinomialHMM", "PoissonHMM"])
def test_the_same_arguments_and_methods(name):
    def bare(function):
        return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]

    ours, theirs = getattr(cuseq.hmm, name), getattr(hmmlearn, name)
    assert bare(ours) == [*bare(theirs), ("n_init", inspect.Parameter.KEYWORD_ONLY, 1)]
    for method in (each for each in dir(theirs) if not each.startswith("_") and callable(getattr(theirs, each))):
        assert bare(getattr(ours, method)) == bare(getattr(theirs, method)), method


def test_left_to_right_keeps_its_zeros_whatever_the_prior(device):
    ours, theirs = pair("GaussianHMM diag", n_iter=4, transmat_prior=3.0, startprob_prior=3.0)
    for each in (ours, theirs):
        each.startprob_, each.transmat_ = np.array([1.0, 0, 0]), np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])
    x = ours.sample(150, random_state=0)[0]
    assert_same_fit(ours, theirs, x, None, device.put)
    assert_array_equal(ours.transmat_ == 0, [[0, 0, 1], [1, 0, 0], [1, 1, 0]])


@pytest.mark.parametrize("leak", [0, 1e-300, 1e-180, 1e-120, 1e-30])
@pytest.mark.parametrize("distance", [5.0, 14, 25, 40, 1000])
def test_a_path_that_falls_far_behind_may_yet_win(host, leak, distance):
    """The second state loses the first and the last stretch by far more than a float can hold, and wins in between."""
    ours, theirs = pair("GaussianHMM diag", states=2, features=1)
    for each in (ours, theirs):
        each.transmat_, each.means_, each.covars_ = [[1, leak], [leak, 1]], [[0], [distance]], [[1], [1]]
    x = np.repeat([0, distance, 0], [300, 700, 300])[:, None]
    (score, marginals), expected = ours.score_samples(x), theirs.score_samples(x)
    assert_allclose(score, expected[0], rtol=1e-12)
    assert_allclose(marginals, expected[1], atol=1e-7)
