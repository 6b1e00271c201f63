"""The one entry point for other libraries' values. What NumPy cannot represent raises, and is never lost."""

import itertools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuseq._device import Array, is_array
from cuseq._device.find import is_cupy
from cuseq._device.tensors import from_bfloat16_tensor
from cuseq._interop import strings, times
from cuseq._interop.columns import column_values, holds_numpy, is_a, is_column
from cuseq._interop.tables import is_table

LISTS = (list, tuple, range)
_MOST_AXES = 64  # NumPy's limit
_TEXT = (str, bytes)
_INTEGERS = (int, np.integer, np.bool_)
_SINGLE_VALUES = (int, float, complex, np.generic, *_TEXT)


def as_array(name: str, value: Any) -> Array:
    """Convert values for computation. A CuPy array is unchanged; host data becomes a NumPy array that kernels take."""
    if type(value) is np.ndarray and value.dtype.isnative and not value.dtype.hasobject:
        return value
    return value if is_cupy(type(value)) else plain(name, to_numpy(name, value, as_values=True), as_values=True)


def as_stored(name: str, value: Any) -> Array:
    """Like `as_array`, for values that are only stored or copied. It keeps object dtypes and the byte order."""
    return value if type(value) is np.ndarray or is_cupy(type(value)) else to_numpy(name, value, as_values=True)


def as_rows(name: str, value: Any) -> Array:
    """Like `as_stored`, for an array of at least one dimension."""
    array = as_stored(name, value)
    if not array.ndim:
        raise ValueError(f"{name} must have at least one dimension, its rows")
    return array


def as_features(name: str, value: Any) -> Array:
    """Like `as_rows`, but an object array of arrays of one shape, such as a column of vectors, gives feature axes."""
    array = as_rows(name, value)
    return unboxed(name, array, as_values=True) if holds_arrays(array) else array


