"""What a search adds to a text's acoustic score, and how much of its beam it keeps.

Texts are matched by *keys*: UTF-8, in lower case where case does not count, and with a space after each word.

- A word that the model has adds `alpha * ln P(word | history) + beta`.
- For any other word, `ln P` is a fixed penalty and one for each letter, since `<unk>` means different things in
  different files, and is often absent. The history goes on with `<unk>`.
- An unfinished word is guessed at: as the likeliest unigram that starts so, or else as an unknown word.
- Each occurrence of a hotword adds its weight. Until then it is guessed at too, with a *share* of the weight: the
  square of the fraction of its key that is spelled, so that among many hotwords a first letter counts for little.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from cuseq._decoding.alphabet import Alphabet, encoded
from cuseq._decoding.ngrams import END, LN_10, START, UNKNOWN, Model

# Every so many rows, a search for the one best text keeps only the best of those that differ only in their past.
RECOMBINATION_PERIOD = 16
TAIL_BYTES = 8  # of text, which those must share. Texts that have parted more recently still gain on one another

_UNKNOWN_WORD, _UNKNOWN_LETTER = -16.0, -1.0
_LEAST_SPELLED = 0.05  # of the unigrams' probability


class Weights(NamedTuple):
    """What each thing adds to a score."""

    log10: float
    word: float
    unknown_word: float
    unknown_letter: float
    hotword: float

    @classmethod
    def of(cls, alpha: float, beta: float, hotword_weight: float) -> "Weights":
        return cls(alpha * LN_10, beta, alpha * _UNKNOWN_WORD, alpha * _UNKNOWN_LETTER, hotword_weight)


class Rules:
    def __init__(
        self, alphabet: Alphabet, words: Sequence[str], model: Model | None, weights: Weights, beam: int, margin: float
    ) -> None:
        self.alphabet, self.model, self.weights, self.beam, self.margin = alphabet, model, weights, beam, margin
        plain_words = [word for word in words if word not in (START, END, UNKNOWN)]
        self._ignores_case = not _has_both_cases(alphabet.texts) or bool(model and not _has_both_cases(plain_words))
        folded = [self._folded(text) for text in alphabet.texts]
        self._characters = set("".join(folded))
        self.texts = [encoded(text) for text in alphabet.texts]
        self.keys = [encoded(text if alphabet.is_spaced else f"{text} ") for text in folded]
        self.lexicon = self._lexicon(words, model) if model else {}

    def hotword_keys(self, hotwords: Sequence[str]) -> list[bytes]:
        """If labels write spaces, these have one at each end, so that only whole words match. Else they have none."""
        gap = " " if self.alphabet.is_spaced else ""
        phrases = [gap.join(self._folded(hotword).split()) for hotword in hotwords]
        if lacking := self._lacking(phrases):
            at = next(at for at, phrase in enumerate(phrases) if not lacking.isdisjoint(phrase))
            character = min(lacking.intersection(phrases[at]))
            raise ValueError(f"the labels cannot spell the hotword {hotwords[at]!r}: none of them has {character!r}")
        return [encoded(f"{gap}{phrase}{gap}") for phrase in dict.fromkeys(phrases) if phrase]

    def _lexicon(self, words: Sequence[str], model: Model) -> dict[bytes, int]:
        """The words that the labels can spell, by their keys. Of those that differ only in case, the likeliest."""
        log10_probs = model.tables[0].log10_probs
        folded = [self._folded(word) for word in words]
        lacking, markers = self._lacking(folded), (model.start, model.end, model.unknown)
        by_rising_probability = np.argsort(-log10_probs, kind="stable")[::-1].tolist()
        plain = [at for at in by_rising_probability if at not in markers]
        spelled = [at for at in plain if lacking.isdisjoint(folded[at])]

        probabilities = 10.0 ** log10_probs.astype(np.float64)
        if not spelled or probabilities[spelled].sum() < _LEAST_SPELLED * probabilities[plain].sum():
            examples = ", ".join(repr(words[at]) for at in plain[:-4:-1])
            raise ValueError(
                f"the labels can spell only {len(spelled):,} of the language model's {len(plain):,} words, "
                f"of which the commonest are {examples or 'none'}; are both for the same language?"
            )
        return {encoded(folded[at]): at for at in spelled}

    def _folded(self, text: str) -> str:
        # `lower` gives a final sigma its own form, which a label cannot know to take.
        return text.lower().replace("ς", "σ") if self._ignores_case else text

    def _lacking(self, texts: Iterable[str]) -> set[str]:
        """The characters of these texts that the labels have neither whole nor byte by byte."""
        others = set("".join(texts)) - self._characters
        return {
            each for each in others if not self._characters.issuperset(encoded(each).decode("ascii", "surrogateescape"))
        }


def _has_both_cases(texts: Iterable[str]) -> bool:
    """Whether some letter occurs both as a capital and in lower case."""
    characters = set("".join(texts))
    return any(each.lower() != each and each.lower() in characters for each in characters)
