"""Every time loop, forward and backward, against float64 loops."""

import itertools
import logging
import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cuseq
from cuseq._device import Limits, device_named
from cuseq._ops import gru as ops
from cuseq._ops.gru import per_step, time_loops
from tests.emulator import AMPERE, HOPPER, TURING, Card, build, nvrtc
from tests.emulator.faults import assert_noticed
from tests.gru import reference

BFLOAT16 = ml_dtypes.bfloat16
# For states, which lie within ±1; gradients get as much for each unit of their largest entry.
TOLERANCE = {np.float64: 1e-12, np.float32: 1e-5, np.float16: 8e-3, BFLOAT16: 6e-2}
FEW = [3, 0, 5, 1]
MANY = [int(n) for n in np.random.default_rng(0).integers(0, 4, 75)]


def check_layer(device, lengths, hidden, dtype=np.float32, directions=2, backward=True, **options):
    """One layer through `_ops`, which alone takes gradients in both directions at once."""
    cases = [reference.random_case(lengths, hidden, dtype, seed=d) for d in range(directions)]
    x, rng = cases[0]["x"], np.random.default_rng(9)
    d_states = rng.normal(size=(len(x), directions, hidden)).astype(dtype)
    d_last = rng.normal(size=(directions, len(lengths), hidden)).astype(dtype)
    w_ih, w_hh, b_ih, b_hh, h0 = (np.stack([case[name] for case in cases]) for name in reference.NAMES[1:])
    layer, cell = ops.Layer(*device.put([np.concatenate(w_ih), w_hh, b_ih, b_hh])), ops.Cell(**options)
    arguments = device.put(x), cuseq.LoD.from_lengths(lengths), layer, cell, device.put(h0)

    states, last = ops.forward(*arguments)
    if backward:
        d_x, d_layer, d_h0 = device.get(
            ops.backward(*arguments, states, *device.put([d_states.reshape(len(x), -1), d_last]))
        )
        found = dict(zip(reference.NAMES[1:], (d_layer[0].reshape(w_ih.shape), *d_layer[1:], d_h0), strict=True))
    states, last, true_d_x = device.get(states).reshape(d_states.shape), device.get(last), 0
    for d, case in enumerate(cases):
        case, own = case | {"x": x}, options | {"reverse": cell.reverses(d)}
        true_states, true_last = reference.gru(case, lengths, **own)
        assert_close(states[:, d], true_states, dtype)
        assert_close(last[d], true_last, dtype)
        if backward:
            true = reference.gradients(case, lengths, d_states[:, d], d_last[d], **own)
            true_d_x += true["x"]
            for name, gradient in found.items():
                assert_close(gradient[d], true[name], dtype, name)
    if backward:
        assert_close(d_x, true_d_x, dtype)


def assert_close(found, true, dtype, name=""):
    assert found.dtype == dtype
    assert_allclose(found.astype(float), true, rtol=0, atol=TOLERANCE[dtype] * max(abs(true).max(), 1), err_msg=name)


def use_card(device, card):
    if device.emulator:
        device.emulator.card = card


@pytest.fixture
def plain(monkeypatch):
    monkeypatch.setattr(time_loops, "run", per_step.run)


@pytest.fixture
def chosen(caplog):
    caplog.set_level(logging.DEBUG, "cuseq")
    return lambda: {record.kernel for record in caplog.records}


@pytest.mark.parametrize("reset_after", [True, False])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_small_layers_in_every_dtype(device, dtype, reset_after):
    check_layer(device, FEW, 20, dtype, reset_after=reset_after)


@pytest.mark.parametrize(("hidden", "reset_after"), [(1, True), (64, True), (90, False), (128, True), (128, False)])
def test_one_block_with_shares_of_many_sequences(gpu, chosen, hidden, reset_after):
    use_card(gpu, TURING)
    check_layer(gpu, MANY[: 50 if hidden == 1 else 14], hidden, reset_after=reset_after, reverse=hidden == 64)
    assert chosen() == {"gru_solo"}


@pytest.mark.parametrize(("hidden", "reset_after"), [(150, False), (256, True), (300, True)])
def test_clusters(gpu, chosen, hidden, reset_after):
    check_layer(gpu, [0, 4, 1, 1], hidden, directions=1 + (hidden < 300), reset_after=reset_after)
    assert not gpu.emulator or chosen() == {"gru_solo"}


