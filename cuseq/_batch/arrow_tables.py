"""Converting a batch to and from an Arrow table that has one row for each outermost sequence."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from cuseq._batch.depths import Depths, depth_of, levels_above
from cuseq._batch.fields import Field
from cuseq._device import sparse
from cuseq._device.optional import require
from cuseq._interop.arrow_reader import read_arrow
from cuseq._interop.arrow_writer import innermost_type
from cuseq._interop.columns import as_arrow, is_a
from cuseq._interop.nesting import Nulls
from cuseq._interop.tables import columns_of, readable_table
from cuseq._layout.lod import LoD, check_same_offsets
from cuseq._ragged.conversions.arrow_lists import needs_large, to_arrow

_LABELS = b"cuseq"  # the key in the schema's metadata
_NO_LABELS = {"data_id": 0, "frame_shape": None}
_OBJECTS = {b"cuseq": b"objects"}  # the metadata of a column whose nulls only an object array can hold


def to_table(fields: Mapping[str, Field], lod: LoD | None, depths: Depths, **labels: Any) -> Any:
    if not fields and lod is not None:
        raise ValueError("the batch has no fields, and a table with no columns cannot hold its offsets")
    pa = require("pyarrow")
    columns = {name: _to_column(f"field {name!r}", fields[name], levels_above(lod, depths[name])) for name in fields}
    schema = [pa.field(name, column.type, metadata=_mark(fields[name], column)) for name, column in columns.items()]
    metadata = None if labels == _NO_LABELS else {_LABELS: json.dumps(labels)}
    return pa.table(columns, pa.schema(schema, metadata))


def from_table(table: Any, nulls: Nulls) -> tuple[dict[str, Field], LoD | None, Depths, dict[str, Any]]:
    """The fields, their offsets and depths, and the batch's `data_id` and `frame_shape`."""
    table = readable_table(table)
    fields, lods = {}, {}
    for name, column in columns_of(table).items():
        label = f"column {name!r}"
        nested = read_arrow(label, as_arrow(label, column), as_objects=_is_marked(table, name))
        fields[name], lengths = nested.split(nested.levels, nulls)
        lods[name] = LoD.from_lengths(*lengths) if lengths else None
    return fields, _shared_offsets(lods), {name: depth_of(lod) for name, lod in lods.items()}, _labels_of(table)


def _mark(field: Field, column: Any) -> dict[bytes, bytes] | None:
    """Mark integers or booleans that were objects. Do so even if none is None, so that all shards have one schema."""
    types = require("pyarrow").types
    kind = innermost_type(column.type)
    return _OBJECTS if field.dtype == object and (types.is_integer(kind) or types.is_boolean(kind)) else None


def _is_marked(table: Any, name: str) -> bool:
    return is_a(table, "pyarrow", "Table", "RecordBatch") and table.field(name).metadata == _OBJECTS


def _labels_of(table: Any) -> dict[str, Any]:
    metadata = table.schema.metadata if is_a(table, "pyarrow", "Table", "RecordBatch") else None
    stored = json.loads((metadata or {}).get(_LABELS, "{}"))
    return {name: stored.get(name, default) for name, default in _NO_LABELS.items()}


def _to_column(label: str, field: Field, lod: LoD | None) -> Any:
    if sparse.is_sparse(field):
        raise TypeError(f"{label} is sparse, and Arrow has no such column; make it dense, or select the other fields")
    offsets = LoD([0, len(field)]) if lod is None else lod
    try:
        lists = to_arrow(field, offsets, needs_large(offsets))
    except (TypeError, ValueError, NotImplementedError, OverflowError) as error:
        raise TypeError(f"{label} cannot become an Arrow column: {error}") from None
    _check_single_values(label, field, lists.type, len(offsets.levels))
    return lists.values if lod is None else lists


def _check_single_values(label: str, field: Field, kind: Any, levels: int) -> None:
    """Raise for objects that are lists, which would be read back as a level, or dicts, which could not be read."""
    for _ in range(levels + field.ndim - 1):
        kind = kind.value_type
    if require("pyarrow").types.is_nested(kind):
        raise TypeError(
            f"{label} holds objects that would become {kind}, which from_arrow cannot read back; "
            "make a field of each part, or select the other fields"
        )


def _shared_offsets(lods: Mapping[str, LoD | None]) -> LoD | None:
    """The offsets of the deepest column. Those of every other must be its outermost levels."""
    owner = max(lods, key=lambda name: depth_of(lods[name]), default="")
    shared = lods.get(owner)
    for name, lod in lods.items():
        if lod is not None and (expected := levels_above(shared, len(lod.levels))) is not None:
            check_same_offsets(f"column {name!r}", lod, f"column {owner!r}", expected)
    return shared
