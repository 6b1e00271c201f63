import inspect
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from cuseq import Ragged, paddle
from tests.ragged.lists import batches, listed, numbered, strided

POOL_TYPES = ["sum", "average", "sqrt", "max", "first", "last"]
RECORDED = {
    **{f"pool_{kind}": lambda x, kind=kind: paddle.sequence_pool(x, kind, -7) for kind in POOL_TYPES},
    "softmax": lambda x: paddle.sequence_softmax(x),
    "reverse": paddle.sequence_reverse,
    "concat": lambda x, y: paddle.sequence_concat([x, y]),
    "expand": lambda x, y: paddle.sequence_expand(x, y, ref_level=0),
    "expand_as": paddle.sequence_expand_as,
    "slice": lambda x, offset, length: paddle.sequence_slice(x, offset, length),
    "pad": lambda x: paddle.sequence_pad(x, -7, maxlen=6)[0],
    "reshape": lambda x: paddle.sequence_reshape(x, 2),
    "enumerate": lambda x: paddle.sequence_enumerate(x, 3, 0),
    "scatter": lambda x, index, updates: paddle.sequence_scatter(x, index, updates),
    "conv": lambda x, filter: paddle.sequence_conv(x, filter),
}


@pytest.mark.parametrize("name", RECORDED)
def test_equal_to_recorded_paddle(device, shared, name):
    with np.load(shared / "golden/sequence_ops/paddle_fluid.npz") as saved:
        arrays = {key.partition(".")[2]: saved[key] for key in saved if key.startswith(f"{name}.")}
    given = {
        key: Ragged.from_lengths(array, arrays[f"{key}_lengths"]) if f"{key}_lengths" in arrays else array
        for key, array in arrays.items()
        if not key.endswith("_lengths")
    }
    expected = given.pop("out")
    result = device.get(RECORDED[name](**device.put(given)))
    if isinstance(expected, Ragged):
        assert result.lod == expected.lod
        result, expected = result.values, expected.values
    assert_allclose(result, expected, rtol=1e-6, atol=1e-6, strict=True)


@pytest.mark.parametrize("kind", POOL_TYPES)
def test_pooling_equals_a_loop(device, kind):
    def pool(s):
        return {"sum": s.sum(0), "average": s.mean(0), "sqrt": s.sum(0) / len(s) ** 0.5, "max": s.max(0)}.get(
            kind, s[0 if kind == "first" else -1]
        )

    @given(batches(features=[(), (3,)], depths=(1, 2), dtypes=[np.float32]))
    def holds(x):
        pooled = device.get(paddle.sequence_pool(strided(device, x), kind.upper(), pad_value=-1))
        if len(x.lod.levels) == 2:
            assert pooled.offsets.tolist() == x.lod.levels[0].tolist()
            pooled = pooled.values
        row = x.values.shape[1:]
        expected = [pool(s) if len(s) else np.full(row, -1) for s in Ragged(x.values, x.offsets)]
        assert_allclose(pooled, np.float32(expected).reshape(-1, *row), rtol=1e-6, strict=True)

    holds()


def test_first_and_last_steps(device):
    x = device.put(numbered([2, 0, 1], dtype=np.int64))
    assert device.get(paddle.sequence_first_step(x)).tolist() == [1, 0, 3]
    assert device.get(paddle.sequence_last_step(x)).tolist() == [2, 0, 3]


def test_windows_equal_a_loop(device):
    @given(batches(features=[(3,)], depths=(1,), dtypes=[np.float32]), st.integers(1, 4), st.integers(-4, 2))
    def holds(x, size, start):
        def window(sequence, begin, blank):
            return [sequence[at] if 0 <= at < len(sequence) else blank for at in range(begin, begin + size)]

        weights, bias = np.arange(size * 6, dtype=np.float32).reshape(-1, 2), np.float32([[1, 2]])
        out = paddle.sequence_conv(strided(device, x), device.put(weights), bias=device.put(bias), padding_start=start)
        assert listed(device.get(out)) == [
            [(np.ravel(window(s, t + start, [0] * 3)) @ weights + bias[0]).tolist() for t in range(len(s))]
            for s in listed(x)
        ]
        ids = x[..., 0].astype(np.int64)
        found = device.get(paddle.sequence_enumerate(device.put(ids), size, pad_value=-1))
        assert listed(found) == [[window(s, t, -1) for t in range(len(s))] for s in listed(ids)]

    holds()


