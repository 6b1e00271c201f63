"""The scores and the language models that decoding is timed on."""

import collections
import itertools
import re
import string
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import cuseq
from checkup.bundle import SHARED

# wav2vec 2.0's scores for clips of LibriSpeech (CC BY 4.0), and CMU Sphinx's trigram (BSD-2), pruned to 40,000 words.
EMISSIONS = SHARED / "data/librispeech/emissions.npz"
TRIGRAM = SHARED / "data/sphinx_trigram/small.arpa.gz"
LETTERS = ["", " ", *string.ascii_lowercase]


class Clips(NamedTuple):
    scores: cuseq.Ragged
    labels: list[str]
    transcripts: list[str]

    def word_errors(self, texts: Sequence[str]) -> float:
        return word_errors(texts, self.transcripts)


def word_errors(texts: Sequence[str], transcripts: Sequence[str]) -> float:
    """The percentage of words that are substituted, inserted or left out."""
    errors = 0
    for text, transcript in zip(texts, transcripts, strict=True):
        words = text.split()
        costs = list(range(len(words) + 1))
        for count, wanted in enumerate(transcript.split(), 1):
            before, costs = costs, [count]
            for at, word in enumerate(words):
                costs.append(min(before[at + 1] + 1, costs[at] + 1, before[at] + (word != wanted)))
        errors += costs[-1]
    return 100 * errors / sum(len(transcript.split()) for transcript in transcripts)


def librispeech(count: int | None = None) -> Clips:
    """Fifty clips as they are, and then the same in noise."""
    stored = np.load(EMISSIONS)
    scores = cuseq.Ragged(stored["log_probs"].astype(np.float32), stored["offsets"])
    return Clips(scores[:count], stored["labels"].tolist(), stored["transcripts"][:count].tolist())


def rare_words(clips: Clips, arpa: Path, count: int) -> list[str]:
    """The transcripts' words that a model lacks, and then others at random from the rarer half of those that it has."""
    unigrams = re.findall(r"(?m)^(\S+)\t([a-z']+)\t", arpa.read_text())
    known = [word for _, word in sorted(unigrams, key=lambda unigram: float(unigram[0]))]
    lacking = sorted(set(" ".join(clips.transcripts).split()) - set(known))
    others = np.random.default_rng(0).choice(known[: len(known) // 2], count - len(lacking), replace=False)
    return lacking + others.tolist()


def in_word_pieces(clips: Clips, size: int) -> Clips:
    """Made-up logits that spell the transcripts in word pieces, with about as many doubts a row as the real ones."""
    words = ["▁" + word for word in " ".join(librispeech().transcripts).split()]
    counts = collections.Counter(
        word[at : at + n] for word in words for n in range(2, 7) for at in range(len(word) - n + 1)
    )
    labels = ["<pad>", "▁", "'", *string.ascii_lowercase]
    labels += [piece for piece, _ in counts.most_common(size - len(labels))]
    longest_piece = re.compile("|".join(sorted(labels[1:], key=len, reverse=True)))
    generator = np.random.default_rng(0)

    def logits_of(transcript: str) -> np.ndarray:
        pieces = longest_piece.findall("▁" + transcript.replace(" ", "▁"))
        path = [label for piece in pieces for label in (labels.index(piece), *[0] * generator.integers(1, 5))]
        rows = np.arange(len(path))
        logits = generator.standard_normal((len(path), size), np.float32)
        for _ in range(2):
            logits[rows, generator.integers(size, size=len(path))] = generator.normal(11.5, 2.5, len(path))
        logits[rows, path] = 18
        return logits

    return Clips(cuseq.Ragged.from_list([logits_of(each) for each in clips.transcripts]), labels, clips.transcripts)


def write_trigram(path: Path, counts: Sequence[int], by_last_word: bool) -> str:
    """Write a made-up model, in which words follow Zipf's law. Returns a sentence that is one of its trigrams."""
    generator = np.random.default_rng(0)
    size, bigram_count, trigram_count = counts
    words = np.array(["<unk>", "<s>", "</s>", *itertools.islice(_made_up_words(), size - 3)], object)
    by_rank = 3 + generator.permutation(size - 3)

    def distinct(keys: np.ndarray, count: int) -> np.ndarray:
        return np.sort(generator.choice(np.unique(keys), count, replace=False))

    ranks = ((size - 3.0) ** generator.random((2, 4 * bigram_count))).astype(int) - 1
    bigrams = np.stack(np.divmod(distinct(by_rank[ranks[0]] * size + by_rank[ranks[1]], bigram_count), size))
    # A trigram is a bigram, and then one of the bigrams that follow on from that.
    heads = generator.integers(bigram_count, size=3 * trigram_count)
    firsts, stops = (bigrams[0].searchsorted(bigrams[1, heads], side) for side in ("left", "right"))
    has_tail = firsts < stops
    tails = generator.integers(firsts[has_tail], stops[has_tail])
    heads, lasts = np.divmod(distinct(heads[has_tail] * size + bigrams[1, tails], trigram_count), size)
    sections = np.arange(size)[None], bigrams, np.vstack([bigrams[:, heads], lasts])

    with path.open("w") as file:
        file.write("\\data\\\n" + "".join(f"ngram {order}={count}\n" for order, count in enumerate(counts, 1)))
        for order, ngrams in enumerate(sections, 1):
            file.write(f"\n\\{order}-grams:\n")
            texts = map(" ".join, zip(*words[ngrams[:, np.lexsort(ngrams)] if by_last_word else ngrams], strict=True))
            log10_probs, backoffs = generator.uniform(-4, 0, (2, ngrams.shape[1])).tolist()
            line = "{:.6f}\t{}\t{:.6f}\n" if order < len(counts) else "{:.6f}\t{}\n"
            file.writelines(map(line.format, log10_probs, texts, backoffs))
        file.write("\n\\end\\\n")
    return " ".join(words[sections[-1][:, 0]])


def _made_up_words() -> Iterator[str]:
    generator, seen = np.random.default_rng(1), set()
    while True:
        word = "".join(generator.choice(LETTERS[2:], generator.integers(2, 10)))
        if word not in seen:
            seen.add(word)
            yield word
