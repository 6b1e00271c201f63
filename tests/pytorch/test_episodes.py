"""`resets=`, beside loops on PyTorch's modules."""

import io
import itertools

import pytest
import torch
from torch import func, nn
from torch.export import Dim
from torch.nn.utils._per_sample_grad import call_for_per_sample_grads

from tests.pytorch.common import assert_close, jagged, needs_torchscript, packed, sequences, with_gradients
from tests.pytorch.recurrent import as_hx, called, flattened, initial, twins

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::FutureWarning",
    "ignore:LSTM with projections",
    "ignore:torch.compile is ignored",
)
DEEP = {"num_layers": 2, "bidirectional": True}
PROJECTED = "LSTM", DEEP | {"proj_size": 2}
# (steps, sequences): no reset; one at the first step; at the last; at every step; two in a row.
RESETS = torch.tensor([[0, 1, 0, 1, 0], [0, 0, 0, 1, 1], [0, 0, 0, 1, 1], [0, 0, 1, 1, 0]], dtype=torch.bool)


def rollout(model, resets=RESETS):
    """The input, resets and initial states, in the model's layout."""
    start = initial(model, resets.shape[1])
    resets = (resets.T if model.batch_first else resets).to(start[0].device)
    return torch.randn(*resets.shape, 3).to(start[0]).requires_grad_(), resets, start


def with_resets(model, x, resets, start=()):
    return flattened(model(x, as_hx(start), resets=resets))


def step_by_step(original, x, resets, start):
    """CleanRL's loop."""
    outputs = []
    for rows, done in zip(x, resets, strict=True):
        output, *start = called(original, rows[None], [(1.0 - done.double()).view(1, -1, 1) * each for each in start])
        outputs.append(output)
    return [torch.cat(outputs), *start]


def episode_by_episode(original, x, resets, start):
    """Each episode in a call of its own. The second direction starts in a sequence's last, and ends in its first."""
    if original.batch_first:
        x, resets = x.transpose(0, 1), resets.T
    is_reverse = (torch.arange(len(start[0]), device=x.device) % 2 == 1)[:, None] & original.bidirectional
    by_sequence = []
    for number, own in enumerate(resets.T.tolist()):
        edges = [0, *(step for step in range(1, len(own)) if own[step]), len(own)]
        found = []
        for first, stop in itertools.pairwise(edges):
            enters = torch.where(is_reverse, stop == len(own), first == 0 and not own[0])
            found.append(called(original, x[first:stop, number], [each[:, number] * enters for each in start]))
        outputs, *lasts = zip(*found, strict=True)
        by_sequence.append([torch.cat(outputs), *(torch.where(is_reverse, last[0], last[-1]) for last in lasts)])
    output, *lasts = (torch.stack(each, 1) for each in zip(*by_sequence, strict=True))
    return [output.transpose(0, 1) if original.batch_first else output, *lasts]


def assert_alike(ours, theirs, x, resets, start, run=with_resets, reference=episode_by_episode):
    assert_close(
        with_gradients(run(ours, x, resets, start), [x, *start, *ours.parameters()]),
        with_gradients(reference(theirs, x, resets, start), [x, *start, *theirs.parameters()]),
    )


@pytest.mark.parametrize("options", [{}, {"num_layers": 3, "bias": False}])
def test_one_call_equals_the_loop_over_steps(where, mode, options):
    ours, theirs = twins(mode, where, **options)
    assert_alike(ours, theirs, *rollout(ours), reference=step_by_step)


@pytest.mark.parametrize(
    ("mode", "options"), [("GRU", DEEP), ("LSTM", DEEP), ("LSTM", {}), PROJECTED, ("LSTM", {"proj_size": 2})]
)
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(
    "resets",
    [RESETS, RESETS[:1], RESETS[:, 4:], RESETS[:, :1], torch.arange(270).view(30, 9) % 7 == 0],
    ids=["mixed", "one step", "one sequence", "none", "many"],
)
def test_one_call_equals_a_call_for_each_episode(mode, options, batch_first, resets):
    ours, theirs = twins(mode, **options, batch_first=batch_first)
    assert_alike(ours, theirs, *rollout(ours, resets))


def test_two_directions_on_each_device(where, mode):
    ours, theirs = twins(mode, where, **DEEP, batch_first=True)
    x, resets, start = rollout(ours)
    assert_alike(ours, theirs, x, resets, start)
    assert_close(with_resets(ours, x, resets.cpu(), start), episode_by_episode(theirs, x, resets, start))


@pytest.mark.parametrize("batch_first", [False, True])
def test_one_sequence_without_a_batch_axis_or_initial_states(mode, batch_first):
    ours, theirs = twins(mode, **DEEP, batch_first=batch_first)
    x, resets, start = rollout(ours, RESETS[:, 4:])
    axis = 0 if batch_first else 1
    for given, expected in [([each[:, 0] for each in start], start), ([], [0 * each for each in start])]:
        output, *lasts = with_resets(ours, x.squeeze(axis), resets.squeeze(axis), given)
        found = [output.unsqueeze(axis), *(last.unsqueeze(1) for last in lasts)]
        assert_close(found, episode_by_episode(theirs, x, resets, expected))


