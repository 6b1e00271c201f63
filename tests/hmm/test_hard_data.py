"""States that starve, covariances that collapse, data far from zero, and sequences that cannot be."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cuseq import hmm
from tests.hmm.cases import KINDS, TYPES, model, pair, parameters, rows

NORMAL_KINDS = KINDS[:8]
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def assert_sound(fitted, x):
    assert all(np.isfinite(value).all() for value in parameters(fitted).values())
    covars = fitted.covars_
    is_matrix = isinstance(fitted, hmm.GaussianHMM) or fitted.covariance_type in ("full", "tied")
    assert (np.linalg.eigvalsh(covars) if is_matrix else covars).min() > 0
    assert np.isfinite(fitted.score(x))
    assert_allclose(fitted.predict_proba(x).sum(axis=1), 1)


@pytest.mark.parametrize("kind", KINDS)
def test_a_state_that_is_never_visited_keeps_its_parameters(host, kind):
    given = model(kind, n_iter=3)
    given.startprob_, given.transmat_ = (
        np.array([0.5, 0.5, 0]),
        np.array([[0.5, 0.5, 0], [0.4, 0.6, 0], [0.2, 0.3, 0.5]]),
    )
    before = {name: value.copy() for name, value in parameters(given).items()}
    for name, value in parameters(given.fit(rows(kind, 80))).items():
        if kind != "GaussianHMM tied" or name != "_covars_":
            assert_array_equal(*np.broadcast_arrays(value[2], before[name][2]), name)
        assert not np.array_equal(value[0], before[name][0])


def test_a_state_that_is_never_left_keeps_its_transitions(device):
    given = model("CategoricalHMM", states=2)
    given.startprob_, given.transmat_ = [1, 0], [[0, 1], [0.25, 0.75]]
    assert given.fit(device.put(np.array([[0], [1], [0], [2]])), [2, 2]).transmat_.tolist() == [[0, 1], [0.25, 0.75]]


@pytest.mark.parametrize("kind", NORMAL_KINDS)
@pytest.mark.parametrize("distance", [8, 15, 25, 1e6])
def test_a_state_far_from_all_rows_starves_without_nan(host, kind, distance):
    given, x = model(kind, n_iter=8), rows(kind, 100)
    given.means_[1] += distance
    assert_sound(given.fit(x), x)


def degenerate(name):
    x = np.random.default_rng(0).normal(size=(120, 3))
    if name == "a constant feature":
        x[:, 1] = 7
    elif name == "a copied feature":
        x[:, 2] = x[:, 0]
    elif name == "a feature that is a sum":
        x[:, 1] = 1e4 * (x[:, 0] + x[:, 2])
    elif name == "many zeros":
        x[::2] = 0
    elif name == "two distinct rows":
        x = x[np.arange(120) // 10 % 2]
    elif name == "an outlier":
        x[50] = 1e5
    return x[:4] if name == "four rows" else x


DEGENERATE = ["a constant feature", "a copied feature", "a feature that is a sum", "many zeros", "two distinct rows"]


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("kind", NORMAL_KINDS)
@pytest.mark.parametrize("name", [*DEGENERATE, "an outlier", "four rows"])
def test_a_covariance_never_becomes_singular(cpu, kind, name):
    x = degenerate(name)
    for seed in range(2):
        settings = {"covars_prior": 0} if "Gaussian" in kind and seed else {}
        fitted = model(kind, init_params="stmcw", random_state=seed, n_iter=40, **settings).fit(x)
        assert_sound(fitted, x)


@pytest.mark.parametrize(
    ("kind", "count", "features"), [("GMMHMM", 300, 13), ("GMMHMM", 100, 8), ("GaussianHMM", 120, 39)]
)
def test_components_with_fewer_rows_than_features(cpu, kind, count, features):
    for seed in range(12):
        x = np.random.RandomState(seed).randn(count, features)
        settings = {"n_mix": 4} if kind == "GMMHMM" else {}
        fitted = getattr(hmm, kind)(5, covariance_type="full", random_state=seed, **settings).fit(x)
        assert_sound(fitted, x)
        fitted.covars_ = fitted.covars_


@pytest.mark.parametrize("kind", ["GaussianHMM full", "GMMHMM full"])
def test_features_may_have_very_different_units(device, kind):
    units, x = np.array([1e-4, 1, 1e7]), rows(kind, 100)
    plain, scaled = (model(kind, n_iter=3, covars_prior=0) for _ in range(2))
    scaled.means_, scaled.covars_ = scaled.means_ * units, scaled.covars_ * np.outer(units, units)
    score = scaled.fit(device.put(x * units)).score(device.put(x * units))
    assert_allclose(score, plain.fit(x).score(x) - 100 * np.log(units).sum(), rtol=1e-11)


def test_a_state_with_hardly_any_weight_revives_as_in_hmmlearn(host):
    ours, theirs = pair("GaussianHMM diag", states=2, features=1, n_iter=3)
    x = np.random.default_rng(0).normal(size=(100, 1))
    for each in (ours, theirs):
        each.means_, each.covars_ = [[0], [x.max() + 34]], [[1], [1]]
    assert_allclose(ours.fit(x).means_, theirs.fit(x).means_, rtol=1e-7)


def test_a_copied_feature_does_not_stop_the_others_from_being_fitted(device):
    x = degenerate("a copied feature") * [3, 0.1, 3]
    fitted = model("GaussianHMM full", states=1, n_iter=3, covars_prior=0).fit(device.put(x))
    assert_allclose(fitted.covars_[0, :2], np.cov(x.T, ddof=0)[:2], rtol=1e-9)
    assert (np.diff(fitted.monitor_.history) > -1e-9).all()


@pytest.mark.parametrize("kind", NORMAL_KINDS)
def test_no_digits_are_lost_far_from_zero(device, kind):
    offset = 2.0**30
    x = np.round(rows(kind, 100) * 1024) / 1024
    near, far = model(kind, n_iter=4), model(kind, n_iter=4)
    far.means_ = far.means_ + offset
    near.fit(x), far.fit(device.put(x + offset))
    assert_allclose(far.covars_, near.covars_, atol=1e-5)
    assert_allclose(far.means_ - offset, near.means_, atol=1e-5)


@pytest.mark.parametrize("covariance_type", TYPES)
def test_states_that_are_very_far_apart_keep_their_small_variances(cpu, covariance_type):
    noise = np.random.default_rng(0).normal(size=(400, 2))
    x = noise + np.repeat([[0, 0], [1e9, -1e8]], 200, axis=0)
    fitted = hmm.GaussianHMM(2, covariance_type, n_iter=60, tol=-np.inf, random_state=1, n_init=2).fit(x)
    assert_allclose(fitted.covars_, [np.eye(2)] * 2, atol=0.25)


def test_covariances_can_be_fitted_about_fixed_means(host):
    given, x = model("GaussianHMM diag", states=1, params="c", covars_prior=0), rows("GaussianHMM diag", 50)
    assert_allclose(np.diag(given.fit(x).covars_[0]), np.square(x - given.means_).mean(axis=0))


def test_spherical_covariances_keep_their_shape_in_a_fit():
    assert model("GaussianHMM spherical", features=2).fit(rows("GaussianHMM diag", 50, features=2)).covars_.shape == (
        3,
        2,
        2,
    )


def test_large_counts_and_rates_of_zero(device):
    from scipy import stats

    given, x = model("PoissonHMM", states=1), np.array([[0, 255, 256], [0, 10**6, 257], [0, 3, 4000]])
    given.lambdas_ = np.array([[0, 9e5, 300]])
    assert_allclose(given.score(device.put(x)), stats.poisson.logpmf(x, given.lambdas_).sum(), rtol=1e-13)
    assert given.score(device.put(x + 1)) == -np.inf
    assert hmm.PoissonHMM(2, random_state=0).fit(device.put(0 * x)).lambdas_.max() == 0


def test_an_impossible_sequence(device):
    given = model("CategoricalHMM", states=2)
    given.emissionprob_ = before = np.array([[0.5, 0.5, 0, 0, 0], [0.1, 0.2, 0.7, 0, 0]])
    x, lengths = device.put(np.array([[0], [2], [1], [0], [4], [1], [2]])), [2, 0, 4, 1]
    assert given.score(x, lengths) == given.score_samples(x, lengths)[0] == given.decode(x, lengths)[0] == -np.inf
    assert_allclose(device.get(given.predict_proba(x, lengths)).sum(axis=1), [1, 1, 0, 0, 0, 0, 1])
    assert_allclose(device.get(given.filter_proba(x, lengths)).sum(axis=1), [1, 1, 1, 1, 0, 0, 1])
    for algorithm in ("viterbi", "map"):
        assert device.get(given.decode(x, lengths, algorithm)[1])[1:].tolist() == [1, -1, -1, -1, -1, 1]
    with pytest.raises(ValueError, match="sequence 2 of X is impossible"):
        given.fit(x, lengths)
    assert_array_equal(given.emissionprob_, before)


def test_the_stationary_distribution_of_a_cycle_and_of_two_islands():
    given = hmm.GaussianHMM(4)
    given.transmat_ = np.roll(np.eye(4), 1, axis=1)
    assert_allclose(given.get_stationary_distribution(), [0.25] * 4)
    given.transmat_ = np.array([[1, 0, 0, 0], [0.5, 0, 0.5, 0], [0, 0, 0.9, 0.1], [0, 0, 0.3, 0.7]])
    shares = given.get_stationary_distribution()
    assert_allclose(shares @ given.transmat_, shares, atol=1e-12)
    assert_allclose(shares.sum(), 1)
