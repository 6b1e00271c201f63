"""Published models from their own packages, each timed whole: converted, beside the original, whose outputs are right.

`make bench-published` installs the packages. Resemblyzer's has its trained weights. The other two models' come from
Hugging Face; where that fails, the model is built at its published size with random weights, and its cases say so.
"""

import copy
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import cuseq.torch
from benchmarks.harness import LONG_TURNS, Bench, Contender, Goal, largest_error, one_line
from checkup.bundle import SHARED

CPU_ONLY = True
_JOB, _ORIGINAL = "Published models", "the original"
GOALS = [
    Goal(f"{model}, whole", _JOB, (_ORIGINAL,), 1, device="cpu", where={"model": (model,)}, worst=1)
    for model in ("Resemblyzer", "Encodec", "flair")
]
_TOLERANCE = 1e-4
_CODES_THAT_MAY_DIFFER = 0.005  # rounding may tip a frame that lies halfway between two codes
# Mel powers of a clip of LibriSpeech (CC BY 4.0), which are timed too where they are at hand.
MEL_FRAMES = SHARED / "data/librispeech/mel.npy"
_SENTENCES = [
    "The ferry left Oslo an hour late because of fog.",
    "Nobody on board seemed to mind.",
    "Maria Santos, who had taught chemistry in Lisbon for thirty years, was reading a novel by the window.",
    "Her brother slept.",
    "When the engines finally started, a few children ran up the stairs to watch the harbour slide away.",
    "Coffee cost four euros, and the queue reached the door.",
    "Would they still catch the morning train from Copenhagen to Hamburg?",
    "The captain said that he could make up most of the time overnight if the wind stayed in the north.",
]


def run(bench: Bench) -> None:
    for compare in (compare_resemblyzer, compare_encodec, compare_flair):
        with bench.if_installed(), torch.no_grad():
            compare(bench)


def compare_resemblyzer(bench: Bench) -> None:
    from resemblyzer import VoiceEncoder

    model, seconds = VoiceEncoder("cpu", verbose=False), 2 if bench.quick else 10
    wave, labels = _voice(bench, seconds, 16_000), {"model": "Resemblyzer", "weights": "trained"}
    _compare(bench, labels, f"embed {seconds} s of synthetic sound", model, lambda model: model.embed_utterance(wave))
    if MEL_FRAMES.exists():
        windows = mel_windows(bench)
        _compare(bench, labels, f"embed {len(windows)} windows of real mel frames", model, lambda model: model(windows))


def mel_windows(bench: Bench) -> torch.Tensor:
    """As Resemblyzer's `embed_utterance` cuts them."""
    return bench.tensor(np.load(MEL_FRAMES)).unfold(0, 160, 77).mT.contiguous()


def compare_encodec(bench: Bench) -> None:
    from transformers import EncodecConfig, EncodecModel

    seconds = 1 if bench.quick else 4
    wave = bench.tensor(_voice(bench, seconds, 24_000))[None, None]

    def untrained() -> torch.nn.Module:
        # The default configuration is the published one.
        model = EncodecModel(EncodecConfig(num_filters=2) if bench.quick else EncodecConfig())
        _fill_codebooks(model, wave)
        return model

    model, weights = _trained_or(bench, lambda: EncodecModel.from_pretrained("facebook/encodec_24khz"), untrained)
    labels = {"model": "Encodec", "weights": weights}

    def encode(model: Any) -> torch.Tensor:
        return model.encode(wave, bandwidth=6.0).audio_codes

    def decode(model: Any) -> torch.Tensor:
        return model.decode(codes, [None]).audio_values

    codes = encode(model)
    _compare(bench, labels, f"encode {seconds} s", model, encode, _CODES_THAT_MAY_DIFFER, _share_that_differs)
    _compare(bench, labels, f"decode {seconds} s", model, decode)


