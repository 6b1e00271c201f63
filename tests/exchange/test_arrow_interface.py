"""Other libraries take a `Ragged` through Arrow's array interface, and `from_arrow` takes their columns."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cuseq import LoD, Ragged
from tests.ragged.lists import listed, numbered

READERS = {
    "pyarrow": pa.array,
    "a table": lambda x: pa.table({"a": x})["a"].chunk(0),
    "the capsules": lambda x: pa.Array._import_from_c_capsule(*x.__arrow_c_array__()),
    "polars": lambda x: pl.Series(x).to_arrow(),
    "a polars frame": lambda x: pl.DataFrame({"a": x})["a"].to_arrow(),
}
BATCHES = [numbered([2, 0, 1]), numbered([2, 1], features=(3,)), numbered([0, 2], [1, 3]), numbered([])]


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("x", BATCHES, ids=["plain", "features", "nested", "empty"])
def test_readers_see_the_lists(device, reader, x):
    assert READERS[reader](device.put(x)).to_pylist() == listed(x)


@pytest.mark.parametrize("reader", READERS)
def test_values_are_not_copied(reader):
    x = numbered([2, 0, 1])
    assert np.shares_memory(READERS[reader](x).flatten().to_numpy(), x.values)


def test_a_requested_type_is_given():
    x, wanted = numbered([2, 1]), pa.large_list(pa.int16())
    assert pa.array(x, wanted).equals(pa.array([[1, 2], [3]], wanted))
    assert pa.Array._import_from_c_capsule(*x.__arrow_c_array__(wanted.__arrow_c_schema__())).type == wanted


def test_a_mask_is_refused_rather_than_ignored():
    with pytest.raises(ValueError, match="mask"):
        pa.array(numbered([2, 1]), mask=np.array([True, False]))


def test_offsets_beyond_32_bits_give_large_lists():
    lists = pa.array(Ragged(np.empty((2**31, 0), np.int8), LoD([0, 2**31])))
    assert pa.types.is_large_list(lists.type)
    assert lists.offsets.to_pylist() == [0, 2**31]


@pytest.mark.parametrize("column", [pl.Series, pd.Series, Ragged.from_list])
@pytest.mark.parametrize("lists", [[[1, 2], [], [3]], [["a"], ["北京", ""]]])
def test_from_arrow_takes_other_libraries_columns(column, lists):
    assert Ragged.from_arrow(column(lists)).tolist() == lists


@pytest.mark.parametrize("table", [pa.table, pa.record_batch, pl.DataFrame])
def test_from_arrow_refuses_a_whole_table(table):
    with pytest.raises(TypeError, match="must hold numbers, strings or lists, not struct"):
        Ragged.from_arrow(table({"a": [[1], [2, 3]]}))


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["b", "a"])])
def test_from_arrow_takes_polars_lists_of_categories(kind):
    lists = [["a"], [], ["b", "a"]]
    assert Ragged.from_arrow(pl.Series(lists, dtype=pl.List(kind))).tolist() == lists
