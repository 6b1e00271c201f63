import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cuseq
from cuseq import Ragged
from cuseq._ops.rows import check_index
from tests.crf.reference import LENGTHS, case, sums
from tests.trust.operations import bits

SIZES = [3, 57, 130]


def gradients_of(device, c, **options):
    found = c.call(device, cuseq.crf_gradients, tags=True, **options)
    return found[0], found[1].values, *found[2:]


def assert_gradients(device, c, tolerance, weights=None):
    expected = sums(c, weights)
    found = gradients_of(device, c, weights=weights)
    for ours, theirs in zip(found, (expected.likelihoods, *expected.gradients), strict=True):
        assert np.isfinite(ours).all()
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def assert_sums(device, c, tolerance):
    expected = sums(c)
    for ours, theirs in [
        (c.call(device, cuseq.crf_log_partition), expected.partitions),
        (c.call(device, cuseq.crf_log_likelihood, tags=True), expected.likelihoods),
        (c.call(device, cuseq.crf_marginals).values, expected.marginals),
        (c.call(device, cuseq.crf_transition_counts), expected.counts),
    ]:
        assert ours.dtype == (np.float64 if c.transitions.dtype == np.float64 else np.float32)
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
    assert_gradients(device, c, tolerance)


@pytest.mark.parametrize("tags", [1, 3, 9, 17, 57, 70, 130])
def test_float32_is_close_to_the_plain_loops(device, tags):
    assert_sums(device, case(tags), 1e-5)


@pytest.mark.parametrize("tags", SIZES)
def test_float64_with_forbidden_transitions_and_weights(device, tags):
    c = case(tags, dtype=np.float64, forbidden=0.8)
    assert_sums(device, c, 1e-11)
    assert_gradients(device, c, 1e-11, np.array([0.5, 9, -2, 3, 0, 1]))