def compare_flair(bench: Bench) -> None:
    import flair
    from flair.data import Sentence
    from flair.models import SequenceTagger

    flair.device = torch.device("cpu")
    flair.logger.setLevel("WARNING")  # it logs to standard output, where the report goes
    model, weights = _trained_or(bench, lambda: SequenceTagger.load("flair/upos-english-fast"), _untrained_tagger)

    def tag(model: Any, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        sentences = [Sentence(text) for text in texts]
        model.predict(sentences)
        tags = [token.get_label(model.label_type) for sentence in sentences for token in sentence]
        numbers = model.label_dictionary.get_idx_for_items([tag.value for tag in tags])
        return np.array(numbers), np.array([tag.score for tag in tags])

    labels = {"model": "flair", "weights": weights}
    _compare(bench, labels, "tag one sentence", model, lambda model: tag(model, _SENTENCES[:1]))
    if not bench.quick:
        batch = _SENTENCES * 4  # as many as `predict` takes at once
        _compare(bench, labels, f"tag {len(batch)} sentences", model, lambda model: tag(model, batch))


def _compare(
    bench: Bench,
    labels: dict[str, str],
    task: str,
    model: torch.nn.Module,
    call: Callable[[Any], Any],
    tolerance: float = _TOLERANCE,
    distance: Callable[[Any, Any], float] = largest_error,
) -> None:
    def ours() -> Contender:
        converted = cuseq.torch.convert(copy.deepcopy(model))
        if any(type(module) is torch.nn.LSTM for module in converted.modules()):
            raise RuntimeError("an LSTM was left unconverted")
        return Contender(lambda: call(converted))

    bench.compare(
        _JOB,
        labels | {"task": task},
        ours=ours,
        baselines={_ORIGINAL: Contender(lambda: call(model))},
        expected=call(model),
        tolerance=tolerance,
        distance=distance,
        turns=LONG_TURNS,
    )


def _trained_or(bench: Bench, download: Callable[[], Any], untrained: Callable[[], Any]) -> tuple[Any, str]:
    """The model, and a word for its weights. A quick run downloads nothing."""
    if not bench.quick:
        try:
            return download().eval(), "trained"
        except OSError as failure:
            print(f"using random weights, after {one_line(failure)}", file=sys.stderr)
    torch.manual_seed(0)
    return untrained().eval(), "random"


def _untrained_tagger() -> torch.nn.Module:
    """Two character models of flair's "fast" size, under a BiLSTM and a CRF."""
    from flair.data import Dictionary
    from flair.embeddings import FlairEmbeddings, StackedEmbeddings
    from flair.models import LanguageModel, SequenceTagger

    characters, tags = Dictionary(), Dictionary(add_unk=False)
    for code in range(256):
        characters.add_item(chr(code))
    for number in range(17):  # as many as the universal parts of speech
        tags.add_item(f"T{number}")
    readers = [LanguageModel(characters, forward, hidden_size=1024, nlayers=1) for forward in (True, False)]
    embeddings = StackedEmbeddings([FlairEmbeddings(reader) for reader in readers])
    return SequenceTagger(embeddings, tags, "upos", hidden_size=256)


def _fill_codebooks(model: Any, wave: torch.Tensor) -> None:
    """An untrained Encodec's are all zero, so it would give one code whatever its LSTM did."""
    frames = model.encoder(wave)[0].T
    model.encoder.layers[-1].conv.bias -= frames.mean(0)  # or the distances to the codes would be lost in rounding
    for layer in model.quantizer.layers:
        layer.codebook.embed.normal_().mul_(frames.std(0))


def _voice(bench: Bench, seconds: int, rate: int) -> np.ndarray:
    """A buzz that wavers in pitch and loudness, with a little noise."""
    time = np.arange(seconds * rate) / rate
    phase = np.cumsum(140 + 40 * np.sin(5 * time)) / rate
    buzz = (phase % 1 - 0.5) * np.sin(9 * time) ** 2
    return (0.3 * buzz + 0.003 * bench.random(len(time))).astype(np.float32)


def _share_that_differs(codes: np.ndarray, expected: np.ndarray) -> float:
    return float(np.mean(codes != expected))
