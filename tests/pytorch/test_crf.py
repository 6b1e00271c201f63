"""`cuseq.torch.CRF` beside `torchcrf.CRF`."""

import copy
import pickle
import re

import numpy as np
import pytest
import torch
import torchcrf

import cuseq
from cuseq.torch import CRF
from tests.pytorch.common import assert_close, jagged, with_gradients

NAMES = ["O", "B-A", "I-A", "B-B", "I-B"]
pytestmark = pytest.mark.filterwarnings("ignore:where received a uint8")


def twins(where="cpu", batch_first=True, **options):
    theirs, ours = torchcrf.CRF(5, batch_first), CRF(5, batch_first, **options)
    ours.load_state_dict(theirs.state_dict())
    return ours.to(where, torch.float64), theirs.to(where, torch.float64)


def batch(lengths, where="cpu", width=7):
    emissions = torch.randn(len(lengths), width, 5, dtype=torch.float64).to(where).requires_grad_()
    mask = torch.arange(width) < torch.tensor(lengths, dtype=torch.int64)[:, None]
    return emissions, torch.randint(5, mask.shape).to(where), mask.to(where)


def answers(model, source, *arguments):
    return with_gradients([model(*arguments)], [source, *model.parameters()])


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("mask_type", [None, torch.bool, torch.uint8])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
def test_results_and_gradients(where, batch_first, mask_type, reduction):
    ours, theirs = twins(where, batch_first)
    source, *_ = given = batch([3, 7, 1, 4], where)
    emissions, tags, mask = (tensor if batch_first else tensor.transpose(0, 1) for tensor in given)
    mask = None if mask_type is None else mask.to(mask_type)
    assert_close(*(answers(model, source, emissions, tags, mask, reduction) for model in (ours, theirs)))
    paths = theirs.decode(emissions, mask)
    assert ours.decode(emissions, mask) == paths
    expected = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, paths)), batch_first, -1).to(where)
    assert_close(ours.decode(emissions, mask, as_tensor=True), expected)


def test_masks_with_holes_and_empty_sequences(where):
    ours, theirs = twins(where, strict_mask=False)
    emissions, tags, _ = batch([0] * 3, where, width=4)
    mask = torch.tensor([[0, 1, 0, 1], [0, 0, 0, 0], [1, 0, 1, 1]], device=where)
    kept = mask.bool()
    spoilt = emissions.masked_fill(~kept[..., None], torch.nan)
    alone = [(emissions[n][kept[n]][None], tags[n][kept[n]][None]) for n in (0, 2)]
    scores = [theirs(*pair) for pair in alone]
    expected = with_gradients([torch.stack([scores[0], 0 * scores[0], scores[1]])], [emissions, *theirs.parameters()])
    assert_close(answers(ours, emissions, spoilt, tags.masked_fill(~kept, -100), mask, "none"), expected)
    first, third = (theirs.decode(rows)[0] for rows, _ in alone)
    assert ours.decode(spoilt, mask) == ours.decode(spoilt, mask.cpu()) == [first, [], third]
    paths = ours.decode(spoilt, mask, as_tensor=True)
    assert paths[kept].tolist() == first + third and (paths[~kept] == -1).all()


@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_empty_batches(where, lengths):
    ours, _ = twins(where, strict_mask=False)
    emissions, tags, mask = batch(lengths, where)
    scores, *gradients = answers(ours, emissions, emissions, tags, mask, "none")
    assert scores.tolist() == lengths and not any(gradient.any() for gradient in gradients)
    assert ours.decode(emissions, mask) == [[]] * len(lengths)


@pytest.mark.parametrize("shared_offsets", [False, True])
def test_jagged(where, shared_offsets):
    ours, theirs = twins(where)
    lengths = [3, 7, 1]
    emissions, tags, mask = batch(lengths, where)
    x, y = (jagged(tensor[kept] for tensor, kept in zip(padded, mask, strict=True)) for padded in (emissions, tags))
    if shared_offsets:
        y = torch.nested.nested_tensor_from_jagged(y.values(), x.offsets())
    expected = answers(theirs, emissions, emissions, tags, mask, "token_mean")
    assert_close(answers(ours, emissions, x, y, None, "token_mean"), expected)
    paths = theirs.decode(emissions, mask)
    assert ours.decode(x) == [path.tolist() for path in ours.decode(x, as_tensor=True).unbind()] == paths


