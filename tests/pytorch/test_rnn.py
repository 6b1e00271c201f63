"""`cuseq.torch.GRU` and `LSTM` beside `torch.nn`'s."""

import copy
import io
import logging
import pickle
import re
import tracemalloc

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.nn.utils.rnn import PackedSequence
from torch.utils.checkpoint import checkpoint

import cuseq.torch
from cuseq.torch import GRU, LSTM
from tests.pytorch.common import assert_close, jagged, packed, sequences, with_gradients
from tests.pytorch.recurrent import answers, as_hx, called, initial, one_at_a_time, twins

OPTIONS = [
    {},
    {"bias": False, "batch_first": True},
    {"num_layers": 2, "bidirectional": True},
    {"num_layers": 3, "bidirectional": True, "bias": False, "batch_first": True},
]
MODULES = [
    *(("GRU", options) for options in OPTIONS),
    *(("LSTM", options) for options in OPTIONS[:3]),
    *(("LSTM", options | {"proj_size": 2}) for options in OPTIONS[1:3]),
]
for_each_module = pytest.mark.parametrize(("mode", "options"), MODULES)
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections is not supported with oneDNN")


@for_each_module
@pytest.mark.parametrize("with_start", [False, True])
@pytest.mark.parametrize("kind", ["padded", "unbatched", "sorted", "unsorted"])
def test_results_and_gradients(where, mode, options, with_start, kind):
    ours, theirs = twins(mode, where, **options)
    lengths, form = {
        "padded": ([5, 5, 5], lambda x: torch.stack(x, 0 if ours.batch_first else 1)),
        "unbatched": ([5], lambda x: x[0]),
        "sorted": ([6, 5, 3, 3], lambda x: packed(x, enforce_sorted=True)),
        "unsorted": ([1, 2, 7, 2, 4], packed),
    }[kind]
    x = sequences(lengths, 3, where)
    start = initial(ours, *([] if kind == "unbatched" else [len(x)])) if with_start else ()
    assert_close(answers(ours, form, x, start), answers(theirs, form, x, start))


def test_results_and_gradients_on_numpy(numpy, mode):
    ours, theirs = twins(mode, num_layers=2, bidirectional=True)
    x, start = sequences([1, 4, 2], 3), initial(ours, 3)
    assert_close(answers(ours, packed, x, start), answers(theirs, packed, x, start))


@for_each_module
@pytest.mark.parametrize("gaps", [False, True])
def test_jagged_equals_one_sequence_at_a_time(where, mode, options, gaps):
    ours, theirs = twins(mode, where, **options)
    lengths, start = [0, 3, 2, 5], initial(ours, 4)
    padded = torch.full((4, 6, 3), torch.nan, dtype=torch.float64, device=where)
    for row, part in zip(padded, sequences(lengths, 3, where), strict=True):
        row[1 : 1 + len(part)] = part
    padded.requires_grad_()
    parts = [row[1 : 1 + length] for row, length in zip(padded, lengths, strict=True)]
    x = jagged(parts)
    if gaps:
        starts = torch.tensor([1, 7, 13, 19, 24], device=where)
        x = torch.nested.nested_tensor_from_jagged(padded.flatten(0, 1), starts, torch.tensor(lengths, device=where))
    output, *lasts = called(ours, x, start)
    assert output.shape[:2] == x.shape[:2]
    places = zip(output.offsets().tolist(), lengths, strict=False)
    found = torch.cat([output.values()[offset : offset + length] for offset, length in places])
    assert_close(
        with_gradients([found, *lasts], [padded, *start, *ours.parameters()]),
        with_gradients(one_at_a_time(theirs, parts, start), [padded, *start, *theirs.parameters()]),
    )


def test_a_jagged_result_adds_to_its_input_and_pads_to_the_longest(mode):
    x = jagged(sequences([2, 4], 3, dtype=torch.float32))
    output, _ = getattr(cuseq.torch, mode)(3, 3)(x)
    assert torch.nested.to_padded_tensor(output + x, 0).shape == output.to_padded_tensor(0).shape == (2, 4, 3)


@pytest.mark.parametrize(("mode", "output"), [("GRU", 0), ("GRU", 1), ("LSTM", 0), ("LSTM", 1), ("LSTM", 2)])
def test_a_loss_on_one_result_alone(where, mode, output):
    x, models = torch.stack(sequences([4, 4], 3, where)), twins(mode, where, bidirectional=True)
    assert_close(*(torch.autograd.grad(called(model, x)[output].sum(), list(model.parameters())) for model in models))


