"""The view in a notebook.

There is no script, style sheet or SVG, which notebooks strip. Text and background take their colours from the page.
"""

import itertools
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from cuseq._batch import Batch
from cuseq._layout.integers import Integers, ceil_div
from cuseq._layout.lod import LoD
from cuseq._layout.plan import Plan
from cuseq._ragged import Ragged
from cuseq._views import contents
from cuseq._views.contents import Entry, Field, Limits, counted, line_width, scaled, width, with_gap, words

_FIELDS_PER_TABLE = 4
_MOST_BRIEF_FIELDS = 12
_SHARED_LINES = 2.6  # the total width of one sequence's fields in a brief table, in units of `linewidth`
_LEAST_WRAPPED_COLUMNS = 22  # on a narrow page, scrolling is better than one value per line
_MOST_BINS = 12
_LADDERS = (1, 2, 5), (1, 3), (1,)  # the round numbers in each power of ten, from fine to coarse
_BAR_PIXELS, _CHART_PIXELS = 64, 48
_BLUE, _GREY = "#3b8ed0", "rgba(128,128,128,.25)"
_FAINT = "font-weight:normal;opacity:.7"
_CELL = "padding:2px 14px 2px 0;border:none;max-width:none;text-align:left"
_CODE = "font-family:Menlo,Consolas,'DejaVu Sans Mono',monospace;font-size:12px;white-space:normal"

_Column = list[str]  # the HTML of a heading, and then of a cell for each line that is shown


def ragged_html(x: Ragged) -> str:
    limits = Limits(x)
    values = _entries("values", contents.list_sequences(x.values, x.lod, limits), limits.room(line_width()))
    table = _table([*_sequence_columns(x.lod, limits), values], limits)
    return _view("Ragged", contents.about_ragged(x), table, _footer(x.lod.lengths, limits))


def batch_html(batch: Batch) -> str:
    limits = Limits(batch)
    fields = contents.fields_of(batch)
    tabled = min(len(fields), _MOST_BRIEF_FIELDS) if limits.is_brief else len(fields)
    tables = max(ceil_div(tabled, _FIELDS_PER_TABLE), 1)
    edges = [ceil_div(tabled * table, tables) for table in range(tables + 1)]
    parts = [_field_table(fields[start:stop], batch.lod, limits) for start, stop in itertools.pairwise(edges)]
    if others := [f"{field.title(limits)}: {contents.row_type(field.values)}" for field in fields[tabled:]]:
        parts.append(_note(f"and {counted(len(others), 'more field')}: {', '.join(others)}"))
    if batch.lod is not None:
        parts.append(_footer(batch.lod.lengths, limits))
    return _view("Batch", contents.about_batch(batch), *parts)


def lod_html(lod: LoD) -> str:
    limits = Limits(lod)
    levels = [_labelled(f"level {number}", level, limits) for number, level in enumerate(lod.levels)]
    rows = _labels("rows", [f"{lod.offsets[line]}:{lod.offsets[line + 1]}" for line in limits.lines])
    table = _table([*_sequence_columns(lod, limits), rows], limits)
    return _view("LoD", f"of {contents.about_lod(lod)}", *levels, table, _footer(lod.lengths, limits))


def plan_html(plan: Plan) -> str:
    limits = Limits(plan)
    edges = plan.step_offsets
    running = np.diff(edges)
    sources = [contents.list_integers(plan.row_index[edges[step] : edges[step + 1]], limits) for step in limits.lines]
    columns = [
        _labels("step", limits.lines),
        _bars("sequences running", running[limits.lines].tolist()),
        _entries("source rows", sources, limits.room(line_width())),
    ]
    ended = -np.diff(running, prepend=len(plan.order), append=0)  # the number of sequences of each length
    lengths = np.repeat(np.arange(len(ended)), ended)
    counts = counted(len(plan.order), "sequence"), counted(len(running), "step"), counted(len(plan.row_index), "row")
    order = _labelled("order", plan.order, limits)
    return _view("Plan", f"of {', '.join(counts)}", order, _table(columns, limits), _footer(lengths, limits))


