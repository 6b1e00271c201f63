"""Where `cuseq.torch.CRF` falls back to PyTorch's operations: other derivatives, `torch.func`, tracing and export."""

import copy
import io
import itertools
import logging

import pytest
import torch
import torchcrf
from torch import func, nn
from torch.autograd import forward_ad
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import cuseq
import cuseq.torch
from cuseq.torch import CRF
from tests.pytorch.common import assert_close, jagged, needs_torchscript, with_gradients
from tests.pytorch.test_crf import NAMES, answers, batch, twins

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "error::torch.jit.TracerWarning:cuseq.torch._crf"
)
EXPORTERS = [pytest.param(False, id="tracer"), pytest.param(True, id="dynamo", marks=pytest.mark.slow)]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def constrained(batch_first=True):
    return CRF(5, batch_first, strict_mask=False, constraints=cuseq.allowed_transitions(NAMES))


def by_vjp(function, *arguments):
    """`function` inside a transform, which hands it over."""
    return func.vjp(function, *arguments)[0]


def penalised(model, source, *arguments):
    """First derivatives, then the derivatives of a loss on those."""
    inputs = [source, *model.parameters()]
    first = torch.autograd.grad(model(*arguments).square().sum(), inputs, create_graph=True)
    return with_gradients(first, inputs)


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("is_masked", [False, True])
def test_second_derivatives(where, batch_first, is_masked):
    source, *_ = given = batch([3, 7, 1], where)
    emissions, tags, mask = (tensor if batch_first else tensor.transpose(0, 1) for tensor in given)
    arguments = source, emissions, tags, mask if is_masked else None, "none"
    assert_close(*(penalised(model, *arguments) for model in twins(where, batch_first)))


def test_second_derivatives_of_jagged_emissions():
    ours, theirs = twins()
    emissions, tags, mask = batch([3, 7, 1])
    x, y = (jagged(tensor[kept] for tensor, kept in zip(padded, mask, strict=True)) for padded in (emissions, tags))
    found, expected = (
        with_gradients(torch.autograd.grad(score, model.transitions, create_graph=True), model.parameters())
        for model, score in [(ours, ours(x, y)), (theirs, theirs(emissions, tags, mask))]
    )
    assert_close(found, expected)


def test_second_derivatives_of_emissions_made_from_the_parameters():
    emissions, tags, mask = batch([3, 7])
    assert_close(*(penalised(model, emissions, emissions * model.transitions[0], tags, mask) for model in twins()))


def enumerated(model, rows, tags):
    """One sequence's log-likelihood, from a list of all the paths that the constraints allow."""
    moves, starts, ends = cuseq.allowed_transitions(NAMES)

    def score(path):
        steps = sum(model.transitions[pair] for pair in itertools.pairwise(path))
        emitted = rows[range(len(path)), path].sum()
        return model.start_transitions[path[0]] + steps + emitted + model.end_transitions[path[-1]]

    paths = itertools.product(range(5), repeat=len(tags))
    allowed = [p for p in paths if starts[p[0]] + moves[p[:-1], p[1:]].sum() + ends[p[-1]] == 0]
    return score(tuple(tags)) - torch.stack(list(map(score, allowed))).logsumexp(0)


def test_constraints_holes_and_forbidden_tags_in_second_derivatives():
    model = constrained().double()
    source = torch.randn(4, 4, 5, dtype=torch.float64, requires_grad=True)
    mask = torch.tensor([[0, 1, 0, 1], [0, 0, 0, 0], [1, 0, 1, 1], [1, 1, 0, 0]]).bool()
    tags = torch.tensor([[-100, 1, -100, 2], [-100] * 4, [0, -100, 3, 4], [0, 2, -100, -100]])
    scores = model(source.masked_fill(~mask[..., None], torch.nan), tags, mask, "none")
    expected = sum(enumerated(model, source[n][mask[n]], tags[n][mask[n]].tolist()) for n in (0, 2))
    inputs = [source, *model.parameters()]
    found, wanted = (torch.autograd.grad(total, inputs, create_graph=True) for total in (scores.sum(), expected))
    assert_close(with_gradients(found, inputs), with_gradients(wanted, inputs))