@pytest.mark.parametrize("tracked", range(3))
def test_a_frozen_lstm_gives_the_gradient_of_one_argument(tracked):
    models = [model.requires_grad_(False) for model in twins("LSTM", num_layers=2)]
    x, *start = given = [torch.stack(sequences([2] * 4, 3)), *(first.detach() for first in initial(models[0], 2))]
    given[tracked].requires_grad_()
    assert_close(*(with_gradients(called(model, x, start), [given[tracked]]) for model in models))


def test_chunks_with_carried_states_equal_the_whole(where, mode):
    ours, theirs = twins(mode, where, num_layers=2)
    x, hx, outputs = torch.stack(sequences([6, 6], 3, where), 1), None, []
    for chunk in x.split([1, 3, 2]):
        output, hx = ours(chunk, hx)
        outputs.append(output)
    assert_close((torch.cat(outputs), hx), theirs(x))


@pytest.mark.parametrize("shape", [(5, 0, 3), (0, 2, 3)])
def test_empty_batches(where, mode, shape):
    model, _ = twins(mode, where, num_layers=2)
    start = initial(model, shape[1])
    output, *lasts = called(model, torch.zeros(shape, dtype=torch.float64, device=where), start)
    assert output.shape == (*shape[:2], 4)
    assert_close(lasts, start)
    sum(result.sum() for result in (output, *lasts)).backward()
    assert_close([first.grad for first in start], [torch.ones_like(first) for first in start])
    assert not any(parameter.grad.any() for parameter in model.parameters())


def test_a_projection_takes_jagged_sequences_that_are_all_empty():
    model, _ = twins("LSTM", proj_size=2, bidirectional=True)
    start = initial(model, 2)
    output, *lasts = called(model, jagged(sequences([0, 0], 3)), start)
    assert output.values().shape == (0, 4)
    assert_close(lasts, start)


@for_each_module
def test_one_seed_gives_the_same_module(mode, options):
    made = []
    for library in (cuseq.torch, nn):
        torch.manual_seed(3)
        made.append((getattr(library, mode)(3, 4, **options), torch.rand(1)))
    (ours, our_next), (theirs, their_next) = made
    assert list(ours.state_dict()) == list(theirs.state_dict()) and repr(ours) == repr(theirs)
    assert_close([ours.all_weights, our_next], [theirs.all_weights, their_next], atol=0)
    theirs.load_state_dict(ours.state_dict())
    ours.flatten_parameters()


@for_each_module
def test_the_originals_public_attributes_and_helpers(mode, options):
    ours, theirs = twins(mode, **options)
    assert [name for name in dir(theirs) if not name.startswith("_") and not hasattr(ours, name)] == []
    x, order = torch.zeros(2, 2, 3, dtype=torch.float64), torch.tensor([1, 0])
    hx = as_hx(initial(ours, 2))
    assert ours.get_expected_hidden_size(x, None) == theirs.get_expected_hidden_size(x, None)
    assert_close(ours.permute_hidden(hx, order), theirs.permute_hidden(hx, order))
    ours.check_forward_args(x, hx, None)
    with pytest.raises(RuntimeError, match="Expected hidden"):
        ours.check_forward_args(x, as_hx(initial(ours, 3)), None)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("form", [packed, torch.stack])
def test_one_seed_drops_the_same_units_on_the_cpu(mode, batch_first, form):
    models = twins(mode, num_layers=3, dropout=0.4, bidirectional=True, batch_first=batch_first)
    x, found = sequences([2, 5, 3] if form is packed else [4, 4, 4], 3), []
    for training in (True, False):
        for model in models:
            torch.manual_seed(1)
            found.append(answers(model.train(training), form, x))
    assert_close(found[::2], found[1::2])
    assert not torch.allclose(found[0][0], found[2][0])


def test_dropout_spares_the_first_layer_of_jagged_input(where, mode):
    model, _ = twins(mode, where, num_layers=2, dropout=0.5)
    x = jagged(sequences([3, 6], 3, where))
    dropped, whole = called(model, x)[1], called(model.eval(), x)[1]
    assert torch.equal(dropped[0], whole[0]) and not torch.allclose(dropped[1], whole[1])


