import copy
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn.utils import rnn

import cuseq
from cuseq import Ragged
from cuseq._ops.rnn import reference as on_numpy
from tests.emulator import AMPERE, HOPPER
from tests.recurrent import reference

LENGTHS = [0, 3, 2]
HIDDEN = 6


def case(lengths=LENGTHS, **changes):
    return reference.random_lstm_case(lengths, HIDDEN) | changes


def weights_of(arguments):
    return [arguments[name] for name in reference.WEIGHTS]


@given(
    lengths=st.lists(st.integers(0, 6), max_size=9).filter(any),
    absent=st.sets(st.sampled_from(["w_ih", "b_ih", "b_hh", "h0", "c0", "peepholes"])),
    reverse=st.booleans(),
    activation=st.sampled_from(["tanh", "relu"]),
)
def test_any_batch_equals_one_sequence_at_a_time(device, monkeypatch, lengths, absent, reverse, activation):
    monkeypatch.setattr(on_numpy, "_CHUNK_ROWS", 4)  # so that chunks cut through steps
    arguments = reference.random_lstm_case(lengths, HIDDEN, inputs=4 * HIDDEN) | dict.fromkeys(absent)
    options = {"lengths": lengths, "reverse": reverse, "activation": activation}
    expected = [true.astype(np.float32) for true in reference.forward(arguments, **options)]
    given = device.put(arguments)
    states, last = device.get(cuseq.lstm(**given, **options))
    for found, true in zip([states, *last], expected, strict=True):
        assert_allclose(found, true, atol=1e-5, strict=True)

    d_states, *d_last = device.put(expected)
    gradients = device.get(cuseq.lstm_gradients(**given, d_states=d_states, d_last=d_last, **options)._asdict())
    for name, true in reference.gradients(arguments, d_results=expected, **options).items():
        assert_allclose(gradients[name], true, atol=1e-5 * max(abs(true).max(), 1), err_msg=name)
    assert {name for name, gradient in gradients.items() if gradient is None} == absent - {"h0", "c0"}
    assert all(np.array_equal(device.get(given[name]), arguments[name]) for name in set(arguments) - absent)


def test_results_and_gradients_equal_pytorchs_in_float64(device):
    torch.manual_seed(0)
    module, lengths = torch.nn.LSTM(5, HIDDEN, dtype=torch.float64), [3, 6, 1, 5]
    x, h0, c0 = (torch.randn(shape).double().requires_grad_() for shape in ((15, 5), (4, HIDDEN), (4, HIDDEN)))
    packed, (h, c) = module(rnn.pack_sequence(x.split(lengths), enforce_sorted=False), (h0[None], c0[None]))
    results, leaves = [torch.cat(rnn.unpack_sequence(packed)), h[0], c[0]], [x, *module.parameters(), h0, c0]
    upstream = [torch.randn_like(result) for result in results]
    true_gradients = torch.autograd.grad(results, leaves, upstream)

    *arguments, start_h, start_c = device.put([leaf.detach().numpy() for leaf in leaves])
    d_states, *d_last = device.put([d.numpy() for d in upstream])
    options = {"h0": start_h, "c0": start_c, "lengths": lengths}
    states, last = cuseq.lstm(*arguments, **options)
    gradients = cuseq.lstm_gradients(*arguments, d_states=d_states, d_last=d_last, **options)
    for found, true in zip([states, *last, *gradients[:-1]], [*results, *true_gradients], strict=True):
        assert_allclose(device.get(found), true.detach(), rtol=0, atol=1e-12)


def test_every_form_gets_its_own_back(device):
    arguments = case()
    x = Ragged.from_lengths(arguments.pop("x"), LENGTHS)
    arguments = device.put(arguments)
    flat, _ = device.get(cuseq.lstm(device.put(x.values), **arguments, lengths=LENGTHS))

    nested = Ragged(device.put(x.values), cuseq.LoD([0, 1, 3], x.offsets))
    states, _ = device.get(cuseq.lstm(nested, **arguments))
    assert states.lod is nested.lod
    assert_array_equal(states.values, flat)

    padded = device.put(x.to_padded(np.nan, width=4))
    states, _ = cuseq.lstm(padded, **arguments, lengths=LENGTHS)
    assert_array_equal(device.get(states), x.with_values(flat).to_padded(width=4))

    d_flat = cuseq.lstm_gradients(device.put(x), **arguments, d_states=device.put(x.with_values(flat))).x
    d_padded = cuseq.lstm_gradients(padded, **arguments, d_states=states, lengths=LENGTHS).x
    assert_array_equal(device.get(d_padded), device.get(d_flat).to_padded(width=4))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_batches_without_rows(device, lengths, dtype):
    arguments = reference.random_lstm_case(lengths, HIDDEN, dtype)
    states, last = device.get(cuseq.lstm(**device.put(arguments), lengths=lengths))
    assert_array_equal(states, np.empty((0, HIDDEN), dtype), strict=True)
    assert_array_equal(np.array(last), np.array([arguments["h0"], arguments["c0"]]), strict=True)
    gradients = device.get(cuseq.lstm_gradients(**device.put(arguments | {"d_last": last}), lengths=lengths)._asdict())
    assert_array_equal([gradients.pop("h0"), gradients.pop("c0")], last)
    for name, gradient in gradients.items():
        assert_array_equal(gradient, np.zeros_like(arguments[name]), strict=True)