def _view(title: str, about: str, *parts: str) -> str:
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="font-size:13px;line-height:1.4">'
        f"<div><b>{title}</b> {escape(about)}</div>{''.join(parts)}</div>"
    )


def _note(text: str) -> str:
    return f'<div style="{_FAINT}">{escape(text)}</div>'


def _labelled(label: str, numbers: Integers, limits: Limits) -> str:
    pieces = words(contents.list_integers(numbers, limits), limits.room(line_width()))
    return f'<div><span style="{_FAINT}">{label}</span> <span style="{_CODE}">{_spans(pieces)}</span></div>'


def _spans(pieces: list[str]) -> str:
    """Put each piece in an inline block, which avoids line breaks inside it and isolates right-to-left text."""
    return " ".join(f'<span style="display:inline-block;white-space:pre-wrap">{escape(p)}</span>' for p in pieces)


# Tables


def _field_table(fields: list[Field], lod: LoD | None, limits: Limits) -> str:
    columns = [_labels("row", limits.lines)] if lod is None else _sequence_columns(lod, limits)
    share = _SHARED_LINES / max(len(fields), _SHARED_LINES)
    room = limits.room(int(line_width() * share))
    for field in fields:
        entries: Sequence[Entry]
        if lod is None or field.per:
            rows = limits.lines if lod is None else contents.owners(lod, limits.lines)[field.depth].tolist()
            entries = contents.list_rows(field.values, rows, limits, room)
        else:
            entries = contents.list_sequences(field.values, lod, limits)
        columns.append(_entries(field.title(limits), entries, room, contents.row_type(field.values) + field.per))
    return _table(columns, limits)


def _sequence_columns(lod: LoD, limits: Limits) -> list[_Column]:
    lengths = lod.lengths[limits.lines].tolist()
    return [_labels("sequence", contents.paths(lod, limits.lines)), _bars("length", lengths)]


def _labels(heading: str, indices: Iterable[int | str]) -> _Column:
    return [heading, *(f'<span style="white-space:nowrap">{index}</span>' for index in indices)]


def _bars(heading: str, lengths: list[int]) -> _Column:
    """Each length in blue, over its padding to the longest of them in grey."""
    longest = max(lengths, default=0)
    cells = [
        f'<span style="white-space:nowrap"><span style="display:inline-block;width:{_BAR_PIXELS}px;margin-right:6px;'
        f'background:{_GREY}"><span style="display:block;width:{scaled(length, longest, _BAR_PIXELS)}px;height:9px;'
        f'background:{_BLUE}"></span></span>{length:,}</span>'
        for length in lengths
    ]
    return [heading, *cells]


def _entries(heading: str, entries: Iterable[Entry], room: int, subheading: str = "") -> _Column:
    """Each entry cut to `room` columns of text, which the browser wraps between values."""
    cells = [words(entry, room) for entry in entries]
    least = min(max((width(" ".join(pieces)) for pieces in cells), default=0), _LEAST_WRAPPED_COLUMNS)
    style = f"{_CODE};line-height:18px;min-width:{least + 0.5}ch;overflow-wrap:anywhere"
    top = f'<div style="overflow-wrap:anywhere">{escape(heading)}</div>{_note(subheading) if subheading else ""}'
    return [top, *(f'<div style="{style}">{_spans(pieces)}</div>' for pieces in cells)]


def _table(columns: list[_Column], limits: Limits) -> str:
    """It scrolls sideways if even wrapped cells do not fit."""
    headings, *lines = zip(*columns, strict=True)
    gap = _line("td", ["&#8942;", *[""] * (len(columns) - 1)])
    body = _line("th", headings) + "".join(with_gap((_line("td", cells) for cells in lines), limits.all_lines, gap))
    style = "border-collapse:collapse;border:none;margin:0;width:auto;table-layout:auto;font-size:inherit;color:inherit"
    return f'<div style="overflow-x:auto;margin:4px 0"><table style="{style}">{body}</table></div>'


def _line(tag: str, cells: Iterable[str]) -> str:
    style = f"{_CELL};vertical-align:{'bottom' if tag == 'th' else 'top'}"
    marked_up = "".join(f'<{tag} style="{style}">{cell}</{tag}>' for cell in cells)
    return f'<tr style="background:none;border-bottom:1px solid {_GREY}">{marked_up}</tr>'