@pytest.mark.parametrize(("mode", "options"), [("GRU", {}), ("LSTM", {}), ("LSTM", {"proj_size": 2})])
def test_not_even_nan_crosses_a_reset(mode, options):
    model, _ = twins(mode, **options)
    x, resets, start = rollout(model, RESETS[:, 3:4])
    expected = with_resets(model, x, resets, start)[0]
    with torch.no_grad():
        x[1] = torch.nan
    found = with_resets(model, x, resets, [each * torch.nan for each in start])[0]
    assert_close(found[[0, 2, 3]], expected[[0, 2, 3]])


@pytest.mark.parametrize("steps", [1, 4])
def test_the_resets_may_be_overwritten_before_the_backward_pass(mode, steps):
    def run(model, x, resets, start):
        buffer = resets.clone()
        found = with_resets(model, x, buffer, start)
        buffer.logical_not_()
        return found

    ours, theirs = twins(mode)
    assert_alike(ours, theirs, *rollout(ours, RESETS[:steps]), run=run)


@pytest.mark.parametrize("shape", [(0, 2), (3, 0)])
def test_an_empty_rollout(mode, shape):
    model, _ = twins(mode)
    x, resets, start = rollout(model, torch.ones(shape, dtype=torch.bool))
    output, *lasts = with_resets(model, x, resets, start)
    assert output.shape == (*shape, 4)
    assert_close(lasts, start)


def test_shapes_on_the_meta_device(mode):
    model, _ = twins(mode, "meta", **DEEP)
    x, resets, start = rollout(model)
    assert [each.shape for each in with_resets(model, x, resets, start)] == [(4, 5, 8), *(s.shape for s in start)]


@pytest.mark.parametrize(
    ("mode", "options"), [("GRU", {}), ("LSTM", {"batch_first": True}), ("LSTM", {"proj_size": 2})]
)
def test_dropout_falls_between_the_layers(mode, options):
    ours, _ = twins(mode, num_layers=2, dropout=0.5, **options)
    x, resets, start = rollout(ours)
    layers = [getattr(nn, mode)(size, 4, **options).double() for size in (3, ours.proj_size or 4)]
    for layer, weights in zip(layers, ours.all_weights, strict=True):
        layer.load_state_dict(dict(zip(layer.state_dict(), weights, strict=True)))
    torch.manual_seed(1)
    found = with_resets(ours, x, resets, start)[0]
    torch.manual_seed(1)
    between = episode_by_episode(layers[0], x, resets, [each[:1] for each in start])[0]
    time_axis = 1 if ours.batch_first else 0
    between = nn.functional.dropout(between.transpose(0, time_axis).contiguous()).transpose(0, time_axis)
    assert_close(found, episode_by_episode(layers[1], between, resets, [each[1:] for each in start])[0])


