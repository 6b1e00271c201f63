"""A field of a `Batch` is a dense array, a CSR matrix, or a host array of strings. These functions take all three."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from cuseq._device import CPU, Array, Device, common_device, device_of, sparse
from cuseq._device.dtypes import unknowns
from cuseq._device.transfer import stays_on_host
from cuseq._interop import as_rows, strings
from cuseq._interop.columns import column_values, is_column
from cuseq._interop.zones import in_zone, zone_of
from cuseq._layout.integers import Integers
from cuseq._ops import rows

Field: TypeAlias = Any

_STRING_KINDS = {"O": "text", "U": "text", "T": "text", "S": "bytes"}


def as_field(name: str, value: Any) -> Field:
    if sparse.is_sparse(value):
        if value.format != "csr" or value.ndim != 2:
            raise TypeError(f"{name} must be a 2-D CSR matrix, not {value.ndim}-D {value.format}; use .tocsr()")
        return value
    if isinstance(value, list | tuple) and value and isinstance(value[0], str | bytes):
        # NumPy's own string type would pad each to the longest, and drop trailing NULs.
        return np.fromiter(value, object, len(value))
    return column_values(name, value, keeps_zone=True) if is_column(value) else as_rows(name, value)


def in_zone_of(source: Array, array: Array) -> Array:
    """Give an array of rows from `source` its time zone, which NumPy may not pass on."""
    return in_zone(array, zone_of(source))


def arrays_of(field: Field) -> tuple[Array, ...]:
    return sparse.parts(field) if sparse.is_sparse(field) else (field,)


def shared_device(named: Mapping[str, Field]) -> Device | None:
    """The common device of the fields that a GPU can hold, or None if there is no such field."""
    movable = {name: arrays_of(field)[0] for name, field in named.items() if not stays_on_host(field.dtype)}
    return common_device(**movable) if movable else None


def rows_of(field: Field, index: slice | Integers) -> Field:
    """A range of rows as a view, or the rows with these indices as a copy."""
    if sparse.is_sparse(field):
        return sparse.slice_rows(field, index) if isinstance(index, slice) else sparse.take_rows(field, index)
    return field[index] if isinstance(index, slice) else rows.gather(field, index)


def rows_of_each(fields: Mapping[str, Field], index: slice | Array) -> dict[str, Field]:
    """Apply `rows_of` to every field. The indices are uploaded or downloaded at most once."""
    if isinstance(index, slice):
        return {name: rows_of(field, index) for name, field in fields.items()}
    source = device_of(index)
    copies = {source: index}

    def index_for(field: Field) -> Array:
        target = CPU if sparse.is_sparse(field) else device_of(field)
        if target not in copies:
            with source if target is CPU else target:
                copies[target] = source.download(index) if target is CPU else target.upload(index)
        return copies[target]

    return {name: rows_of(field, index_for(field)) for name, field in fields.items()}


def joined(name: str, fields: Sequence[Field]) -> Field:
    """Concatenate the fields of this name from several batches."""
    # An empty list has no meaningful dtype, so a field with no rows is compatible with any other.
    filled = {index: field for index, field in enumerate(fields) if field.shape[0]}
    filled = filled or {0: min(fields, key=unknowns)}
    if {field.dtype.kind for field in filled.values()} == {"O", "S"}:  # one long string makes objects of the others
        filled = {index: field.astype(object, copy=False) for index, field in filled.items()}
    first_index, first = next(iter(filled.items()))
    for index, field in filled.items():
        if _kind(field) != _kind(first):
            raise ValueError(
                f"field {name!r} has {_described(field)} in batch {index}, "
                f"but {_described(first)} in batch {first_index}"
            )
    if sparse.is_sparse(first):
        return sparse.stack(list(filled.values()))
    with device_of(first) as device:
        return in_zone_of(first, device.xp.concatenate(strings.joinable(list(filled.values()))))


def _kind(field: Field) -> tuple[Any, ...]:
    """What fields must have in common to be concatenated. The width of strings and the byte order may differ."""
    dtype = _STRING_KINDS.get(field.dtype.kind) or field.dtype.newbyteorder("=").str
    return sparse.is_sparse(field), dtype, zone_of(field), field.shape[1:], device_of(arrays_of(field)[0])


def _described(field: Field) -> str:
    is_sparse, _, zone, shape, device = _kind(field)
    prefix = "sparse " if is_sparse else ""
    suffix = "" if device is CPU else f" on {device.name}"
    dtype = f"{field.dtype} in {zone}" if zone else field.dtype
    return f"{prefix}{dtype} rows of shape {shape}{suffix}"
