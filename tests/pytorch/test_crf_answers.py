"""`cuseq.torch.CRF`'s marginals, n-best paths and spans, against enumeration."""

import itertools

import pytest
import torch
from torch import func

import cuseq
from cuseq.torch import CRF
from tests.pytorch.common import assert_close, jagged, with_gradients
from tests.spans.reference import assert_same_spans, enumerated, listed

NAMES = ["O", "B-A", "I-A", "B-B", "I-B"]
MASK = torch.tensor([[0, 1, 0, 1, 1], [0, 0, 0, 0, 0], [1, 0, 1, 1, 1], [0, 0, 1, 0, 0]]).bool()
each_layout = pytest.mark.parametrize("batch_first", [False, True])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def constraints():
    """BIO's, and one that no scheme has: nothing ends in O."""
    transitions, start, end = map(torch.from_numpy, cuseq.allowed_transitions(NAMES))
    return transitions, start, end.index_fill(0, torch.tensor(0), -torch.inf)


def model(where="cpu", batch_first=True):
    crf = CRF(5, batch_first, strict_mask=False, constraints=constraints()).double()
    for parameter in crf.parameters():
        torch.nn.init.normal_(parameter)
    return crf.to(where)


def emissions_for(mask, where="cpu"):
    """With NaN under the mask."""
    drawn = torch.randn(*mask.shape, 5, dtype=torch.float64).masked_fill(~mask[..., None], torch.nan)
    return drawn.to(where).requires_grad_()


def laid_out(crf, padded):
    """From batch first to the model's layout, or back."""
    return padded if crf.batch_first else padded.transpose(0, 1)


def chain_of(crf):
    learnt = crf.transitions, crf.start_transitions, crf.end_transitions
    return [part.cpu() + fixed for part, fixed in zip(learnt, constraints(), strict=True)]


def every_path(crf, rows):
    """The paths of one sequence, and their scores."""
    transitions, start, end = chain_of(crf)
    paths = torch.tensor(list(itertools.product(range(5), repeat=len(rows))))
    scores = rows.cpu()[torch.arange(len(rows)), paths].sum(1) + transitions[paths[:, :-1], paths[:, 1:]].sum(1)
    return paths, scores + start[paths[:, 0]] + end[paths[:, -1]]


def enumerated_marginals(crf, emissions, mask):
    found = torch.zeros(emissions.shape, dtype=torch.float64)
    for n in mask.any(1).nonzero()[:, 0].tolist():
        paths, scores = every_path(crf, emissions[n].cpu()[mask[n]])
        found[n, mask[n]] = (scores.softmax(0)[:, None, None] * torch.nn.functional.one_hot(paths, 5)).sum(0)
    return found.to(emissions.device)


def enumerated_spans(crf, emissions, mask):
    chain, found = [part.detach().numpy() for part in chain_of(crf)], []
    for rows, kept in zip(emissions.detach().cpu(), mask, strict=True):
        steps, spans = kept.nonzero()[:, 0].tolist(), enumerated(rows[kept].numpy(), *chain, NAMES, "BIO")
        found.append([(steps[start], steps[stop - 1] + 1, *rest) for start, stop, *rest in spans])
    return found


@each_layout
@pytest.mark.parametrize("is_masked", [False, True])
def test_marginals_and_their_gradients(where, batch_first, is_masked):
    crf, mask = model(where, batch_first), MASK if is_masked else torch.ones(2, 3, dtype=torch.bool)
    emissions = emissions_for(mask, where)
    found = crf.marginals(laid_out(crf, emissions), laid_out(crf, mask.to(where)) if is_masked else None)
    inputs = [emissions, *crf.parameters()]
    expected = with_gradients([enumerated_marginals(crf, emissions, mask)], inputs)
    assert_close(with_gradients([laid_out(crf, found)], inputs), expected)


@each_layout
def test_the_best_paths(where, batch_first):
    crf, emissions = model(where, batch_first), emissions_for(MASK, where)
    scores, paths = crf.decode_nbest(laid_out(crf, emissions), 4, laid_out(crf, MASK.to(where)))
    assert scores.device == paths.device == emissions.device and not scores.requires_grad
    scores, paths = scores.cpu(), laid_out(crf, paths).cpu()
    assert (paths[~MASK] == -1).all() and scores[1].tolist() == [0, *[-torch.inf] * 3]
    for n in (0, 2, 3):
        candidates, all_scores = every_path(crf, emissions[n].cpu()[MASK[n]])
        best, numbers = all_scores.detach().topk(4)
        assert_close(scores[n], best)
        assert_close(paths[n, MASK[n]], torch.where(best > -torch.inf, candidates[numbers].T, -1))


