"""The custom operations under PyTorch's own checks and its compiler."""

import itertools

import pytest
import torch
from torch.nn.utils.rnn import PackedSequence
from torch.utils._python_dispatch import TorchDispatchMode

import cuseq.torch
from cuseq.torch import CRF
from tests.pytorch.common import assert_close, jagged, packed, sequences, with_gradients
from tests.pytorch.recurrent import flattened, twins

OFFSETS = torch.tensor([0, 2, 2, 5])


def drawn(where, *shapes):
    return [shape and torch.randn(shape, dtype=torch.float64).to(where).requires_grad_() for shape in shapes]


def rnn_arguments(where, mode, optional):
    has_memory = mode == "LSTM"
    width = 8 if has_memory else 6
    direction = [(width, 3), (width, 2), *([(width,), (width,)] if optional else [None] * 2)]
    h0 = (2, 3, 2) if optional else None
    c0 = h0 if has_memory else None
    x, *others = drawn(where, (5, 3), h0, c0, *direction, *(direction if optional else [None] * 4))
    saved_vectors = int(has_memory) if x.is_cuda else width // 2 + 1  # the memory; or the gates, and one more
    return x, OFFSETS, mode, (1 + optional) * saved_vectors * 2, *others


def crf_arguments(where):
    emissions, *chain = drawn(where, (5, 3), (3, 3), (3,), (3,))
    return emissions, OFFSETS, torch.tensor([0, 2, 1, 1, 0], device=where), *chain


def detached(tensors):
    return tuple(tensor.detach() if torch.is_tensor(tensor) else tensor for tensor in tensors)


@pytest.mark.parametrize("optional", [False, True])
def test_rnn_passes_opcheck_and_gradcheck(where, mode, optional):
    x, offsets, _, _, h0, c0, *weights = arguments = rnn_arguments(where, mode, optional)
    torch.library.opcheck(torch.ops.cuseq.rnn.default, arguments)
    states, h_last, *others = torch.ops.cuseq.rnn(*arguments)
    c_last = others.pop(0) if mode == "LSTM" else None
    saved = others.pop() if others else None
    given = x, offsets, mode, h0, c0, states, saved, states + 1, h_last, c_last, optional, True, *weights
    torch.library.opcheck(torch.ops.cuseq.rnn_backward.default, detached(given))
    for_x_alone = *given[:10], True, False, *weights
    torch.library.opcheck(torch.ops.cuseq.rnn_backward.default, detached(for_x_alone))
    is_emulated = x.is_cuda and where.type == "cpu"
    assert torch.autograd.gradcheck(
        lambda *given: tuple(torch.ops.cuseq.rnn(*given)[: 3 if mode == "LSTM" else 2]),
        arguments,
        fast_mode=is_emulated and mode == "LSTM",
    )


def test_an_lstm_that_was_recorded_for_inference_still_has_gradients():
    x, offsets, mode, saved_width, *others = rnn_arguments("cpu", "LSTM", True)
    without, kept = (torch.ops.cuseq.rnn(x, offsets, mode, columns, *others) for columns in (0, saved_width))
    assert len(without) == 3
    assert_close(with_gradients(without, [x, *others]), with_gradients(kept[:3], [x, *others]))
    torch.library.opcheck(torch.ops.cuseq.rnn.default, detached([x, offsets, mode, 0, *others]))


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
    def __init__(self, mode):
        super().__init__()
        self.rnn = getattr(cuseq.torch, mode)(3, 2, 2, batch_first=True, bidirectional=True)
        self.crf = CRF(4, batch_first=True, constraints=cuseq.allowed_transitions(list("BMES")))

    def forward(self, x, tags, mask):
        states, *lasts = flattened(self.rnn(x))
        last = torch.cat(lasts)
        if isinstance(x, PackedSequence):
            return states, last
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


