"""`examples/stream_speech.py`: a trained LSTM in chunks, against one call and against onnxruntime."""

import importlib.util
import itertools
import re
import subprocess
import sys
import wave

import numpy as np
import pytest
import torch

import cuseq
from examples import stream_speech
from tests.importers.common import assert_close, drawn
from tests.pytorch.common import needs_torchscript


@pytest.fixture(scope="module")
def detector():
    if not importlib.util.find_spec("silero_vad"):
        pytest.skip("silero-vad is not installed, as on a machine that has only the GPU bundle")
    return stream_speech.Detector(stream_speech.model_path())


def babbled(*seconds):
    return cuseq.Ragged.from_list([stream_speech.framed(stream_speech.babble(each)) for each in seconds])


def write_wav(path, samples, rate=16000):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes((samples * 2**15).astype(np.int16).tobytes())
    return path


@pytest.mark.slow
@pytest.mark.parametrize("chunk", [1, 7, 1000])
def test_chunks_equal_onnxruntime(host, detector, chunk):
    frames = babbled(3, 7, 1)
    probabilities, (h, c) = stream_speech.stream(detector, frames, chunk)
    assert probabilities.values.min() < 0.01
    assert probabilities.values.max() > 0.9
    for n, recording in enumerate(frames):
        assert_close([probabilities[n], h[:, n, None], c[:, n, None]], detector.by_onnxruntime(recording))


@pytest.mark.slow
def test_uneven_chunks_equal_one_call(device, detector):
    features = detector.features(babbled(2, 3)[:, 28:40])  # the voice starts in these frames
    model, parts, carried = detector.lstm.to_device(device.name), [], None
    for starts, stops in itertools.pairwise([(0, 0), (0, 1), (0, 6), (5, 6), (12, 12)]):
        arrived = cuseq.Ragged.from_list([features[n][starts[n] : stops[n]] for n in range(2)])
        states, carried = model(device.put(arrived), carried)
        parts.append(device.get(states))
    whole, last = detector.lstm(features)
    assert_close([np.concatenate(parts, axis=1).values, device.get(carried)], [whole.values, last])


@pytest.mark.slow
def test_quantised_it_stays_close_to_onnxruntime(build, detector):
    frames = babbled(3, 30)
    states, (h, _) = detector.lstm.quantize()(detector.features(frames))
    assert abs(states.values - detector.lstm(detector.features(frames))[0].values).max() < 1e-3
    for n, recording in enumerate(frames):
        probabilities, true_h, _ = detector.by_onnxruntime(recording)
        assert detector.probabilities(states)[n] == pytest.approx(probabilities, abs=1e-3)
        assert h[:, n, None] == pytest.approx(true_h, abs=1e-3)


@pytest.mark.slow
def test_the_command_finds_the_speech(tmp_path):
    path = write_wav(tmp_path / "voice.wav", stream_speech.babble(3))
    command = [sys.executable, stream_speech.__file__, path]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=120, check=True).stdout
    (span,) = re.findall(r"([\d.]+)-([\d.]+) s", printed)
    assert np.array(span, float) == pytest.approx([1, 2], abs=0.1)
    from_one_call, from_onnxruntime = map(float, re.findall(r"difference from .*: (\S+)", printed))
    assert max(from_one_call, from_onnxruntime) < 1e-5


def test_files_that_the_model_cannot_take(tmp_path):
    (tmp_path / "empty.wav").touch()
    refused = {
        tmp_path / "absent.wav": "cannot read",
        tmp_path / "empty.wav": "it is cut short",
        write_wav(tmp_path / "fast.wav", np.zeros(9), rate=48000): "must have a rate of 16000",
        write_wav(tmp_path / "silent.wav", np.zeros(0)): "holds no sound",
    }
    for path, message in refused.items():
        with pytest.raises(SystemExit, match=message):
            stream_speech.read_wav(path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@needs_torchscript
def test_the_cell_of_the_models_torchscript_file(detector):
    scripted = torch.jit.load(stream_speech.model_path().with_name("silero_vad.jit"))
    x = drawn(2, 1, 128)
    _, last = cuseq.LSTM.from_torch(scripted, prefix="_model.decoder.rnn")(x)
    expected = scripted._model.decoder.rnn(torch.from_numpy(x[:, 0]))
    assert_close(last, [state.detach().numpy()[None] for state in expected])
