"""Pooling under PyTorch's checks, compiler, transforms and tracers."""

import functools
import io
import itertools
import logging

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import cuseq
from cuseq.torch import _fallback, segment_reduce, segment_repeat, segment_softmax
from tests.pytorch import common
from tests.pytorch.common import jagged, needs_torchscript, with_gradients
from tests.pytorch.segment_cases import LENGTHS, WITH_GRADIENTS, WITHOUT_GRADIENTS, apply, awkward, by_loop, drawn

pytestmark = pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:.*torch.jit.*deprecated")
assert_close = functools.partial(common.assert_close, equal_nan=True)
# No length is below 2, where PyTorch compiles anew for a jagged tensor; and no two sizes of the first batch are equal.
BATCHES = [2, 7, 3, 5, 6], [9, 4, 3, 8, 2, 2], [5, 11, 2]


@pytest.mark.parametrize(
    "operation",
    [
        pytest.param(name, marks=() if name == "max" else pytest.mark.slow)
        for name in [*WITH_GRADIENTS, *WITHOUT_GRADIENTS]
    ],
)
def test_the_operations_pass_opcheck(where, operation):
    def opcheck(name, *arguments):
        torch.library.opcheck(getattr(torch.ops.cuseq, name).default, arguments)

    lengths = torch.tensor([2, 1, 4], device=where)
    x, offsets = drawn(operation, lengths.tolist(), where=where), torch.tensor([0, 2, 3, 7])
    if operation == "repeat":
        opcheck("checked_offsets", lengths)
        return opcheck("segment_repeat", x, offsets, 7)
    if operation in WITHOUT_GRADIENTS:
        return opcheck("segment_reduce", x.detach(), offsets, operation)
    result = apply(operation, x, lengths).detach()
    kept = {"sum": None, "mean": None, "softmax": result}.get(operation, x.detach())
    opcheck("segment_softmax", x, offsets) if operation == "softmax" else opcheck(
        "segment_reduce", x, offsets, operation
    )
    if operation in ("min", "max"):
        opcheck("segment_extreme", x, offsets, operation)
        kept = segment_reduce(x, lengths, f"arg{operation}")
    return opcheck("segment_backward", result + 1, kept, offsets, operation, 7)


class Pooler(torch.nn.Module):
    def forward(self, x, lengths):
        centred = x - segment_repeat(segment_reduce(x, lengths, "mean"), x if lengths is None else lengths)
        weighted = segment_softmax(centred, lengths) * x
        return torch.cat([segment_reduce(weighted, lengths, name) for name in ("sum", "max", "prod", "logsumexp")], 1)


def inputs(form, lengths, where="cpu"):
    """The rows, and the pooler's arguments."""
    x = drawn("sum", lengths, (4,), where)
    return x, (jagged(x.split(lengths)), None) if form == "jagged" else (x, torch.tensor(lengths, device=where))


@pytest.mark.parametrize(
    ("form", "backend"),
    [
        pytest.param(*case, marks=() if case == ("flat", "aot_eager") else pytest.mark.slow)
        for case in itertools.product(["flat", "jagged"], ["aot_eager", "inductor"])
    ],
)
def test_one_graph_serves_all_lengths(where, form, backend):
    torch.compiler.reset()
    compiled = torch.compile(Pooler(), backend=backend, fullgraph=True, dynamic=True)
    for number, lengths in enumerate(BATCHES):
        x, given = inputs(form, lengths, where)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            found = with_gradients([compiled(*given)], [x])
        assert_close(found, with_gradients([Pooler()(x, lengths)], [x]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "fullgraph"), [(torch.tensor, False), (list, True), (np.array, False), (cuseq.LoD.from_lengths, False)]
)
def test_compiling_with_graph_breaks_or_other_lengths(kind, fullgraph):
    torch.compiler.reset()
    compiled = torch.compile(Pooler(), backend="aot_eager", fullgraph=fullgraph)
    for lengths in ([2, 0, 3], [1, 1, 0, 4]):
        x = drawn("sum", lengths)
        assert_close(*(with_gradients([call(x, kind(lengths))], [x]) for call in (compiled, Pooler())))


def test_a_compiled_call_checks_the_lengths():
    torch.compiler.reset()
    compiled = torch.compile(segment_softmax, backend="aot_eager", fullgraph=True)
    for lengths, message in [([4, -1], "sequence 1 has length -1"), ([1, 1], "the lengths add up to 2")]:
        with pytest.raises(ValueError, match=message):
            compiled(torch.ones(3), torch.tensor(lengths))


@pytest.mark.parametrize("operation", WITH_GRADIENTS)
def test_every_way_to_a_gradient_agrees_on_awkward_values(operation, caplog):
    values, lengths = awkward()
    lengths = [2] * len(values) if operation == "repeat" else lengths
    call, x = functools.partial(apply, operation, lengths=torch.tensor(lengths)), values.clone().requires_grad_()
    result = call(x)
    upstream = torch.arange(1.0, len(result) + 1).double()
    expected = torch.autograd.grad(result, x, upstream, retain_graph=True)
    assert_close(torch.autograd.grad(result, x, upstream, create_graph=True), expected)
    with caplog.at_level(logging.DEBUG, "cuseq"):
        found, pull_back = torch.func.vjp(call, values)
    assert caplog.messages[0].endswith("runs on pytorch; not cuseq: a torch.func transform is active")
    assert_close(found, result)
    # Where a product holds an infinity, 0 times that is NaN in the chain rule.
    is_compared = values.view(-1, 3).isfinite().all(1).repeat_interleave(3) | (operation != "prod")
    assert_close(pull_back(upstream)[0][is_compared], expected[0][is_compared])


