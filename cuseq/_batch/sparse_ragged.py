"""The subclass of `Ragged` that `batch[name]` returns for a sparse field."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from cuseq._batch.copying import copy_fields
from cuseq._batch.fields import Field, as_field, rows_of
from cuseq._device import Array, common_device, device_named, device_of, sparse
from cuseq._interop import as_array
from cuseq._layout.lod import LoD, check_rows
from cuseq._ragged import Ragged
from cuseq._ragged.locating import EVERYTHING, checked_part, locate


def ragged_of(field: Field, lod: LoD) -> Ragged:
    return SparseRagged(field, lod) if sparse.is_sparse(field) else Ragged(field, lod)


class SparseRagged(Ragged):
    """A `Ragged` whose values are a CSR matrix. It supports indexing, `to_device` and `@`, but no arithmetic."""

    def __init__(self, values: sparse.Matrix, lod: LoD) -> None:
        check_rows("values", values.shape[0], lod)
        self._values, self._lod = values, lod

    def _dense(self) -> NoReturn:
        raise TypeError("this needs dense values, but the field is sparse; use x.with_values(x.values.toarray())")

    @property
    def device(self) -> str:
        return device_of(self._values.data).name

    def with_values(self, values: Field) -> Any:
        return ragged_of(as_field("values", values), self._lod)

    def to_list(self) -> list[Any]:
        return [entry.to_list() if isinstance(entry, Ragged) else entry for entry in self]

    def to_device(self, device: str, *, stream: Any = None) -> Any:
        return self.with_values(copy_fields({"values": self._values}, device_named(device), stream, None)["values"])

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        axes = len(self._lod.levels) + 1
        if len(parts) > axes or any(isinstance(part, Ragged) for part in parts):
            return super().__getitem__(key)  # features and masks need dense values
        index, lod = locate(self._lod, [*map(checked_part, parts), *[EVERYTHING] * (axes - len(parts))])
        values = rows_of(self._values, slice(index, index + 1) if isinstance(index, int | np.integer) else index)
        return values if lod is None else SparseRagged(values, lod)

    def __matmul__(self, weights: Array) -> Any:
        weights = as_array("weights", weights)
        with common_device(values=self._values.data, weights=weights):
            return self.with_values(self._values @ weights)
