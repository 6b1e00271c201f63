"""The sizes at which the CTC kernels switch method, and their launches, reproducibility and memory."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cuseq
from cuseq import Ragged
from cuseq._device import CPU
from tests.ctc import reference
from tests.emulator import nvrtc
from tests.emulator.faults import assert_noticed


def check_sums(device, lengths, sizes, labels=7, dtype=np.float32, tolerance=3e-6):
    x, targets = reference.random_case(lengths, sizes, labels, dtype)
    likelihoods, posteriors = device.get(tuple(cuseq.ctc_gradients(device.put(x), targets)))
    for number, target in enumerate(targets):
        true_likelihood, true_posteriors = reference.by_pytorch(x[number], target)
        assert np.isfinite(true_likelihood)
        assert_allclose(likelihoods[number], true_likelihood, rtol=min(tolerance, 1e-6))
        assert_allclose(posteriors[number], true_posteriors, rtol=0, atol=tolerance)
    return x, targets, likelihoods


def check_alignment(device, lengths, sizes):
    x, targets = reference.random_case(lengths, sizes, 7)
    x = np.round(x)  # so that paths tie
    scores, paths = device.get(cuseq.ctc_align(device.put(x), targets))
    for number, target in enumerate(targets):
        assert (scores[number], paths[number].tolist()) == reference.best_path(x[number], target)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-6), (np.float64, 1e-12)])
def test_sums_at_the_edges_of_vectors_warps_and_strips(device, narrow_strips, dtype, tolerance):
    sizes = [1, 7, 8, 15, 16, 31, 32, 63, 64, 130]
    x, targets, likelihoods = check_sums(device, [5 + size * 4 // 3 for size in sizes], sizes, 7, dtype, tolerance)
    assert_array_equal(device.get(cuseq.ctc_log_likelihood(device.put(x), targets)), likelihoods)


def test_alignment_at_the_edges_of_vectors_warps_and_strips(device, narrow_strips):
    sizes = [1, 3, 4, 7, 8, 31, 32, 63, 64, 65, 127, 128, 200]
    check_alignment(device, [5 + size * 3 // 2 for size in sizes], sizes)


@pytest.mark.parametrize("spare_rows", [-1, 0])
def test_a_target_that_only_just_fits(device, narrow_strips, spare_rows):
    target = [1, 2] * 32 + [2] + [3, 1] * 32  # it skips every blank but one, at a strip's edge
    path = [*target[:64], 0, *target[64:]]
    x = reference.random_case([len(path) + spare_rows], [0], 4)[0]
    likelihood, posteriors = device.get(tuple(cuseq.ctc_gradients(device.put(x), [target])))
    best, found = device.get(cuseq.ctc_align(device.put(x), [target]))
    if spare_rows < 0:
        assert (likelihood, best) == (-np.inf, -np.inf) and not posteriors.values.any() and (found.values == -1).all()
    else:
        assert found[0].tolist() == path
        assert_allclose([likelihood, best], x.values[np.arange(len(path)), path].sum(dtype=float), rtol=1e-6)
        assert_allclose(posteriors.values, np.eye(4)[path], atol=1e-6)


def test_a_batch_on_both_sides_of_the_reach_of_float32_exponents(device, narrow_strips):
    """Rows climb and then fall by as much as float32 may take, or by a little more. All paths are shifted alike."""
    heights = [(15_000, -15_000), (17_000, -17_000), (15_000, -47_000), (15_000, -48_000), (-47_000, 15_000)]
    x, targets = reference.random_case([90] * len(heights), [65] * len(heights), 30)
    shifts = np.repeat(np.float32(heights), 45)[:, None]
    shifted = x.with_values(x.values + shifts)
    x = x.with_values(shifted.values - shifts)  # with the digits that are left
    likelihoods, posteriors = device.get(tuple(cuseq.ctc_gradients(device.put(shifted), targets)))
    for number, target in enumerate(targets):
        true_likelihood, true_posteriors = reference.by_pytorch(x[number], target)
        assert_allclose(likelihoods[number], true_likelihood + 45 * sum(heights[number]), rtol=1e-6)
        assert_allclose(posteriors[number], true_posteriors, rtol=0, atol=1e-5)


def test_many_labels(device):
    check_sums(device, [20, 9], [9, 4], labels=70_000)


@pytest.mark.slow
def test_the_widest_block_and_a_second_strip(device):
    if device.emulator:
        device.emulator.orders = device.emulator.orders[-1:]
    check_sums(device, [700, 20], [520, 3], tolerance=1e-5)
    check_alignment(device, [700, 20], [520, 3])


@pytest.mark.slow
@pytest.mark.parametrize("scale", [0, 1, 5])
def test_float32_posteriors_hold_over_20000_rows(device, scale):
    """With random scores, the states that matter lie thousands below each row's best. Equal ones round alike."""
    if scale != 5 and (device.emulator or not CPU.kernels):
        pytest.skip("the emulator and NumPy take too long for more than one")
    if device.emulator:
        device.emulator.orders = (0,)
    x, (target,) = reference.random_case([20_000], [1000], 32, scale=scale)
    likelihood, posteriors = device.get(tuple(cuseq.ctc_gradients(device.put(x), [target])))
    true_likelihood, true_posteriors = reference.by_pytorch(x.values, target)
    assert_allclose(likelihood, true_likelihood, rtol=2e-7)
    assert_allclose(posteriors.values, true_posteriors, rtol=0, atol=1e-4)


