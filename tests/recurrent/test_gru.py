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
    return reference.random_case(lengths, HIDDEN) | changes


def torch_weights(module):
    weights = [[w.detach().numpy() for w in direction] for direction in module.all_weights]
    directions = 1 + module.bidirectional
    return [weights[n : n + directions] for n in range(0, len(weights), directions)]


@given(
    lengths=st.lists(st.integers(0, 6), max_size=9).filter(any),
    absent=st.sets(st.sampled_from(["w_ih", "b_ih", "b_hh", "h0"])),
    reverse=st.booleans(),
    reset_after=st.booleans(),
)
def test_any_batch_equals_one_sequence_at_a_time(device, monkeypatch, lengths, absent, reverse, reset_after):
    monkeypatch.setattr(on_numpy, "_CHUNK_ROWS", 4)  # so that chunks cut through steps
    arguments = reference.random_case(lengths, HIDDEN, inputs=3 * HIDDEN) | dict.fromkeys(absent)
    options = {"lengths": lengths, "reverse": reverse, "reset_after": reset_after}
    true_states, true_last = (true.astype(np.float32) for true in reference.forward(arguments, **options))
    given = device.put(arguments)
    states, last = device.get(cuseq.gru(**given, **options))
    assert_allclose(states, true_states, atol=1e-5, strict=True)
    assert_allclose(last, true_last, atol=1e-5, strict=True)

    d = {"d_states": true_states, "d_last": true_last}
    gradients = device.get(cuseq.gru_gradients(**given, **device.put(d), **options)._asdict())
    for name, true in reference.gradients(arguments, d_results=d.values(), **options).items():
        assert_allclose(gradients[name], true, atol=1e-5 * max(abs(true).max(), 1), err_msg=name)
    assert {name for name, gradient in gradients.items() if gradient is None} == absent - {"h0"}
    assert all(np.array_equal(device.get(given[name]), arguments[name]) for name in set(arguments) - absent)


def test_every_form_gets_its_own_back(device):
    arguments = case()
    x = Ragged.from_lengths(arguments.pop("x"), LENGTHS)
    arguments = device.put(arguments)
    flat, last = device.get(cuseq.gru(device.put(x.values), **arguments, lengths=LENGTHS))
    assert_array_equal(last[0], device.get(arguments["h0"])[0])

    nested = Ragged(device.put(x.values), cuseq.LoD([0, 1, 3], x.offsets))
    states, _ = device.get(cuseq.gru(nested, **arguments))
    assert states.lod is nested.lod
    assert_array_equal(states.values, flat)

    padded, lengths = device.put([x.to_padded(np.nan, width=4), np.array(LENGTHS, np.uint8)])
    states, _ = cuseq.gru(padded, **arguments, lengths=lengths)
    assert_array_equal(device.get(states), x.with_values(flat).to_padded(width=4))

    d_flat = cuseq.gru_gradients(device.put(x), **arguments, d_states=device.put(x.with_values(flat))).x
    d_padded = cuseq.gru_gradients(padded, **arguments, d_states=states, states=states, lengths=lengths).x
    assert_array_equal(device.get(d_padded), device.get(d_flat).to_padded(width=4))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_batches_without_rows(device, lengths, dtype):
    arguments = reference.random_case(lengths, HIDDEN, dtype)
    states, last = device.get(cuseq.gru(**device.put(arguments), lengths=lengths))
    assert_array_equal(states, np.empty((0, HIDDEN), dtype), strict=True)
    assert_array_equal(last, arguments["h0"], strict=True)
    gradients = device.get(cuseq.gru_gradients(**device.put(arguments | {"d_last": last}), lengths=lengths)._asdict())
    assert_array_equal(gradients.pop("h0"), last)
    for name, gradient in gradients.items():
        assert_array_equal(gradient, np.zeros_like(arguments[name]), strict=True)


@pytest.mark.parametrize("hidden", [HIDDEN, 32])
@pytest.mark.parametrize("layout", ["transposed", "spaced", "shifted"])
def test_strided_arguments_equal_contiguous_ones(device, hidden, layout):
    def strided(array):
        if layout == "transposed":
            return device.put(array.T.copy()).T
        if layout == "spaced":
            return device.put(np.repeat(array, 2, axis=-1))[..., ::2]
        return device.put(np.append(array.flat[0], array))[1:].reshape(array.shape)

    arguments = reference.random_case(LENGTHS, hidden)
    arguments |= {"d_states": np.ones((5, hidden), np.float32), "d_last": arguments["h0"]}
    expected = cuseq.gru_gradients(**arguments, lengths=LENGTHS)
    found = cuseq.gru_gradients(**{name: strided(array) for name, array in arguments.items()}, lengths=LENGTHS)
    for name, gradient in device.get(found._asdict()).items():
        assert_allclose(gradient, getattr(expected, name), atol=1e-5)


