"""Reading the columns of a table from any supported library."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from cuseq._batch.arrow_columns import Coded, read_arrow_column
from cuseq._batch.fields import Field, as_field
from cuseq._device import sparse
from cuseq._device.optional import require
from cuseq._interop.foreign import is_a
from cuseq._ragged import Ragged
from cuseq._ragged.arguments import read_values


def readable_table(table: Any) -> Any:
    """Return a mapping, a data frame or an Arrow table. Any other stream is read in full, as it may be single-use."""
    if is_a(table, "pandas", "DataFrame") or is_a(table, "polars", "DataFrame") or is_a(table, "pyarrow", "Table"):
        return table
    problem = f"table must be a dict of columns, or a pandas, polars or Arrow table, not {type(table).__name__}"
    if hasattr(table, "__arrow_c_stream__"):
        pa = require("pyarrow")
        try:
            return pa.RecordBatchReader.from_stream(table).read_all()
        except pa.ArrowInvalid as error:
            raise TypeError(f"{problem}. Arrow says: {error}") from None
    if not callable(getattr(table, "keys", None)):
        raise TypeError(f"{problem}; collect() it first" if is_a(table, "polars", "LazyFrame") else problem)
    return table


def columns_of(table: Any) -> dict[str, Any]:
    """Return the columns of a `readable_table` by name, each in its own library's type.

    A data frame is read directly, because its Arrow stream would drop a named range index and turn Python objects
    into their addresses.
    """
    if is_a(table, "pandas", "DataFrame"):
        return _by_name([*_index_columns(table.index), *table.items()])
    if is_a(table, "polars", "DataFrame"):
        return table.to_dict()
    if is_a(table, "pyarrow", "Table"):
        return _by_name(zip(table.column_names, table.columns, strict=True))
    return _by_name(dict(table).items())


def read_column(label: str, column: Any, *, is_sort_key: bool) -> Field | Coded:
    """Read a column that has one entry per row."""
    if isinstance(column, Ragged):
        raise TypeError(f"{label} is a Ragged, but must have one entry for each row; pass its values")
    if _holds_numpy(column):
        column = column.to_numpy()
    if _offers_arrow(column):
        return read_arrow_column(label, as_arrow(label, column), is_sort_key=is_sort_key)
    field = as_field(label, column)
    return field if sparse.is_sparse(field) else read_values(label, field)


def as_arrow(label: str, column: Any) -> Any:
    """Convert a column to an Arrow chunked array."""
    pa = require("pyarrow")
    if isinstance(column, pa.ChunkedArray):
        return column
    if _holds_polars_objects(column):
        raise TypeError(f"{label} holds Python objects, for which Arrow has no type")
    is_stream = hasattr(column, "__arrow_c_stream__") and not _is_pandas(column)
    try:
        array = pa.chunked_array(column) if is_stream else pa.array(column)
    except (TypeError, ValueError, NotImplementedError, OverflowError) as error:
        raise TypeError(f"{label} has a type that Arrow cannot read: {error}") from None
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _by_name(columns: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    named = {}
    for name, column in columns:
        if not isinstance(name, str):
            raise TypeError(f"a column's name must be a string, not {name!r}")
        if name in named:
            raise ValueError(f"the table has two columns called {name!r}; rename or drop one first")
        named[name] = column
    return named


def _index_columns(index: Any) -> list[tuple[Any, Any]]:
    """The levels of a pandas index, named as by `reset_index`. An unnamed integer index is left out."""
    if index.nlevels == 1 and index.name is None:
        return [] if index.dtype.kind in "iu" or not len(index) else [("index", index)]
    names = [f"level_{level}" if name is None else name for level, name in enumerate(index.names)]
    return [(name, index.get_level_values(level)) for level, name in enumerate(names)]


def _holds_numpy(column: Any) -> bool:
    """Whether to read a data frame's column through NumPy. Arrow would convert any objects other than strings."""
    if not _is_pandas(column):
        return _holds_polars_objects(column)
    if column.dtype == object:
        return sys.modules["pandas"].api.types.infer_dtype(column) != "string"
    return isinstance(column.dtype, np.dtype)


def _offers_arrow(column: Any) -> bool:
    return _is_pandas(column) or hasattr(column, "__arrow_c_stream__") or hasattr(column, "__arrow_c_array__")


def _holds_polars_objects(column: Any) -> bool:
    return is_a(column, "polars", "Series") and column.dtype == sys.modules["polars"].Object


def _is_pandas(column: Any) -> bool:
    return is_a(column, "pandas", "Series", "Index") or is_a(column, "pandas.api.extensions", "ExtensionArray")
