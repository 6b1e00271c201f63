"""CTC under PyTorch's checks, compiler, transforms and tracers."""

import io
import itertools
import logging

import pytest
import torch
from torch.nn import functional

from cuseq.torch import CTCLoss, _fallback, ctc_loss, forced_align
from tests.pytorch.common import HAS_TORCHSCRIPT, assert_close, needs_torchscript, with_gradients
from tests.pytorch.ctc_cases import LABELS, Case

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:.*torch.jit.*deprecated")


@pytest.mark.slow
@pytest.mark.parametrize("is_flat", [False, True])
def test_the_operations_pass_opcheck(where, is_flat):
    case = Case(where)
    log_probs = torch.cat(case.each(case.logits)) if is_flat else case.logits.transpose(0, 1)
    operands = log_probs.detach(), case.targets, *case.lengths
    torch.library.opcheck(torch.ops.cuseq.ctc.default, (log_probs.detach().requires_grad_(), *operands[1:], 0, True))
    torch.library.opcheck(torch.ops.cuseq.ctc.default, (*operands, 0, False))
    torch.library.opcheck(torch.ops.cuseq.ctc_align.default, (*operands, 0))
    found = torch.ops.cuseq.ctc(*operands, 0, True)
    sizes = len(log_probs), None if is_flat else 9, LABELS, not is_flat
    torch.library.opcheck(torch.ops.cuseq.ctc_backward.default, (*found, found[0] + 1, 0, *sizes))


def loss_and_alignment(log_probs, *others):
    loss = CTCLoss(zero_infinity=True)(log_probs, *others)
    paths, scores = forced_align(log_probs if log_probs.is_nested else log_probs.transpose(0, 1), *others)
    return loss, paths.values() * scores.values() if paths.is_nested else paths * scores


# Each has an empty target, since PyTorch compiles anew for a jagged tensor whose shortest length is 0 or 1.
# No two sizes of the first are equal, since PyTorch would take them for one.
BATCHES = [
    ((3, 8, 8, 2, 4, 12), ([1], [2, 1], [3, 3], [4], [], [1, 2, 3, 4, 1, 2, 3, 1, 2])),
    ((7, 3, 9, 4), ([1, 1, 3], [], [2, 4, 4], [3])),
    ((6, 11, 2), ([1, 2, 3, 4], [3, 3], [])),
]
COMPILED = [*itertools.product(["padded", "jagged"], ["aot_eager", "inductor"]), ("batch-major", "aot_eager")]


@pytest.mark.parametrize(
    ("form", "backend"),
    [pytest.param(*case, marks=() if case == ("padded", "aot_eager") else pytest.mark.slow) for case in COMPILED],
)
def test_one_graph_serves_all_lengths(where, form, backend):
    torch.compiler.reset()
    compiled = torch.compile(loss_and_alignment, backend=backend, fullgraph=True, dynamic=True)
    for number, batch in enumerate(BATCHES):
        case = Case(where, *batch)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            found = compiled(*case.arguments(form))
        expected = loss_and_alignment(*case.arguments(form))
        assert_close(*(with_gradients(results, [case.logits]) for results in (found, expected)))


@pytest.mark.slow
@pytest.mark.parametrize(("form", "fullgraph"), [("padded", False), ("jagged", False), ("concatenated", True)])
def test_compiling_with_graph_breaks_or_tuples(where, form, fullgraph):
    torch.compiler.reset()
    compiled = torch.compile(ctc_loss, backend="aot_eager", fullgraph=fullgraph)
    for batch in BATCHES[:2]:
        case = Case(where, *batch)
        found, expected = compiled(*case.arguments(form)), functional.ctc_loss(*case.arguments())
        assert_close(*(with_gradients([loss], [case.logits]) for loss in (found, expected)))


@pytest.fixture
def awkward_case():
    """Scores that are not normalised, with a label that cannot be, NaN for padding and an impossible target."""
    torch.manual_seed(0)
    case = Case("cpu", (6, 2, 4), ([1, 2], [3, 3], []))
    with torch.no_grad():
        case.logits.mul_(40)
        case.logits[2, 0, 1], case.logits[4:, 1:] = -torch.inf, torch.nan
    return case


@pytest.mark.parametrize("zero_infinity", [False, True])
def test_torch_func_gives_what_the_kernels_do(awkward_case, zero_infinity, caplog):
    case = awkward_case

    def losses(scores):
        return ctc_loss(scores, case.targets, *case.lengths, 0, "none", zero_infinity)

    expected = losses(case.logits), torch.autograd.functional.jacobian(losses, case.logits)
    with caplog.at_level(logging.DEBUG, "cuseq"):
        assert_close((torch.func.vmap(losses)(case.logits[None])[0], torch.func.jacrev(losses)(case.logits)), expected)
    assert "ctc runs on pytorch; not cuseq: a torch.func transform is active" in caplog.messages


