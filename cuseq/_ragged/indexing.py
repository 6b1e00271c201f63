"""Selecting sequences."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

from cuseq._layout.lod import LoD
from cuseq._layout.selection import slice_sequences
from cuseq._ragged.base import Base


class Indexing(Base):
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            start, stop, _ = key.indices(len(self))
            lod, rows = slice_sequences(self.lod, start, max(start, stop))
            return type(self)(self.values[rows], lod)
        number = range(len(self))[operator.index(key)]
        lod, rows = slice_sequences(self.lod, number, number + 1)
        return self.values[rows] if len(lod.levels) == 1 else type(self)(self.values[rows], LoD(*lod.levels[1:]))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))
