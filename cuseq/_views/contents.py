"""What both views show: which rows, how their values are spelled, and what is said about the lengths."""

import bisect
import datetime
import itertools
import math
import reprlib
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cuseq._batch import Batch
from cuseq._device import Array, device_of, is_array
from cuseq._device.sparse import is_sparse
from cuseq._interop.foreign import native
from cuseq._interop.zones import zone_of
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD
from cuseq._layout.plan import Plan
from cuseq._ragged import Ragged

GAP = "..."
_UNLIMITED = sys.maxsize
_DEFAULT_THRESHOLD, _DEFAULT_EDGEITEMS = 1000, 3  # NumPy's
_MOST_BRIEF_LINES = 20
_NAME_COLUMNS = 60
_STRING_COLUMNS = 24  # of a string that shares its line with others
# The keys of NumPy's `formatter` option, besides "all", for the kinds of dtype that we spell ourselves.
_FORMATTER_KEYS = {"M": ["datetime"], "m": ["timedelta"], "O": ["object"]}
_FORMATTER_KEYS |= {kind: ["numpystr", "str_kind"] for kind in "SUT"}
_SECONDS = {"W": 604_800, "D": 86_400, "h": 3600, "m": 60, "s": 1}
_DECIMALS = {"ms": 3, "us": 6, "ns": 9, "ps": 12, "fs": 15, "as": 18}

# How much is shown


class Limits:
    """What NumPy would show, cut further to a few short lines unless its options ask for more than their defaults."""

    def __init__(self, shown: Ragged | Batch | LoD | Plan) -> None:
        size, self.all_lines = _size_and_lines(shown)
        options = np.get_printoptions()
        edgeitems = max(options["edgeitems"], 1)
        self.is_brief = options["threshold"] <= _DEFAULT_THRESHOLD and edgeitems <= _DEFAULT_EDGEITEMS
        # The number of entries that are kept at each end of an axis.
        self.edge = edgeitems if max(size, self.all_lines) > options["threshold"] else _UNLIMITED
        is_too_tall = self.is_brief and self.all_lines > _MOST_BRIEF_LINES
        # The sequences, time steps or rows that get a line.
        self.lines = _ends(range(self.all_lines), edgeitems if is_too_tall else self.edge)

    def room(self, columns: int) -> int:
        """The width that an entry may take: `columns` in a brief view, and otherwise any."""
        return columns if self.is_brief else _UNLIMITED


def line_width() -> int:
    return int(min(np.get_printoptions()["linewidth"], _UNLIMITED))  # some set it to infinity


def _size_and_lines(shown: Ragged | Batch | LoD | Plan) -> tuple[int, int]:
    """The number of values that count towards NumPy's `threshold`, and of lines in a full view."""
    if isinstance(shown, Plan):
        return max(len(shown.row_index), len(shown.order)), len(shown.step_offsets) - 1
    if isinstance(shown, LoD):
        return max(map(len, shown.levels)), len(shown.lengths)
    arrays = [field.values for field in fields_of(shown)] if isinstance(shown, Batch) else [shown.values]
    size = sum(max(array.size, array.shape[0]) for array in arrays)  # a row with no values still takes room
    return size, len(shown if shown.lod is None else shown.lod.lengths)


def _ends(span: range, edge: int) -> list[int]:
    return list(span) if len(span) <= 2 * edge else [*span[:edge], *span[-edge:]]


# Nested lists of text, with their middles left out


class Listing(NamedTuple):
    entries: list["Entry"]
    brackets: str = "[]"


Entry: TypeAlias = str | Listing


