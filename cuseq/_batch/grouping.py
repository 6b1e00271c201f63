"""Grouping the rows of a table into one sequence for each key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from cuseq._batch.fields import Field, as_field, rows_of_each, shared_device
from cuseq._device import CPU, sparse
from cuseq._device.transfer import transfer
from cuseq._interop.arrow_codes import coded, declared_ranks
from cuseq._interop.arrow_reader import read_arrow
from cuseq._interop.columns import as_arrow, holds_numpy, is_pandas_text, offers_arrow
from cuseq._interop.foreign import as_features
from cuseq._interop.ordinals import Ordinals, is_missing, ordinals_of
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD
from cuseq._ops.groups import group_rows
from cuseq._ragged import Ragged


class _Column(NamedTuple):
    values: Field
    codes: Integers | None = None  # if there are any, row `i` is `values[codes[i]]`
    ranks: Ordinals | None = None  # if Arrow has found the order of the rows


def grouped(given: Mapping[str, Any], key: str, order_by: str | None) -> tuple[dict[str, Field], LoD]:
    """Return the reordered columns as fields, and the offsets of the groups. The order is computed on the host."""
    _check_named("key", key, given)
    if order_by is not None:
        _check_named("order_by", order_by, given)
    columns = {name: _read(f"column {name!r}", column, name in (key, order_by)) for name, column in given.items()}
    # Strings are reordered as integer codes, and decoded last.
    encoded = {name: column.values if column.codes is None else column.codes for name, column in columns.items()}
    _check_same_rows(encoded, key)
    shared_device({f"column {name!r}": column.values for name, column in columns.items()})

    keys = _ordinals(f"key column {key!r}", columns[key], may_be_missing=False)
    within = None if order_by is None else _ordinals(f"column {order_by!r}", columns[order_by])
    order, offsets = group_rows(keys, within)

    fields = rows_of_each(encoded, order)
    for name, column in columns.items():
        if column.codes is not None:
            fields[name] = column.values.take(fields[name])
    return fields, LoD(offsets)


def _read(label: str, column: Any, is_sort_key: bool) -> _Column:
    """Read a column that has one entry per row. Lists must all have the same length, and become feature axes."""
    if isinstance(column, Ragged):
        raise TypeError(f"{label} is a Ragged, but must have one entry for each row; pass its values")
    if not offers_arrow(column) or (holds_numpy(column) and not is_pandas_text(column)):
        field = as_field(label, column)
        return _Column(field if sparse.is_sparse(field) else as_features(label, field))
    array = as_arrow(label, column)
    text = coded(array, even_if_distinct=is_sort_key)
    values = text.strings() if text else read_arrow(label, array).split(levels=0)[0]
    ranks = None
    if is_sort_key and getattr(array.type, "ordered", False):
        ranks = declared_ranks(label, array)
    elif is_sort_key and text:
        ranks = text.ranks()
    return _Column(values, text.codes if text else None, ranks)


def _check_named(argument: str, name: Any, columns: Mapping[str, Any]) -> None:
    if not isinstance(name, str):
        advice = "; to use several, combine them into one column first" if isinstance(name, list | tuple) else ""
        raise TypeError(f"{argument} must be the name of one column, not {type(name).__name__}{advice}")
    if name not in columns:
        raise ValueError(f"{argument} is {name!r}, but the table's columns are {list(columns)}")


def _check_same_rows(fields: Mapping[str, Field], key: str) -> None:
    expected = fields[key].shape[0]
    for name, field in fields.items():
        if field.shape[0] != expected:
            raise ValueError(f"column {name!r} has {field.shape[0]} rows, but column {key!r} has {expected}")


def _ordinals(label: str, column: _Column, may_be_missing: bool = True) -> Ordinals:
    values, codes, ranks = column
    if sparse.is_sparse(values) or values.ndim != 1:
        raise ValueError(f"{label} must hold one value per row to be sorted, but has rows of shape {values.shape[1:]}")
    values = transfer(values, CPU)
    ordinals = ordinals_of(label, values) if ranks is None else ranks
    if not may_be_missing and len(ordinals):
        row = int(ordinals.argmax())  # missing values come last, so this is the first of them, if there is one
        if is_missing(values[row if codes is None else codes[row]]):
            raise ValueError(f"{label} is null or NaN in row {row}; fill or drop it first")
    return ordinals