@pytest.mark.parametrize("as_booleans", [False, True])
def test_constraints(where, as_booleans):
    allowed = cuseq.allowed_transitions(NAMES)
    ours, theirs = twins(where, constraints=[part == 0 for part in allowed] if as_booleans else allowed)
    theirs.load_state_dict(ours.state_dict())
    emissions, _, mask = batch([3, 7, 5], where)
    free = theirs.decode(emissions, mask)
    for parameter, part in zip(
        (theirs.transitions, theirs.start_transitions, theirs.end_transitions), allowed, strict=True
    ):
        parameter.data += torch.from_numpy(np.maximum(part, -1e3)).to(parameter)
    assert ours.decode(emissions, mask) == theirs.decode(emissions, mask) != free
    tags = ours.decode(torch.randn_like(emissions), mask, as_tensor=True).clamp(min=0)
    assert_close(*(answers(model, emissions, emissions, tags, mask, "none") for model in (ours, theirs)))

    tags[0, 0] = NAMES.index("I-A")
    scores, d_emissions, *others = answers(ours, emissions, emissions, tags, mask, "none")
    assert scores[0] == -torch.inf and not d_emissions[0].any() and all(other.isfinite().all() for other in others)


def test_constraints_outlive_pickling_and_the_meta_device():
    with torch.device("meta"):
        model = CRF(5, constraints=cuseq.allowed_transitions(NAMES))
    model.to_empty(device="cpu").reset_parameters()
    emissions = torch.tensor([[[0.0, 1, 9, 0, 0]]])
    assert model.decode(emissions) == pickle.loads(pickle.dumps(model)).decode(emissions) == [[1]]


@pytest.mark.parametrize("assign", [False, True])
def test_constraints_bind_a_module_loaded_from_the_meta_device(assign):
    with torch.device("meta"):
        model = torch.nn.Sequential(CRF(5, constraints=cuseq.allowed_transitions(NAMES)))
    if not assign:
        model.to_empty(device="cpu")
        for buffer in model.buffers():
            buffer.zero_()
    model.load_state_dict(torch.nn.Sequential(torchcrf.CRF(5)).state_dict(), assign=assign)
    assert model[0].decode(torch.tensor([[[0.0, 1, 9, 0, 0]]])) == [[1]]


def test_constraints_outlive_averaging_the_weights(where):
    model = CRF(5, constraints=cuseq.allowed_transitions(NAMES)).to(where)
    average = torch.optim.swa_utils.AveragedModel(model, use_buffers=True)
    for _ in range(2):
        average.update_parameters(model)
    assert average.module.decode(torch.tensor([[[0.0, 1, 9, 0, 0]]], device=where)) == [[1]]


def test_integer_emissions_take_the_dtype_of_the_parameters(where):
    ours, theirs = (model.float() for model in twins(where))
    emissions, tags, mask = batch([3, 7], where)
    given = (3 * emissions).long(), tags, mask
    assert_close(*(with_gradients([model(*given)], model.parameters()) for model in (ours, theirs)), atol=1e-4)


def test_scores_may_be_weighted_in_place(where):
    emissions, tags, mask = batch([3, 7], where)
    found = [
        with_gradients([model(emissions, tags, mask, "none").mul_(-2)], [emissions, *model.parameters()])
        for model in twins(where)
    ]
    assert_close(*found)