def test_expand_rows_by_an_outer_level(device):
    x, y = device.put([np.float32([[1], [2], [3]]), numbered([2, 0, 1], [1, 1, 2])])
    assert device.get(paddle.sequence_expand(x, y, ref_level=0)).tolist() == [[1], [1], [3]]
    assert device.get(paddle.sequence_expand(x, y)).tolist() == [[1], [2], [3], [3]]


@pytest.mark.parametrize("pad_value", [np.float32([8]), np.float32([8, 9])])
def test_pad_with_an_array_and_back(device, pad_value):
    x = device.put(numbered([1, 0, 2], features=(2,)))
    blank = np.broadcast_to(pad_value, 2).tolist()
    for fill in (pad_value, device.put(pad_value)):
        padded, lengths = paddle.sequence_pad(x, fill)
        assert listed(device.get([padded, lengths])) == [[[[1, 2], blank], [blank] * 2, [[3, 4], [5, 6]]], [1, 0, 2]]
    assert listed(device.get(paddle.sequence_unpad(padded, lengths))) == listed(device.get(x))
    assert listed(device.get(paddle.sequence_unpad(padded[..., 0], lengths[:, None]))) == [[[1]], [], [[3], [5]]]


def test_pad_keeps_bfloat16(device):
    x = device.put(numbered([1, 0], features=(2,)).astype(ml_dtypes.bfloat16))
    padded = device.get(paddle.sequence_pad(x, np.float32([8, 9]))[0])
    assert (padded.dtype, padded.astype(int).tolist()) == (x.dtype, [[[1, 2]], [[8, 9]]])


def test_mask(device):
    lengths = device.put(np.array([[2], [0]], np.int32))
    assert device.get(paddle.sequence_mask(lengths)).tolist() == [[[1, 1]], [[0, 0]]]
    mask = device.get(paddle.sequence_mask(lengths[:, 0], maxlen=3, dtype="float32"))
    assert (mask.tolist(), mask.dtype) == ([[1, 1, 0], [0, 0, 0]], np.float32)


def test_scatter_leaves_its_input_and_takes_empty_sequences(device):
    table = device.put(np.ones((2, 3), np.float32))
    index, updates = device.put([Ragged.from_list([[], [2, 0, 2]]), numbered([0, 3])])
    assert device.get(paddle.sequence_scatter(table, index, updates)).tolist() == [[1, 1, 1], [3, 1, 5]]
    assert device.get(paddle.sequence_scatter(table, index[:, :0], updates[:, :0])).tolist() == [[1] * 3] * 2


