import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_array_equal

from cuseq import LoD, Ragged
from tests.emulator import nvrtc
from tests.emulator.faults import assert_noticed
from tests.layout.strategies import level_lengths


def check_ids(device, levels):
    lengths = levels[-1]
    x = device.put(Ragged(np.zeros(sum(lengths)), LoD.from_lengths(*levels)))
    positions = np.array([place for length in lengths for place in range(length)], np.int64)
    segments = np.array([number for number, length in enumerate(lengths) for _ in range(length)], np.int64)
    assert_array_equal(device.get(x.position_ids()), positions, strict=True)
    assert_array_equal(device.get(x.segment_ids()), segments, strict=True)
    assert_array_equal(device.get(x.cu_seqlens()), np.cumsum([0, *lengths], dtype=np.int32), strict=True)
    assert x.max_seqlen() == max(lengths, default=0)
    assert Ragged(x.values, x.cu_seqlens()).lengths.tolist() == lengths
    assert Ragged.from_segment_ids(x.values, x.segment_ids(), count=len(lengths)).lengths.tolist() == lengths
    assert Ragged.from_position_ids(x.values, x.position_ids()).lengths.tolist() == [n for n in lengths if n]


@given(levels=level_lengths())
def test_ids_equal_a_loop_and_lead_back(device, levels):
    check_ids(device, levels)


def test_a_long_sequence_among_short_ones(device):
    check_ids(device, [[0, 1, 66000, 0, 0, 2]])


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_one_token_rows_stay_apart(device, dtype):
    x = Ragged.from_position_ids(device.put(np.zeros(3)), device.put(np.array([0, 0, 1], dtype)))
    assert x.lengths.tolist() == [1, 2]


def test_skipped_segments_are_empty():
    assert Ragged.from_segment_ids([5, 6, 7], [1, 1, 3]).lengths.tolist() == [0, 2, 0, 1]
    with pytest.raises(ValueError, match="count must be at least 4"):
        Ragged.from_segment_ids([5, 6, 7], [1, 1, 3], count=3)


@pytest.mark.parametrize(
    ("read", "ids", "error", "message"),
    [
        (Ragged.from_position_ids, [0, 1, 3], ValueError, r"position_ids\[2\] is 3"),
        (Ragged.from_position_ids, [1, 2, 3], ValueError, r"position_ids\[0\] is 1"),
        (Ragged.from_position_ids, [0, 1], ValueError, "one entry for each row"),
        (Ragged.from_segment_ids, [0, 1, 0], ValueError, r"segment_ids\[2\] is 0"),
        (Ragged.from_segment_ids, [-1, 0, 0], ValueError, r"segment_ids\[0\] is -1"),
        (Ragged.from_segment_ids, [0.0, 0.0, 1.0], TypeError, "must hold integers"),
    ],
)
def test_bad_ids_are_named(device, read, ids, error, message):
    with pytest.raises(error, match=message):
        read(device.put(np.zeros(3)), device.put(np.array(ids)))


def test_int32_exports_refuse_to_overflow():
    def of(rows):
        return Ragged(np.broadcast_to(np.int8(0), rows), [0, rows])

    assert of(2**31 - 1).cu_seqlens().tolist() == [0, 2**31 - 1]
    with pytest.raises(ValueError, match="cu_seqlens holds int32, but the offsets reach 2147483648"):
        of(2**31).cu_seqlens()
    with pytest.raises(ValueError, match="large=True"):
        of(2**31).to_arrow()


def test_no_row_crosses_the_bus(emulated):
    x = emulated.put(Ragged(np.zeros(1000), [0, 400, 1000]))
    record = emulated.emulator.start_record()
    positions, _ = x.position_ids(), x.segment_ids()
    assert (record.launches, record.uploads, record.waits) == (["number_rows_each"] * 2, 1, 0)
    Ragged.from_position_ids(x.values, positions)
    assert (record.waits, record.downloaded_bytes) == (2, 4 + 32)  # how many runs, then their starts and ids


@pytest.mark.parametrize("architecture", [nvrtc.OLDEST, nvrtc.NEWEST])
def test_the_kernel_compiles(emulated, architecture):
    emulated.emulator.dry = True
    emulated.put(Ragged(np.zeros(1), [0, 1])).position_ids()
    (needs,) = nvrtc.check_launches(emulated.emulator, architecture).values()
    assert not needs.stack_bytes


def test_a_planted_fault_is_noticed(emulated):
    assert_noticed(emulated.emulator, lambda: check_ids(emulated, [[0, 3, 2]]), "[middle] <= row", "[middle] < row")


def test_position_ids_may_count_from_two(device):
    x = device.put(Ragged.from_lengths(np.zeros(5), [1, 3, 1]))
    assert device.get(x.position_ids(start=2)).tolist() == [2, 2, 3, 4, 2]
    ids = device.put(np.array([2, 2, 3, 4, 2]))
    assert Ragged.from_position_ids(x.values, ids, start=2).lengths.tolist() == [1, 3, 1]
    with pytest.raises(ValueError, match="if they count from 2, pass start=2"):
        Ragged.from_position_ids(x.values, ids)
    with pytest.raises(ValueError, match=r"from 2 in each sequence, but position_ids\[2\] is 1$"):
        Ragged.from_position_ids(np.zeros(3), [2, 3, 1], start=2)


@pytest.mark.parametrize("keys", [np.array([0, 10**5]), np.array([0, 10**8]), np.array([5, 2**63 + 1], np.uint64)])
def test_keys_are_refused_with_advice_that_works(device, keys):
    with pytest.raises(
        ValueError, match=rf"reach {keys[-1]}.*Batch.group_by or np.unique\(segment_ids, return_inverse=True\)\[1\]"
    ):
        Ragged.from_segment_ids(*device.put([np.zeros(2), keys]))
    assert Ragged.from_segment_ids([1, 2], np.unique(keys, return_inverse=True)[1]).lengths.tolist() == [1, 1]


def test_many_empty_sequences_need_a_count_or_as_many_rows():
    with pytest.raises(ValueError, match="pass count=100001"):
        Ragged.from_segment_ids([1, 2], [0, 10**5])
    assert len(Ragged.from_segment_ids([1, 2], [0, 10**5], count=100_001)) == 100_001
    assert len(Ragged.from_segment_ids(np.zeros(20_000), 8 * np.arange(20_000))) == 159_993
