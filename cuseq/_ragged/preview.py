"""A few rows of an array or a CSR matrix as text. Only what is shown leaves a GPU."""

import datetime
import itertools
import reprlib
from typing import Any

import numpy as np

from cuseq._device import Array, device_of, sparse
from cuseq._layout.drawing import shown
from cuseq._layout.integers import Integers, offsets_of, ranges
from cuseq._layout.lod import LoD

_SCALAR_ROWS, _WIDE_ROWS, _FEATURES, _CHARACTERS = 6, 2, 3, 24


def row_type(values: Array) -> str:
    """Such as "int64", "float32[768]" or "sparse float32[50000]"."""
    shape = f"[{', '.join(map(str, values.shape[1:]))}]" if values.ndim > 1 else ""
    name = {"U": "str", "T": "str", "S": "bytes"}.get(values.dtype.kind, values.dtype.name)  # not "str352"
    return f"{'sparse ' * sparse.is_sparse(values)}{name}{shape}"


def sequence_previews(values: Array, lod: LoD) -> list[str]:
    """The first rows of each shown sequence."""
    numbers = shown(len(lod.lengths))
    lengths = lod.lengths[numbers]
    counts = np.minimum(lengths, _SCALAR_ROWS if values.ndim == 1 else _WIDE_ROWS)
    return _grouped(row_previews(values, ranges(lod.offsets[numbers], counts)), counts, lengths, "[]")


def row_previews(values: Array, rows: Integers) -> list[str]:
    """The first features of each of these rows."""
    if not len(rows):
        return []
    if sparse.is_sparse(values):
        return _sparse_previews(values, rows)
    corner = [slice(1)] * (values.ndim - 2) + [slice(_FEATURES)] * (values.ndim > 1)
    fetched = _fetched(values[(slice(None), *corner)], rows)
    return [_spelled(row, values.shape[1:]) for row in fetched]


def shortened(text: str) -> str:
    return text if len(text) <= _CHARACTERS else f"{text[:_CHARACTERS]}..."


def _sparse_previews(matrix: sparse.Matrix, rows: Integers) -> list[str]:
    starts, stops = np.array(_fetched(matrix.indptr, np.stack([rows, rows + 1])), np.int64)
    counts = np.minimum(stops - starts, _FEATURES)
    entries = ranges(starts, counts)
    pairs = zip(_fetched(matrix.indices, entries), _fetched(matrix.data, entries), strict=True)
    return _grouped([f"{column}: {_spelled(value, ())}" for column, value in pairs], counts, stops - starts, "{}")


def _fetched(array: Array, index: Integers) -> list[Any]:
    with device_of(array) as device:
        return device.download(array[device.upload(index)]).tolist()


def _grouped(texts: list[str], counts: Integers, totals: Integers, brackets: str) -> list[str]:
    edges = itertools.pairwise(offsets_of(counts))
    return [_bracketed(texts[a:b], total, brackets) for (a, b), total in zip(edges, totals, strict=True)]


def _bracketed(texts: list[str], total: int, brackets: str = "[]") -> str:
    return brackets[0] + ", ".join([*texts, "..."] if total > len(texts) else texts) + brackets[1]


def _spelled(value: Any, shape: tuple[int, ...]) -> str:
    if shape:
        return _bracketed([_spelled(entry, shape[1:]) for entry in value], shape[0])
    if isinstance(value, str):
        return repr(shortened(str(value)))
    if isinstance(value, datetime.date | datetime.timedelta):
        return str(value)
    return f"{value:.4g}" if isinstance(value, float | complex) else reprlib.repr(value)
