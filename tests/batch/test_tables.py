"""The tables of Arrow, pandas and polars, in and out."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from hypothesis import given
from numpy.testing import assert_array_equal

from cuseq import Batch, LoD, Ragged
from tests.batch.samples import sample, values
from tests.layout.strategies import level_lengths, row_numbers

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

KEYS, ORDER = [2, 1, 2, 1], [1, 3, 0, 2]
WORDS = ["b", None, "", "北\0"]
DAYS = [datetime.date(2025, 1, 2), None, datetime.date(1969, 1, 1), datetime.date(2025, 1, 1)]
PAIRS = [[1, 2], [3, 4], [5, 6], [7, 8]]
NAT = np.iinfo(np.int64).min
# Each column, and the field that it must become.
COLUMNS = {
    "uint64": (pa.array([2**64 - 1, 0, 1, 2], pa.uint64()), np.array([2**64 - 1, 0, 1, 2], np.uint64)),
    "bool": (pa.array([True, False, False, True]), np.array([True, False, False, True])),
    "nullable float": (pa.array([1, None, np.nan, 2], pa.float32()), np.array([1, np.nan, np.nan, 2], np.float32)),
    "string": (pa.array(WORDS), np.array(WORDS, object)),
    "repeated strings": (pa.array(["b", None, None, "b"]), np.array(["b", None, None, "b"], object)),
    "large string": (pa.array(WORDS, pa.large_string()), np.array(WORDS, object)),
    "string view": (pa.array(WORDS, pa.string_view()), np.array(WORDS, object)),
    "binary": (pa.array([b"\xff", b"a\0", None, b""]), np.array([b"\xff", b"a\0", None, b""], object)),
    "categories": (pa.array(WORDS).dictionary_encode(), np.array(WORDS, object)),
    "null category": (pa.array(WORDS).dictionary_encode(null_encoding="encode"), np.array(WORDS, object)),
    "integer categories": (pa.array([9, 8, 9, 7], pa.int8()).dictionary_encode(), np.array([9, 8, 9, 7], np.int8)),
    "timestamp": (pa.array([2**60 + 1, None, -1, 0], pa.timestamp("ns")), np.array([2**60 + 1, NAT, -1, 0], "M8[ns]")),
    "date": (pa.array(DAYS), np.array(DAYS, "M8[D]")),
    "duration": (pa.array([5, None, -1, 0], pa.duration("ms")), np.array([5, NAT, -1, 0], "m8[ms]")),
    "decimal": (pa.array(map(decimal.Decimal, "4312")), np.array(list(map(decimal.Decimal, "4312")))),
    "nulls": (pa.nulls(4), np.full(4, None)),
    "runs": (pa.RunEndEncodedArray.from_arrays([3, 4], [1.5, 0.5]), np.array([1.5, 1.5, 1.5, 0.5])),
    "vectors": (pa.array(PAIRS, pa.list_(pa.int16(), 2)), np.array(PAIRS, np.int16)),
    "lists of one length": (pa.array(PAIRS), np.array(PAIRS)),
    "matrices": (pa.array([[p] for p in PAIRS], pa.list_(pa.list_(pa.int64(), 2), 1)), np.array(PAIRS)[:, None]),
    "tensors": (pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(PAIRS)), np.array(PAIRS)),
}
SHAPES = {
    "whole": lambda array: array,
    "sliced": lambda array: pa.concat_arrays([array[2:], array, array])[2:6],
    "chunked": lambda array: pa.chunked_array([array[:1], array[:0], array[1:]]),
}


def assert_same(found, expected):
    assert_array_equal(found, expected, strict=True)


def assert_same_batch(found, expected):
    assert (list(found), found.lod) == (list(expected), expected.lod)
    for name in expected:
        assert_same(values(found, name), values(expected, name))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", COLUMNS)
def test_each_kind_of_column_becomes_its_field_and_goes_out_and_back(kind, shape):
    column, field = COLUMNS[kind]
    if (kind, shape) == ("null category", "sliced"):
        column = column.dictionary_decode()  # Arrow cannot join these
    table = pa.table({"key": KEYS, "x": SHAPES[shape](column)})
    batch = Batch.group_by(table, "key")
    assert_same(batch["x"].values, field[ORDER])
    assert_same_batch(Batch.from_arrow(batch.to_arrow()), batch)
    empty = Batch.group_by(table[:0], "key")
    assert empty.lod == LoD([0])
    if kind not in ("nulls", "lists of one length"):  # whose types say too little
        assert_same(empty["x"].values, field[:0])


@pytest.mark.parametrize("shape", ["whole", "chunked"])
@pytest.mark.parametrize("kind", [kind for kind, (_, field) in COLUMNS.items() if field.ndim == 1])
def test_each_kind_of_column_orders_and_groups_as_its_field_does(kind, shape):
    column, field = COLUMNS[kind]
    table = pa.table({"key": [0] * 4, "x": SHAPES[shape](column), "row": range(4)})
    entries = field.tolist()
    missing = [row for row, entry in enumerate(entries) if entry is None or entry != entry]
    present = sorted(set(range(4)) - set(missing), key=lambda row: (entries[row], row))
    assert Batch.group_by(table, "key", order_by="x")["row"].tolist() == [present + missing]
    if missing:
        with pytest.raises(ValueError, match=f"key column 'x' is null or NaN in row {missing[0]}"):
            Batch.group_by(table, "x")
    else:
        assert_same(Batch.group_by(table, "x")["x"].values, field[present])
    assert len(Batch.group_by(table[:0], "x", order_by="x")) == 0


def categories(codes, names, ordered=False):
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), names, ordered=ordered)


def test_categories_group_by_their_values_whatever_their_codes():
    repeated = categories([0, 2, 3], ["b", "unused", "a", "b"])
    assert Batch.group_by({"key": repeated}, "key")["key"].tolist() == [["a"], ["b", "b"]]
    chunks = pa.chunked_array([repeated, categories([0, 1], ["c", "a"])])
    assert Batch.group_by({"key": chunks}, "key")["key"].tolist() == [["a", "a"], ["b", "b"], ["c"]]


def test_ordered_categories_keep_their_order(pd, pl):
    sizes, order = ["large", "small", "medium", "small"], ["small", "medium", "unused", "large"]
    for table in (
        pd.DataFrame({"size": pd.Categorical(sizes, order, ordered=True), "all": 0}),
        pl.DataFrame({"size": pl.Series(sizes, dtype=pl.Enum(order)), "all": 0}),
    ):
        assert Batch.group_by(table, "size")["size"].tolist() == [["small", "small"], ["medium"], ["large"]]
        assert Batch.group_by(table, "all", order_by="size")["size"].tolist() == [["small", "small", "medium", "large"]]
        assert len(Batch.group_by(table[:0], "size")) == 0


@pytest.mark.parametrize(
    ("column", "error", "message"),
    [
        (pa.chunked_array([[1, 2], [3, None]]), ValueError, "row 3 of column 'x' holds a null value"),
        (pa.array([None, True, True, None, True])[1:], ValueError, "row 2 of column 'x' holds a null value"),
        (pa.array([1, None, 1, 1]).dictionary_encode(), ValueError, "row 1 of column 'x' holds a null value"),
        (pa.array([[1.0], [2], None, [3]], pa.list_(pa.float64(), 1)), ValueError, "row 2 of .* in place of a list"),
        (pa.array([[1, 2], [3, None], [5, 6], [7, 8]]), ValueError, "row 1 of column 'x' holds a null value"),
        (pa.array([[1], [2], [3, 4], [5]]), ValueError, "'x' has a list of length 2 in row 2, but its first .* 1"),
        (pa.array([{"a": 1}] * 4), TypeError, "column 'x' must hold .* not struct<a: int64>"),
        (
            pa.array([[("a", 1)]] * 4, pa.map_(pa.string(), pa.int8())),
            TypeError,
            "column 'x' must hold .* not map<string, int8>",
        ),
        (pa.array([1] * 4, pa.time64("ns")), TypeError, r"'x' holds time64\[ns\], which NumPy cannot hold as it is"),
    ],
)
def test_what_numpy_cannot_hold_is_refused_by_column_and_row(column, error, message):
    with pytest.raises(error, match=message):
        Batch.group_by(pa.table({"key": KEYS, "x": column}), "key")


def test_ordered_chunks_that_disagree_are_refused_only_if_sorted_by():
    column = pa.chunked_array([categories([0, 1], ["a", "b"], True), categories([0, 1], ["b", "a"], True)])
    table = pa.table({"key": KEYS, "x": column})
    assert Batch.group_by(table, "key")["x"].tolist() == [["b", "a"], ["a", "b"]]
    with pytest.raises(ValueError, match="column 'x' is ordered, but its chunks list different categories"):
        Batch.group_by(table, "x")


def test_ordered_categories_group_by_value_and_have_no_null_key():
    for names in ([None, "a"], [float("nan"), 1.0]):
        table = {"key": categories([1, 0, 1], names, ordered=True), "all": [0] * 3, "row": range(3)}
        with pytest.raises(ValueError, match="key column 'key' is null or NaN in row 1"):
            Batch.group_by(table, "key")
        assert Batch.group_by(table, "all", order_by="key")["row"].tolist() == [[0, 2, 1]]
    for a, b in (("a", "b"), ("b", "a"), (2**60 + 1, 2**60)):
        repeated = categories([0, 1, 2], [a, b, a, None], ordered=True)
        assert Batch.group_by({"key": repeated}, "key")["key"].tolist() == [[a, a], [b]]


def test_a_list_of_keys_is_not_rounded():
    for keys in ([2**53 + 1, 2**53, 0.5], [np.int64(2**53 + 1), np.float64(2**53), 0.5]):
        assert Batch.group_by({"key": keys, "row": range(3)}, "key")["row"].tolist() == [[2], [1], [0]]


@pytest.mark.parametrize("read", [Batch, Batch.from_arrow, lambda columns: Batch.group_by(columns, "key")[:, 0]])
def test_pandas_columns_are_not_paired_against_their_indexes(pd, read):
    columns = {"key": pd.Series([1, 2]), "x": pd.Series([20, 10], index=[1, 0])}
    with pytest.raises(ValueError, match="'x' and 'key' have different pandas indexes"):
        read(columns)
    assert read(dict(pd.DataFrame(columns)))["x"].tolist() == [10, 20]
    assert read({name: column.array for name, column in columns.items()})["x"].tolist() == [20, 10]


def test_every_library_gives_the_batch_that_polars_does(pd, pl):
    generator = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "user": [f"user with a long name {n}" for n in generator.integers(300, size=3000)],
            "time": np.datetime64("2025-01-01", "us") + generator.integers(50, size=3000),
            "page": pl.Series(generator.choice(["home", "cart", "help"], 3000), dtype=pl.Categorical),
            "bought": generator.random(3000) < 0.1,
            "vector": generator.random((3000, 2)),
        }
    )
    frame = pl.concat([frame[5:1000], frame[1000:]], rechunk=False)
    expected = frame.sort("user", "time", maintain_order=True).group_by("user", maintain_order=True).agg(pl.all())
    arrow = frame.to_arrow()
    for table in (frame, frame.to_dict(), frame.to_pandas(), arrow, arrow.to_reader(max_chunksize=700)):
        batch = Batch.group_by(table, "user", order_by="time")
        assert batch[:, 0]["user"].tolist() == expected["user"].to_list()
        assert pl.DataFrame(batch).drop("user").to_dicts() == expected.drop("user").to_dicts()


def test_a_pandas_index_is_a_column_unless_it_only_numbers_the_rows(pd):
    frame = pd.DataFrame({"key": KEYS, "x": [5, 6, 7, 8]})
    assert list(Batch.group_by(frame, "key")) == list(Batch.group_by(frame.iloc[[3, 0, 1]], "key")) == ["key", "x"]
    assert Batch.group_by(frame.rename_axis("id"), "key")["id"].tolist() == [[1, 3], [0, 2]]
    assert Batch.group_by(frame.set_index("key"), "key")["x"].tolist() == [[6, 8], [5, 7]]
    assert Batch.group_by(frame.set_axis(list("abcd")), "key")["index"].tolist() == [["b", "d"], ["a", "c"]]
    assert list(Batch.group_by(frame.set_index("key", append=True), "key")) == ["level_0", "key", "x"]
    with pytest.raises(ValueError, match="two columns called 'key'"):
        Batch.group_by(frame.rename_axis("key"), "key")


def test_an_index_that_repeats_its_column_is_read_once(pd):
    frame = pd.DataFrame({"key": ["b", "a", "b"], "x": [1, 2, 3]}).set_index("key", drop=False)
    assert list(Batch(frame)) == ["key", "x"]
    assert Batch.group_by(frame, "key")["x"].tolist() == [[2], [1, 3]]
    with pytest.raises(ValueError, match="two columns called 'key'"):
        Batch(frame.assign(key=["b", "a", "c"]))


def test_a_data_frame_of_fields_loses_no_index_and_merges_no_columns(pd):
    assert list(Batch(pd.DataFrame({"key": KEYS, "x": ORDER}).set_index("key"))) == ["key", "x"]
    with pytest.raises(ValueError, match="two columns called 'a'"):
        Batch(pd.DataFrame(PAIRS, columns=["a", "a"]))


def test_the_columns_of_pandas(pd):
    mixed = [2**60 + 1, 0.5, "a", None]
    frame = pd.DataFrame(
        {
            "key": pd.array(KEYS, "Int64"),
            "objects": pd.Series(mixed, dtype=object),
            "words": pd.Series(["a", np.nan, None, "b"], dtype=object),
            "vectors": list(np.array(PAIRS, np.float32)),
            "complex": np.arange(4) * 1j,
            "backed by Arrow": pd.array([1, None, 2, 3], "float32[pyarrow]"),
        }
    )
    batch = Batch.group_by(frame, "key")
    assert_same(batch["key"].values, np.array([1, 1, 2, 2]))
    assert batch["objects"].values.tolist() == [mixed[row] for row in ORDER]
    assert batch["words"].tolist() == [[None, "b"], ["a", None]]
    assert_same(batch["vectors"].values, np.array(PAIRS, np.float32)[ORDER])
    assert_same(batch["complex"].values, np.array(ORDER) * 1j)
    assert_same(batch["backed by Arrow"].values, np.array([np.nan, 3, 1, 2], np.float32))
    for column, error, message in [
        (pd.array([1, 2, None, 3], "Int64"), ValueError, "holds a null value"),
        (pd.Series([1, 2, pd.NA, 3], dtype=object), ValueError, "is null or NaN in row 2"),
        (pd.period_range("2025-01", periods=4, freq="M"), TypeError, "holds pandas.period"),
        (pd.cut([1, 2, 3, 4], 2), TypeError, "holds pandas.interval"),
    ]:
        with pytest.raises(error, match=f"column 'key' {message}"):
            Batch.group_by(frame.assign(key=column), "key")


def test_the_columns_of_polars(pl):
    things = [object() for _ in KEYS]
    frame = pl.DataFrame({"key": KEYS, "x": pl.Series(things, dtype=pl.Object)})
    assert Batch.group_by(frame, "key")["x"].values.tolist() == [things[row] for row in ORDER]
    with pytest.raises(TypeError, match="column 'x' holds Python objects"):
        Batch.from_arrow(frame)
    with pytest.raises(TypeError, match="column 'x' has a type that Arrow cannot read"):
        Batch.group_by(frame.with_columns(x=pl.col("key").cast(pl.Int128)), "key")
    with pytest.raises(TypeError, match=r"not LazyFrame; collect\(\) it first"):
        Batch.group_by(frame.lazy(), "key")
    with pytest.raises(TypeError, match=r"table must be .* not Series"):
        Batch.group_by(frame["key"], "key")


@given(levels=level_lengths())
def test_a_batch_goes_to_list_columns_and_back(device, levels):
    batch = sample(device, levels, data_id=3, frame_shape=(1, 3)).select("ids", "value", "strs")
    table = batch.to_arrow()
    table.validate(full=True)
    assert table["ids"].to_pylist() == row_numbers(levels)
    for back in (Batch.from_arrow(table), Batch.from_arrow(batch.to_arrow().to_reader(max_chunksize=2))):
        assert_same_batch(back, batch.to_device("cpu"))
        assert (back.data_id, back.frame_shape) == (3, (1, 3))
    assert_same_batch(Batch.from_arrow(table[1:]), batch[1:].to_device("cpu"))


def test_a_batch_without_offsets_is_a_plain_table(cpu):
    batch = sample(cpu, rows=3).select("ids", "value", "strs")
    table = batch.to_arrow()
    assert table.schema == pa.schema({"ids": pa.int32(), "value": pa.list_(pa.float32(), 3), "strs": pa.string()})
    assert table.schema.metadata is None
    assert_same_batch(Batch.from_arrow(table), batch)
    assert_same_batch(Batch.from_arrow(Batch({}).to_arrow()), Batch({}))


def test_numbers_are_not_copied_either_way():
    batch = Batch({"x": np.ones((5, 2)), "t": np.arange(5).astype("M8[us]")}, [0, 2, 5])
    for back in (Batch.from_arrow(batch.to_arrow()), Batch.from_arrow(pa.table(batch)), Batch.from_arrow(batch)):
        assert all(np.shares_memory(back[name].values, batch[name].values) for name in batch)
        assert not back["x"].values.flags.writeable


def test_lists_are_large_once_they_must_be():
    table = Batch({"x": np.empty((2**31, 0), np.int8)}, [0, 1, 2**31]).to_arrow()
    assert pa.types.is_large_list(table["x"].type)
    assert table["x"].chunk(0).offsets.to_pylist() == [0, 1, 2**31]


def test_parquet_pandas_and_polars_give_it_back(pd, pl, cpu, tmp_path):
    batch = sample(cpu, [[2, 0, 1], [4, 0, 3]], data_id=2).select("ids", "value", "strs")
    pq.write_table(batch.to_arrow(), tmp_path / "batch.parquet", row_group_size=2)
    stored = Batch.from_arrow(pq.read_table(tmp_path / "batch.parquet"))
    assert_same_batch(stored, batch)
    assert stored.data_id == 2
    assert_same_batch(Batch.from_arrow(pl.DataFrame(batch)), batch)
    frame = batch.to_arrow().to_pandas(types_mapper=pd.ArrowDtype)
    assert_same_batch(Batch.from_arrow(frame.iloc[[2, 0, 1]]), batch[[2, 0, 1]])


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ([[1], [2], [3]], "column 'b' and column 'a' have different offsets: sequence 0 has length 1 against 2"),
        ([[[1]], [[2]], [[3]]], "column 'a' and column 'b' have different offsets: sequence 0 has length 2 against 1"),
        ([[1, 2], None, [3]], "sequence 1 of column 'b' is null"),
        ([[1, 2], [], [None]], "sequence 2 of column 'b' holds a null value"),
        ([1, None, 3], "row 1 of column 'b' holds a null value"),
    ],
)
def test_from_arrow_names_the_column_and_the_row(other, message):
    with pytest.raises(ValueError, match=message):
        Batch.from_arrow(pa.table({"a": [[1, 2], [], [3]], "b": other}))


@pytest.mark.parametrize(
    "field", [scipy.sparse.eye(2, format="csr"), np.ones(2, complex), ["a", 1], ["a", b"a"], [2**70, 0]]
)
def test_to_arrow_names_a_field_that_arrow_cannot_hold(field):
    with pytest.raises(TypeError, match="field 'x'"):
        Batch({"x": field}, [0, 2]).to_arrow()


@pytest.mark.parametrize("offsets", [None, [0, 1, 3]])
@pytest.mark.parametrize(
    "field",
    [
        np.array([True, None, False]),
        np.array([[2**60 + 1, None], [0, 1], [None, None]]),
        np.array([1, 2, 3], object),
        np.array(["a", None, ""]),
        np.full(3, None),
        np.array([1, NAT, 3], "M8[D]"),
        np.array([[1, NAT]] * 3, "m8[ns]"),
    ],
)
def test_missing_values_come_back_through_parquet(field, offsets, tmp_path):
    batch = Batch({"x": field}, offsets)
    pq.write_table(batch.to_arrow(), tmp_path / "batch.parquet")
    for table in (batch, batch.to_arrow(), pq.read_table(tmp_path / "batch.parquet")):
        assert_same_batch(Batch.from_arrow(table), batch)


@pytest.mark.parametrize("offsets", [None, [0, 2]])
@pytest.mark.parametrize("objects", [[[1], [2, 3]], [None, {"a": 1}]])
def test_to_arrow_refuses_objects_that_would_not_come_back(objects, offsets):
    with pytest.raises(TypeError, match=r"field 'x' holds objects that would become (list|struct)<"):
        Batch({"x": np.fromiter(objects, object)}, offsets).to_arrow()


@pytest.mark.parametrize("dtype", ["M8[m]", "M8[Y]", "m8[D]"])
def test_to_arrow_names_the_units_of_time_that_it_takes(dtype):
    with pytest.raises(TypeError, match=r"field 'x' .* convert them to s, ms, us or ns"):
        Batch({"x": np.zeros(2, dtype)}).to_arrow()


def test_pandas_own_groups_are_not_a_table(pd):
    with pytest.raises(TypeError, match=r"table must be .* not DataFrameGroupBy"):
        Batch.group_by(pd.DataFrame({"key": KEYS}).groupby("key"), "key")


def test_offsets_without_fields_are_not_dropped():
    with pytest.raises(ValueError, match="no fields"):
        Batch({}, [0, 2]).to_arrow()


@pytest.mark.parametrize("make", ["from_segment_ids", "from_position_ids", "from_padded"])
def test_a_sorted_column_is_not_paired_with_an_unsorted_one(pd, make):
    frame = pd.DataFrame({"values": [[1, 2], [3, 4]], "numbers": [1, 0]})
    with pytest.raises(ValueError, match="different pandas indexes"):
        getattr(Ragged, make)(frame["values"], frame["numbers"].sort_values())
    frame = frame.sort_values("numbers")
    expected = getattr(Ragged, make)([[3, 4], [1, 2]], [0, 1])
    assert getattr(Ragged, make)(frame["values"], frame["numbers"]).tolist() == expected.tolist()
