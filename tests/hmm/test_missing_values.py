"""A NaN is marginalised out, and filtering does not look ahead. Enumeration checks both, on SciPy's densities."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cuseq import hmm
from tests.hmm import cases
from tests.hmm.cases import KINDS, model, rows, with_holes
from tests.hmm.enumeration import by_enumeration

every_kind = pytest.mark.parametrize("kind", [KINDS[1], KINDS[0], *KINDS[2:]])  # full covariances are the hardest


@every_kind
def test_scores_and_states(device, kind):
    given, x = model(kind), with_holes(rows(kind, 9), 0.35)
    here, lengths = device.put(x), [5, 0, 4]
    logs, marginals, paths, best = zip(*(by_enumeration(given, each) for each in (x[:5], x[5:])), strict=True)
    assert_allclose(given.score(here, lengths), sum(logs), rtol=1e-12)
    assert_allclose(device.get(given.predict_proba(here, lengths)), np.vstack(marginals), atol=1e-12)
    score, states = given.decode(here, lengths)
    assert_allclose(score, sum(best), rtol=1e-12)
    assert_array_equal(device.get(states), np.concatenate(paths))
    so_far = [x[first:stop] for first, last in ((0, 5), (5, 9)) for stop in range(first + 1, last + 1)]
    expected = [by_enumeration(given, each)[1][-1] for each in so_far]
    assert_allclose(device.get(given.filter_proba(here, lengths)), expected, atol=1e-12)


@every_kind
def test_a_fit_climbs_to_a_maximum_of_the_observed_likelihood(cpu, kind):
    # These priors add nothing, unlike the defaults.
    settings = {"covars_prior": 0} if "Gaussian" in kind else {"covars_prior": -2.5} if "spherical" in kind else {}
    x = with_holes(rows(kind, 500, states=2), 0.2)
    fitted = model(kind, seed=99, states=2, n_iter=3000, tol=1e-9, **settings).fit(x)
    assert (np.diff(fitted.monitor_.history) > -1e-9).all()
    best, rng = fitted.score(x), np.random.default_rng(0)
    for name, value in cases.parameters(fitted).items():
        step = 1e-3 * value * rng.normal(size=value.shape)
        if "covars" in name and fitted.covariance_type in ("full", "tied"):
            stretch = np.eye(3) + 1e-3 * rng.normal(size=(3, 3))
            step = stretch @ value @ stretch.T - value
        if name == "_covars_" and fitted.covariance_type == "spherical":
            step[:] = step[:, :1]
        for moved in (value + step, value - step):
            other = copy.copy(fitted)
            is_distribution = name in ("startprob_", "transmat_", "weights_", "emissionprob_")
            setattr(other, name, moved / moved.sum(axis=-1, keepdims=True) if is_distribution else moved)
            assert other.score(x) < best + 1e-6, name


def test_one_step_with_full_covariances_is_the_textbooks(host):
    given, x = (
        model("GaussianHMM full", states=1, features=4, n_iter=1, covars_prior=0),
        rows("GaussianHMM full", 40, features=4),
    )
    x, mean, covariance = with_holes(x, 0.4), given.means_[0], given.covars_[0]
    filled, spread = [], np.zeros((4, 4))
    for row in x[~np.isnan(x).all(axis=1)]:
        seen, lost = ~np.isnan(row), np.isnan(row)
        slopes = covariance[np.ix_(lost, seen)] @ np.linalg.inv(covariance[np.ix_(seen, seen)])
        filled.append(row.copy())
        filled[-1][lost] = mean[lost] + slopes @ (row[seen] - mean[seen])
        spread[np.ix_(lost, lost)] += covariance[np.ix_(lost, lost)] - slopes @ covariance[np.ix_(seen, lost)]
    given.fit(x)
    assert_allclose(given.means_[0], np.mean(filled, axis=0))
    assert_allclose(given.covars_[0], np.cov(np.transpose(filled), ddof=0) + spread / len(filled))


@every_kind
def test_rows_of_nan_say_nothing(host, kind):
    x = rows(kind, 50).astype(float)
    nothing = np.full((7, x.shape[1]), np.nan)
    given = model(kind, n_iter=1)
    assert_allclose(given.score(nothing), 0, atol=1e-14)
    assert_allclose(given.filter_proba(nothing)[2], given.startprob_ @ given.transmat_ @ given.transmat_)
    letters = given.params[2:]
    padded, plain = (model(kind, n_iter=2, params=letters).fit(each) for each in (np.vstack([x, nothing]), x))
    cases.assert_same_parameters(padded, plain)


@every_kind
def test_a_fit_starts_from_data_with_holes(cpu, kind):
    x = with_holes(rows(kind, 200))
    if "HMM " in kind or "Poisson" in kind:
        x[:, 2] = np.nan
    fitted = model(kind, init_params="stmcwel", random_state=0).fit(x)
    assert all(np.isfinite(value).all() for value in cases.parameters(fitted).values())
    assert fitted.monitor_.history[-1] > fitted.monitor_.history[0]


def test_some_counts_can_be_missing_only_from_a_known_total():
    x = np.array([[1, 2, 3], [2, 2, 2], [np.nan, 1, 1]])
    assert hmm.MultinomialHMM().fit(x).n_trials == 6
    with pytest.raises(ValueError, match="n_trials must say"):
        hmm.MultinomialHMM().fit(np.vstack([x, [1, 1, 1]]))
    with pytest.raises(ValueError, match="row 3 of X sums to more than n_trials"):
        hmm.MultinomialHMM().fit(np.vstack([x, [np.nan, 5, 5]]))
