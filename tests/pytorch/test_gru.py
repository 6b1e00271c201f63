"""`cuseq.torch.GRU` beside `torch.nn.GRU`."""

import copy
import pickle
import re

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations
from torch.nn.utils.rnn import PackedSequence
from torch.utils.checkpoint import checkpoint

from cuseq.torch import GRU
from tests.pytorch.common import assert_close, jagged, packed, sequences, with_gradients

OPTIONS = [
    {},
    {"bias": False, "batch_first": True},
    {"num_layers": 2, "bidirectional": True},
    {"num_layers": 3, "bidirectional": True, "bias": False, "batch_first": True},
]


def twins(where="cpu", **options):
    theirs = nn.GRU(3, 4, **options, device=where, dtype=torch.float64)
    ours = GRU(3, 4, **options, device=where, dtype=torch.float64)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def initial(model, *batch):
    return torch.randn(len(model.all_weights), *batch, 4).to(model.weight_hh_l0).requires_grad_()


def answers(model, form, x, h0):
    x = [part.clone().requires_grad_() for part in x]
    output, last = model(form(x), h0)
    output = output.data if isinstance(output, PackedSequence) else output
    return with_gradients([output, last], [*x, *model.parameters(), *([] if h0 is None else [h0])])


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("with_h0", [False, True])
@pytest.mark.parametrize("kind", ["padded", "unbatched", "sorted", "unsorted"])
def test_results_and_gradients(where, options, with_h0, kind):
    ours, theirs = twins(where, **options)
    lengths, form = {
        "padded": ([5, 5, 5], lambda x: torch.stack(x, 0 if ours.batch_first else 1)),
        "unbatched": ([5], lambda x: x[0]),
        "sorted": ([6, 5, 3, 3], lambda x: packed(x, enforce_sorted=True)),
        "unsorted": ([1, 2, 7, 2, 4], packed),
    }[kind]
    x = sequences(lengths, 3, where)
    h0 = initial(ours, *([] if kind == "unbatched" else [len(x)])) if with_h0 else None
    assert_close(answers(ours, form, x, h0), answers(theirs, form, x, h0))


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("gaps", [False, True])
def test_jagged_equals_one_sequence_at_a_time(where, options, gaps):
    ours, theirs = twins(where, **options)
    lengths, h0 = [0, 3, 2, 5], initial(ours, 4)
    padded = torch.full((4, 6, 3), torch.nan, dtype=torch.float64, device=where)
    for row, part in zip(padded, sequences(lengths, 3, where), strict=True):
        row[1 : 1 + len(part)] = part
    padded.requires_grad_()
    parts = [row[1 : 1 + length] for row, length in zip(padded, lengths, strict=True)]
    x = jagged(parts)
    if gaps:
        starts = torch.tensor([1, 7, 13, 19, 24], device=where)
        x = torch.nested.nested_tensor_from_jagged(padded.flatten(0, 1), starts, torch.tensor(lengths, device=where))
    output, last = ours(x, h0)
    alone = [theirs(part, h0[:, n]) for n, part in enumerate(parts) if n]
    expected = torch.cat([states for states, _ in alone]), torch.stack([h0[:, 0], *(h for _, h in alone)], 1)
    assert output.shape[:2] == x.shape[:2]
    starts = output.offsets().tolist()
    found = torch.cat([output.values()[start : start + length] for start, length in zip(starts, lengths, strict=False)])
    assert_close(
        with_gradients([found, last], [padded, h0, *ours.parameters()]),
        with_gradients(expected, [padded, h0, *theirs.parameters()]),
    )


def test_a_jagged_result_adds_to_its_input_and_pads_to_the_longest():
    x = jagged(sequences([2, 4], 3, dtype=torch.float32))
    output, _ = GRU(3, 3)(x)
    assert torch.nested.to_padded_tensor(output + x, 0).shape == output.to_padded_tensor(0).shape == (2, 4, 3)