CHECKED_SINCE_2_11 = [(0, 4), (3, 4, 1, "yes")] if torch.__version__ >= "2.11" else []


@pytest.mark.parametrize("arguments", [(3, 0), (3, 4.0), (3, 4, 0), (3, 4, 2, True, False, 1.5), *CHECKED_SINCE_2_11])
def test_bad_arguments_raise_the_same(mode, arguments):
    with pytest.raises((TypeError, ValueError)) as theirs:
        getattr(nn, mode)(*arguments)
    with pytest.raises(theirs.type, match=re.escape(str(theirs.value))):
        getattr(cuseq.torch, mode)(*arguments)


@pytest.mark.parametrize("proj_size", [-1, 4])
def test_a_bad_proj_size_is_refused(proj_size):
    with pytest.raises(ValueError, match="proj_size"):
        LSTM(3, 4, proj_size=proj_size)


@pytest.mark.parametrize(
    ("mode", "x", "start"),
    [
        *((mode, x, []) for mode in ("GRU", "LSTM") for x in [(3,), (5, 2, 9), (1, 5, 2, 3)]),
        ("GRU", (5, 2, 3), [(1, 3, 4)]),
        ("GRU", (5, 2, 3), [(1, 4)]),
        ("GRU", (5, 3), [(1, 1, 4)]),
        ("GRU", (5, 3), [(2, 4)]),
        ("LSTM", (5, 2, 3), [(1, 3, 4), (1, 2, 4)]),
        ("LSTM", (5, 2, 3), [(1, 2, 4), (1, 2, 5)]),
        ("LSTM", (5, 2, 3), [(1, 2, 4), (2, 4)]),
        ("LSTM", (5, 3), [(1, 1, 4), (1, 4)]),
        ("LSTM", (5, 3), [(1, 4), (2, 4)]),
    ],
)
def test_bad_shapes_raise_the_same(mode, x, start):
    ours, theirs = twins(mode, dtype=torch.float32)
    given = torch.zeros(x), [torch.zeros(shape) for shape in start]
    with pytest.raises((RuntimeError, ValueError)) as expected:
        called(theirs, *given)
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        called(ours, *given)


ROWS, STATE = torch.zeros(5, 3), torch.zeros(1, 4)


@pytest.mark.parametrize(
    ("x", "state"),
    [
        (ROWS.double(), STATE),
        (ROWS.long(), STATE),
        (ROWS.numpy(), STATE),
        (ROWS, (STATE, STATE)),
        (ROWS, STATE.double()),
        (ROWS, STATE.long()),
        (ROWS, STATE.to("meta")),
        (PackedSequence(ROWS, torch.tensor([4, 3])), None),
    ],
)
def test_other_errors_have_the_originals_type(mode, x, state):
    ours, theirs = twins(mode, dtype=torch.float32)
    hx = state if mode == "GRU" or state is None else (state, state)
    with pytest.raises((AttributeError, RuntimeError, ValueError)) as expected:
        theirs(x, hx)
    with pytest.raises((AttributeError, RuntimeError, ValueError)) as found:
        ours(x, hx)
    assert found.type is expected.type


def test_an_lstm_needs_a_pair_of_states():
    model, x, state = LSTM(3, 4), ROWS[:, None], STATE[None]
    assert_close(model(x, [state, state + 1]), model(x, (state, state + 1)))
    for hx, error in [((state,) * 3, RuntimeError), ((state,), IndexError), (state, IndexError), ((), IndexError)]:
        for lstm in (nn.LSTM(3, 4), model):
            with pytest.raises(error):
                lstm(x, hx)


@pytest.mark.parametrize(
    ("rows", "hx", "error", "message"),
    [
        (ROWS.double(), None, ValueError, r"input dtype \(torch.float64\) does not match"),
        (ROWS[:, :2], None, RuntimeError, "Expected 3, got 2"),
        (ROWS[:, 0], None, ValueError, "input must have 3 dimensions, got 2"),
        (ROWS, STATE[None], RuntimeError, "two hidden states"),
        (ROWS, (STATE[None], None), TypeError, "must be a torch.Tensor, not NoneType"),
        (ROWS, (STATE[None], STATE), RuntimeError, r"Expected hidden size \(1, 1, 4\), got \[1, 4\]"),
        (
            ROWS,
            (STATE[None], STATE[None].double()),
            RuntimeError,
            "an initial state is torch.float64, but the input is torch.float32",
        ),
    ],
)
def test_errors_of_jagged_input(rows, hx, error, message):
    with pytest.raises(error, match=message):
        LSTM(3, 4)(jagged([rows]), hx)