KINDS = "padded", "masked", "jagged", "sorted", "unsorted"
QUICK = [("GRU", "masked", "aot_eager"), ("GRU", "jagged", "aot_eager"), ("LSTM", "unsorted", "aot_eager")]
COMPILED = [
    *itertools.product(["GRU"], KINDS, ["aot_eager", "inductor"]),
    *itertools.product(["LSTM"], ["padded", "jagged", "unsorted"], ["aot_eager"]),
    ("LSTM", "unsorted", "inductor"),
]


@pytest.mark.parametrize(
    ("mode", "kind", "backend"),
    [pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow) for case in COMPILED],
)
@torch._dynamo.config.patch(allow_rnn=True)
def test_one_graph_serves_all_lengths(where, mode, kind, backend):
    torch.compiler.reset()
    model = Tagger(mode).to(where, torch.float64)
    trained = list((model.rnn if kind.endswith("sorted") else model).parameters())
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    for number, lengths in enumerate(([2, 7, 3, 5, 6], [9, 4, 3, 8, 2, 2], [5, 11, 2, 3, 3, 4, 6])):
        given = inputs(kind, lengths, where)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            assert_close(*(with_gradients(call(*given), trained) for call in (compiled, model)))


def test_by_default_the_compiler_breaks_its_graph_at_the_module(mode):
    def backend(graph, _):
        graphs.append([node.target for node in graph.graph.nodes if node.op.startswith("call")])
        return graph

    torch.compiler.reset()
    graphs, rnn, x = [], getattr(cuseq.torch, mode)(3, 4), torch.randn(5, 2, 3)
    found = torch.compile(lambda x: rnn(x.sin())[0].cos(), backend=backend)(x)
    assert_close(found, rnn(x.sin())[0].cos(), atol=0)
    assert {target for graph in graphs for target in graph} <= {"sin", "cos"}
    assert_close(torch.compile(rnn, backend=backend)(x), rnn(x), atol=0)
    assert not torch._dynamo.config.allow_rnn


def test_a_compiled_backward_pass_follows_a_direct_forward_pass(mode):
    torch.compiler.reset()
    (ours, theirs), x = twins(mode), torch.randn(5, 2, 3, dtype=torch.float64)
    loss = ours(x)[0].sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    expected = torch.autograd.grad(theirs(x)[0].sum(), list(theirs.parameters()))
    assert_close([parameter.grad for parameter in ours.parameters()], list(expected))


def test_a_dispatch_mode_sees_the_operations_that_eager_calls_go_round(where, mode):
    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.add(function.name())
            return function(*args, **kwargs or {})

    seen, model, given = set(), Tagger(mode).to(where, torch.float64), inputs("masked", [2, 4, 3], where)
    with Watcher():
        watched = with_gradients(model(*given), model.parameters())
    assert_close(watched, with_gradients(model(*given), model.parameters()), atol=0)
    assert seen > {f"cuseq::{name}" for name in ("rnn", "rnn_backward", "crf", "crf_backward", "viterbi")}


def test_the_modules_pass_gradcheck_and_run_in_inference_mode(where, mode):
    model, (x, tags, mask) = Tagger(mode).to(where, torch.float64), inputs("masked", [2, 1, 3], where)
    assert torch.autograd.gradcheck(model, (x.requires_grad_(), tags, mask), fast_mode=True)
    expected = model(x, tags, mask)
    with torch.inference_mode():
        assert_close(model(x, tags, mask), expected, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("allow_rnn", [False, True])
@pytest.mark.parametrize(
    ("mode", "kind"), [("GRU", "masked"), ("GRU", "sorted"), ("GRU", "jagged"), ("LSTM", "sorted")]
)
def test_compiling_with_graph_breaks(where, mode, kind, allow_rnn):
    torch.compiler.reset()
    model = Tagger(mode).to(where, torch.float64)
    compiled = torch.compile(model, backend="aot_eager")
    for lengths in ([2, 7, 3, 5, 6], [9, 4, 3, 8, 2, 2]):
        given = inputs(kind, lengths, where)
        with torch._dynamo.config.patch(allow_rnn=allow_rnn):
            assert_close(*(with_gradients(call(*given), model.rnn.parameters()) for call in (compiled, model)))
