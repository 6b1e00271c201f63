"""Lengths drawn as text and as HTML, in a size that does not grow with the batch.

Every string given to these functions is plain text. The HTML has no script or style sheet, which notebooks strip,
and takes its text and background colours from the page.
"""

from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

from cuseq._layout.integers import Integers

# A heading, and an entry for each of the `shown` lines.
Column = tuple[str, Sequence[str]]

_HEAD, _TAIL = 6, 2
_TEXT_BAR, _PROFILE_BARS = 12, 60
_FILLED, _PADDING = "#3b8ed0", "rgba(128,128,128,.25)"
_CELL = "padding:1px 14px 1px 0;border:none;white-space:nowrap;vertical-align:middle"


def shown(count: int) -> Integers:
    """Which of so many entries a view shows: the first few and the last few."""
    return np.arange(count) if count <= _HEAD + _TAIL else np.r_[:_HEAD, count - _TAIL : count]


def listed(numbers: Integers) -> str:
    """As a Python list, with the middle left out of a long one."""
    if len(numbers) <= 2 * (_HEAD + _TAIL):
        return str(numbers.tolist())
    return f"[{', '.join(_with_gap(map(str, numbers[shown(len(numbers))]), len(numbers), '...'))}]"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def summary(levels: Sequence[Integers]) -> str:
    """Such as "2 sequences of 3 sub-sequences, 12 rows"."""
    nouns = [f"{'sub-' * depth}sequence" for depth in range(len(levels))]
    sequences = " of ".join(counted(len(level) - 1, noun) for level, noun in zip(levels, nouns, strict=True))
    return f"{sequences}, {counted(int(levels[-1][-1]), 'row')}"


def saving(lengths: Integers) -> str:
    """What padding to the longest length would cost."""
    longest, rows = int(lengths.max(initial=0)), int(lengths.sum())
    padded = longest * len(lengths)
    if padded == rows:
        return f"every length is {longest:,}, so there is no padding to save" if len(lengths) else "no lengths"
    percent = 100 * (padded - rows) // padded
    saved = f"{counted(padded - rows, 'row')} of padding saved ({percent or '<1'}% of {padded:,})"
    return f"lengths {int(lengths.min()):,} to {longest:,}; {saved}"


def paths(levels: Sequence[Integers]) -> list[str]:
    """The index of each shown sequence of the last level, such as "1, 0" under two levels."""
    numbers, places = shown(len(levels[-1]) - 1), []
    for offsets in reversed(levels[:-1]):
        owners = offsets.searchsorted(numbers, side="right") - 1
        places.append(numbers - offsets[owners])
        numbers = owners
    return [", ".join(map(str, path)) for path in zip(numbers, *reversed(places), strict=True)]


def text_bars(labels: Sequence[str], lengths: Integers, notes: Sequence[str] | None = None) -> list[str]:
    """A line for each shown length: `#` for rows and `.` for the padding that they would need."""
    longest = int(lengths.max(initial=0))
    width, margin, lines = min(longest, _TEXT_BAR), max(map(len, labels), default=0), []
    for label, length, note in zip(labels, lengths[shown(len(lengths))], notes or [""] * len(labels), strict=True):
        bar = "#" * -(-int(length) * width // max(longest, 1))
        lines.append(f"  {label:>{margin}} |{bar:.<{width}}| {length:>{len(str(longest))}}  {note}".rstrip())
    return _with_gap(lines, len(lengths), "  ...")


def html_view(title: str, about: str, *parts: str) -> str:
    """A whole view, from the HTML that the functions below give."""
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="font-size:13px;line-height:1.5;overflow-x:auto">'
        f"<div><b>{escape(title)}</b> {escape(about)}</div>{''.join(parts)}</div>"
    )


def html_note(text: str) -> str:
    return f'<div style="opacity:.75">{escape(text)}</div>'


def html_bars(headings: tuple[str, str], labels: Sequence[str], lengths: Integers, *columns: Column) -> str:
    """A table with a bar for each shown length, over the padding that it would need."""
    longest = max(int(lengths.max(initial=0)), 1)
    bars = [
        f'<span style="display:inline-block;width:120px;height:10px;margin-right:6px;background:{_PADDING}">'
        f'<span style="display:block;width:{max(100 * int(length) / longest, 1) if length else 0:.0f}%;height:10px;'
        f'background:{_FILLED}"></span></span>{length:,}'
        for length in lengths[shown(len(lengths))]
    ]
    marked_up = [(headings[0], list(map(escape, labels))), (headings[1], bars), *map(_as_code, columns)]
    return _table(marked_up, len(lengths))


def html_sequences(levels: Sequence[Integers], *columns: Column) -> str:
    """The lengths of the last level, beside these columns, and the padding saved."""
    lengths = np.diff(levels[-1])
    bars = html_bars(("sequence", "length"), paths(levels), lengths, *columns)
    return bars + html_profile(lengths) + html_note(saving(lengths))


def html_rows(count: int, *columns: Column) -> str:
    """A table of the shown rows, where there are no lengths to draw."""
    return _table([("row", list(map(str, shown(count)))), *map(_as_code, columns)], count)


def html_profile(lengths: Integers) -> str:
    """The whole batch as a padded rectangle, longest sequence first; nothing if a table shows every length."""
    if len(lengths) <= _HEAD + _TAIL or not lengths.any():
        return ""
    count = min(len(lengths), _PROFILE_BARS)
    samples = np.sort(lengths)[np.linspace(len(lengths) - 1, 0, count).round().astype(np.int64)]
    bars = "".join(
        f'<span style="flex:1;height:{height:.0f}%;background:{_FILLED}"></span>'
        for height in np.ceil(samples / samples[0] * 100)
    )
    return (
        '<div title="All sequences, longest first. Grey is the padding saved." style="display:flex;'
        f'align-items:flex-end;width:300px;height:40px;margin:4px 0;background:{_PADDING}">{bars}</div>'
    )


def _as_code(column: Column) -> Column:
    style = "background:none;color:inherit;padding:0;white-space:pre"
    return column[0], [f'<code style="{style}">{escape(entry)}</code>' for entry in column[1]]


def _table(columns: Sequence[Column], count: int) -> str:
    """From plain headings and entries that are HTML already."""
    if not count:
        return ""

    def line(tag: str, cells: Iterable[str]) -> str:
        marked_up = "".join(f'<{tag} style="{_CELL};text-align:left">{cell}</{tag}>' for cell in cells)
        return f'<tr style="background:none">{marked_up}</tr>'

    lines = [line("td", cells) for cells in zip(*(entries for _, entries in columns), strict=True)]
    body = "".join(_with_gap(lines, count, line("td", ["&#8942;"])))
    style = "border-collapse:collapse;border:none;margin:4px 0;font-size:inherit;color:inherit;table-layout:auto"
    return f'<table style="{style}">{line("th", (escape(heading) for heading, _ in columns))}{body}</table>'


def _with_gap(entries: Iterable[str], count: int, gap: str) -> list[str]:
    marked = list(entries)
    if count > len(marked):
        marked.insert(_HEAD, gap)
    return marked
