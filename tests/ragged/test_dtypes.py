"""No dtype that nobody chose, and no byte order, changes a value."""

import pickle

import numpy as np
import pytest

import cuseq
from cuseq import Batch, Ragged
from tests.layout.strategies import as_lists

ODD = 2**53 + 1  # float64 rounds it

EMPTY = {
    "from_list": lambda: Ragged.from_list([[]]),
    "from_lengths": lambda: Ragged.from_lengths([], [0]),
    "from_padded": lambda: Ragged.from_padded([[]], [0]),
    "from_padded with a mask": lambda: Ragged.from_padded([[]], mask=[[]]),
    "from_segment_ids": lambda: Ragged.from_segment_ids([], [], count=1),
    "from_arrow": lambda: Ragged.from_arrow(pytest.importorskip("pyarrow").array([[]])),
    "from_awkward": lambda: Ragged.from_awkward(pytest.importorskip("awkward").Array([[]])),
    "a field": lambda: Batch({"ids": []}, [0, 0])["ids"],
}
STEPS = {
    "slice": lambda x: x[:1],
    "select": lambda x: x[[0]][:, ::-1],
    "copy": lambda x: x.copy(),
    "arithmetic": lambda x: x + 1,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "join": lambda x: np.concatenate([x, x], axis=1),
    "lists": lambda x: Ragged.from_list(x.to_list()),
    "batch": lambda x: pickle.loads(pickle.dumps(Batch.concat([Batch({"x": x})] * 2)[[1]]))["x"],
    "batch copy": lambda x: Batch({"x": x}).to_device("cpu", out=Batch({}))["x"],
}


@pytest.mark.parametrize("make", EMPTY.values(), ids=EMPTY)
def test_an_empty_list_takes_no_part_in_promotion(device, make):
    ids, empty = Ragged.from_list([[ODD]]).to_device(device.name), make().to_device(device.name)
    for parts, axis, expected in [
        ([ids, empty], 0, [[ODD], []]),
        ([empty, ids], 0, [[], [ODD]]),
        ([empty, ids, [[]]], 1, [[ODD]]),
    ]:
        joined = device.get(np.concatenate(parts, axis=axis))
        assert (joined.dtype, as_lists(joined)) == (np.int64, expected)


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_it_stays_without_a_dtype_until_it_gets_one(step):
    assert as_lists(np.concatenate([Ragged.from_list([[ODD]]), step(Ragged.from_list([[]]))])) == [[ODD], []]


@pytest.mark.parametrize("rows", [np.ones((1, 2), np.float32), np.array(["a"]), np.array([True])])
def test_it_takes_any_dtype_and_features(rows):
    joined = np.concatenate([Ragged.from_list([]), Ragged.from_list([rows])])
    np.testing.assert_array_equal(joined.values, rows, strict=True)


def test_equal_arrays_promote_alike_however_they_were_made():
    ids, empty = Ragged.from_list([[ODD]]), Ragged.from_list([[]])
    for equal in (
        Ragged.from_list([[]], dtype=float),
        Ragged.from_list([np.zeros(0)]),
        empty.astype(float, copy=False),
        Ragged.from_list([[0.5]])[:, :0],
        np.concatenate([empty], dtype=float),
    ):
        assert np.concatenate([ids, equal]).dtype == np.int64


@pytest.mark.parametrize("dtype", [None, "float32"])
def test_empty_float64_sequences_keep_their_features(dtype):
    x = Ragged.from_list([[], np.empty((0, 3)), np.empty(0)], dtype=dtype)
    assert (x.values.shape, x.dtype, (x @ np.ones((3, 2))).values.shape) == ((0, 3), np.dtype(dtype), (0, 2))


@pytest.mark.parametrize("order", [1, -1])
def test_an_empty_list_adopts_the_features_of_empty_float64_sequences(order):
    parts = [Ragged.from_lengths(np.ones((2, 3)), [2, 0])[1:], Ragged.from_list([[]])][::order]
    assert np.concatenate(parts).values.shape == (0, 3)
    assert Batch.concat([Batch({"x": part}) for part in parts])["x"].values.shape == (0, 3)


def test_an_empty_operand_of_another_dtype_does_take_part():
    assert (
        np.concatenate([Ragged.from_list([[1]], dtype="int8"), Ragged.from_list([[]], dtype="int32")]).dtype == "int32"
    )