@each_layout
@pytest.mark.parametrize("is_masked", [False, True])
def test_spans_count_every_step(where, batch_first, is_masked):
    crf, mask = model(where, batch_first), MASK if is_masked else torch.ones(2, 3, dtype=torch.bool)
    emissions = emissions_for(mask, where)
    spans = crf.spans(laid_out(crf, emissions), NAMES, laid_out(crf, mask.to(where).byte()) if is_masked else None)
    assert spans.device == "cpu" and list(spans) == ["start", "stop", "label", "probability"]
    assert_same_spans(listed(spans), enumerated_spans(crf, emissions, mask), 1e-10)


def test_a_span_reaches_over_a_hole_under_the_schemes_own_constraints():
    eager_for_inside = torch.tensor([0.0, 9, 20]).expand(1, 5, 3)
    spans = CRF(3, batch_first=True, strict_mask=False).spans(
        eager_for_inside, NAMES[:3], torch.tensor([[0, 1, 0, 1, 0]])
    )
    assert [span[:3] for span in listed(spans)[0]] == [(1, 4, "A")]
    spans = CRF(3, batch_first=True).spans(eager_for_inside, NAMES[:3], scheme="IOB1")
    assert [span[:3] for span in listed(spans)[0]] == [(0, 5, "A")]


def test_jagged_emissions(where):
    crf, mask = model(where), torch.arange(4) < torch.tensor([[3], [0], [4]])
    padded = emissions_for(mask, where)
    nested = jagged(rows[:length] for rows, length in zip(padded, (3, 0, 4), strict=True))
    marginals, (scores, paths) = crf.marginals(nested), crf.decode_nbest(nested, 2)
    assert marginals.shape == nested.shape and paths.shape[:2] == nested.shape[:2]
    kept = mask.to(where)
    expected = with_gradients([crf.marginals(padded, mask)[kept]], [padded])
    assert_close(with_gradients([marginals.values()], [padded]), expected)
    padded_scores, padded_paths = crf.decode_nbest(padded, 2, mask)
    assert_close((scores, paths.values()), (padded_scores, padded_paths[kept]))
    assert listed(crf.spans(nested, NAMES)) == listed(crf.spans(padded, NAMES, mask))


@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (2, 3)])
def test_empty_batches(where, shape):
    crf, mask = model(where), torch.zeros(shape, dtype=torch.bool)
    emissions = emissions_for(mask, where)
    assert_close(with_gradients([crf.marginals(emissions, mask)], [emissions]), [torch.zeros_like(emissions)] * 2)
    scores, paths = crf.decode_nbest(emissions, 2, mask)
    assert (scores.shape, paths.shape) == ((shape[0], 2), (*shape, 2)) and (paths == -1).all()
    assert listed(crf.spans(emissions, NAMES, mask)) == [[]] * shape[0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64])
def test_narrow_emissions_give_float32(dtype):
    crf, emissions = CRF(5), torch.randint(4, (3, 2, 5)).to(dtype)
    assert_close(crf.marginals(emissions), crf.marginals(emissions.float()))
    assert_close(crf.decode_nbest(emissions, 2), crf.decode_nbest(emissions.float(), 2))
    assert listed(crf.spans(emissions, NAMES)) == listed(crf.spans(emissions.float(), NAMES))


@each_layout
@pytest.mark.parametrize("intruder", [0.0, -1e30, -torch.inf, torch.nan])
def test_the_fallbacks_marginals_equal_the_kernels(batch_first, intruder):
    crf, emissions = model(batch_first=batch_first), emissions_for(MASK).detach()
    emissions[2, 2] = intruder
    emissions, mask = laid_out(crf, emissions), laid_out(crf, MASK)
    handed_over, _ = func.vjp(lambda given: crf.marginals(given, mask), emissions)
    assert_close(handed_over, crf.marginals(emissions, mask), equal_nan=True)


def test_forbidden_tags_and_sequences_leave_gradients_finite():
    crf, emissions = model(), emissions_for(MASK).detach()
    emissions[0, 1], emissions[2, 2, 1] = -torch.inf, -torch.inf
    inputs = [emissions.requires_grad_(), *crf.parameters()]
    found = with_gradients([crf.marginals(emissions, MASK)], inputs)
    others = MASK.index_fill(0, torch.tensor(0), False)
    assert_close(found, with_gradients([enumerated_marginals(crf, emissions, others)], inputs))


