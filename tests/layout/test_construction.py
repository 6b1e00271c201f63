import numpy as np
import pytest
from hypothesis import given

from cuseq import LoD, Ragged
from tests.layout.strategies import as_lists, lengths_of, level_lengths, row_numbers


def test_values_are_not_copied(device):
    values = device.put(np.arange(6.0).reshape(3, 2))
    x = Ragged(values, [0, 1, 3])
    assert x.values is values
    assert (len(x), x.ndim, x.dtype, x.device, x.lengths.tolist()) == (2, 3, np.float64, device.name, [1, 2])
    assert all(device.xp.may_share_memory(sequence, values) for sequence in x.to_list())
    assert x.with_values(values[:, 0]).lod is x.lod


@pytest.mark.parametrize("offsets", [[0, 2], [0, 4], [0, 3, 2], [0, -1, 3]])
def test_offsets_must_cover_the_rows(device, offsets):
    with pytest.raises(ValueError, match=r"has 3 rows|must not decrease"):
        Ragged(device.put(np.arange(3)), offsets)


@pytest.mark.parametrize(
    ("sequences", "levels", "shape"),
    [
        ([[1, 2], [], [3]], [[2, 0, 1]], (3,)),
        ([[1, 2], [3, 4]], [[2, 2]], (4,)),
        ([[[1, 2], [3, 4]], [], [[5, 6]]], [[2, 0, 1], [2, 2, 2]], (6,)),
        ([[[1, 2], [3]], [], [[]]], [[2, 0, 1], [2, 1, 0]], (3,)),
        ([["a", "bc"], []], [[2, 0]], (2,)),
        ([[], []], [[0, 0]], (0,)),
        ([], [[]], (0,)),
    ],
)
def test_from_list(sequences, levels, shape):
    x = Ragged.from_list(sequences)
    assert (lengths_of(x.lod), x.values.shape, as_lists(x)) == (levels, shape, sequences)


def test_empty_lists_do_not_choose_the_dtype():
    assert Ragged.from_list([[], [1]]).dtype == np.int64
    assert Ragged.from_list([[], []], dtype=np.int16).dtype == np.int16
    assert Ragged.from_list([np.zeros((0, 4), np.float32)]).values.shape == (0, 4)


def test_a_dtype_is_applied_before_anything_is_lost():
    assert Ragged.from_list([[2**63 + 1], [1]], dtype=np.uint64).values.tolist() == [2**63 + 1, 1]
    with pytest.raises(OverflowError, match="300"):
        Ragged.from_list([[300]], dtype=np.uint8)


def test_an_array_is_always_a_sequence():
    x = Ragged(np.arange(6), LoD([0, 2, 3], [0, 2, 4, 6]))
    assert Ragged.from_list(x.to_list()).lod == x.lod


def test_from_a_generator_of_arrays(device):
    x = Ragged.from_list((device.put(np.full((n, 2), n)) for n in (2, 0, 1)), dtype=np.float32)
    assert (x.dtype, as_lists(device.get(x))) == (np.float32, [[[2, 2], [2, 2]], [], [[1, 1]]])


@given(level_lengths())
def test_to_list_nests_as_the_levels_do(levels):
    def plain(entry):
        return entry.tolist() if isinstance(entry, np.ndarray) else list(map(plain, entry))

    assert plain(Ragged(np.arange(sum(levels[-1])), LoD.from_lengths(*levels)).to_list()) == row_numbers(levels)


def test_bad_lists_are_named(gpu):
    with pytest.raises(TypeError, match="sequence 0 is a single value"):
        Ragged.from_list([1, 2])
    with pytest.raises(ValueError, match=r"sequence 1 has rows of shape \(3,\)"):
        Ragged.from_list([np.zeros((1, 2)), np.zeros((1, 3))])
    with pytest.raises(ValueError, match="sequence 0 is on cpu, but sequence 1 is on"):
        Ragged.from_list([np.zeros(1), gpu.put(np.zeros(1))])


@pytest.mark.parametrize("convert", [bool, np.asarray])
def test_a_ragged_is_never_taken_for_a_plain_array(convert):
    with pytest.raises(TypeError, match="Ragged"):
        convert(Ragged.from_list([[1], [2]]))