def to_numpy(name: str, value: Any, *, as_values: bool, dtype: Any = None) -> NDArray[Any]:
    """`value` as a NumPy array, on the same memory where it can be. `dtype` is for the entries of a list.

    `as_values` is true for data to compute on. Such data is never downloaded silently, so it raises if it is on a GPU,
    or if it requires a gradient. Lengths, masks and indices, for which it is false, are downloaded.
    """
    if isinstance(value, LISTS):
        return _from_lists(name, value, as_values, dtype)
    if isinstance(value, np.ndarray):
        if is_a(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
            raise TypeError(f"{name} has masked entries, which cuseq would not skip; fill or drop them first")
        return np.asarray(value)
    if isinstance(value, _TEXT):
        return _from_lists(name, [value], as_values, dtype).reshape(())
    if as_values and (getattr(value, "is_cuda", False) or hasattr(value, "__cuda_array_interface__")):
        raise TypeError(f"{name} is a {type(value).__name__} on a GPU; pass cupy.from_dlpack({name}) instead")
    if is_a(value, "torch", "Tensor"):
        return _from_tensor(name, value, as_values)
    if hasattr(value, "__cuda_array_interface__"):
        with value.device:  # for its current stream
            return _contiguous(value).get()
    if is_column(value):
        return column_values(name, value)
    if is_table(value):
        return _from_table(name, value)
    if is_a(value, "pyarrow", "Scalar"):
        return _from_arrow_scalar(name, value)
    check_dense(name, value)
    return _rectangular(name, value)


def on_host(name: str, value: Any) -> NDArray[Any]:
    """Lengths, a mask or an index, from any library, as a NumPy array. One that is on a GPU synchronises."""
    if type(value) is not np.ndarray:
        value = to_numpy(name, value, as_values=False)
    return value if value.dtype.isnative and not value.dtype.hasobject else plain(name, value, as_values=False)


def plain(name: str, array: NDArray[Any], *, as_values: bool) -> NDArray[Any]:
    """The array as kernels take it: in native byte order, and with a numeric dtype if its objects are numbers."""
    return native(unboxed(name, array, as_values=as_values))


def native(array: Any) -> Any:
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def unboxed(name: str, array: Any, *, as_values: bool) -> Any:
    """Convert an object array of numbers, or of arrays of one shape, as if it were nested lists. Leave any other."""
    if array.dtype != object or not array.size or isinstance(array.flat[0], _TEXT):
        return array
    try:
        numbers = _from_lists(name, [_converted(name, array, as_values, opens_objects=True)], as_values)[0, ...]
    except ValueError:  # objects of several shapes are still an array of objects
        return array
    return array if numbers.dtype.kind in "OSU" else numbers


def for_pickle(array: Any) -> Any:
    """The array, made contiguous if it is on a GPU, since pickling downloads it."""
    return _contiguous(array) if hasattr(array, "__cuda_array_interface__") else array


def is_foreign_array(value: object) -> bool:
    """Whether it is a tensor, or a value, a column or a table of pandas, polars or Arrow."""
    return is_a(value, "torch", "Tensor") or is_column(value) or is_table(value) or is_a(value, "pyarrow", "Scalar")


def is_sequence(entry: Any) -> bool:
    """Whether it is a list, or an array of any library that is not a scalar."""
    if is_array(entry) or is_foreign_array(entry):
        return entry.ndim > 0 if hasattr(entry, "ndim") else hasattr(entry, "__len__")
    return isinstance(entry, LISTS)


def holds_arrays(array: Array) -> bool:
    """Whether it is an object array of lists or arrays, which is how pandas keeps a column of them."""
    return array.dtype.kind == "O" and array.size > 0 and is_sequence(array.flat[0])


def check_dense(name: str, value: Any) -> None:
    if hasattr(value, "nnz"):
        raise TypeError(f"{name} is sparse, but must be dense; use .toarray(), or keep it as a field of a Batch")


def check_no_gradient(name: str, tensor: Any) -> None:
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise RuntimeError(
            f"{name} requires grad, but no gradient can flow back through this call; "
            "train with cuseq.torch, or else detach() the tensor or call this under torch.no_grad()"
        )


def _contiguous(array: Any) -> Any:
    """Make a CuPy array contiguous. If CuPy does that itself during a download, it resets the current stream."""
    with array.device:
        return array.astype(array.dtype, order="C", copy=False)


def _rectangular(name: str, value: Any, dtype: Any = None) -> NDArray[Any]:
    try:
        return np.asarray(value, dtype)
    except ValueError as error:
        advice = "; Ragged.from_list takes sequences of different lengths" * ("inhomogeneous" in str(error))
        raise ValueError(f"{name} is not a rectangular array: {str(error).rstrip('.')}{advice}") from None


def _from_lists(name: str, lists: Any, as_values: bool, dtype: Any = None) -> NDArray[Any]:
    entries, kinds = _innermost(name, lists)
    are_single = all(issubclass(kind, _SINGLE_VALUES) for kind in kinds)
    if not are_single:
        lists = _converted(name, lists, as_values, opens_objects=False)
        if dtype is None and all(isinstance(row, np.ndarray) and row.ndim for row in lists):
            lists = strings.joinable(lists)
    elif dtype is None and strings.needs_objects(entries, kinds):
        dtype = object
    array = _rectangular(name, times.cast(lists, dtype), dtype)
    if dtype is not None:
        return array
    if times.holds_times(array):
        has_one_unit = {getattr(entry, "dtype", None) for entry in entries} == {array.dtype}
        return array if has_one_unit else times.cast(lists, array.dtype)  # NumPy has joined them with no check
    if not kinds:  # an empty list
        return array
    is_integer = [issubclass(kind, _INTEGERS) for kind in kinds]
    if array.dtype.kind == "f" and all(is_integer):
        return _exact_integers(name, entries).reshape(array.shape)
    if are_single and any(is_integer) and _rounds(entries, array.reshape(-1)):
        return np.array(lists, object)
    return array


def _innermost(name: str, lists: Any) -> tuple[Any, set[type]]:
    """The entries at the first depth that holds more than lists, and their types."""
    depth, corner = 0, lists
    while len(corner) and isinstance(corner[0], LISTS):
        depth += 1
        corner = corner[0]
        if depth == _MOST_AXES:
            raise _too_deep(name)
    entries = lists
    kinds = set(map(type, lists))
    while depth and all(issubclass(kind, LISTS) for kind in kinds):
        depth -= 1
        entries = list(itertools.chain.from_iterable(entries))
        kinds = set(map(type, entries))
    return entries, kinds


def _converted(name: str, entry: Any, as_values: bool, opens_objects: bool, depth: int = 0) -> Any:
    """Pass every array inside nested lists through `to_numpy`. NumPy would read them by rules of its own."""
    if isinstance(entry, _SINGLE_VALUES):
        return entry
    if isinstance(entry, np.ndarray) or is_foreign_array(entry):
        entry = to_numpy(name, entry, as_values=as_values)
        entry = entry.tolist() if opens_objects and entry.dtype == object else entry
    if not isinstance(entry, LISTS):
        return entry
    if depth == _MOST_AXES:
        raise _too_deep(name)
    return [_converted(name, inner, as_values, opens_objects, depth + 1) for inner in entry]


def _too_deep(name: str) -> ValueError:
    return ValueError(f"{name} has lists nested deeper than an array's {_MOST_AXES} axes, or a list that holds itself")


def _exact_integers(name: str, entries: Any) -> NDArray[Any]:
    """NumPy makes floats of a list in which some integers are unsigned, or need all 64 bits, and others do not."""
    numbers = list(map(int, entries))
    low = min(numbers)
    high = max(numbers)
    if low < 0 and high >= 2**63:
        raise ValueError(f"{name} holds both {low} and {high}, which no integer dtype can; floats would round them")
    return np.array(numbers, np.uint64 if high >= 2**63 else np.int64)


def _rounds(given: Any, converted: NDArray[Any]) -> bool:
    """Whether converting a flat list or array of numbers has rounded a large integer to a float."""
    if converted.dtype.kind not in "fc":
        return False
    large = np.flatnonzero(abs(converted) >= np.float64(2**53)).tolist()
    return any(isinstance(given[at], _INTEGERS) and int(given[at]) != int(converted[at].real) for at in large)


def _from_tensor(name: str, tensor: Any, as_values: bool) -> NDArray[Any]:
    torch = sys.modules["torch"]
    if tensor.is_nested:
        raise TypeError(f"{name} is a nested tensor, but must be a plain one; see Ragged.from_jagged")
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} has layout {tensor.layout}, but must be dense; use .to_dense()")
    if as_values:
        check_no_gradient(name, tensor)
    return from_bfloat16_tensor(tensor) if tensor.dtype == torch.bfloat16 else tensor.numpy(force=True)


