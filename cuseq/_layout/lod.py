"""`LoD`: the offsets of a batch, in any number of levels."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from cuseq._layout import drawing
from cuseq._layout.integers import (
    Integers,
    checked_lengths,
    first,
    frozen,
    integers,
    offsets_of,
    ranges,
    whole_number,
)
from cuseq._layout.plan import Plan, make_plan

T = TypeVar("T")

_SEQUENCE_INFO = np.dtype(
    [(field, np.int64) for field in ("sequence", "first_row", "rows", "first_subsequence", "length")]
)


class LoD:
    """Levels of offsets, outermost first: each indexes the entries of the next, and the last indexes rows.

    A `LoD` is immutable and lives on the host. Reuse one to reuse its plan and its uploads.
    Offsets or lengths that arrive on a GPU cost one wait.
    """

    __slots__ = ("_derived", "_lengths", "_levels")

    def __init__(self, *levels: Any) -> None:
        self._adopt([_checked_offsets(name, level) for name, level in _named("offsets", levels)])

    @classmethod
    def from_lengths(cls, *levels: Any) -> LoD:
        """From the lengths of each level's sequences, outermost first."""
        lengths = [checked_lengths(name, level) for name, level in _named("lengths", levels)]
        lod = cls.__new__(cls)
        lod._adopt([offsets_of(level) for level in lengths], lengths[-1])
        # A sum that overflows turns negative first.
        may_overflow = len(lengths) > 1 or longest_of(lod) * len(lod.lengths) >= 2**63
        if may_overflow and any(offsets.min() < 0 for offsets in lod.levels):
            raise ValueError("lengths are too large to add up in 64 bits")
        return lod

    @classmethod
    def from_row_offsets(cls, *levels: Any) -> LoD:
        """From levels that all count rows. Every outer offset must be an inner one too.

        That form cannot say who owns an empty inner sequence on a boundary: it goes to the later outer one.
        """
        offsets = [_checked_offsets(name, level) for name, level in _named("row offsets", levels)]
        for number in range(len(offsets) - 1):
            offsets[number] = _places_among(offsets[number], offsets[number + 1], number)
        return cls(*offsets)

    def _adopt(self, levels: list[Integers], lengths: Integers | None = None) -> None:
        for number in range(len(levels) - 1):
            if levels[number][-1] != len(levels[number + 1]) - 1:
                raise ValueError(
                    f"offsets of level {number} end at {levels[number][-1]}, "
                    f"but level {number + 1} has {len(levels[number + 1]) - 1} sequences"
                )
        self._levels = tuple(map(frozen, levels))
        self._lengths = frozen(levels[-1][1:] - levels[-1][:-1] if lengths is None else lengths)
        self._derived: dict[Hashable, Any] = {}

    @property
    def levels(self) -> tuple[Integers, ...]:
        """The offsets of every level, outermost first."""
        return self._levels

    @property
    def offsets(self) -> Integers:
        """The last level: sequence `i` is rows `offsets[i]:offsets[i + 1]`."""
        return self._levels[-1]

    @property
    def lengths(self) -> Integers:
        """The rows in each sequence of the last level."""
        return self._lengths

    def row_offsets(self, level: int) -> Integers:
        """The offsets of one level, counted in rows."""
        if not -len(self._levels) <= level < len(self._levels):
            raise IndexError(f"level {level} is out of range for a LoD of {len(self._levels)} levels")
        offsets, *inner = self._levels[level:]
        for below in inner:
            offsets = frozen(below[offsets])
        return offsets

    def plan(self, reverse: bool = False) -> Plan:
        """The time-major order of the last level; reversed, every sequence starts from its last row. Cached."""
        return derived(self, ("plan", bool(reverse)), lambda: make_plan(self.offsets, self._lengths, reverse))

    def windows(self, stride: int, reverse: bool = False) -> LoD:
        """One level more: each sequence as windows of `stride` rows, the short one last, or first if reversed."""
        # Any stride beyond the rows gives the same windows, and a huge one would overflow.
        stride = min(whole_number("stride", stride, least=1), int(self.offsets[-1]) + 1)
        counts = -(-self._lengths // stride)
        starts = self.offsets[:-1]
        edges = ranges(self.offsets[1:] - counts * stride if reverse else starts, counts, stride)
        edges = np.maximum(edges, np.repeat(starts, counts))
        return LoD(*self._levels[:-1], offsets_of(counts), np.append(edges, self.offsets[-1]))

    def sequence_info(self) -> NDArray[np.void]:
        """A record for each outermost sequence, by descending `length`.

        The fields are `sequence`, `first_row`, `rows`, `first_subsequence` (the sequence's own number if there
        is one level) and `length` (in sub-sequences if nested, else in rows).
        """
        outer, rows = self._levels[0], self.row_offsets(0)
        info = np.empty(len(outer) - 1, _SEQUENCE_INFO)
        info["sequence"] = np.arange(len(info))
        info["first_row"], info["rows"], info["length"] = rows[:-1], np.diff(rows), np.diff(outer)
        info["first_subsequence"] = outer[:-1] if len(self._levels) > 1 else info["sequence"]
        return info[np.argsort(-info["length"], kind="stable")]

    def __len__(self) -> int:
        return len(self._levels[0]) - 1

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, LoD):
            return NotImplemented
        return self is other or (
            len(self._levels) == len(other._levels) and all(map(np.array_equal, self._levels, other._levels))
        )

    def __hash__(self) -> int:
        return hash(tuple(level.tobytes() for level in self._levels))

    def __reduce__(self) -> tuple[type[LoD], tuple[Integers, ...]]:
        return LoD, self._levels

    def __repr__(self) -> str:
        return f"LoD({', '.join(map(drawing.listed, self._levels))})"

    def _repr_html_(self) -> str:
        rows = "rows", [f"{self.offsets[n]}:{self.offsets[n + 1]}" for n in drawing.shown(len(self._lengths))]
        levels = (drawing.html_note(f"level {n}: {drawing.listed(level)}") for n, level in enumerate(self._levels))
        about = f"of {drawing.summary(self._levels)}"
        return drawing.html_view("LoD", about, *levels, drawing.html_sequences(self._levels, rows))


