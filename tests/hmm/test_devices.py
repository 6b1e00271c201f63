"""Every device gives NumPy's answers, which the other files compare with hmmlearn and SciPy. This needs neither."""

import logging

import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cuseq._ops.table import forced
from tests.hmm.cases import KINDS, assert_same_parameters, model, rows, with_holes

every_kind = pytest.mark.parametrize("kind", [KINDS[1], KINDS[0], *KINDS[2:]])  # full covariances are the hardest


def answers(fitted, x, lengths):
    score, states = fitted.decode(x, lengths)
    return (fitted.score(x, lengths), score), states, fitted.predict_proba(x, lengths), fitted.filter_proba(x, lengths)


def assert_as_numpy(device, kind, x, lengths, **sizes):
    fitted = model(kind, n_iter=2, **sizes).fit(device.put(x), lengths)
    scores, states, *chances = device.get(answers(fitted, device.put(x), lengths))
    with forced("numpy"):
        assert_same_parameters(fitted, model(kind, n_iter=2, **sizes).fit(x, lengths))
        expected_scores, expected_states, *expected_chances = answers(fitted, x, lengths)
    assert_allclose(scores, expected_scores, rtol=1e-12)
    assert_array_equal(states, expected_states)
    assert_allclose(chances, expected_chances, atol=1e-10)


@pytest.mark.parametrize("has_holes", [True, False], ids=["holes", "whole"])
@every_kind
def test_a_fit_and_its_answers(device, kind, has_holes):
    x = rows(kind, 60)
    assert_as_numpy(device, kind, with_holes(x) if has_holes else x, [25, 0, 35])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["GaussianHMM full", "CategoricalHMM"])
def test_a_series_that_is_summed_in_chunks(gpu, kind, caplog):
    caplog.set_level(logging.DEBUG, "cuseq")
    length = 1100 if gpu.emulator else 20_000
    assert_as_numpy(gpu, kind, with_holes(rows(kind, length + 5)), [5, length])
    assert "crf_chunked" in {getattr(record, "kernel", None) for record in caplog.records}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["GaussianHMM diag", "GMMHMM full"])
def test_more_states_and_features_than_a_warp_has_lanes(gpu, kind):
    sizes = {"states": 33, "features": 2 if gpu.emulator else 33}
    lengths = [30] * (4 if gpu.emulator else 400)
    assert_as_numpy(gpu, kind, rows(kind, sum(lengths), **sizes), lengths, **sizes)
