"""The custom operations under PyTorch's own checks and its compiler."""

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence
from torch.utils._python_dispatch import TorchDispatchMode

import cuseq
from cuseq.torch import CRF, GRU
from tests.pytorch.common import assert_close, jagged, packed, sequences, with_gradients

OFFSETS = torch.tensor([0, 2, 2, 5])


def drawn(where, *shapes):
    return [shape and torch.randn(shape, dtype=torch.float64).to(where).requires_grad_() for shape in shapes]


def gru_arguments(where, optional):
    x, *weights = drawn(where, (5, 3), (12, 3), (12, 2), *([(12,), (12,), (2, 3, 2)] if optional else [None] * 3))
    return x, OFFSETS, *weights


def crf_arguments(where):
    emissions, *chain = drawn(where, (5, 3), (3, 3), (3,), (3,))
    return emissions, OFFSETS, torch.tensor([0, 2, 1, 1, 0], device=where), *chain


def detached(tensors):
    return tuple(None if tensor is None else tensor.detach() for tensor in tensors)


@pytest.mark.parametrize("optional", [False, True])
def test_gru_passes_opcheck_and_gradcheck(where, optional):
    arguments = gru_arguments(where, optional)
    torch.library.opcheck(torch.ops.cuseq.gru.default, arguments)
    states, last = torch.ops.cuseq.gru(*arguments)
    torch.library.opcheck(torch.ops.cuseq.gru_backward.default, detached([*arguments, states, states + 1, last]))
    assert torch.autograd.gradcheck(torch.ops.cuseq.gru, arguments)


def test_crf_passes_opcheck_and_gradcheck(where):
    emissions, offsets, tags, *chain = arguments = crf_arguments(where)
    torch.library.opcheck(torch.ops.cuseq.crf.default, arguments)
    scores, messages = torch.ops.cuseq.crf(*arguments)
    torch.library.opcheck(torch.ops.cuseq.crf_backward.default, detached([*arguments, scores, messages, scores + 1]))
    assert torch.autograd.gradcheck(lambda *given: torch.ops.cuseq.crf(*given)[0], arguments)
    torch.library.opcheck(torch.ops.cuseq.viterbi.default, detached([emissions, offsets, *chain]))
    torch.library.opcheck(torch.ops.cuseq.realigned.default, (tags, offsets, offsets.clone()))


def test_unpack_passes_opcheck(where):
    arguments = torch.tensor([3, 3, 3, 2, 1]), 3, 12, where
    torch.library.opcheck(torch.ops.cuseq.unpack.default, arguments)
    offsets, to_flat, to_packed = torch.ops.cuseq.unpack(*arguments)
    assert offsets.tolist() == [0, 5, 9, 12] and to_flat.tolist() == [0, 5, 9, 1, 6, 10, 2, 7, 11, 3, 8, 4]
    assert to_packed[to_flat].tolist() == list(range(12))


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = GRU(3, 2, 2, batch_first=True, bidirectional=True)
        self.crf = CRF(4, batch_first=True, constraints=cuseq.allowed_transitions(list("BMES")))

    def forward(self, x, tags, mask):
        states, last = self.gru(x)
        if isinstance(states, PackedSequence):
            return states.data, last
        best = self.crf.decode(states, mask, as_tensor=True)
        return self.crf(states, tags, mask, "token_mean"), last * (best.values() if best.is_nested else best).sum()


def inputs(kind, lengths, where):
    x = sequences(lengths, 3, where)
    if kind in ("sorted", "unsorted"):
        return packed(sorted(x, key=len, reverse=True) if kind == "sorted" else x, kind == "sorted"), None, None
    if kind == "jagged":
        x = jagged(x)
        return (
            x,
            torch.nested.nested_tensor_from_jagged(torch.full((sum(lengths),), 3, device=where), x.offsets()),
            None,
        )
    x = torch.nn.utils.rnn.pad_sequence(x, batch_first=True)
    mask = x[..., 0] != 0
    return x, torch.full_like(mask, 3, dtype=torch.int64), mask if kind == "masked" else None


@pytest.mark.parametrize(
    ("kind", "backend"),
    [
        pytest.param(kind, backend, marks=[pytest.mark.slow] * (backend == "inductor" or kind in ("padded", "sorted")))
        for kind in ("padded", "masked", "jagged", "sorted", "unsorted")
        for backend in ("aot_eager", "inductor")
    ],
)
def test_one_graph_serves_all_lengths(where, kind, backend):
    torch.compiler.reset()
    model = Tagger().to(where, torch.float64)
    trained = list((model.gru if kind.endswith("sorted") else model).parameters())
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    for number, lengths in enumerate(([2, 7, 3, 5, 6], [9, 4, 3, 8, 2, 2], [5, 11, 2, 3, 3, 4, 6])):
        given = inputs(kind, lengths, where)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            assert_close(*(with_gradients(call(*given), trained) for call in (compiled, model)))


def test_a_dispatch_mode_sees_the_operations_that_eager_calls_go_round(where):
    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.add(function.name())
            return function(*args, **kwargs or {})

    seen, model, given = set(), Tagger().to(where, torch.float64), inputs("masked", [2, 4, 3], where)
    with Watcher():
        watched = with_gradients(model(*given), model.parameters())
    assert_close(watched, with_gradients(model(*given), model.parameters()), atol=0)
    assert seen > {f"cuseq::{name}" for name in ("gru", "gru_backward", "crf", "crf_backward", "viterbi")}


def test_the_modules_pass_gradcheck_and_run_in_inference_mode(where):
    model, (x, tags, mask) = Tagger().to(where, torch.float64), inputs("masked", [2, 1, 3], where)
    assert torch.autograd.gradcheck(model, (x.requires_grad_(), tags, mask), fast_mode=True)
    expected = model(x, tags, mask)
    with torch.inference_mode():
        assert_close(model(x, tags, mask), expected, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["masked", "sorted", "jagged"])
def test_compiling_with_graph_breaks(where, kind):
    torch.compiler.reset()
    model = Tagger().to(where, torch.float64)
    compiled = torch.compile(model, backend="aot_eager")
    for lengths in ([2, 7, 3, 5, 6], [9, 4, 3, 8, 2, 2]):
        given = inputs(kind, lengths, where)
        assert_close(*(with_gradients(call(*given), model.gru.parameters()) for call in (compiled, model)))
