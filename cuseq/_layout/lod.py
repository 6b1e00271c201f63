"""`LoD` (level of detail): the offsets of a batch, in any number of levels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from cuseq._layout.integers import (
    Integers,
    ceil_div,
    checked_lengths,
    first,
    frozen,
    integers,
    largest,
    longest_first,
    offsets_of,
    ranges,
    whole_number,
)
from cuseq._layout.plan import Plan, make_plan

T = TypeVar("T")

_INT64, _UINT64 = np.dtype(np.int64), np.dtype(np.uint64)
_FEW_ROWS = 4096  # up to this many, the `LoD` of a dense batch is cached
_SEQUENCE_INFO = np.dtype(
    [(field, np.int64) for field in ("sequence", "first_row", "rows", "first_subsequence", "length")]
)


class LoD:
    """The offsets that divide a flat array into sequences, in one or more levels.

    LoD stands for "level of detail", PaddlePaddle's name for nested offsets. The last level divides rows into
    sequences. Each level before it groups the sequences of the next, as documents group sentences. `len(lod)` is the
    number of outermost sequences.

    A `LoD` is immutable and lives on the host. It caches its plan and its copies on a GPU, so reuse one where you can.

    Args:
        *levels: The offsets of each level, outermost first. Each starts at 0, never decreases, and ends at the number
            of sequences in the next level or, for the last level, at the number of rows. Offsets on a GPU are copied
            to the host, which synchronises.

    Raises:
        ValueError: If the offsets break those rules.
        TypeError: If they are not integers.

    Examples:
        >>> cuseq.LoD([0, 4, 9, 12]).lengths
        array([4, 5, 3])
        >>> documents = cuseq.LoD([0, 2, 3], [0, 4, 9, 12])  # two documents, with three sentences in all
        >>> len(documents)
        2
    """

    __slots__ = ("_derived", "_lengths", "_levels", "_longest")

    def __init__(self, *levels: Any) -> None:
        self._adopt([_checked_offsets(name, level) for name, level in _named("offsets", levels)])

    @classmethod
    def from_lengths(cls, *levels: Any) -> LoD:
        """Build a `LoD` from lengths instead of offsets.

        Args:
            *levels: The lengths of each level's sequences, outermost first. The last level counts rows, and each
                other level counts sequences of the next.

        Examples:
            >>> cuseq.LoD.from_lengths([4, 5, 3])
            LoD([0, 4, 9, 12])
            >>> cuseq.LoD.from_lengths([2, 1], [4, 5, 3])
            LoD([0, 2, 3], [0, 4, 9, 12])
        """
        lod = cls.__new__(cls)
        if len(levels) == 1 and lod._adopt_plain_lengths(levels[0]):
            return lod
        lengths = [checked_lengths(name, level) for name, level in _named("lengths", levels)]
        lod._adopt([offsets_of(level) for level in lengths], lengths[-1])
        # A sum that overflows turns negative first.
        may_overflow = len(lengths) > 1 or longest_of(lod) * len(lod.lengths) >= 2**63
        if may_overflow and any(offsets.min() < 0 for offsets in lod.levels):
            raise ValueError("lengths are too large to add up in 64 bits")
        return lod

    @classmethod
    def from_row_offsets(cls, *levels: Any) -> LoD:
        """Build a `LoD` from levels whose offsets all count rows.

        This form cannot say which outer sequence owns an empty inner sequence that lies on the boundary between two.
        It is given to the later one.

        Args:
            *levels: The row offsets of each level, outermost first. Every offset of a level must also be an offset of
                the next.

        Examples:
            >>> cuseq.LoD.from_row_offsets([0, 9, 12], [0, 4, 9, 12])
            LoD([0, 2, 3], [0, 4, 9, 12])
        """
        offsets = [_checked_offsets(name, level) for name, level in _named("row offsets", levels)]
        for number in range(len(offsets) - 1):
            offsets[number] = _indices_among(offsets[number], offsets[number + 1], number)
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
        self._longest: int | None = None
        self._derived: dict[Hashable, Any] = {}

    def _adopt_plain_lengths(self, given: Any) -> bool:
        """A fast path for valid int64 lengths, since every call that is given `lengths=` runs it."""
        if not (type(given) is np.ndarray and given.dtype is _INT64 and given.ndim == 1 and given.size):
            return False
        # One block for both. Two large ones would make malloc return their pages, and fault them in again next time.
        count = len(given)
        block = np.empty(2 * count + 1, np.int64)
        lengths = block[count + 1 :]
        block[0], lengths[...] = 0, given
        # Read as unsigned, a negative length is the longest, so one pass finds both that and an overflow.
        longest = lengths.item(lengths.view(_UINT64).argmax())
        if not 0 <= longest * count < 2**63:
            return False
        np.add.accumulate(lengths, 0, None, block[1 : count + 1])
        block.setflags(write=False)  # views that are made from now on cannot be made writable
        self._levels, self._lengths = (block[: count + 1],), block[count + 1 :]
        self._longest, self._derived = longest, {}
        return True

    @property
    def levels(self) -> tuple[Integers, ...]:
        """The offsets of every level, outermost first, as read-only int64 arrays.

        Examples:
            >>> cuseq.LoD.from_lengths([2, 1], [4, 5, 3]).levels
            (array([0, 2, 3]), array([ 0,  4,  9, 12]))
        """
        return self._levels

    @property
    def offsets(self) -> Integers:
        """The offsets of the last level: sequence `i` is rows `offsets[i]:offsets[i + 1]`.

        Examples:
            >>> cuseq.LoD.from_lengths([4, 5, 3]).offsets
            array([ 0,  4,  9, 12])
        """
        return self._levels[-1]

    @property
    def lengths(self) -> Integers:
        """The number of rows in each sequence of the last level.

        Examples:
            >>> cuseq.LoD([0, 4, 9, 12]).lengths
            array([4, 5, 3])
        """
        return self._lengths

    def row_offsets(self, level: int) -> Integers:
        """Return the offsets of one level, counted in rows instead of in sequences of the next level.

        Args:
            level: The index of the level: 0 is the outermost, and -1 the innermost.

        Raises:
            IndexError: If there is no such level.

        Examples:
            >>> documents = cuseq.LoD([0, 2, 3], [0, 4, 9, 12])
            >>> documents.row_offsets(0)
            array([ 0,  9, 12])
        """
        if not -len(self._levels) <= level < len(self._levels):
            raise IndexError(f"level {level} is out of range for a LoD of {len(self._levels)} levels")
        offsets, *inner = self._levels[level:]
        for below in inner:
            offsets = frozen(below[offsets])
        return offsets

    def plan(self, reverse: bool = False) -> Plan:
        """Return the time-major order of the last level's sequences. It is computed once and cached.

        Args:
            reverse: Whether every sequence starts from its last row.

        Examples:
            >>> lod = cuseq.LoD.from_lengths([2, 3])
            >>> lod.plan().row_index
            array([2, 0, 3, 1, 4])
            >>> lod.plan(reverse=True).row_index
            array([4, 1, 3, 0, 2])
        """
        return derived(self, ("plan", bool(reverse)), lambda: make_plan(self.offsets, self._lengths, reverse))

    def windows(self, stride: int, reverse: bool = False) -> LoD:
        """Return a `LoD` with one more level, which cuts each sequence into consecutive windows.

        Args:
            stride: The number of rows in a window. Windows do not overlap, and one in each sequence may be shorter.
            reverse: Whether the shorter window comes first in its sequence, instead of last.

        Examples:
            >>> lod = cuseq.LoD.from_lengths([5, 2])
            >>> lod.windows(2)
            LoD([0, 3, 4], [0, 2, 4, 5, 7])
            >>> lod.windows(2, reverse=True).lengths
            array([1, 2, 2, 2])
        """
        # Any stride beyond the rows gives the same windows, and a huge one would overflow.
        stride = min(whole_number("stride", stride, least=1), int(self.offsets[-1]) + 1)
        counts = ceil_div(self._lengths, stride)
        starts = self.offsets[:-1]
        edges = ranges(self.offsets[1:] - counts * stride if reverse else starts, counts, stride)
        edges = np.maximum(edges, np.repeat(starts, counts))
        return LoD(*self._levels[:-1], offsets_of(counts), np.append(edges, self.offsets[-1]))

    def sequence_info(self) -> NDArray[np.void]:
        """Describe each outermost sequence, longest first.

        Returns:
            A structured array, sorted by descending `length`, with five int64 fields. `sequence` is the index of the
            sequence, `first_row` its first row, and `rows` its number of rows. With several levels,
            `first_subsequence` is the index of its first sequence in the next level, and `length` is how many of those
            it has. With one level, these two equal `sequence` and `rows`.

        Examples:
            >>> info = cuseq.LoD.from_lengths([4, 5, 3]).sequence_info()
            >>> info["sequence"], info["first_row"], info["length"]
            (array([1, 0, 2]), array([4, 0, 9]), array([5, 4, 3]))
        """
        outer = self._levels[0]
        rows = self.row_offsets(0)
        info = np.empty(len(outer) - 1, _SEQUENCE_INFO)
        info["sequence"] = np.arange(len(info))
        info["first_row"], info["rows"], info["length"] = rows[:-1], np.diff(rows), np.diff(outer)
        info["first_subsequence"] = outer[:-1] if len(self._levels) > 1 else info["sequence"]
        return info[np.argsort(-info["length"], kind="stable")]

    def _worklist(self) -> Integers:
        """The table that the models' GPU kernels read: the offsets, then the sequences' indices, longest first."""
        return np.concatenate((self.offsets, longest_first(self._lengths, longest_of(self))))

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
        from cuseq._views.text import lod_text

        return lod_text(self)

    def _repr_html_(self) -> str:
        from cuseq._views.html import lod_html

        return lod_html(self)


def derived(lod: LoD, key: Hashable, build: Callable[[], T]) -> T:
    """The result of `build()`, cached under `key` for as long as `lod` lives."""
    if key not in lod._derived:
        lod._derived.setdefault(key, build())
    return lod._derived[key]


def as_lod(lod: Any) -> LoD:
    """A `LoD`, from one, from a single level of offsets, or from a list of levels."""
    if isinstance(lod, LoD):
        return lod
    return LoD(*lod) if isinstance(lod, list | tuple) and lod and np.ndim(lod[0]) else LoD(lod)


def lod_of_valid_levels(levels: list[Integers]) -> LoD:
    """A `LoD` that takes ownership of new arrays of offsets, which are known to start at 0 and never decrease."""
    lod = LoD.__new__(LoD)
    lod._adopt(levels)
    return lod


def lod_of_lengths(lengths: Any) -> LoD:
    """A `LoD`, from one or from a single level of lengths."""
    return lengths if isinstance(lengths, LoD) else LoD.from_lengths(lengths)


def dense_lod(sequences: int, steps: int) -> LoD:
    """The `LoD` of sequences that all have the same length."""
    return (_cached_dense_lod if max(sequences, sequences * steps) <= _FEW_ROWS else _new_dense_lod)(sequences, steps)


def _new_dense_lod(sequences: int, steps: int) -> LoD:
    return lod_of_valid_levels([np.arange(sequences + 1, dtype=np.int64) * steps])


# A streaming model has the same shape in every call, and making a `LoD` would take as long as its step.
_cached_dense_lod = functools.lru_cache(64)(_new_dense_lod)


def longest_of(lod: LoD) -> int:
    """The longest length in the last level, or 0. It is cached, so a reused `LoD` is not scanned again."""
    if lod._longest is None:
        lod._longest = largest(lod._lengths)
    return lod._longest


def check_rows(name: str, rows: int, lod: LoD) -> None:
    if rows != lod._levels[-1].item(-1):
        raise ValueError(f"{name} has {rows} rows, but the lengths add up to {lod.offsets[-1]} (the last offset)")


def check_grid(lod: LoD, count: int, width: int) -> None:
    """Raise unless the sequences fit a padded array of `count` by `width` rows."""
    if len(lod.lengths) != count:
        raise ValueError(f"lengths has {len(lod.lengths)} entries, but the padded array has {count} sequences")
    if longest_of(lod) > width:
        at = first(lod.lengths > width)
        raise ValueError(f"sequence {at} has length {lod.lengths[at]}, more than the padded width {width}")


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
    """Each level with the name that an error message gives it."""
    if not levels:
        raise ValueError(f"a LoD needs at least one level of {what}")
    if len(levels) == 1:
        return [(what, levels[0])]
    return [(f"{what} of level {n}", level) for n, level in enumerate(levels)]


def _checked_offsets(name: str, value: Any) -> Integers:
    offsets = integers(name, value)
    if not len(offsets) or offsets[0] != 0:
        found = f"start at {offsets[0]}; if they are lengths, use from_lengths" if len(offsets) else "are empty"
        raise ValueError(f"{name} must start at 0, but {found}")
    decreases = offsets[1:] < offsets[:-1]
    if decreases.any():
        at = first(decreases)
        raise ValueError(f"{name} must not decrease, but sequence {at} runs from {offsets[at]} to {offsets[at + 1]}")
    return offsets


def _indices_among(outer: Integers, inner: Integers, level: int) -> Integers:
    """The index of each outer row offset among the inner ones."""
    if outer[-1] != inner[-1]:
        raise ValueError(f"level {level} ends at row {outer[-1]}, but level {level + 1} ends at row {inner[-1]}")
    indices = inner.searchsorted(outer)
    missing = inner[indices] != outer
    if missing.any():
        raise ValueError(f"row offset {outer[first(missing)]} of level {level} is not an offset of level {level + 1}")
    indices[-1] = len(inner) - 1
    return indices
