"""The recurrent kernels of every build, at the sizes where they switch to other code paths."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import cuseq
from cuseq._ops.table import forced
from tests.recurrent import reference
from tests.recurrent.layers import FEW, MANY, USUAL, VARIANTS, check_layer
from tests.trust.operations import bits

pytestmark = pytest.mark.usefixtures("build")
LENGTHS = [int(n) for n in np.random.default_rng(0).integers(0, 30, 70)]


@pytest.mark.parametrize("kernel", ["rnn_cpu", "rnn_in_place"])
@pytest.mark.parametrize("cell", USUAL)
@pytest.mark.parametrize(
    ("hidden", "dtype", "lengths"),
    [(1, np.float32, MANY), (16, np.float32, [30, 2]), (23, np.float64, MANY[:30]), (70, np.float32, FEW)],
)
def test_parts_of_vectors_tiles_and_panels(cpu, on_threads, kernel, cell, hidden, dtype, lengths):
    with forced(kernel):
        on_threads(3, check_layer, cpu, lengths, hidden, dtype, cell=cell, reverse=hidden == 16)


@pytest.mark.parametrize("kernel", ["rnn_cpu", "rnn_in_place"])
@pytest.mark.parametrize(
    ("hidden", "lengths", "cell"), [(180, [4], "gru"), (301, [2, 0, 3], "reset before"), (170, [4], "peepholes")]
)
def test_threads_that_share_each_product(cpu, on_threads, kernel, hidden, lengths, cell):
    with forced(kernel):
        on_threads(3, check_layer, cpu, lengths, hidden, directions=1, cell=cell)


@pytest.mark.parametrize("cell", ["gru", "peepholes"])
def test_more_rows_than_are_summed_at_once(cpu, on_threads, cell):
    on_threads(2, check_layer, cpu, [100, 40, 0, 130] * 4, 40, np.float64, 1, cell=cell)


@pytest.mark.parametrize("cell", ["gru", "peepholes"])
@pytest.mark.parametrize(("lengths", "inputs"), [([30, 9], 203), ([20] * 45, 451)])
def test_all_rows_projected_at_once_with_the_columns_or_the_rows_shared_out(cpu, on_threads, cell, lengths, inputs):
    on_threads(2, check_layer, cpu, lengths, 41, cell=cell, inputs=inputs)


@pytest.mark.parametrize("sequences", [8, 21])
def test_weights_so_large_that_they_are_fetched_ahead(cpu, on_threads, sequences):
    on_threads(3, check_layer, cpu, [4] * sequences, 365, np.float64, 1, cell="lstm")


@pytest.mark.parametrize("hidden", [*range(8, 80, 8), 81, 130])
def test_every_cut_into_panels_for_one_sequence(cpu, hidden):
    check_layer(cpu, [33], hidden, directions=1)


@pytest.mark.parametrize(("threads", "directions"), [(2, 1), (3, 1), (3, 2), (4, 2)])
def test_like_lengths_that_are_all_dealt_out(cpu, on_threads, threads, directions):
    on_threads(threads, check_layer, cpu, [4, 3] * 50 + [4], 64, directions=directions, cell="lstm")


@pytest.mark.parametrize("cell", ["gru", "reset before", "peepholes"])
@pytest.mark.parametrize(("hidden", "lengths"), [(50, LENGTHS), (50, [9] * 70), (200, [40]), (300, [5, 3, 4] * 3)])
def test_results_do_not_depend_on_the_threads(on_threads, cell, hidden, lengths):
    variant = VARIANTS[cell]
    case = variant.case(lengths, hidden) | {"lengths": lengths}

    def both_passes():
        results = variant.forward(**case)
        return bits([*results, *variant.gradients(*results, **case)])

    alone, *others = (on_threads(count, both_passes) for count in (1, 2, 5))
    assert others == [alone, alone]


@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("hidden", [7, 150])
def test_in_a_model_results_do_not_depend_on_the_batch(on_threads, dtype, hidden, cell):
    cases = [VARIANTS[cell].case(LENGTHS, hidden, dtype, seed=seed) for seed in (0, 1)]
    model = getattr(cuseq, cell.upper())([[[case[name] for name in reference.WEIGHTS] for case in cases]])
    x = cuseq.Ragged.from_lengths(cases[0]["x"], LENGTHS)
    states, last = on_threads(3, model, x)
    for first, stop in ((0, 1), (5, 6), (8, 11), (20, 50)):
        own_states, own_last = on_threads(2, model, x[first:stop])
        assert bits([own_states, np.array(own_last)]) == bits([states[first:stop], np.array(last)[..., first:stop, :]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_activations_to_a_few_units_in_the_last_place(dtype):
    sizes = np.concatenate([np.geomspace(1e-30, 80, 2000), np.linspace(0, 20, 2000), [1e3, 1e30, np.inf]])
    inputs = np.concatenate([sizes, -sizes]).astype(dtype)
    zeros, huge, exact = np.zeros_like(inputs), np.full_like(inputs, 1e4), inputs.astype(np.longdouble)

    def one_step(update, candidate, h0):
        x = np.stack([zeros, update, candidate], axis=1)
        return cuseq.gru(x, None, np.zeros((3, 1), dtype), h0=h0[:, None], lengths=[1] * len(x))[0][:, 0]

    close = {"rtol": 4 * np.finfo(dtype).eps, "atol": np.finfo(dtype).tiny}
    with np.errstate(over="ignore"):
        assert_allclose(one_step(inputs, zeros, zeros + 1), (1 / (1 + np.exp(-exact))).astype(dtype), **close)
    assert_allclose(one_step(-huge, inputs, zeros), np.tanh(exact).astype(dtype), **close)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("gate", range(3))
def test_a_nan_passes_through_every_gate(activation, gate):
    x = np.zeros((1, 3), np.float32)
    x[0, gate] = np.nan
    assert np.isnan(cuseq.gru(x, None, np.ones((3, 1), np.float32), lengths=[1], activation=activation)[0]).all()


@pytest.mark.parametrize("gate", range(4))
def test_a_nan_passes_through_every_gate_of_an_lstm(gate):
    x = np.zeros((1, 4), np.float32)
    x[0, gate] = np.nan
    assert np.isnan(cuseq.lstm(x, None, np.ones((4, 1), np.float32), lengths=[1])[0]).all()


def test_an_input_of_no_features():
    case = reference.random_case([2, 3], 5, inputs=0)
    states, _ = cuseq.gru(**case, lengths=[2, 3])
    assert_allclose(states, reference.forward(case, [2, 3])[0], atol=1e-5)
    assert cuseq.gru_gradients(**case, lengths=[2, 3], d_states=states).w_ih.shape == (15, 0)


def test_arrays_that_are_not_aligned_or_are_read_only():
    def shifted(array):
        return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)

    case = reference.random_case(FEW, 20)
    found = cuseq.gru(**{name: shifted(array) for name, array in case.items()}, lengths=FEW)
    assert_array_equal(found[0], cuseq.gru(**case, lengths=FEW)[0])


@pytest.mark.parametrize("steps", [1, 200])
def test_a_module_sees_weights_that_change_without_a_trace(steps):
    torch.manual_seed(0)
    ours, theirs, x = cuseq.torch.GRU(3, 20), torch.nn.GRU(3, 20), torch.randn(steps, 3)
    ours(x)
    for parameter, new in zip(ours.parameters(), theirs.parameters(), strict=True):
        parameter.detach().numpy()[...] = new.detach().numpy()
    torch.testing.assert_close(ours(x), theirs(x))
