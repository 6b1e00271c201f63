"""Traced and exported recurrent modules run without cuseq, and at other lengths."""

import io

import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import cuseq.torch
from tests.pytorch.common import assert_close, needs_torchscript, packed, sequences, with_gradients
from tests.pytorch.recurrent import called, initial, twins

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore::torch.jit.TracerWarning",
    "ignore:torch.compile is ignored",
    "ignore:LSTM with projections",
    "ignore:Exporting a model to ONNX with a batch_size",
)
DEEP = {"num_layers": 2, "bidirectional": True, "batch_first": True}
MODULES = [("GRU", DEEP), ("LSTM", DEEP), ("GRU", {"bias": False}), ("LSTM", {"bias": False})]
PROJECTED = "LSTM", {"proj_size": 2, "bidirectional": True}


class Encoder(nn.Module):
    """Its last operation needs the true shape of the states."""

    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x, start=()):
        states, *lasts = called(self.rnn, x, start)
        return states.flatten(0, -2).tanh(), *lasts


class PackingEncoder(Encoder):
    def forward(self, x, lengths):
        output, last = self.rnn(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        return pad_packed_sequence(output, batch_first=True)[0], last[-1]


def encoders(mode, options, dtype=torch.float64, kind=Encoder):
    torch.manual_seed(0)
    return [kind(model).eval() for model in twins(mode, dtype=dtype, **options)]


def arguments(encoder, count, steps):
    """One layer gets start states, and a stack makes its own."""
    rnn = encoder.rnn
    x = torch.randn(*((count, steps) if rnn.batch_first else (steps, count)), 3, dtype=rnn.weight_hh_l0.dtype)
    return (x,) if rnn.num_layers > 1 else (x, tuple(first.detach() for first in initial(rnn, count)))


def leaves(given):
    return [given[0], *(given[1] if len(given) > 1 else ())]


def open_sizes(given):
    x = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    return (x,) if len(given) == 1 else (x, tuple({1: Dim.DYNAMIC} for _ in given[1]))


def to_onnx(model, given, axes):
    """With the tracer. `axes` has the open ones of each input."""
    file, names = io.BytesIO(), [f"input{number}" for number in range(len(axes))]
    open_axes = {name: {axis: f"{name}_{axis}" for axis in own} for name, own in zip(names, axes, strict=True)}
    torch.onnx.export(model, given, file, input_names=names, dynamic_axes=open_axes, dynamo=False)
    return onnx.load_from_string(file.getvalue())


def assert_runs_alike(graph, inputs, expected):
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    feeds = {entry.name: tensor.numpy() for entry, tensor in zip(session.get_inputs(), inputs, strict=True)}
    assert_close(list(map(torch.from_numpy, session.run(None, feeds))), list(expected), atol=1e-6)


def count_nodes(graph, kind):
    return sum(node.op_type == kind for node in graph.graph.node)


@pytest.mark.parametrize(("mode", "options"), [*MODULES, PROJECTED])
@needs_torchscript
def test_a_trace_is_stored_and_trains_at_other_lengths(mode, options):
    ours, theirs = encoders(mode, options)
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(ours, arguments(ours, 2, 5)), file)
    loaded, given = torch.jit.load(io.BytesIO(file.getvalue())), arguments(ours, 3, 7)
    assert "cuseq::" not in str(loaded.inlined_graph)
    assert_close(*(with_gradients(model(*given), model.parameters()) for model in (loaded, theirs)))


@needs_torchscript
def test_the_tracer_exports_the_module_itself_to_onnx(mode):
    ours, theirs = twins(mode, dtype=torch.float32)
    x = torch.randn(7, 3, 3)
    graph = to_onnx(ours.eval(), (x[:4, :2],), [(0, 1)])
    with torch.no_grad():
        assert_runs_alike(graph, [x], called(theirs, x, ()))


@needs_torchscript
def test_a_trace_of_the_module_itself_on_one_sequence(mode):
    ours, theirs = twins(mode, batch_first=True)
    short, long = sequences([2, 6], 3)
    assert_close(torch.jit.trace(ours, short)(long), theirs(long))


@needs_torchscript
def test_a_trace_that_packs(mode):
    ours, theirs = encoders(mode, DEEP, kind=PackingEncoder)
    traced = torch.jit.trace(ours, (*arguments(ours, 2, 5), torch.tensor([2, 5])))
    given = *arguments(ours, 3, 7), torch.tensor([3, 7, 1])
    assert_close(traced(*given), theirs(*given))


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_make_fx_records_no_results_as_constants(mode, pre_dispatch):
    ours, theirs = encoders(mode, DEEP)
    graph, given = make_fx(ours, pre_dispatch=pre_dispatch)(*arguments(ours, 2, 3), ()), arguments(ours, 2, 3)
    assert_close(graph(*given, ()), theirs(*given))