@pytest.mark.parametrize("operation", WITHOUT_GRADIENTS)
def test_positions_and_truths_under_vmap(operation):
    values, lengths = awkward()
    found = torch.func.vmap(lambda x: segment_reduce(x, lengths, operation))(torch.stack([values, -values]))
    assert_close(found, torch.stack([by_loop(operation, x, lengths) for x in (values, -values)]))


@pytest.mark.parametrize("operation", WITH_GRADIENTS)
def test_a_hessian_by_torch_func(operation):
    lengths, x = [3, 1, 5], drawn(operation, [3, 1, 5]).detach()
    assert_close(
        *(
            torch.func.hessian(lambda x, call=call: call(operation, x, lengths).sin().sum())(x)
            for call in (apply, by_loop)
        )
    )


@pytest.mark.parametrize("operation", WITH_GRADIENTS[:-1])
def test_each_sample_may_have_its_own_lengths_under_vmap(operation):
    x, lengths = torch.randn(2, 5, 3, dtype=torch.float64), torch.tensor([[2, 0, 3], [4, 1, 0]])
    found = torch.func.vmap(functools.partial(apply, operation))(x, lengths)
    assert_close(found, torch.stack([by_loop(operation, *sample) for sample in zip(x, lengths.tolist(), strict=True)]))


@pytest.mark.parametrize(("lengths", "message"), [([4, -1], "sequence 1 has length -1"), ([1, 1], "add up to 2")])
def test_lengths_are_checked_under_a_transform(lengths, message):
    with pytest.raises(ValueError, match=message):
        torch.func.jacrev(segment_softmax)(torch.ones(3), torch.tensor(lengths))


@pytest.mark.parametrize("form", ["flat", "jagged"])
def test_a_gpu_without_cupy(torch_gpu, monkeypatch, form):
    x, given = inputs(form, LENGTHS, "cpu" if torch_gpu.emulator else "cuda")
    expected = with_gradients([Pooler()(x, LENGTHS)], [x])
    monkeypatch.setattr(_fallback, "_lack_of_support", lambda index: "needs CuPy")
    assert_close(with_gradients([Pooler()(*given)], [x]), expected)


def test_meta_tensors_and_inference_mode():
    x, lengths = inputs("flat", LENGTHS * 9)[1]
    expected = Pooler()(x, lengths)
    assert Pooler()(x.to("meta"), lengths).shape == expected.shape
    with torch.inference_mode():
        assert_close(Pooler()(x, lengths), expected, atol=0)


def test_a_maximum_that_was_recorded_without_gradients_still_has_them():
    x, lengths = inputs("flat", LENGTHS)[1]
    recorded = make_fx(lambda x, lengths: segment_reduce(x, lengths, "max"))(x.detach(), lengths)
    assert_close(with_gradients([recorded(x, lengths)], [x]), with_gradients([by_loop("max", x, LENGTHS)], [x]))


def exported(model, example):
    shapes = [{0: torch.export.Dim.DYNAMIC}] * 2
    return torch.export.export(model, example, dynamic_shapes=shapes)


@pytest.mark.parametrize(
    "tool", [pytest.param("trace", marks=needs_torchscript), "fx", pytest.param("export", marks=pytest.mark.slow)]
)
def test_a_recorded_model_serves_other_lengths(tool):
    example = inputs("flat", BATCHES[0])[1]
    if tool == "trace":
        recorded = torch.jit.load(io.BytesIO(torch.jit.trace(Pooler(), example).save_to_buffer()))
        assert "cuseq::" not in str(recorded.inlined_graph)
    elif tool == "export":
        recorded = exported(Pooler(), example).module()
        assert "ops.cuseq" not in recorded.code
    else:
        recorded = torch.fx.symbolic_trace(Pooler())
    x, given = inputs("flat", LENGTHS)
    assert_close(*(with_gradients([call(*given)], [x]) for call in (recorded, Pooler())))


@pytest.mark.slow
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_serves_other_lengths(dynamo, tmp_path):
    import onnxruntime

    path, names = tmp_path / "pooler.onnx", ["x", "lengths"]
    (x, lengths), (other, other_lengths) = (inputs("flat", each)[1] for each in (BATCHES[0], LENGTHS))
    example = x.detach().float(), lengths
    if dynamo:
        torch.onnx.export(exported(Pooler().eval(), example), f=path, input_names=names)
    else:
        free = {"x": {0: "rows"}, "lengths": {0: "sequences"}}
        torch.onnx.export(Pooler(), example, path, input_names=names, dynamic_axes=free, dynamo=False)
    other = other.detach().float()
    (found,) = onnxruntime.InferenceSession(path).run(None, {"x": other.numpy(), "lengths": other_lengths.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), Pooler()(other, other_lengths))


@pytest.mark.parametrize(("lengths", "message"), [([3, -1, 3], "not be negative"), ([1, 1, 1], "add up to the rows")])
def test_an_exported_program_refuses_lengths_that_cannot_be_meant(lengths, message):
    program = torch.export.export(Pooler(), (x := inputs("flat", [2, 2, 1])[1][0], torch.tensor([2, 2, 1]))).module()
    with pytest.raises(RuntimeError, match=f"lengths must {message}"):
        program(x, torch.tensor(lengths))