def test_one_seed_gives_the_same_module():
    made = []
    for kind in (CRF, torchcrf.CRF):
        torch.manual_seed(3)
        made.append(kind(5))
    assert repr(made[0]) == repr(made[1]) and list(made[0].state_dict()) == list(made[1].state_dict())
    assert_close(made[0].state_dict(), made[1].state_dict(), atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_emissions_are_summed_in_float32(where, dtype):
    ours, theirs = twins(where)
    emissions, tags, mask = batch([3, 7], where)
    half = emissions.detach().to(dtype).requires_grad_()
    with torch.autocast(where.type, dtype):
        score, d_half, *others = answers(ours.float(), half, half, tags.int(), mask)
    assert (score.dtype, d_half.dtype) == (torch.float32, dtype)
    expected, d_expected, *expected_others = answers(theirs, half, half.double(), tags, mask)
    assert_close([score, *others], [expected, *expected_others], atol=1e-5, check_dtype=False)
    assert_close(d_half, d_expected, atol=torch.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("emissions", "tags", "mask", "reduction"),
    [
        ((2, 5), (2,), None, "sum"),
        ((2, 3, 4), (2, 3), None, "sum"),
        ((2, 3, 5), (3, 2), None, "sum"),
        ((2, 3, 5), (2, 3), (2, 4), "sum"),
        ((2, 3, 5), (2, 3), None, "max"),
    ],
)
def test_bad_input_raises_the_same(emissions, tags, mask, reduction):
    given = torch.zeros(emissions), torch.zeros(tags).long(), mask and torch.ones(mask).bool(), reduction
    with pytest.raises(ValueError) as theirs:
        torchcrf.CRF(5)(*given)
    with pytest.raises(ValueError, match=re.escape(str(theirs.value))):
        CRF(5)(*given)


def test_other_bad_input(where):
    ours, _ = twins(where)
    emissions, tags, mask = batch([3, 7], where)
    with pytest.raises(TypeError, match="tags must hold integers"):
        ours(emissions, tags.float())
    given = {"emissions": emissions, "tags": tags, "mask": mask}
    for name, tensor in given.items():
        with pytest.raises(TypeError, match=rf"{name} must be a torch\.Tensor, not list"):
            ours(**given | {name: tensor.tolist()})
    for bad in (-100, 5):
        tags[1, 2] = bad
        with pytest.raises(IndexError, match="sequence 1"):
            ours(emissions, tags, mask)
    x = jagged([emissions[0, :3], emissions[1, :2]])
    with pytest.raises(ValueError, match="sequence 0 has length 2 against 3"):
        ours(x, jagged([tags[0, :2], tags[0, :3]]))
    with pytest.raises(ValueError, match="tags must be too"):
        ours(x, tags)
    with pytest.raises(ValueError, match="leave out mask"):
        ours.decode(x, mask)
    with pytest.raises(ValueError, match="invalid number of tags: 0"):
        CRF(0)
    with pytest.raises(ValueError, match="num_tags is 70000, but the limit is 65536"):
        CRF(70000)
    with pytest.raises(ValueError, match="constraints must be"):
        CRF(4, constraints=cuseq.allowed_transitions(NAMES))
    with pytest.raises(TypeError, match="constraints must be floats"):
        CRF(1, constraints=([[1]], [1], [1]))


def masked_calls(where, batch_first=True, **options):
    """Every method, as a function of a (2, 4) mask."""
    model, _ = twins(where, batch_first, **options)
    emissions, tags, _ = batch([4, 4], where, width=4)

    def laid_out(tensor):
        return tensor.to(where) if batch_first else tensor.to(where).transpose(0, 1)

    return [
        lambda mask: model(laid_out(emissions), laid_out(tags), laid_out(mask)),
        lambda mask: model.decode(laid_out(emissions), laid_out(mask), as_tensor=True),
        lambda mask: model.marginals(laid_out(emissions), laid_out(mask)),
        lambda mask: model.decode_nbest(laid_out(emissions), 2, laid_out(mask)),
        lambda mask: model.spans(laid_out(emissions), NAMES, laid_out(mask)),
    ]


LATE_STARTS = {
    "all false": ([[False] * 4] * 2, 0),
    "inverted": ([[0, 0, 0, 0], [0, 0, 1, 1]], 0),
    "additive with no padding": ([[0.0] * 4] * 2, 0),
    "padded on the left": ([[1, 1, 1, 1], [0, 0, 1, 1]], 1),
    "an empty sequence": ([[1, 1, 0, 0], [0, 0, 0, 0]], 1),
}
each_late_start = pytest.mark.parametrize(("mask", "sequence"), LATE_STARTS.values(), ids=LATE_STARTS)


@pytest.mark.parametrize("batch_first", [False, True])
@each_late_start
def test_a_masked_first_step_is_refused(where, batch_first, mask, sequence):
    for call in masked_calls(where, batch_first):
        with pytest.raises(ValueError, match=f"off for sequence {sequence}; check batch_first.*strict_mask"):
            call(torch.tensor(mask))


@pytest.mark.filterwarnings("error")
@each_late_start
def test_any_mask_passes_in_silence_if_it_need_not_be_strict(where, mask, sequence):
    paths = masked_calls(where, strict_mask=False)[1](torch.tensor(mask, dtype=torch.bfloat16))
    assert (paths >= 0).int().tolist() == mask


def test_a_strict_mask_may_have_gaps_or_no_steps(where):
    mask = [[1, 0, 1, 0], [1, 0, 0, 1]]
    assert (masked_calls(where)[1](torch.tensor(mask)) >= 0).int().tolist() == mask
    emissions, _, mask = batch([0, 0], where, width=0)
    assert twins(where)[0].decode(emissions, mask) == [[], []]


def test_a_forgotten_batch_first_raises_the_same_in_a_converted_module():
    given = batch([3, 7])
    with pytest.raises(ValueError) as theirs:
        torchcrf.CRF(5)(*given)
    for model in (CRF(5), cuseq.torch.convert(torchcrf.CRF(5))):
        with pytest.raises(ValueError, match=str(theirs.value)):
            model(*given)
        model.strict_mask = False
        assert model(*given).isfinite()


@pytest.mark.parametrize("again", [copy.copy, copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_strict_mask_outlives_copying(again):
    models = CRF(5), cuseq.torch.convert(torchcrf.CRF(5)), CRF(5, False, False)
    assert [again(model).strict_mask for model in models] == [True, True, False]


def test_constraints_in_the_place_of_strict_mask_are_refused():
    with pytest.raises(TypeError, match="strict_mask must be True or False, not AllowedTransitions"):
        CRF(5, True, cuseq.allowed_transitions(NAMES))


@pytest.mark.parametrize("off", [-10000, -10000.0, -torch.inf, torch.finfo(torch.float32).min, torch.nan])
def test_an_additive_mask_is_refused(where, off):
    for call in masked_calls(where) + masked_calls(where, strict_mask=False):
        with pytest.raises(ValueError, match=r"mask holds .* pass mask == 0"):
            call(torch.tensor([[0, 0, 0, 0], [0, 0, off, off]]))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_a_compiled_graph_checks_each_mask(where, backend):
    torch.compiler.reset()
    mask = torch.tensor([[1.0, 1, 1, 1], [1, 1, 0, 0]])
    for call in masked_calls(where, batch_first=False)[:2]:
        compiled = torch.compile(call, backend=backend, fullgraph=True)
        assert_close(compiled(mask), call(mask))
        with pytest.raises(ValueError, match="first timestep must all be on"):
            compiled(1 - mask)
        with pytest.raises(ValueError, match="mask holds -10000"):
            compiled(10000 * (mask - 1))


def test_the_check_of_a_mask_passes_opcheck():
    torch.library.opcheck(torch.ops.cuseq.kept_rows.default, (torch.ones(3, 2, dtype=torch.bool).T, True))


def test_tags_may_change_before_the_backward_pass():
    crf, buffer = CRF(3, batch_first=True), np.zeros((2, 4), np.int64)
    emissions = torch.randn(2, 4, 3, requires_grad=True)
    first, second = (crf(emissions, torch.from_numpy(buffer)) for _ in range(2))
    expected = torch.autograd.grad(first, emissions)
    buffer[:] = -(10**8)
    assert_close(torch.autograd.grad(second, emissions), expected)