def test_strided_arguments_equal_contiguous_ones(device):
    arguments = case(d_states=np.ones((5, HIDDEN), np.float32))
    spaced = {name: device.put(np.repeat(array, 2, axis=-1))[..., ::2] for name, array in arguments.items()}
    expected = cuseq.lstm_gradients(**arguments, d_last=(None, arguments["c0"]), lengths=LENGTHS)
    found = cuseq.lstm_gradients(**spaced, d_last=(None, spaced["c0"]), lengths=LENGTHS)
    for name, gradient in device.get(found._asdict()).items():
        assert_allclose(gradient, getattr(expected, name), atol=1e-5)


def test_a_stack_equals_pytorch_in_the_callers_order(device):
    torch.manual_seed(0)
    module, lengths = torch.nn.LSTM(5, HIDDEN, num_layers=3, bidirectional=True), [3, 6, 1, 5]
    x, initial = torch.randn(sum(lengths), 5), torch.randn(2, 6, len(lengths), HIDDEN)
    with torch.no_grad():
        packed, true_last = module(rnn.pack_sequence(x.split(lengths), enforce_sorted=False), tuple(initial))
    directions = [[w.detach().numpy() for w in direction] for direction in module.all_weights]
    model = cuseq.LSTM([directions[:2], directions[2:4], directions[4:]]).to_device(device.name)
    states, last = device.get(model(*device.put([Ragged.from_lengths(x.numpy(), lengths), tuple(initial.numpy())])))
    assert_allclose(states.values, torch.cat(rnn.unpack_sequence(packed)), atol=1e-5)
    assert_allclose(last, torch.stack(true_last), atol=1e-5)


def test_chunks_with_carried_states_equal_the_whole_sequences(device):
    first, second = case([9, 4, 7]), reference.random_lstm_case([], HIDDEN, inputs=HIDDEN, seed=1)
    peepholes = [[first["peepholes"]], [second["peepholes"]]]
    model = cuseq.LSTM([[weights_of(first)], [weights_of(second)]], peepholes=peepholes).to_device(device.name)
    x = device.put(Ragged.from_lengths(first["x"], [9, 4, 7]))
    whole, whole_last = device.get(model(x))
    carried, chunks = None, []
    for start in range(0, 9, 3):  # the last chunk of the second sequence is empty
        states, carried = model(x[:, start : start + 3], carried)
        chunks.append(device.get(states))
    assert_allclose(np.concatenate(chunks, axis=1).values, whole.values, atol=1e-6)
    assert_allclose(device.get(carried), whole_last, atol=1e-6)


def test_a_model_keeps_its_options_and_its_own_weights(device):
    one, other = case(h0=None, c0=None), case(h0=None, c0=None, peepholes=-case()["peepholes"], b_ih=None)
    weights, peepholes = device.put([[weights_of(one), weights_of(other)], [one["peepholes"], other["peepholes"]]])
    model = cuseq.LSTM([weights], peepholes=[peepholes], activation="relu", reverse=True)
    with device.current():
        for array in weights[0][1], peepholes[0], model.weights[0][1][1], model.peepholes[0][1]:
            array.fill(0)
    model = pickle.loads(pickle.dumps(copy.deepcopy(model).to_device("cpu"))).to_device(device.name)
    states, _ = device.get(model(device.put(one["x"]), lengths=LENGTHS))
    assert_allclose(states[:, :HIDDEN], reference.forward(one, LENGTHS, activation="relu", reverse=True)[0], atol=1e-5)
    assert_allclose(states[:, HIDDEN:], reference.forward(other, LENGTHS, activation="relu")[0], atol=1e-5)


