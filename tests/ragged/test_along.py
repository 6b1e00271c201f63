"""A NumPy function means, along a sequence, what it means on that sequence alone."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cuseq import LoD, Ragged
from tests.ragged.lists import listed, numbered, strided
from tests.segment.loops import BFLOAT16, FEW_DTYPES_QUICKLY, assert_close, flat, sample

REDUCTIONS = {
    "median": np.median,
    "quantile": lambda x, **options: np.quantile(x, 0.3, **options),
    "nansum": np.nansum,
    "nanmean": np.nanmean,
    "nanmin": np.nanmin,
    "nanmax": np.nanmax,
}
TRANSFORMS = {
    "diff": np.diff,
    "second diff": lambda x, axis: np.diff(x, 2, axis),
    "roll": lambda x, axis: np.roll(x, 2, axis),
    "roll back": lambda x, axis: np.roll(x, -7, axis),
    "running min": np.minimum.accumulate,
    "running max": np.maximum.accumulate,
}
FUNCTIONS = REDUCTIONS | TRANSFORMS
METHODS = (
    "inverted_cdf", "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf", "hazen", "weibull",
    "linear", "median_unbiased", "normal_unbiased", "lower", "higher", "midpoint", "nearest",
)  # fmt: skip
if np.__version__ == "2.0.0":  # whose "closest_observation" breaks ties to the wrong side
    METHODS = tuple(method for method in METHODS if method != "closest_observation")


def quietly(function, *arguments, **options):
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        return function(*arguments, **options)


def check(device, name, x):
    """Against NumPy on each sequence, in float64 for floats. NumPy refuses to reduce some empty sequences."""
    function, levels = FUNCTIONS[name], len(x.lod.levels)
    result = device.get(function(strided(device, x), axis=levels))
    is_float = x.dtype.kind in "fV"
    sequences = Ragged(x.values.astype(float) if is_float else x.values, x.offsets).to_list()
    if name in REDUCTIONS:
        assert len(flat(result)) == len(sequences)
        found = flat(result)[x.lengths > 0, None]
        sequences = [sequence for sequence in sequences if len(sequence)]
    else:
        assert [level.tolist() for level in result.lod.levels[:-1]] == [level.tolist() for level in x.lod.levels[:-1]]
        found = Ragged(result.values, result.offsets).to_list()
    for ours, sequence in zip(found, sequences, strict=True):
        expected = quietly(function, sequence, axis=0, **{"keepdims": True} if name in REDUCTIONS else {})
        assert_close(ours, quietly(expected.astype, x.dtype) if is_float else expected)


def with_gaps(lengths, shape=(), dtype=np.float32):
    values = sample(sum(lengths), shape, dtype)
    if values.dtype.kind in "fV":
        values[np.random.default_rng(1).random(values.shape) < 0.1] = np.nan
    return Ragged.from_lengths(values, lengths)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("shape", [(), (4,)])
def test_equal_to_numpy_on_each_sequence(device, name, shape):
    lengths = [0, 3, 1, 0, 2, 33, 4, 1100 if not shape else 130, 5, 0]
    x = with_gaps(lengths, shape)
    x[7] = sample(lengths[7], shape, np.float32)
    check(device, name, Ragged(x.values, LoD.from_lengths([3, 0, 7], lengths)))


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", FEW_DTYPES_QUICKLY, ids=str)
def test_any_lengths_and_type_on_the_host(host, name, dtype):
    if (name, dtype) == ("quantile", bool):
        with pytest.raises(TypeError, match="boolean subtract"):  # as NumPy says
            np.quantile(with_gaps([2], (), dtype), 0.3)
        return

    @given(st.lists(st.integers(0, 5) | st.integers(0, 70), max_size=4), st.sampled_from([(), (1,), (2, 3)]))
    def holds(lengths, shape):
        check(host, name, with_gaps(lengths, shape, dtype))

    holds()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("diff", bool), ("diff", np.int8), ("diff", np.float16), ("roll", np.int8), ("roll", np.float16),
        ("median", np.int32), ("median", BFLOAT16), ("quantile", np.float64), ("nanmean", np.float16),
        ("running max", np.int64),
    ],
)  # fmt: skip
def test_other_types_on_a_gpu(gpu, name, dtype):
    check(gpu, name, with_gaps([3, 0, 70, 4], (3,), dtype))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_nan_and_infinities_as_in_numpy(device, name):
    nan, inf = np.nan, np.inf
    sequences = [[nan], [nan] * 40, [nan, 1, 2], [2, 1, nan], [inf], [-inf, nan], [1, inf, 2], [inf, -inf]]
    check(device, name, Ragged.from_list(sequences, dtype=np.float32))


def test_nansum_converts_each_value_to_an_integer_dtype_first(device):
    x = device.put(Ragged.from_list([[0.6, np.nan, 1.6], [np.nan]]))
    assert device.get(np.nansum(x, axis=1, dtype=np.int64)).tolist() == [1, 0]


def test_the_middle_of_an_odd_length_does_not_overflow(device):
    assert device.get(np.median(device.put(Ragged.from_list([[1, 3e38, 3e38]], dtype="f")))) == np.float32(3e38)


@pytest.mark.parametrize("lengths", [[0], [0, 2]])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_what_an_empty_sequence_gives(device, lengths, shape):
    x = device.put(numbered(lengths, features=shape))
    firsts = [device.get(function(x, axis=1))[0].flat[0] for function in REDUCTIONS.values()]
    assert_array_equal(firsts, [np.nan, np.nan, 0, np.nan, np.inf, -np.inf])
    assert device.get(np.quantile(x.astype(np.int16), 0.5, axis=1, method="lower"))[0].flat[0] == -(2**15)


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("axis", [None, 1, -1, (1, 3), (3, 2), (0, 1, 2, 3)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions_of_equal_lengths_behave_as_a_plain_array(device, name, axis, keepdims):
    x = with_gaps([3, 3], (2, 2)) if "nan" in name else numbered([3, 3], features=(2, 2)) * 7 % 5
    result = device.get(REDUCTIONS[name](device.put(x), axis=axis, keepdims=keepdims))
    expected = quietly(REDUCTIONS[name], x.to_padded(), axis=axis, keepdims=keepdims)
    assert_allclose(result.to_padded() if isinstance(result, Ragged) else result, expected, 1e-5, strict=True)


@pytest.mark.parametrize(
    "call",
    [
        np.diff, np.median, np.nansum, lambda x: np.diff(x, 0), lambda x: np.diff(x, 9, 1), lambda x: np.roll(x, 3),
        lambda x: np.diff(x, axis=1, prepend=0), lambda x: np.diff(x, prepend=np.float32(1), append=x[..., :1]),
        lambda x: np.diff(x, 2, 1, x[:, :1], np.float32(9)), lambda x: np.roll(x, 1, -1), lambda x: np.roll(x, 0, 1),
        lambda x: np.roll(x, (1, -1), (1, 2)), lambda x: np.roll(x, [1, 1], 1), lambda x: np.roll(x, 2**62, 1),
        lambda x: np.maximum.accumulate(x, -1), lambda x: np.minimum.accumulate(x, 1, np.int8),
        lambda x: np.nansum(x, 1, np.float64), lambda x: np.quantile(x, [0.25, 1], axis=1),
        lambda x: np.quantile(x, [0.25, 1], keepdims=True), lambda x: np.quantile(x.astype(int), 1, 1),
        lambda x: np.median(a=x, axis=1, overwrite_input=True), lambda x: np.diff(x + 1j * x * x, axis=1),
    ],
)  # fmt: skip
def test_numpys_arguments_and_default_axis(device, call):
    x = numbered([3, 3], features=(2,)) * 7 % 5
    result = device.get(call(device.put(x)))
    assert_allclose(result.to_padded() if isinstance(result, Ragged) else result, call(x.to_padded()), strict=True)


def test_a_prepended_first_row_keeps_the_lengths(device):
    x = device.put(Ragged.from_list([[1, 4, 9], [], [7]]))
    assert listed(device.get(np.diff(x, prepend=x[:, :1]))) == [[0, 3, 5], [], [0]]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_every_method_of_quantile(host, method, dtype):
    x, q = Ragged.from_lengths(sample(55, (), dtype), range(1, 11)), [0, 0.1, 0.25, 0.5, 0.7, 1]
    expected = np.stack([np.quantile(sequence, q, method=method) for sequence in x], axis=1)
    assert_allclose(np.quantile(x, q, axis=1, method=method), expected, atol=1e-14, strict=True)
    assert_allclose(np.quantile(x, q[2:], axis=1, method=method), expected[2:], atol=1e-14, strict=True)


@pytest.mark.parametrize("method", METHODS)
def test_numpy_is_not_called_for_each_length(monkeypatch, method):
    x = Ragged.from_list(map(np.arange, range(1, 42)))
    q = np.linspace(0, 1, 21)
    expected = np.stack([np.quantile(sequence, q, method=method) for sequence in x], axis=1)
    quantile, calls = np.quantile, []
    monkeypatch.setattr(np, "quantile", lambda *given, **options: calls.append(given) or quantile(*given, **options))
    assert_allclose(quantile(x, q, axis=1, method=method), expected, atol=1e-14, strict=True)
    assert len(calls) <= 2


def test_several_quantiles_of_nested_sequences_come_in_a_list(device):
    low, high = device.get(np.quantile(device.put(numbered([2, 1], [3, 1, 2])), [0, 0.5], axis=2))
    assert (listed(low), listed(high)) == ([[1, 4], [5]], [[2, 4], [5.5]])


@pytest.mark.parametrize("dtype", [object, str, "M8[s]"])
def test_rows_of_any_dtype_roll(dtype):
    values = np.arange(5).astype(dtype)
    assert_array_equal(np.roll(Ragged(values, [0, 3, 5]), 1, axis=1).values, values[[2, 0, 1, 4, 3]], strict=True)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_axis_crosses_sequences(name):
    with pytest.raises(ValueError, match=r"across sequences.*axis=1 runs along each sequence"):
        FUNCTIONS[name](numbered([1, 2]), axis=0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (np.maximum.accumulate, ValueError, "axis=1 runs along each sequence"),
        (lambda x: np.minimum.accumulate(x, 1, out=x), TypeError, "minimum.accumulate of a Ragged does not take out="),
        (lambda x: np.diff(x, append=[0]), ValueError, r"append must be a Ragged or have shape \(sequences, steps\)"),
        (lambda x: np.diff(x, -1), ValueError, "n must be at least 0"),
        (lambda x: np.diff(np.ones((2, 1)), prepend=x), TypeError, "must be the Ragged"),
        (lambda x: np.roll(x, 0.5, 1), TypeError, "shift must be an integer, not float"),
        (lambda x: np.roll(x, 2**63, 1), ValueError, "shift must fit in 64 bits"),
        (lambda x: np.quantile(x, 50), ValueError, r"range \[0, 1\]"),
        (lambda x: np.quantile(x, [[0.5]]), ValueError, "q must be a number or a list"),
        (lambda x: np.quantile(x, 0.5, method="best"), ValueError, "not a valid method"),
        (lambda x: np.quantile(x, 0.5, weights=x), TypeError, "does not take weights="),
        (lambda x: np.median(x, out=np.ones(())), TypeError, "does not take out="),
        (lambda x: np.median(x.astype(str)), TypeError, "median takes integers"),
        (lambda x: np.nanmax(x, initial=0), TypeError, "nanmax of a Ragged does not take initial="),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(numbered([1, 2]))


@pytest.mark.parametrize(
    ("dtype", "values", "positions"),
    [
        ("float32", [1, np.nan, np.inf, 1, -np.inf], [2, 0, 3, 4, 1]),
        ("int8", [1, -128, 127, 1, 0], [2, 0, 3, 4, 1]),
        ("uint8", [1, 0, 255, 1, 1], [2, 0, 3, 4, 1]),
        ("bool", [0, 1, 0, 1, 0], [1, 3, 0, 2, 4]),
        ("datetime64[D]", ["2020-01-01", "NaT", "2021-01-01", "2020-01-01", "1900-01-01"], [2, 0, 3, 4, 1]),
    ],
)
def test_a_descending_sort_is_stable_and_leaves_nan_last(device, dtype, values, positions):
    values = np.array(values, dtype)
    if device.xp is not np and values.dtype.kind == "M":
        pytest.skip("dates stay on the host")
    x = device.put(Ragged.from_lengths(np.tile(values, 2), [5, 0, 5]))
    assert listed(device.get(x.argsort(axis=1, descending=True))) == [positions, [], positions]
    x.sort(axis=1, descending=True)
    assert_array_equal(device.get(x.values), np.tile(values[positions], 2), strict=True)
