import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import cuseq
from cuseq import Ragged
from tests.ragged.lists import batches, listed, numbered, strided
from tests.segment.loops import OPERATIONS, REDUCTIONS, apply, assert_close, flat, one_sequence, sample


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, bool])
@pytest.mark.parametrize("axis", [2, -1])
def test_along_a_feature_axis(device, operation, dtype, axis):
    values, inner = sample(5, (3, 4), dtype, operation), 1 if axis == 2 else 2
    expected = one_sequence(operation, np.moveaxis(values, inner, 0))
    result = device.get(apply(operation, Ragged.from_lengths(device.put(values), [2, 0, 3]), axis))
    assert result.lengths.tolist() == [2, 0, 3]
    assert_close(result.values, expected if operation in REDUCTIONS else np.moveaxis(expected, 0, inner))


@pytest.mark.parametrize("operation", REDUCTIONS)
@pytest.mark.parametrize("lengths", [[2, 0, 3], [0]])
def test_reducing_everything(device, operation, lengths):
    values = sample(sum(lengths), (3,), np.float32, operation)
    result = device.get(apply(operation, Ragged.from_lengths(device.put(values), lengths), None))
    assert_close(np.asarray(result), one_sequence(operation, values.ravel()))


@pytest.mark.parametrize("name", ["sum", "mean", "max", "var", "std", "count_nonzero"])
@pytest.mark.parametrize("axis", [None, 1, -1, (1, 3), (2, 3), (0, 1, 2, 3)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_equal_lengths_behave_as_a_plain_array(device, name, axis, keepdims):
    array = sample(2, (3, 1, 3), np.float32)
    options = {"axis": axis, "keepdims": keepdims} | ({"ddof": 1} if name == "std" else {})
    x, expected = Ragged.from_padded(device.put(array), [3, 3]), getattr(np, name)(array, **options)
    result = device.get(getattr(np, name)(x, **options))
    assert_allclose(result.to_padded() if isinstance(result, Ragged) else result, expected, 1e-5, strict=True)


def test_the_spread_of_short_sequences_and_of_integers(device):
    x = device.put(numbered([3], [0, 1, 2], dtype=np.int16))
    assert_array_equal(device.get(x.var(axis=2, ddof=1)).values, [np.nan, np.nan, 0.5], strict=True)


def test_a_dtype_for_the_result(device):
    x = Ragged.from_lengths(device.put(np.float16([60000, 60000])), [2])
    assert_array_equal(device.get(x.sum(axis=1, dtype=np.float32)), np.float32([120000]), strict=True)
    assert device.get(np.cumsum(x > 0, axis=1, dtype=np.int32)).dtype == np.int32


@pytest.mark.parametrize("operation", OPERATIONS)
def test_no_axis_crosses_sequences(operation):
    x = numbered([2], [1, 2])
    for axis in (0, 1, -2):
        with pytest.raises(ValueError, match=r"across sequences.*axis=2 runs along each sequence"):
            apply(operation, x, axis)
    with pytest.raises(np.exceptions.AxisError):
        apply(operation, x, 3)


@pytest.mark.parametrize(
    "call",
    [
        np.asarray, bool, np.ptp, np.unique, np.gradient, np.ravel, np.cumsum, np.nonzero, np.where, np.transpose,
        np.linalg.norm, lambda x: np.stack([x, x]), lambda x: np.sort(x, axis=None), lambda x: np.take(x, [0]),
        lambda x: np.add.outer(x, x), lambda x: np.subtract.reduce(x, axis=1), lambda x: np.vecdot(x, x),
        lambda x: np.ones(9)[x], lambda x: np.take(np.ones(9), x), lambda x: x.sum(out=np.zeros(())),
        lambda x: x + {}, lambda x: cuseq.softmax(x.values), lambda x: np.array([x, x]),
    ],
)  # fmt: skip
def test_nothing_treats_it_as_flat(call):
    with pytest.raises(TypeError):
        call(numbered([2, 2], dtype=int))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.where(x > 2, x, 0), lambda x: np.where(x > 2, 1.5, -x), lambda x: np.where(True, x, 0),
        lambda x: np.clip(x, 2, 4), lambda x: np.clip(x, None, x.mean(axis=1, keepdims=True)), lambda x: x.clip(min=3),
        lambda x: np.round(x / 3, 1), np.copy, np.zeros_like, lambda x: np.ones_like(x, dtype=bool),
        lambda x: np.full_like(x, 7), lambda x: np.nan_to_num(x * np.nan, nan=1), np.real, np.imag, np.flip,
        lambda x: np.flip(x, 1), lambda x: np.isin(x, [2, 5]), lambda x: np.isin(x, 2, invert=True),
        lambda x: np.isclose(x, 2.1, atol=0.2), lambda x: np.astype(x, np.int8), lambda x: np.take(x, [1], axis=0),
        lambda x: np.take(x, -1, axis=1), lambda x: np.take(x, [1, 1], axis=-1), lambda x: np.dot(x, [1.0, 2.0]),
        lambda x: np.take_along_axis(x, np.argsort(x * 7 % 5, axis=1, stable=True), axis=1),
        lambda x: np.take_along_axis(x, np.argmax(x * 7 % 5, axis=1, keepdims=True), axis=1),
        lambda x: np.take_along_axis(x, np.argmin(x * 7 % 5, axis=2, keepdims=True), axis=2),
    ],
)  # fmt: skip
def test_functions_equal_numpy_on_equal_lengths(device, call):
    host = numbered([3, 3], features=(2,))
    result = device.get(call(device.put(host)))
    assert_allclose(result.to_padded() if isinstance(result, Ragged) else result, call(host.to_padded()), strict=True)