def test_a_device_without_kernels_borrows_the_cpus(monkeypatch):
    crf, emissions = model(), emissions_for(MASK)
    expected = crf.decode_nbest(emissions, 2, MASK), listed(crf.spans(emissions, NAMES, MASK))
    monkeypatch.setattr("cuseq.torch._crf.public.device_fallback_reason", lambda tensor: "no kernels")
    assert_close(crf.decode_nbest(emissions, 2, MASK), expected[0])
    assert listed(crf.spans(emissions, NAMES, MASK)) == expected[1]


def test_bad_calls_are_named():
    crf, emissions = model(), torch.zeros(2, 3, 5)
    with pytest.raises(ValueError, match="n must be at most 4096"):
        crf.decode_nbest(emissions, 4097)
    with pytest.raises(ValueError, match="tag_names has 3 names, but there are 5 tags"):
        crf.spans(emissions, NAMES[:3])
    for call in (
        crf.marginals,
        lambda x, mask: crf.decode_nbest(x, 2, mask),
        lambda x, mask: crf.spans(x, NAMES, mask),
    ):
        with pytest.raises(ValueError, match="first two dimensions of emissions and mask"):
            call(emissions, MASK)
        with pytest.raises(ValueError, match="mask holds -10000"):
            call(emissions, torch.full((2, 3), -1e4))
    with pytest.raises(NotImplementedError, match=r"CRF\.decode_nbest runs only on cuseq's kernels.*torch\.func"):
        func.vmap(lambda x: crf.decode_nbest(x, 2))(emissions[None])


@pytest.mark.slow
def test_the_operations_pass_opcheck(where):
    crf, rows = model(where), torch.randn(5, 5, dtype=torch.float64).to(where)
    chain = [part.detach().to(where) for part in chain_of(crf)]
    for operation, more in ((torch.ops.cuseq.crf_marginals, ()), (torch.ops.cuseq.viterbi_nbest, (2,))):
        outcomes = torch.library.opcheck(operation.default, (rows, torch.tensor([0, 2, 2, 5]), *chain, *more))
        assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.slow
def test_compiled_calls_give_the_same_answers():
    crf, emissions = model(), emissions_for(MASK)

    def tensors(given):
        return crf.marginals(given, MASK), *crf.decode_nbest(given, 2, MASK)

    def everything(given):
        return crf.marginals(2 * given, MASK), crf.spans(2 * given, NAMES, MASK)

    with torch.no_grad():
        assert_close(torch.compile(tensors, fullgraph=True, backend="aot_eager")(emissions), tensors(emissions))
    found, expected = torch.compile(everything, backend="aot_eager")(emissions), everything(emissions)
    assert_close(*(with_gradients([marginals], [emissions]) for marginals, _ in (found, expected)))
    assert listed(found[1]) == listed(expected[1])


@pytest.mark.slow
def test_exported_marginals_need_no_kernel():
    class Confidence(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.crf = model()

        def forward(self, emissions, mask):
            return self.crf.marginals(emissions, mask)

    module, emissions = Confidence(), emissions_for(MASK).detach()
    program = torch.export.export(module, (emissions, MASK))
    assert "ops.cuseq" not in program.graph_module.code
    assert_close(program.module()(emissions, MASK.flip(1) & MASK), module(emissions, MASK.flip(1) & MASK))


@pytest.mark.parametrize(
    ("names", "scheme", "tags"),
    [
        (NAMES, "IOB1", [2, 2, 1, 0]),
        (NAMES, "BIO", [1, 2, 1, 0]),
        (["O", "I-A", "E-A"], None, [1, 2, 2, 0]),
        (["O", "I-A", "I-B", "B-A"], None, [1, 1, 3, 0]),
    ],
)
def test_spans_follow_the_scheme_of_the_constraints(names, scheme, tags):
    crf = CRF(len(names), batch_first=True, constraints=cuseq.allowed_transitions(names, scheme=scheme))
    emissions = 30.0 * torch.eye(len(names))[None, tags]
    assert crf.decode(emissions) == [tags]
    assert_same_spans(listed(crf.spans(emissions, iter(names))), [[(0, 2, "A", 1), (2, 3, "A", 1)]], 1e-6)


def test_the_spans_of_masked_paths_are_those_of_the_module():
    names = ["O", "B-PER", "I-PER"]
    crf = CRF(3, batch_first=True, constraints=cuseq.allowed_transitions(names))
    emissions = torch.randn(20, 9, 3, generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(9) * torch.arange(1, 21)[:, None]) % 5 != 1
    found = cuseq.tag_spans(crf.decode(emissions, mask, as_tensor=True), names, lengths=[9] * 20)
    expected = crf.spans(emissions, names, mask)
    assert [found[name].tolist() for name in found] == [expected[name].tolist() for name in found]
