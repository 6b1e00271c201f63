import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cuseq
from tests.crf.reference import best_paths, case, path_score


def assert_ranks(device, c, n):
    """Against every path there is. Scores are whole numbers or far apart, and ties go by the last tag first."""
    scores, paths = c.call(device, cuseq.viterbi_nbest, n)
    assert (scores.shape, paths.values.shape, paths.dtype) == ((len(c.tags), n), (len(c.tags.values), n), np.int32)
    for e, our_scores, ours in zip(c.emissions.to_list(), scores, paths.to_list(), strict=True):
        every = itertools.product(range(len(c.start)), repeat=len(e))
        ranked = sorted((-path_score(e, *c[1:4], path) if len(e) else 0, path[::-1]) for path in every)
        ranked = [(-cost, path[::-1]) for cost, path in ranked if cost < np.inf]
        ranked = (ranked + [(-np.inf, (-1,) * len(e))] * n)[:n]
        assert_allclose(our_scores, [score for score, _ in ranked], atol=1e-5)
        assert list(map(tuple, ours.T.tolist())) == [path for _, path in ranked]


@pytest.mark.parametrize("options", [{}, {"ties": True}, {"forbidden": 0.8}, {"dtype": np.float64}])
@pytest.mark.parametrize(("tags", "lengths", "n"), [(3, [4, 0, 1, 5], 7), (1, [2], 2), (35, [2, 1], 3), (4, [4], 70)])
def test_equals_a_ranking_of_every_path(device, options, tags, lengths, n):
    assert_ranks(device, case(tags, lengths, **options), n)


@pytest.mark.parametrize("lengths", [[], [0, 0], [2], [1, 2] * 70])
def test_fewer_paths_than_asked(device, lengths):
    assert_ranks(device, case(2, lengths), 5)


@pytest.mark.parametrize("n", [1, 2])
def test_the_first_is_viterbi_bit_for_bit(device, n):
    c = case(2, [2060, 3], scale=100)
    (scores, paths), expected = c.call(device, cuseq.viterbi_nbest, n), best_paths(c)
    assert_array_equal(scores[:, 0], expected[0])
    assert_array_equal(paths.values[:, 0], expected[1])


def test_a_nan_spoils_its_own_sequence_alone(device):
    c = case(3, [3, 2])
    clean = c.call(device, cuseq.viterbi_nbest, 2)
    c.emissions.values[1, 2], clean[0][0], clean[1].values[:3] = np.nan, np.nan, -1
    scores, paths = c.call(device, cuseq.viterbi_nbest, 2)
    assert_array_equal(scores, clean[0])
    assert_array_equal(paths.values, clean[1].values)
    c.transitions[2, 1] = np.nan
    assert np.isnan(c.call(device, cuseq.viterbi_nbest, 2)[0]).all()


def test_padded_paths(device):
    emissions = device.put(np.array([[[1, 0], [np.nan, np.nan]]], np.float32))
    scores, paths = device.get(cuseq.viterbi_nbest(emissions, device.put(np.zeros((2, 2), np.float32)), 2, lengths=[1]))
    assert (scores.tolist(), paths.tolist()) == ([[1, 0]], [[[0, 1], [-1, -1]]])


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (4097, ValueError), (2.0, TypeError)])
def test_a_bad_count_is_named(numpy, n, error):
    with pytest.raises(error, match="n must be"):
        case(3).call(numpy, cuseq.viterbi_nbest, n)
