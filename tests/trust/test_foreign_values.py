"""Every array argument reads another library's values as the same numbers in a NumPy array, or says why not."""

import inspect
import pkgutil
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cuseq
from cuseq import Batch, LoD, Ragged
from tests.project import surface
from tests.trust.array_arguments import ARGUMENTS, KEEP_OBJECTS, NO_GRADIENT, ROWS, X

torch = pytest.importorskip("torch")
pandas = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NOT_ARRAYS = {"dtype", "stream", "fill", "name", "place"}
# What takes tensors for autograd, one library's own layout or a model, and the records that functions return.
TESTED_ELSEWHERE = (
    "torch.", "distributed.", "hmm.", "GRU.from_", "LSTM.from_", "CRFExpectations", "LSTMGradients", "CTCGradients",
    "Batch.from_arrow", "Ragged.from_arrow", "Ragged.from_awkward", "Ragged.from_jagged",
    "Ragged.from_packed", "AllowedTransitions", "CRFGradients", "GRUGradients", "PackedRows", "bert.PaddedBatch",
)  # fmt: skip


def label(argument):
    return f"{argument.function}({argument.parameter})"


def arguments(of_kinds="if", but=()):
    chosen = [a for a in ARGUMENTS if a.array.dtype.kind in of_kinds and label(a) not in but]
    return pytest.mark.parametrize("argument", chosen, ids=label)


def arrays_in(result):
    if isinstance(result, Ragged):
        return arrays_in([result.values, result.lod])
    if isinstance(result, Batch):
        return arrays_in([*dict(result).values(), result.frame_shape])
    if isinstance(result, LoD):
        return list(result.levels)
    if isinstance(result, list | tuple):
        return [array for entry in result for array in arrays_in(entry)]
    assert result is None or isinstance(result, np.ndarray | np.generic | int)
    return [] if result is None else [np.asarray(result)]


def assert_same(found, expected, check_dtypes=True):
    for ours, theirs in zip(arrays_in(found), arrays_in(expected), strict=True):
        assert type(ours) is np.ndarray
        assert ours.tolist() == theirs.tolist()
        assert not check_dtypes or ours.dtype.name == theirs.dtype.name


def in_arrow(array):
    values = pa.array(array.ravel())
    for size in array.shape[:0:-1]:
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return values


CONTAINERS = {
    "list": lambda array: array.tolist(),
    "tensor": torch.tensor,
    "list of tensors": lambda array: list(torch.tensor(array)),
    "other byte order": lambda array: array.astype(array.dtype.newbyteorder()),
    "nothing masked": lambda array: np.ma.array(array, mask=False),
}
BOXED = {
    "objects": lambda array: array.astype(object),
    "pandas": lambda array: pandas.Series(list(array)),
    "polars": pl.Series,
    "Arrow": in_arrow,
    "Arrow in chunks": lambda array: pa.chunked_array([in_arrow(array)[:1], in_arrow(array)[1:]]),
}
# There a list holds sequences, and its arrays are sequences too.
LISTS_MEAN_MORE = {"Ragged.from_list(sequences)", "paddle.create_lod_tensor(data)"}


@arguments()
def test_any_container_gives_the_same_answer(argument):
    expected = argument.call(argument.array)
    for name, wrap in CONTAINERS.items():
        if "list" not in name or label(argument) not in LISTS_MEAN_MORE:
            assert_same(argument.call(wrap(argument.array)), expected)


@arguments(but=KEEP_OBJECTS | {"Ragged.from_list(sequences)"})
def test_objects_are_read_as_the_numbers_that_they_are(argument):
    expected = argument.call(argument.array)
    for wrap in BOXED.values():
        assert_same(argument.call(wrap(argument.array)), expected)


@pytest.mark.parametrize("argument", [a for a in ARGUMENTS if label(a) in KEEP_OBJECTS], ids=label)
def test_what_only_holds_or_moves_rows_keeps_objects(argument):
    found = argument.call(argument.array.astype(object))
    assert arrays_in(found)[0].dtype == object
    assert_same(found, argument.call(argument.array), check_dtypes=False)


@arguments()
def test_masked_entries_are_refused(argument):
    masked = np.ma.array(argument.array, mask=False)
    masked[(-1,) * masked.ndim] = np.ma.masked
    for given in (masked, list(masked)):
        with pytest.raises(TypeError, match="has masked entries"):
            argument.call(given)


@arguments("i")
def test_null_integers_are_refused(argument):
    holed = [*argument.array.ravel()[1:].tolist(), None]
    nullable = [pandas.Series(holed, dtype=dtype) for dtype in ("Int64", "int64[pyarrow]", "category")]
    nullable += [pl.Series(holed), pa.array([True, None]), pandas.Series([True, None], dtype="boolean")]
    for given in (pa.array(holed), pa.array([holed]), pa.array(holed).dictionary_encode(), *nullable):
        with pytest.raises(TypeError, match="holds a null value, which NumPy's integers and booleans cannot"):
            argument.call(given)


@arguments("f", but=NO_GRADIENT)
def test_a_tensor_that_requires_grad_is_refused(argument):
    tensor = torch.tensor(argument.array, requires_grad=True)
    for given in (tensor, list(tensor)):
        with pytest.raises(RuntimeError, match=r"requires grad.*cuseq\.torch.*detach"):
            argument.call(given)


@arguments("f")
def test_nothing_is_said_where_no_gradient_is_wanted(argument):
    tensor = torch.tensor(argument.array, requires_grad=True)
    with torch.enable_grad() if label(argument) in NO_GRADIENT else torch.no_grad():
        assert_same(argument.call(tensor), argument.call(argument.array))


