"""What a search adds to a text's acoustic score, and how much of its beam it keeps.

- A word that the model has adds `alpha * ln P(word | history) + beta`.
- For any other word, `ln P` is a fixed penalty and one for each letter, since `<unk>` means different things in
  different files, and is often absent. The history goes on with `<unk>`.
- An unfinished word is guessed at: as the likeliest unigram that starts so, or else as an unknown word.
- Each occurrence of a hotword adds its weight. Until then it is guessed at too, with a *share* of the weight: the
  square of the fraction of its key that is spelled, so that among many hotwords a first letter counts for little.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cuseq._decoding.alphabet import Alphabet, encoded
from cuseq._decoding.keys import HotwordKeys, WordKeys
from cuseq._decoding.ngrams import LN_10, Model

# Every so many rows, a search for the one best text keeps only the best of those that differ only in their past.
RECOMBINATION_PERIOD = 16
TAIL_BYTES = 8  # of text, which those must share. Texts that have parted more recently still gain on one another

_UNKNOWN_WORD, _UNKNOWN_LETTER = -16.0, -1.0


class Weights(NamedTuple):
    """What each thing adds to a score."""

    log10: float
    word: float
    unknown_word: float
    unknown_letter: float
    hotword: float
    share: float  # of a whole hotword. A negative one would prune the words that only begin alike

    @classmethod
    def of(cls, alpha: float, beta: float, hotword_weight: float) -> "Weights":
        unknown = alpha * _UNKNOWN_WORD, alpha * _UNKNOWN_LETTER
        return cls(alpha * LN_10, beta, *unknown, hotword_weight, max(hotword_weight, 0.0))


class Rules:
    def __init__(
        self, alphabet: Alphabet, words: Sequence[str], model: Model | None, weights: Weights, beam: int, margin: float
    ) -> None:
        self.alphabet, self.model, self.weights, self.beam, self.margin = alphabet, model, weights, beam, margin
        self.texts = [encoded(text) for text in alphabet.texts]
        self.hotword_keys = HotwordKeys(alphabet)
        keys = WordKeys(alphabet, words, model) if model else None
        self.word_keys = keys.labels if keys else [b""] * len(self.texts)  # of each label
        self.lexicon = keys.lexicon if keys else {}