@pytest.mark.parametrize("mask", [-1e9, -1e30, torch.finfo(torch.float32).min])
@pytest.mark.parametrize("targets", [[[1, 2, 1], [3, 0, 0]], [1, 2, 1, 3]])
def test_a_masked_row_counts_as_zeros_on_every_route(mask, targets):
    torch.manual_seed(0)
    zeroed, others = torch.randn(9, 2, 5), (torch.tensor(targets), (9, 7), (3, 1))
    zeroed[2] = 0
    masked = zeroed.clone()
    masked[2, :, :4] = mask  # no target has the last label

    def loss(scores):
        return ctc_loss(scores, *others, reduction="none")

    def gradient(function, scores):
        return torch.autograd.functional.vjp(function, scores, torch.ones(2))[1]

    expected = gradient(loss, zeroed)
    torch.testing.assert_close(gradient(loss, masked), expected)
    torch.testing.assert_close(torch.func.vjp(loss, masked)[1](torch.ones(2))[0], expected)
    if HAS_TORCHSCRIPT:
        scripted = torch.jit.script(CTCLoss(reduction="none"))
        tensors = list(map(torch.as_tensor, others))
        torch.testing.assert_close(gradient(lambda scores: scripted(scores, *tensors), masked), expected)
    assert torch.equal(*(forced_align(scores.transpose(0, 1), *others)[0] for scores in (masked, zeroed)))


@pytest.mark.parametrize("targets", [[[1] * 5, [2, 1, 0, 0, 0]], [1] * 5 + [2, 1]])
def test_the_fallback_gives_pytorch_no_target_that_is_longer_than_its_sequence(targets, monkeypatch):
    scores, others = torch.randn(4, 2, 3), (torch.tensor(targets), (4, 4), (5, 2))
    sizes, original = [], functional.ctc_loss
    monkeypatch.setattr(functional, "ctc_loss", lambda *given: sizes.append(given[3].tolist()) or original(*given))
    losses, _ = torch.func.vjp(lambda given: ctc_loss(given, *others, reduction="none"), scores)
    torch.testing.assert_close(losses, original(scores, *others, reduction="none"))
    assert sizes == [[0, 2]] * 2


@needs_torchscript
def test_a_scripted_loss_takes_one_sequence_and_checks_its_labels():
    scripted, scores, lengths = torch.jit.script(CTCLoss()), torch.randn(4, 3), (torch.tensor(4), torch.tensor(2))
    target = torch.tensor([2, 1])
    torch.testing.assert_close(scripted(scores, target, *lengths), functional.ctc_loss(scores, target, *lengths))
    for label in (0, 3, -1):
        with pytest.raises(torch.jit.Error, match="neither the blank nor a label that is out of range"):
            scripted(scores, torch.tensor([1, label]), *lengths)


def test_gradients_for_each_sample():
    case = Case("cpu", (5, 5, 5), ([1, 2], [3, 3], [4, 1]))

    def gradients(loss):
        def of_one(logits, target):
            return loss(logits.log_softmax(1), target, (5,), (2,))

        return torch.func.vmap(torch.func.grad(of_one), (1, 0))(case.logits, case.targets)

    expected = torch.autograd.grad(functional.ctc_loss(*case.arguments()) * 3, case.logits)[0]
    assert_close(gradients(ctc_loss), expected.transpose(0, 1))


def test_labels_are_checked_under_a_transform():
    case = Case("cpu", (5,), ([1, LABELS],))
    with pytest.raises(RuntimeError, match="label 1 of target 0"):
        torch.func.grad(ctc_loss)(case.logits, case.targets, *case.lengths)


@pytest.mark.parametrize("form", ["padded", "jagged"])
def test_a_gpu_without_cupy(torch_gpu, monkeypatch, form):
    case = Case("cpu" if torch_gpu.emulator else "cuda")
    expected = with_gradients(loss_and_alignment(*case.arguments(form)), [case.logits])
    monkeypatch.setattr(_fallback, "_lack_of_support", lambda index: "needs CuPy")
    assert_close(with_gradients(loss_and_alignment(*case.arguments(form)), [case.logits]), expected)


def test_batched_gradients(where):
    case = Case(where)

    def jacobian(loss, vectorize):
        def losses(logits):
            return loss(logits.log_softmax(2), case.targets, *case.lengths, reduction="none")

        return torch.autograd.functional.jacobian(losses, case.logits, vectorize=vectorize)

    assert_close(jacobian(ctc_loss, True), jacobian(functional.ctc_loss, False))


@pytest.mark.parametrize("form", ["padded", "jagged"])
def test_create_graph_works_but_a_second_derivative_is_refused_as_pytorchs_is(where, form):
    case = Case(where)
    found = torch.autograd.grad(ctc_loss(*case.arguments(form)), case.logits, create_graph=True)
    assert_close(found, torch.autograd.grad(functional.ctc_loss(*case.arguments()), case.logits))
    (gradient,) = torch.autograd.grad(ctc_loss(case.logits, case.targets, *case.lengths), case.logits, None, True, True)
    with pytest.raises(RuntimeError, match="ctc_backward"):
        gradient.square().sum().backward()


@pytest.mark.parametrize(
    "tool", [pytest.param("trace", marks=needs_torchscript), pytest.param("script", marks=needs_torchscript), "fx"]
)
def test_a_recorded_loss_serves_other_lengths(tool):
    first, second = (Case("cpu", *batch) for batch in BATCHES[:2])
    record = {
        "trace": lambda module: torch.jit.trace(module, first.arguments()),
        "script": lambda module: torch.jit.script(module),
        "fx": torch.fx.symbolic_trace,
    }[tool]
    recorded = record(CTCLoss())
    if tool != "fx":
        assert "cuseq::" not in str(recorded.inlined_graph)
        recorded = torch.jit.load(io.BytesIO(recorded.save_to_buffer()))
    found, expected = recorded(*second.arguments()), functional.ctc_loss(*second.arguments())
    assert_close(*(with_gradients([loss], [second.logits]) for loss in (found, expected)))
