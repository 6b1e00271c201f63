"""The 16-bit kernels of every build, against float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cuseq
from cuseq._ops.table import forced
from tests.recurrent.layers import FEW, MANY, VARIANTS
from tests.recurrent.models import RandomModel, flat
from tests.trust.operations import bits

pytestmark = pytest.mark.usefixtures("build")
PROMISED = 1e-3
LENGTHS = [int(n) for n in np.random.default_rng(0).integers(0, 20, 40)]


def rows(count, width):
    return np.random.default_rng(count).normal(size=(count, width)).astype(np.float32)


def check(model, x, lengths):
    """Returns the largest error."""
    initial = model.initial(len(lengths))
    found = flat(model.made().quantize()(x, initial, lengths=lengths))
    true = model.true_results(x, lengths, initial)
    for own, expected in zip(found, true, strict=True):
        assert own.dtype == np.float32
        assert_allclose(own, expected, rtol=0, atol=PROMISED * max(abs(expected).max(), 1))
    return abs(found[0] - true[0]).max()


@pytest.mark.parametrize("cell", VARIANTS)
def test_every_cell_in_two_layers_and_directions(on_threads, cell):
    error = on_threads(3, check, RandomModel(cell, 40, 50, layers=2, directions=2), rows(sum(MANY), 40), MANY)
    assert error > 5e-6  # which float32 would not have


@pytest.mark.parametrize("cell", ["gru", "reset before", "peepholes"])
@pytest.mark.parametrize(("inputs", "hidden"), [(1, 1), (31, 32), (32, 31), (33, 65), (203, 47), (5, 130)])
@pytest.mark.parametrize("lengths", [FEW, [35], LENGTHS], ids=len)
def test_parts_of_pairs_runs_and_panels(cell, inputs, hidden, lengths):
    check(
        RandomModel(cell, inputs, hidden, reverse=hidden == 65, bias=inputs != 203), rows(sum(lengths), inputs), lengths
    )


def test_rows_too_wide_for_the_stack(on_threads):
    on_threads(2, check, RandomModel("gru", 9001, 8), rows(60, 9001), [3] * 20)


def test_weights_so_large_that_they_are_fetched_ahead(on_threads):
    on_threads(3, check, RandomModel("lstm", 4, 730), rows(42, 4), [2] * 21)


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_no_feature_is_lost_beside_a_larger_one(cell):
    """Each has a unit of its own, which its weights undo."""
    model, units = RandomModel(cell, 64, 40), np.float32(10) ** np.linspace(-12, 12, 64, dtype=np.float32)
    model.cases[0][0]["w_ih"] /= units
    check(model, rows(sum(LENGTHS), 64) * units, LENGTHS)


@pytest.mark.parametrize("size", [1e3, 1e6, 1e30])
def test_a_gate_that_ignores_a_large_feature_still_reads_the_others(size):
    model, x = RandomModel("lstm", 64, 40), rows(sum(LENGTHS), 64)
    model.cases[0][0]["w_ih"][::2, 7] = 0
    x[::3, 7] = size
    check(model, x, LENGTHS)


def test_a_feature_that_no_gate_reads():
    model, x = RandomModel("gru", 64, 40), rows(sum(LENGTHS), 64)
    model.cases[0][0]["w_ih"][:, 7] = 0
    x[:, 7] = 1e30
    check(model, x, LENGTHS)


@pytest.mark.parametrize("size", [0, 1e-42, 1e-20, 1e-3, 0.3, 1e3, 1e19, 1e36])
def test_no_sum_overflows(size):
    """The rows and the weights are parallel, which gives the largest sums."""
    model, signs = RandomModel("gru", 256, 64), np.sign(rows(1, 256))
    case = model.cases[0][0]
    case["w_ih"] = np.sign(rows(192, 1)) * signs / np.float32(256)
    case["w_hh"] = np.full_like(case["w_hh"], 1 / 64)
    check(model, np.tile(signs * np.float32(size), (9, 1)), FEW)


def test_states_that_grow_large_keep_their_digits():
    model = RandomModel("relu", 40, 48, layers=2)
    check(model, 1e4 * rows(9, 40), FEW)


@pytest.mark.parametrize("cell", ["gru", "reset before", "peepholes", "relu lstm"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", ["x", "h0", "w_ih", "w_hh", "unread x"])
def test_nan_and_infinity_reach_what_they_would_have_reached(cell, value, place):
    model, x = RandomModel(cell, 40, 36, layers=2, directions=2), rows(9, 40)
    initial = model.initial(len(FEW))
    h0 = initial[0] if isinstance(initial, tuple) else initial
    if place == "unread x":
        model.cases[0][0]["w_ih"][:, 3] = 0
    {"x": x, "unread x": x, "h0": h0[0], **model.cases[0][0]}[place][2, 3] = value
    original = model.made()
    found, expected = (flat(each(x, initial, lengths=FEW)) for each in (original.quantize(), original))
    for own, true in zip(found, expected, strict=True):
        assert_allclose(own, true, rtol=PROMISED, atol=PROMISED, equal_nan=True)


@pytest.mark.parametrize("cell", ["reset before", "peepholes"])
@pytest.mark.parametrize("hidden", [40, 200])
def test_results_depend_on_neither_the_threads_nor_the_batch(on_threads, cell, hidden):
    model = RandomModel(cell, 48, hidden, layers=2, directions=2).made().quantize()
    x = cuseq.Ragged.from_lengths(rows(sum(LENGTHS), 48), LENGTHS)
    x.values[::7] *= 1000  # these need float32
    states, last = on_threads(1, model, x)
    for threads, first, stop in ((2, 0, 40), (5, 0, 40), (2, 0, 1), (3, 8, 11), (1, 20, 33)):
        own_states, own_last = on_threads(threads, model, x[first:stop])
        assert bits([own_states, np.array(own_last)]) == bits([states[first:stop], np.array(last)[..., first:stop, :]])


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_chunks_equal_one_call(cell):
    model, x = RandomModel(cell, 48, 64, layers=2).made().quantize(), rows(3 * 50, 48).reshape(3, 50, 48)
    parts, carried = [], None
    for chunk in np.split(x, [1, 2, 2, 9, 45], axis=1):
        states, carried = model(chunk, carried)
        parts.append(states)
    assert bits(flat((np.concatenate(parts, axis=1), carried))) == bits(flat(model(x)))


def test_vnni_changes_no_bit(build):
    if not build.has_vnni():
        pytest.skip("needs AVX-512 with VNNI")
    model, x = RandomModel("lstm", 70, 90).made().quantize(), rows(sum(LENGTHS), 70)
    with forced("rnn_int16_vnni"):
        with_vnni, _ = model(x, lengths=LENGTHS)
    with forced("rnn_int16"):
        assert_array_equal(model(x, lengths=LENGTHS)[0], with_vnni)
