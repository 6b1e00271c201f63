"""The GPU's sums of long sequences, which are cut into chunks. Here those are tiny, so every row is near a cut."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cuseq
from cuseq import Ragged
from cuseq._ops.crf import gpu_chunked
from cuseq._ops.table import forced
from tests.crf.reference import case, sums
from tests.crf.test_large_scores import KINDS, LENGTHS, LOWEST, assert_only_the_totals_change, with_emissions
from tests.crf.test_sums import gradients_of
from tests.emulator import nvrtc
from tests.emulator.faults import assert_noticed


@pytest.fixture(autouse=True)
def tiny_chunks(monkeypatch):
    monkeypatch.setattr(gpu_chunked, "LEAST_STEPS", 1)
    with forced("crf_chunked"):
        yield


def check(gpu, c, tolerance):
    expected = sums(c)
    partitions, marginals, counts, *_ = c.call(gpu, cuseq.crf_expectations)
    assert_allclose(partitions, expected.partitions, rtol=tolerance)
    assert_allclose(marginals.values, expected.marginals, atol=tolerance)
    assert_allclose(counts, expected.counts, rtol=tolerance, atol=tolerance)
    for ours, theirs in zip(gradients_of(gpu, c), (expected.likelihoods, *expected.gradients), strict=True):
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("tags", [3, 1, 4, 5, 9, 16])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-12)])
def test_every_team_size(gpu, tags, dtype, tolerance):
    check(gpu, case(tags, [0, 19, 1, 2, 33, 0], dtype), tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_what_every_path_shares_changes_only_the_totals(gpu, kind):
    for level in np.float32([-1e4, -1e9, -1e30, LOWEST]):
        assert_only_the_totals_change(gpu, *kind(case(3, LENGTHS, ties=True), level))


@pytest.mark.parametrize(("dtype", "level"), [(np.float32, -1e30), (np.float64, -1e30), (np.float64, -1e12)])
def test_masked_rows_within_a_chunk(gpu, dtype, level):
    c = case(3, [72], dtype, ties=True)
    zeroed = c.emissions.values * (np.arange(72) % 5 > 1)[:, None]
    masked = with_emissions(c, np.where(np.arange(72)[:, None] % 5 > 1, zeroed, level).astype(dtype))
    _, marginals, counts, *_ = masked.call(gpu, cuseq.crf_expectations)
    expected = sums(with_emissions(c, zeroed))
    assert_allclose(marginals.values, expected.marginals, atol=1e-5)
    assert_allclose(counts, expected.counts, atol=1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-3), (np.float64, 1e-10)])
def test_a_tag_that_falls_thousands_behind_may_yet_win(gpu, dtype, tolerance):
    """No tag can be left. The second loses the first and the last stretch, and wins by 1."""
    emissions = np.repeat([[0, -100], [-100, 0], [0, -100]], [20, 40, 20], axis=0).astype(dtype)
    emissions[0, 1] += 1
    stay = np.where(np.eye(2), 0, -np.inf).astype(dtype)
    found = gpu.get(tuple(cuseq.crf_expectations(*gpu.put([emissions, stay]), lengths=[80])))
    shares = np.array([1, np.e]) / (1 + np.e)
    assert_allclose(found[0], [-4000 + np.log(1 + np.e)], rtol=1e-6)
    assert_allclose(found[1], np.tile(shares, (80, 1)), atol=tolerance)
    assert_allclose(found[2], 79 * np.diag(shares), rtol=tolerance)


@pytest.mark.parametrize("row", [0, 7, 8, 31])
@pytest.mark.parametrize(("score", "result"), [(np.nan, np.nan), (np.inf, np.nan), (-np.inf, -np.inf)])
def test_a_bad_row_in_any_chunk_settles_only_its_sequence(gpu, row, score, result):
    c = case(3, [32, 20])
    values = c.emissions.values.copy()
    values[row, : 3 if score == -np.inf else 1] = score
    partitions, marginals, *_ = with_emissions(c, values).call(gpu, cuseq.crf_expectations)
    expected = sums(c)
    assert_allclose(partitions, [result, expected.partitions[1]], rtol=1e-5)
    assert_allclose(marginals[0], np.full((32, 3), 0 if score == -np.inf else np.nan))
    assert_allclose(marginals[1], expected.marginals[32:], atol=1e-5)


def test_spans_get_their_probabilities(gpu):
    c = case(3, [25, 4])
    found, expected = (
        cuseq.crf_spans(*each, ["O", "B", "I"]) for each in (gpu.put([c.emissions, c.transitions]), c[:2])
    )
    assert_allclose(gpu.get(found["probability"]).values, expected["probability"].values, atol=1e-5)


def test_only_a_few_long_sequences_are_cut_and_then_fill_the_gpu(emulated, monkeypatch):
    monkeypatch.undo()
    emulated.emulator.dry = True

    def record_of(lengths, tags):
        emissions = emulated.put(Ragged.from_lengths(np.zeros((sum(lengths), tags), np.float32), lengths))
        record = emulated.emulator.start_record()
        with forced("none"):
            cuseq.crf_expectations(emissions, emulated.put(np.zeros((tags, tags), np.float32)))
        return record

    record = record_of([300_000], 4)
    assert record.launches[:4] == ["crf_transfer", "crf_join", "crf_walk", "crf_add_up"] and not record.waits
    assert record.blocks[0] > 132  # the SMs of an H100
    for lengths, tags in (([500], 4), ([2000], 17), ([1100] * 1000, 4)):
        assert "crf_walk" not in record_of(lengths, tags).launches


@pytest.mark.parametrize("architecture", [nvrtc.OLDEST, nvrtc.NEWEST])
@pytest.mark.parametrize(("tags", "dtype"), [(3, np.float32), (16, np.float64)])
def test_the_kernels_compile(emulated, architecture, tags, dtype):
    emulated.emulator.dry = True
    case(tags, [9], dtype).call(emulated, cuseq.crf_log_partition)
    assert nvrtc.check_launches(emulated.emulator, architecture)


@pytest.mark.parametrize(
    ("old", "new"),
    [("+ place - 1}", "+ place}"), ("state + own.rest", "state"), ("step + 1 < chunk.steps", "step < chunk.steps")],
)
def test_a_planted_fault_is_noticed(emulated, old, new):
    assert_noticed(emulated.emulator, lambda: check(emulated, case(3, [19]), 2e-5), old, new)
