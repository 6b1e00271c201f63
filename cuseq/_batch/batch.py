"""The `Batch` class."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, KeysView, Mapping
from typing import Any

import numpy as np

from cuseq._batch import display
from cuseq._batch.arguments import checked_frame, located, shared_rows, unwrapped
from cuseq._batch.copying import Buffers, buffers_of, copy_fields
from cuseq._batch.fields import Field, joined, rows_of, shared_device
from cuseq._batch.sparse_ragged import ragged_of
from cuseq._device import CPU, device_named
from cuseq._layout.integers import first, integers, offsets_of, ranges, whole_number
from cuseq._layout.lod import LoD, as_lod, check_rows, longest_of
from cuseq._layout.selection import join_sequences

_ALONE = -1  # the data_id that is never grouped


class Batch:
    """Named fields with the same rows, under one set of offsets or none. No array is copied.

    A field is a NumPy or CuPy array, a SciPy or cupyx CSR matrix, a list or array of strings, or a `Ragged`, which
    brings its offsets. Strings stay on the host; the other fields share one device. `lod` is as for a
    `Ragged`. `data_id` says which stream of data the batch came from, and `frame_shape` is the (height, width)
    of a row that holds an image.

    As with a data frame, `len` counts the outermost sequences (rows, without offsets), while iteration and `in`
    go over the field names.
    """

    __slots__ = ("_buffers", "_data_id", "_fields", "_frame_shape", "_lod", "_rows")

    def __init__(
        self,
        fields: Mapping[str, Any],
        lod: Any = None,
        *,
        data_id: int = 0,
        frame_shape: tuple[int, int] | None = None,
    ) -> None:
        self._fields, self._lod = unwrapped(fields, None if lod is None else as_lod(lod))
        self._rows = shared_rows(self._fields, self._lod)
        shared_device({f"field {name!r}": field for name, field in self._fields.items()})
        self._data_id = whole_number("data_id", data_id, least=_ALONE)
        self._frame_shape = None if frame_shape is None else checked_frame(frame_shape)
        self._buffers: Buffers | None = None

    @classmethod
    def concat(cls, batches: Iterable[Batch]) -> Batch:
        """One batch after another. They must agree in fields, levels, device, `data_id` and `frame_shape`.

        To leave a field out, `select` the others first.
        """
        batches = _alike(batches)
        lods = [batch._lod for batch in batches if batch._lod is not None]
        if 0 < len(lods) < len(batches):
            at = first(np.array([batch._lod is None for batch in batches]))
            raise ValueError(f"batch {at} has no offsets, but others do")
        lod = join_sequences(lods) if lods else None
        return batches[0]._with(_joined_fields(batches), lod)

    @classmethod
    def from_steps(cls, batches: Iterable[Batch], select_rows: Any, lod: Any) -> Batch:
        """Sequences from one batch a step: row `j`, step `t` of its sequence, is row `select_rows[j]` of batch `t`.

        The batches must agree as for `concat`, but their own offsets are ignored. `select_rows` on a GPU costs
        one wait, and a sparse field on a GPU waits too.
        """
        batches, select_rows, lod = _alike(batches), integers("select_rows", select_rows), as_lod(lod)
        check_rows("select_rows", len(select_rows), lod)
        if longest_of(lod) > len(batches):
            at = first(lod.lengths > len(batches))
            raise ValueError(f"sequence {at} has length {lod.lengths[at]}, but there are {len(batches)} batches")
        sizes, steps = np.array([batch._rows for batch in batches]), ranges(0, lod.lengths)
        outside = (select_rows < 0) | (select_rows >= sizes[steps])
        if outside.any():
            at = first(outside)
            raise IndexError(
                f"select_rows[{at}] is {select_rows[at]}, but batch {steps[at]} has {sizes[steps[at]]} rows"
            )
        index = offsets_of(sizes)[steps] + select_rows
        return batches[0]._with({name: rows_of(field, index) for name, field in _joined_fields(batches).items()}, lod)

    @staticmethod
    def group_by_data_id(batches: Iterable[Batch]) -> list[list[Batch]]:
        """Runs of neighbours with one `data_id`. A batch whose `data_id` is -1 always stands alone."""
        groups: list[list[Batch]] = []
        for batch in _listed(batches):
            if not groups or batch.data_id == _ALONE or batch.data_id != groups[-1][0].data_id:
                groups.append([])
            groups[-1].append(batch)
        return groups

    @property
    def lod(self) -> LoD | None:
        """The offsets that the fields share, if any."""
        return self._lod

    @property
    def data_id(self) -> int:
        """Which stream of data the batch came from."""
        return self._data_id

    @property
    def frame_shape(self) -> tuple[int, int] | None:
        """The (height, width) of a row that holds an image."""
        return self._frame_shape

    @property
    def device(self) -> str:
        """Where the fields other than strings are: "cpu" or, say, "cuda:0"."""
        return (shared_device(self._fields) or CPU).name

    def keys(self) -> KeysView[str]:
        """The field names, in order. So `dict(batch)` and `**batch` work."""
        return self._fields.keys()

    def select(self, *names: str) -> Batch:
        """Only these fields, in this order, not copied."""
        return self._with({name: self._field(name) for name in names}, self._lod)

    def to_device(self, device: str, *, stream: Any = None, out: Batch | None = None) -> Batch:
        """The batch on "cpu", "cuda" or, say, "cuda:3", copied through pinned memory. Only a copy to the host waits.

        A copy on `stream` follows the work already queued on the current stream and precedes what is queued next.
        `out`, a batch on that device, is overwritten with the copy and returned. It keeps its memory wherever
        that is large enough, so a loop soon stops allocating. Without `out`, a field that is there already is shared.
        """
        target = device_named(device)
        if out is None:
            return self._with(copy_fields(self._fields, target, stream, None), self._lod)
        if not isinstance(out, Batch):
            raise TypeError(f"out must be a Batch, not {type(out).__name__}")
        if shared_device(out._fields) not in (None, target):
            raise ValueError(f"out is on {out.device}, but the copy is to {target.name}")
        if out._buffers is None:
            out._buffers = buffers_of(out._fields)
        out._fields = copy_fields(self._fields, target, stream, out._buffers)
        out._lod, out._rows, out._data_id, out._frame_shape = self._lod, self._rows, self._data_id, self._frame_shape
        return out

    def __getitem__(self, key: Any) -> Any:
        """By name, a field: a `Ragged`, or the bare array if there are no offsets. Else a batch of some sequences.

        A range or one number gives views; an array of numbers or a mask gives copies. Offsets restart at 0.
        An index on a GPU costs one wait, and a sparse field on a GPU waits too.
        """
        if isinstance(key, str):
            return self._field(key) if self._lod is None else ragged_of(self._field(key), self._lod)
        index, lod = located(self._lod, len(self), key)
        return self._with({name: rows_of(field, index) for name, field in self._fields.items()}, lod)

    def __len__(self) -> int:
        return self._rows if self._lod is None else len(self._lod)

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Batch, data_id=self._data_id, frame_shape=self._frame_shape), (self._fields, self._lod)

    def __repr__(self) -> str:
        return display.as_text(self, self._fields)

    def _repr_html_(self) -> str:
        return display.as_html(self, self._fields)

    def _field(self, name: str) -> Field:
        if not isinstance(name, str):
            raise TypeError(f"a field's name must be a string, not {name!r}")
        if name not in self._fields:
            raise KeyError(f"there is no field {name!r}; the batch has {list(self._fields)}")
        return self._fields[name]

    def _with(self, fields: Mapping[str, Field], lod: LoD | None) -> Batch:
        return Batch(fields, lod, data_id=self._data_id, frame_shape=self._frame_shape)


# Pickles name the public class, so that they outlive this file's place in the package.
Batch.__module__ = "cuseq"


def _listed(batches: Iterable[Batch]) -> list[Batch]:
    listed = list(batches)
    for number, batch in enumerate(listed):
        if not isinstance(batch, Batch):
            raise TypeError(f"batches[{number}] must be a Batch, not {type(batch).__name__}")
    return listed


def _alike(batches: Iterable[Batch]) -> list[Batch]:
    listed = _listed(batches)
    if not listed:
        raise ValueError("batches must hold at least one Batch")
    traits = [{"data_id": b.data_id, "frame_shape": b.frame_shape, "fields": sorted(b.keys())} for b in listed]
    for number, trait in enumerate(traits):
        for what, value in trait.items():
            if value != traits[0][what]:
                raise ValueError(f"batch {number} has {what} {value}, but batch 0 has {traits[0][what]}")
    return listed


def _joined_fields(batches: list[Batch]) -> dict[str, Field]:
    return {name: joined(name, [batch._fields[name] for batch in batches]) for name in batches[0]}
