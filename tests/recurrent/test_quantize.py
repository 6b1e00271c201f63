"""A quantised model as an object, and on trained weights. `tests/cpu/test_quantized.py` checks its kernels."""

import copy
import logging
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import cuseq
from tests.cpu.compiler import CACHE
from tests.recurrent.layers import BFLOAT16, FEW, TOLERANCE
from tests.recurrent.models import RandomModel, flat
from tests.trust.operations import bits

PROMISED = 1e-3
X = np.random.default_rng(0).normal(size=(sum(FEW), 40)).astype(np.float32)


def results(model, x=X):
    return bits(flat(model(x, lengths=FEW)))


@pytest.fixture(params=["relu, reset before", "peepholes"])
def original(request):
    return RandomModel(request.param, 40, 36, layers=2, reverse=True).made()


def test_the_original_stays_as_it_was(cpu, original):
    before = results(original)
    fast = original.quantize()
    assert results(fast) != before
    assert results(original) == before
    assert type(fast) is type(original)
    assert repr(fast) == repr(original).replace(">", ", quantised>")
    assert bits(fast.weights[1][0]) == bits(original.weights[1][0])


@pytest.mark.parametrize(
    "copied",
    [
        copy.copy,
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: model.quantize(),
        lambda model: model.to_device("cpu"),
    ],
)
def test_a_copy_is_quantised_too(cpu, original, copied):
    fast = original.quantize()
    expected = results(fast)
    assert results(copied(fast)) == expected


def test_a_pickle_holds_the_weights_once(cpu, original):
    fast = original.quantize()
    results(fast)
    assert len(pickle.dumps(fast)) < len(pickle.dumps(original)) + 100


def test_without_compiled_kernels_it_computes_in_float32(numpy, original):
    assert results(original.quantize()) == results(original)


def test_on_a_gpu_it_computes_in_float32(gpu, original):
    moved, x = original.to_device(gpu.name), gpu.put(X)
    expected, _ = moved(x, lengths=FEW)
    for fast in (moved.quantize(), original.quantize().to_device(gpu.name)):
        assert_array_equal(gpu.get(fast(x, lengths=FEW)[0]), gpu.get(expected))
        assert results(fast.to_device("cpu")) == results(original.quantize())


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16, np.float64])
def test_it_keeps_its_dtype(cpu, dtype):
    model, x = RandomModel("lstm", 40, 36, dtype=dtype), X.astype(dtype)
    initial = model.initial(len(FEW))
    found = flat(model.made().quantize()(x, initial, lengths=FEW))
    for own, true in zip(found, model.true_results(x, FEW, initial), strict=True):
        assert own.dtype == dtype
        assert_allclose(own.astype(float), true, rtol=0, atol=max(TOLERANCE[dtype], PROMISED))


def test_the_log_names_the_kernel(cpu, original, caplog):
    with caplog.at_level(logging.DEBUG, "cuseq"):
        results(original.quantize())
        results(original)
    assert [record.kernel.removesuffix("_vnni") for record in caplog.records] == ["rnn_int16", "rnn_cpu"]


def test_empty_batches(cpu, original):
    states, _ = original.quantize()(X[:0], lengths=[0, 0])
    assert states.shape == (0, 36)


def test_it_packs_float32_weights_only_once_a_row_needs_them(cpu):
    original = RandomModel("lstm", 512, 512).made()
    size, x = sum(each.nbytes for each in original.weights[0][0]), np.ones((1, 2, 512), np.float32)
    tracemalloc.start()
    fast = original.quantize()
    fast(x / 2)
    with_integers, _ = tracemalloc.get_traced_memory()
    fast(x * 1000)
    with_packed_input_weights, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (with_integers / size, with_packed_input_weights / size) == pytest.approx((1.5, 2), abs=0.03)


@pytest.fixture(scope="module")
def speaker_encoder():
    """Resemblyzer's trained LSTM. The package's requirements are large, and only its weights are needed."""
    folder = CACHE.parent / "resemblyzer"
    path = folder / "resemblyzer" / "pretrained.pt"
    if not path.exists():
        command = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade", "--target", folder
        subprocess.run([*command, "resemblyzer==0.1.4"], check=True)
    state = torch.load(path, map_location="cpu")["model_state"]
    module = torch.nn.LSTM(40, 256, 3, batch_first=True)
    module.load_state_dict({name: state[f"lstm.{name}"] for name in module.state_dict()})
    return module


@pytest.mark.slow
@pytest.mark.parametrize("loudness", [0.01, 1, 10])
def test_resemblyzer_on_real_mel_powers(build, shared, speaker_encoder, loudness):
    """Its weights read faint bands beside ones that are a million times as strong."""
    frames = torch.from_numpy(np.load(shared / "data/librispeech/mel.npy"))
    windows = loudness * frames.unfold(0, 160, 77).mT.contiguous()
    with torch.no_grad():
        expected, _ = copy.deepcopy(speaker_encoder).double()(windows.double())
    states, _ = cuseq.LSTM.from_torch(speaker_encoder).quantize()(windows.numpy())
    assert_allclose(states, expected, rtol=0, atol=PROMISED)