def test_an_empty_list_works_as_positions_rows_and_a_field(device):
    x, none = device.put(Ragged.from_list([[1], [2, 3]])), Ragged.from_list([[], []]).to_device(device.name)
    assert as_lists(device.get(x[none])) == as_lists(device.get(np.take_along_axis(x, none, 1))) == [[], []]
    assert cuseq.scatter_rows([], [], out=np.ones((1, 2), np.int8)).tolist() == [[1, 1]]
    assert Batch.concat([Batch({"ids": []}), Batch({"ids": np.zeros(0, np.int8)})])["ids"].dtype == np.int8


@pytest.mark.parametrize("numbers", [[ODD, 2**63 + 1], [np.uint64(ODD), -1]], ids=["hashes", "scalars"])
def test_a_list_of_integers_stays_integers(numbers):
    expected = list(map(int, numbers))
    assert Ragged.from_list([numbers[:1], numbers[1:]]).values.tolist() == expected
    assert Batch({"ids": numbers})["ids"].tolist() == cuseq.gather_rows(numbers, [0, 1]).tolist() == expected
    assert cuseq.segment_reduce(numbers, [1, 1], "max").tolist() == expected
    assert np.isin(Ragged.from_list([[ODD - 1, ODD]]), numbers).values.tolist() == [False, True]


def test_integers_that_no_dtype_holds_together_are_refused(device):
    with pytest.raises(ValueError, match="no integer dtype"):
        Ragged.from_list([[-1, 2**63 + 1]])
    large, small, unsigned = device.put([np.array([ODD]), np.array([-3]), np.array([1], np.uint64)])
    for join in (Ragged.from_list, lambda parts: np.concatenate([Ragged(part, [0, 1]) for part in parts])):
        assert device.get(join([small, unsigned])).values.tolist() == [-3, 1]
        with pytest.raises(ValueError, match=f"float64, which is not exact at {ODD}"):
            join([large, unsigned])


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_large_integers_come_through_unrounded(device, dtype):
    x = device.put(Ragged.from_list([[ODD + 2, ODD], [ODD]], dtype=dtype))
    assert device.get(x.to_padded(ODD + 4)).tolist() == [[ODD + 2, ODD], [ODD, ODD + 4]]
    assert device.get(x.sum(axis=1)).tolist() == [2 * ODD + 2, ODD]
    assert device.get(x.min(axis=1)).tolist() == [ODD, ODD]
    assert as_lists(device.get(np.sort(x, axis=1))) == [[ODD, ODD + 2], [ODD]]
    assert as_lists(device.get(x.cumsum(axis=1))) == [[ODD + 2, 2 * ODD + 2], [ODD]]
    assert as_lists(device.get(x.clip(-1, ODD))) == as_lists(device.get(np.full_like(x, ODD))) == [[ODD, ODD], [ODD]]
    assert device.get(cuseq.scatter_rows(x.values, [2, 0, 1])).tolist() == [ODD, ODD, ODD + 2]
    assert device.get(cuseq.fill_packs(x, cuseq.pack([2, 1], 3), 3).values).tolist() == [[ODD + 2, ODD, ODD]]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (-1, None, [0, 9, 255]),
        (None, 300, [0, 9, 255]),
        (-1, 300, [0, 9, 255]),
        (-1, 5, [0, 5, 5]),
        (5, 2**70, [5, 9, 255]),
    ],
)
def test_a_bound_beyond_the_dtype_holds_nothing_back(device, low, high, expected):
    x = device.put(Ragged.from_list([[0, 9], [255]], dtype=np.uint8))
    for clipped in device.get([x.clip(low, high), np.clip(x, low, high)]):
        assert (clipped.dtype, clipped.values.tolist()) == (np.uint8, expected)


def test_rows_of_either_byte_order_are_joined_and_written():
    native = np.array([101, 103, 102], np.int16)
    swapped = native.astype(native.dtype.newbyteorder())
    assert Ragged(swapped, [0, 3]).values is swapped
    assert Batch.concat([Batch({"ids": swapped}), Batch({"ids": native})])["ids"].tolist() == [101, 103, 102] * 2
    for array, out in [(native, np.zeros_like(swapped)), (swapped, np.zeros_like(native))]:
        assert cuseq.scatter_rows(array, [2, 1, 0], out=out) is out
        assert out.tolist() == [102, 103, 101]