def test_a_stack_equals_pytorch_in_the_callers_order(device):
    torch.manual_seed(0)
    module, lengths = torch.nn.GRU(5, HIDDEN, num_layers=3, bidirectional=True), [3, 6, 1, 5]
    x, h0 = torch.randn(sum(lengths), 5), torch.randn(6, len(lengths), HIDDEN)
    with torch.no_grad():
        packed, true_last = module(rnn.pack_sequence(x.split(lengths), enforce_sorted=False), h0)
    model = pickle.loads(pickle.dumps(cuseq.GRU(torch_weights(module)))).to_device(device.name)
    states, last = device.get(model(*device.put([Ragged.from_lengths(x.numpy(), lengths), h0.numpy()])))
    assert_allclose(states.values, torch.cat(rnn.unpack_sequence(packed)), atol=1e-5)
    assert_allclose(last, true_last, atol=1e-5)


def test_a_model_keeps_its_options_and_its_own_weights(device):
    arguments, options = case(h0=None), {"reset_after": False, "activation": "relu", "reverse": True}
    weights = device.put([arguments[name] for name in reference.WEIGHTS])
    model = cuseq.GRU([[weights, [*weights[:2], None, None]]], **options)
    with device.current():
        weights[1].fill(0)
    model = copy.deepcopy(model.to_device("cpu")).to_device(device.name)
    states, _ = device.get(model(device.put(arguments["x"]), lengths=LENGTHS))
    assert_allclose(states[:, :HIDDEN], reference.forward(arguments, LENGTHS, **options)[0], atol=1e-5)
    second = arguments | {"b_ih": None, "b_hh": None}
    assert_allclose(
        states[:, HIDDEN:], reference.forward(second, LENGTHS, **options | {"reverse": False})[0], atol=1e-5
    )


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x": np.zeros((5, 4), "f")}, ValueError, r"x must have shape \(rows, 5\), not \(5, 4\)"),
        ({"x": np.zeros((6, 5), "f")}, ValueError, "x has 6 rows, but the lengths add up to 5"),
        ({"x": np.zeros((3, 2, 5), "f")}, ValueError, "sequence 1 has length 3, more than the padded width 2"),
        ({"x": np.zeros(5, "f")}, ValueError, r"x must have shape \(rows, features\)"),
        ({"x": np.zeros((5, 5))}, TypeError, "x is float64, but w_hh is float32"),
        ({"w_ih": None}, ValueError, r"x must have shape \(rows, 18\)"),
        ({"w_hh": np.zeros((6, 18), "f")}, ValueError, r"w_hh must have shape \(3H, H\), not \(6, 18\)"),
        ({"w_hh": np.zeros((18, 6), "i")}, TypeError, "w_hh must be float16, bfloat16, float32 or float64"),
        ({"b_hh": np.zeros(6, "f")}, ValueError, r"b_hh must have shape \(18"),
        ({"h0": np.zeros((2, 6), "f")}, ValueError, r"h0 must have shape \(3, 6\)"),
        ({"lengths": [3, -1, 3]}, ValueError, "sequence 1 has length -1"),
        ({"lengths": None}, TypeError, "needs lengths="),
        ({"activation": "gelu"}, ValueError, "activation must be .* not 'gelu'"),
    ],
)
def test_bad_arguments_are_named(device, changes, error, message):
    with pytest.raises(error, match=message):
        cuseq.gru(**device.put(case() | {"lengths": LENGTHS} | changes))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])  # each has its own kernel
def test_padded_input_makes_one_upload(emulated, dtype):
    x, w_ih, w_hh = emulated.put([np.ones(shape, dtype) for shape in ((3, 4, 2), (18, 2), (18, HIDDEN))])
    record = emulated.emulator.start_record()
    cuseq.gru_gradients(x, w_ih, w_hh, lengths=LENGTHS)
    assert (record.uploads, record.waits) == (1, 0)


def test_empty_lists_need_no_width(device):
    x, w_ih, w_hh, h0 = device.put((Ragged.from_list([[], []]), np.ones((6, 5)), np.ones((6, 2)), np.eye(2)))
    states, last = device.get(cuseq.gru(x, w_ih, w_hh, h0=h0))
    assert (states.values.shape, last.tolist()) == ((0, 2), [[1, 0], [0, 1]])
    assert cuseq.paddle.search_grnn(x, w_ih.reshape(3, 2, 5), w_hh.reshape(3, 2, 2)).values.shape == (0, 2)
    assert cuseq.paddle.dynamic_gru(x, w_hh.T).values.shape == (0, 2)


