"""Every time loop, forward and backward, against float64 loops."""

import itertools
import logging
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cuseq._device import Limits, device_named
from cuseq._ops.table import forced, forget_choices
from tests.emulator import AMPERE, HOPPER, TURING, Card, nvrtc
from tests.emulator.faults import assert_noticed
from tests.recurrent import reference
from tests.recurrent.layers import BFLOAT16, FEW, MANY, TOLERANCE, USUAL, VARIANTS, assert_close, check_layer


def use_card(device, card):
    if device.emulator:
        device.emulator.card = card


@pytest.fixture
def plain():
    with forced("rnn_step"):
        yield


@pytest.fixture
def chosen(caplog):
    caplog.set_level(logging.DEBUG, "cuseq")
    return lambda: {record.kernel for record in caplog.records}


@pytest.mark.parametrize("cell", ["gru", "reset before", "peepholes"])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_small_layers_in_every_dtype(device, dtype, cell):
    check_layer(device, FEW, 20, dtype, cell=cell)


@pytest.mark.parametrize(
    ("hidden", "cell"),
    [(1, "gru"), (64, "gru"), (90, "reset before"), (128, "gru"), (128, "reset before"), (64, "lstm"), (90, "lstm")],
)
def test_one_block_with_shares_of_many_sequences(gpu, chosen, hidden, cell):
    use_card(gpu, TURING)
    check_layer(gpu, MANY[: 50 if hidden == 1 else 14], hidden, cell=cell, reverse=hidden == 64)
    assert chosen() == {"rnn_solo"}


@pytest.mark.parametrize(("hidden", "dtype", "cell"), [(128, np.float32, "lstm"), (100, np.float16, "peepholes")])
def test_one_block_with_a_gate_in_shared_memory(gpu, chosen, hidden, dtype, cell):
    use_card(gpu, AMPERE)
    if device_named(gpu.name).limits.architecture < 80:
        pytest.skip("this GPU has too little shared memory")
    check_layer(gpu, MANY[:14], hidden, dtype, cell=cell)
    assert chosen() == {"rnn_solo"}


@pytest.mark.parametrize(
    ("hidden", "cell"), [(150, "reset before"), (256, "gru"), (300, "gru"), (256, "lstm"), (300, "peepholes")]
)
def test_clusters(gpu, chosen, hidden, cell):
    if not device_named(gpu.name).limits.clusters:
        pytest.skip("this GPU has no clusters")
    with forced("rnn_cluster"):
        check_layer(gpu, [0, 4, 1, 1], hidden, directions=1 + (hidden < 300), cell=cell)
    assert chosen() == {"rnn_cluster"}