@pytest.mark.parametrize(
    ("card", "hidden", "dtype", "reset_after", "lengths"),
    [
        (HOPPER, 130, np.float16, True, MANY),  # too many for clusters
        (AMPERE, 130, BFLOAT16, False, FEW),
        (AMPERE, 130, np.float32, True, MANY[:35]),  # one team for both directions
        (TURING, 200, np.float16, False, FEW),  # no tensor cores, and the weights do not fit
        (TURING._replace(processors=2), 130, np.float32, True, FEW),  # a block has units beyond H
        (AMPERE._replace(processors=4), 20, np.float64, False, MANY),  # several tiles a team
    ],
)
def test_the_grid(gpu, chosen, card, hidden, dtype, reset_after, lengths):
    use_card(gpu, card)
    check_layer(gpu, lengths, hidden, dtype, reset_after=reset_after)
    assert not gpu.emulator or chosen() == {"gru_grid"}


@pytest.mark.slow
@pytest.mark.parametrize("reset_after", [True, False])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("hidden", [256, 512, 1000])
def test_large_layers_on_a_whole_card(device, hidden, dtype, reset_after):
    use_card(device, HOPPER._replace(processors=132))
    if device.emulator:
        device.emulator.orders = device.emulator.orders[-1:]
    check_layer(device, MANY[:20] if device.emulator else MANY * 10 + [40], hidden, dtype, 1, reset_after=reset_after)


@pytest.mark.parametrize("reset_after", [True, False])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_the_plain_loop(gpu, plain, dtype, reset_after):
    check_layer(gpu, FEW, 7, dtype, reset_after=reset_after)


def test_the_plain_loop_takes_what_no_grid_can(emulated, chosen):
    use_card(emulated, TURING._replace(processors=1))
    check_layer(emulated, FEW, 130, np.float64, 1)
    assert chosen() == {"gru_cell"}
    launches = emulated.emulator.record.launches
    assert launches[launches.index("gru_cell_each") :][:11] == ["gru_cell_each"] + ["gemm", "gru_cell_each"] * 5


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_relu(device, dtype):
    check_layer(device, FEW, 20, dtype, activation="relu", reset_after=dtype is np.float32)


@pytest.mark.parametrize(("hidden", "dtype"), [(20, np.float32), (130, np.float32), (20, np.float64)])
def test_a_nan_stays_in_its_sequence(device, hidden, dtype):
    use_card(device, AMPERE)
    case = reference.random_case(FEW, hidden, dtype)
    clean = device.get(cuseq.gru(**device.put(case), lengths=FEW))
    case["x"][4] = np.nan
    states, last = device.get(cuseq.gru(**device.put(case), lengths=FEW))
    assert np.isnan(states[4:8]).all()
    assert_array_equal(np.delete(states, range(4, 8), 0), np.delete(clean[0], range(4, 8), 0))
    assert_array_equal(last[[0, 1, 3]], clean[1][[0, 1, 3]])


@pytest.mark.parametrize(("card", "hidden"), [(HOPPER, 20), (HOPPER, 256), (AMPERE, 130)])
@pytest.mark.parametrize("scale", [1e-7, 1e7])
def test_float32_holds_beyond_the_range_of_float16(device, card, hidden, scale):
    use_card(device, card)
    case = reference.random_case([1, 1], hidden)
    case |= {"h0": case["h0"] * np.float32(scale), "w_hh": case["w_hh"] / np.float32(scale)}
    states, _ = device.get(cuseq.gru(**device.put(case), lengths=[1, 1]))
    assert_close(states, reference.gru(case, [1, 1])[0], np.float32)


def launch_dry(emulated, card, hidden, dtype, **options):
    emulated.emulator.card, emulated.emulator.dry = card, True
    x, w_hh = np.zeros((sum(FEW), 3 * hidden), dtype), np.zeros((3 * hidden, hidden), dtype)
    cuseq.gru_gradients(*emulated.put([x, None, w_hh]), lengths=FEW, **options)