# The chart of lengths


class _Bin(NamedTuple):
    shortest: int
    longest: int
    sequences: int


def _footer(lengths: Integers, limits: Limits) -> str:
    """A note of the padding saved, below a chart of the lengths if the table leaves some out."""
    chart = _chart(lengths) if len(limits.lines) < limits.all_lines else ""
    return chart + _note(contents.about_padding(lengths))


def _chart(lengths: Integers) -> str:
    """Every bar carries its count, so a tail of a few sequences can be read beside a peak of millions."""
    bins, is_logarithmic = _histogram(lengths)
    tallest = max(each.sequences for each in bins)
    axes = (
        f'<div style="flex:none;padding-right:8px;text-align:right;{_FAINT}">'
        f'<div style="height:{_CHART_PIXELS + 17}px;line-height:{_CHART_PIXELS + 17}px">sequences</div>'
        f"<div>length</div>{'<div>(log scale)</div>' * is_logarithmic}</div>"
    )
    bars = "".join(_chart_bar(*each, tallest) for each in bins)
    return f'<div style="display:flex;overflow-x:auto;margin:10px 0 4px;font-size:11px">{axes}{bars}</div>'


def _chart_bar(shortest: int, longest: int, sequences: int, tallest: int) -> str:
    label = [f"{shortest:,}"] if shortest == longest else [f"{shortest:,}", f"to {longest:,}"]
    return (
        f'<div title="{counted(sequences, "sequence")} of length {" ".join(label)}" '
        f'style="flex:0 1 56px;text-align:center;white-space:nowrap">'
        f'<div style="display:flex;flex-direction:column;justify-content:flex-end;height:{_CHART_PIXELS + 16}px;'
        f'padding:0 2px;border-bottom:1px solid {_GREY}"><div>{f"{sequences:,}" if sequences else ""}</div>'
        f'<div style="flex:none;height:{scaled(sequences, tallest, _CHART_PIXELS)}px;background:{_BLUE}"></div></div>'
        f'<div style="padding:0 4px;{_FAINT}">{"".join(f"<div>{part}</div>" for part in label)}</div></div>'
    )


def _histogram(lengths: Integers) -> tuple[list[_Bin], bool]:
    """Bins with round edges, and whether they grow. They do if a heavy tail would put most sequences in the first."""
    shortest, longest = int(lengths.min()), int(lengths.max())
    step = next(step for step in _round_numbers(_LADDERS[0]) if longest // step - shortest // step < _MOST_BINS)
    bins = _bins(lengths, [shortest, *range((shortest // step + 1) * step, longest + 1, step), longest + 1])
    is_heavy_tailed = step > 1 and longest >= 10 * shortest and bins[0].sequences > len(lengths) / 2
    if not is_heavy_tailed:
        return bins, False
    for ladder in _LADDERS:
        edges = [edge for edge in _round_numbers(ladder) if shortest < edge <= longest]
        bins = _with_empty_runs_joined(_bins(lengths, [shortest, *edges, longest + 1]))
        if len(bins) <= _MOST_BINS:
            break
    return bins, True


def _bins(lengths: Integers, edges: list[int]) -> list[_Bin]:
    counts = np.diff([np.count_nonzero(lengths < edge) for edge in edges]).tolist()
    spans = itertools.pairwise(edges)
    return [_Bin(start, stop - 1, count) for (start, stop), count in zip(spans, counts, strict=True)]


def _with_empty_runs_joined(bins: list[_Bin]) -> list[_Bin]:
    """So that one far outlier does not use up all the bins."""
    joined = bins[:1]
    for following in bins[1:]:
        if following.sequences or joined[-1].sequences:
            joined.append(following)
        else:
            joined[-1] = joined[-1]._replace(longest=following.longest)
    return joined


def _round_numbers(ladder: tuple[int, ...]) -> list[int]:
    """Ascending, as far as int64 goes."""
    return [digit * 10**power for power in range(19) for digit in ladder]
