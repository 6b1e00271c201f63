"""Print the words of an English recording, with their times.

    pip install ".[torch]" anyascii soundfile soxr transformers
    python examples/transcribe.py speech.wav
    python examples/transcribe.py speech.wav --lm model.arpa --hotwords Marek "San Jose"

Each line has a word's start and end in seconds, the model's confidence in its letters, and the word. The first run
downloads facebook/wav2vec2-base-960h (380 MB), which align_words.py runs 20 seconds at a time.
"""

import argparse
import sys
from pathlib import Path

from align_words import HOP, RATE, load_model, read_sound, run_model

import cuseq


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wav", type=Path, help="at any rate and depth, with any number of channels")
    parser.add_argument("--lm", type=Path, metavar="ARPA", help="a language model of words, plain or gzipped")
    parser.add_argument("--hotwords", nargs="+", action="extend", default=[], help="words, or phrases in quotes")
    options = parser.parse_args()
    samples = read_sound(options.wav)

    try:
        lm = cuseq.NgramModel.from_arpa(options.lm) if options.lm else None
        model, processor = load_model()
        decoder = cuseq.CTCDecoder(processor.tokenizer.get_vocab(), lm)
        decoder.stream(options.hotwords)  # this checks the hotwords before the slow part
    except OSError as error:
        sys.exit(f"cannot read {options.lm}: {error.strerror}")
    except ValueError as error:
        sys.exit(str(error))

    words = decoder.words(run_model(model, processor, samples)[None], hotwords=options.hotwords)
    columns = (words[field][0] for field in ("start", "stop", "probability", "label"))
    for start, stop, probability, word in zip(*columns, strict=True):
        print(f"{start * HOP / RATE:.2f}\t{stop * HOP / RATE:.2f}\t{probability:.2f}\t{word}")


if __name__ == "__main__":
    main()
