"""Which moves the tagging schemes allow."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_LETTERS = {"BIO": "BIO", "BIOES": "BIOES", "BILOU": "BILOU", "BMES": "BMESO"}
_PREFIX = re.compile(r"(?P<letter>[BIMELSU])(?:[-_](?P<kind>.+))?|O")
_SUFFIX = re.compile(r"(?:(?P<kind>.+)[-_])?(?P<letter>[BIMELSU])|O")


class AllowedTransitions(NamedTuple):
    """What `allowed_transitions` returns: float32 scores on the host, 0 where allowed and `-inf` where not."""

    transitions: NDArray[np.float32]
    start: NDArray[np.float32]
    end: NDArray[np.float32]


AllowedTransitions.__module__ = "cuseq"


def allowed_transitions(tag_names: Iterable[Any], *, scheme: str | None = None) -> AllowedTransitions:
    """The `(transitions, start, end)` that keep paths well formed. Use them as they are, or add them to a model's.

    `tag_names` lists the names in the order of the tags, or is a dict from tags to names or from names to tags.
    Names are spelled "B-PER", "PER-B" (or with "_") or plain "B", and "O" is outside every span. `scheme` is "BIO",
    "BIOES", "BILOU" or "BMES"; by default it is the first of those that has all the names' letters.
    """
    letters, kinds = _parsed(_in_order(tag_names))
    if scheme not in (None, *_LETTERS):
        raise ValueError(f"scheme must be one of {', '.join(_LETTERS)}, not {scheme!r}")
    fitting = [name for name, known in _LETTERS.items() if set(letters) <= set(known) and scheme in (None, name)]
    if not fitting:
        expected = scheme or f"any one of {', '.join(_LETTERS)}"
        raise ValueError(f"tag_names use the letters {''.join(sorted(set(letters)))}, which do not fit {expected}")
    continues, is_open = np.isin(letters, list("IMEL")), np.isin(letters, list("BIM"))
    may_end = np.ones(len(letters), bool) if fitting[0] == "BIO" else ~is_open
    same_span = is_open[:, None] & (np.array(kinds)[:, None] == np.array(kinds))
    moves = np.where(continues, same_span, may_end[:, None])
    return AllowedTransitions(_scores(moves), _scores(~continues), _scores(may_end))


def _in_order(tag_names: Iterable[Any]) -> list[str]:
    names = list(tag_names)
    if isinstance(tag_names, Mapping):
        by_name = all(isinstance(key, str) for key in tag_names)
        name_of = {tag: name for name, tag in tag_names.items()} if by_name else tag_names
        if set(name_of) != set(range(len(names))):
            raise ValueError(f"tag_names is a dict, so its tags must be the integers 0 to {len(names) - 1}, each once")
        names = [name_of[tag] for tag in range(len(names))]
    if isinstance(tag_names, str | set | frozenset) or not all(isinstance(name, str) for name in names):
        raise TypeError("tag_names must be a list of strings, in the order of the tags")
    if not names:
        raise ValueError("tag_names is empty")
    return names


def _parsed(names: list[str]) -> tuple[list[str], list[str]]:
    """Each name's letter, and the kind of its span."""
    spelling = max(_PREFIX, _SUFFIX, key=lambda pattern: sum(bool(pattern.fullmatch(name)) for name in names))
    letters, kinds = [], []
    for number, name in enumerate(names):
        match = spelling.fullmatch(name)
        if not match:
            example = "B-PER" if spelling is _PREFIX else "PER-B"
            raise ValueError(
                f'tag_names[{number}] is {name!r}, but must be spelled like "{example}" or "B"; '
                'call every tag that is outside spans "O", padding too'
            )
        letters.append(match["letter"] or "O")
        kinds.append(match["kind"] or "")
    return letters, kinds


def _scores(allowed: NDArray[Any]) -> NDArray[np.float32]:
    return np.where(allowed, 0, -np.inf).astype(np.float32)