@pytest.mark.parametrize(
    ("cells", "amounts"),
    [
        (np.int64([2**53 + 1, -(2**62) - 1]), np.uint8([0, 3])),
        (np.uint64([2**64 - 1, 2**53 + 1]), np.int8([-2, 0])),
        (np.int64([2**53 + 1, -(2**53) - 3]), np.float32([0, 0.5])),
        (np.int8([1, -1]), np.float64([-0.5, -1.5])),
    ],
)
def test_scatter_keeps_integers_exact(device, cells, amounts):
    given = device.put([cells[None], Ragged.from_list([[0, 1]]), Ragged.from_lengths(amounts, [2])])
    found = device.get(paddle.sequence_scatter(*given))
    exact = [int(cell + Fraction(amount)) for cell, amount in zip(cells.tolist(), amounts.tolist(), strict=True)]
    assert (found.tolist(), found.dtype) == ([exact], cells.dtype)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_the_average_of_integers_is_exact(device, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    sequences = [[most], [most, most - 2, most], [least, least + 1], [least] * 3, [least, most], [1] * 300]
    found = device.get(paddle.sequence_pool(device.put(Ragged.from_list(sequences, dtype=dtype)), "average"))
    assert (found.tolist(), found.dtype) == ([int(Fraction(sum(s), len(s))) for s in sequences], dtype)


def test_the_sqrt_pool_of_integers_does_not_fall_short_of_a_whole_number(device):
    x = device.put(Ragged.from_list([[49] + [0] * 2400]))
    assert device.get(paddle.sequence_pool(x, "sqrt")).tolist() == [1]


@pytest.mark.parametrize(
    ("arguments", "options", "padding"),
    [
        ([True], {}, 0),
        ([np.True_], {}, 0),
        ([False, -3], {}, -3),
        ([True], {"pad_value": -3}, -3),
        ([], {"is_test": True}, 0),
        ([1], {}, 1),
        ([], {"pad_value": True}, 1),
    ],
)
def test_a_bool_in_the_third_place_of_pool_is_fluids_is_test(arguments, options, padding):
    x = Ragged.from_lengths(np.float32([5]), [0, 1])
    assert paddle.sequence_pool(x, "max", *arguments, **options).tolist() == [padding, 5]


def test_booleans_are_padded_with_a_bool():
    assert paddle.sequence_pool(Ragged.from_lengths(np.array([False]), [0, 1]), "max", True).tolist() == [True, False]


@pytest.mark.parametrize(("maxlen", "width"), [(-1, 2), (np.int32([-1]), 2), (np.int32([3]), 3), (np.array(3), 3)])
def test_maxlen_in_paddles_forms(device, maxlen, width):
    x, maxlen = device.put([numbered([1, 2]), maxlen])
    padded, lengths = paddle.sequence_pad(x, 0, maxlen)
    assert device.get(padded).tolist() == [[1, 0, 0][:width], [2, 3, 0][:width]]
    assert device.get(paddle.sequence_mask(lengths, maxlen)).tolist() == [[1, 0, 0][:width], [1, 1, 0][:width]]


# As fluid 1.8.5 and Paddle 3.3 declare them.
SIGNATURES = {
    "sequence_concat": "input name",
    "sequence_enumerate": "input win_size pad_value name",
    "sequence_expand": "x y ref_level name",
    "sequence_expand_as": "x y name",
    "sequence_mask": "x maxlen dtype name",
    "sequence_pad": "x pad_value maxlen name",
    "sequence_reshape": "input new_dim",
    "sequence_reverse": "x name",
    "sequence_scatter": "input index updates name",
    "sequence_slice": "input offset length name",
    "sequence_softmax": "input use_cudnn name",
    "sequence_unpad": "x length name",
    "viterbi_decode": "potentials transition_params lengths include_bos_eos_tag name",
    "ViterbiDecoder": "transitions include_bos_eos_tag name",
}


@pytest.mark.parametrize("function", SIGNATURES)
def test_layers_without_parameters_take_paddles_arguments(function):
    assert list(inspect.signature(getattr(paddle, function)).parameters) == SIGNATURES[function].split()


def test_create_lod_tensor(device):
    x = paddle.create_lod_tensor(device.put(np.arange(3)), [[1, 1], [2, 1]])
    assert listed(device.get(x)) == [[[0, 1]], [[2]]]
    assert listed(device.get(paddle.create_lod_tensor(x, [[1, 2]]))) == [[0], [1, 2]]
    ids = paddle.create_lod_tensor([[4, 5], [6]], [[2, 1]])
    assert (listed(ids), ids.dtype) == ([[[4], [5]], [[6]]], np.int64)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: paddle.sequence_pool(x, "median"), ValueError, "pool_type must be one of"),
        (lambda x: paddle.sequence_pool(x.values, "sum"), TypeError, "input must be a Ragged"),
        (lambda x: paddle.sequence_concat([]), TypeError, "one Ragged or more"),
        (lambda x: paddle.sequence_expand(x, x, 1), ValueError, "ref_level"),
        (lambda x: paddle.sequence_expand_as(x, x), ValueError, "x has 3 entries, but y has 2 sequences"),
        (lambda x: paddle.sequence_slice(x, [0, 1], [1, 1]), ValueError, "beyond sequence 1, of length 1"),
        (lambda x: paddle.sequence_slice(x, [0], [1]), ValueError, "offset has 1 entries"),
        (lambda x: paddle.sequence_pad(x, 0, 1), ValueError, "sequence 0 has length 2"),
        (lambda x: paddle.sequence_pad(x, [1, 2]), ValueError, "one value or a row"),
        (lambda x: paddle.sequence_pad(x, 0, -2), ValueError, "maxlen must be at least -1"),
        (lambda x: paddle.sequence_mask([1], [2, 3]), ValueError, "maxlen must be one integer"),
        (lambda x: paddle.sequence_mask([1], 2.5), TypeError, "maxlen must be an integer"),
        (lambda x: paddle.sequence_mask(x.values), TypeError, "must hold integers"),
        (lambda x: paddle.sequence_reshape(x, 2), ValueError, "sequence 1 holds 3 numbers"),
        (lambda x: paddle.sequence_enumerate(x, 2), ValueError, r"must have shape \(rows, 1\)"),
        (lambda x: paddle.sequence_conv(x, x.values[:2]), ValueError, "filter has 2 rows"),
        (lambda x: paddle.sequence_scatter(x.values[:2], x[..., 0].astype(int), x[..., 0]), IndexError, "is 4"),
        (lambda x: paddle.create_lod_tensor([[1], [2, 3]], [[2, 1]]), ValueError, "sequence 0 has length 1 against 2"),
    ],
)
def test_bad_input_is_named(device, call, error, message):
    with pytest.raises(error, match=message):
        call(device.put(numbered([2, 1], features=(3,))))