def test_batched_gradients(where):
    emissions, tags, mask = batch([3, 7, 1], where)
    weights, found = torch.randn(4, 3, dtype=torch.float64).to(where), []
    for model in twins(where):
        scores, inputs = model(emissions, tags, mask, "none"), [emissions, *model.parameters()]
        legacy = torch.autograd.grad(scores, inputs, weights, retain_graph=True, is_grads_batched=True)
        mapped = func.vmap(lambda row, y=scores, x=inputs: torch.autograd.grad(y, x, row))(weights)
        found.append([legacy, mapped])
    assert_close(*found)


def test_pytorchs_own_checks_of_derivatives():
    model, (emissions, tags, mask) = twins(strict_mask=False)[0], batch([2, 0, 3], width=3)
    given = lambda x: model(x, tags, mask, "none"), [emissions]
    options = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(*given, check_forward_ad=True, check_batched_forward_grad=True, **options)
    assert torch.autograd.gradgradcheck(*given, check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
def test_forward_mode(where, reduction):
    emissions, tags, mask = batch([3, 7, 1], where)
    with forward_ad.dual_level(), torch.no_grad():
        dual = forward_ad.make_dual(emissions, torch.randn_like(emissions))
        ours, theirs = twins(where)
        assert_close(*(tuple(forward_ad.unpack_dual(model(dual, tags, mask, reduction))) for model in (ours, theirs)))
        assert ours.decode(dual, mask) == theirs.decode(dual, mask)


def test_forward_mode_in_the_parameters_with_jagged_emissions():
    ours, theirs = twins()
    emissions, tags, mask = batch([3, 7, 1])
    x, y = (jagged(tensor[kept] for tensor, kept in zip(padded, mask, strict=True)) for padded in (emissions, tags))
    with forward_ad.dual_level():
        dual = {"transitions": forward_ad.make_dual(ours.transitions, torch.randn_like(ours.transitions))}
        found, expected = (
            func.functional_call(ours, dual, (x, y)),
            func.functional_call(theirs, dual, (emissions, tags, mask)),
        )
        assert_close(*(tuple(forward_ad.unpack_dual(score)) for score in (found, expected)))
        del ours.transitions
        ours.transitions = dual["transitions"]
        assert ours.decode(x) == theirs.decode(emissions, mask)


@pytest.mark.parametrize("transform", [func.grad, func.jacrev, func.jacfwd, func.hessian])
def test_transforms(transform):
    emissions, tags, mask = batch([3, 1], width=3)
    assert_close(*(transform(model)(emissions, tags, mask) for model in twins()))


def test_gradients_of_each_sequence_by_vmap():
    ours, theirs = twins()
    given = [tensor.unsqueeze(1) for tensor in batch([3, 7, 1])]
    gradient = func.grad(lambda parameters, *one: func.functional_call(ours, parameters, one))
    found = func.vmap(gradient, (None, 0, 0, 0))(dict(ours.named_parameters()), *given)
    for number, one in enumerate(zip(*given, strict=True)):
        assert_close([part[number] for part in found.values()], torch.autograd.grad(theirs(*one), theirs.parameters()))


def test_an_ensemble_by_vmap():
    (ours, theirs), given = zip(*(twins() for _ in range(3)), strict=True), batch([3, 7, 1])
    parameters, _ = func.stack_module_state(ours)
    found = func.vmap(lambda own: func.functional_call(ours[0], own, given))(parameters)
    assert_close(found, torch.stack([model(*given) for model in theirs]))


@pytest.mark.slow
def test_a_transform_compiles_whole():
    (ours, theirs), given = twins(), batch([3, 2], width=3)
    compiled = torch.compile(func.grad(ours), backend="aot_eager", fullgraph=True)
    assert_close(compiled(*given), func.grad(theirs)(*given))


def padded_lists(paths, width):
    return [path + [-1] * (width - len(path)) for path in paths]


def awkward(sequences, steps, dtype=torch.float32):
    """Emissions full of ties, and a mask with holes. Some sequences are empty, undefined or without a path."""
    emissions, mask = torch.randint(3, (sequences, steps, 5)).to(dtype), torch.rand(sequences, steps) < 0.7
    mask[:1], mask[1:2], mask[2:6, :1] = True, False, True
    emissions[torch.rand(emissions.shape) < 0.05] = -torch.inf
    emissions[2:3, :1], emissions[3:4, :1, 1], emissions[4:5, :1, 2] = -torch.inf, torch.nan, torch.inf
    return emissions.masked_fill(~mask[..., None], torch.nan), mask


def with_ties(model):
    for parameter in model.parameters():
        parameter.data = torch.randint(2, parameter.shape).to(parameter)
    return model


@pytest.mark.parametrize("batch_first", [False, True])
def test_decoding_under_transforms(batch_first):
    model = with_ties(constrained(batch_first))
    emissions, mask = (tensor if batch_first else tensor.transpose(0, 1) for tensor in awkward(12, 6))
    paths, found = model.decode(emissions, mask), []
    by_vjp(lambda x: found.append(model.decode(x, mask)) or x, emissions)
    assert found == [paths]
    assert func.functionalize(model.decode)(emissions, mask) == paths
    assert func.vmap(model.decode)(emissions[None], mask[None]).tolist() == [padded_lists(paths, 6)]
    mapped = func.vmap(model.decode)(emissions[None], mask[None], as_tensor=True)
    assert_close(mapped[0], model.decode(emissions, mask, as_tensor=True))


@pytest.mark.parametrize(("sequences", "steps"), [(12, 6), (0, 3), (2, 0)])
def test_awkward_scores_are_the_kernels(sequences, steps):
    model, (emissions, mask) = constrained().double(), awkward(sequences, steps, torch.float64)
    tags = model.decode(torch.randn_like(emissions), mask, as_tensor=True)
    found = by_vjp(lambda x: model(x, tags, mask, "none"), emissions)
    assert_close(found, model(emissions, tags, mask, "none"), equal_nan=True)


def test_a_huge_level_costs_no_precision():
    ours, theirs = twins()
    _, tags, mask = batch([3, 7])
    emissions = torch.randint(4, (2, 7, 5)).float()
    ours.float()
    found = by_vjp(lambda x: ours(x, tags, mask, "none"), emissions + 2**22)
    assert_close(found, theirs(emissions.double(), tags, mask, "none"), atol=1e-5, check_dtype=False)


@needs_torchscript
def test_long_sequences_are_rebased_as_in_the_kernels():
    model, emissions = CRF(5, True, strict_mask=False), torch.randn(1, 2200, 5) + 3000
    mask = torch.rand(1, 2200) < 0.99
    assert_close(
        torch.jit.trace(Decoder(model, True), (emissions[:, :3], mask[:, :3]))(emissions, mask),
        model.decode(emissions, mask, as_tensor=True),
    )


def test_transforms_check_what_they_can_read_and_spoil_the_rest():
    model, (emissions, tags, mask) = twins()[0], batch([3, 7])
    additive, stray = (mask.double() - 1) * 10000, tags.clone()
    stray[1, 2] = -1
    with pytest.raises(IndexError, match="step 2 of sequence 1 is -1"):
        func.grad(model)(emissions, stray, mask)
    with pytest.raises(ValueError, match="mask holds -10000"):
        func.grad(model)(emissions, tags, additive)
    with pytest.raises(ValueError, match="first timestep must all be on"):
        func.grad(model)(emissions, tags, ~mask)
    mapped = func.vmap(lambda y, kept: model(emissions, y, kept, "none"))
    assert mapped(stray[None], mask[None]).isnan().tolist() == [[False, True]]
    assert mapped(tags[None], additive[None]).isnan().all()
    model.strict_mask = False
    assert mapped(tags[None], additive[None]).isnan().tolist() == [[True, False]]


def test_each_fallback_is_logged(caplog):
    model, (emissions, tags, mask) = twins()[0], batch([3, 7])
    with caplog.at_level(logging.DEBUG, "cuseq"):
        torch.autograd.grad(model(emissions, tags, mask), emissions)
        torch.autograd.grad(model(emissions, tags, mask), emissions, create_graph=True)
        func.grad(model)(emissions, tags, mask)
        func.vmap(model.decode)(emissions[None])
    handed_over = [record.operation for record in caplog.records if getattr(record, "kernel", "") == "pytorch"]
    assert handed_over == ["crf backward", "crf", "viterbi"]
    assert "second derivatives" in caplog.text and "torch.func" in caplog.text


@needs_torchscript
def test_scripting_is_refused():
    for model in (CRF(3), nn.Sequential(CRF(3))):
        with pytest.raises(RuntimeError, match=r"CRF.* torch\.jit\.script"):
            torch.jit.script(model)


class Decoder(nn.Module):
    def __init__(self, crf, as_tensor=False):
        super().__init__()
        self.crf, self.as_tensor = crf, as_tensor

    def forward(self, emissions, mask=None):
        return self.crf.decode(emissions, mask, as_tensor=self.as_tensor)


class Everything(nn.Module):
    def __init__(self, crf):
        super().__init__()
        self.crf = crf

    def forward(self, emissions, tags, mask):
        scores = self.crf(emissions, tags, mask, "none")
        return self.crf.decode(emissions, mask), self.crf.decode(emissions, mask, as_tensor=True), scores


def awkward_call(crf, sequences, steps):
    emissions, mask = awkward(sequences, steps, crf.transitions.dtype)
    emissions, mask = (
        tensor if crf.batch_first else tensor.transpose(0, 1).contiguous() for tensor in (emissions, mask)
    )
    return emissions, crf.decode(torch.randn_like(emissions), mask, as_tensor=True), mask


def assert_serves_other_shapes(program, model, shapes=((12, 9), (1, 1), (7, 2), (2, 30))):
    for sequences, steps in shapes:
        given = awkward_call(model.crf, sequences, steps)
        (lists, paths, scores), (expected_lists, expected_paths, expected_scores) = program(*given), model(*given)
        assert lists.tolist() == padded_lists(expected_lists, steps)
        assert_close(paths, expected_paths)
        assert_close(scores, expected_scores, atol=1e-9 if scores.dtype == torch.float64 else 1e-4, equal_nan=True)


def free_axes(example):
    return [dict.fromkeys(range(min(tensor.dim(), 2)), torch.export.Dim.DYNAMIC) for tensor in example]


def in_onnxruntime(model, example, dynamo, path):
    """The exported model, as a function of tensors."""
    import onnx
    import onnxruntime

    names = [f"input_{number}" for number in range(len(example))]
    shapes = free_axes(example)
    axes = {name: {axis: f"{name}_{axis}" for axis in free} for name, free in zip(names, shapes, strict=True)}
    options = {"dynamic_shapes": shapes, "verbose": False} if dynamo else {"dynamic_axes": axes}
    torch.onnx.export(model.eval(), example, path / "model.onnx", input_names=names, dynamo=dynamo, **options)
    onnx.checker.check_model(path / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(path / "model.onnx")

    def run(*tensors):
        inputs = {name: tensor.numpy() for name, tensor in zip(names, tensors, strict=True)}
        return list(map(torch.from_numpy, session.run(None, inputs)))

    return run


@needs_torchscript
def test_a_traced_module_is_saved_and_serves_other_shapes():
    model, saved = Everything(with_ties(constrained())), io.BytesIO()
    torch.jit.save(torch.jit.trace(model, awkward_call(model.crf, 2, 4)), saved)
    saved.seek(0)
    loaded = torch.jit.load(saved)
    assert "cuseq::" not in str(loaded.inlined_graph)
    assert_serves_other_shapes(loaded, model)


@pytest.mark.slow
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_serves_other_shapes(strict):
    model = Everything(with_ties(constrained()))
    example = awkward_call(model.crf, 3, 4)
    program = torch.export.export(model, example, dynamic_shapes=free_axes(example), strict=strict)
    assert "ops.cuseq" not in program.graph_module.code
    assert_serves_other_shapes(program.module(), model)


@pytest.mark.slow
def test_an_exported_program_has_gradients():
    ours, theirs = twins()
    example = batch([3, 7, 1])
    exported = torch.export.export(ours, example, dynamic_shapes=free_axes(example)).module()
    given = batch([2, 4], width=4)
    assert_close(*(answers(model, given[0], *given) for model in (exported, theirs)))


@pytest.mark.parametrize("dynamo", EXPORTERS)
@pytest.mark.parametrize(("batch_first", "dtype"), [(True, torch.float32), (False, torch.float64)])
def test_onnx_serves_other_shapes(tmp_path, dynamo, batch_first, dtype):
    model = Everything(with_ties(constrained(batch_first)).to(dtype))
    assert_serves_other_shapes(in_onnxruntime(model, awkward_call(model.crf, 3, 4), dynamo, tmp_path), model)


@pytest.mark.slow
def test_the_program_behind_an_onnx_export_gives_the_modules_answers():
    model = Everything(with_ties(constrained())).eval()
    example = awkward_call(model.crf, 3, 4)
    exported = torch.onnx.export(model, example, dynamic_shapes=free_axes(example), dynamo=True, verbose=False)
    with torch.no_grad():
        assert_serves_other_shapes(exported.exported_program.module(), model)


@pytest.mark.parametrize("dynamo", EXPORTERS)
def test_onnx_without_a_mask(tmp_path, dynamo):
    ours, theirs = (model.float() for model in twins(batch_first=False))
    run, emissions = in_onnxruntime(Decoder(ours), (torch.randn(4, 3, 5),), dynamo, tmp_path), torch.randn(9, 2, 5)
    assert run(emissions)[0].tolist() == theirs.decode(emissions)


@pytest.mark.parametrize("mask_type", [torch.uint8, torch.int64, torch.float32])
def test_onnx_takes_other_masks(tmp_path, mask_type):
    ours, theirs = (model.float() for model in twins())
    run = in_onnxruntime(Decoder(ours), (torch.randn(1, 1, 5), torch.ones(1, 1, dtype=mask_type)), False, tmp_path)
    emissions, (_, mask) = torch.randn(3, 9, 5), sentences([9, 1, 4])
    assert run(emissions, mask.to(mask_type))[0].tolist() == padded_lists(theirs.decode(emissions, mask), 9)


def traced(model, example, path):
    return torch.jit.trace(model, example)


def vmapped(model, example, path):
    return lambda *given: [found[0] for found in func.vmap(model)(*(tensor[None] for tensor in given))]


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(
    "recorded",
    [
        pytest.param(traced, marks=needs_torchscript),
        vmapped,
        pytest.param(lambda model, example, path: in_onnxruntime(model, example, False, path), id="onnx"),
        pytest.param(
            lambda model, example, path: in_onnxruntime(model, example, True, path), id="dynamo", marks=pytest.mark.slow
        ),
    ],
)
def test_a_masked_first_step_that_cannot_be_refused_gives_nan_and_no_path(tmp_path, recorded, batch_first):
    def laid_out(*tensors):
        return tuple(tensor.detach() if batch_first else tensor.detach().transpose(0, 1) for tensor in tensors)

    ours, theirs = twins(batch_first=batch_first)
    program = recorded(Everything(ours), laid_out(*batch([2, 3, 1, 2], width=3)), tmp_path)
    emissions, tags, mask = batch([4, 0, 7])
    mask[2, 0] = False
    lists, _, scores = program(*laid_out(emissions, tags, mask))
    first = laid_out(emissions[:1], tags[:1], mask[:1])
    assert lists.tolist() == padded_lists([*theirs.decode(*first[::2]), [], []], 7)
    assert_close(scores[0], theirs(*first))
    assert scores[1:].isnan().all()


@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_exported_program_refuses_the_masks_that_the_module_does(strict):
    model, (emissions, _, mask) = Decoder(twins()[0], as_tensor=True), batch([1, 2], width=2)
    program = torch.export.export(model, (emissions, mask.float()), strict=strict).module()
    assert_close(program(emissions, mask.float()), model(emissions, mask))
    with pytest.raises(RuntimeError, match=r"first timestep must all be on.*strict_mask"):
        program(emissions, 1 - mask.float())
    with pytest.raises(RuntimeError, match="pass mask == 0"):
        program(emissions, 10000 * (mask.float() - 1))


class Postprocessed(Decoder):
    def forward(self, emissions, mask):
        paths, tags = self.crf.decode(emissions, mask), self.crf.decode(emissions, mask, as_tensor=True)
        return [torch.ones_like(found) for found in (paths, tags, self.crf(emissions, tags, mask, "none"))]


def test_sizes_stay_free_for_what_follows_in_onnx(tmp_path):
    run = in_onnxruntime(Postprocessed(CRF(5)), (torch.randn(4, 3, 5), torch.ones(4, 3).bool()), False, tmp_path)
    assert [found.shape for found in run(torch.randn(9, 2, 5), torch.ones(9, 2).bool())] == [(2, 9), (9, 2), (2,)]


@needs_torchscript
def test_a_trace_checks_shapes():
    with pytest.raises(ValueError, match=r"must match, got \(2, 4\) and \(2, 3\)"):
        torch.jit.trace(Decoder(CRF(5)), (torch.randn(2, 4, 5), torch.ones(2, 3)))


class Tagger(nn.Module):
    def __init__(self, is_packed):
        super().__init__()
        self.is_packed = is_packed
        self.embedding = nn.Embedding(20, 6)
        self.lstm = nn.LSTM(6, 4, batch_first=True, bidirectional=True)
        self.output = nn.Linear(8, 5)
        self.crf = torchcrf.CRF(5, batch_first=True)

    def forward(self, words, mask):
        x = self.embedding(words)
        if self.is_packed:
            x = pack_padded_sequence(x, mask.sum(1), batch_first=True, enforce_sorted=False)
        states, _ = self.lstm(x)
        if self.is_packed:
            states, _ = pad_packed_sequence(states, batch_first=True)
        return self.crf.decode(self.output(states), mask)


def sentences(lengths):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return torch.randint(20, mask.shape), mask


# The newer exporter cannot follow `pack_padded_sequence`, whatever reads its result.
@pytest.mark.parametrize(
    ("dynamo", "is_packed"), [(False, False), (False, True), pytest.param(True, False, marks=pytest.mark.slow)]
)
def test_a_converted_bilstm_crf_tags_in_onnxruntime(tmp_path, dynamo, is_packed):
    original = Tagger(is_packed)
    converted = cuseq.torch.convert(copy.deepcopy(original))
    run = in_onnxruntime(converted, sentences([4, 2, 3]), dynamo, tmp_path)
    for lengths in ([1], [2, 2], [5, 17, 1, 9, 12]):
        given = sentences(lengths)
        assert run(*given)[0].tolist() == padded_lists(original(*given), max(lengths))