def with_gap(entries: Iterable[Any], count: int, gap: str = GAP) -> list[Any]:
    """Put `gap` in the middle of the entries, if they are fewer than the `count` that they were taken from."""
    marked = list(entries)
    if len(marked) < count:
        marked.insert(len(marked) // 2, gap)
    return marked


def words(entry: Entry, room: int = _UNLIMITED) -> list[str]:
    """The entry's text, cut to `room` columns, and split where a line may break."""
    if room != _UNLIMITED:
        entry = _fitted(entry, room)
    if isinstance(entry, str):
        return [entry]
    if not entry.entries:
        return [entry.brackets]
    found: list[str] = []
    for inner in entry.entries:
        found += words(inner)
        found[-1] += ","
    found[-1] = found[-1].removesuffix(",") + entry.brackets[1]
    found[0] = entry.brackets[0] + found[0]
    return found


def width(text: str) -> int:
    """The columns that it takes in a terminal, where Chinese, Japanese and Korean characters take two."""
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide


def _fitted(entry: Entry, room: int) -> Entry:
    """Keep as much of both ends as fits in `room` columns, and always the first value."""
    if isinstance(entry, str) or not entry.entries or _columns(entry) <= room:
        return entry
    entries, brackets = entry

    def keeping(count: int) -> Listing:
        at_end = count // 2
        return Listing([*entries[: count - at_end], GAP, *entries[len(entries) - at_end :]], brackets)

    counts = range(1, len(entries) - entries.count(GAP))
    if most := bisect.bisect_right(counts, room, key=lambda count: _columns(keeping(count))):
        return keeping(most)
    rest: list[Entry] = [GAP] if len(entries) > 1 else []
    room_for_first = room - _columns(Listing(["", *rest]))
    return Listing([_fitted(entries[0], room_for_first), *rest], brackets)


def _columns(entry: Entry) -> int:
    return width(" ".join(words(entry)))


# The shown part of an array. On a GPU, a dense one costs one synchronisation, and a sparse one three.


def list_integers(numbers: Integers, limits: Limits) -> Listing:
    """List offsets or indices. They are not data, so the print options do not change their format."""
    shown = numbers[_ends(range(len(numbers)), limits.edge)].tolist()
    return Listing(with_gap(map(str, shown), len(numbers)))


def list_sequences(values: Array, lod: LoD, limits: Limits) -> list[Listing]:
    """A listing for each sequence that gets a line."""
    return list_spans(values, [range(*lod.offsets[line : line + 2]) for line in limits.lines], limits)


def list_spans(values: Array, spans: list[range], limits: Limits) -> list[Listing]:
    """A listing for each range of rows."""
    groups = [_ends(span, _outer_edge(values, limits)) for span in spans]
    shown = _entries(values, groups, limits, _STRING_COLUMNS)
    return [Listing(with_gap(rows, len(span))) for rows, span in zip(shown, spans, strict=True)]


def list_rows(values: Array, rows: list[int], limits: Limits, room: int) -> list[Entry]:
    """An entry for each of these rows. A row that is a single string may take all the room."""
    return _entries(values, [rows], limits, room if values.ndim == 1 else _STRING_COLUMNS)[0]


def _outer_edge(values: Array, limits: Limits) -> int:
    """The entries kept at each end of all axes but the last. A brief line has no room for many wide rows."""
    is_wide = math.prod(values.shape[1:]) > 2 * limits.edge
    return 1 if limits.is_brief and is_wide else limits.edge


def _entries(values: Array, groups: list[list[int]], limits: Limits, string_columns: int) -> list[list[Entry]]:
    """Spell each group of rows separately, so that one tiny number does not put all in scientific notation."""
    if is_sparse(values):
        rows = _sparse_rows(values, list(itertools.chain(*groups)), limits.edge)
        return [[next(rows) for _ in group] for group in groups]
    shape = values.shape[1:]
    features = [_ends(range(size), _outer_edge(values, limits)) for size in shape[:-1]]
    features += [_ends(range(size), limits.edge) for size in shape[-1:]]
    entries = []
    for block in _fetched(values, groups, *features):
        texts = np.array(_spelled(block.ravel(), limits.room(string_columns)), object).reshape(block.shape)
        entries.append([_nested(row, shape) for row in texts])
    return entries


def _nested(texts: Any, shape: tuple[int, ...]) -> Entry:
    """The shown texts of a row whose whole shape is `shape`."""
    return Listing(with_gap((_nested(inner, shape[1:]) for inner in texts), shape[0])) if shape else texts


def _sparse_rows(matrix: Any, rows: list[int], edge: int) -> Iterator[Entry]:
    spans = [range(*bounds) for bounds in _fetched(matrix.indptr, [[row, row + 1] for row in rows])]
    shown = [_ends(span, edge) for span in spans]
    for span, columns, numbers in zip(
        spans, _fetched(matrix.indices, shown), _fetched(matrix.data, shown), strict=True
    ):
        yield Listing(with_gap(map("{}: {}".format, columns, _spelled(numbers)), len(span)), "{}")


def _fetched(array: Array, groups: list[list[int]], *features: list[int]) -> list[NDArray[Any]]:
    """Each group of rows, at these positions of the later axes, on the host."""
    axes = [list(itertools.chain(*groups)), *features]
    if all(axes):
        with device_of(array) as device:
            joined = device.download(array[tuple(device.upload(axis.astype(np.int64)) for axis in np.ix_(*axes))])
    else:
        joined = np.empty(tuple(map(len, axes)), array.dtype)
    return np.split(joined, list(itertools.accumulate(map(len, groups))))[:-1]


# Single values. NumPy spells the numbers, so they follow its print options and share one notation.


def _spelled(values: NDArray[Any], room: int = _UNLIMITED) -> list[str]:
    """The text of each value of a flat array. A string is cut to `room` columns."""
    if not values.size:
        return []
    values = native(values)
    kind = values.dtype.kind
    formatter: Any = np.get_printoptions()["formatter"] or {}
    with np.errstate(all="ignore"):
        if kind not in _FORMATTER_KEYS or any(map(formatter.get, ["all", *_FORMATTER_KEYS[kind]])):
            return _by_numpy(values)
        if kind == "M":
            return _dates(values)
        return [_duration(value) if kind == "m" else _object(value, room) for value in values]


def _by_numpy(values: NDArray[Any]) -> list[str]:
    options = np.get_printoptions()
    if values.dtype.type.__module__ == "ml_dtypes" and "float" in values.dtype.name:
        # NumPy does not know that bfloat16 and its kin are floats.
        wants_every_digit = options["floatmode"] == "fixed" or options["formatter"]
        values = values.astype(float) if wants_every_digit else np.array([_shortest(value) for value in values])
    separator = "\0,\0"
    line = np.array2string(values, max_line_width=_UNLIMITED, threshold=_UNLIMITED, separator=separator)
    texts = line[1:-1].split(separator)
    if options["formatter"] or options["sign"] == " ":
        return texts
    # NumPy pads values to line up in columns, which sequences do not have. It pads inside a complex number too.
    return [text.replace(" ", "") if values.dtype.kind == "c" else text.strip() for text in texts]


def _shortest(value: Any) -> float:
    """The float of fewest digits that rounds to this one: 0.1 for the bfloat16 that is exactly 0.10009765625."""
    exact = float(value)
    if exact.is_integer() and abs(exact) < 1e8:  # 1024 is no longer than 1020
        return exact
    rounded = (float(f"{exact:.{digits}g}") for digits in range(1, 5))
    return next((number for number in rounded if type(value)(number) == value), exact)


def _dates(values: NDArray[np.datetime64]) -> list[str]:
    """Down to the finest unit that any of them needs, since pandas stores even whole days in nanoseconds."""
    needed = max(map(len, np.datetime_as_string(values, unit="auto")))
    texts = np.datetime_as_string(values).tolist()
    if zone_of(values):  # say that these are in UTC, and not the zone's own clock times
        needed = max(needed, len("2024-03-01T10:30"))
        return [text if text == "NaT" else f"{text[:needed]}Z" for text in texts]
    return [text[:needed] for text in texts]


def _duration(value: np.timedelta64) -> str:
    """Such as "1d2h30m" or "-4.5s". NumPy would give a bare count of the dtype's unit."""
    unit, multiple = np.datetime_data(value.dtype)
    if np.isnat(value) or unit not in _SECONDS | _DECIMALS:  # months and years have no fixed length
        return str(value)
    ticks = int(value.astype(np.int64)) * multiple
    decimals = _DECIMALS.get(unit, 0)
    seconds, fraction = divmod(abs(ticks) * _SECONDS.get(unit, 1), 10**decimals)
    text = "-" if ticks < 0 else ""
    for larger in "Dhm":
        count, seconds = divmod(seconds, _SECONDS[larger])
        text += f"{count}{larger.lower()}" if count else ""
    if fraction:
        return f"{text}{seconds}.{fraction:0{decimals}}".rstrip("0") + "s"
    return f"{text}{seconds}s" if seconds or not text else text


def _object(value: Any, room: int) -> str:
    if isinstance(value, np.str_ | np.bytes_):
        value = value.item()
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    if not isinstance(value, str | bytes):
        return " ".join(reprlib.repr(value).split())  # on one line
    return _cut(value, repr, room)


def _cut(text: Any, spell: Callable[[Any], str], room: int) -> str:
    """Shorten a string or bytes before spelling it, so that no escape sequence is cut in half."""
    if len(text) <= room and width(spell(text)) <= room:
        return spell(text)
    gap = GAP if isinstance(text, str) else GAP.encode()
    counts = range(1, min(len(text), room))
    kept = bisect.bisect_right(counts, room, key=lambda count: width(spell(text[:count] + gap)))
    return spell(text[:kept] + gap)


# Descriptions


class Field(NamedTuple):
    name: str
    values: Array  # or a CSR matrix
    depth: int  # the number of levels of offsets above its entries
    per: str  # such as " per sequence", unless it has an entry for each row

    def title(self, limits: Limits) -> str:
        return _cut(self.name, str if self.name.isprintable() else repr, limits.room(_NAME_COLUMNS))


def fields_of(batch: Batch) -> list[Field]:
    levels = 0 if batch.lod is None else len(batch.lod.levels)
    fields = []
    for name in batch:
        field = batch[name]
        values, depth = (field, 0) if is_array(field) or is_sparse(field) else (field.values, len(field.lod.levels))
        per = " per sequence" if levels == 1 else f" per sequence of level {depth}"
        fields.append(Field(name, values, depth, per if depth < levels else ""))
    return fields


def row_type(values: Array) -> str:
    """Such as "int64", "float32[768]", "datetime64[us, Asia/Tokyo]" or "sparse float32[50000]"."""
    shape = str(list(values.shape[1:])) if values.ndim > 1 else ""
    name = {"U": "str", "T": "str", "S": "bytes"}.get(values.dtype.kind, values.dtype.name)  # not "str352"
    if zone := zone_of(values):
        name = f"{name.removesuffix(']')}, {zone}]"
    prefix = "sparse " if is_sparse(values) else ""
    return f"{prefix}{'record' if values.dtype.names else name}{shape}"


def about_ragged(x: Ragged) -> str:
    return f"of {row_type(x.values)} on {x.device}: {about_lod(x.lod)}"


def about_batch(batch: Batch) -> str:
    size = counted(len(batch), "row") if batch.lod is None else about_lod(batch.lod)
    frames = "" if batch.frame_shape is None else f", frame_shape {batch.frame_shape}"
    return f"on {batch.device}: {size}, data_id {batch.data_id}{frames}"


def about_lod(lod: LoD) -> str:
    """Such as "2 sequences of 3 sub-sequences, 12 rows"."""
    counts = [counted(len(level) - 1, f"{'sub-' * depth}sequence") for depth, level in enumerate(lod.levels)]
    return f"{' of '.join(counts)}, {counted(int(lod.offsets[-1]), 'row')}"


def about_padding(lengths: Integers) -> str:
    """What padding to the longest length would cost."""
    if not len(lengths):
        return "no lengths"
    longest, rows = int(lengths.max()), int(lengths.sum())
    padded = longest * len(lengths)
    if padded == rows:
        return f"every length is {longest:,}, so there is no padding to save"
    percent = 100 * (padded - rows) // padded
    saved = f"{counted(padded - rows, 'row')} of padding saved ({percent or '<1'}% of {padded:,})"
    return f"lengths {int(lengths.min()):,} to {longest:,}; {saved}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def owners(lod: LoD, sequences: list[int]) -> list[Integers]:
    """For each level, outermost first, its sequences that hold these sequences of the last level."""
    found = [np.array(sequences, np.int64)]
    for offsets in reversed(lod.levels[:-1]):
        found.insert(0, offsets.searchsorted(found[0], side="right") - 1)
    return found


def paths(lod: LoD, sequences: list[int]) -> list[str]:
    """The index of each of these sequences of the last level, such as "1, 0" under two levels."""
    held = owners(lod, sequences)
    positions = [inner - lod.levels[level][held[level]] for level, inner in enumerate(held[1:])]
    return [", ".join(map(str, path)) for path in zip(held[0], *positions, strict=True)]


def scaled(count: int, largest: int, most: int) -> int:
    """The size of a bar, which is `most` for the largest count, and at least 1 for any above 0."""
    return max(round(most * count / largest), 1) if count else 0
