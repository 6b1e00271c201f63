"""`segment_reduce`, `segment_softmax` and `segment_repeat`: their results, gradients and errors."""

import functools
import gc
import weakref

import numpy as np
import pytest
import torch

import cuseq
from cuseq.torch import segment_reduce, segment_repeat, segment_softmax
from tests.pytorch import common
from tests.pytorch.common import jagged, with_gradients
from tests.pytorch.segment_cases import LENGTHS, WITH_GRADIENTS, WITHOUT_GRADIENTS, apply, awkward, by_loop, drawn

assert_close = functools.partial(common.assert_close, equal_nan=True)


@pytest.mark.parametrize("operation", WITH_GRADIENTS)
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_results_and_gradients_are_those_of_a_loop(where, operation, shape):
    x = drawn(operation, LENGTHS, shape, where)
    assert_close(*(with_gradients([call(operation, x, LENGTHS)], [x]) for call in (apply, by_loop)))


@pytest.mark.parametrize("operation", WITH_GRADIENTS)
def test_gradcheck_and_gradgradcheck(where, operation):
    lengths = [3, 0, 1, 2]
    x = drawn(operation, lengths, where=where)

    def finite(x):
        result = apply(operation, x, lengths)
        return result if operation in ("softmax", "repeat") else result[[0, 2, 3]]

    assert torch.autograd.gradcheck(finite, x, fast_mode=x.is_cuda, check_batched_grad=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(finite, x, fast_mode=x.is_cuda, check_batched_grad=True)


def test_the_lengths_come_by_position_by_name_or_from_a_jagged_tensor():
    x = torch.arange(5.0)
    nested = torch.nested.nested_tensor([x[:3], x[3:]], layout=torch.jagged)
    sums = [segment_reduce(x, [3, 2], "sum"), segment_reduce(x, "sum", lengths=[3, 2])]
    sums += [segment_reduce(nested, "sum"), segment_reduce(nested, None, "sum")]
    assert [each.tolist() for each in sums] == [[3, 7]] * 4
    with pytest.raises(TypeError, match="once each"):
        segment_reduce(x, [3, 2], "sum", lengths=[3, 2])


def test_a_product_with_zeros_has_exact_derivatives():
    x = torch.tensor([2, 0, 3, 0, 0, 5, 0, 0, 0, 0], dtype=torch.float64, requires_grad=True)
    product = functools.partial(segment_reduce, lengths=[3, 3, 3, 1], operation="prod")
    assert torch.autograd.grad(product(x).sum(), x)[0].tolist() == [0, 6, 0, 0, 0, 0, 0, 0, 0, 1]
    assert torch.autograd.gradgradcheck(product, x)


@pytest.mark.parametrize("operation", WITHOUT_GRADIENTS)
def test_positions_and_truths(where, operation):
    values, lengths = awkward()
    found = segment_reduce(values.to(where).requires_grad_(), lengths, operation)
    assert_close(found.cpu(), by_loop(operation, values, lengths))


@pytest.mark.parametrize(("operation", "sign"), [("max", 1), ("min", -1)])
def test_a_tie_or_a_nan_gives_its_gradient_to_the_first(where, operation, sign):
    rows = [1, 4, 4, 9, torch.nan, torch.nan, -torch.inf, -torch.inf]
    x = (sign * torch.tensor(rows, device=where)).requires_grad_()
    found = segment_reduce(x, [3, 3, 0, 2], operation)
    assert_close(sign * found.cpu(), torch.tensor([4, torch.nan, -torch.inf, -torch.inf]))
    upstream = torch.tensor([torch.inf, 2, torch.nan, 3], device=where)
    assert torch.autograd.grad(found, x, upstream)[0].tolist() == [0, torch.inf, 0, 0, 2, 0, 3, 0]


def test_logsumexp_has_a_gradient_where_rows_are_masked(where):
    x = torch.tensor([0, -torch.inf, -torch.inf, -torch.inf, -1e30, -1e30], device=where, requires_grad=True)
    found = segment_reduce(x, [2, 2, 2], "logsumexp")
    assert torch.autograd.grad(found.sum(), x)[0].tolist() == [1, 0, 0, 0, 0.5, 0.5]


@pytest.mark.parametrize("operation", WITH_GRADIENTS)
@pytest.mark.parametrize(("lengths", "width"), [([], 2), ([0, 0], 2), ([2, 1], 0)])
def test_nothing_to_pool(where, operation, lengths, width):
    x = drawn(operation, lengths, (width,), where)
    found, gradient = with_gradients([apply(operation, x, lengths)], [x])
    assert found.shape == (sum(lengths) if operation in ("softmax", "repeat") else len(lengths), width)
    assert_close(gradient, torch.zeros_like(x))


@pytest.mark.parametrize("operation", WITH_GRADIENTS)
@pytest.mark.parametrize("has_gaps", [False, True])
def test_jagged_tensors(where, operation, has_gaps):
    padded = torch.randn(3, 6, 2, dtype=torch.float64).to(where).requires_grad_()
    starts, lengths = torch.tensor([[1, 0, 2], [3, 0, 4]], device=where)
    each = [padded[0, 1:4], padded[1, :0], padded[2, 2:]]
    x = torch.nested.narrow(padded, 1, starts, lengths, layout=torch.jagged) if has_gaps else jagged(each)
    if operation == "repeat":
        found, flat = segment_repeat(padded[:, 0], x), padded[:, 0]
    else:
        found, flat = apply(operation, x, None), torch.cat(each)
    if operation in ("softmax", "repeat"):
        assert (found + x).offsets() is x.offsets()
        found = found.values()[[1, 2, 3, 14, 15, 16, 17]] if has_gaps else found.values()
    expected = by_loop(operation, flat, [3, 0, 4])
    assert_close(*(with_gradients([result], [padded]) for result in (found, expected)))


@pytest.mark.parametrize(
    "given",
    [tuple, np.uint8, torch.IntTensor, cuseq.LoD.from_lengths, lambda own: cuseq.LoD.from_lengths([len(own)], own)],
)
@pytest.mark.parametrize("lengths", [LENGTHS, LENGTHS * 9])
def test_lengths_of_any_kind(given, lengths):
    for operation in ("mean", "max", "softmax", "repeat"):
        x = drawn(operation, lengths)
        found, expected = apply(operation, x, given(lengths)), by_loop(operation, x, lengths)
        assert_close(with_gradients([found], [x]), with_gradients([expected], [x]))


def test_lengths_may_change_before_the_backward_pass():
    x, lengths = drawn("mean", [1, 3]), torch.tensor([1, 3])
    means = segment_reduce(x, lengths, "mean")
    lengths[:] = 2
    assert torch.autograd.grad(means.sum(), x)[0][:, 0].tolist() == [1, 1 / 3, 1 / 3, 1 / 3]


@pytest.mark.parametrize("operation", WITH_GRADIENTS)
def test_strided_values_and_a_broadcast_gradient(where, operation):
    x = drawn(operation, [3, 2], (3, 4), where)
    found, expected = (call(operation, x.transpose(1, 2)[:, ::2], [3, 2]) for call in (apply, by_loop))
    assert found.is_contiguous()
    assert_close(*((result, *torch.autograd.grad(result.sum(), x)) for result in (found, expected)))


@pytest.mark.parametrize("operation", WITH_GRADIENTS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once(operation, dtype):
    lengths = [3, 4 if operation == "prod" else 3000]
    x = drawn(operation, lengths, dtype=dtype)
    wide = x.detach().double().requires_grad_()
    found, expected = apply(operation, x, lengths), by_loop(operation, wide, lengths)
    upstream = torch.rand_like(found)
    torch.testing.assert_close(found, expected.to(dtype))
    (gradient,) = torch.autograd.grad(expected, wide, upstream.double())
    # A softmax's gradient starts from its rounded result.
    tolerance = {"rtol": 0, "atol": torch.finfo(dtype).eps} if operation == "softmax" else {}
    for create_graph in (False, True):
        (ours,) = torch.autograd.grad(found, x, upstream, retain_graph=True, create_graph=create_graph)
        torch.testing.assert_close(ours, gradient.to(dtype), **tolerance)


@pytest.mark.parametrize("operation", WITH_GRADIENTS[:-1])
@pytest.mark.parametrize("kind", ["cpu", "cuda"])
def test_autocast_gives_the_dtypes_of_pytorchs_functions(operation, kind, monkeypatch):
    monkeypatch.setattr("cuseq.torch._fallback.device_fallback_reason", lambda tensor: None)  # the GPU is not real
    original = getattr(torch, {"min": "amin", "max": "amax"}.get(operation, operation))
    with torch._subclasses.FakeTensorMode():
        x = torch.empty(2, 3, dtype=torch.bfloat16, device=f"{kind}:0")
        torch.set_autocast_enabled(kind, True)  # `torch.autocast` would look for the GPU
        try:
            assert apply(operation, x, torch.ones(2, dtype=torch.int64)).dtype == original(x, 0).dtype
        finally:
            torch.set_autocast_enabled(kind, False)


def test_attention_pooling_trains_under_autocast(where):
    scorer, x = torch.nn.Linear(4, 1).to(where), torch.randn(6, 4).to(where)

    def gradient(call, is_mixed):
        with torch.autocast(where.type, torch.bfloat16, enabled=is_mixed):
            pooled = call("sum", call("softmax", scorer(x), [2, 4]) * x, [2, 4])
        return with_gradients([pooled.float()], [scorer.weight])

    assert_close(gradient(apply, True), gradient(by_loop, False), atol=0.03)


@pytest.mark.parametrize("operation", [*WITH_GRADIENTS[:-2], *WITHOUT_GRADIENTS])
@pytest.mark.parametrize("dtype", [torch.bool, torch.int8, torch.int64])
def test_integers_and_booleans_get_what_arrays_do(operation, dtype):
    x = torch.randint(-3, 4, (sum(LENGTHS), 2)).to(dtype)
    expected = torch.from_numpy(cuseq.segment_reduce(x.numpy(), LENGTHS, operation))
    assert_close(segment_reduce(x, LENGTHS, operation), expected)
    assert_close(torch.func.vmap(lambda x: segment_reduce(x, LENGTHS, operation))(x[None])[0], expected)


@pytest.mark.parametrize("operation", ["sum", "mean", "repeat"])
def test_complex_numbers(where, operation):
    x = torch.randn(2, 3, dtype=torch.complex128).to(where).requires_grad_()
    lengths = [2, 3] if operation == "repeat" else [2]
    results = [torch.view_as_real(call(operation, x.conj(), lengths).resolve_conj()) for call in (apply, by_loop)]
    assert_close(*(with_gradients([result], [x]) for result in results))


@pytest.mark.parametrize("operation", ["sum", "mean", "max", "softmax", "repeat"])
def test_the_values_are_not_kept(operation):
    x = drawn(operation)
    hidden = x * 2
    watched, result = weakref.ref(hidden.untyped_storage()), apply(operation, hidden, LENGTHS)
    del hidden
    gc.collect()
    assert watched() is None and result.requires_grad


@pytest.mark.parametrize("operation", ["sum", "mean", "max", "prod", "logsumexp", "repeat"])
@pytest.mark.parametrize("lengths", [[2, 1], [1] * 5000])
def test_a_result_may_be_changed_in_place(operation, lengths):
    x = drawn(operation, lengths, ())
    before = x.detach().clone()
    (found,) = torch.autograd.grad(apply(operation, x, lengths).mul_(2).sum(), x)
    assert_close((x.detach(), found), (before, 2 * torch.autograd.grad(apply(operation, x, lengths).sum(), x)[0]))


def test_a_shared_lod_is_uploaded_once_and_nothing_waits(emulated, torch_gpu):
    lengths = LENGTHS * 9
    x, lod = drawn("sum", lengths), cuseq.LoD.from_lengths(lengths)
    record = emulated.emulator.start_record()
    centred = x - segment_repeat(segment_reduce(x, lod, "mean"), lod)
    segment_reduce(segment_softmax(centred, lod), lod, "max").sum().backward()
    assert (len(record.launches), record.uploads, record.waits) == (10, 1, 0)


X = torch.ones(3, 2)
JAGGED = jagged([X[:1], X[1:]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: segment_reduce(X, [3], "median"), ValueError, "operation must be one of sum, .*, not 'median'"),
        (lambda: segment_reduce(X, "sum", [3]), TypeError, "lengths only by name"),
        (lambda: segment_reduce(X.numpy(), [3], "sum"), TypeError, "values must be a torch.Tensor, not ndarray"),
        (lambda: segment_reduce(X[0, 0], [1], "sum"), ValueError, "is a single number"),
        (lambda: segment_reduce(X.to_sparse(), [3], "sum"), TypeError, "must be a dense tensor"),
        (lambda: segment_reduce(X.cfloat(), [3], "max"), TypeError, "max cannot take values of torch.complex64"),
        (lambda: segment_reduce(X, [1, 1], "max"), ValueError, "values has 3 rows, but the lengths add up to 2"),
        (lambda: segment_softmax(X, torch.tensor([4, -1])), ValueError, "sequence 1 has length -1"),
        (lambda: segment_softmax(X, torch.tensor([3.0])), TypeError, "lengths must hold integers"),
        (lambda: segment_softmax(X, torch.ones(3, dtype=torch.bool)), TypeError, "lengths must hold integers"),
        (lambda: segment_softmax(X, torch.tensor([[3]])), ValueError, "lengths must be one-dimensional"),
        (lambda: segment_softmax(X, JAGGED), TypeError, "not a jagged tensor; pass its offsets"),
        (lambda: segment_softmax(X), TypeError, "values is not a jagged tensor, so it needs lengths"),
        (lambda: segment_softmax(JAGGED, [1, 2]), TypeError, "values is jagged, so it has its own lengths"),
        (lambda: segment_softmax(JAGGED.transpose(1, 2)), ValueError, "ragged in dimension 1"),
        (lambda: segment_repeat(X, [1, 2]), ValueError, "a row for each of the 2 sequences, but has 3"),
        (lambda: segment_repeat(X, JAGGED), ValueError, "a row for each of the 2 sequences, but has 3"),
        (lambda: segment_repeat(X, [1, -2, 1]), ValueError, "sequence 1 has length -2"),
        (lambda: segment_repeat(JAGGED, None), TypeError, "one row for each sequence, and then lengths"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
