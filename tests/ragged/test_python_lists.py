"""`tolist`, `size`, `ravel` and the `levels` of `from_list`."""

import numpy as np
import pytest
from hypothesis import given

import cuseq
from cuseq import Ragged
from tests.ragged.lists import batches, listed, numbered, strided


@given(x=batches())
def test_tolist_size_and_ravel(device, x):
    placed = strided(device, x)
    assert placed.tolist() == listed(x)
    assert placed.size == x.values.size
    assert device.get(placed.ravel()).tolist() == list(range(1, x.values.size + 1))


def test_tolist_gives_pythons_own_values():
    assert repr(Ragged.from_list([[[1, 2]], [], [[3, 4], [5, 6]]]).tolist()) == "[[[1, 2]], [], [[3, 4], [5, 6]]]"
    assert repr(Ragged.from_list([["a"], ["b", "c"]]).tolist()) == "[['a'], ['b', 'c']]"


def test_ravel_is_a_view():
    x = numbered([2, 1], features=(3,))
    assert np.shares_memory(x.ravel(), x.values)


@given(batches())
def test_levels_bring_any_batch_back_from_its_lists(x):
    for lists in (x.tolist(), x.to_list()):
        back = Ragged.from_list(lists, levels=len(x.lod.levels))
        assert back.lod == x.lod
        assert back.tolist() == x.tolist()


@pytest.mark.parametrize("form", [list, tuple])
@pytest.mark.parametrize("last", [[5, 6], [5, 6, 7], []])
def test_lists_are_levels_whatever_their_lengths(form, last):
    x = Ragged.from_list([[form([1, 2]), form([3, 4])], [form(last)]])
    assert (x.lod, x.values.ndim) == (cuseq.LoD.from_lengths([2, 1], [2, 2, len(last)]), 1)


@pytest.mark.parametrize(
    "model",
    [
        lambda x: cuseq.viterbi(x, np.zeros((2, 2)))[1],
        lambda x: cuseq.gru(x, np.zeros((3, 2)), np.zeros((3, 1)))[0],
        lambda x: cuseq.ctc_align(x, [[1], [1]])[1],
        lambda x: x @ np.ones(2),
        lambda x: cuseq.paddle.sequence_conv(x, np.ones((2, 1))),
        lambda x: cuseq.paddle.sequence_reshape(x, 2),
    ],
)
def test_a_model_that_gets_no_features_names_levels(model):
    lists = [[[1.0, 2.0], [3.0, 4.0]], [[5.0, 6.0]]]
    with pytest.raises(ValueError, match=r"pass levels=1 to Ragged\.from_list"):
        model(Ragged.from_list(lists))
    assert model(Ragged.from_list(lists, levels=1)).lengths.tolist() == [2, 1]


def test_paddles_lengths_say_how_many_levels_there_are():
    lists = [[[1, 2], [3, 4]], [[5, 6]]]
    assert cuseq.paddle.create_lod_tensor(lists, [[2, 1]]).values.shape == (3, 2, 1)
    assert cuseq.paddle.create_lod_tensor(lists, [[2, 1], [2, 2, 2]]).values.shape == (6, 1)


@pytest.mark.parametrize("form", [list, np.array])
def test_levels_decide_what_is_a_feature(form):
    lists = [form([[1, 2], [3, 4]]), form([[5, 6]])]
    assert Ragged.from_list(lists, levels=1).values.shape == (3, 2)
    nested = Ragged.from_list(lists, levels=2)
    assert [level.tolist() for level in nested.lod.levels] == [[0, 2, 3], [0, 2, 4, 6]]
    assert nested.values.tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("levels", [1, 2])
def test_levels_of_arrays_stay_on_their_device(device, levels):
    a, b, c = (device.put(np.array(row)) for row in ([1, 2], [3, 4], [5, 6]))
    x = Ragged.from_list([[a, b], [], [c]], levels=levels)
    assert (x.device, len(x.lod.levels)) == (device.name, levels)
    assert x.tolist() == [[[1, 2], [3, 4]], [], [[5, 6]]]


@pytest.mark.parametrize(
    ("lists", "levels", "error", "message"),
    [
        ([[1]], 0, ValueError, "levels must be at least 1"),
        ([[1]], 1.0, TypeError, "levels must be an integer"),
        ([], 10**9, ValueError, "levels must be at most 1000"),
        ([[[1], 2]], 2, ValueError, "levels is 2, but sequence 1 of level 1 is a single value"),
        ([["ab", "c"]], 2, ValueError, "sequence 0 of level 1 is a single value"),
        ([[[1]], [[2], [3, 4]]], 1, ValueError, "levels is 1, but sequence 1 has rows of different lengths"),
        ([[[1]], [[2, 3]]], 1, ValueError, r"sequence 1 has rows of shape \(2,\), but sequence 0 of \(1,\)"),
    ],
)
def test_bad_levels(lists, levels, error, message):
    with pytest.raises(error, match=message):
        Ragged.from_list(lists, levels=levels)
