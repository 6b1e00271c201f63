"""The one reader of Arrow's arrays, and so of the columns of pandas and polars."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuseq._device.optional import require
from cuseq._interop.arrow_codes import coded, is_text
from cuseq._interop.nesting import Depth, Nested
from cuseq._interop.zones import in_zone

# Other extension types of single values, such as pandas' periods, give their storage a meaning that NumPy would lose.
_READ_AS_STORAGE = ("arrow.json", "arrow.uuid")


def read_arrow(name: str, array: Any, *, as_objects: bool = False) -> Nested:
    """Take a chunked array apart. Numbers in one chunk are not copied, and timestamps keep their zone."""
    pa = require("pyarrow")
    depths = []
    leaves = _plain(name, array)
    # Only the innermost values of the chunks are joined, because their joined offsets might not fit in 32 bits.
    while holds_lists(leaves.type):
        lengths = require("pyarrow.compute").list_value_length(leaves).fill_null(0).to_numpy()
        depths.append(Depth(lengths, getattr(leaves.type, "list_size", None), _first_null(leaves)))
        leaves = _plain(name, pa.chunked_array([chunk.flatten() for chunk in leaves.chunks], leaves.type.value_type))
    if pa.types.is_nested(leaves.type):
        raise TypeError(f"{name} must hold numbers, strings or lists, not {leaves.type}; read each part separately")
    if as_objects:
        return Nested(name, depths, np.array(leaves.to_pylist(), object), None)
    lacks_null = pa.types.is_integer(leaves.type) or pa.types.is_boolean(leaves.type)
    return Nested(name, depths, _to_numpy(name, leaves), _first_null(leaves) if lacks_null else None)


def holds_lists(kind: Any) -> bool:
    pa = require("pyarrow")
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    return isinstance(kind, lists) and not pa.types.is_map(kind)


def _first_null(array: Any) -> int | None:
    return array.is_null().index(True).as_py() if array.null_count else None


def _plain(name: str, array: Any) -> Any:
    """Remove extension types, every encoding but a dictionary of text, and empty chunks, which would cost a copy."""
    pa = require("pyarrow")
    kind = array.type
    chunks = [chunk for chunk in array.chunks if len(chunk)]
    if isinstance(kind, pa.RunEndEncodedType):
        chunks = list(map(_runs_as_dictionary, chunks))
        kind = pa.dictionary(pa.int64(), kind.value_type)
    elif isinstance(kind, pa.DictionaryType) and not is_text(kind.value_type):
        chunks = [chunk.dictionary.take(chunk.indices) for chunk in chunks]
        kind = kind.value_type
    elif isinstance(kind, pa.Bool8Type):
        chunks = [chunk.storage.cast(pa.bool_()) for chunk in chunks]
        kind = pa.bool_()
    elif isinstance(kind, pa.BaseExtensionType):
        if not holds_lists(kind.storage_type) and kind.extension_name not in _READ_AS_STORAGE:
            raise TypeError(f"{name} holds {kind.extension_name}, for which NumPy has no type; convert or drop it")
        chunks = list(map(_storage, chunks))
        kind = kind.storage_type
    else:
        return pa.chunked_array(chunks, kind)
    return _plain(name, pa.chunked_array(chunks, kind))


def _runs_as_dictionary(runs: Any) -> Any:
    codes = runs.run_ends.to_numpy().searchsorted(runs.offset + np.arange(len(runs)), side="right")
    return require("pyarrow").DictionaryArray.from_arrays(codes.astype(np.int64), runs.values)


def _storage(extension: Any) -> Any:
    """The storage of an extension array. A tensor whose axes are stored permuted is put in its logical order."""
    pa = require("pyarrow")
    kind, storage = extension.type, extension.storage
    if not isinstance(kind, pa.FixedShapeTensorType) or not kind.permutation:
        return storage
    size = storage.type.list_size
    order = np.arange(size).reshape(kind.shape).transpose(kind.permutation).ravel()
    starts = (storage.offset + np.arange(len(storage))) * size
    values = storage.values.take(np.add.outer(starts, order).ravel())
    return pa.FixedSizeListArray.from_arrays(values, type=storage.type, mask=storage.is_null())


def _to_numpy(name: str, leaves: Any) -> NDArray[Any]:
    pa = require("pyarrow")
    kind = leaves.type
    if pa.types.is_null(kind):
        return np.full(len(leaves), None) if len(leaves) else np.empty(0)
    if text := coded(leaves):
        return text.strings().take(text.codes)
    try:
        return in_zone(leaves.to_numpy(), getattr(kind, "tz", None))
    except pa.ArrowException as error:
        raise TypeError(f"{name} holds {kind}, which NumPy cannot hold as it is: {error}") from None