def test_second_and_forward_mode_derivatives(mode):
    model, _ = twins(mode, bidirectional=True)
    x, resets, start = rollout(model)
    given = lambda x, *start: tuple(with_resets(model, x, resets, start)), [x, *start]
    assert torch.autograd.gradcheck(*given, fast_mode=True, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(*given, fast_mode=True)


def test_vmap_over_the_resets(mode):
    ours, theirs = twins(mode, **DEEP)
    x, resets, start = rollout(ours)
    found = func.vmap(lambda *given: with_resets(ours, *given[:2], given[2:]), 1, 1)(x, resets, *start)
    assert_close(found, episode_by_episode(theirs, x, resets, start))


@pytest.mark.parametrize("batch_first", [False, True])
def test_each_samples_gradients(mode, batch_first):
    ours, theirs = twins(mode, **DEEP, batch_first=batch_first)
    x, resets, start = rollout(ours)
    call = call_for_per_sample_grads(ours, batch_size=5, batch_first=batch_first)
    call(x.detach(), as_hx([each.detach() for each in start]), resets=resets)[0].sum().backward()
    for number, sample in enumerate(episode_by_episode(theirs, x, resets, start)[0].unbind(0 if batch_first else 1)):
        expected = torch.autograd.grad(sample.sum(), list(theirs.parameters()), retain_graph=True)
        assert_close([weight.grad_sample[number] for weight in ours.parameters()], list(expected))


class Policy(nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x, resets, start):
        return tuple(with_resets(self.rnn, x, resets, start))


def example_and_another(model):
    """Of different sizes, and with no gradients."""
    for resets in (RESETS[:3, :2].contiguous(), torch.arange(42).view(7, 6) % 5 == 0):
        x, resets, start = rollout(model, resets)
        yield x.detach(), resets, tuple(each.detach() for each in start)


def open_sizes(given):
    both = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    return both, both, tuple({1: Dim.DYNAMIC} for _ in given[2])


for_each_recorded_module = pytest.mark.parametrize(("mode", "options"), [("GRU", DEEP), ("LSTM", {}), PROJECTED])


@for_each_recorded_module
@needs_torchscript
def test_a_trace_of_one_step_serves_any_rollout(mode, options):
    ours, theirs = twins(mode, **options)
    (x, resets, start), given = example_and_another(ours)
    traced = torch.jit.trace(Policy(ours), (x[:1], resets[:1], start))
    assert_close(list(traced(*given)), episode_by_episode(theirs, *given))


def test_fx_passes_the_resets_on(mode):
    class Model(Policy):
        def forward(self, x, resets):
            return self.rnn(x, resets=resets)[0]

    ours, theirs = twins(mode)
    x, resets, start = rollout(ours)
    expected = episode_by_episode(theirs, x, resets, [0 * each for each in start])[0]
    assert_close(torch.fx.symbolic_trace(Model(ours))(x, resets), expected)


@pytest.mark.slow
@for_each_recorded_module
@pytest.mark.parametrize("strict", [False, True])
def test_an_export_serves_any_rollout(mode, options, strict):
    ours, theirs = twins(mode, **options)
    example, given = example_and_another(ours)
    program = torch.export.export(Policy(ours), example, dynamic_shapes=open_sizes(example), strict=strict)
    with torch.no_grad():
        assert_close(list(program.module()(*given)), episode_by_episode(theirs, *given))


@pytest.mark.slow
@for_each_recorded_module
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_serves_any_rollout(mode, options, dynamo):
    import onnxruntime

    ours, theirs = twins(mode, dtype=torch.float32, **options)
    (example, given), file = example_and_another(ours), io.BytesIO()
    names = ["x", "resets", "h", "c"][: 2 + len(example[2])]
    if dynamo:
        program = torch.onnx.export(Policy(ours).eval(), example, dynamic_shapes=open_sizes(example), verbose=False)
        file.write(program.model_proto.SerializeToString())
    else:
        axes = {name: {1: "sequences"} | ({0: "steps"} if name in names[:2] else {}) for name in names}
        torch.onnx.export(Policy(ours).eval(), example, file, input_names=names, dynamic_axes=axes, dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue())
    feeds = {
        entry.name: each.numpy() for entry, each in zip(session.get_inputs(), [*given[:2], *given[2]], strict=True)
    }
    assert_close(list(map(torch.from_numpy, session.run(None, feeds))), episode_by_episode(theirs, *given), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("fullgraph", [False, True])
def test_one_compiled_graph_serves_any_rollout(mode, fullgraph):
    torch.compiler.reset()
    ours, theirs = twins(mode, **DEEP)
    compiled = torch.compile(with_resets, backend="aot_eager", fullgraph=fullgraph, dynamic=True)
    for number, (steps, count) in enumerate([(5, 6), (9, 7)]):
        given = rollout(ours, torch.rand(steps, count) < 0.3)
        stance = "fail_on_recompile" if number and fullgraph else "default"
        with torch._dynamo.config.patch(allow_rnn=fullgraph), torch.compiler.set_stance(stance):
            assert_alike(ours, theirs, *given, run=compiled)


@pytest.mark.parametrize(
    ("resets", "error", "message"),
    [
        (RESETS.T, ValueError, r"shape of input\[..., 0\], \(4, 5\), but has \(5, 4\)"),
        (RESETS[..., None], ValueError, r"but has \(4, 5, 1\)"),
        (RESETS[0], ValueError, r"but has \(5,\)"),
        (jagged(RESETS), ValueError, "but is nested"),
        (RESETS.float(), TypeError, r"booleans, not torch.float32; pass resets.bool\(\)"),
        (RESETS.numpy(), TypeError, "resets must be a torch.Tensor, not ndarray"),
    ],
)
def test_bad_resets_are_refused(mode, resets, error, message):
    model, _ = twins(mode)
    with pytest.raises(error, match=message):
        model(rollout(model)[0], resets=resets)


@pytest.mark.parametrize("form", [packed, jagged])
def test_packed_and_jagged_input_take_no_resets(mode, form):
    with pytest.raises(ValueError, match="packed and jagged input take no resets"):
        twins(mode)[0](form(sequences([4] * 5, 3)), resets=RESETS)


def test_bad_input_is_refused_with_resets_too(mode):
    model, _ = twins(mode)
    x, resets, start = rollout(model)
    with pytest.raises(RuntimeError, match=r"Expected hidden size \(1, 5, 4\), got \[1, 1, 4\]"):
        with_resets(model, x, resets, [each[:, :1] for each in start])
    with pytest.raises(ValueError, match="does not match weight dtype"):
        with_resets(model, x.float(), resets, start)


@pytest.mark.parametrize("resets", [RESETS, torch.zeros_like(RESETS)], ids=["some", "none"])
def test_the_initial_states_may_be_refilled_before_the_backward_pass(mode, resets):
    def gradients(refills):
        own = [state.detach().clone() for state in start]
        output, _ = model(x, as_hx(own), resets=resets)
        for state in own * refills:
            state.zero_()
        return torch.autograd.grad(output.sum(), list(model.parameters()))

    model, _ = twins(mode)
    x, start = torch.randn(*resets.shape, 3, dtype=torch.float64), initial(model, resets.shape[1])
    assert_close(gradients(refills=True), gradients(refills=False))