@needs_torchscript
def test_a_scripted_model_is_stored_and_shares_the_parameters(mode):
    class Model(Encoder):
        def forward(self, x, lengths):
            packed_states, _ = self.rnn(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
            return self.rnn(x)[0], packed_states.data

    ours, theirs = encoders(mode, DEEP, kind=Model)
    weight, file = ours.rnn.weight_hh_l0, io.BytesIO()
    scripted, given = torch.jit.script(ours), (*arguments(ours, 3, 7), torch.tensor([3, 7, 1]))
    torch.jit.save(scripted, file)
    assert scripted.rnn.weight_hh_l0 is weight
    for model in (ours, scripted, torch.jit.load(io.BytesIO(file.getvalue()))):
        assert_close(model(*given), theirs(*given))


@needs_torchscript
def test_scripting_a_subclass_is_refused(mode):
    subclass = type("Mine", (getattr(cuseq.torch, mode),), {})
    with pytest.raises(NotImplementedError, match="cannot compile Mine"):
        torch.jit.script(subclass(3, 4))


def test_fx_keeps_the_module_whole(mode):
    class Model(Encoder):
        def forward(self, x):
            states, last = self.rnn(x)
            return self.rnn(x, last)[0] + states

    ours, theirs = encoders(mode, DEEP, kind=Model)
    traced, given = torch.fx.symbolic_trace(ours), arguments(ours, 2, 3)
    assert [node.target for node in traced.graph.nodes if node.op == "call_module"] == ["rnn", "rnn"]
    assert_close(traced(*given), theirs(*given))
    ours.rnn.register_forward_hook(lambda *_: None)
    with pytest.raises(TypeError, match="has hooks"):
        torch.fx.symbolic_trace(ours)


@pytest.mark.parametrize(("mode", "options"), MODULES)
def test_onnx_by_the_tracer(mode, options):
    ours, theirs = encoders(mode, options, torch.float32)
    example, given = arguments(ours, 2, 5), arguments(ours, 3, 7)
    graph = to_onnx(ours, example, [[0, 1], *([1] for _ in leaves(example)[1:])])
    assert count_nodes(graph, mode) == ours.rnn.num_layers
    assert_runs_alike(graph, leaves(given), theirs(*given))


def test_onnx_by_the_tracer_with_packing(mode):
    ours, theirs = encoders(mode, DEEP, torch.float32, PackingEncoder)
    graph = to_onnx(ours, (*arguments(ours, 2, 5), torch.tensor([2, 5])), [[0, 1], [0]])
    given = *arguments(ours, 3, 7), torch.tensor([3, 7, 1])
    assert_runs_alike(graph, given, theirs(*given))


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "options"), [*MODULES, PROJECTED])
def test_onnx_by_dynamo(mode, options):
    ours, theirs = encoders(mode, options, torch.float32)
    example = arguments(ours, 2, 5)
    program = torch.onnx.export(ours, example, dynamic_shapes=open_sizes(example), verbose=False)
    graph = program.model_proto
    assert count_nodes(graph, "If") == 0
    assert count_nodes(graph, mode) == (0 if ours.rnn.proj_size else ours.rnn.num_layers)
    assert graph.graph.output[0].type.tensor_type.shape.dim[0].dim_param
    for given in (arguments(ours, 3, 7), arguments(ours, 1, 1)):
        assert_runs_alike(graph, leaves(given), theirs(*given))
        assert_close(program.exported_program.module()(*given), theirs(*given), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "options"), [*MODULES[2:], PROJECTED])
def test_onnx_by_dynamo_at_a_fixed_length(mode, options):
    ours, theirs = encoders(mode, options, torch.float32)
    graph = torch.onnx.export(ours, arguments(ours, 2, 3), verbose=False).model_proto
    given = arguments(ours, 2, 3)
    assert_runs_alike(graph, leaves(given), theirs(*given))


def test_an_export_at_a_fixed_length_holds_pytorchs_operation(mode):
    ours, theirs = encoders(mode, {})
    program, given = torch.export.export(ours, arguments(ours, 2, 2)), arguments(ours, 2, 2)
    assert f"aten.{mode.lower()}.input" in program.graph_module.code and "cuseq" not in program.graph_module.code
    assert_close(program.module()(*given), theirs(*given))


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(("mode", "options"), [MODULES[0], MODULES[3], PROJECTED])
def test_an_export_is_stored_and_runs_at_other_lengths(mode, options, strict):
    ours, theirs = encoders(mode, options)
    example, given, file = arguments(ours, 2, 5), arguments(ours, 3, 7), io.BytesIO()
    torch.export.save(torch.export.export(ours, example, dynamic_shapes=open_sizes(example), strict=strict), file)
    program = torch.export.load(io.BytesIO(file.getvalue()))
    assert "ops.cuseq" not in program.graph_module.print_readable(print_output=False)
    with torch.no_grad():
        assert_close(program.module()(*given), theirs(*given))


@pytest.mark.slow
def test_an_exported_program_goes_on_to_onnx():
    ours, theirs = encoders("LSTM", {"bidirectional": True}, torch.float32)
    example, given = arguments(ours, 2, 5), arguments(ours, 3, 7)
    program = torch.export.export(ours, example, dynamic_shapes=open_sizes(example))
    assert_runs_alike(torch.onnx.export(program, verbose=False).model_proto, leaves(given), theirs(*given))


@pytest.mark.slow
def test_packed_data_is_exported_with_our_operation(mode):
    class Model(Encoder):
        def forward(self, data, batch_sizes):
            return called(self.rnn, PackedSequence(data, batch_sizes))

    ours, theirs = encoders(mode, DEEP, kind=Model)
    example, given = (packed(sequences(lengths, 3), enforce_sorted=True)[:2] for lengths in ([4, 2], [5, 3, 3]))
    program = torch.export.export(ours, example, dynamic_shapes=({0: Dim.DYNAMIC}, {0: Dim.DYNAMIC}))
    assert "cuseq.rnn" in program.graph_module.code
    assert_close(program.module()(*given), theirs(*given))


def test_packing_inside_an_export_is_refused_with_the_remedy(mode):
    ours, _ = encoders(mode, DEEP, kind=PackingEncoder)
    with pytest.raises(NotImplementedError, match="dynamo=False"):
        torch.export.export(ours, (*arguments(ours, 2, 5), torch.tensor([2, 5])))