@pytest.mark.parametrize(("card", "hidden"), [(TURING, 128), (HOPPER, 256)])
def test_the_main_kernels_compile_without_spills(emulated, card, hidden):
    launch_dry(emulated, card, hidden, np.float32, reset_after=False)
    found = nvrtc.check_launches(emulated.emulator)
    assert [needs.spilled_bytes for (function, _), needs in found.items() if function == "gru_solo"] == [0, 0]


SOLO, CLUSTER, GRID = (
    (TURING, 20, np.float32, FEW),
    (HOPPER, 256, np.float32, [4, 1]),
    (AMPERE, 20, np.float64, [2] * 60),
)


@pytest.mark.parametrize(
    ("shape", "old", "new"),
    [
        (SOLO, "values[operand];\n  __syncthreads();", "values[operand];"),
        (SOLO, "board.operands[turn++ % 2]", "board.operands[turn % 2]"),
        (SOLO, "offsets[sequence] - 1", "offsets[sequence + 1] - 1"),
        (CLUSTER, "await(&board.arrived[turn % 2], turn / 2 % 2);", ""),
        (CLUSTER, "\n  cluster_sync();\n", "\n"),
        (CLUSTER, "i * SLICES, 4 * SLICES", "i, 4 * SLICES"),
        (GRID, "barrier.sync();", ""),
        ((AMPERE, 130, np.float32, [1] * 20), "if (round > 0) __syncthreads();", ""),
        (GRID, "ROUND);\n      __syncthreads();", "ROUND);"),
        (GRID, "2 * piece_of_lane() + i,", "2 * piece_of_lane(),"),
        ((AMPERE, 130, np.float32, [3]), "await_count(counter, target);", ""),
        ((AMPERE, 130, np.float32, [3]), "Index(turn++ % 2)", "Index(0)"),
    ],
)
def test_a_planted_fault_is_noticed(emulated, shape, old, new):
    emulated.emulator.card, hidden, dtype, lengths = shape
    assert_noticed(emulated.emulator, lambda: check_layer(emulated, lengths, hidden, dtype), old, new)


def test_a_planted_fault_in_the_cell_is_noticed(emulated, plain):
    check = lambda: check_layer(emulated, FEW, 7, np.float64)  # noqa: E731
    assert_noticed(emulated.emulator, check, "next_row + place", "next_row")


@pytest.mark.skipif(not build.SANITIZED, reason="needs `make test-asan`")
def test_the_sanitizer_sees_a_read_that_changes_no_result(emulated):
    check = lambda: check_layer(emulated, FEW, 20, backward=False)  # noqa: E731
    assert_noticed(emulated.emulator, check, "later < layer.rows", "later <= layer.rows")


# From a slice of a card to the largest, for every way that a layer can be laid out.
CARDS = [
    Card(architecture, processors, kibibytes << 10)
    for architecture, kibibytes in [(75, 64), (86, 99), (80, 163), (90, 227), (120, 99)]
    for processors in (1, 14, 40, 132)
]


def specialisations(emulated, dtype, **options):
    """Each kernel that any card would launch, with the oldest architecture that it claims."""
    for card, hidden in itertools.product(CARDS, [32, 64, 96, 128, 192, 256, 320, 512, 1024]):
        device_named(emulated.name).limits = Limits(*card, clusters=card.architecture >= 90)
        launch_dry(emulated, card, hidden, dtype, **options)
    sources = emulated.emulator.sources
    assert {"gru_grid", "gru_cell_each", "gru_previous_each"} <= {function for function, _ in sources}
    for function, source in sources:
        oldest = 90 if re.search("#define CLUSTER [^1]", source) else 80 if "TENSOR_CORES 1" in source else 75
        yield function, source, oldest


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("reset_after", [True, False])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_every_specialisation_compiles(emulated, dtype, reset_after, activation):
    for _, source, oldest in specialisations(emulated, dtype, reset_after=reset_after, activation=activation):
        nvrtc.compile_to_ptx(source, oldest)


@pytest.mark.slow
@pytest.mark.parametrize("newest", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_every_launch_shape_compiles_to_machine_code(emulated, dtype, newest):
    for function, source, oldest in specialisations(emulated, dtype):
        needs = nvrtc.compile_for(source, function, nvrtc.NEWEST if newest else oldest)
        assert function != "gru_solo" or needs.spilled_bytes <= 64, source[:200]
