import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cuseq
from cuseq import Ragged


def checked_fill(lengths, capacity, most=None):
    lengths = np.array(lengths, np.int64)
    packs = cuseq.pack(lengths, capacity, max_sequences=most)
    assert np.array_equal(np.sort(packs.values), np.arange(len(lengths)))
    assert packs.lengths.min(initial=1) >= 1
    assert packs.lengths.max(initial=0) <= (most or len(lengths))
    assert np.diff(np.append(0, lengths[packs.values].cumsum())[packs.offsets]).max(initial=0) <= capacity
    return lengths.sum() / max(len(packs), 1) / capacity


@settings(max_examples=300)
@given(st.data(), st.integers(1, 40), st.none() | st.integers(1, 7))
def test_no_worse_than_first_fit_decreasing(data, capacity, most):
    counts = data.draw(st.dictionaries(st.integers(0, capacity), st.integers(1, 30), max_size=12))
    lengths = [length for length, count in counts.items() for _ in range(count)]
    packs = []
    for length in sorted(lengths, reverse=True):
        fitting = (pack for pack in packs if sum(pack) + length <= capacity and len(pack) != most)
        if (pack := next(fitting, None)) is None:
            packs.append(pack := [])
        pack.append(length)
    assert checked_fill(lengths, capacity, most) >= sum(lengths) / max(len(packs), 1) / capacity


@pytest.mark.parametrize(
    ("capacity", "most", "goal"), [(512, None, 0.999), (512, 3, 0.997), (512, 8, 0.998), (8192, None, 0.9999)]
)
def test_fill_on_wikipedia(wikipedia, capacity, most, goal):
    assert checked_fill(wikipedia(1_000_000), capacity, most) > goal


def test_a_large_capacity_and_many_distinct_lengths():
    lengths = np.random.default_rng(0).lognormal(8, 1.5, 100_000).clip(1, 131_072).astype(int)
    assert checked_fill(lengths, 131_072) > 0.999


@pytest.mark.slow
def test_ten_million_sequences(wikipedia):
    assert checked_fill(wikipedia(10_000_000), 512) > 0.999


def test_the_token_cap_holds(device):
    assert len(cuseq.pack(device.put(np.full(8, 7, np.uint8)), 8)) == 8


def test_a_long_sequence_is_an_error_whose_advice_works():
    x = Ragged.from_lengths(np.arange(12), [3, 9])
    with pytest.raises(ValueError, match=r"sequence 1 has length 9.*x\[:, :4\].*x.lod.windows\(4\)"):
        cuseq.pack(x.lengths, 4)
    assert len(cuseq.pack(x[:, :4].lengths, 4)) == 2
    assert len(cuseq.pack(Ragged(x.values, x.lod.windows(4).offsets).lengths, 4)) == 3


def test_filled_packs(device):
    x = device.put(Ragged.from_list([[1, 2], [3, 4, 5], [], [6], [7]], dtype=np.int16))
    rows = cuseq.fill_packs(x, Ragged.from_lengths(np.array([1, 3, 4, 2, 0]), [2, 0, 3]), 4, fill=-1)
    assert device.get(rows.values).tolist() == [[3, 4, 5, 6], [-1, -1, -1, -1], [7, 1, 2, -1]]
    assert device.get(rows.position_ids).tolist() == [[0, 1, 2, 0], [0, 1, 2, 3], [0, 0, 1, 0]]
    assert device.get(rows.sequence_numbers).tolist() == [[1, 1, 1, 3], [-1, -1, -1, -1], [4, 0, 0, -1]]
    assert device.get(rows.cu_seqlens).tolist() == [0, 3, 4, 8, 9, 9, 11, 12]
    assert (rows.values.dtype, rows.cu_seqlens.dtype, rows.max_seqlen) == (np.int16, np.int32, 4)


@pytest.mark.parametrize("lengths", [[], [0, 0], [5, 1, 0, 3, 4, 2]])
def test_filling_drops_no_row(device, lengths):
    x = Ragged.from_lengths(np.arange(2.0 * sum(lengths)).reshape(-1, 2), lengths)
    rows = cuseq.fill_packs(device.put(x), cuseq.pack(lengths, 6), 6)
    values, numbers = device.get((rows.values, rows.sequence_numbers))
    assert values.shape == (*numbers.shape, 2)
    assert [values[numbers == n].tolist() for n in range(len(x))] == [s.tolist() for s in x.to_list()]


def test_filling_does_not_wait(emulated):
    x = emulated.put(Ragged.from_lengths(np.arange(6), [1, 2, 3]))
    record = emulated.emulator.start_record()
    cuseq.fill_packs(x, cuseq.pack(x.lengths, 4), 4)
    assert record.waits == 0


def test_bad_packs_are_named():
    x = Ragged.from_lengths(np.arange(6), [1, 2, 3])
    with pytest.raises(ValueError, match="pack 0 has 6 tokens, more than the capacity 5"):
        cuseq.fill_packs(x, cuseq.pack(x.lengths, 6), 5)
    with pytest.raises(IndexError, match="is 3"):
        cuseq.fill_packs(x, cuseq.pack([1] * 4, 6), 6)
    with pytest.raises(ValueError, match="int32"):
        cuseq.fill_packs(x, cuseq.pack(x.lengths, 6), 2**31)
    with pytest.raises(TypeError, match="x is not a Ragged, so it needs lengths="):
        cuseq.fill_packs(x.values, x, 6)
    with pytest.raises(TypeError, match="x must be a Ragged with one level"):
        cuseq.fill_packs(Ragged.from_list([[[1], [2]]]), x, 6)
    with pytest.raises(ValueError, match="max_sequences must be at least 1"):
        cuseq.pack([1], 6, max_sequences=0)
