"""The kernels compile for real GPUs, and the tests notice when one is broken."""

import ml_dtypes
import numpy as np
import pytest

import cuseq
from tests.crf.reference import case
from tests.crf.test_nbest import assert_ranks
from tests.crf.test_sums import assert_a_level_changes_nothing, assert_gradients
from tests.crf.test_viterbi import assert_decodes
from tests.emulator import HOPPER, TURING, nvrtc
from tests.emulator.faults import assert_noticed

slow = pytest.mark.slow
EVERY_BUCKET = [4, 8, 12, 16, 32, 48, 64, 96, 128, 256, 257]
FUNCTIONS = {
    "crf_resident",
    "crf_tiled",
    "crf_shift",
    "crf_score",
    "crf_marginals",
    "crf_count",
    "crf_total",
    "viterbi_nbest",
}


def launch_everything(emulated, c):
    c.call(emulated, cuseq.viterbi)
    c.call(emulated, cuseq.viterbi_nbest, 2)
    c.call(emulated, cuseq.crf_transition_counts)


@pytest.mark.parametrize("architecture", [nvrtc.OLDEST, pytest.param(nvrtc.NEWEST, marks=slow)])
@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [
        (np.float32, [57, 257]),
        pytest.param(np.float32, EVERY_BUCKET, marks=slow),
        pytest.param(np.float64, EVERY_BUCKET, marks=slow),
        pytest.param(np.float16, [12, 128, 257], marks=slow),
        pytest.param(ml_dtypes.bfloat16, [4, 64, 256], marks=slow),
    ],
)
def test_each_kernel_compiles(emulated, architecture, dtype, sizes):
    emulated.emulator.dry = True
    for tags in sizes:
        launch_everything(emulated, case(tags, dtype=dtype))
    found = nvrtc.check_launches(emulated.emulator, architecture)
    assert {function for function, _ in found} == FUNCTIONS
    # A few words may spill; an array in local memory would be hundreds of bytes.
    assert max(needs.stack_bytes for needs in found.values()) <= 64


@pytest.mark.parametrize("tags", [3, 130])
def test_new_lengths_need_no_new_kernel(emulated, tags):
    emulated.emulator.dry = True
    launch_everything(emulated, case(tags, [2]))
    first = set(emulated.emulator.compiled)
    for lengths in [5000], [1] * 5000, [0, 0]:
        launch_everything(emulated, case(tags, lengths))
    assert set(emulated.emulator.compiled) == first


@pytest.mark.parametrize("tags", [128, 200])
def test_the_smallest_card(emulated, tags):
    emulated.emulator.card = TURING
    assert_decodes(emulated, case(tags, [3, 2] * 6, ties=True))
    assert_gradients(emulated, case(tags, [3, 2], np.float64), 1e-11)


def test_several_waves_of_sequences(gpu, monkeypatch):
    monkeypatch.setattr("cuseq._ops.crf.gpu._WAVE", 4)
    assert_decodes(gpu, case(130, [3, 2, 0, 4, 1, 2, 2, 3, 0]))
    assert_gradients(gpu, case(130, [3, 2, 0, 4, 1, 2, 2, 3, 0]), 1e-5)


def paths(tags, lengths):
    return lambda device: assert_decodes(device, case(tags, lengths))


def gradients(tags, lengths):
    return lambda device: assert_gradients(device, case(tags, lengths), 1e-4)


def ranks(device):
    assert_ranks(device, case(3, [4, 3]), 4)


def levels(device):
    assert_a_level_changes_nothing(device, 3, 1e30)


def large_scores(tags):
    c = case(tags, [4, 3])
    c.emissions.values[2] = -1e9
    return lambda device: assert_decodes(device, c._replace(start=c.start + np.float32(1e9)))


def spoilt_chain(device):
    c = case(57, [2])
    c.transitions[-1, -1] = np.nan
    assert np.isnan(c.call(device, cuseq.viterbi)[0][0])


def spoilt_ranks(device):
    c = case(3, [2])
    c.emissions.values[1, 2] = np.nan
    assert np.isnan(c.call(device, cuseq.viterbi_nbest, 2)[0]).all()


RESIDENT, TILED, COUNTS = paths(57, [130, 3]), paths(257, [3, 2, 2, 4, 3, 2, 3, 3, 2]), gradients(3, [70, 60])
BLOCK, LANES, GRID = "__syncthreads();", "__syncwarp();", "grid.sync();"
# The first two block barriers of every source are TeamBarrier's.
FAULTS = [
    (RESIDENT, "came_from[row * tags + at]", "came_from[row * TAGS + at]", 0),
    (RESIDENT, BLOCK, "", 2),
    (RESIDENT, BLOCK, "", 3),
    (RESIDENT, BLOCK, "", 4),
    (gradients(57, [3, 2]), BLOCK, ";", 5),
    (RESIDENT, "__syncthreads_or(walking", "(walking", 0),
    (large_scores(3), "(tag == leader)", "false", 0),
    (large_scores(130), "sweep.suspected[step % 2] = step", "", 0),
    pytest.param(spoilt_chain, "__syncthreads_or(chain_undefined)", "chain_undefined", 0, marks=slow),
    (TILED, "from + i % DEPTH * CHUNK", "from + CHUNK", 0),
    (TILED, GRID, "", 0),
    *(pytest.param(TILED, LANES, "", n, marks=slow) for n in (2, 3)),
    *(pytest.param(TILED, BLOCK, "", n, marks=slow) for n in (2, 3)),
    # The barrier between waves only keeps a read from racing with a write that could not change its outcome.
    pytest.param(TILED, GRID, "", 1, marks=slow),
    pytest.param(gradients(130, [3, 3, 3]), GRID, "", 2, marks=slow),
    (levels, " - message[tags]", "", 0),
    (large_scores(3), "fmax(lowest, Score(0))", "Score(0)", 0),
    (COUNTS, "batch.transition(gold[row - 1], tag)", "batch.transition(gold[row], tag)", 0),
    (COUNTS, "offsets[middle] <= row", "offsets[middle] < row", 0),
    (COUNTS, "gold[k ? row : previous]", "gold[row]", 0),
    (COUNTS, "__syncthreads();\n\n    Score recent", "Score recent", 0),
    (COUNTS, "__syncthreads();\n  }\n\n  double* const out", "}\n  double* const out", 0),
    (COUNTS, "__syncthreads();\n  if (warp ||", "if (warp ||", 0),
    (ranks, "high = low + taken", "high = low", 0),
    (ranks, BLOCK, "", 2),
    (spoilt_ranks, "__syncthreads_or(is_undefined)", "is_undefined", 0),
]


@pytest.mark.parametrize(("check", "old", "new", "occurrence"), FAULTS)
def test_a_planted_fault_is_noticed(emulated, monkeypatch, check, old, new, occurrence):
    emulated.emulator.card = HOPPER._replace(processors=4)
    monkeypatch.setattr("cuseq._ops.crf.gpu._WAVE", 4)
    assert_noticed(emulated.emulator, lambda: check(emulated), old, new, occurrence)
