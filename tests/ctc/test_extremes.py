"""Scores that share a large offset, targets that cannot fit, and lattices too large to keep."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cuseq
from cuseq import Ragged
from tests.ctc import reference
from tests.ctc.test_kernels import peak_bytes, planted_speech, room_on_a_gpu

FUNCTIONS = cuseq.ctc_log_likelihood, cuseq.ctc_gradients, cuseq.ctc_align


def check_without_offsets(device, x, target, offsets):
    """`offsets` has a number for each row, which can be subtracted exactly."""
    plain = x.values.astype(np.float64) - offsets[:, None]
    plain[:, max(target) + 1 :] = 0  # no path reads these
    likelihood, posteriors = device.get(tuple(cuseq.ctc_gradients(device.put(x), [target])))
    best, path = device.get(cuseq.ctc_align(device.put(x), [target]))
    true_likelihood, true_posteriors = reference.by_pytorch(plain, target)
    true_best, true_path = reference.best_path(plain, target)
    assert path.values.tolist() == true_path
    assert_allclose(posteriors.values, true_posteriors, rtol=0, atol=1e-12 if x.dtype == np.float64 else 3e-6)
    assert_allclose([*likelihood, *best], np.add([true_likelihood, true_best], offsets.sum()), rtol=2e-7)
    assert_array_equal(device.get(cuseq.ctc_log_likelihood(device.put(x), [target])), likelihood)


@pytest.mark.parametrize(
    ("dtype", "masks"),
    [
        (np.float32, [-1e30]),
        (np.float32, [np.finfo(np.float32).min]),
        (np.float32, [1e30, -1e30]),
        (np.float32, [-1e9, -1e14, -1e5]),
        (np.float64, [-1e300, -1e9]),
        (np.float16, [-65504] * 30),
        (ml_dtypes.bfloat16, [-1e30, -1e9]),
    ],
)
@pytest.mark.usefixtures("narrow_strips")
def test_a_masked_row_counts_as_zeros(device, dtype, masks):
    x, (target,) = reference.random_case([101], [66], 7, dtype)
    offsets = np.zeros(101, dtype)
    offsets[3 : 3 + 3 * len(masks) : 3] = masks
    x.values[offsets != 0] = offsets[offsets != 0, None]
    check_without_offsets(device, x, target, offsets.astype(np.float64))


def test_greedy_decoding_and_spans_read_a_masked_row_as_zeros(device):
    rows = 5 * np.eye(3, dtype=np.float32)[[1, 1, 1, 1, 2, 0, 1]]
    rows[2] = -1e30
    x = device.put(Ragged(rows, [0, 7]))
    for path in (x.argmax(axis=-1), cuseq.ctc_align(x, [[1, 1, 2, 1]])[1]):
        spans = cuseq.ctc_spans(path)
        found = [device.get(spans[field]).values.tolist() for field in ("label", "start", "stop")]
        assert found == [[1, 1, 2, 1], [0, 3, 4, 6], [2, 4, 5, 7]]


def test_a_mask_counts_only_the_columns_that_are_read(device):
    x, (target,) = reference.random_case([20], [5], 4)
    x = x.with_values(np.pad(x.values, [(0, 0), (0, 1)]))
    x.values[[0, 9], :4] = -1e30
    x.values[9, 0] = -2e30
    offsets = np.where(np.isin(np.arange(20), [0, 9]), np.float32(-1e30), 0)
    check_without_offsets(device, x, target, offsets.astype(np.float64))


@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, -1e4), (np.float32, 1e5), (np.float64, -1e12)])
def test_an_offset_in_every_row(device, dtype, offset):
    x, (target,) = reference.random_case([200], [20], 5, dtype)
    check_without_offsets(device, x + dtype(offset), target, np.full(200, offset))


def test_masks_that_overflow_the_score_leave_the_path(device):
    x, (target,) = reference.random_case([20], [5], 4)
    x.values[[4, 9]] = 0
    true_path = reference.best_path(x.values, target)[1]
    x.values[[4, 9]] = np.finfo(np.float32).min
    best, path = device.get(cuseq.ctc_align(device.put(x), [target]))
    assert (best[0], path.values.tolist()) == (-np.inf, true_path)


def test_a_target_longer_than_its_sequence_is_impossible_whatever_the_scores(device):
    x, targets = reference.random_case([3, 6, 0, 40], [4, 2, 1, 41], 4)
    x.values[0] = np.nan
    likelihoods, posteriors = device.get(tuple(cuseq.ctc_gradients(device.put(x), targets)))
    best, paths = device.get(cuseq.ctc_align(device.put(x), targets))
    for number in (0, 2, 3):
        assert likelihoods[number] == best[number] == -np.inf
        assert not posteriors[number].any() and (paths[number] == -1).all()
    assert_allclose(posteriors[1], reference.by_pytorch(x[1], targets[1])[1], atol=2e-6)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_such_a_target_needs_no_lattice(host, function):
    x, targets = Ragged.from_lengths(np.zeros((10_000, 2), "f"), [10_000]), Ragged(np.ones(100_000, int), [0, 100_000])
    found, peak = peak_bytes(function, x, targets)
    assert found[0] == -np.inf and peak < 8e6


@pytest.mark.parametrize("function", FUNCTIONS)
def test_such_a_target_needs_no_lattice_on_a_gpu(emulated, function):
    assert room_on_a_gpu(emulated, function, [10_000], [100_000]) < 2e6


@pytest.mark.parametrize(
    ("dtype", "labels"),
    [(np.float32, 9), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(np.float32, 1100), (np.float64, 9)])],
)
def test_gradients_from_checkpoints(host, dtype, labels):
    x, (target,) = reference.random_case([3501], [1000], labels, dtype)
    x.values[1700] = 0
    true_likelihood, true_posteriors = reference.by_pytorch(x.values, target)
    x.values[1700] = mask = -1e30 if dtype is np.float64 else 0
    (likelihood, posteriors), peak = peak_bytes(cuseq.ctc_gradients, x, [target])
    assert_allclose(likelihood, true_likelihood + mask, rtol=2e-7)
    assert_allclose(posteriors.values, true_posteriors, rtol=0, atol=1e-9 if dtype is np.float64 else 3e-5)
    assert peak < 8e6 + 2 * x.values.nbytes  # the lattice takes 70 MB or more


@pytest.mark.slow
def test_ten_minutes_of_speech_have_gradients_in_little_memory(cpu):
    x, target, path = planted_speech(30_000, 8_300)
    (likelihood, posteriors), peak = peak_bytes(cuseq.ctc_gradients, 30 * x, target)
    assert_array_equal(likelihood, cuseq.ctc_log_likelihood(30 * x, target))
    assert (posteriors.values.argmax(axis=1) == path).all()
    assert peak < 80e6


def test_a_gpu_that_lacks_the_memory_says_how_much_before_it_starts(emulated):
    import cupy

    x, target, _ = planted_speech(30_000, 8_300)
    x, record = emulated.put(x), emulated.emulator.start_record()
    with emulated.current():
        pool = cupy.get_default_memory_pool()
        pool.set_limit(10**9)
        try:
            with pytest.raises(MemoryError, match=r"allocating 7,9\d\d,\d+,\d+ bytes"):
                cuseq.ctc_gradients(x, target)
        finally:
            pool.set_limit(0)
    assert not record.launches
