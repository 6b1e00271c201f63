"""How a `Batch` looks at a prompt and in a notebook. Each field on a GPU costs a wait."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from cuseq._batch.fields import Field
from cuseq._layout import drawing
from cuseq._layout.lod import LoD
from cuseq._ragged.preview import row_previews, row_type, sequence_previews, shortened

if TYPE_CHECKING:
    from cuseq._batch.batch import Batch


def as_text(batch: Batch, fields: Mapping[str, Field]) -> str:
    lines = [f"Batch {_about(batch)}"]
    for name, field in fields.items():
        (first_rows,) = sequence_previews(field, LoD([0, field.shape[0]]))
        lines.append(f"  {_heading(name, field)} = {first_rows}")
    if batch.lod is not None:
        bars = drawing.text_bars(drawing.paths(batch.lod.levels), batch.lod.lengths)
        lines += [f"  {batch.lod!r}", *bars, f"  {drawing.saving(batch.lod.lengths)}"]
    return "\n".join(lines)


def as_html(batch: Batch, fields: Mapping[str, Field]) -> str:
    lod, rows = batch.lod, drawing.shown(len(batch))
    columns = [
        (_heading(name, field), row_previews(field, rows) if lod is None else sequence_previews(field, lod))
        for name, field in fields.items()
    ]
    table = drawing.html_rows(len(batch), *columns) if lod is None else drawing.html_sequences(lod.levels, *columns)
    # A table of nothing has no headings to name the fields.
    is_empty = not len(batch if lod is None else lod.lengths)
    names = drawing.html_note(", ".join(heading for heading, _ in columns)) if is_empty else ""
    return drawing.html_view("Batch", _about(batch), names, table)


def _about(batch: Batch) -> str:
    size = drawing.counted(len(batch), "row") if batch.lod is None else drawing.summary(batch.lod.levels)
    frames = "" if batch.frame_shape is None else f", frame_shape {batch.frame_shape}"
    return f"on {batch.device}: {size}, data_id {batch.data_id}{frames}"


def _heading(name: str, field: Field) -> str:
    return f"{shortened(name) if name.isprintable() else repr(shortened(name))}: {row_type(field)}"
