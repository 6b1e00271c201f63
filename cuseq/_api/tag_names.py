"""Reading tag names such as "B-PER" as a scheme's letter and a label."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from cuseq._ops.crf import MOST_TAGS

_OUTSIDE = ("O", "o")
_PREFIX = re.compile(r"(?P<letter>[BIMELSUbimelsu])(?:[-_](?P<label>.+))?")
_SUFFIX = re.compile(r"(?:(?P<label>.+)[-_])?(?P<letter>[BIMELSUbimelsu])")
# What a label on its own cannot be: "B-PER" in any spelling, such as "B:PER"; or "<pad>", or "O" with a line end.
_NO_PLAIN_LABEL = re.compile(r"^[BIMELSUO]?([\W_]|$)|[\W_][BIMELSUO]?$", re.IGNORECASE)

Part = tuple[str, str]  # a letter and a label


def in_order(tag_names: Iterable[Any]) -> list[str]:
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


def letters_and_labels(names: list[str]) -> tuple[list[str], list[str]]:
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


def _reading(names: list[str], spelling: re.Pattern[str]) -> dict[str, Part]:
    """The parts of those names that have this spelling."""
    matches = filter(None, map(spelling.fullmatch, names))
    return {match.string: (match["letter"].upper(), match["label"] or "") for match in matches}


def _with_fewer_labels(as_prefix: dict[str, Part], as_suffix: dict[str, Part]) -> dict[str, Part]:
    """For names with a letter at both ends. "E-MAIL-B" and "E-MAIL-I" have one label, not two."""
    prefix_labels, suffix_labels = (len({label for _, label in parts.values()}) for parts in (as_prefix, as_suffix))
    if prefix_labels == suffix_labels and as_prefix != as_suffix:
        name = next(name for name in as_prefix if as_prefix[name] != as_suffix[name])
        raise ValueError(
            f"tag_names are ambiguous: the label of {name!r} may be {as_prefix[name][1]!r} or {as_suffix[name][1]!r}; "
            "rename a label so that it neither starts nor ends with a scheme's letter"
        )
    return as_prefix if prefix_labels < suffix_labels else as_suffix


def _misspelled(names: list[str], as_prefix: dict[str, Part], as_suffix: dict[str, Part]) -> ValueError:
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