def test_past_the_limits_nothing_is_allocated():
    def huge(*shape):
        return np.broadcast_to(np.float32(0), shape)

    with pytest.raises(ValueError, match="32769 hidden units, but the limit is 32768"):
        cuseq.gru(huge(1, 3 * 32769), None, huge(3 * 32769, 32769), lengths=[1])
    with pytest.raises(ValueError, match="2147483648 rows, but the limit is 2147483647"):
        cuseq.gru(huge(2**31, 3), None, huge(3, 1), lengths=[2**31])
    with pytest.raises(ValueError, match="2147483648 rows, but the limit is 2147483647"):
        cuseq.gru(huge(2, 2**30 + 1, 3), None, huge(3, 1), lengths=[2**30] * 2)
    with pytest.raises(ValueError, match="2147483648 rows, but the limit is 2147483647"):
        cuseq.gru(huge(2, 2**30, 3), None, huge(3, 1))
    module, row = cuseq.torch.GRU(1, 1), torch.zeros(1, 1)
    packed = rnn.PackedSequence(row.expand(2**31, 1), torch.tensor([2**30] * 2))
    jagged = torch.nested.nested_tensor_from_jagged(row.expand(2**31, 1), torch.tensor([0, 2**31]))
    for too_many in (row.expand(2, 2**30, 1), row.expand(2**31, 1), packed, jagged):
        with pytest.raises(ValueError, match="input has 2147483648 rows, but the limit is 2147483647"):
            module(too_many)


def test_bad_models_are_named():
    weights = [case()[name] for name in reference.WEIGHTS]
    for wrong in ([], [weights], [[weights] * 3], [[weights], [weights] * 2], None):
        with pytest.raises(ValueError, match=r"weights\[layer\]\[direction\] must be"):
            cuseq.GRU(wrong)
    with pytest.raises(ValueError, match=r"w_ih of weights\[1\]\[0\] must have shape \(18, 6\)"):
        cuseq.GRU([[weights], [weights]])
    with pytest.raises(ValueError, match="None only in the first layer"):
        cuseq.GRU([[weights], [[None, *weights[1:]]]])


def test_nothing_is_copied_between_devices(gpu):
    with pytest.raises(ValueError, match=f"w_hh is on cpu, but x is on {gpu.name}"):
        cuseq.gru(**case(x=gpu.put(case()["x"])), lengths=LENGTHS)


def test_tf32_only_on_request(gpu):
    arguments = reference.random_case([40] * 16, 32, inputs=256)
    true, _ = reference.forward(arguments, [40] * 16)
    exact, fast = (gpu.get(cuseq.gru(**gpu.put(arguments), lengths=[40] * 16, tf32=t)[0]) for t in (False, True))
    assert abs(exact - true).max() < 1e-5
    assert (1e-5 if gpu.emulator else 0) <= abs(fast - true).max() < 1e-2


@pytest.mark.parametrize("card", [HOPPER._replace(processors=132), AMPERE._replace(processors=28)])
@pytest.mark.parametrize("hidden", [1, 100, 128, 200, 300, 512, 1024, 2048])
def test_a_layer_is_one_product_and_one_launch(emulated, card, hidden):
    emulator = emulated.emulator
    emulator.card, emulator.dry = card, True
    weights = np.zeros((3 * hidden, 4), "f"), np.zeros((3 * hidden, hidden), "f"), None, None
    model, compiled = cuseq.GRU([[emulated.put(weights)] * 2]), None
    for lengths in ([20], [3] * 5000, [0, 700, 2]):
        x = emulated.put(Ragged.from_lengths(np.zeros((sum(lengths), 4), "f"), lengths))
        record = emulator.start_record()
        model(x)
        assert record.launches in (["gemm", "rnn_solo"], ["gemm", "rnn_grid"])
        assert (record.uploads, record.waits) == (1, 0)
        compiled = compiled or set(emulator.compiled)
        assert emulator.compiled == compiled


def test_memory_follows_the_rows(device):
    lengths = [1] * 10_000 + [20_000] + [1] * 10_000
    arguments = device.put(reference.random_case(lengths, 64, inputs=64))
    if device.emulator:
        device.emulator.dry = True
    tracemalloc.start()
    try:
        cuseq.gru(**arguments, lengths=lengths)
        assert tracemalloc.get_traced_memory()[1] < 60e6  # the results are 15 MB and the projections 31
    finally:
        tracemalloc.stop()


def test_empty_lists_take_the_dtype_of_the_weights(device):
    x, w_ih, w_hh = Ragged.from_list([[]]).to_device(device.name), *device.put([np.ones((6, 2), "f")] * 2)
    states, last = cuseq.gru(x, w_ih, w_hh)
    scores, _ = cuseq.viterbi(x, w_hh[:2])
    found = states, last, scores, cuseq.crf_marginals(x, w_hh[:2]), cuseq.paddle.dynamic_gru(x, w_hh.T)
    assert [result.dtype for result in found] == [np.float32] * 5