def test_take_along_axis_checks_its_positions(device):
    x = device.put(numbered([2, 0], features=(2,)))
    with pytest.raises(IndexError, match="index -1 is out of range for sequence 1"):
        np.take_along_axis(x, x.argmax(axis=1, keepdims=True), axis=1)
    with pytest.raises(IndexError, match="index 4 is out of range for 2 features"):
        np.take_along_axis(x, x.astype(int), axis=2)


def test_comparing_whole_batches(device):
    x, y = device.put([numbered([2, 1]), numbered([1, 2])])
    assert np.array_equal(x, x.copy())
    assert not np.array_equal(x, y)
    assert np.allclose(x, x + 1e-7)
    assert not np.allclose(x, x + 1)


def test_the_sort_method_works_in_place(device):
    x = -device.put(numbered([2, 0, 3]))
    assert x.sort(axis=1) is None
    assert listed(device.get(x)) == [[-2, -1], [], [-5, -4, -3]]


def test_embedding_lookup(device):
    table, ids = np.arange(12, dtype=np.float32).reshape(4, 3), numbered([2, 0, 1], dtype=np.int32)
    found = device.get(cuseq.gather_rows(device.put(table), device.put(ids)))
    assert listed(found) == [table[sequence].tolist() for sequence in ids]
    with pytest.raises(IndexError, match="is 4"):
        cuseq.gather_rows(device.put(table), device.put(ids + 1))


def test_concatenate_along_any_axis(device):
    def joined(parts, axis):
        if not axis:
            return [entry for part in parts for entry in part]
        return [joined(entries, axis - 1) for entries in zip(*parts, strict=True)]

    @settings(max_examples=80)
    @given(batches(), st.data())
    def holds(x, data):
        axis = data.draw(st.integers(0, x.ndim - 1))
        parts = [x, -x[(*[slice(None)] * axis, slice(1, None))], x[(*[slice(None)] * axis, slice(None, None, -2))]]
        result = device.get(np.concatenate([strided(device, part) for part in parts], axis=axis - x.ndim))
        assert listed(result) == joined(listed(parts), axis)

    holds()


def test_concatenate_with_a_plain_array(device):
    x, marks = device.put([numbered([2, 0]), np.float32([[8], [9]])])
    assert listed(device.get(np.concatenate([marks, x], axis=1))) == [[8, 1, 2], [9]]
    assert flat(np.concatenate([x, x.astype(np.int64)])).dtype == np.float64


@pytest.mark.parametrize(
    ("other", "axis", "message"),
    [
        (numbered([1], features=(2,)), 1, "array 0 has 2 sequences, but array 1 has 1"),
        (numbered([1, 2], features=(2,)), 2, "different offsets: sequence 0 has length 2 against 1"),
        (numbered([1, 2], features=(3,)), 0, r"array 0 has rows of shape \(2,\), but array 1 of \(3,\)"),
        (numbered([1], [1], features=(2,)), 0, "1 levels against 2"),
        (np.ones((3, 2)), 0, r"must be a Ragged or have shape \(sequences, steps, 2\)"),
    ],
)
def test_concatenate_names_a_mismatch(device, other, axis, message):
    with pytest.raises(ValueError, match=message):
        np.concatenate(device.put([numbered([2, 1], features=(2,)), other]), axis=axis)


def test_in_looks_among_all_values(device):
    x = device.put(numbered([2, 0, 1]))
    assert (3 in x, 4 in x) == (True, False)


@pytest.mark.parametrize("call", [lambda x: np.subtract.accumulate(x, axis=1), lambda x: np.add.outer(x, x)])
def test_other_methods_of_ufuncs_are_refused_by_name(device, call):
    with pytest.raises(TypeError, match=r"^(subtract.accumulate|add.outer) does not take a Ragged"):
        call(device.put(numbered([2, 1])))


@pytest.mark.parametrize("dtype", [object, str, np.dtypes.StringDType()])
@pytest.mark.parametrize("fill", ["", "<a long pad>"])
def test_strings_are_padded_with_the_whole_fill(dtype, fill):
    x = Ragged(np.array(["a", "bc", "d"], dtype), [0, 2, 3])
    assert x.to_padded(fill).tolist() == x.to_padded(fill, mask=[[1, 1], [1, 0]]).tolist() == [["a", "bc"], ["d", fill]]
    assert x.to_padded().tolist() == [["a", "bc"], ["d", ""]]


