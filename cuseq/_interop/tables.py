"""Finding the columns of a table from any supported library."""

from collections.abc import Iterable
from typing import Any

from cuseq._device.optional import require
from cuseq._interop.columns import check_same_index, is_a


def is_table(value: object) -> bool:
    is_frame = is_a(value, "pandas", "DataFrame") or is_a(value, "polars", "DataFrame")
    return is_frame or is_a(value, "pyarrow", "Table", "RecordBatch")


def readable_table(table: Any) -> Any:
    """Return a mapping, a data frame or an Arrow table. Any other stream is read in full, as it may be single-use."""
    if is_table(table):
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
        levels = [(name, level) for name, level in _index_columns(table.index) if not _repeats(table, name, level)]
        return _by_name([*levels, *table.items()])
    if is_a(table, "polars", "DataFrame"):
        return table.to_dict()
    if is_a(table, "pyarrow", "Table", "RecordBatch"):
        return _by_name(zip(table.column_names, table.columns, strict=True))
    columns = _by_name(dict(table).items())
    check_same_index(columns)
    return columns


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


def _repeats(frame: Any, name: Any, level: Any) -> bool:
    """Whether a level of the index is a column too, as after `set_index(name, drop=False)`."""
    return any(own == name and level.equals(require("pandas").Index(column)) for own, column in frame.items())