def test_a_row_of_padding_that_integers_cannot_hold_is_refused(device):
    x = device.put(Ragged.from_lengths(np.ones((3, 2), np.int32), [1, 2]))
    assert device.get(paddle.sequence_pad(x, [7.0, 8.0])[0])[0, 1].tolist() == [7, 8]
    with pytest.raises(ValueError, match=r"pad_value is .* which int32 cannot hold"):
        paddle.sequence_pad(x, [0.5, 1])


def test_a_lod_tensor_of_empty_lists_has_no_dtype_of_its_own():
    empty, large = (paddle.create_lod_tensor([row], [[len(row)]]) for row in ([], [2**53 + 1]))
    assert paddle.sequence_concat([empty, large]).values.tolist() == [[2**53 + 1]]


def test_expanding_converts_no_objects():
    objects, y = np.array([1, 2.5], object), Ragged.from_list([[0, 0], [0]])
    for expanded in (paddle.sequence_expand(objects, y), paddle.sequence_expand_as(objects, y).values):
        assert (expanded.dtype, expanded.tolist()) == (object, [1, 1, 2.5])


@pytest.mark.parametrize(("kind", "total"), [("sum", 400), ("sqrt", 200)])
def test_pooled_integers_do_not_wrap_round(device, kind, total):
    x = device.put(Ragged.from_list([[1], [100] * 4], dtype=np.int8))
    with pytest.raises(ValueError, match=f"{kind} is {total}, which int8 cannot hold"):
        paddle.sequence_pool(x, kind)
    assert device.get(paddle.sequence_pool(x.astype(np.int16), kind)).tolist() == [1, total]


@pytest.mark.parametrize(("cell", "amount"), [(np.int8(100), 100), (np.uint8(1), -2), (np.int8(100), 100.0)])
def test_scattered_integers_do_not_wrap_round(device, cell, amount):
    given = device.put([np.full((1, 1), cell), Ragged.from_list([[0]]), Ragged.from_list([[amount]])])
    with pytest.raises(ValueError, match=f"total is {int(cell) + int(amount)}, which {cell.dtype} cannot hold"):
        paddle.sequence_scatter(*given)


def test_a_row_of_padding_does_not_overflow_to_infinity(device):
    x = device.put(Ragged.from_lengths(np.ones((1, 2), np.float16), [1, 0]))
    for row in ([-1e9, 0], device.put(np.array([-1e9, 0]))):
        with pytest.raises(ValueError, match="which float16 cannot hold"):
            paddle.sequence_pad(x, row)
