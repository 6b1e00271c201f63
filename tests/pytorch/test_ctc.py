"""`ctc_loss` and `CTCLoss` beside PyTorch's."""

import copy
import inspect
import io
import pickle
import tracemalloc

import pytest
import torch
from torch.nn import functional

import cuseq.torch
from cuseq.torch import CTCLoss, ctc_loss
from tests.pytorch.common import assert_close, jagged, with_gradients
from tests.pytorch.ctc_cases import Case


@pytest.mark.parametrize("form", ["padded", "batch-major", "strided", "concatenated", "odd", "jagged", "gaps"])
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_losses_and_gradients_for_the_logits_are_pytorchs(where, form, reduction):
    case = Case(where)
    found = ctc_loss(*case.arguments(form), reduction=reduction)
    expected = functional.ctc_loss(*case.arguments(), reduction=reduction)
    assert_close(*(with_gradients([loss], [case.logits]) for loss in (found, expected)))


def test_the_arguments_are_pytorchs():
    for ours, theirs in ((ctc_loss, functional.ctc_loss), (CTCLoss, torch.nn.CTCLoss)):
        ours, theirs = (inspect.signature(function).parameters for function in (ours, theirs))
        assert list(ours) == list(theirs)
        assert all(given.default in (given.empty, ours[name].default) for name, given in theirs.items())


@pytest.mark.parametrize("shape", [(), (1,)])
def test_one_sequence_without_a_batch_and_another_blank(where, shape):
    logits = torch.randn(6, 4, dtype=torch.float64).to(where).requires_grad_()
    others = torch.tensor([0, 2, 2], device=where), torch.full(shape, 5), torch.full(shape, 3), 3, "none"
    found, expected = (loss(logits.log_softmax(1), *others) for loss in (ctc_loss, functional.ctc_loss))
    assert_close(*(with_gradients([loss], [logits]) for loss in (found, expected)))


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_an_impossible_target_has_no_gradient(where, zero_infinity):
    case = Case(where, (2, 5, 0, 0), ([1, 1], [2, 3], [], [4]))
    found = CTCLoss(reduction="none", zero_infinity=zero_infinity)(*case.arguments())
    assert_close(found, functional.ctc_loss(*case.arguments(), 0, "none", zero_infinity))
    expected = functional.ctc_loss(*case.arguments(), 0, "none", True)
    assert_close(*(with_gradients([loss], [case.logits])[1] for loss in (found, expected)))


def test_the_gradient_for_log_probs_lacks_pytorchs_extra_term_and_padding_is_not_read(where):
    case = Case(where)
    in_use = (torch.arange(9, device=where)[:, None] < case.lengths[0]).unsqueeze(2)
    log_probs = case.log_probs().detach().masked_fill(~in_use, torch.nan).requires_grad_()
    found, theirs = (
        torch.autograd.grad(loss(log_probs, case.targets, *case.lengths, reduction="sum"), log_probs)[0]
        for loss in (ctc_loss, functional.ctc_loss)
    )
    assert_close(found, torch.where(in_use, theirs - log_probs.exp(), 0))


