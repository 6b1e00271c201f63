import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cuseq


def excess(costs, parts):
    """How far the busiest part is over the mean."""
    loads = [costs[part].sum() for part in parts.to_list()]
    return max(loads) / np.mean(loads) - 1


@settings(max_examples=300)
@given(st.lists(st.integers(0, 9) | st.integers(0, 5000) | st.integers(0, 2**62), max_size=60), st.integers(1, 12))
def test_every_sequence_is_dealt_once_and_counts_differ_by_one_at_most(lengths, parts):
    dealt = cuseq.balance(lengths, parts)
    assert (len(dealt), dealt.dtype) == (parts, np.int64)
    assert sorted(dealt.values.tolist()) == list(range(len(lengths)))
    assert np.ptp(dealt.lengths) <= 1
    assert all(part.tolist() == sorted(part) for part in dealt.to_list())


@pytest.mark.parametrize(
    ("parts", "each", "draws", "goal"), [(8, 56, 100, 0.0005), (64, 48, 50, 0.0005), (8, 3, 1000, 0.09)]
)
def test_the_busiest_rank_on_wikipedia(wikipedia, parts, each, draws, goal):
    samples = wikipedia((draws, parts * each))
    assert np.mean([excess(lengths, cuseq.balance(lengths, parts)) for lengths in samples]) < goal


@pytest.mark.parametrize("count", [441, 447, 448])
def test_uneven_counts_are_levelled_too(count):
    lengths = np.random.default_rng(count).integers(1, 513, count)
    assert excess(lengths, cuseq.balance(lengths, 8)) < 0.0005


def test_a_giant_gets_the_smallest_company():
    lengths = np.append(np.arange(1, 400), 10**6)
    assert [*range(99), 399] in [part.tolist() for part in cuseq.balance(lengths, 4).to_list()]


@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_a_cost_is_levelled_in_place_of_the_tokens(scale):
    lengths = np.random.default_rng(0).integers(1, 4096, 256)
    cost = lengths**2 * scale
    assert excess(cost, cuseq.balance(lengths, 8, cost=cost)) < 0.0005


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_lengths_on_the_device_and_strided(device, dtype):
    lengths = device.put(np.array([200, 0, 250, 0, 100, 0, 150, 0], dtype))[::2]
    assert sorted(part.tolist() for part in cuseq.balance(lengths, 2).to_list()) == [[0, 3], [1, 2]]


@pytest.mark.parametrize(
    ("lengths", "parts", "cost", "error", "message"),
    [
        ([1, -2], 2, None, ValueError, "sequence 1 has length -2"),
        ([1.5], 2, None, TypeError, "must hold integers"),
        ([1], 0, None, ValueError, "parts must be at least 1"),
        ([1, 2], 2, [1], ValueError, r"shape \(2,\)"),
        ([1, 2], 2, [1, np.nan], ValueError, "sequence 1 costs nan"),
        ([1, 2], 2, [-1, 1], ValueError, "sequence 0 costs -1"),
        ([1, 2], 2, np.square, TypeError, "one number for each sequence"),
    ],
)
def test_bad_input_is_named(lengths, parts, cost, error, message):
    with pytest.raises(error, match=message):
        cuseq.balance(lengths, parts, cost=cost)
