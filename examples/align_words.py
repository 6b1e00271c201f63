"""Print when each word of an English transcript is spoken in a recording.

    pip install ".[torch]" anyascii soundfile soxr transformers
    python examples/align_words.py speech.wav transcript.txt

Each line has a word's start and end in seconds, the model's confidence in its letters, and the word. The first run
downloads facebook/wav2vec2-base-960h (380 MB). The model processes a long recording 20 seconds at a time, and the
whole transcript is then aligned at once. Reading the audio takes about 1.6 GB for each hour at 48 kHz.
"""

import argparse
import re
import sys
import unicodedata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr
import torch
import transformers
from anyascii import anyascii

import cuseq

MODEL = "facebook/wav2vec2-base-960h"
RATE = 16000
HOP, FRAME = 320, 400  # the samples from one of the model's rows to the next, and those that each row covers
WINDOW, CONTEXT = 1000, 100  # the rows kept from one run of the model, and the rows of context on each side
DELIMITER = "|"  # the model's label after a word
LONGEST_LETTER = 15  # in rows
SPOKEN_SIGNS = "%‰&+=@#°§×÷"
LEAST_CONFIDENCE = 0.4


class Word(NamedTuple):
    written: str
    spelled: str  # in the model's labels


def read_sound(path: Path) -> np.ndarray:
    """One channel, at the model's rate."""
    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            rate = sound.samplerate
            parts = sound.blocks(2**20, frames=sound.frames, dtype="float32", always_2d=True)
            blocks = [part.mean(axis=1) for part in parts]
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except soundfile.LibsndfileError as error:
        sys.exit(f"cannot read {path} as a WAV file: {error.error_string}")
    if sum(map(len, blocks)) * RATE < FRAME * rate:
        sys.exit(f"{path} holds less than {1000 * FRAME // RATE} ms of sound")
    samples = np.concatenate(blocks)
    if not np.isfinite(samples).all():
        sys.exit(f"{path} has samples that are NaN or infinite")
    if not np.ptp(samples):
        sys.exit(f"{path} is silent, or its channels cancel out")
    return soxr.resample(samples, rate, RATE)


def read_words(path: Path) -> list[Word]:
    """Case, accents and punctuation do not matter. Text that can be read aloud in several ways is an error."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        sys.exit(f"cannot read {path}: {error.strerror}")
    except UnicodeDecodeError:
        sys.exit(f"{path} is not UTF-8 text; save it as that")
    if "\0" in text:
        sys.exit(f"{path} is not UTF-8 text, but perhaps UTF-16; save it as UTF-8")
    words = []
    for number, line in enumerate(text.split("\n"), 1):
        for written in re.split(r"\s+|[–—]|--+", line):
            if any(map(has_no_spelling, written)):
                sys.exit(f'{path}, line {number}: write "{written}" in English letters, as it is spoken')
            # anyascii would give an emoji or a musical note its name.
            plain = anyascii("".join(sign for sign in written if unicodedata.category(sign) != "So"))
            if parts := re.findall(r"[A-Z]+(?:'[A-Z]+)*", plain.upper()):
                words.append(Word(written, DELIMITER.join(parts)))
    if not words:
        sys.exit(f"{path} holds no words")
    return words


def has_no_spelling(character: str) -> bool:
    category = unicodedata.category(character)
    if category in ("Ll", "Lo", "Lu"):
        return "LATIN" not in unicodedata.name(character, "")
    return category in ("Nd", "Nl", "No", "Sc") or character in SPOKEN_SIGNS


def load_model() -> tuple[Any, Any]:
    """The model, and the processor that has its vocabulary and scales its input."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return transformers.Wav2Vec2ForCTC.from_pretrained(MODEL), transformers.Wav2Vec2Processor.from_pretrained(MODEL)
    except OSError as error:
        sys.exit(f"cannot load {MODEL}: {error}")


@torch.inference_mode()
def run_model(model: Any, processor: Any, samples: np.ndarray) -> np.ndarray:
    """The log-probabilities of the labels at every row. Attention over a whole recording would take too much memory."""
    parts = []
    for first in range(0, (len(samples) - FRAME) // HOP + 1, WINDOW):
        lead = min(first, CONTEXT)
        heard = samples[(first - lead) * HOP : (first + WINDOW + CONTEXT) * HOP + FRAME]
        logits = model(**processor.feature_extractor(heard, sampling_rate=RATE, return_tensors="pt")).logits
        parts.append(logits[0, lead : lead + WINDOW].log_softmax(-1).numpy())
    return np.concatenate(parts)


def align(log_probs: np.ndarray, words: list[Word], tokenizer: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each word's start and end in seconds, and its confidence."""
    target = tokenizer.convert_tokens_to_ids(list("".join(word.spelled + DELIMITER for word in words)))
    rows, blank = cuseq.Ragged.from_list([log_probs]), tokenizer.pad_token_id
    scores, paths = cuseq.ctc_align(rows, [target], blank=blank)
    if scores[0] == -np.inf:
        sys.exit(f"the transcript's {len(words)} words do not fit in {len(log_probs) * HOP / RATE:.2f} s of sound")

    # There is a span for each label of the target, so the spans of a word follow from the spellings.
    spans = cuseq.ctc_spans(paths, blank=blank)
    starts = cuseq.Ragged.from_lengths(spans["start"].values, [len(word.spelled) + 1 for word in words])
    probabilities = starts.with_values(np.exp(log_probs[starts.values, target]))
    # The model marks a letter where its sound begins, so it is the delimiter that shows where a word ends.
    ends = np.minimum(starts[:, -1], starts[:, -2] + LONGEST_LETTER)
    return starts[:, 0] * HOP / RATE, ends * HOP / RATE, probabilities[:, :-1].mean(axis=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wav", type=Path, help="at any rate and depth, with any number of channels")
    parser.add_argument("transcript", type=Path, help="UTF-8 text, with numbers written out in words")
    parser.add_argument(
        "--least-confidence", type=float, default=LEAST_CONFIDENCE, help="refuse a lower mean (default: %(default)s)"
    )
    options = parser.parse_args()
    samples, words = read_sound(options.wav), read_words(options.transcript)

    model, processor = load_model()
    starts, ends, confidences = align(run_model(model, processor, samples), words, processor.tokenizer)
    if confidences.mean() < options.least_confidence:
        sys.exit(
            f"the mean confidence is only {confidences.mean():.2f}: is this the recording's transcript? "
            "If it is, lower --least-confidence"
        )
    for start, end, confidence, word in zip(starts, ends, confidences, words, strict=True):
        print(f"{start:.2f}\t{end:.2f}\t{confidence:.2f}\t{word.written}")


if __name__ == "__main__":
    main()