def test_it_passes_gradcheck_on_any_scores(where):
    case = Case(where, (4, 2), ([1, 1], [3]))
    assert torch.autograd.gradcheck(
        lambda scores: ctc_loss(scores, case.targets, *case.lengths, reduction="none"),
        [case.logits],
        check_batched_grad=True,
        fast_mode=case.logits.is_cuda,
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_autocast_gives_float32_losses(where, dtype):
    case = Case(where, dtype=dtype)
    log_probs = case.log_probs().detach().requires_grad_()
    with torch.autocast(where.type, torch.bfloat16):
        found = ctc_loss(log_probs, case.targets, *case.lengths)
    expected = ctc_loss(log_probs.double(), case.targets, *case.lengths)
    torch.testing.assert_close(found, functional.ctc_loss(log_probs.float(), case.targets, *case.lengths))
    torch.testing.assert_close(*(torch.autograd.grad(loss, log_probs) for loss in (found, expected)))


@pytest.mark.parametrize("batch_major", [False, True])
def test_the_gradient_is_the_only_array_as_large_as_the_input(cpu, batch_major):
    stored = torch.randn(*((4, 50) if batch_major else (50, 4)), 5000, requires_grad=True)
    log_probs, targets, saved = stored.transpose(0, 1) if batch_major else stored, torch.randint(1, 5000, (4, 5)), []
    arguments = log_probs, targets, (50, 9, 20, 30), (5, 1, 2, 3)
    ctc_loss(*arguments)  # whatever is done once
    tracemalloc.start()  # which sees NumPy's memory, as the profiler sees torch's
    try:
        with torch.profiler.profile(profile_memory=True) as profile:
            with torch.autograd.graph.saved_tensors_hooks(lambda kept: saved.append(kept) or kept, lambda kept: kept):
                loss = ctc_loss(*arguments)
            forward_peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.reset_peak()
            loss.backward()
            backward_peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    little = stored.nbytes / 4
    assert forward_peak < little and stored.nbytes <= backward_peak < stored.nbytes + little
    assert max(event.cpu_memory_usage for event in profile.events()) < little
    assert sum(tensor.nbytes for tensor in saved) < little / 100


def test_the_inputs_and_the_losses_may_change_before_the_backward_pass(where):
    case = Case(where)
    expected = torch.autograd.grad(2 * functional.ctc_loss(*case.arguments(), reduction="sum"), case.logits)
    losses = ctc_loss(*case.arguments(), reduction="none")
    for integers in (case.targets, *case.lengths):
        integers.fill_(10**6)
    losses *= 2
    for _ in range(2):
        assert_close(torch.autograd.grad(losses.sum(), case.logits, retain_graph=True), expected)


def test_it_runs_in_inference_mode_and_on_meta_tensors():
    case = Case()
    with torch.inference_mode():
        assert_close(ctc_loss(*case.arguments()), functional.ctc_loss(*case.arguments()))
    log_probs = case.logits.to("meta")
    losses = ctc_loss(log_probs, case.targets.to("meta"), *case.counts, reduction="none")
    assert losses.shape == (4,) and torch.autograd.grad(losses.sum(), log_probs)[0].shape == log_probs.shape


def test_batches_that_pytorch_finds_too_empty(where):
    for steps, count in ((0, 2), (3, 0)):
        log_probs = torch.zeros(steps, count, 3, device=where, requires_grad=True)
        loss = ctc_loss(log_probs, torch.zeros(count, 0, device=where), [0] * count, [0] * count, reduction="sum")
        assert loss == 0 and torch.autograd.grad(loss, log_probs)[0].shape == log_probs.shape


GOOD = {
    "log_probs": torch.zeros(5, 2, 4),
    "targets": torch.tensor([[1, 2], [3, 0]]),
    "input_lengths": torch.tensor([5, 4]),
    "target_lengths": torch.tensor([2, 1]),
}


@pytest.mark.parametrize(
    ("name", "bad", "message"),
    [
        ("log_probs", torch.zeros(5, 2, 4).long(), "log_probs must hold floats"),
        ("log_probs", torch.zeros(4), r"log_probs must be \(steps, sequences, labels\)"),
        ("log_probs", [[0.0]], "log_probs must be a torch.Tensor"),
        ("targets", [[1, 2], [3]], "targets must be a torch.Tensor"),
        ("targets", torch.ones(1, 2, 2), "padded or concatenated"),
        ("targets", torch.ones(1, 2), "targets must have an entry for each of the 2 sequences"),
        ("targets", torch.ones(4), "holds 4 labels, but target_lengths add up to 3"),
        ("input_lengths", None, "input_lengths must be a tensor, or a tuple"),
        ("input_lengths", torch.tensor([5.0, 4.0]), "input_lengths must hold integers"),
        ("input_lengths", torch.tensor([5, 6]), "at most 5, the steps of log_probs, but sequence 1 has length 6"),
        ("input_lengths", torch.tensor([5, -1]), "must not be negative, but sequence 1"),
        ("input_lengths", torch.tensor([5]), "input_lengths must have an entry for each"),
        ("target_lengths", torch.tensor([3, 1]), "at most 2, the width of targets, but sequence 0"),
        ("target_lengths", torch.tensor([-1, 1]), "target_lengths must not be negative"),
        ("target_lengths", torch.tensor([1, 1, 1]), "target_lengths must have an entry for each"),
        ("blank", 4, "blank must be below 4"),
        ("blank", -1, "blank must be at least 0"),
        ("blank", 0.0, "blank must be an integer"),
        ("reduction", "max", "max is not a valid value for reduction"),
    ],
)
def test_errors_have_pytorchs_types(name, bad, message):
    with pytest.raises((RuntimeError, TypeError, ValueError)) as theirs:
        functional.ctc_loss(**GOOD | {name: bad})
    with pytest.raises(theirs.type, match=message):
        ctc_loss(**GOOD | {name: bad})


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"target_lengths": (2, 2)}, RuntimeError, "must not hold the blank, but label 1 of target 1"),
        ({"targets": torch.tensor([1, 2, 4])}, RuntimeError, "below 4, but label 0 of target 1 is 4"),
        ({"targets": torch.tensor([1, -2, 3])}, RuntimeError, "label 1 of target 0 is -2"),
        ({"targets": jagged(torch.ones(2, 2))}, ValueError, "leave out target_lengths"),
        ({"log_probs": jagged(torch.ones(2, 5, 4))}, ValueError, "leave out input_lengths"),
    ],
)
def test_what_pytorch_does_not_check(changes, error, message):
    with pytest.raises(error, match=message):
        ctc_loss(**GOOD | changes)


class Weighted(CTCLoss):
    def __init__(self, *, weight):
        super().__init__(reduction="sum")
        self.weight = weight


def test_the_module_pickles_under_its_public_name():
    module = CTCLoss(2, "sum", True).eval()
    assert b"_ctc" not in pickle.dumps(module)
    file = io.BytesIO()
    torch.save(module, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for twin in (loaded, pickle.loads(pickle.dumps(module)), copy.deepcopy(module)):
        assert type(twin) is CTCLoss and vars(twin) == vars(module)
    assert pickle.loads(pickle.dumps(Weighted(weight=3))).weight == 3


def test_convert_leaves_the_loss_alone():
    model = cuseq.torch.convert(torch.nn.ModuleList([torch.nn.CTCLoss(), torch.nn.GRU(2, 2)]))
    assert type(model[0]) is torch.nn.CTCLoss
