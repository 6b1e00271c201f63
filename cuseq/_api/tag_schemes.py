"""Tagging schemes: what names such as "B-PER" mean, which scheme they follow, and which transitions it allows."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuseq._ops.crf import MOST_TAGS

Flags = NDArray[np.bool_]

# In the order in which they are tried.
_LETTERS = {"IO": "IO", "BIO": "BIO", "IOB1": "BIO", "IOE": "IOE", "BIOES": "BIOES", "BILOU": "BILOU", "BMES": "BMESO"}
_OUTSIDE = ("O", "o")
_PREFIX = re.compile(r"(?P<letter>[BIMELSUbimelsu])(?:[-_](?P<label>.+))?")
_SUFFIX = re.compile(r"(?:(?P<label>.+)[-_])?(?P<letter>[BIMELSUbimelsu])")
# What a label on its own cannot be: "B-PER" in any spelling, such as "B:PER"; or "<pad>", or "O" with a line end.
_NO_PLAIN_LABEL = re.compile(r"^[BIMELSUO]?([\W_]|$)|[\W_][BIMELSUO]?$", re.IGNORECASE)

_Part = tuple[str, str]  # a letter and a label


class AllowedTransitions(NamedTuple):
    """The result of `allowed_transitions`: float32 NumPy arrays that are 0 where allowed and `-inf` where forbidden.

    Attributes:
        transitions: The score of the transition from tag `i` to tag `j`, of shape (tags, tags).
        start: The score of starting a sequence with each tag, of shape (tags,).
        end: The score of ending a sequence with each tag, of shape (tags,).

    Examples:
        >>> transitions, start, end = cuseq.allowed_transitions(["O", "B", "I"])
        >>> start.tolist(), end.tolist()
        ([0.0, 0.0, -inf], [0.0, 0.0, 0.0])
    """

    transitions: NDArray[np.float32]
    start: NDArray[np.float32]
    end: NDArray[np.float32]


def allowed_transitions(tag_names: Iterable[Any], *, scheme: str | None = None) -> AllowedTransitions:
    """Build the transition, start and end scores that allow only the well-formed paths of a tagging scheme.

    Pass them to `viterbi` as they are, or add them to a model's own scores. The number of tags has a
    [limit](limits.md).

    If every name has a letter at both ends, the reading with fewer types holds, so `"E-MAIL-B"` and `"E-MAIL-I"` have
    the type `"E-MAIL"`.

    Args:
        tag_names: A list of names in the order of the tags, a dict from tags to names, or a dict from names to tags.
            Names are spelled like `"B-PER"` or `"PER-B"`, with a hyphen or an underscore, or like plain `"B"`. The
            letter may be in either case. `"O"` is outside every span. If no other name has a letter, `"PER"` means
            `"I-PER"`.
        scheme: `"IO"`, `"BIO"`, `"IOB1"`, `"IOE"`, `"BIOES"`, `"BILOU"` or `"BMES"`. The default is the first of these
            under which every tag can occur in a well-formed path.

    Returns:
        An `AllowedTransitions` named tuple.

    Raises:
        ValueError: If a name cannot be read, or some tag can occur in no well-formed path.

    Examples:
        >>> allowed = cuseq.allowed_transitions(["O", "B-PER", "I-PER"])
        >>> allowed.transitions.tolist()  # I-PER may not follow O
        [[0.0, 0.0, -inf], [0.0, 0.0, 0.0], [0.0, 0.0, 0.0]]
    """
    tag_set = TagSet(tag_names, scheme)
    return tag_set.constraints(tag_set.first_scheme())


class TagSet:
    """Checked names, and the schemes that they may follow. The arrays have an entry for each tag."""

    def __init__(self, tag_names: Iterable[Any], scheme: str | None) -> None:
        self.names = _in_order(tag_names)
        letters, labels = _letters_and_labels(self.names)
        self._fitting = _fitting_schemes(letters, scheme)
        self.labels = np.array(labels, object)  # such as "PER"
        self.is_inside = ~np.isin(letters, ["O"])
        self.label_ids = np.where(self.is_inside, np.unique(labels, return_inverse=True)[1], -1)
        self.is_open = np.isin(letters, list("BIM"))  # the next tag may continue its span
        self.is_continuation = np.isin(letters, list("IMEL"))  # it continues an open span with its label

    def schemes(self) -> Iterator[str]:
        """Those under which every tag is on some path."""
        return (scheme for scheme in self._fitting if not self._stranded(scheme))

    def first_scheme(self) -> str:
        if scheme := next(self.schemes(), None):
            return scheme
        closest = min(self._fitting, key=lambda scheme: len(self._stranded(scheme)))
        stranded = self._stranded(closest)
        listed = ", ".join(map(repr, stranded[:10])) + ", ..." * (len(stranded) > 10)
        others = ", and no other scheme reaches every tag" if len(self._fitting) > 1 else ""
        raise ValueError(
            f"under {closest}, no well-formed path holds {listed}{others}; add the tags that start or end their spans, "
            'name them "O", or decode with no constraints and use tag_spans'
        )

    def constraints(self, scheme: str) -> AllowedTransitions:
        return AllowedTransitions(*map(_scores, self.allowed(scheme)))

    def allowed(self, scheme: str) -> tuple[Flags, Flags, Flags]:
        """Which transitions, first tags and last tags are allowed."""
        every = np.ones_like(self.is_inside)
        # IOB1 uses B only straight after another span with the same label.
        with_i = self.is_continuation | ~self.is_inside
        may_start = with_i if scheme in ("IO", "IOB1", "IOE") else ~self.is_continuation
        may_end = every if scheme in ("IO", "IOB1", "BIO") else ~self.is_open
        may_follow_open = every if scheme == "IOB1" else self.is_continuation
        same_span = self.is_open[:, None] & (self.label_ids[:, None] == self.label_ids)
        return (may_end[:, None] & may_start) | (same_span & may_follow_open), may_start, may_end

    def _stranded(self, scheme: str) -> list[str]:
        """The names of the tags that are on no path."""
        return [self.names[tag] for tag in np.flatnonzero(~_on_some_path(*self.allowed(scheme)))]


def _fitting_schemes(letters: list[str], scheme: str | None) -> list[str]:
    """The schemes that have all these letters; or only `scheme`, if it is given."""
    if scheme not in (None, *_LETTERS):
        raise ValueError(f"scheme must be one of {', '.join(_LETTERS)}, not {scheme!r}")
    fitting = [name for name, known in _LETTERS.items() if set(letters) <= set(known) and scheme in (None, name)]
    if not fitting:
        expected = scheme or f"any one of {', '.join(_LETTERS)}"
        raise ValueError(f"tag_names use the letters {''.join(sorted(set(letters)))}, which do not fit {expected}")
    return fitting


def _on_some_path(transitions: Flags, start: Flags, end: Flags) -> Flags:
    return _reached(transitions, start) & _reached(transitions.T, end)


def _reached(transitions: Flags, tags: Flags) -> Flags:
    """These tags, and all that can be reached from them."""
    while ((more := tags | transitions.any(axis=0, where=tags[:, None])) != tags).any():
        tags = more
    return tags


def _scores(allowed: Flags) -> NDArray[np.float32]:
    return np.where(allowed, np.float32(0), np.float32(-np.inf))


def _in_order(tag_names: Iterable[Any]) -> list[str]:
    names = list(tag_names)
    if len(names) > MOST_TAGS:
        raise ValueError(f"tag_names has {len(names)} tags, but the limit is {MOST_TAGS}")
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


def _letters_and_labels(names: list[str]) -> tuple[list[str], list[str]]:
    """Split each name: "B-PER" into "B" and "PER". All must be spelled alike."""
    inside = [name for name in names if name not in _OUTSIDE]
    readings = [_reading(inside, spelling) for spelling in (_PREFIX, _SUFFIX)]
    if len(inside) < len(names):
        readings.append({name: ("I", name) for name in inside if not _NO_PLAIN_LABEL.search(name)})
    whole = [reading for reading in readings if reading.keys() == set(inside)]
    if not whole:
        raise _misspelled(names, *readings[:2])
    reading = _with_fewer_labels(*whole[:2]) if len(whole) > 1 else whole[0]
    parts = [reading.get(name, ("O", "")) for name in names]
    return [letter for letter, _ in parts], [label for _, label in parts]


def _reading(names: list[str], spelling: re.Pattern[str]) -> dict[str, _Part]:
    """The parts of those names that have this spelling."""
    matches = filter(None, map(spelling.fullmatch, names))
    return {match.string: (match["letter"].upper(), match["label"] or "") for match in matches}


def _with_fewer_labels(as_prefix: dict[str, _Part], as_suffix: dict[str, _Part]) -> dict[str, _Part]:
    """For names with a letter at both ends. "E-MAIL-B" and "E-MAIL-I" have one label, not two."""
    prefix_labels, suffix_labels = (len({label for _, label in parts.values()}) for parts in (as_prefix, as_suffix))
    if prefix_labels == suffix_labels and as_prefix != as_suffix:
        name = next(name for name in as_prefix if as_prefix[name] != as_suffix[name])
        raise ValueError(
            f"tag_names are ambiguous: the label of {name!r} may be {as_prefix[name][1]!r} or {as_suffix[name][1]!r}; "
            "rename a label so that it neither starts nor ends with a scheme's letter"
        )
    return as_prefix if prefix_labels < suffix_labels else as_suffix


def _misspelled(names: list[str], as_prefix: dict[str, _Part], as_suffix: dict[str, _Part]) -> ValueError:
    closest, example = (as_prefix, "B-PER") if len(as_prefix) >= len(as_suffix) else (as_suffix, "PER-B")
    unread = [name for name in names if name not in closest and name not in _OUTSIDE]
    # Among labels with no letters, blame one that cannot be a label.
    name = unread[0] if closest else next(filter(_NO_PLAIN_LABEL.search, unread), unread[0])
    lettered = f" ({next(iter(closest))!r} has one)" if closest else ""
    return ValueError(
        f'tag_names[{names.index(name)}] is {name!r}, but must be spelled like "{example}" or "B", or like "PER" if '
        f'no name has a letter{lettered} and one is "O"; '
        'use "O" for every tag that is outside spans, including padding'
    )