@pytest.mark.parametrize("output", [0, 1])
def test_a_loss_on_one_result_alone(where, output):
    x = torch.stack(sequences([4, 4], 3, where))
    found = [torch.autograd.grad(m(x)[output].sum(), list(m.parameters())) for m in twins(where, bidirectional=True)]
    assert_close(*found)


@pytest.mark.parametrize("shape", [(5, 0, 3), (0, 2, 3)])
def test_empty_batches(where, shape):
    model, _ = twins(where, num_layers=2)
    h0 = initial(model, shape[1])
    output, last = model(torch.zeros(shape, dtype=torch.float64, device=where), h0)
    assert output.shape == (*shape[:2], 4)
    assert_close(last, h0)
    (output.sum() + last.sum()).backward()
    assert_close(h0.grad, torch.ones_like(h0))
    assert not any(parameter.grad.any() for parameter in model.parameters())


@pytest.mark.parametrize("options", OPTIONS)
def test_one_seed_gives_the_same_module(options):
    made = []
    for kind in (GRU, nn.GRU):
        torch.manual_seed(3)
        made.append((kind(3, 4, **options), torch.rand(1)))
    (ours, our_next), (theirs, their_next) = made
    assert list(ours.state_dict()) == list(theirs.state_dict()) and repr(ours) == repr(theirs)
    assert_close([ours.all_weights, our_next], [theirs.all_weights, their_next], atol=0)
    theirs.load_state_dict(ours.state_dict())
    ours.flatten_parameters()


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("form", [packed, torch.stack])
def test_one_seed_drops_the_same_units_on_the_cpu(batch_first, form):
    models = twins(num_layers=3, dropout=0.4, bidirectional=True, batch_first=batch_first)
    x, found = sequences([2, 5, 3] if form is packed else [4, 4, 4], 3), []
    for training in (True, False):
        for model in models:
            torch.manual_seed(1)
            found.append(answers(model.train(training), form, x, None))
    assert_close(found[::2], found[1::2])
    assert not torch.allclose(found[0][0], found[2][0])


def test_dropout_spares_the_first_layer_of_jagged_input(where):
    model, _ = twins(where, num_layers=2, dropout=0.5)
    x = jagged(sequences([3, 6], 3, where))
    dropped, whole = model(x)[1], model.eval()(x)[1]
    assert torch.equal(dropped[0], whole[0]) and not torch.allclose(dropped[1], whole[1])


@pytest.mark.parametrize(
    "arguments", [(3, 0), (3, 4.0), (0, 4), (3, 4, 0), (3, 4, 2, True, False, 1.5), (3, 4, 1, "yes")]
)
def test_bad_arguments_raise_the_same(arguments):
    with pytest.raises((TypeError, ValueError)) as theirs:
        nn.GRU(*arguments)
    with pytest.raises(theirs.type, match=re.escape(str(theirs.value))):
        GRU(*arguments)


@pytest.mark.parametrize(
    ("x", "h0"),
    [
        ((3,), None),
        ((5, 2, 9), None),
        ((5, 2, 3), (1, 3, 4)),
        ((5, 2, 3), (1, 4)),
        ((5, 3), (1, 1, 4)),
        ((5, 3), (2, 4)),
    ],
)
def test_bad_shapes_raise_the_same(x, h0):
    given = torch.zeros(x), None if h0 is None else torch.zeros(h0)
    with pytest.raises((RuntimeError, ValueError)) as theirs:
        nn.GRU(3, 4)(*given)
    with pytest.raises(theirs.type, match=re.escape(str(theirs.value))):
        GRU(3, 4)(*given)


