"""The *keys* by which what labels write is matched with a model's words, and with hotwords.

A key is UTF-8, with a space wherever a word ends. It may differ from the written text in three ways: it is in lower
case, punctuation is a space, and a character of a script that has no spaces is a word of its own. Hotwords are always
matched so. A model's words are matched so in each of those ways that the model itself follows.
"""

import functools
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from cuseq._decoding.alphabet import Alphabet, encoded, is_special
from cuseq._decoding.ngrams import Model

_FEW = 0.05  # of the unigrams' probability: so many words are strays, which do not show how the model writes
_WITHIN_WORDS = "'’-"
_UNSPACED_SCRIPTS = "CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR"


class WordKeys:
    """`labels` has each label's key. `lexicon` has the words that the labels can spell, by their keys."""

    def __init__(self, alphabet: Alphabet, words: Sequence[str], model: Model) -> None:
        log10_probs = model.tables[0].log10_probs
        likeliest_first = [at for at in np.argsort(-log10_probs, kind="stable").tolist() if not is_special(words[at])]
        self._words = [words[at] for at in likeliest_first]
        self._chances = 10.0 ** log10_probs[likeliest_first].astype(np.float64)
        self._characters = set("".join(self._words))

        has_cases = _has_both_cases(alphabet.texts) and self._uses(str.isupper) and self._uses(str.islower)
        fold = str if has_cases else _folded
        keys = [fold(text) for text in alphabet.texts]
        if not self._uses(_is_punctuation):
            keys = [_replaced(key, _is_punctuation, " ") for key in keys]
        if not self._uses(_is_unspaced, least_length=2):
            keys = [_replaced(key, _is_unspaced, " {} ") for key in keys]
        self.labels = [encoded(key if alphabet.is_spaced else f"{key} ") for key in keys]

        folded = [fold(word) for word in self._words]
        if alphabet.is_spaced:
            lacking = _lacking(folded, set("".join(keys)))
            is_spelled = [lacking.isdisjoint(word) for word in folded]
        else:
            is_spelled = list(map(set(" ".join(keys).split()).__contains__, folded))
        self._refuse_if_few(is_spelled, alphabet)
        self.lexicon: dict[bytes, int] = {}
        for at in np.flatnonzero(is_spelled).tolist():
            self.lexicon.setdefault(encoded(folded[at]), likeliest_first[at])  # of two cases, the likelier stays

    def _share(self, marks: Sequence[bool]) -> float:
        return float(self._chances[np.array(marks, bool)].sum() / (self._chances.sum() or 1))

    def _uses(self, is_kind: Callable[[str], bool], least_length: int = 1) -> bool:
        """Whether more than a few of the words have a character of this kind."""
        kind = set(filter(is_kind, self._characters))
        return (
            bool(kind)
            and self._share([len(word) >= least_length and not kind.isdisjoint(word) for word in self._words]) >= _FEW
        )

    def _refuse_if_few(self, is_spelled: Sequence[bool], alphabet: Alphabet) -> None:
        if self._share(is_spelled) < _FEW and sum(is_spelled) <= _FEW * len(self._words):
            advice = "are both for one language?" if alphabet.is_spaced else "no label breaks words, so each is a word"
            raise ValueError(
                f"the labels can spell only {sum(is_spelled):,} of the language model's {len(self._words):,} words, "
                f"of which the commonest are {', '.join(map(repr, self._words[:3])) or 'none'}; {advice}"
            )


class HotwordKeys:
    """`labels` has each label's key. If no label breaks words, then a hotword may begin and end at any character."""

    def __init__(self, alphabet: Alphabet) -> None:
        self._is_spaced = alphabet.is_spaced
        keys = [self._key(text) for text in alphabet.texts]
        self.labels = [encoded(key) for key in keys]
        self._characters = set("".join(keys)) | {" "}

    def of(self, hotwords: Sequence[str]) -> list[bytes]:
        """With a space at each end, so that only whole words match."""
        phrases = [self._key(hotword) for hotword in hotwords]
        if _lacking(phrases, self._characters):  # an accent may have been typed as a character of its own
            phrases = [self._spelled(hotword) for hotword in hotwords]
        words = dict.fromkeys(" ".join(phrase.split()) for phrase in phrases)
        return [encoded(f" {each} ") for each in words if each]

    def _key(self, text: str) -> str:
        if self._is_spaced and text.isascii() and text.isalnum():  # as most hotwords are, which saves a pass
            return text.lower()
        words = _replaced(_folded(text), _is_punctuation, " ")
        return _replaced(words, _is_unspaced if self._is_spaced else bool, " {} ")

    def _spelled(self, hotword: str) -> str:
        for text in (hotword, unicodedata.normalize("NFC", hotword)):
            if not (lacking := _lacking([" ".join(self._key(text).split())], self._characters)):
                return self._key(text)
        raise ValueError(f"the labels cannot spell the hotword {hotword!r}: none of them has {min(lacking)!r}")


def _folded(text: str) -> str:
    """`lower` would give a final sigma its own form, which a label cannot know to take, and İ a second character."""
    return text.replace("İ", "i").lower().replace("ς", "σ")


def _replaced(text: str, is_kind: Callable[[str], bool], pattern: str) -> str:
    return "".join(pattern.format(character) if is_kind(character) else character for character in text)


@functools.lru_cache(1 << 16)
def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P") and character not in _WITHIN_WORDS


@functools.lru_cache(1 << 16)
def _is_unspaced(character: str) -> bool:
    return unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


def _has_both_cases(texts: Iterable[str]) -> bool:
    """Whether some letter occurs both as a capital and in lower case."""
    characters = set("".join(texts))
    return any(each.lower() != each and each.lower() in characters for each in characters)


def _lacking(texts: Iterable[str], characters: set[str]) -> set[str]:
    """The characters of these texts that are not among the others, either whole or byte by byte."""
    others = set("".join(texts)) - characters
    return {each for each in others if not characters.issuperset(encoded(each).decode("ascii", "surrogateescape"))}
