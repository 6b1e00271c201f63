"""The derivatives and transforms for which the recurrent modules fall back to PyTorch's operations."""

import functools
import logging

import pytest
import torch
from torch import func
from torch.autograd import forward_ad
from torch.nn.utils._per_sample_grad import call_for_per_sample_grads
from torch.nn.utils.rnn import PackedSequence

from cuseq.torch import LSTM
from tests.pytorch.common import assert_close, jagged, packed, sequences, with_gradients
from tests.pytorch.recurrent import answers, as_hx, called, flattened, initial, one_at_a_time, twins

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore:LSTM with projections", "ignore:There is a performance drop"
)
DEEP = {"num_layers": 2, "bidirectional": True}
FORMS = {"padded": ([3, 3], lambda x: torch.stack(x, 1)), "packed": ([2, 4, 1], packed)}
for_each_module = pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("GRU", DEEP),
        ("GRU", {"bias": False}),
        ("LSTM", DEEP),
        ("LSTM", {"bias": False}),
        ("LSTM", DEEP | {"proj_size": 2, "bias": False}),
    ],
)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def tracked(lengths, where="cpu"):
    return [part.requires_grad_() for part in sequences(lengths, 3, where)]


def penalised(results, inputs):
    """First derivatives, then the derivatives of a loss on those."""
    first = torch.autograd.grad(sum(result.sin().sum() for result in results), inputs, create_graph=True)
    return with_gradients(first, inputs)


def without_cudnn():
    """For the original, whose cuDNN operation has first derivatives only."""
    return torch.backends.cudnn.flags(enabled=False)


@for_each_module
@pytest.mark.parametrize("kind", FORMS)
def test_second_derivatives(where, mode, options, kind):
    (lengths, form), (ours, theirs) = FORMS[kind], twins(mode, where, **options)
    x = tracked(lengths, where)
    start = initial(ours, len(x)) if kind == "packed" else []
    with without_cudnn():
        found = [
            penalised(called(model, form(x), start), [*x, *start, *model.parameters()]) for model in (ours, theirs)
        ]
    assert_close(*found)


@pytest.mark.parametrize("way", ["create_graph", "func"])
def test_half_precision_keeps_a_long_memory(mode, way):
    """Rounded to bfloat16 at every step, a gate this close to 1 forgets nothing, or far too much."""
    ours, theirs = twins(mode, dtype=torch.bfloat16)
    ours.bias_hh_l0.data[4:8] = theirs.bias_hh_l0.data[4:8] = 6
    x = torch.randn(200, 2, 3).bfloat16().float().requires_grad_()
    (expected,) = torch.autograd.grad(called(theirs.float(), x)[-1].sum(), x)
    ours.float()

    def loss(x):
        with torch.autocast("cpu"):
            last = called(ours, x.bfloat16())[-1]
        assert last.dtype == torch.bfloat16
        return last.float().sum()

    found = func.grad(loss)(x) if way == "func" else torch.autograd.grad(loss(x), x, create_graph=True)[0]
    assert (found - expected).norm() < 2**-8 * expected.norm()


def test_autocast_around_the_backward_pass_alone_lowers_nothing(mode):
    (ours, theirs), x = twins(mode, dtype=torch.float32), torch.randn(5, 2, 3, requires_grad=True)
    loss = ours(x)[0].sum()
    with torch.autocast("cpu"):
        found = torch.autograd.grad(loss, x, create_graph=True)
    assert_close(found, torch.autograd.grad(theirs(x)[0].sum(), x), atol=1e-6)


def test_expanded_weights_collect_each_samples_gradients(mode):
    (ours, theirs), x = twins(mode, batch_first=True), torch.randn(2, 5, 3, dtype=torch.float64)
    call_for_per_sample_grads(ours, batch_size=2)(x)[0].sum().backward()
    for number, sample in enumerate(x):
        expected = torch.autograd.grad(theirs(sample)[0].sum(), list(theirs.parameters()))
        assert_close([weight.grad_sample[number] for weight in ours.parameters()], list(expected))


def test_second_derivatives_of_jagged_input_with_an_empty_sequence(mode):
    """Through the last states: PyTorch has none through a jagged tensor."""
    ours, theirs = twins(mode, **DEEP)
    x, start = sequences([2, 0, 3], 3), initial(ours, 3)
    assert_close(
        penalised(called(ours, jagged(x), start)[1:], [*start, *ours.parameters()]),
        penalised(one_at_a_time(theirs, x, start)[1:], [*start, *theirs.parameters()]),
    )


def test_second_derivatives_with_tied_weights_and_dropout(mode):
    x, found = torch.stack(tracked([3, 3]), 1), []
    for model in twins(mode, **DEEP, dropout=0.3):
        model.weight_hh_l0_reverse = model.weight_hh_l0
        torch.manual_seed(1)
        found.append(penalised(called(model, x * model.bias_ih_l0[:3]), [x, *model.parameters()]))
    assert_close(*found)


@pytest.mark.parametrize("kind", FORMS)
def test_batched_gradients(where, mode, kind):
    lengths, form = FORMS[kind]
    x, found = tracked(lengths, where), []
    upstream = torch.randn(3, sum(lengths), 8, dtype=torch.float64).to(where)
    for model in twins(mode, where, **DEEP):
        with without_cudnn():
            states, inputs = called(model, form(x))[0].flatten(0, -2), [*x, *model.parameters()]
        gradients = functools.partial(torch.autograd.grad, states, inputs, retain_graph=True)
        found.append([gradients(upstream, is_grads_batched=True), func.vmap(gradients)(upstream)])
    assert_close(*found)