def test_input_that_the_original_does_not_check(mode):
    model, _ = twins(mode, dtype=torch.float32)
    for batch_sizes in ([2, 3], [3, 1], [6, -1]):
        with pytest.raises(RuntimeError, match="batch_sizes"):
            model(PackedSequence(ROWS, torch.tensor(batch_sizes)))
    with pytest.raises(ValueError, match="5 rows"):
        model(torch.nested.nested_tensor_from_jagged(ROWS, torch.tensor([0, 2, 9])))
    with pytest.raises(ValueError, match="ragged in dimension 1"):
        model(jagged([torch.zeros(3, 3), torch.zeros(2, 3)]).transpose(1, 2))
    model.bias_hh_l0 = nn.Parameter(torch.zeros(5))
    with pytest.raises(RuntimeError, match=r"bias_hh must be float32 of shape \((12|16),\) on cpu, but .* \(5,\)"):
        model(ROWS)


@pytest.mark.parametrize("offsets", [[0, 2, 9], [0, 4, 2, 5], [1, 2, 5]])
def test_a_projection_checks_jagged_offsets_too(offsets):
    with pytest.raises(ValueError, match=r"offsets|rows"):
        LSTM(3, 4, proj_size=2)(torch.nested.nested_tensor_from_jagged(ROWS, torch.tensor(offsets)))


def test_offsets_that_change_in_place_are_read_again():
    model, _ = twins("GRU")
    x, offsets = sequences([5], 3)[0], torch.tensor([0, 2, 5])
    model(torch.nested.nested_tensor_from_jagged(x, offsets))
    offsets.numpy()[1] = 4
    assert_close(model(torch.nested.nested_tensor_from_jagged(x, offsets))[1], model(jagged([x[:4], x[4:]]))[1])


def test_weights_that_change_without_a_trace_are_read_again(where, mode):
    ours, theirs = twins(mode, where, bidirectional=True)
    x = sequences([3, 1, 2], 3, where)
    answers(ours, packed, x)
    for model in (ours, theirs):
        for parameter in model.parameters():
            parameter.data.mul_(-2)
    assert_close(answers(ours, packed, x), answers(theirs, packed, x))


def test_time_major_results_can_be_viewed():
    assert GRU(3, 4)(torch.zeros(5, 2, 3))[0].view(10, 4).is_contiguous()


@for_each_module
def test_copies(mode, options):
    ours, theirs = twins(mode, **options)
    x, file = sequences([3, 1, 2], 3), io.BytesIO()
    assert b"cuseq.torch._" not in pickle.dumps(ours)
    torch.save(ours, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), loaded):
        assert_close(answers(twin, packed, x), answers(theirs, packed, x))


def test_parametrisations_pruning_and_checkpointing(mode):
    ours, theirs = twins(mode, bidirectional=True)
    x = packed(sequences([3, 1, 2], 3))
    for model in (ours, theirs):
        parametrizations.weight_norm(model, "weight_hh_l0")
        prune.l1_unstructured(model, "weight_ih_l0_reverse", 0.5)
    found = checkpoint(lambda: called(ours, x), use_reentrant=False)  # PyTorch 2.11's fails on a packed argument
    assert_close(with_gradients(found, ours.parameters()), with_gradients(called(theirs, x), theirs.parameters()))


@for_each_module
def test_shapes_on_the_meta_device(mode, options):
    x = torch.empty(5, 2, 3, device="meta", dtype=torch.float64)
    ours, theirs = ([result.shape for result in called(model, x)] for model in twins(mode, "meta", **options))
    assert ours == theirs


@pytest.mark.parametrize(("dtype", "error"), [(torch.bfloat16, 0.06), (torch.float16, 0.008)])
def test_autocast(where, mode, dtype, error):
    ours, theirs = twins(mode, where, num_layers=2, bidirectional=True)
    x, start = sequences([3, 1, 2], 3, where), initial(ours, 3)
    expected = answers(theirs, packed, x, start)
    with torch.autocast(where.type, dtype):
        assert_close(answers(ours, packed, x, start), expected)
        found = answers(ours.float(), packed, [part.float() for part in x], [first.float() for first in start])
    results, lowered = 1 + len(start), dtype if x[0].is_cuda else torch.float32
    assert [tensor.dtype for tensor in found[: results + 1]] == [lowered] * results + [torch.float32]
    assert_close(found, expected, atol=error, check_dtype=False)