@pytest.mark.parametrize("cell", ["GRU", "LSTM"])
def test_a_model_describes_itself(device, cell):
    gates = 3 if cell == "GRU" else 4
    layers = [[weights_of(reference.random_case([], HIDDEN, inputs=inputs, gates=gates))] * 2 for inputs in (5, 12)]
    model = getattr(cuseq, cell)(device.put(layers))
    described = model.hidden_size, model.num_layers, model.bidirectional, model.dtype, model.device
    assert described == (HIDDEN, 2, True, np.float32, device.name)
    np.testing.assert_equal(device.get(model.weights), layers)
    assert b"cuseq._" not in pickle.dumps(model.to_device("cpu"))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"w_ih": None}, ValueError, r"x must have shape \(rows, 24\)"),
        ({"w_hh": np.zeros((18, 6), "f")}, ValueError, r"w_hh must have shape \(4H, H\), not \(18, 6\)"),
        ({"b_hh": np.zeros(18, "f")}, ValueError, r"b_hh must have shape \(24"),
        ({"c0": np.zeros((2, 6), "f")}, ValueError, r"c0 must have shape \(3, 6\)"),
        ({"c0": np.zeros((3, 6))}, TypeError, "c0 is float64, but w_hh is float32"),
        ({"peepholes": np.zeros(18, "f")}, ValueError, r"peepholes must have shape \(3, 6\), not \(18,\)"),
        ({"activation": "gelu"}, ValueError, 'activation must be "tanh" or "relu"'),
        ({"d_last": np.zeros((2, 3, 6), "f")}, TypeError, r"d_last must be a pair \(d_h, d_c\), not ndarray"),
        ({"d_last": (None,) * 3}, ValueError, r"d_last must be a pair \(d_h, d_c\), not a tuple of 3"),
        ({"d_last": (None, np.zeros(6, "f"))}, ValueError, r"d_last\[1\] must have shape \(3, 6\)"),
    ],
)
def test_bad_arguments_are_named(device, changes, error, message):
    with pytest.raises(error, match=message):
        cuseq.lstm_gradients(**device.put(case() | changes), lengths=LENGTHS)


def test_bad_models_and_start_states_are_named():
    weights, peepholes = [[weights_of(case())] * 2], case()["peepholes"]
    for wrong in (peepholes, [peepholes], [[peepholes]], [[peepholes] * 2] * 2):
        with pytest.raises(ValueError, match=r"peepholes\[layer\]\[direction\] must be .* 1 layer.* 2 direction"):
            cuseq.LSTM(weights, peepholes=wrong)
    with pytest.raises(TypeError, match=r"peepholes\[0\]\[1\]"):
        cuseq.LSTM(weights, peepholes=[[peepholes, None]])
    with pytest.raises(TypeError, match=r"initial must be a pair \(h0, c0\), not ndarray"):
        cuseq.LSTM(weights)(case()["x"], np.zeros((2, 3, HIDDEN), "f"), lengths=LENGTHS)


@pytest.mark.parametrize("card", [HOPPER._replace(processors=132), AMPERE._replace(processors=28)])
@pytest.mark.parametrize("hidden", [1, 128, 300, 1024])
def test_a_layer_is_one_product_and_one_launch(emulated, card, hidden):
    emulator = emulated.emulator
    emulator.card, emulator.dry = card, True
    weights = np.zeros((4 * hidden, 4), "f"), np.zeros((4 * hidden, hidden), "f"), None, None
    model = cuseq.LSTM([[emulated.put(weights)] * 2])
    for lengths in ([20], [3] * 5000):
        x = emulated.put(Ragged.from_lengths(np.zeros((sum(lengths), 4), "f"), lengths))
        record = emulator.start_record()
        model(x)
        assert record.launches in (["gemm", "rnn_solo"], ["gemm", "rnn_grid"])
        assert (record.uploads, record.waits) == (1, 0)


def test_only_training_keeps_a_cell_state_for_each_row(host):
    lengths = [1] * 100 + [2000] + [200] * 90
    arguments = reference.random_lstm_case(lengths, 64, peepholes=False)
    state_bytes = sum(lengths) * 64 * 4

    def peak(function):
        tracemalloc.start()
        try:
            function(**arguments, lengths=lengths)
            return tracemalloc.get_traced_memory()[1] / state_bytes
        finally:
            tracemalloc.stop()

    assert peak(cuseq.lstm) < 1.6
    assert (
        2 < peak(cuseq.lstm_gradients) < 8.5
    )  # the states, their gradients, the cell states and four gates' gradients
