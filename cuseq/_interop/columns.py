"""Recognising the columns of pandas, polars and Arrow, and converting them to Arrow or to NumPy."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuseq._device.optional import require
from cuseq._interop.arrow_reader import read_arrow
from cuseq._interop.arrow_writer import arrow_objects, arrow_rows
from cuseq._interop.nesting import NullError
from cuseq._interop.zones import utc_only

_POLARS_AS_NUMPY = re.compile(r"Boolean|Float(32|64)|U?Int(8|16|32|64)")


def is_a(value: object, module: str, *classes: str) -> bool:
    # Nobody has such a value before its package is imported.
    package = sys.modules.get(module)
    return package is not None and any(isinstance(value, getattr(package, each, ())) for each in classes)


def is_column(value: object) -> bool:
    if type(value) is np.ndarray:  # by far the commonest, so spare it the look-ups
        return False
    return _is_pandas(value) or is_a(value, "pyarrow", "Array", "ChunkedArray") or is_a(value, "polars", "Series")


def offers_arrow(value: object) -> bool:
    return is_column(value) or hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")


def holds_numpy(column: Any) -> bool:
    """Whether a data frame's column is a NumPy array inside, or holds Python objects, which Arrow would convert."""
    if is_a(column, "polars", "Series"):
        return str(column.dtype) == "Object"
    return _is_pandas(column) and isinstance(column.dtype, np.dtype)


def is_pandas_text(column: Any) -> bool:
    """Whether it is a pandas column of nothing but strings and nulls."""
    return _is_pandas(column) and sys.modules["pandas"].api.types.infer_dtype(column) == "string"


def as_arrow(name: str, column: Any) -> Any:
    """Convert a column of any library, or a list, to an Arrow chunked array."""
    pa = require("pyarrow")
    if is_a(column, "polars", "Series") and holds_numpy(column):
        raise TypeError(f"{name} holds Python objects, for which Arrow has no type")
    try:
        if isinstance(column, pa.Array | pa.ChunkedArray):
            array = column
        elif type(column) is np.ndarray:
            array = arrow_rows(column)
        elif isinstance(column, list | tuple) or (holds_numpy(column) and column.dtype == object):
            array = arrow_objects(column)
        elif hasattr(column, "__arrow_c_stream__") and not _is_pandas(column):
            array = pa.chunked_array(column)
        else:
            array = pa.array(column)
    except (TypeError, ValueError, NotImplementedError, OverflowError) as error:
        raise TypeError(f"{name} has a type that Arrow cannot read: {error}") from None
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def column_values(name: str, column: Any, *, keeps_zone: bool = False) -> NDArray[Any]:
    """A column as an array with an entry for each row. Lists that may vary in length become objects."""
    if _converts_itself(column):
        return np.asarray(column)
    nested = read_arrow(name, as_arrow(name, column))
    try:
        values, levels = nested.split(nested.levels)
    except NullError as error:
        raise TypeError(error) from None  # as for any other argument that is not an array of values
    values = values if keeps_zone else utc_only(name, values)
    for lengths in reversed(levels):
        values = np.fromiter(np.split(values, lengths.cumsum()), object, len(lengths))
    return values


def check_same_index(columns: Mapping[str, Any]) -> None:
    """Raise if pandas would pair the rows of these columns differently than by their positions."""
    indexes = [
        (name, column.index) for name, column in columns.items() if is_a(column, "pandas", "Series", "DataFrame")
    ]
    for name, index in indexes[1:]:
        if len(index) == len(indexes[0][1]) and not index.equals(indexes[0][1]):
            raise ValueError(
                f"{name!r} and {indexes[0][0]!r} have different pandas indexes; "
                "align them in one DataFrame first, or pass their .array to pair their rows by position"
            )


def _is_pandas(value: object) -> bool:
    return is_a(value, "pandas", "Series", "Index") or is_a(value, "pandas.api.extensions", "ExtensionArray")


def _converts_itself(column: Any) -> bool:
    """Whether its own library gives NumPy what the Arrow reader would. That is faster, and may need no pyarrow."""
    if holds_numpy(column):
        return True
    if is_a(column, "polars", "Series"):
        return bool(_POLARS_AS_NUMPY.fullmatch(str(column.dtype))) and not column.has_nulls()
    if not _is_pandas(column):
        types = sys.modules["pyarrow"].types
        return not column.null_count and (types.is_integer(column.type) or types.is_floating(column.type))
    dtype = getattr(column.dtype, "categories", column).dtype
    if hasattr(dtype, "pyarrow_dtype") or hasattr(dtype, "tz"):
        return False
    return dtype.kind == "f" or not column.isna().any()
