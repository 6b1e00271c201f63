"""Fetching only the shown part of an array, with one synchronisation on a GPU, or of a CSR matrix, with three."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuseq._device import Array, device_of
from cuseq._device.sparse import is_sparse
from cuseq._interop.zones import zone_of
from cuseq._views.formatting import formatted
from cuseq._views.limits import UNLIMITED, Limits, ends
from cuseq._views.listing import Entry, Listing, listing
from cuseq._views.subjects import LoD, Values

_STRING_COLUMNS = 24  # the width of a string that shares its line with others


def size_of(values: Values) -> int:
    """What counts towards NumPy's `threshold`. A row with no values still takes room."""
    return max(values.size, values.shape[0])


def row_type(values: Values) -> str:
    """Such as "int64", "float32[768]", "datetime64[us, Asia/Tokyo]" or "sparse float32[50000]"."""
    shape = f"[{', '.join(map(str, values.shape[1:]))}]" if values.ndim > 1 else ""
    name = {"U": "str", "T": "str", "S": "bytes"}.get(values.dtype.kind, values.dtype.name)  # not "str352"
    if zone := zone_of(values):
        name = f"{name.removesuffix(']')}, {zone}]"
    prefix = "sparse " if is_sparse(values) else ""
    return f"{prefix}{'record' if values.dtype.names else name}{shape}"


class Excerpts(NamedTuple):
    values: Values
    limits: Limits

    def of_sequences(self, lod: LoD) -> list[Listing]:
        """One listing for each sequence that is shown."""
        return self._of_spans([range(lod.offsets[line], lod.offsets[line + 1]) for line in self.limits.lines])

    def of_all_rows(self) -> Listing:
        return self._of_spans([range(self.values.shape[0])])[0]

    def of_single_rows(self, rows: list[int], room: int) -> list[Entry]:
        """One entry for each of these rows. A row that is a single string may take the whole width."""
        return self._of_rows([rows], room if self.values.ndim == 1 else _STRING_COLUMNS)[0]

    def _of_spans(self, spans: list[range]) -> list[Listing]:
        shown = self._of_rows([_ends_of(span, self._outer_edge()) for span in spans], _STRING_COLUMNS)
        return [listing(rows, len(span)) for rows, span in zip(shown, spans, strict=True)]

    def _outer_edge(self) -> int:
        """The entries kept at each end of all axes but the last. A brief line has no room for many wide rows."""
        edge = self.limits.edge
        is_wide = math.prod(self.values.shape[1:]) > 2 * edge
        return 1 if self.limits.is_brief and edge != UNLIMITED and is_wide else edge

    def _of_rows(self, groups: list[list[int]], string_columns: int) -> list[list[Entry]]:
        """Format each group separately, so that one tiny number does not put all sequences in scientific notation."""
        if is_sparse(self.values):
            return self._of_sparse_rows(groups)
        shape = self.values.shape[1:]
        features = [ends(size, self._outer_edge()) for size in shape[:-1]]
        features += [ends(size, self.limits.edge) for size in shape[-1:]]
        fetched = self._fetched(self.values, _joined(groups), *features)
        entries = []
        for rows in _split(fetched, groups):
            texts = iter(formatted(rows.reshape(-1), self.limits.room(string_columns)))
            entries.append([_nested(texts, features, shape) for _ in rows])
        return entries

    def _of_sparse_rows(self, groups: list[list[int]]) -> list[list[Entry]]:
        bounds = self._fetched(self.values.indptr, _joined([row, row + 1] for row in _joined(groups)))
        spans = [range(start, stop) for start, stop in bounds.reshape(-1, 2).tolist()]
        shown = [_ends_of(span, self.limits.edge) for span in spans]
        columns = _split(self._fetched(self.values.indices, _joined(shown)), shown)
        numbers = _split(self._fetched(self.values.data, _joined(shown)), shown)
        return _split(list(map(_sparse_row, columns, numbers, map(len, spans))), groups)

    def _fetched(self, array: Array, *axes: list[int]) -> NDArray[Any]:
        """The values at these positions of each axis, on the host."""
        if not all(axes):
            return np.empty(tuple(map(len, axes)), array.dtype)
        with device_of(array) as device:
            index = tuple(device.upload(axis.astype(np.int64)) for axis in np.ix_(*axes))
            return device.download(array[index])


def _ends_of(span: range, edge: int) -> list[int]:
    return [span[position] for position in ends(len(span), edge)]


def _joined(lists: Iterable[list[int]]) -> list[int]:
    return list(itertools.chain.from_iterable(lists))


def _split(joined: Any, like: list[list[int]]) -> list[Any]:
    edges = itertools.accumulate(map(len, like), initial=0)
    return [joined[start:stop] for start, stop in itertools.pairwise(edges)]


def _sparse_row(columns: NDArray[Any], numbers: NDArray[Any], stored: int) -> Listing:
    pairs = zip(columns, formatted(numbers, UNLIMITED), strict=True)
    return listing([f"{column}: {text}" for column, text in pairs], stored, "{}")


def _nested(texts: Iterator[str], shown: list[list[int]], shape: tuple[int, ...]) -> Entry:
    """Consume the texts of one row of this shape, and nest them by axis."""
    if not shape:
        return next(texts)
    return listing([_nested(texts, shown[1:], shape[1:]) for _ in shown[0]], shape[0])
