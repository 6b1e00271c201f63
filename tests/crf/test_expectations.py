"""`crf_expectations`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cuseq
from cuseq import Ragged
from tests.crf.reference import LENGTHS, case, sums

WEIGHTS = np.array([0.5, 2, 0, 1, -1.5, 3])


def assert_equals_the_reference(device, c, tolerance):
    expected, full = sums(c), c.emissions.lengths > 0
    partitions, marginals, counts, start, end = c.call(device, cuseq.crf_expectations)
    edges = (expected.marginals[rows[full]].sum(axis=0) for rows in (c.tags.offsets[:-1], c.tags.offsets[1:] - 1))
    pairs = zip(
        (partitions, marginals.values, counts, start, end),
        (expected.partitions, expected.marginals, expected.counts, *edges),
        strict=True,
    )
    for ours, theirs in pairs:
        assert ours.dtype == c.transitions.dtype
        assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-11)])
def test_all_five_results_equal_the_reference(device, dtype, tolerance):
    assert_equals_the_reference(device, case(5, dtype=dtype, forbidden=0.3), tolerance)


@pytest.mark.parametrize("tags", [1, 4, 33])
def test_each_build_keeps_the_level_of_very_unlikely_rows(build, cpu, tags):
    c = case(tags, dtype=np.float64)
    c.emissions.values[::2] -= 5000
    assert_equals_the_reference(cpu, c, 1e-9)


def test_weights_scale_all_but_the_log_partition(device):
    c = case(4, dtype=np.float64)
    alone = [sums(c._replace(emissions=c.emissions[n : n + 1], tags=c.tags[n : n + 1])) for n in range(len(LENGTHS))]
    partitions, marginals, counts, start, end = c.call(device, cuseq.crf_expectations, weights=WEIGHTS)
    weighted = [weight * one.marginals for weight, one in zip(WEIGHTS, alone, strict=True)]
    assert_allclose(partitions, sums(c).partitions)
    assert_allclose(marginals.values, np.concatenate(weighted))
    assert_allclose(counts, np.tensordot(WEIGHTS, [one.counts for one in alone], 1))
    assert_allclose([start, end], sum(rows[[0, -1]] for rows in weighted if len(rows)))


@pytest.mark.parametrize(
    "intruder",
    [np.nan, np.inf, -np.inf, -1e4, np.finfo(np.float32).min, np.finfo(np.float32).max],
    ids=["nan", "inf", "no path", "mask", "overflow below", "overflow above"],
)
def test_special_sequences_get_what_the_separate_calls_give(device, intruder):
    c = case(4)
    c.emissions.values[4:6] = intruder
    partitions, marginals, counts, _, _ = c.call(device, cuseq.crf_expectations)
    assert_array_equal(partitions, c.call(device, cuseq.crf_log_partition))
    assert_array_equal(marginals.values, c.call(device, cuseq.crf_marginals).values)
    assert_array_equal(counts, c.call(device, cuseq.crf_transition_counts))


def test_padded_emissions_give_padded_marginals(device):
    c = case(4)
    padded = c._replace(emissions=c.emissions.to_padded(np.nan)).call(device, cuseq.crf_expectations, lengths=LENGTHS)
    partitions, marginals, *counts = c.call(device, cuseq.crf_expectations)
    for ours, theirs in zip(padded, (partitions, marginals.to_padded(), *counts), strict=True):
        assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_an_empty_batch_counts_nothing(device, lengths):
    partitions, _, *counts = case(3, lengths).call(device, cuseq.crf_expectations)
    assert partitions.tolist() == lengths
    assert [part.tolist() for part in counts] == [[[0] * 3] * 3, [0] * 3, [0] * 3]


def test_it_takes_two_sweeps_and_no_synchronisation(emulated):
    emissions, transitions, *_ = emulated.put(tuple(case(4)))
    record = emulated.emulator.start_record()
    cuseq.crf_expectations(emissions, transitions, weights=WEIGHTS)
    assert (record.launches.count("crf_resident"), record.waits) == (2, 0)


def test_a_gaussian_fit_equals_hmmlearns(host):
    from hmmlearn.hmm import GaussianHMM
    from scipy.stats import norm

    steps, lengths, random = 12, [120, 1, 75, 40], np.random.default_rng(0)
    seen = random.normal(np.array([-2, 0, 3])[np.cumsum(random.random(sum(lengths)) < 0.15) % 3])
    start, transitions, means, variances = np.full(3, 1 / 3), (np.eye(3) + 1) / 4, np.array([-1, 0.5, 1]), np.ones(3)
    model = GaussianHMM(3, n_iter=steps, tol=-np.inf, init_params="", covars_prior=0)
    model.startprob_, model.transmat_ = start, transitions
    model.means_, model.covars_ = means[:, None], variances[:, None]
    model.fit(seen[:, None], lengths)

    history = []
    for _ in range(steps):
        emissions = Ragged.from_lengths(norm.logpdf(seen[:, None], means, np.sqrt(variances)), lengths)
        found = cuseq.crf_expectations(emissions, np.log(transitions), start=np.log(start))
        history.append(found.log_partition.sum())
        start = found.start / len(lengths)
        transitions = found.transitions / found.transitions.sum(axis=1, keepdims=True)
        shares = found.marginals.values / found.marginals.values.sum(axis=0)
        means = seen @ shares
        variances = (shares * (seen[:, None] - means) ** 2).sum(axis=0)

    assert_allclose(history, model.monitor_.history, rtol=1e-10)
    theirs = model.startprob_, model.transmat_, model.means_[:, 0], model.covars_[:, 0, 0]
    for ours, expected in zip((start, transitions, means, variances), theirs, strict=True):
        assert_allclose(ours, expected, rtol=1e-9)
