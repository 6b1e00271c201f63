"""The one entry point for other libraries' values. What NumPy cannot represent raises or warns, and is never lost."""

import itertools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuseq._device import Array
from cuseq._device.caller import warn_caller
from cuseq._device.find import is_cupy
from cuseq._device.tensors import from_bfloat16_tensor
from cuseq._device.untyped import is_untyped, untyped
from cuseq._interop.times import storable

LISTS = (list, tuple, range)
_MOST_AXES = 64  # NumPy's limit
_TEXT = (str, bytes)
_INTEGERS = (int, np.integer, np.bool_)
_SINGLE_VALUES = (int, float, complex, np.generic, *_TEXT)
_PANDAS = ("Series", "Index", "DataFrame")
_ARROW = ("Array", "ChunkedArray", "Table", "RecordBatch", "Scalar")


def as_array(name: str, value: Any) -> Array:
    """Convert values for computation. A CuPy array is unchanged; host data becomes a NumPy array that kernels take."""
    if type(value) is np.ndarray and value.dtype.isnative and not value.dtype.hasobject:
        return value
    return value if is_cupy(type(value)) else plain(name, to_numpy(name, value, as_values=True), as_values=True)


def as_stored(name: str, value: Any) -> Array:
    """Like `as_array`, for values that are only stored or copied. It keeps object dtypes and the byte order."""
    return value if type(value) is np.ndarray or is_cupy(type(value)) else to_numpy(name, value, as_values=True)