@pytest.mark.parametrize(
    ("card", "hidden", "dtype", "cell", "lengths"),
    [
        (HOPPER, 130, np.float16, "gru", MANY),
        (AMPERE, 130, BFLOAT16, "reset before", FEW),
        (AMPERE, 130, np.float32, "gru", MANY[:35]),  # one team for both directions
        (TURING, 200, np.float16, "reset before", FEW),  # no tensor cores, and the weights do not fit
        (TURING._replace(processors=2), 130, np.float32, "gru", FEW),  # a block has units beyond H
        (AMPERE._replace(processors=4), 20, np.float64, "reset before", MANY),  # several tiles a team
        (HOPPER, 130, np.float16, "peepholes", MANY[:35]),
        (TURING, 120, np.float32, "lstm", FEW),  # too much for one block of this card
    ],
)
def test_the_grid(gpu, chosen, card, hidden, dtype, cell, lengths):
    use_card(gpu, card)
    with forced("rnn_grid"):
        check_layer(gpu, lengths, hidden, dtype, cell=cell)
    assert chosen() == {"rnn_grid"}


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["gru", "reset before", "peepholes"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("hidden", [256, 512, 1000])
def test_large_layers_on_a_whole_card(device, hidden, dtype, cell):
    use_card(device, HOPPER._replace(processors=132))
    if device.emulator:
        device.emulator.orders = device.emulator.orders[-1:]
    check_layer(device, MANY[:20] if device.emulator else MANY * 10 + [40], hidden, dtype, 1, cell=cell)


@pytest.mark.parametrize(
    ("dtype", "cell"),
    [*itertools.product([np.float16, np.float64], USUAL[:2]), (np.float16, "lstm"), (np.float64, "peepholes")],
)
def test_the_plain_loop(gpu, plain, dtype, cell):
    check_layer(gpu, FEW, 7, dtype, cell=cell)


def test_the_plain_loop_takes_what_no_grid_can(emulated, chosen):
    use_card(emulated, TURING._replace(processors=1))
    check_layer(emulated, FEW, 130, np.float64, 1)
    assert chosen() == {"rnn_step"}
    launches = emulated.emulator.record.launches
    assert launches[launches.index("rnn_step_each") :][:11] == ["rnn_step_each"] + ["gemm", "rnn_step_each"] * 5


@pytest.mark.parametrize(("dtype", "cell"), [(np.float32, "relu"), (np.float64, "relu, reset before")])
def test_relu(device, dtype, cell):
    check_layer(device, FEW, 20, dtype, cell=cell)


@pytest.mark.parametrize(
    ("dtype", "cell"), [(np.float32, "relu lstm"), (np.float64, "relu, peepholes"), (np.float16, "relu lstm")]
)
def test_an_lstm_with_relu(device, dtype, cell):
    check_layer(device, FEW, 20, dtype, cell=cell)


@pytest.mark.parametrize("cell", ["gru", "peepholes", "relu lstm"])
@pytest.mark.parametrize(("hidden", "dtype"), [(20, np.float32), (130, np.float32), (20, np.float64)])
def test_a_nan_stays_in_its_sequence(device, hidden, dtype, cell):
    use_card(device, AMPERE)
    case = VARIANTS[cell].case(FEW, hidden, dtype)
    clean_states, *clean_last = device.get(VARIANTS[cell].forward(**device.put(case), lengths=FEW))
    case["x"][4] = np.nan
    states, *last = device.get(VARIANTS[cell].forward(**device.put(case), lengths=FEW))
    assert np.isnan(states[4:8]).all()
    assert_array_equal(np.delete(states, range(4, 8), 0), np.delete(clean_states, range(4, 8), 0))
    assert_array_equal(np.delete(last, 2, 1), np.delete(clean_last, 2, 1))


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize(("card", "hidden"), [(HOPPER, 20), (HOPPER, 256), (AMPERE, 130)])
@pytest.mark.parametrize("scale", [1e-7, 1e7])
def test_float32_holds_beyond_the_range_of_float16(device, card, hidden, scale, cell):
    use_card(device, card)
    case = VARIANTS[cell].case([1, 1], hidden)
    case |= {name: case[name] * np.float32(scale) for name in VARIANTS[cell].starts}
    case["w_hh"] /= np.float32(scale)
    found = device.get(VARIANTS[cell].forward(**device.put(case), lengths=[1, 1]))
    for own, true in zip(found, reference.forward(case, [1, 1]), strict=True):
        assert_close(own, true, np.float32)


def launch_dry(emulated, card, hidden, dtype, cell="gru"):
    emulated.emulator.card, emulated.emulator.dry = card, True
    variant = VARIANTS[cell]
    width = variant.cell.gates * hidden
    arrays = {"x": np.zeros((sum(FEW), width), dtype), "w_ih": None, "w_hh": np.zeros((width, hidden), dtype)}
    if cell.endswith("peepholes"):
        arrays["peepholes"] = np.zeros((3, hidden), dtype)
    variant.gradients(**emulated.put(arrays), lengths=FEW)


@pytest.mark.parametrize(
    ("card", "hidden", "cell"), [(TURING, 128, "reset before"), (HOPPER, 256, "reset before"), (AMPERE, 128, "lstm")]
)
def test_the_main_kernels_compile_without_spills(emulated, card, hidden, cell):
    launch_dry(emulated, card, hidden, np.float32, cell)
    found = nvrtc.check_launches(emulated.emulator)
    assert [needs.spilled_bytes for (function, _), needs in found.items() if function == "rnn_solo"] == [0, 0]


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
    assert_noticed(emulated.emulator, check, "next_row + position", "next_row")


@pytest.mark.parametrize(
    ("hidden", "old", "new"),
    [
        (128, "[partner][q][threadIdx.x]", "[partner][q][threadIdx.x / 2]"),
        (20, "peephole_of(gate), PEEPHOLE_COUNT)", "peephole_of(gate))"),
    ],
)
def test_a_planted_fault_in_an_lstm_is_noticed(emulated, hidden, old, new):
    emulated.emulator.card = AMPERE
    check = lambda: check_layer(emulated, FEW, hidden, cell="lstm" if hidden == 128 else "peepholes")  # noqa: E731
    assert_noticed(emulated.emulator, check, old, new)


def test_a_stray_read_that_changes_no_result_is_noticed(emulated):
    check = lambda: check_layer(emulated, FEW, 20, backward=False)  # noqa: E731
    assert_noticed(emulated.emulator, check, "Row(pass.rows - 1)", "Row(pass.rows)")


# From a slice of a card to the largest, for every way that a layer can be laid out.
CARDS = [
    Card(architecture, processors, kibibytes << 10)
    for architecture, kibibytes in [(75, 64), (86, 99), (80, 163), (90, 227), (120, 99)]
    for processors in (1, 14, 40, 132)
]


def use_limits(emulated, card):
    device_named(emulated.name).limits = Limits(*card, clusters=card.architecture >= 90)
    forget_choices()


@pytest.mark.parametrize("card", [card for card in CARDS if card.architecture >= 80 and card.processors == 14])
def test_an_lstm_of_128_units_needs_no_grid_barrier_from_sm_80(emulated, chosen, card):
    use_limits(emulated, card)
    launch_dry(emulated, card, 128, np.float32, "lstm")
    assert chosen() == {"rnn_solo"}


def specialisations(emulated, dtype, cell):
    """Each kernel that any card would launch, with the oldest architecture that it claims."""
    for card, hidden in itertools.product(CARDS, [32, 64, 96, 128, 192, 256, 320, 512, 1024]):
        use_limits(emulated, card)
        launch_dry(emulated, card, hidden, dtype, cell)
    sources = emulated.emulator.sources
    assert {"rnn_grid", "rnn_step_each", "rnn_previous_each"} <= {function for function, _ in sources}
    for function, source in sources:
        oldest = 90 if re.search("#define CLUSTER [^1]", source) else 80 if "TENSOR_CORES 1" in source else 75
        yield function, source, oldest


@pytest.mark.slow
@pytest.mark.parametrize("cell", VARIANTS)
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_every_specialisation_compiles(emulated, dtype, cell):
    for _, source, oldest in specialisations(emulated, dtype, cell):
        nvrtc.check_syntax(source, oldest)


@pytest.mark.slow
@pytest.mark.parametrize("newest", [False, True])
@pytest.mark.parametrize(("dtype", "cell"), [(np.float32, "gru"), (np.float16, "gru"), (np.float32, "lstm")])
def test_weights_in_registers_spill_little(emulated, dtype, cell, newest):
    solos = [found for found in specialisations(emulated, dtype, cell) if found[0] == "rnn_solo"]
    assert solos
    for function, source, oldest in solos:
        needs = nvrtc.compile_for(source, function, nvrtc.NEWEST if newest else oldest)
        assert needs.spilled_bytes <= 64, source[:200]


def test_a_partition_smaller_than_a_cluster_takes_another_kernel(emulated, chosen):
    launch_dry(emulated, HOPPER._replace(processors=7), 320, np.float32)
    assert chosen() == {"rnn_grid"}