@pytest.mark.parametrize("tags", SIZES)
def test_scores_thousands_apart(device, tags):
    assert_sums(device, case(tags, dtype=np.float64, scale=3000, forbidden=0.3), 1e-9)
    assert_gradients(device, case(tags, scale=3000, forbidden=0.3), 1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_only_way_on_is_from_a_tag_far_behind(device, dtype):
    emissions = np.array([[0, -5000, -5001], [-np.inf, -np.inf, 0]], dtype)
    transitions = np.array([[0, 0, -np.inf], [0, 0, 0], [0, 0, 1]], dtype)
    x, transitions = device.put((Ragged.from_lengths(emissions, [2]), transitions))
    assert_allclose(device.get(cuseq.crf_log_partition(x, transitions)), [-5000 + np.log(2)], rtol=1e-7)
    assert_allclose(device.get(cuseq.crf_marginals(x, transitions)).values, [[0, 0.5, 0.5], [0, 0, 1]], atol=1e-6)
    assert_allclose(device.get(cuseq.crf_transition_counts(x, transitions))[:, 2], [0, 0.5, 0.5], atol=1e-3)


@pytest.mark.parametrize("stand_in", [-1e4, -1e30, np.finfo(np.float32).min])
def test_a_very_low_score_forbids_as_well(device, stand_in):
    c = case(3, [2, 1], forbidden=0.9)
    low = c._replace(transitions=np.maximum(c.transitions, np.float32(stand_in)))
    assert np.isinf(c.transitions).any()
    for ours, theirs in zip(gradients_of(device, low), gradients_of(device, c), strict=True):
        assert_allclose(ours, theirs, atol=1e-6)


def assert_a_level_changes_nothing(device, tags, level, dtype=np.float32):
    """One score for a whole row, first, inner or last, is part of every path."""
    c = case(tags, [5, 1, 3], dtype)
    rows = [2, 5, 6]
    c.emissions.values[rows] = 0
    c.emissions.values[2, (c.tags.values[2] + 1) % tags] = -np.inf
    expected = sums(c)
    c.emissions.values[rows] += dtype(level)
    assert_allclose(c.call(device, cuseq.crf_log_partition), expected.partitions + float(dtype(level)), rtol=1e-6)
    assert_allclose(c.call(device, cuseq.crf_marginals).values, expected.marginals, atol=1e-5)
    for ours, theirs in zip(gradients_of(device, c), (expected.likelihoods, *expected.gradients), strict=True):
        assert_allclose(ours, theirs, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("tags", [3, 130])
@pytest.mark.parametrize(
    ("level", "dtype"),
    [(np.finfo("f").min, np.float32), (-1e9, np.float32), (1e30, np.float32), (np.finfo("d").min, np.float64)],
)
def test_a_huge_score_for_a_whole_row_cancels(device, tags, level, dtype):
    assert_a_level_changes_nothing(device, tags, level, dtype)


def test_a_row_of_the_lowest_float32_among_zeros(device):
    emissions = np.zeros((5, 3), np.float32)
    emissions[2] = np.finfo(np.float32).min
    emissions, transitions = device.put([emissions, np.zeros((3, 3), np.float32)])
    found = device.get(cuseq.crf_log_likelihood(emissions, [0] * 5, transitions, lengths=[5]))
    assert_allclose(found, [-5 * np.log(3)], rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_is_summed_in_float32(device, dtype):
    assert_sums(device, case(3, dtype=dtype), 1e-5)


@pytest.mark.parametrize("tags", SIZES)
@pytest.mark.parametrize("lengths", [[], [0, 0], [1], [0, 3, 2]])
def test_empty_sequences_and_batches(device, tags, lengths):
    assert_sums(device, case(tags, lengths), 1e-5)


@pytest.mark.parametrize(("tags", "count", "longest"), [(3, 100, 40), (130, 21, 3)])
def test_more_rows_than_run_at_once(device, tags, count, longest):
    assert_gradients(device, case(tags, np.random.default_rng(0).integers(0, longest + 1, count)), 1e-4)


def test_many_groups_and_pieces_on_the_host(host):
    assert_gradients(host, case(40, [3] * 1200 + [70], np.float64), 1e-9)


@pytest.mark.parametrize("rows", [2500, pytest.param(100_000, marks=pytest.mark.slow)])
def test_a_long_sequence_keeps_float32_accuracy(device, rows):
    c = case(3, [rows, 2])
    c = c._replace(emissions=c.emissions.with_values(c.emissions.values - 10))
    expected, (likelihoods, d_emissions, d_transitions, *_) = sums(c), gradients_of(device, c)
    assert_allclose(likelihoods, expected.likelihoods, rtol=1e-6, atol=1e-5)
    assert_allclose(d_emissions, expected.gradients[0], atol=1e-5)
    assert_allclose(d_transitions, expected.gradients[1], atol=rows * 1e-6)


@pytest.mark.parametrize("tags", SIZES)
@pytest.mark.parametrize("forbid", ["the gold path", "every path"])
def test_a_forbidden_sequence_has_no_gradient(device, tags, forbid):
    c = case(tags)
    expected = gradients_of(device, c, weights=[1, 1, 0, 1, 1, 1])
    c.emissions.values[5, c.tags.values[5] if forbid == "the gold path" else slice(None)] = -np.inf
    expected[0][2] = -np.inf
    for ours, theirs in zip(gradients_of(device, c), expected, strict=True):
        assert_array_equal(ours, theirs)
    if forbid == "every path":
        assert c.call(device, cuseq.crf_log_partition)[2] == -np.inf
        assert not c.call(device, cuseq.crf_marginals).values[3:10].any()
        assert c.call(device, cuseq.crf_transition_counts).sum() == pytest.approx(2 + 6 + 1, rel=1e-5)


@pytest.mark.parametrize("tags", SIZES)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_nan_spoils_its_own_sequence_alone(device, tags, bad):
    c, without = case(tags), [1, 1, 0, 1, 1, 1]
    clean = gradients_of(device, c, weights=without)
    c.emissions.values[9, -1], clean[0][2] = bad, np.nan
    for ours, theirs in zip(gradients_of(device, c, weights=without), clean, strict=True):
        assert_array_equal(ours, theirs)
    clean[1][3:10] = np.nan
    _, d_emissions, *d_chain = gradients_of(device, c)
    assert_array_equal(d_emissions, clean[1])
    assert all(np.isnan(part).all() for part in d_chain)


def test_padded_and_strided_input(device):
    c = case(3)
    c = c._replace(start=0 * c.start, end=0 * c.end)
    padded = device.put(np.asfortranarray(c.emissions.to_padded(np.nan)))
    transitions, gold = device.put(c.transitions.T.copy()).T, c.tags.to_padded(-100).astype(np.int16)
    expected = sums(c)
    for tags in gold, gold.tolist(), device.put(gold), c.tags, device.put(c.tags.values):
        found = device.get(cuseq.crf_gradients(padded, tags, transitions, lengths=LENGTHS))
        assert_allclose(found[0], expected.likelihoods, atol=1e-5)
        assert_allclose(found[1], c.tags.with_values(expected.gradients[0]).to_padded(), atol=1e-5)
    marginals = device.get(cuseq.crf_marginals(padded, transitions, lengths=LENGTHS))
    assert_allclose(marginals, c.tags.with_values(expected.marginals).to_padded(), atol=1e-5)


@pytest.mark.parametrize("function", [cuseq.crf_log_likelihood, cuseq.crf_gradients])
@pytest.mark.parametrize(
    ("tags", "error", "message"),
    [
        (np.array([0, 1, 3]), IndexError, "below 3, but step 1 of sequence 2 is 3"),
        (np.array([0, -100, 0]), IndexError, "step 0 of sequence 2 is -100"),
        (np.array([2**32, 0, 0], np.uint64), IndexError, "step 0 of sequence 0 is 4294967296"),
        (np.zeros(3), TypeError, "tags must hold integers"),
        (np.zeros((3, 1), int), ValueError, r"tags, taken as padded for its shape \(3, 1\): sequence 2 has length 2"),
        (np.zeros(2, int), ValueError, "tags has 2 rows"),
        (Ragged.from_lengths(np.zeros(3, int), [2, 0, 1]), ValueError, "sequence 0 has length 2 against 1"),
    ],
)
def test_bad_tags_are_named(device, function, tags, error, message):
    c = case(3, [1, 0, 2])
    with pytest.raises(error, match=message):
        function(*device.put((c.emissions, tags, c.transitions)))


@pytest.mark.parametrize("function", [cuseq.crf_log_likelihood, cuseq.crf_gradients])
def test_tags_that_are_rewritten_after_their_check_are_not_read(device, monkeypatch, function):
    x, transitions, _, _, tags = device.put(tuple(case(3)))
    expected = bits(device.get(function(x, tags, transitions)))
    check = check_index.run

    def check_and_rewrite(*arguments):
        check(*arguments)
        tags.values[:] = 2**40  # as another thread might

    monkeypatch.setattr(check_index, "run", check_and_rewrite)
    assert bits(device.get(function(x, tags, transitions))) == expected
    assert device.get(tags).values[0] == 2**40


def test_bad_weights_are_named(device):
    with pytest.raises(ValueError, match=r"weights must have shape \(6,\)"):
        gradients_of(device, case(3), weights=[1, 2])
    with pytest.raises(TypeError, match="weights must hold numbers, not bool; to leave sequences out"):
        gradients_of(device, case(3), weights=[True] * 6)


def test_only_tags_on_the_gpu_cost_a_synchronisation(emulated):
    x, transitions, _, _, tags = emulated.put(tuple(case(3)))
    record = emulated.emulator.start_record()
    cuseq.crf_transition_counts(x, transitions)
    launches = ["crf_resident", "crf_score"]
    launches += ["crf_shift", "crf_resident", "crf_marginals", "crf_count", "crf_total"]
    assert (record.launches, record.uploads, record.waits) == (launches, 1, 0)
    cuseq.crf_gradients(x, tags, transitions)
    assert (record.uploads, record.waits) == (1, 1)


def test_equals_pytorch_crf(device):
    torch, torchcrf = pytest.importorskip("torch"), pytest.importorskip("torchcrf")
    c = case(57, [3, 7, 1, 5], np.float64)
    peer = torchcrf.CRF(57, batch_first=True).double()
    parts = peer.transitions, peer.start_transitions, peer.end_transitions
    for part, value in zip(parts, c[1:4], strict=True):
        part.data = torch.tensor(value)
    emissions, mask = torch.tensor(c.emissions.to_padded(), requires_grad=True), torch.tensor(c.tags.to_padded(-1) >= 0)
    likelihoods = peer(emissions, torch.tensor(c.tags.to_padded()), mask, reduction="none")
    likelihoods.sum().backward()
    expected = likelihoods.detach(), emissions.grad[mask], *(part.grad for part in parts)
    for ours, theirs in zip(gradients_of(device, c), expected, strict=True):
        assert_allclose(ours, theirs.numpy(), rtol=0, atol=1e-9)
    assert [path.tolist() for path in c.call(device, cuseq.viterbi)[1].to_list()] == peer.decode(emissions, mask)


def test_equals_hmmlearn(device):
    random, lengths = np.random.default_rng(0), [40, 1, 300]
    model = pytest.importorskip("hmmlearn.hmm").CategoricalHMM(3, n_features=5)
    model.startprob_ = np.array([0.7, 0.3, 0])
    model.transmat_ = np.array([[0.9, 0.1, 0], [0, 0.6, 0.4], [0.25, 0, 0.75]])
    model.emissionprob_ = random.dirichlet(np.ones(5), 3)
    seen = random.integers(0, 5, (sum(lengths), 1))
    with np.errstate(divide="ignore"):
        logs = [np.log(p) for p in (model.emissionprob_.T[seen[:, 0]], model.transmat_, model.startprob_)]
    emissions, transitions, start = device.put(logs)
    partitions, marginals, (scores, paths) = (
        device.get(function(emissions, transitions, start=start, lengths=lengths))
        for function in (cuseq.crf_log_partition, cuseq.crf_marginals, cuseq.viterbi)
    )
    assert_allclose(partitions.sum(), model.score(seen, lengths), rtol=1e-12)
    assert_allclose(marginals, model.predict_proba(seen, lengths), atol=1e-11)
    assert_allclose(scores.sum(), model.decode(seen, lengths)[0], rtol=1e-12)
    assert_array_equal(paths, model.decode(seen, lengths)[1])


@pytest.mark.parametrize("tags", [5, 11, 45])
@pytest.mark.parametrize(("dtype", "deepest"), [(np.float32, 90), (np.float64, 710)])
def test_a_single_path_at_every_depth_near_underflow(host, tags, dtype, deepest):
    emissions, transitions = np.full((3, tags), -np.inf, dtype), np.zeros((tags, tags), dtype)
    emissions[[0, 1, 2], [0, 1, 3]], transitions[1, 3] = 0, -0.2
    depths, found = np.arange(deepest - 60, deepest, 0.1).astype(dtype), []
    for depth in depths:
        transitions[0, 1] = -depth
        found.append(cuseq.crf_log_partition(emissions, transitions, lengths=[3])[0])
    assert_allclose(found, -depths - 0.2, rtol=1e-6)


@pytest.mark.parametrize("weight", [np.inf, 3e38, np.nan])
def test_the_weight_of_an_empty_sequence_changes_nothing(device, weight):
    x, transitions, _, _, tags = device.put(tuple(case(3, [2, 0, 3])))
    found, expected = (cuseq.crf_gradients(x, tags, transitions, weights=[0.5, w, 0.3])[2:] for w in (weight, 1))
    for ours, theirs in zip(device.get(found), device.get(expected), strict=True):
        assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("sign", [-1, 1])
def test_marginals_where_the_log_partition_overflows(device, sign):
    emissions = np.zeros((3, 3), np.float32)
    emissions[1:] = sign * np.finfo(np.float32).max
    arguments = device.put([emissions, np.zeros((3, 3), np.float32)])
    assert_allclose(device.get(cuseq.crf_marginals(*arguments, lengths=[3])), 1 / 3, rtol=1e-6)
    assert_allclose(device.get(cuseq.crf_transition_counts(*arguments, lengths=[3])), 2 / 9, rtol=1e-6)
