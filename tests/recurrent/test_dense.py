"""An array of (sequences, steps, features) with no lengths, in which every sequence is full."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import cuseq
from tests.recurrent import reference
from tests.recurrent.layers import VARIANTS, assert_close


def twins(cell, device, **options):
    torch.manual_seed(0)
    module = getattr(torch.nn, cell)(3, 5, batch_first=True, **options).requires_grad_(False)
    return getattr(cuseq, cell).from_torch(module).to_device(device.name), module


@pytest.mark.parametrize("cell", ["GRU", "LSTM"])
@pytest.mark.parametrize("layers", [3, 2, 1])
def test_a_model_equals_pytorch(device, cell, layers):
    model, module = twins(cell, device, num_layers=layers, bidirectional=True)
    x = torch.randn(4, 2, 3).transpose(0, 1)
    _, start = module(x)
    states, last = device.get(model(device.put(x.numpy()), device.put(as_arrays(start))))
    expected, expected_last = module(x, start)
    assert_allclose(states, expected.numpy(), atol=1e-5, strict=True)
    assert_allclose(last, as_arrays(expected_last), atol=1e-5)


def as_arrays(state):
    return tuple(part.numpy() for part in state) if isinstance(state, tuple) else state.numpy()


@pytest.mark.parametrize("cell", ["GRU", "LSTM"])
def test_frame_by_frame_equals_the_whole(host, cell):
    model, module = twins(cell, host, num_layers=2)
    x, state, frames = torch.randn(2, 6, 3), None, []
    for step in range(6):
        frame, state = model(x.numpy()[:, step : step + 1], state)
        frames.append(frame)
    assert_allclose(np.concatenate(frames, axis=1), module(x)[0].numpy(), atol=1e-5)


@pytest.mark.parametrize(("sequences", "steps"), [(0, 4), (2, 0), (0, 0), (5000, 1)])
def test_empty_and_large_batches(host, sequences, steps):
    model, _ = twins("GRU", host, num_layers=2)
    h0 = np.ones((2, sequences, 5), np.float32)
    states, last = model(np.zeros((sequences, steps, 3), np.float32), h0)
    assert (states.shape, last.shape) == ((sequences, steps, 5), h0.shape)
    assert steps or np.array_equal(last, h0)


@pytest.mark.parametrize("cell", ["gru", "peepholes"])
def test_one_layer_and_its_gradients(device, cell):
    variant, lengths = VARIANTS[cell], [4, 4, 4]
    case = variant.case(lengths, 6)
    dense = device.put(case | {"x": case["x"].reshape(3, 4, -1)})
    results = variant.forward(**dense)
    true = reference.forward(case, lengths)
    assert_close(device.get(results[0]), true[0].reshape(3, 4, 6), np.float32)
    d_x = device.get(variant.gradients(*results, **dense).x)
    assert_close(d_x, reference.gradients(case, lengths, true)["x"].reshape(3, 4, -1), np.float32)


@pytest.mark.parametrize(
    ("shape", "error", "words"),
    [
        ((4, 3), TypeError, r"needs lengths=, or else the shape \(sequences, steps, features\), not \(4, 3\)"),
        ((1, 2, 4, 3), TypeError, "needs lengths="),
        ((2, 4, 7), ValueError, r"x must have shape \(sequences, steps, 3\)"),
    ],
)
def test_other_shapes_are_refused(host, shape, error, words):
    with pytest.raises(error, match=words):
        twins("LSTM", host)[0](np.zeros(shape, np.float32))
