"""Encoding each kind of field as plain arrays that can be sent, and decoding them again."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cuseq._batch import Batch
from cuseq._batch.depths import depth_of
from cuseq._batch.fields import Field, as_field, in_zone_of
from cuseq._batch.sparse_ragged import ragged_of
from cuseq._device import Array, device_of, sparse
from cuseq._device.dtypes import is_untyped
from cuseq._device.tensors import from_tensor, to_tensor
from cuseq._interop.foreign import check_no_gradient
from cuseq._interop.strings import in_dtype_if_harmless
from cuseq._interop.zones import zone_of
from cuseq._layout.integers import Integers, offsets_of
from cuseq._layout.lod import LoD
from cuseq._ragged import Ragged

_TEXT = "utf-8", "surrogatepass"
_STR, _BYTES = b"s", b"b"


class EncodedField(NamedTuple):
    """One field as plain arrays. They have one entry for each row or, if there are `sizes`, `sizes[row]` entries."""

    kind: str  # what all ranks must agree on
    arrays: list[Array]
    sizes: Integers | None
    rebuild: Callable[[list[Array], Any], Field]  # from the arrays and the sizes that arrive


class Payload:
    """What a rank sends: a `Batch`, a `Ragged`, an array or a tensor, as encoded fields.

    `rebuild` makes an object of the same type from the fields and offsets that arrive.
    """

    def __init__(self, name: str, given: Any) -> None:
        self.lod: LoD | None = given.lod if isinstance(given, Batch | Ragged) else None
        self.rebuild: Callable[[dict[str, Field], Any], Any]
        if isinstance(given, Batch):
            self._what = f"a Batch with data_id {given.data_id} and frame_shape {given.frame_shape}"
            fields = given._fields
            self.rebuild = lambda arrived, lod: given._with({key: arrived[key] for key in fields}, lod, self.depths)
        elif isinstance(given, Ragged):
            self._what = "a Ragged"
            fields = {"values": given.values}
            self.rebuild = lambda arrived, lod: ragged_of(arrived["values"], lod)
        elif hasattr(given, "is_cuda"):
            self._what = "a tensor"
            check_no_gradient(name, given)
            fields = {"values": as_field(name, from_tensor(given))}
            self.rebuild = lambda arrived, _: to_tensor(arrived["values"])
        else:
            self._what = "an array"
            fields = {"values": as_field(name, given)}
            self.rebuild = lambda arrived, _: arrived["values"]
        self.depths = given._depths if isinstance(given, Batch) else {"values": depth_of(self.lod)}
        self.count: int = len(given) if isinstance(given, Batch | Ragged) else fields["values"].shape[0]
        # Ranks may list their fields in different orders, but must send them in one.
        self.fields = {key: _encode(key, fields[key]) for key in sorted(fields)}
        self._lists = {key: field for key, field in fields.items() if isinstance(field, np.ndarray) and field.ndim == 1}

    def traits(self) -> list[str]:
        """What all ranks must agree on."""
        deepest = depth_of(self.lod)
        kinds = [f"field {name!r} of {field.kind}" for name, field in self.fields.items()]
        outer = [f"{name!r} per sequence of level {depth}" for name, depth in self.depths.items() if depth < deepest]
        return [self._what, f"{deepest} level(s) of offsets", *kinds, *sorted(outer)]

    def known_dtypes(self) -> dict[str, np.dtype[Any]]:
        """The dtypes of the fields that may come from lists, except for empty lists, which NumPy makes float64."""
        return {name: field.dtype for name, field in self._lists.items() if not is_untyped(field)}

    def fill_in_dtypes(self, dtypes: dict[str, np.dtype[Any]]) -> None:
        """Give each field that was an empty list the dtype that it has on the other ranks."""
        for name in (self._lists.keys() - self.known_dtypes().keys()) & dtypes.keys():
            self.fields[name] = _encode(name, np.empty(0, dtypes[name]))


def _encode(name: str, field: Field) -> EncodedField:
    if sparse.is_sparse(field):
        return _encode_sparse(field)
    if field.dtype.kind in "OSUT":
        return _encode_strings(name, field)
    if field.dtype.hasobject:
        raise TypeError(f"field {name!r} has dtype {field.dtype}, whose objects cannot be sent")
    zone = f" in {zone_of(field)}" if zone_of(field) else ""
    kind = f"{field.dtype}{zone} rows of shape {field.shape[1:]} {_where(field)}"
    return EncodedField(kind, [field], None, lambda arrays, _: in_zone_of(field, arrays[0]))


def _encode_sparse(matrix: Field) -> EncodedField:
    data, indices, indptr = sparse.parts(matrix)
    with device_of(data) as device:
        sizes = np.diff(device.download(indptr)).astype(np.int64)
        entries = slice(int(sizes.sum()))  # the arrays may have room to spare
        # SciPy picks the type of the indices by the matrix's size, so ranks may differ in it.
        indices = device.contiguous(indices[entries], _index_dtype(matrix.shape[1]))

    def rebuild(arrays: list[Array], sizes: Integers) -> Field:
        dtype = _index_dtype(max(matrix.shape[1], len(arrays[0])))
        with device:
            indptr = device.upload(offsets_of(sizes).astype(dtype))
            return sparse.from_parts(arrays[0], device.contiguous(arrays[1], dtype), indptr, matrix)

    kind = f"sparse {matrix.dtype} rows of {matrix.shape[1]} {_where(data)}"
    return EncodedField(kind, [data[entries], indices], sizes, rebuild)


def _encode_strings(name: str, strings: Array) -> EncodedField:
    """Each string is sent as one letter that says whether it is `str` or `bytes`, and then its bytes."""
    if strings.ndim != 1:
        raise ValueError(f"field {name!r} can be sent only with one string per row, but has shape {strings.shape}")
    encoded = []
    for row, string in enumerate(strings.tolist()):
        if not isinstance(string, str | bytes):
            raise TypeError(f"row {row} of field {name!r} is a {type(string).__name__}; only strings can be sent")
        encoded.append(_STR + string.encode(*_TEXT) if isinstance(string, str) else _BYTES + string)

    def rebuild(arrays: list[Array], sizes: Integers) -> Field:
        joined = arrays[0].tobytes()
        pieces = (joined[start:stop] for start, stop in pairwise(offsets_of(sizes).tolist()))
        decoded = [piece[1:].decode(*_TEXT) if piece[:1] == _STR else piece[1:] for piece in pieces]
        return in_dtype_if_harmless(decoded, strings.dtype)

    sizes = np.fromiter(map(len, encoded), np.int64, len(encoded))
    # The ranks' dtypes may differ, since one very long string makes objects of the others.
    return EncodedField("strings", [np.frombuffer(b"".join(encoded), np.uint8)], sizes, rebuild)


def _index_dtype(largest: int) -> np.dtype[Any]:
    return np.dtype(np.int32 if largest < 2**31 else np.int64)


def _where(array: Array) -> str:
    return "on the host" if isinstance(array, np.ndarray) else "on a GPU"