def test_other_bad_input():
    model = GRU(3, 4)
    with pytest.raises(ValueError, match=r"input dtype \(torch.float64\) does not match weight"):
        model(torch.zeros(5, 3, dtype=torch.float64))
    with pytest.raises(TypeError, match="int64"):
        model(torch.zeros(5, 3, dtype=torch.int64))
    with pytest.raises(TypeError, match=r"input must be a torch\.Tensor, not ndarray"):
        model(torch.zeros(5, 3).numpy())
    with pytest.raises(TypeError, match=r"hx must be a torch\.Tensor, not tuple"):
        model(torch.zeros(5, 3), (torch.zeros(1, 4),) * 2)
    for batch_sizes in ([2, 3], [3, 1], [6, -1]):
        with pytest.raises(ValueError, match="batch_sizes"):
            model(PackedSequence(torch.zeros(5, 3), torch.tensor(batch_sizes)))
    with pytest.raises(ValueError, match="5 rows"):
        model(torch.nested.nested_tensor_from_jagged(torch.zeros(5, 3), torch.tensor([0, 2, 9])))
    with pytest.raises(ValueError, match="ragged in dimension 1"):
        model(jagged([torch.zeros(3, 3), torch.zeros(2, 3)]).transpose(1, 2))
    model.bias_hh_l0 = nn.Parameter(torch.zeros(5))
    with pytest.raises(ValueError, match="bias_hh has shape"):
        model(torch.zeros(5, 3))


def test_offsets_that_change_in_place_are_read_again():
    model, _ = twins()
    x, offsets = sequences([5], 3)[0], torch.tensor([0, 2, 5])
    model(torch.nested.nested_tensor_from_jagged(x, offsets))
    offsets.numpy()[1] = 4
    assert_close(model(torch.nested.nested_tensor_from_jagged(x, offsets))[1], model(jagged([x[:4], x[4:]]))[1])


def test_time_major_results_can_be_viewed():
    assert GRU(3, 4)(torch.zeros(5, 2, 3))[0].view(10, 4).is_contiguous()


def test_copies_parametrisations_and_checkpointing():
    ours, theirs = twins(bidirectional=True)
    x = sequences([3, 1, 2], 3)
    assert b"cuseq.torch._" not in pickle.dumps(ours)
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert_close(answers(twin, packed, x, None), answers(theirs, packed, x, None))
    for model in (ours, theirs):
        parametrizations.weight_norm(model, "weight_hh_l0")
    last = checkpoint(lambda: ours(packed(x))[1], use_reentrant=False)
    assert_close(with_gradients([last], ours.parameters()), with_gradients([theirs(packed(x))[1]], theirs.parameters()))


def test_shapes_on_the_meta_device():
    output, last = GRU(3, 4, 2, device="meta")(torch.empty(5, 2, 3, device="meta"))
    assert (output.shape, last.shape) == ((5, 2, 4), (2, 2, 4))


@pytest.mark.parametrize(("dtype", "error"), [(torch.bfloat16, 0.06), (torch.float16, 0.008)])
def test_autocast(where, dtype, error):
    ours, theirs = twins(where, num_layers=2, bidirectional=True)
    x, h0 = sequences([3, 1, 2], 3, where), initial(ours, 3)
    expected = answers(theirs, packed, x, h0)
    with torch.autocast(where.type, dtype):
        assert_close(answers(ours, packed, x, h0), expected)
        found = answers(ours.float(), packed, [part.float() for part in x], h0.float())
    assert [tensor.dtype for tensor in found[:3]] == [dtype, dtype, torch.float32]
    assert_close(found, expected, atol=error, check_dtype=False)


def test_second_derivatives_are_refused():
    x = torch.randn(4, 3, requires_grad=True)
    (slope,) = torch.autograd.grad(GRU(3, 4)(x)[0].sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="gru_backward"):
        slope.sum().backward()


@pytest.mark.parametrize(("shape", "batch_first"), [((5, 2, 3), True), ((5, 1, 3), False), ((5, 3), False)])
def test_results_on_the_cpu_may_be_changed_in_place(shape, batch_first):
    x, found = torch.randn(shape, dtype=torch.float64), []
    for model in twins(batch_first=batch_first):
        output, last = model(x)
        found.append(with_gradients([output.relu_(), last.mul_(2)], model.parameters()))
    assert_close(*found)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_forward_mode_derivatives_are_refused_even_without_grad():
    x = torch.randn(4, 3)
    with forward_ad.dual_level(), torch.no_grad(), pytest.raises(NotImplementedError, match="jvp"):
        GRU(3, 4)(forward_ad.make_dual(x, x))
