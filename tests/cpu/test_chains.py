"""Viterbi and the CRF's sums of every build, at the sizes and scores where they switch to other code paths."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cuseq
from cuseq._ops import crf
from tests.crf.reference import case, sums
from tests.crf.test_sums import assert_gradients, assert_sums, gradients_of
from tests.crf.test_viterbi import assert_decodes
from tests.trust.operations import bits

pytestmark = pytest.mark.usefixtures("build")
LENGTHS = [int(n) for n in np.random.default_rng(0).integers(0, 40, 90)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("tags", [1, 2, 5, 8, 16, 25, 49, 64, 65, 131])
def test_parts_of_vectors_tiles_and_panels(cpu, on_threads, tags, dtype):
    on_threads(3, assert_decodes, cpu, case(tags, LENGTHS[:20], dtype, ties=True, forbidden=0.3 * (tags > 2)))
    on_threads(3, assert_sums, cpu, case(tags, [3, 0, 1, 2, 4] * 3, dtype), 1e-5 if dtype is np.float32 else 1e-12)


def test_a_path_too_long_to_keep_is_swept_again_from_checkpoints(cpu, on_threads):
    """A segment of 130 float64 tags has 2,048 rows, and of 260 half as many as lie between two rebasings."""
    on_threads(2, assert_decodes, cpu, case(130, [4097, 3, 2048, 2049], np.float64, scale=100))
    on_threads(2, assert_decodes, cpu, case(260, [2100], np.float64, ties=True))


def test_threads_that_share_each_product(cpu, on_threads):
    c = case(530, [3, 2], forbidden=0.5)
    on_threads(3, assert_decodes, cpu, c)
    on_threads(3, assert_gradients, cpu, c, 1e-5)


def masked(c, low, kind):
    """The case with a very low score where it has -inf, and with further tags or transitions masked by `kind`."""
    emissions, transitions = c.emissions.values.copy(), c.transitions.copy()
    if kind == "left to right":
        steps = np.subtract.outer(*[np.arange(len(transitions))] * 2)
        transitions[(steps > 0) | (steps < -1)] = -np.inf
    if kind == "sharp":
        emissions *= 60
    emissions, transitions = (np.maximum(scores, scores.dtype.type(low)) for scores in (emissions, transitions))
    return c._replace(emissions=c.emissions.with_values(emissions), transitions=transitions)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("low", [-np.inf, -1e4, -100])
@pytest.mark.parametrize(("kind", "forbidden"), [("random", 0.9), ("left to right", 0), ("sharp", 0.9)])
def test_tags_that_lag_are_summed_in_logarithms(cpu, dtype, low, kind, forbidden):
    c = masked(case(21, [30, 1, 2, 9], dtype, forbidden=forbidden), low, kind)
    expected, tolerance = sums(c), 1e-10 if dtype is np.float64 else 1e-4 if kind == "sharp" else 1e-5
    assert_allclose(c.call(cpu, cuseq.crf_log_partition), expected.partitions, rtol=tolerance)
    assert_allclose(c.call(cpu, cuseq.crf_marginals).values, expected.marginals, atol=tolerance)
    assert_allclose(c.call(cpu, cuseq.crf_transition_counts), expected.counts, atol=tolerance)


@pytest.mark.parametrize("low", [-np.inf, -1e4])
def test_the_kernel_gives_each_tag_s_sum_as_a_logarithm(low):
    c = masked(case(21, [30, 0, 1, 9], np.float64), low, "left to right")
    c.start[1:] = low
    _, messages = crf.forward(c.emissions.values, c.emissions.lod, crf.Chain(*c[1:4]), None, as_logarithms=True)
    arrived = None
    for row, (found, emitted) in enumerate(zip(messages[:, :-1], c.emissions.values, strict=True)):
        arrived = c.start if row in c.emissions.offsets else arrived
        assert_allclose(found - found[0], arrived - arrived[0], atol=1e-9)
        arrived = np.logaddexp.reduce((arrived + emitted)[:, None] + c.transitions, axis=0)


def test_a_state_that_lags_for_long_can_still_win():
    emissions = np.float32([[0, -5]] * 2000 + [[-5, 0]] * 2001)
    stay = np.float32([[0, -np.inf], [-np.inf, 0]])
    winner = 1 / (1 + np.exp(-5))
    assert_allclose(cuseq.crf_log_partition(emissions, stay, lengths=[4001]), -10_000 - np.log(winner), rtol=1e-6)
    assert_allclose(cuseq.crf_marginals(emissions, stay, lengths=[4001])[:, 1], winner, atol=1e-4)


def test_a_mass_that_underflowed_before_its_row_was_scaled_up():
    """Tag 1 is all but out of reach, and then has much the best emission. Only tag 0 goes on without a cost."""
    emissions = np.float32([[0, -np.inf], [-90, 0], [0, -np.inf]])
    transitions = np.float32([[0, -50], [-41, 0]])
    expected = np.logaddexp(-90, -91)
    assert_allclose(cuseq.crf_log_partition(emissions, transitions, lengths=[3]), expected, rtol=1e-6)
    assert_allclose(cuseq.crf_marginals(emissions, transitions, lengths=[3])[1, 0], np.exp(-90 - expected), rtol=1e-5)


def test_a_huge_score_at_a_forbidden_tag_changes_nothing(cpu):
    c = case(5, [4, 2], forbidden=0.01)
    c.tags.values[:] %= 4
    c.transitions[:, 4] = c.start[4] = -np.inf
    expected = gradients_of(cpu, c)
    c.emissions.values[:, 4] = 1e30
    assert bits(gradients_of(cpu, c)) == bits(expected)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_weights_of_any_size(cpu, scale):
    c, weights = case(9, scale=10, forbidden=0.5), np.array([0.5, 9, -2, 3, 0, 1])
    for found, expected in zip(
        gradients_of(cpu, c, weights=weights * scale)[1:], sums(c, weights).gradients, strict=True
    ):
        assert_allclose(found / np.float64(scale), expected, atol=1e-4)


def everything(c):
    chain = {"transitions": c.transitions, "start": c.start, "end": c.end}
    gradients = cuseq.crf_gradients(c.emissions, c.tags, **chain)
    own = [cuseq.crf_log_partition(c.emissions, **chain), cuseq.crf_marginals(c.emissions, **chain), *gradients[:2]]
    return [*cuseq.viterbi(c.emissions, **chain), *own], list(gradients[2:])


@pytest.mark.parametrize(("tags", "lengths"), [(9, LENGTHS * 8), (57, LENGTHS), (300, [30])])
def test_results_depend_on_neither_the_threads_nor_the_batch(on_threads, tags, lengths):
    c = masked(case(tags, lengths, forbidden=0.9), -1e4, "random")
    by_sequence, summed = on_threads(1, everything, c)
    for count in (2, 5):
        assert list(map(bits, on_threads(count, everything, c))) == [bits(by_sequence), bits(summed)]
    for some in (slice(0, 1), slice(3, 8), slice(10, 40)):
        own, _ = everything(c._replace(emissions=c.emissions[some], tags=c.tags[some]))
        assert bits(own) == bits([result[some] for result in by_sequence])


def test_the_sums_leave_subnormal_numbers_switched_on(cpu):
    gradients_of(cpu, case(3))
    assert np.float32(1e-38) / np.float32(64) > 0
