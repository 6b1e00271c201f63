"""Large scores that paths share must not swamp their differences."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cuseq
from cuseq import Ragged, paddle
from tests.crf.reference import best_paths, case, path_score, sums
from tests.crf.test_sums import gradients_of
from tests.crf.test_viterbi import assert_decodes

LOWEST = np.finfo(np.float32).min
LENGTHS, ROWS = [5, 1, 0, 3], [0, 2, 3, 5, 8]  # first, inner and last rows, and two in a row


def with_emissions(c, values):
    return c._replace(emissions=c.emissions.with_values(values))


def in_float64(c):
    return with_emissions(c, c.emissions.values.astype(float))._replace(transitions=c.transitions.astype(float))


def plain_best_path(c):
    """Of the one sequence, in float64 and with nothing taken out."""
    emissions = c.emissions.values.astype(float)
    best, pointers = emissions[0] + c.start, []
    for row in emissions[1:]:
        candidates = best[:, None] + c.transitions
        pointers.append(candidates.argmax(axis=0))
        best = candidates.max(axis=0) + row
    path = [(best + c.end).argmax()]
    for came_from in reversed(pointers):
        path.append(came_from[path[-1]])
    return (best + c.end).max(), path[::-1]


@pytest.mark.parametrize("offset", [-1000, -10_000, -50, 3000])
def test_scores_that_share_an_offset_give_the_path_of_float64(device, offset):
    c = case(10, [2000])
    c = with_emissions(c, c.emissions.values + np.float32(offset))
    (scores, paths), (score, path) = c.call(device, cuseq.viterbi), plain_best_path(c)
    assert_array_equal(paths.values, path)
    assert_allclose(scores, [score], rtol=1e-7)


def test_the_n_best_of_scores_that_share_an_offset(device):
    c = case(3, [150])
    c = with_emissions(c, c.emissions.values - np.float32(10_000))
    found = c.call(device, cuseq.viterbi_nbest, 3)[1].values
    assert_array_equal(found[:, 0], plain_best_path(c)[1])
    assert_array_equal(found, in_float64(c).call(device, cuseq.viterbi_nbest, 3)[1].values)


def masked_rows(c, level):
    c.emissions.values[ROWS] = 0
    c.emissions.values[2, (c.tags.values[2] + 1) % 3] = -np.inf
    raised = c.emissions.values.copy()
    raised[ROWS] += level
    return c, with_emissions(c, raised)


def masked_but_for_a_tag_out_of_reach(c, level):
    c.tags.values[:] %= 2
    c.transitions[:, 2] = c.start[2] = -np.inf
    c.emissions.values[ROWS] = 0
    raised = c.emissions.values.copy()
    raised[ROWS] = level
    raised[:, 2] = 0
    return c, with_emissions(c, raised)


def two_tags_forced_by_a_bonus(c, level):
    c.tags.values[:] %= 2
    raised = c.emissions.values.copy()
    raised[ROWS, :2] = abs(level)
    c.emissions.values[ROWS] = -np.inf
    c.emissions.values[ROWS, :2] = 0
    return c, with_emissions(c, raised)


def masked_part(name):
    def masked(c, level):
        plain = np.zeros_like(getattr(c, name))
        c.tags.values[:] %= 2
        plain[..., 2] = -np.inf
        return c._replace(**{name: plain}), c._replace(**{name: plain + level})

    masked.__name__ = f"masked_{name}"
    return masked


def everything_masked(c, level):
    plain, raised = masked_rows(c, np.float32(-1e9))
    zeros = {name: np.zeros_like(getattr(c, name)) for name in ("transitions", "start", "end")}
    return plain._replace(**zeros), raised._replace(**{name: part + level for name, part in zeros.items()})


KINDS = [masked_rows, masked_but_for_a_tag_out_of_reach, two_tags_forced_by_a_bonus, everything_masked]
KINDS += map(masked_part, ["transitions", "start", "end"])


def added_to_every_path(plain, raised):
    def gold_scores(c):
        pairs = zip(c.emissions.to_list(), c.tags.to_list(), strict=True)
        return np.array([path_score(rows, *c[1:4], tags) if len(tags) else 0 for rows, tags in pairs])

    return gold_scores(raised) - gold_scores(plain)


@np.errstate(over="ignore")
def assert_only_the_totals_change(device, plain, raised):
    added, expected, (scores, paths) = added_to_every_path(plain, raised), sums(plain), best_paths(plain, np.float64)
    found = raised.call(device, cuseq.viterbi)
    assert_array_equal(found[1].values, paths)
    assert_allclose(found[0], np.float32(scores + added), rtol=1e-6)
    ranked = (c.call(device, cuseq.viterbi_nbest, 2)[1].values for c in (raised, plain))
    assert_array_equal(*ranked)

    partitions, marginals, counts, *_ = raised.call(device, cuseq.crf_expectations)
    assert_allclose(marginals.values, expected.marginals, atol=1e-5)
    assert_allclose(counts, expected.counts, atol=1e-5)
    if np.abs(added).max() < -LOWEST:
        assert_allclose(partitions, expected.partitions + added, rtol=1e-6)
        assert_array_equal(raised.call(device, cuseq.crf_log_partition), partitions)
    for ours, theirs in zip(gradients_of(device, raised), (expected.likelihoods, *expected.gradients), strict=True):
        assert_allclose(ours, theirs, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_what_every_path_shares_changes_only_the_totals(device, kind):
    for level in np.float32([-1e4, -1e9, -1e30, LOWEST]):
        assert_only_the_totals_change(device, *kind(case(3, LENGTHS, ties=True), level))


@pytest.mark.parametrize("tags", [130, 57, 9])
def test_every_kernel_takes_out_what_paths_share(device, tags):
    for kind in masked_rows, everything_masked:
        assert_only_the_totals_change(device, *kind(case(tags, LENGTHS, ties=True), np.float32(-1e30)))


def test_float64_takes_out_what_paths_share(device):
    for kind in masked_rows, everything_masked:
        assert_only_the_totals_change(device, *kind(case(3, LENGTHS, np.float64, ties=True), -1e30))


@pytest.mark.parametrize(("dtype", "level"), [(np.float16, -65504), (ml_dtypes.bfloat16, -1e30)])
def test_a_masked_row_in_half_precision(device, dtype, level):
    assert_only_the_totals_change(device, *masked_rows(case(3, LENGTHS, dtype, ties=True), dtype(level)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("tags", [130, 3, 9, 17, 57, 70, 128])
def test_every_device_rebases_at_the_same_rows(device, tags, dtype):
    c = case(tags, [14, 3, 0, 9, 1], dtype, scale=60, forbidden=0.3)
    offsets = np.random.default_rng(0).choice([0, 0, -200, -1500, 1500, -1e5], (27, 1))
    c = with_emissions(c, c.emissions.values + offsets.astype(dtype))
    for chain in c, c._replace(transitions=c.transitions - dtype(777.7), end=c.end + dtype(5000.1)):
        assert_decodes(device, chain)
        scores, paths = chain.call(device, cuseq.viterbi_nbest, 2)
        assert_array_equal(scores[:, 0], best_paths(chain)[0])
        assert_array_equal(paths.values[:, 0], best_paths(chain)[1])


def test_totals_of_ordinary_size_have_the_bits_of_plain_sums(device):
    c = case(3, [30], scale=70)
    best = c.emissions.values[0] + c.start
    for row in c.emissions.values[1:]:
        best = (best[:, None] + c.transitions).max(axis=0) + row
    assert 2048 < best.max() < 4096
    assert c.call(device, cuseq.viterbi)[0][0] == (best + c.end).max()


@pytest.mark.parametrize("level", [-1e9, -1e30])
def test_a_masked_row_loses_no_entity(device, level):
    def spans(masked):
        rows = np.float32([[0, 5, 0], [0, 0, 5], [masked] * 3, [5, 0, 0], [0, 5, 0]])
        emissions, transitions = device.put([rows, np.zeros((3, 3), np.float32)])
        return cuseq.crf_spans(emissions, transitions, ["O", "B-PER", "I-PER"], lengths=[5])

    found = spans(level)
    assert (found["start"].tolist(), found["stop"].tolist()) == ([[0, 4]], [[2, 5]])
    assert_allclose(*device.get([found["probability"].values, spans(0)["probability"].values]), rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_what_every_path_shares_changes_no_probability_of_a_span(device, kind):
    def probabilities(c):
        emissions, transitions, start, end = device.put(c[:4])
        spans = cuseq.crf_spans(emissions, transitions, ["O", "B-PER", "I-PER"], start=start, end=end)
        return device.get(spans["probability"].values)

    expected, found = map(probabilities, kind(case(3, LENGTHS), np.float32(-1e30)))
    assert len(expected)
    assert_allclose(found, expected, rtol=1e-6)


def test_paddle_s_functions_with_a_masked_row(device):
    plain, raised = masked_rows(case(3, LENGTHS), np.float32(-1e9))
    x, tags, weight = device.put((raised.emissions, plain.tags, np.vstack([plain.start, plain.end, plain.transitions])))
    assert_array_equal(device.get(paddle.crf_decoding(x, weight)).values[:, 0], best_paths(plain)[1])
    assert_allclose(device.get(paddle.linear_chain_crf(x, tags, weight))[:, 0], -sums(plain).likelihoods, atol=1e-5)
    expected = best_paths(plain._replace(start=plain.transitions[-1], end=plain.transitions[-2]))[1]
    paths = device.get(paddle.viterbi_decode(x.to_padded(), weight[2:], LENGTHS)[1])
    assert_array_equal(paths, Ragged.from_lengths(expected, LENGTHS).to_padded())
