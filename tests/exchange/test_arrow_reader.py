"""Every way in for an Arrow column reads it by the same rules."""

import itertools
import sys
import tracemalloc

import awkward as ak
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from cuseq import Batch, Ragged


def one_sequence(column):
    chunks = getattr(column, "chunks", [column])
    return pa.chunked_array([pa.ListArray.from_arrays([0, len(chunk)], chunk) for chunk in chunks])


READERS = {
    "an argument": lambda column: Ragged(column, [0, len(column)]).values,
    "a field": lambda column: Batch({"x": column})["x"],
    "Ragged.from_arrow": lambda column: Ragged.from_arrow(one_sequence(column)).values,
    "a list column": lambda column: Batch.from_arrow({"x": one_sequence(column)})["x"].values,
    "a plain column": lambda column: Batch.from_arrow({"x": column})["x"],
    "group_by": lambda column: Batch.group_by({"x": column, "key": np.zeros(len(column))}, "key")["x"].values,
}
every_reader = pytest.mark.parametrize("read", READERS.values(), ids=READERS)
WITH_NULLS = [
    (pa.array([1.5, None], pa.float32()), np.array([1.5, np.nan], np.float32)),
    (pa.array([None, 1], pa.timestamp("s")), np.array(["NaT", 1], "M8[s]")),
    (pa.array(["a", None]), np.array(["a", None])),
    (pa.nulls(2), np.full(2, None)),
]


@every_reader
def test_one_rule_for_nulls(read):
    for column, expected in WITH_NULLS:
        assert_array_equal(read(column), expected, strict=True)
    for column in (pa.array([2**60 + 1, None]), pa.array([True, None])):
        with pytest.raises((TypeError, ValueError), match="holds a null value, which NumPy's integers and booleans"):
            read(column)


@pytest.mark.parametrize(("column", "expected"), WITH_NULLS)
def test_awkward_keeps_that_rule(column, expected):
    assert_array_equal(Ragged.from_awkward(ak.from_arrow(one_sequence(column))).values, expected, strict=True)


@every_reader
def test_a_permuted_tensor_is_read_in_logical_order(read):
    for shape in ((2, 3), (2, 3, 4)):
        for permutation in itertools.permutations(range(len(shape))):
            stored = np.arange(4 * np.prod(shape)).reshape(4, -1)
            kind = pa.fixed_shape_tensor(pa.int64(), shape, permutation=permutation)
            column = pa.ExtensionArray.from_storage(kind, pa.array(stored.tolist(), kind.storage_type))
            # As the format defines it: logical axis `i` is stored axis `permutation[i]`.
            logical = list(itertools.product(*(range(shape[axis]) for axis in permutation)))
            places = [tuple(index[permutation.index(axis)] for axis in range(len(shape))) for index in logical]
            expected = [[row.reshape(shape)[place] for place in places] for row in stored]
            assert read(pa.chunked_array([column[1:], column[:1]])).tolist() == expected[1:] + expected[:1]


@every_reader
def test_tensors_are_what_pyarrow_was_given(read):
    tensors = np.arange(12).reshape(2, 3, 2).transpose(0, 2, 1)
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(tensors)
    assert column.type.permutation == [1, 0]
    assert_array_equal(read(column), tensors.reshape(2, 6))
    with pytest.raises((TypeError, ValueError), match="in place of a list"):
        read(column.take([0, None]))


@every_reader
def test_encodings_and_extension_types(read):
    runs = pa.RunEndEncodedArray.from_arrays([2, 3, 5], [2**60 + 1, 7, None])
    assert read(runs[1:3]).tolist() == [2**60 + 1, 7]
    assert_array_equal(read(pa.array([0, 5], pa.int8()).cast(pa.bool8())), np.array([False, True]), strict=True)
    words = pa.array([*map(str, range(50)), None]).dictionary_encode()
    others = pa.array(["b", "a"]).dictionary_encode()
    assert read(pa.chunked_array([words[49:], others, words[7:8]])).tolist() == ["49", None, "b", "a", "7"]
    with pytest.raises(TypeError, match=r"holds pandas\.period, for which NumPy has no type"):
        read(pa.array(pd.period_range("2025-01", periods=2, freq="M").array))


@every_reader
@pytest.mark.parametrize(
    "column",
    [
        pa.DictionaryArray.from_arrays(np.zeros(5000, np.int8), ["a" * 10_000]),
        pa.RunEndEncodedArray.from_arrays([5000], ["a" * 10_000]),
    ],
    ids=["dictionary", "runs"],
)
def test_a_string_that_arrow_holds_once_is_held_once(read, column):
    tracemalloc.start()
    strings = read(column)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(strings), strings[-1]) == (5000, "a" * 10_000)
    assert peak < 5_000_000  # a string for each row would take 50 MB


def test_the_strings_of_polars_are_not_padded_to_the_longest():
    assert Batch({"x": pl.Series(["a", "b" * 100])})["x"].dtype == object


def test_plain_columns_need_no_pyarrow(monkeypatch):
    columns = [pl.Series([1, 2]), pd.Series([1, 2]), pd.Series([1, 2], dtype="Int8"), pd.Categorical([1, 2])]
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert [Ragged(column, [0, 2]).tolist() for column in columns] == [[[1, 2]]] * 4