def _from_arrow_scalar(name: str, scalar: Any) -> NDArray[Any]:
    pa = sys.modules["pyarrow"]
    if isinstance(scalar, pa.ListScalar) and scalar.is_valid:
        return column_values(name, scalar.values)
    return column_values(name, pa.repeat(scalar, 1))[0, ...]


def _from_table(name: str, table: Any) -> NDArray[Any]:
    """The columns become the features of each row."""
    if is_a(table, "pandas", "DataFrame"):
        given = [column for _, column in table.items()]
    else:
        given = table.get_columns() if is_a(table, "polars", "DataFrame") else table.columns
    columns = [column_values(f"column {number} of {name}", column) for number, column in enumerate(given)]
    dtypes = {column.dtype for column in columns}
    if len(dtypes) <= 1 and all(map(holds_numpy, given)):
        return np.asarray(table)  # which may need no copy
    if len(dtypes) > 1 and any(dtype.kind in "Mm" for dtype in dtypes):
        raise TypeError(f"{name} has times beside columns of another dtype; convert them, or make a Batch of them")
    rows = np.stack(columns, axis=1)
    for number, column in enumerate(columns):
        if column.dtype.kind in "iu" and _rounds(column.reshape(-1), rows[:, number].reshape(-1)):
            raise ValueError(f"column {number} of {name} has integers that {rows.dtype} would round; use a Batch")
    return rows