def to_numpy(name: str, value: Any, *, as_values: bool, dtype: Any = None) -> NDArray[Any]:
    """`value` as a NumPy array, on the same memory where it can be. `dtype` is for the entries of a list.

    `as_values` is true for data to compute on. Such data is never downloaded silently, so it raises if it is on a GPU,
    and it warns if it requires a gradient. Lengths, masks and indices, for which it is false, are downloaded.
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
    if is_a(value, "pyarrow", *_ARROW):
        return _from_arrow(name, value)
    if _is_pandas(value):
        _check_pandas(name, value)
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
    if numbers.dtype.kind == "f" and numbers.shape == array.shape:
        rounded = (numbers.astype(object) != array) & ~np.isnan(numbers)  # a large integer among floats
        return array if rounded.any() else numbers
    return array if numbers.dtype.kind in "OSU" else numbers


def for_pickle(array: Any) -> Any:
    """Prepare an array for pickling. An untyped host array becomes an empty list, so that it is untyped when loaded."""
    if hasattr(array, "__cuda_array_interface__"):
        return _contiguous(array)
    return [] if is_untyped(array) and array.shape == (0,) else array


def is_foreign_array(value: object) -> bool:
    """Whether it is a tensor, or an array or a table of pandas or Arrow."""
    return is_a(value, "torch", "Tensor") or _is_pandas(value) or is_a(value, "pyarrow", *_ARROW)


def check_dense(name: str, value: Any) -> None:
    if hasattr(value, "nnz"):
        raise TypeError(f"{name} is sparse, but must be dense; use .toarray(), or keep it as a field of a Batch")


def warn_of_gradient(value: Any) -> None:
    if is_a(value, "torch", "Tensor") and value.requires_grad and sys.modules["torch"].is_grad_enabled():
        # No argument is named, so that Python shows one warning for a line with many tensors.
        warn_caller(
            "a tensor that requires grad leaves autograd here, so no gradient will flow back through this call; "
            "train with cuseq.torch, or else detach() the tensor or call this under torch.no_grad()"
        )


def warn_of_time_zone(arrow_type: Any) -> None:
    if zone := getattr(arrow_type, "tz", None):
        warn_caller(
            f"NumPy has no time zones, so timestamps in {zone} are read as UTC and their zone is dropped; "
            f"cast them to timestamp[{arrow_type.unit}] to accept that"
        )


def _contiguous(array: Any) -> Any:
    """Make a CuPy array contiguous. If CuPy does that itself during a download, it resets the current stream."""
    with array.device:
        return array.astype(array.dtype, order="C", copy=False)


def is_a(value: object, module: str, *classes: str) -> bool:
    # Nobody has such a value before its package is imported.
    package = sys.modules.get(module)
    return package is not None and any(isinstance(value, getattr(package, each, ())) for each in classes)


def _is_pandas(value: object) -> bool:
    return is_a(value, "pandas", *_PANDAS) or is_a(value, "pandas.api.extensions", "ExtensionArray")


def _rectangular(name: str, value: Any, dtype: Any = None) -> NDArray[Any]:
    try:
        return np.asarray(value, dtype)
    except ValueError as error:
        advice = "; Ragged.from_list takes sequences of different lengths" * ("inhomogeneous" in str(error))
        raise ValueError(f"{name} is not a rectangular array: {str(error).rstrip('.')}{advice}") from None


def _from_lists(name: str, lists: Any, as_values: bool, dtype: Any = None) -> NDArray[Any]:
    entries, kinds = _innermost(name, lists)
    if not all(issubclass(kind, _SINGLE_VALUES) for kind in kinds):
        converted = _converted(name, lists, as_values, opens_objects=False)
        return _rectangular(name, storable(converted, dtype), dtype)
    array = _rectangular(name, lists, dtype)
    if dtype is not None:
        return array
    if not array.size:
        return untyped(array)
    if array.dtype.kind == "f" and all(issubclass(kind, _INTEGERS) for kind in kinds):
        return _exact_integers(name, entries).reshape(array.shape)
    if array.dtype.kind in "SU" and array.reshape(-1).tolist() != list(entries):
        # NumPy's own strings drop trailing NULs, and turn any number among them into text.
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


def _from_tensor(name: str, tensor: Any, as_values: bool) -> NDArray[Any]:
    torch = sys.modules["torch"]
    if tensor.is_nested:
        raise TypeError(f"{name} is a nested tensor, but must be a plain one; see Ragged.from_jagged")
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} has layout {tensor.layout}, but must be dense; use .to_dense()")
    if as_values:
        warn_of_gradient(tensor)
    return from_bfloat16_tensor(tensor) if tensor.dtype == torch.bfloat16 else tensor.numpy(force=True)


def _from_arrow(name: str, value: Any) -> NDArray[Any]:
    pa = sys.modules["pyarrow"]
    if isinstance(value, pa.ListScalar) and value.is_valid:
        return _from_arrow(name, value.values)
    if isinstance(value, pa.Scalar):
        return _from_arrow(name, pa.repeat(value, 1)).reshape(())
    for column in getattr(value, "columns", [value]):
        for leaves in _arrow_leaves(column):
            _check_arrow_nulls(name, leaves)
            warn_of_time_zone(leaves.type)
    return np.asarray(value)


def _arrow_leaves(array: Any) -> list[Any]:
    """For each chunk, the values inside all its lists, dictionaries and extension types."""
    if hasattr(array, "chunks"):
        return [leaves for chunk in array.chunks for leaves in _arrow_leaves(chunk)]
    if hasattr(array, "storage"):
        return _arrow_leaves(array.storage)
    if hasattr(array, "dictionary_decode"):
        return _arrow_leaves(array.dictionary_decode())
    return _arrow_leaves(array.flatten()) if hasattr(array.type, "value_field") else [array]


def _check_arrow_nulls(name: str, leaves: Any) -> None:
    if leaves.null_count and sys.modules["pyarrow"].types.is_integer(leaves.type):
        raise _null_integers(name)


def _check_pandas(name: str, value: Any) -> None:
    for column in [column for _, column in value.items()] if value.ndim == 2 else [value]:
        if hasattr(column.dtype, "pyarrow_dtype"):
            for leaves in _arrow_leaves(sys.modules["pyarrow"].array(column)):
                _check_arrow_nulls(name, leaves)
        elif getattr(column.dtype, "categories", column).dtype.kind in "iu" and column.isna().any():
            raise _null_integers(name)


def _null_integers(name: str) -> TypeError:
    return TypeError(f"{name} has nulls among its integers, which would turn them into floats; fill or drop them first")
