"""The recurrent layers of three trained models: quantised, beside themselves in float32, whose states are right."""

import importlib.metadata
from typing import Any

import torch

import cuseq
from benchmarks import published, tagger
from benchmarks.harness import LONG_TURNS, Bench, Contender
from cuseq.demo.__main__ import SAMPLE
from cuseq.demo._model import read_model
from cuseq.demo._tagger import Tagger, gru_weights

CPU_ONLY = True


def run(bench: Bench) -> None:
    for compare in (_compare_tagger, _compare_silero, _compare_resemblyzer):
        with bench.if_installed():
            compare(bench)


def _compare_tagger(bench: Bench) -> None:
    model = read_model()
    texts = SAMPLE.split() if bench.quick or not tagger.TREEBANK.exists() else tagger.treebank_sentences()
    x = cuseq.gather_rows(model.parameters["word_emb"], Tagger(model, "cpu").ids(texts))
    _compare(bench, "the demo's tagger", f"{len(x)} sentences", cuseq.GRU(gru_weights(model), reset_after=False), x)


def _compare_silero(bench: Bench) -> None:
    importlib.metadata.distribution("silero-vad")  # the example would exit if it were missing
    from examples import stream_speech

    detector = stream_speech.Detector(stream_speech.model_path())
    sounds = [stream_speech.babble(seconds) for seconds in range(2, 4 if bench.quick else 18)]
    x = detector.features(cuseq.Ragged.from_list([stream_speech.framed(sound) for sound in sounds]))
    _compare(bench, "Silero VAD", f"{len(x)} synthetic recordings", detector.lstm, x)


def _compare_resemblyzer(bench: Bench) -> None:
    """Only its weights are read, so `pip install --no-deps resemblyzer` is enough."""
    path = importlib.metadata.distribution("resemblyzer").locate_file("resemblyzer/pretrained.pt")
    if published.MEL_FRAMES.exists():
        model = cuseq.LSTM.from_torch(torch.load(str(path), map_location="cpu")["model_state"], prefix="lstm")
        x = published.mel_windows(bench).numpy()
        _compare(bench, "Resemblyzer", f"{len(x)} windows of real mel frames", model, x)


def _compare(bench: Bench, name: str, task: str, model: Any, x: Any) -> None:
    fast = model.quantize()
    bench.compare(
        "Quantised, trained models",
        {"model": name, "input": task},
        ours=Contender(lambda: fast(x)[0]),
        baselines={"cuseq float32": Contender(lambda: model(x)[0])},
        expected=model(x)[0],
        tolerance=1e-3,
        turns=LONG_TURNS,
        shows_errors=True,
    )
