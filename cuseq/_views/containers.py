"""The views of `Ragged` and `Batch`."""

import math
from collections.abc import Mapping, Sequence

from cuseq._views import markup, text
from cuseq._views.excerpts import Excerpts, row_type, size_of
from cuseq._views.formatting import field_name
from cuseq._views.layouts import about_lengths, lod_text, sequence_columns
from cuseq._views.lengths import counted, summary
from cuseq._views.limits import Limits, line_width
from cuseq._views.listing import Entry
from cuseq._views.subjects import Batch, LoD, Ragged, Values

_NAME_COLUMNS = 60
_FIELDS_PER_TABLE = 4
_MAX_BRIEF_FIELDS = 12
_SHARED_LINES = 2.6  # the total width of one sequence's fields in a brief table, in units of `linewidth`


def ragged_text(x: Ragged) -> str:
    limits = Limits.of(size_of(x.values), len(x.lod.lengths))
    sequences = Excerpts(x.values, limits).of_sequences(x.lod)
    return "\n".join([text.sentence(f"Ragged {_about_ragged(x)}"), *text.sequences(x.lod, limits, sequences)])


def ragged_html(x: Ragged) -> str:
    limits = Limits.of(size_of(x.values), len(x.lod.lengths))
    sequences = Excerpts(x.values, limits).of_sequences(x.lod)
    values = markup.entries("values", sequences, limits.room(line_width()))
    table = markup.table([*sequence_columns(x.lod, limits), values], len(x.lod.lengths))
    return markup.view("Ragged", _about_ragged(x), table, about_lengths(x.lod, limits))


def batch_text(batch: Batch, fields: Mapping[str, Values], depths: Mapping[str, int]) -> str:
    limits = _limits_of(batch, fields)
    lines = [text.sentence(f"Batch {_about_batch(batch)}")]
    for name, field in fields.items():
        rows = Excerpts(field, limits).of_all_rows()
        label = f"  {_name_and_type(name, field, limits)}{_per(batch.lod, depths[name])} = "
        lines.append(text.labelled(label, rows, limits))
    if batch.lod is not None:
        lines += [lod_text(batch.lod, indent="  "), *text.sequences(batch.lod, limits)]
    return "\n".join(lines)


def batch_html(batch: Batch, fields: Mapping[str, Values], depths: Mapping[str, int]) -> str:
    limits = _limits_of(batch, fields)
    names = list(fields)
    tabled = names[:_MAX_BRIEF_FIELDS] if limits.is_brief else names
    tables = [{name: fields[name] for name in some} for some in _split_into_tables(tabled)]
    parts = [_table(batch, some, depths, limits) for some in tables]
    if others := [_name_and_type(name, fields[name], limits) for name in names[len(tabled) :]]:
        parts.append(markup.note(f"and {counted(len(others), 'more field')}: {', '.join(others)}"))
    if batch.lod is not None:
        parts.append(about_lengths(batch.lod, limits))
    return markup.view("Batch", _about_batch(batch), *parts)


def _table(batch: Batch, fields: Mapping[str, Values], depths: Mapping[str, int], limits: Limits) -> str:
    lod = batch.lod
    columns = [markup.labels("row", limits.lines)] if lod is None else sequence_columns(lod, limits)
    share = _SHARED_LINES / max(len(fields), _SHARED_LINES)
    room = limits.room(int(line_width() * share))
    for name, field in fields.items():
        excerpts = Excerpts(field, limits)
        per = _per(lod, depths[name])
        entries: Sequence[Entry]
        if lod is None or per:
            entries = excerpts.of_single_rows(_owners(lod, depths[name], limits.lines), room)
        else:
            entries = excerpts.of_sequences(lod)
        columns.append(
            markup.entries(field_name(name, limits.room(_NAME_COLUMNS)), entries, room, row_type(field) + per)
        )
    return markup.table(columns, _line_count(batch))


def _per(lod: LoD | None, depth: int) -> str:
    """What follows the type of a field that has an entry for each sequence, below `depth` levels of offsets."""
    if lod is None or depth == len(lod.levels):
        return ""
    return " per sequence" if len(lod.levels) == 1 else f" per sequence of level {depth}"


def _owners(lod: LoD | None, level: int, lines: list[int]) -> list[int]:
    """For these sequences of the last level, the sequences of this level that contain them."""
    for offsets in () if lod is None else reversed(lod.levels[level:-1]):
        lines = (offsets.searchsorted(lines, side="right") - 1).tolist()
    return lines


def _split_into_tables(names: list[str]) -> list[list[str]]:
    """Divide the names evenly among as few tables as possible."""
    tables = math.ceil(len(names) / _FIELDS_PER_TABLE) or 1
    edges = [math.ceil(len(names) * table / tables) for table in range(tables + 1)]
    return [names[edges[table] : edges[table + 1]] for table in range(tables)]


def _limits_of(batch: Batch, fields: Mapping[str, Values]) -> Limits:
    return Limits.of(sum(map(size_of, fields.values())), _line_count(batch))


def _line_count(batch: Batch) -> int:
    return len(batch) if batch.lod is None else len(batch.lod.lengths)


def _about_ragged(x: Ragged) -> str:
    return f"of {row_type(x.values)} on {x.device}: {summary(x.lod)}"


def _about_batch(batch: Batch) -> str:
    size = counted(len(batch), "row") if batch.lod is None else summary(batch.lod)
    frames = "" if batch.frame_shape is None else f", frame_shape {batch.frame_shape}"
    return f"on {batch.device}: {size}, data_id {batch.data_id}{frames}"


def _name_and_type(name: str, field: Values, limits: Limits) -> str:
    return f"{field_name(name, limits.room(_NAME_COLUMNS))}: {row_type(field)}"
