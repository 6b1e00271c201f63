"""What each label of a CTC model writes.

A label's *text* has a space wherever it breaks words. A lone byte of UTF-8 is held as Python's `surrogateescape` does.
"""

import functools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from cuseq._layout.integers import whole_number

_BLANKS = "<pad>", "[pad]", "<blank>", "<blk>", ""
_SEPARATORS = "|", "<space>"
_SPECIAL = re.compile(r"<[^<>]*\w[^<>]*>|\[[^][]*\w[^][]*\]|⁇")
_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_WHITESPACE = re.compile(r"[▁\s]+")


class Alphabet(NamedTuple):
    labels: tuple[str, ...]
    blank: int
    texts: tuple[str, ...]
    is_spaced: bool  # if not, each label is a word


def read_alphabet(given: Any, blank: Any) -> Alphabet:
    labels = _listed(given)
    blank = _find_blank(labels, blank)
    spell = _spelling_of(labels)
    texts = tuple("" if at == blank else _text_of(label, spell) for at, label in enumerate(labels))
    return Alphabet(labels, blank, texts, any(" " in text for text in texts))


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def is_special(name: str) -> bool:
    """Whether a label or a word is a marker, such as `<s>` or `[noise]`."""
    return name.startswith(("<", "[", "⁇")) and bool(_SPECIAL.fullmatch(name))


def strings(name: str, given: Any) -> tuple[str, ...]:
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise TypeError(f"{name} must be a list of strings, not {type(given).__name__}")
    entries = tuple(given)
    if not all(issubclass(kind, str) for kind in set(map(type, entries))):
        at = next(at for at, entry in enumerate(entries) if not isinstance(entry, str))
        raise TypeError(f"{name} must hold strings, but entry {at} is of type {type(entries[at]).__name__}")
    return entries


def _listed(given: Any) -> tuple[str, ...]:
    if isinstance(given, set | frozenset):
        raise TypeError("labels must be in the order of the columns, so a set will not do")
    labels = tuple(map(str, strings("labels", given)))
    if not isinstance(given, Mapping):
        return labels
    by_column = {whole_number(f"the id of the label {label!r}", given[label]): label for label in labels}
    for column in range(len(labels)):
        if column not in by_column:
            raise ValueError(f"the ids of {len(labels)} labels must be 0 to {len(labels) - 1}, but none is {column}")
    return tuple(by_column[column] for column in range(len(labels)))


def _find_blank(labels: Sequence[str], blank: Any) -> int:
    if blank is None or isinstance(blank, str):
        found = [
            at for at, label in enumerate(labels) if (label == blank if blank is not None else label.lower() in _BLANKS)
        ]
        if len(found) == 1:
            return found[0]
        if found:
            candidates = " and ".join(f"{labels[at]!r} at {at}" for at in found[:3])
            raise ValueError(f"several labels could be the blank, such as {candidates}; give its index as blank=")
        sought = "<pad>, [PAD], <blank>, <blk> or the empty string" if blank is None else repr(blank)
        raise ValueError(f'no label is {sought}; give the blank\'s index as blank=, or add "" to the labels for it')
    blank = whole_number("blank", blank)
    if blank >= len(labels):
        advice = '; for a blank in one more column, add "" to the labels' * (blank == len(labels))
        raise ValueError(f"blank must be below {len(labels)}, the number of labels, but is {blank}{advice}")
    return blank


def _text_of(label: str, spell: Callable[[str], str]) -> str:
    if label in _SEPARATORS:
        return " "
    if byte := _BYTE.fullmatch(label):
        return _WHITESPACE.sub(" ", bytes.fromhex(byte[1]).decode(errors="surrogateescape"))
    return "" if not label or is_special(label) else _WHITESPACE.sub(" ", spell(label))


def _spelling_of(labels: Sequence[str]) -> Callable[[str], str]:
    """The convention whose mark most pieces have. A vocabulary may hold another convention's mark as plain text."""
    conventions = {r"▁.": _sentence_piece, r"##.": _word_piece, r"Ġ.": _byte_level, r".+</w>$": _word_end}
    counts = {mark: sum(bool(re.match(mark, label)) for label in labels) for mark in conventions}
    return conventions[max(counts, key=counts.__getitem__)] if any(counts.values()) else _sentence_piece


def _sentence_piece(label: str) -> str:
    """This serves for characters too. `_text_of` makes a space of its mark."""
    return label


def _word_piece(label: str) -> str:
    return label[2:] if label.startswith("##") and label != "##" else f" {label}"


def _word_end(label: str) -> str:
    return label.replace("</w>", " ")


def _byte_level(label: str) -> str:
    """GPT-2's convention, in which each character stands for one byte."""
    return label.translate(_stand_ins()).encode("latin-1", "replace").decode(errors="surrogateescape")


@functools.cache
def _stand_ins() -> dict[int, int]:
    """A byte that Latin-1 cannot show is written as the next free character from U+0100."""
    return dict(enumerate((*range(0x21), *range(0x7F, 0xA1), 0xAD), 0x100))