# Pickles name the public class, so that they outlive this file's place in the package.
LoD.__module__ = "cuseq"


def derived(lod: LoD, key: Hashable, build: Callable[[], T]) -> T:
    """`build()`, kept under `key` for as long as `lod` lives."""
    if key not in lod._derived:
        lod._derived.setdefault(key, build())
    return lod._derived[key]


def as_lod(lod: Any) -> LoD:
    """A `LoD`, from one, from a single level of offsets, or from a list of levels."""
    if isinstance(lod, LoD):
        return lod
    return LoD(*lod) if isinstance(lod, list | tuple) and lod and np.ndim(lod[0]) else LoD(lod)


def lod_of_lengths(lengths: Any) -> LoD:
    """A `LoD`, from one or from a single level of lengths."""
    return lengths if isinstance(lengths, LoD) else LoD.from_lengths(lengths)


def longest_of(lod: LoD) -> int:
    """The last level's longest length, or 0. It is kept, so a reused `LoD` costs no pass over its sequences."""
    return derived(lod, "longest", lambda: int(lod.lengths.max(initial=0)))


def check_rows(name: str, rows: int, lod: LoD) -> None:
    if rows != lod.offsets[-1]:
        raise ValueError(f"{name} has {rows} rows, but the lengths add up to {lod.offsets[-1]} (the last offset)")


def check_same_offsets(name: str, lod: LoD, other_name: str, other: LoD) -> None:
    """Raise unless the two are equal, naming the first difference."""
    if lod == other:
        return
    problem = f"{len(lod.levels)} levels against {len(other.levels)}"
    if len(lod.levels) == len(other.levels):
        number = first(~np.array(list(map(np.array_equal, lod.levels, other.levels))))
        ours, theirs = np.diff(lod.levels[number]), np.diff(other.levels[number])
        if len(ours) != len(theirs):
            problem = f"{len(ours)} sequences against {len(theirs)}"
        else:
            at = first(ours != theirs)
            problem = f"sequence {at} has length {ours[at]} against {theirs[at]}"
        problem += f" in level {number}" if len(lod.levels) > 1 else ""
    raise ValueError(f"{name} and {other_name} have different offsets: {problem}")


def _named(what: str, levels: Sequence[Any]) -> list[tuple[str, Any]]:
    if not levels:
        raise ValueError(f"a LoD needs at least one level of {what}")
    return [(f"{what} of level {n}" if len(levels) > 1 else what, level) for n, level in enumerate(levels)]


def _checked_offsets(name: str, value: Any) -> Integers:
    offsets = integers(name, value)
    if not len(offsets) or offsets[0] != 0:
        raise ValueError(f"{name} must start at 0, but " + (f"start at {offsets[0]}" if len(offsets) else "are empty"))
    falls = offsets[1:] < offsets[:-1]
    if falls.any():
        at = first(falls)
        raise ValueError(f"{name} must not decrease, but sequence {at} runs from {offsets[at]} to {offsets[at + 1]}")
    return offsets


def _places_among(outer: Integers, inner: Integers, level: int) -> Integers:
    if outer[-1] != inner[-1]:
        raise ValueError(f"level {level} ends at row {outer[-1]}, but level {level + 1} ends at row {inner[-1]}")
    places = inner.searchsorted(outer)
    strays = inner[places] != outer
    if strays.any():
        raise ValueError(f"row offset {outer[first(strays)]} of level {level} is not an offset of level {level + 1}")
    places[-1] = len(inner) - 1
    return places