def test_a_million_rows_pass_the_reach_of_float32_exponents(cpu):
    rows = 1_200_000
    x = Ragged.from_lengths(np.full((rows, 2), -20, np.float32), [rows])
    likelihood, posteriors = cuseq.ctc_gradients(x, [[1]])
    assert_allclose(likelihood, -20 * rows + np.log(rows * (rows + 1) / 2), rtol=1e-7)
    before = np.arange(1, rows + 1)  # the label begins at or before a row, and ends at or after it
    assert_allclose(posteriors.values[:, 1], before * before[::-1] / (rows * (rows + 1) / 2), atol=1e-6)


def planted_speech(rows, size):
    """Noisy scores in which one known path is the best at every row."""
    rng = np.random.default_rng(0)
    target = rng.integers(1, 32, size)
    path = np.zeros(rows, np.int32)
    path[2 * np.sort(rng.choice(rows // 2, size, replace=False))] = target
    scores = rng.uniform(-9, -1, (rows, 32)).astype(np.float32)
    scores[np.arange(rows), path] = rng.uniform(-0.9, 0, rows)
    return Ragged.from_lengths(scores, [rows]), Ragged.from_lengths(target, [size]), path


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_an_hour_of_speech_aligns_in_little_memory(cpu):
    x, target, path = planted_speech(180_000, 50_000)
    (score, found), peak = peak_bytes(cuseq.ctc_align, x, target)
    assert_array_equal(found.values, path)
    assert_allclose(score, x.values.max(axis=1).sum(dtype=float), rtol=1e-7)
    assert peak < 200e6


@pytest.mark.slow
def test_an_hour_of_speech_aligns_on_a_gpu(real_gpu):
    x, target, path = planted_speech(180_000, 50_000)
    assert_array_equal(real_gpu.get(cuseq.ctc_align(real_gpu.put(x), target)[1]).values, path)


def test_numpy_keeps_checkpoints_too(numpy):
    x, target, path = planted_speech(4000, 1000)
    (_, found), peak = peak_bytes(cuseq.ctc_align, x, target)
    assert_array_equal(found.values, path)
    assert peak < 4000 * 2001 / 6


def room_on_a_gpu(emulated, function, lengths, sizes):
    import cupy

    emulated.emulator.dry = True
    x = emulated.put(Ragged.from_lengths(np.zeros((sum(lengths), 2), np.float32), lengths))
    with emulated.current():
        pool = cupy.get_default_memory_pool()
        pool.free_all_blocks()
        before = pool.total_bytes()
        function(x, Ragged.from_lengths(np.ones(sum(sizes), int), sizes))
        return pool.total_bytes() - before


def test_an_hour_of_speech_needs_little_of_a_gpus_memory(emulated):
    assert 100e6 < room_on_a_gpu(emulated, cuseq.ctc_align, [180_000], [50_000]) < 250e6


UNEVEN = [2000] + [2] * 500, [1] * 500 + [500]  # the longest sequence does not have the longest target


def test_training_memory_follows_each_sequences_own_lattice(host):
    lengths, sizes = UNEVEN
    x, targets = reference.random_case(lengths, sizes, 2)
    assert peak_bytes(cuseq.ctc_gradients, x, targets)[1] < 2e6  # the longest of both would make a million states


def test_training_memory_on_a_gpu_follows_each_sequences_own_lattice(emulated):
    assert room_on_a_gpu(emulated, cuseq.ctc_gradients, *UNEVEN) < 1e6


@pytest.mark.parametrize(
    ("function", "launches"),
    [
        (cuseq.ctc_log_likelihood, ["ctc_sums", "ctc_sums"]),
        (cuseq.ctc_gradients, ["ctc_sums", "ctc_sums", "ctc_gradient"]),
        (cuseq.ctc_align, ["ctc_align"]),
    ],
)
def test_a_call_is_one_upload_and_no_synchronisation_whatever_the_lengths(emulated, function, launches):
    emulator, compiled = emulated.emulator, None
    emulator.dry = True
    for lengths, sizes in ([20], [3]), ([3] * 500, [1] * 500), ([0, 900, 2], [0, 600, 1]):
        x, targets = reference.random_case(lengths, sizes, 5)
        x, record = emulated.put(x), emulator.start_record()
        function(x, targets)
        assert (record.launches, record.uploads, record.waits) == (launches, 1, 0)
        compiled = compiled or set(emulator.compiled)
        assert emulator.compiled == compiled


@pytest.mark.parametrize(
    "dtype",
    [np.float32, pytest.param(np.float16, marks=pytest.mark.slow), pytest.param(np.float64, marks=pytest.mark.slow)],
)
def test_the_kernels_compile_without_spills(emulated, dtype):
    emulated.emulator.dry = True
    x, targets = reference.random_case([5], [2], 3, dtype)
    cuseq.ctc_gradients(emulated.put(x), targets)
    cuseq.ctc_align(emulated.put(x), targets)
    found = nvrtc.check_launches(emulated.emulator)
    spills = {(function, needs.spilled_bytes) for (function, _), needs in found.items()}
    assert spills == {("ctc_sums", 0), ("ctc_gradient", 0), ("ctc_align", 0)}


@pytest.mark.parametrize(
    ("check", "old", "new"),
    [
        (check_sums, "mine});\n        __syncthreads();", "mine});"),
        (check_sums, "writes_edge && k >= idle", "writes_edge && k > idle"),
        (check_sums, "    }\n    __syncwarp();", "    }"),
        (check_sums, "after[size - 1 - pair]", "after[size - pair]"),
        (check_alignment, "blank.value >= step", "blank.value > step"),
        (check_alignment, "cursor, path);\n    __syncthreads();", "cursor, path);"),
    ],
)
def test_a_planted_fault_is_noticed(emulated, narrow_strips, check, old, new):
    assert_noticed(emulated.emulator, lambda: check(emulated, [101], [66]), old, new)
