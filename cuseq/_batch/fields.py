"""A field of a `Batch` is a dense array, a CSR matrix, or a host array of strings. These functions take any."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from cuseq._device import CPU, Array, Device, common_device, device_of, sparse
from cuseq._device.transfer import stays_on_host
from cuseq._layout.integers import Integers
from cuseq._ops import rows
from cuseq._ragged.base import as_rows

Field: TypeAlias = Any


def as_field(name: str, value: Any) -> Field:
    if sparse.is_sparse(value):
        if value.format != "csr" or value.ndim != 2:
            raise TypeError(f"{name} must be a 2-D CSR matrix, not {value.ndim}-D {value.format}; use .tocsr()")
        return value
    if isinstance(value, list | tuple) and value and isinstance(value[0], str | bytes):
        # NumPy's own string type would pad each to the longest, and drop trailing zeros.
        return np.fromiter(value, object, len(value))
    return as_rows(name, value)


def arrays_of(field: Field) -> tuple[Array, ...]:
    return sparse.parts(field) if sparse.is_sparse(field) else (field,)


def shared_device(named: Mapping[str, Field]) -> Device | None:
    """The one device of all the fields that can move, or None if there is no such field."""
    movable = {name: arrays_of(field)[0] for name, field in named.items() if not stays_on_host(field.dtype)}
    return common_device(**movable) if movable else None


def rows_of(field: Field, index: slice | Integers) -> Field:
    """A range of rows as a view, or the rows with these numbers as a copy."""
    if sparse.is_sparse(field):
        return sparse.slice_rows(field, index) if isinstance(index, slice) else sparse.take_rows(field, index)
    return field[index] if isinstance(index, slice) else rows.gather(field, index)


def joined(name: str, fields: Sequence[Field]) -> Field:
    """The field of this name in each of several batches, end to end."""
    # An empty list says nothing of the dtype, so a field with no rows agrees with any other.
    filled = {number: field for number, field in enumerate(fields) if field.shape[0]} or {0: fields[0]}
    first_number, first = next(iter(filled.items()))
    for number, field in filled.items():
        if _kind(field) != _kind(first):
            raise ValueError(
                f"field {name!r} has {_described(field)} in batch {number}, "
                f"but {_described(first)} in batch {first_number}"
            )
    if sparse.is_sparse(first):
        return sparse.stack(list(filled.values()))
    with device_of(first) as device:
        return device.xp.concatenate(list(filled.values()))


def _kind(field: Field) -> tuple[Any, ...]:
    dtype = "text" if field.dtype.kind in "OUT" else "bytes" if field.dtype.kind == "S" else field.dtype.str
    return sparse.is_sparse(field), dtype, field.shape[1:], device_of(arrays_of(field)[0])


def _described(field: Field) -> str:
    is_sparse, _, shape, device = _kind(field)
    return f"{'sparse ' * is_sparse}{field.dtype} rows of shape {shape}" + f" on {device.name}" * (device is not CPU)