@pytest.mark.parametrize("form", [packed, torch.stack])
@pytest.mark.parametrize("x_dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("state_dtype", [None, torch.float32, torch.bfloat16])
@pytest.mark.filterwarnings("ignore:TF32 acceleration")
def test_autocast_on_the_cpu_gives_the_originals_dtype(mode, form, x_dtype, state_dtype):
    ours, theirs = twins(mode, dtype=torch.float32, batch_first=True)
    x = form(sequences([3, 2 if form is packed else 3], 3, dtype=x_dtype))
    start = [first.to(state_dtype) for first in initial(ours, 2)] if state_dtype else []
    # Many processors have no bfloat16 in oneDNN, and the original then fails.
    with torch.autocast("cpu"), torch.backends.mkldnn.flags(enabled=False):
        assert_close(called(ours, x, start), called(theirs, x, start), atol=0.06)


def test_autocast_lowers_a_padded_lstm_as_onednn_does():
    (ours, theirs), x = twins("LSTM", dtype=torch.float32), torch.randn(5, 2, 3)
    with torch.autocast("cpu"):
        found = called(ours, x)
    assert_close(found, [result.bfloat16() for result in called(theirs, x)], atol=0.06)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (torch.bfloat16, 0.06), (torch.float16, 0.008)])
def test_modules_of_other_dtypes(mode, dtype, error):
    ours, theirs = twins(mode, bidirectional=True)
    x = sequences([3, 1, 2], 3)
    found = answers(ours.to(dtype), packed, [part.to(dtype) for part in x])
    assert {tensor.dtype for tensor in found} == {dtype}
    assert_close(found, answers(theirs, packed, x), atol=error, check_dtype=False)


@pytest.mark.parametrize(("shape", "batch_first"), [((5, 2, 3), True), ((5, 1, 3), False), ((5, 3), False)])
def test_results_on_the_cpu_may_be_changed_in_place(mode, shape, batch_first):
    x, found = torch.randn(shape, dtype=torch.float64), []
    for model in twins(mode, batch_first=batch_first):
        output, *lasts = called(model, x)
        found.append(with_gradients([output.relu_(), *(last.mul_(2) for last in lasts)], model.parameters()))
    assert_close(*found)


@pytest.mark.parametrize(("shape", "batch_first"), [((5, 2, 3), True), ((5, 2, 3), False), ((1, 2, 3), False)])
def test_results_are_no_views(mode, shape, batch_first):
    """Autograd refuses to detach a view in place, or to add what it tracks to a view from `no_grad`."""
    (ours, theirs), x = twins(mode, batch_first=batch_first), torch.randn(shape, dtype=torch.float64)
    assert_close([result.detach_() for result in called(ours, x)], called(theirs, x))
    with torch.no_grad():
        frozen = called(ours, x)
    scale = torch.ones((), dtype=torch.float64, requires_grad=True)
    found = with_gradients([result.mul_(scale) for result in frozen], [scale])
    assert_close(found, with_gradients([result * scale for result in called(theirs, x)], [scale]))


def test_an_empty_result_may_be_changed_in_place():
    model = GRU(3, 4)
    model(torch.zeros(5, 0, 3))[0].relu_().sum().backward()
    assert not model.weight_hh_l0.grad.any()


@for_each_module
def test_unsorted_packed_input_takes_the_start_states_of_a_larger_batch(mode, options):
    ours, theirs = twins(mode, **options)
    x, start = sequences([1, 3], 3), initial(ours, 4)
    assert_close(answers(ours, packed, x, start), answers(theirs, packed, x, start))
    if mode == "GRU":  # PyTorch's LSTM checks nothing of packed input
        with pytest.raises(RuntimeError, match="Expected hidden"):
            called(ours, packed(x[::-1], enforce_sorted=True), start)


def test_an_initialiser_finds_the_module_by_its_type(mode):
    assert isinstance(twins(mode)[0], getattr(nn, mode))