@arguments("f")
def test_a_bfloat16_tensor_is_a_bfloat16_array(argument):
    tensor = torch.tensor(argument.array).bfloat16()
    try:
        expected = argument.call(argument.array.astype(ml_dtypes.bfloat16))
    except TypeError as error:  # a GRU's arguments must have one dtype
        with pytest.raises(TypeError) as caught:
            argument.call(tensor)
        assert str(caught.value) == str(error)
    else:
        assert_same(argument.call(tensor), expected)


def test_the_table_has_every_public_function_that_takes_an_array():
    def takes_an_array(function):
        parameters = inspect.signature(function).parameters.values()
        return any(p.annotation in (Any, "Any", "Array") and p.name not in NOT_ARRAYS for p in parameters)

    names = [entry.name for entry in surface.entries() if entry.signature]
    found = {name.removeprefix("cuseq.") for name in names if takes_an_array(pkgutil.resolve_name(name))}
    found = {name for name in found if not name.startswith(TESTED_ELSEWHERE)}
    assert sorted(found - {argument.function for argument in ARGUMENTS}) == []


def test_other_ways_out_of_autograd_are_refused_too():
    tensor = torch.tensor(ROWS, requires_grad=True)
    jagged = torch.nested.nested_tensor_from_jagged(tensor, torch.tensor([0, 2, 3]))
    packed = torch.nn.utils.rnn.pack_sequence([tensor[:2], tensor[2:]])
    for leave in (
        lambda: Ragged.from_jagged(jagged),
        lambda: Ragged.from_packed(packed),
        lambda: X.to_padded(tensor[0, 0]),
        lambda: cuseq.fill_packs(X, cuseq.pack(X.lengths, 4), 4, fill=tensor[0, 0]),
        lambda: X.copy().__setitem__(0, tensor[0]),
        lambda: tensor[0] * X,
    ):
        with pytest.raises(RuntimeError, match="requires grad"):
            leave()
        with torch.no_grad():
            leave()


def test_training_and_importing_say_nothing_of_gradients():
    gru, rows = cuseq.torch.GRU(2, 2), torch.ones(3, 1, 2, requires_grad=True)
    crf = cuseq.torch.CRF(2, constraints=[torch.zeros(shape, requires_grad=True) for shape in ((2, 2), 2, 2)])
    crf(gru(rows)[0], torch.ones(3, 1, dtype=torch.int64)).backward()
    assert rows.grad.any()
    module = torch.nn.GRU(2, 2)
    expected = module(rows)[0].detach()[:, 0]
    for source in (module, module.state_dict(keep_vars=True)):
        states, _ = cuseq.GRU.from_torch(source)(np.ones((3, 2), np.float32), lengths=[3])
        torch.testing.assert_close(torch.from_numpy(states), expected)


def test_tensors_are_not_copied_and_lazy_ones_are_resolved():
    for dtype in (torch.float32, torch.bfloat16):
        tensor = torch.zeros(3, dtype=dtype)
        x = Ragged.from_lengths(tensor, [3])
        tensor += 2
        assert x.values.tolist() == [2, 2, 2]
        assert Ragged.from_lengths(torch._neg_view(tensor), [3]).values.tolist() == [-2, -2, -2]


def test_tensors_that_are_not_plain_are_named():
    with pytest.raises(TypeError, match=r"values is a nested tensor.*from_jagged"):
        Ragged.from_lengths(X.to_jagged(), [2, 1])
    with pytest.raises(TypeError, match=r"values has layout torch.sparse_coo.*to_dense"):
        Ragged.from_lengths(torch.eye(2).to_sparse(), [2])


@pytest.mark.parametrize("wrap", [BOXED["pandas"], in_arrow, lambda array: BOXED["pandas"](array).to_numpy()])
def test_a_column_of_vectors_gives_features(wrap):
    assert_array_equal(Ragged.from_lengths(wrap(ROWS), [2, 1]).values, ROWS, strict=True)
    assert_array_equal(Ragged.from_padded(wrap(ROWS), [2, 2, 2]).values, ROWS.ravel(), strict=True)


def test_null_floats_are_nan():
    for given in (pa.array([1.5, None]), pandas.Series([1.5, None], dtype="Float64")):
        assert_array_equal(cuseq.segment_reduce(given, [1, 1], "sum"), [1.5, np.nan])


@pytest.mark.parametrize("table", [pa.table, pl.DataFrame, lambda columns: pandas.DataFrame(columns, dtype="Int64")])
def test_tables_are_rows_of_features(table):
    assert cuseq.segment_reduce(table({"a": [1, 2], "b": [2**53, 1]}), [2], "sum").tolist() == [[3, 2**53 + 1]]
    with pytest.raises(TypeError, match=r"row 1 of column 1 of .* holds a null value"):
        cuseq.segment_reduce(table({"a": [1, 2], "b": [2**53 + 1, None]}), [2], "sum")


@pytest.mark.parametrize("table", [pa.table, pl.DataFrame, pandas.DataFrame])
def test_a_table_of_features_rounds_no_integer(table):
    assert Ragged(table({"a": [2**53], "b": [0.5]}), [0, 1]).tolist() == [[[2**53, 0.5]]]
    with pytest.raises(ValueError, match="column 0 of values has integers that float64 would round"):
        Ragged(table({"a": [2**53 + 1], "b": [0.5]}), [0, 1])


def test_a_list_rounds_no_integer():
    numbers = [2**53 + 1, float("inf"), 0.5]
    assert Batch({"x": numbers})["x"].tolist() == Ragged.from_list([numbers]).values.tolist() == numbers
    assert Batch({"x": [2**60, 0.5]})["x"].dtype == np.float64