def test_pytorchs_own_checks_of_derivatives(mode):
    model, _ = twins(mode, bidirectional=True)
    given = lambda x, *start: tuple(called(model, x, start)), [torch.stack(tracked([2, 2])), *initial(model, 2)]
    options = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(*given, check_forward_ad=True, check_batched_forward_grad=True, **options)
    assert torch.autograd.gradgradcheck(*given, check_fwd_over_rev=True, **options)


@for_each_module
@pytest.mark.parametrize("dual", ["input", "start", "weight"])
def test_forward_mode_even_without_grad(where, mode, options, dual):
    ours, theirs = twins(mode, where, **options)
    x, start = packed(sequences([2, 4, 1], 3, where)), initial(ours, 3)
    primal = {"input": x.data, "start": start[-1], "weight": ours.weight_hh_l0}[dual].detach()
    tangent = torch.randn_like(primal)

    def run(model, value):
        given = x._replace(data=value) if dual == "input" else x
        hx = as_hx([*start[:-1], value] if dual == "start" else start)
        return flattened(func.functional_call(model, {"weight_hh_l0": value} if dual == "weight" else {}, (given, hx)))

    with forward_ad.dual_level(), torch.no_grad():
        found = [forward_ad.unpack_dual(result).tangent for result in run(ours, forward_ad.make_dual(primal, tangent))]
    with without_cudnn():
        expected = torch.autograd.functional.jvp(lambda value: tuple(run(theirs, value)), primal, tangent)[1]
    assert_close(found, expected)


@for_each_module
def test_gradients_of_each_sample(where, mode, options):
    ours, theirs = twins(mode, where, **options)
    samples = torch.stack(sequences([3, 3], 3, where))

    def loss(parameters, sample, model=ours):
        return sum(result.sin().sum() for result in flattened(func.functional_call(model, parameters, sample)))

    found = func.vmap(func.grad(loss), (None, 0))(dict(ours.named_parameters()), samples)
    each = [torch.autograd.grad(loss({}, sample, theirs), list(theirs.parameters())) for sample in samples]
    assert_close(list(found.values()), [torch.stack(gradients) for gradients in zip(*each, strict=True)])


def test_an_ensemble_under_vmap(mode):
    members = [twins(mode, batch_first=True) for _ in range(3)]
    x = torch.stack(sequences([4, 4], 3))
    parameters, _ = func.stack_module_state([ours for ours, _ in members])
    found = func.vmap(lambda own: flattened(func.functional_call(members[0][0], own, x)))(parameters)
    each = [called(theirs, x) for _, theirs in members]
    assert_close(found, [torch.stack(results) for results in zip(*each, strict=True)])


@pytest.mark.parametrize("transform", ["jacrev", "jacfwd", "hessian"])
def test_jacobians_and_hessians_of_packed_input(mode, transform):
    ours, theirs = twins(mode, bidirectional=True)
    data, *layout = packed(sequences([1, 2], 3))

    def loss(model):
        return lambda rows: sum(result.sin().sum() for result in called(model, PackedSequence(rows, *layout)))

    reference = torch.autograd.functional.hessian if transform == "hessian" else torch.autograd.functional.jacobian
    assert_close(getattr(func, transform)(loss(ours))(data), reference(loss(theirs), data))


def test_func_grad_with_packing_inside(mode):
    ours, theirs = twins(mode, bidirectional=True)
    x = sequences([2, 3], 3)
    found = func.grad(lambda own: func.functional_call(ours, own, (packed(x),))[0].data.sum())
    expected = torch.autograd.grad(theirs(packed(x))[0].data.sum(), list(theirs.parameters()))
    assert_close(list(found(dict(ours.named_parameters())).values()), expected)


def test_jagged_input_runs_beside_dual_tensors(mode):
    ours, theirs = twins(mode)
    x = sequences([2, 3], 3)
    with forward_ad.dual_level():
        assert_close(ours(jagged(x))[1], theirs(packed(x))[1])


def test_dropout_under_a_transform_drops_the_same_units(mode):
    ours, theirs = twins(mode, **DEEP, dropout=0.5, batch_first=True)
    x = torch.stack(sequences([4, 4], 3))
    torch.manual_seed(1)
    found = func.vjp(lambda x: called(ours, x), x)[0]
    torch.manual_seed(1)
    assert_close(found, called(theirs, x))


def test_complex_weights(mode):
    x = torch.randn(4, 2, 3, dtype=torch.complex128)
    assert_close(*(model(x) for model in twins(mode, dtype=torch.complex128)))


def test_a_projection_under_the_compiler():
    torch.compiler.reset()
    ours, theirs = twins("LSTM", proj_size=2)
    x = sequences([3, 3], 3)
    assert_close(answers(torch.compile(ours, backend="eager"), torch.stack, x), answers(theirs, torch.stack, x))


def test_each_choice_is_logged(mode, caplog):
    def logged(call):
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "cuseq"):
            call()
        return [record for record in caplog.records if record.name == "cuseq" and hasattr(record, "operation")]

    model, (x,) = twins(mode)[0], tracked([3])
    ordinary = logged(lambda: model(x)[0].sum().backward())
    assert [record.operation for record in ordinary] == ["rnn", "rnn backward"]
    assert "pytorch" not in {record.kernel for record in ordinary}
    states = model(x)[0]
    for operation, reason, call in [
        ("rnn backward", "second derivatives", lambda: torch.autograd.grad(states.sum(), x, create_graph=True)),
        ("rnn backward", "batched", lambda: torch.autograd.grad(states, x, states[None], is_grads_batched=True)),
        ("rnn", "torch.func", lambda: func.vmap(model)(x[None])),
        ("rnn", "proj_size", lambda: LSTM(3, 4, proj_size=2)(x.float())),
    ]:
        (record,) = logged(call)
        assert (record.operation, record.kernel, record.device) == (operation, "pytorch", "cpu")
        assert reason in record.message
