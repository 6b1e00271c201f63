"""Viterbi with a sequence in each lane, and the n best paths, on every build."""

import logging
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cuseq
from cuseq._ops.table import forced
from tests.crf.reference import best_paths, case, ranked_paths
from tests.crf.test_large_scores import KINDS, LOWEST, assert_only_the_totals_change, with_emissions
from tests.crf.test_large_scores import LENGTHS as MASKED_LENGTHS
from tests.crf.test_viterbi import assert_decodes
from tests.trust.operations import bits

pytestmark = pytest.mark.usefixtures("build")
# Several bundles and a part of one, with ends on both sides of a block of staged rows.
LENGTHS = [33, 0, 16, 1, 17, 32, 15, 2, 1, 0, 7, 7, 7, 3, 5, 1, 2, 9, 4]


@pytest.fixture
def in_lanes():
    with forced("viterbi_lanes"):
        yield


def with_offsets(c):
    """Each sequence is rebased at rows of its own."""
    values = c.emissions.values
    offsets = np.random.default_rng(0).choice([0, 0, 0, -200, -1500, 1500, -1e5], (len(values), 1))
    return with_emissions(c, values + offsets.astype(values.dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("tags", range(1, 17))
def test_lanes_equal_the_plain_loop_bit_for_bit(cpu, build, in_lanes, tags, dtype):
    if tags > getattr(build, f"viterbi_lanes_most_tags_{dtype.__name__}")():
        with pytest.raises(NotImplementedError, match="takes at most"):
            case(tags, dtype=dtype).call(cpu, cuseq.viterbi)
        return
    assert_decodes(cpu, case(tags, LENGTHS, dtype, ties=True, forbidden=0.5))
    large = with_offsets(case(tags, LENGTHS, dtype, scale=60))
    assert_decodes(cpu, large._replace(transitions=large.transitions - dtype(777.7)))


@pytest.mark.parametrize("lengths", [[], [0], [1], [0] * 40 + [2], [16] * 16, [3, 300]])
def test_lanes_that_have_no_sequence(cpu, in_lanes, lengths):
    assert_decodes(cpu, case(9, lengths))


@pytest.mark.parametrize("kind", KINDS)
def test_lanes_take_out_what_paths_share(cpu, in_lanes, kind):
    for level in np.float32([-1e4, -1e30, LOWEST]):
        assert_only_the_totals_change(cpu, *kind(case(3, MASKED_LENGTHS, ties=True), level))


@pytest.mark.parametrize(("spoiler", "score"), [(np.nan, np.nan), (np.inf, np.nan), (-np.inf, -np.inf)])
def test_a_lane_that_has_no_path_spoils_no_other(cpu, in_lanes, spoiler, score):
    c = case(5, LENGTHS)
    scores, paths = best_paths(c)
    for sequence in (0, 4, 11, 18):
        first, stop = c.emissions.offsets[sequence : sequence + 2]
        c.emissions.values[first, slice(None) if spoiler < 0 else 2] = spoiler
        scores[sequence], paths[first:stop] = score, -1
    found = c.call(cpu, cuseq.viterbi)
    assert_array_equal(found[0], scores)
    assert_array_equal(found[1].values, paths)


@pytest.mark.parametrize("scale", [1, 1e4, 1e38])
def test_a_sequence_has_the_same_bits_in_a_lane_and_alone(cpu, on_threads, caplog, scale):
    with np.errstate(over="ignore"):
        c = case(12, LENGTHS * 60, scale=scale, forbidden=0.3)
    with caplog.at_level(logging.DEBUG, "cuseq"):
        together = on_threads(3, c.call, cpu, cuseq.viterbi)
        c._replace(emissions=c.emissions[:1]).call(cpu, cuseq.viterbi)
    kernels = [entry.kernel for entry in caplog.records if entry.operation == "viterbi"]
    assert kernels == ["viterbi_lanes", "viterbi_cpu"]
    with forced("viterbi_cpu"):
        assert bits(on_threads(1, c.call, cpu, cuseq.viterbi)) == bits(together)


def assert_ranked(cpu, c, n):
    scores, paths = c.call(cpu, cuseq.viterbi_nbest, n)
    for rows, *ours in zip(c.emissions.to_list(), scores, paths.to_list(), strict=True):
        for found, expected in zip(ours, ranked_paths(rows, n, *c[1:4]), strict=True):
            assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("tags", "n"), [(1, 3), (2, 150), (4, 4), (5, 30), (9, 1), (16, 5), (19, 7), (70, 2)])
def test_the_n_best_equal_sorted_lists_bit_for_bit(cpu, tags, n, dtype):
    lengths = [20, 0, 1, 6, 2, 3, 1] if tags < 70 else [4, 1]
    assert_ranked(cpu, case(tags, lengths, dtype, ties=True), n)
    assert_ranked(cpu, case(tags, lengths, dtype, forbidden=0.9), n)
    large = with_offsets(case(tags, lengths, dtype, scale=60))
    assert_ranked(cpu, large._replace(end=large.end + dtype(5000.1)), n)


def test_the_most_paths_and_paths_that_tie_only_by_rounding(cpu):
    assert_ranked(cpu, case(2, [13, 11], ties=True), 4096)
    c = case(3, [12], scale=1e-4)
    c.emissions.values[5] += 4000
    assert_ranked(cpu, c, 40)


def test_the_n_best_depend_on_neither_the_threads_nor_the_batch(cpu, on_threads):
    c = case(9, LENGTHS * 20, ties=True, forbidden=0.5)
    together = on_threads(3, c.call, cpu, cuseq.viterbi_nbest, 6)
    assert bits(on_threads(1, c.call, cpu, cuseq.viterbi_nbest, 6)) == bits(together)
    some = c._replace(emissions=c.emissions[30:34]).call(cpu, cuseq.viterbi_nbest, 6)
    assert bits(some) == bits([result[30:34] for result in together])


@pytest.mark.parametrize(
    ("function", "more", "bytes_a_row"), [(cuseq.viterbi, (), 4 + 8), (cuseq.viterbi_nbest, (4,), 4 * (4 + 16 + 13))]
)
def test_memory_follows_the_rows(cpu, in_lanes, function, more, bytes_a_row):
    c = case(12, [100_000] + [1] * 100)
    tracemalloc.start()
    try:
        function(c.emissions, c.transitions, *more)
        assert tracemalloc.get_traced_memory()[1] < 1.05 * bytes_a_row * len(c.emissions.values)
    finally:
        tracemalloc.stop()