def test_patched_flat_weights_are_what_a_call_reads(mode):
    x, found = packed(sequences([3, 1], 3)), []
    for model in twins(mode):
        model._flat_weights[1] = 2 * model.weight_hh_l0
        found.append(with_gradients(called(model, x), model.parameters()))
    assert_close(*found)


def test_a_replica_for_data_parallel_reads_its_own_weights(mode):
    x, found = torch.randn(5, 2, 3, dtype=torch.float64), []
    for model in twins(mode, num_layers=2):
        replica = model._replicate_for_data_parallel()
        for name, parameter in model.named_parameters():
            setattr(replica, name, 2 * parameter)  # as `replicate` does, which needs several GPUs
        found.append([with_gradients(called(each, x), model.parameters()) for each in (replica, model)])
    assert_close(*found)


def test_a_functional_call_leaves_the_weights_as_they_were(mode):
    (ours, theirs), x = twins(mode), torch.randn(5, 2, 3, dtype=torch.float64)
    other = {"weight_ih_l0": torch.randn_like(ours.weight_ih_l0)}
    assert_close(*([torch.func.functional_call(model, other, x), model(x)] for model in (ours, theirs)))


def test_more_hidden_units_than_the_kernels_take_run_on_pytorch(mode, caplog):
    model = getattr(cuseq.torch, mode)(1, 2**15 + 1, device="meta")
    with caplog.at_level(logging.DEBUG, "cuseq"):
        assert model(torch.empty(2, 1, device="meta"))[0].shape == (2, 2**15 + 1)
    assert "at most 32768 hidden units" in caplog.text


def bytes_kept_for_backward(model, x):
    sizes = {}

    def note(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(x)
    return sum(sizes.values()) - sum(parameter.nbytes for parameter in model.parameters())


def test_training_keeps_less_than_the_original(cpu, mode):
    x = packed(sequences([900, 100, 400], 3))
    ours, theirs = (bytes_kept_for_backward(model, x) for model in twins(mode, num_layers=2, bidirectional=True))
    assert ours < theirs


def test_training_keeps_one_more_vector_a_row_than_the_gru(where):
    x = packed(sequences([9, 1, 4], 3, where))
    gru, lstm = (twins(mode, where, num_layers=2, bidirectional=True)[0] for mode in ("GRU", "LSTM"))
    rows, layers, directions = 14, 2, 2
    assert bytes_kept_for_backward(lstm, x) - bytes_kept_for_backward(gru, x) == rows * layers * directions * 4 * 8


@pytest.mark.parametrize("way", ["no_grad", "inference_mode", "frozen"])
def test_inference_keeps_no_gates(cpu, way):
    def peak():
        model(x)
        tracemalloc.start()
        model(x)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    model, x = LSTM(1, 16, batch_first=True), torch.zeros(8, 2000, 1)
    gates_and_memories = 8 * 2000 * 5 * 16 * 4
    in_training = peak()
    model.requires_grad_(way != "frozen")
    with torch.enable_grad() if way == "frozen" else getattr(torch, way)():
        assert in_training - peak() == pytest.approx(gates_and_memories, rel=0.02)


def test_weights_that_were_replaced_and_are_given_again_are_used(mode):
    def answer(model):
        old = dict(model.named_parameters())
        model(x)
        model.load_state_dict({name: 2 * weight for name, weight in old.items()}, assign=True)
        return called(model, x), torch.func.functional_call(model, old, x)[0]

    x = torch.randn(5, 2, 3, dtype=torch.float64)
    assert_close(*map(answer, twins(mode)))


def test_flat_weights_may_be_patched_after_a_weight_was_replaced(mode):
    def answer(model):
        model.weight_hh_l0 = nn.Parameter(2 * model.weight_hh_l0.detach())
        model(x)
        model._flat_weights[1] = torch.zeros_like(model.weight_hh_l0)
        return called(model, x)

    x = torch.randn(5, 2, 3, dtype=torch.float64)
    assert_close(*map(answer, twins(mode)))


def test_a_subclass_may_override_a_step_of_the_originals_forward(mode):
    def unsorting(base):
        return type("Unsorting", (base,), {"permute_hidden": lambda self, hx, permutation: hx})(3, 4).double()

    ours, theirs = (unsorting(getattr(library, mode)) for library in (cuseq.torch, torch.nn))
    ours.load_state_dict(theirs.state_dict())
    x = packed(sequences([1, 3, 2], 3))
    assert_close(called(ours, x), called(theirs, x))