def test_bfloat16_is_clipped_and_chosen_in_its_own_dtype(device):
    x = device.put(numbered([2, 1], dtype=ml_dtypes.bfloat16))
    results = device.get([x.clip(None, 2), np.clip(x, 2, None), np.where(x > 1, x, 0), np.where(x > 1, x, -x)])
    assert [result.values.tolist() for result in results] == [[1, 2, 2], [2, 2, 3], [0, 2, 3], [-1, 2, 3]]
    assert {result.dtype for result in results} == {x.dtype}
    assert device.get(x.clip()).values.tolist() == [1, 2, 3]


@pytest.mark.parametrize(("function", "expected"), [(np.trim_zeros, [[1, 3, 9], [100]]), (np.trapezoid, [8, 0])])
def test_the_advice_for_an_unsupported_function_keeps_sequences_apart(function, expected):
    x = Ragged.from_list([[1, 3, 9], [100]])
    with pytest.raises(TypeError, match=r"apply it to each array of x\.to_list\(\)") as refused:
        function(x)
    with pytest.raises(TypeError) as not_an_array:
        np.asarray(x)
    assert not re.search("values|padded", f"{refused.value} {not_an_array.value}")
    assert [function(sequence).tolist() for sequence in x.to_list()] == expected


@pytest.mark.parametrize(
    ("additive", "real"),
    [
        ([[0, 0, -1e4]], [1, 2]),
        ([[0, 0, -1]], [1, 2]),
        ([[0, -np.inf, -np.inf]], [1]),
        ([[0, 0, np.nan]], [1, 2]),
        ([[0.0, 0.0, -0.0]], [1, 2, 3]),
    ],
)
def test_an_additive_mask_is_refused_with_advice_that_works(device, additive, real):
    padded, mask = device.put(np.array([[1, 2, 3]])), device.put(np.array(additive))
    with pytest.raises(ValueError, match="pass mask == 0"):
        Ragged.from_padded(padded, mask=mask)
    x = Ragged.from_padded(padded, mask=np.array(additive) == 0)
    assert x.tolist() == [real]
    with pytest.raises(ValueError, match="pass mask == 0"):
        x.to_padded(mask=mask)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("last", [0, -1e4, np.nan])
def test_an_additive_mask_in_half_precision_is_refused(dtype, last):
    torch = pytest.importorskip("torch")
    with pytest.raises(ValueError, match="pass mask == 0"):
        Ragged.from_padded([[1, 2]], mask=torch.tensor([[0, last]], dtype=getattr(torch, dtype)))


def test_masks_that_have_one_meaning():
    assert Ragged.from_padded([[1, 2], [3, 4]], mask=[[0.0, 0.0], [0.0, 1.0]]).tolist() == [[], [4]]
    assert Ragged.from_padded([[1, 2]], mask=[[0, 0]]).tolist() == [[]]
    assert Ragged.from_padded([[]], mask=[[]]).tolist() == [[]]
    with pytest.raises(TypeError, match="mask must hold booleans or numbers, not object"):
        Ragged.from_padded([[1, 2, 3]], mask=[[1, 1, None]])


def test_a_fill_does_not_overflow_to_infinity(device):
    x = device.put(Ragged.from_list([[1], []], dtype=np.float16))
    with pytest.raises(ValueError, match="which float16 cannot hold"):
        x.to_padded(-1e9)
    assert device.get(x.to_padded(-np.inf)).tolist() == [[1], [-np.inf]]


@pytest.mark.parametrize("form", [set, iter, dict.fromkeys, lambda numbers: dict(enumerate(numbers)).values()])
def test_isin_looks_inside_any_collection(form):
    assert np.isin(Ragged.from_list([[1, 2], [3]]), form([2, 3])).tolist() == [[False, True], [True]]


@pytest.mark.parametrize("among", [np.uint64([2**53, 2**64 - 1, *range(100)]), [2**53, 7, -1.5, np.nan, np.inf, 2**63]])
def test_isin_rounds_no_id(among):
    ids = [2**53 + 1, 2**53, 7, -1, 2**63 - 1]
    assert np.isin(Ragged.from_list([ids]), among).tolist() == [[False, True, True, False, False]]


def test_from_list_rounds_no_id_beside_floats():
    with pytest.raises(ValueError, match=f"integers and floats would be joined as float64.*{2**53 + 1}"):
        Ragged.from_list([np.array([2**53 + 1]), np.array([np.nan])])
    assert Ragged.from_list([np.array([2**53]), np.array([0.5])]).tolist() == [[2**53], [0.5]]


def test_a_python_integer_that_does_not_fit_is_not_wrapped_round(device):
    labels = device.put(Ragged.from_list([[1, 2]], dtype=np.uint16))
    with pytest.raises(OverflowError, match="-100 out of bounds for uint16"):
        np.where(labels > 1, labels, -100)
    with pytest.raises(OverflowError, match="-100 out of bounds for uint16"):
        labels[0] = [-100, 2]
    assert device.get(np.where(labels > 1, labels, 65535)).tolist() == [[65535, 2]]
