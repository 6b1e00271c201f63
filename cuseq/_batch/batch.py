"""The `Batch` class."""

from __future__ import annotations

import copyreg
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping
from typing import Any, NoReturn

import numpy as np

from cuseq._batch.arguments import check_name, checked_frame, flat_fields, shared_rows
from cuseq._batch.arrow_tables import from_table, to_table
from cuseq._batch.copying import Buffers, buffers_of, copy_fields
from cuseq._batch.depths import Depths, depth_of, for_each_row, under_its_levels
from cuseq._batch.fields import Field, joined, rows_of_each, shared_device
from cuseq._batch.grouping import grouped
from cuseq._batch.indexing import located
from cuseq._batch.sparse_ragged import SparseRagged
from cuseq._device import CPU, device_named
from cuseq._interop.foreign import for_pickle
from cuseq._interop.nesting import Nulls
from cuseq._interop.tables import columns_of, readable_table
from cuseq._layout.integers import Integers, first, integers, offsets_of, ranges, whole_number
from cuseq._layout.lod import LoD, as_lod, check_rows, longest_of
from cuseq._layout.selection import join_sequences

_NEVER_GROUPED = -1  # the `data_id` of a batch that always forms a group of its own


class Batch:
    """Named fields that share one set of offsets, or have none. A field has an entry for each row, or each sequence.

    `batch[name]` returns a field of rows as a `Ragged`. It returns a plain array if the field has one entry for each
    outermost sequence, or if there are no offsets. Any other index selects from every field and returns a `Batch`. As
    with a data frame, iteration and `in` go over the field names, but `len` counts the outermost sequences, or the rows
    if there are no offsets.

    Args:
        fields: A mapping from names to fields. A field is a NumPy or CuPy array, a list, a SciPy or cupyx CSR matrix,
            or a `Ragged`, whose offsets the batch then uses. Arrays are not copied. Strings, objects and dates stay
            on the host, and all the other fields must be on the same device. A column of pandas, polars or Arrow
            keeps its time zone.
        lod: The offsets, in any form that `Ragged` accepts, or `None`.
        per_sequence: The names of the fields that have one entry for each sequence, such as a label. An array has one
            for each outermost sequence, and a `Ragged` of the outer levels has one for each inner sequence. By default
            there are none, or those of `fields` if it is a `Batch`.
        data_id: An integer that identifies the data source that the batch came from. See `group_by_data_id`.
        frame_shape: The (height, width) of the image in each row, if the rows hold images.

    Raises:
        ValueError: If the fields differ in their numbers of rows, their offsets, their devices or their pandas indexes.

    Examples:
        >>> batch = cuseq.Batch({"ids": [7, 8, 9], "word": ["Rain", "fell", "Alas"]}, [0, 2, 3])
        >>> len(batch), list(batch)
        (2, ['ids', 'word'])
        >>> batch["word"].tolist()
        [['Rain', 'fell'], ['Alas']]
        >>> batch[batch["ids"] > 7]["word"].tolist()
        [['fell'], ['Alas']]
        >>> labelled = cuseq.Batch({**batch, "label": [1, 0]}, per_sequence=["label"])
        >>> labelled[::-1]["label"]
        array([0, 1])
    """

    __slots__ = ("_buffers", "_data_id", "_depths", "_fields", "_frame_shape", "_lod", "_rows")

    def __init__(
        self,
        fields: Mapping[str, Any],
        lod: Any = None,
        *,
        per_sequence: Iterable[str] | None = None,
        data_id: int = 0,
        frame_shape: tuple[int, int] | None = None,
    ) -> None:
        if per_sequence is None:
            per_sequence = fields.per_sequence if isinstance(fields, Batch) else ()
        if lod is None and isinstance(fields, Batch):
            lod = fields.lod
        self._hold(*flat_fields(fields, None if lod is None else as_lod(lod), per_sequence))
        self._data_id = whole_number("data_id", data_id, least=_NEVER_GROUPED)
        self._frame_shape = None if frame_shape is None else checked_frame(frame_shape)
        self._buffers: Buffers | None = None

    @classmethod
    def group_by(cls, table: Any, key: str, *, order_by: str | None = None) -> Batch:
        """Group the rows of a table into one sequence for each distinct key, in the sorted order of the keys.

        Every column is copied into a field, on the column's own device. Timestamps keep their time zone. The `key`
        and `order_by` columns each cost one synchronisation if they are on a GPU.

        Args:
            table: A mapping from names to columns, a `Batch`, or a table that implements Arrow's stream interface, as
                those of pandas, polars and pyarrow do. A batch's per-sequence fields are repeated for each row.
            key: The name of the column to group by.
            order_by: The name of a column by which to sort the rows of each sequence, stably and with missing values
                last. By default the rows keep their order in the table.

        Raises:
            ValueError: If a key is null or NaN, if a column of integers or booleans has a null, or if a mapping holds
                pandas columns whose indexes differ.

        Examples:
            >>> log = {"user": ["bo", "al", "bo"], "time": [30, 20, 10], "page": ["cart", "help", "home"]}
            >>> clicks = cuseq.Batch.group_by(log, "user", order_by="time")
            >>> clicks["user"][:, 0].tolist(), clicks["page"].tolist()
            (['al', 'bo'], [['help'], ['home', 'cart']])
        """
        if isinstance(table, Batch):
            return table._with(*grouped(table._rows_of_fields(), key, order_by))
        return cls(*grouped(columns_of(readable_table(table)), key, order_by))

    @classmethod
    def from_arrow(cls, table: Any, *, nulls: Nulls = "raise") -> Batch:
        """Make a batch from a table that has one row for each sequence. This is the inverse of `to_arrow`.

        Nested lists become levels, and the innermost fixed-size lists become feature axes. A column with fewer levels
        than the others, such as a label beside a list of tokens, becomes a per-sequence field. A table that has no
        variable-length lists gives a batch without offsets. Numbers in a single chunk are not copied, and are
        read-only. Null values and time zones are treated as in `group_by`.

        Args:
            table: A mapping from names to columns, or a table that implements Arrow's stream interface.
            nulls: What to do with a null sequence: `"raise"` an error, or read it as `"empty"`.

        Raises:
            ValueError: If the lengths of the lists differ between columns, if an integer or a boolean is null, or if a
                sequence is null and `nulls` is `"raise"`.

        Examples:
            >>> import pyarrow as pa
            >>> batch = cuseq.Batch.from_arrow(pa.table({"ids": [[7, 8], [9]], "label": [1, 0]}))
            >>> batch["ids"].tolist(), batch["label"]
            ([[7, 8], [9]], array([1, 0]))
        """
        fields, lod, depths, labels = from_table(table, nulls)
        return cls({}, **labels)._hold(fields, lod, depths)

    @classmethod
    def concat(cls, batches: Iterable[Batch]) -> Batch:
        """Join batches end to end. To leave a field out, `select` the others first.

        A field with no rows is compatible with any dtype and row shape.

        Raises:
            ValueError: If the batches differ in their fields' names, dtypes, time zones or row shapes, or in their
                number of levels, `per_sequence`, device, `data_id` or `frame_shape`.

        Examples:
            >>> first = cuseq.Batch({"ids": [1, 2, 3]}, [0, 2, 3])
            >>> second = cuseq.Batch({"ids": [4, 5]}, [0, 2])
            >>> cuseq.Batch.concat([first, second])["ids"].tolist()
            [[1, 2], [3], [4, 5]]
        """
        batches = _alike(batches)
        lods = [batch._lod for batch in batches if batch._lod is not None]
        if 0 < len(lods) < len(batches):
            at = first(np.array([batch._lod is None for batch in batches]))
            raise ValueError(f"batch {at} has no offsets, but others do")
        lod = join_sequences(lods) if lods else None
        for index, batch in enumerate(batches):
            for name, depth in batches[0]._depths.items():
                if batch._depths[name] != depth:
                    raise ValueError(
                        f"field {name!r} has {batch._depths[name]} level(s) of offsets in batch {index}, "
                        f"but {depth} in batch 0; per_sequence must be the same in all"
                    )
        return batches[0]._with(_joined_fields([batch._fields for batch in batches]), lod, batches[0]._depths)

    @classmethod
    def from_steps(cls, batches: Iterable[Batch], select_rows: Any, lod: Any) -> Batch:
        """Assemble sequences from one batch per time step, as is needed after a beam search.

        If row `j` of the result is at time step `t` of its sequence, it is a copy of row `select_rows[j]` of batch `t`.
        `select_rows` costs one synchronisation if it is on a GPU, and a sparse field on a GPU synchronises too.

        Args:
            batches: The batch of each time step. They must match as for `concat`, but their offsets are ignored.
                Their per-sequence fields are repeated for each row.
            select_rows: For each row of the result, the index of a row in the batch of its time step.
            lod: The offsets of the result.

        Raises:
            ValueError: If a sequence has more rows than there are batches.
            IndexError: If an entry of `select_rows` is out of range for its batch.

        Examples:
            >>> steps = [cuseq.Batch({"word": ["a", "the"]}), cuseq.Batch({"word": ["cat", "dog", "owl"]})]
            >>> cuseq.Batch.from_steps(steps, select_rows=[1, 2, 0], lod=[0, 2, 3])["word"].tolist()
            [['the', 'owl'], ['a']]
        """
        batches = _alike(batches)
        select_rows = integers("select_rows", select_rows)
        lod = as_lod(lod)
        check_rows("select_rows", len(select_rows), lod)
        if longest_of(lod) > len(batches):
            at = first(lod.lengths > len(batches))
            raise ValueError(f"sequence {at} has length {lod.lengths[at]}, but there are {len(batches)} batches")
        sizes = np.array([batch._rows for batch in batches])
        steps = ranges(0, lod.lengths)
        outside = (select_rows < 0) | (select_rows >= sizes[steps])
        if outside.any():
            at = first(outside)
            raise IndexError(
                f"select_rows[{at}] is {select_rows[at]}, but batch {steps[at]} has {sizes[steps[at]]} rows"
            )
        index = offsets_of(sizes)[steps] + select_rows
        fields = _joined_fields([batch._rows_of_fields() for batch in batches])
        return batches[0]._with(rows_of_each(fields, index), lod)

    @staticmethod
    def group_by_data_id(batches: Iterable[Batch]) -> list[list[Batch]]:
        """Split batches into runs of adjacent ones that have the same `data_id`.

        A batch whose `data_id` is -1 always forms a group of its own.

        Examples:
            >>> batches = [cuseq.Batch({"ids": [1]}, data_id=n) for n in [0, 0, 1, -1, -1]]
            >>> [[batch.data_id for batch in group] for group in cuseq.Batch.group_by_data_id(batches)]
            [[0, 0], [1], [-1], [-1]]
        """
        groups: list[list[Batch]] = []
        for batch in _listed(batches):
            if not groups or batch.data_id == _NEVER_GROUPED or batch.data_id != groups[-1][0].data_id:
                groups.append([])
            groups[-1].append(batch)
        return groups

    @property
    def lod(self) -> LoD | None:
        """The offsets that the fields share, or `None` if there are none.

        Examples:
            >>> cuseq.Batch({"ids": [7, 8, 9]}, [0, 2, 3]).lod
            LoD([0, 2, 3])
        """
        return self._lod

    @property
    def lengths(self) -> Integers:
        """The number of rows in each sequence of the last level, as a NumPy array.

        Raises:
            ValueError: If the batch has no offsets.

        Examples:
            >>> cuseq.Batch({"ids": [7, 8, 9]}, [0, 2, 3]).lengths
            array([2, 1])
        """
        if self._lod is None:
            raise ValueError("the batch has no offsets, and so no lengths; Batch.group_by makes sequences")
        return self._lod.lengths

    @property
    def per_sequence(self) -> tuple[str, ...]:
        """The names of the fields that have one entry for each sequence, and not for each row.

        Examples:
            >>> batch = cuseq.Batch({"ids": [7, 8, 9], "label": [1, 0]}, [0, 2, 3], per_sequence=["label"])
            >>> cuseq.Batch({**batch, "is_even": batch["ids"] % 2 == 0}, per_sequence=batch.per_sequence).per_sequence
            ('label',)
        """
        return tuple(name for name, depth in self._depths.items() if depth < depth_of(self._lod))

    @property
    def data_id(self) -> int:
        """The integer that identifies the data source that the batch came from.

        Examples:
            >>> cuseq.Batch({"ids": [7, 8, 9]}, data_id=2).data_id
            2
        """
        return self._data_id

    @property
    def frame_shape(self) -> tuple[int, int] | None:
        """The (height, width) of the image in each row, or `None` if none was given.

        Examples:
            >>> cuseq.Batch({"pixels": np.zeros((5, 28 * 28))}, frame_shape=(28, 28)).frame_shape
            (28, 28)
        """
        return self._frame_shape

    @property
    def device(self) -> str:
        """The device that holds the numeric fields: `"cpu"`, or a GPU such as `"cuda:0"`.

        Examples:
            >>> cuseq.Batch({"ids": [7, 8, 9]}).device
            'cpu'
        """
        return (shared_device(self._fields) or CPU).name

    def keys(self) -> KeysView[str]:
        """Return the names of the fields, in order. This method is what makes `dict(batch)` and `**batch` work.

        Examples:
            >>> batch = cuseq.Batch({"ids": [7, 8, 9]}, [0, 2, 3])
            >>> cuseq.Batch({**batch, "is_even": batch["ids"] % 2 == 0}).keys()
            dict_keys(['ids', 'is_even'])
        """
        return self._fields.keys()

    def select(self, *names: str) -> Batch:
        """Return a batch that has only the named fields, in the given order. They are not copied.

        Raises:
            KeyError: If the batch has no field of one of the names.

        Examples:
            >>> batch = cuseq.Batch({"ids": [7], "tag": [0], "word": ["Rain"]})
            >>> list(batch.select("word", "ids"))
            ['word', 'ids']
        """
        return self._with({name: self._field(name) for name in names}, self._lod, self._depths)

    def to_device(self, device: str, *, stream: Any = None, out: Batch | None = None) -> Batch:
        """Return the batch on another device. Strings, objects and dates stay on the host.

        Copies between the host and a GPU go through pinned memory. Only a copy from a GPU to the host synchronises.

        Args:
            device: `"cpu"`, `"cuda"`, or a particular GPU such as `"cuda:3"`.
            stream: A CuPy stream for the copy. The copy starts after the work already queued on the current stream,
                and work queued there later starts after the copy.
            out: A batch on that device, which is overwritten with the copy and returned. It reuses each of its buffers
                that is large enough, so a loop soon stops allocating. Without `out`, a field that is already on the
                device is shared and not copied.

        Examples:
            >>> batch = cuseq.Batch({"ids": [7, 8, 9]}, [0, 2, 3])
            >>> slot = cuseq.Batch({})
            >>> batch.to_device("cpu", out=slot) is slot
            True
            >>> slot["ids"].tolist()
            [[7, 8], [9]]
        """
        target = device_named(device)
        if out is None:
            return self._with(copy_fields(self._fields, target, stream, None), self._lod, self._depths)
        if not isinstance(out, Batch):
            raise TypeError(f"out must be a Batch, not {type(out).__name__}")
        if shared_device(out._fields) not in (None, target):
            raise ValueError(f"out is on {out.device}, but the copy is to {target.name}")
        if out._buffers is None:
            out._buffers = buffers_of(out._fields)
        out._hold(copy_fields(self._fields, target, stream, out._buffers), self._lod, self._depths)
        out._data_id = self._data_id
        out._frame_shape = self._frame_shape
        return out

    def to_arrow(self) -> Any:
        """Convert to an Arrow table that has one row per sequence and one column per field.

        A field of rows gives a column of lists, which are `large_list` if the offsets do not fit in int32. A field with
        one entry for each outermost sequence gives a plain column, as does every field of a batch without offsets.
        `data_id` and `frame_shape` are stored in the schema's metadata. Contiguous numbers on the host are not copied.
        Fields on a GPU are downloaded, which synchronises. An object array of integers or booleans is marked in its
        column's metadata, so that `from_arrow` reads it back as objects, with `None` for each null.

        Raises:
            TypeError: If a field is sparse, has a dtype that Arrow lacks, or holds lists or dicts as objects.

        Examples:
            >>> batch = cuseq.Batch({"ids": [7, 8, 9], "word": ["Rain", "fell", "Alas"]}, [0, 2, 3])
            >>> batch.to_arrow().to_pydict()
            {'ids': [[7, 8], [9]], 'word': [['Rain', 'fell'], ['Alas']]}
        """
        return to_table(self._fields, self._lod, self._depths, data_id=self._data_id, frame_shape=self._frame_shape)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """Export `to_arrow()` through Arrow's stream interface, which `pa.table` and `pl.DataFrame` read."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def __getitem__(self, key: Any) -> Any:
        """Return the field of a given name, or a batch of the rows that any other index selects.

        A field is a `Ragged`, or a plain array if no offsets are above it. Rows are indexed as in a `Ragged`, but
        without feature axes: `batch[a:b]`, `batch[:, -3:]`, or a `Ragged` of booleans or of positions. An integer as
        the first index keeps its axis, so `batch[i]` is a batch of one sequence. The entry of a per-sequence field
        stays with its sequence. A per-sequence field of timestamps is a plain array in UTC, so NumPy's arithmetic on it
        drops the time zone.

        A contiguous range of sequences gives views, and other selections are copied. The offsets of the result start
        at 0. An index on a GPU costs one synchronisation, and a sparse field on a GPU synchronises too.
        """
        if isinstance(key, str):
            return under_its_levels(self._field(key), self._lod, self._depths[key])
        deepest = depth_of(self._lod)
        found = located(self._fields, self._lod, len(self), key, {deepest, *self._depths.values()})
        fields = dict(self._fields)
        for depth, (index, _) in found.items():
            fields |= rows_of_each({name: fields[name] for name in fields if self._depths[name] == depth}, index)
        depths = {name: depth_of(found[depth].lod) for name, depth in self._depths.items()}
        return self._with(fields, found[deepest].lod, depths)

    def __len__(self) -> int:
        return self._rows if self._lod is None else len(self._lod)

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        # NumPy would make an array of the field names.
        raise TypeError(
            "a Batch is not an array; take one field with batch[name], "
            "or make a pandas data frame with batch.to_arrow().to_pandas()"
        )

    def __array_function__(self, function: Callable[..., Any], *call: Any) -> NoReturn:
        # NumPy calls this before `np.save` opens its file, so an existing file is not truncated.
        raise TypeError(
            f"{function.__module__}.{function.__name__} does not take a Batch; "
            "take one field with batch[name], join batches with Batch.concat, or store one with to_arrow or pickle"
        )

    def __copy__(self) -> Batch:
        """Share the arrays. The default would use `__reduce__`, which may copy them."""
        return self._with(self._fields, self._lod, self._depths)

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {name: for_pickle(field) for name, field in self._fields.items()}
        fields |= {name: self[name] for name in self.per_sequence if self._depths[name]}
        constructor = functools.partial(Batch, data_id=self._data_id, frame_shape=self._frame_shape)
        return functools.partial(constructor, per_sequence=self.per_sequence), (fields, self._lod)

    def __repr__(self) -> str:
        from cuseq._views.text import batch_text

        return batch_text(self)

    def _repr_html_(self) -> str:
        from cuseq._views.html import batch_html

        return batch_html(self)

    def _field(self, name: str) -> Field:
        check_name(name)
        if name not in self._fields:
            raise KeyError(f"there is no field {name!r}; the batch has {list(self._fields)}")
        return self._fields[name]

    def _rows_of_fields(self) -> dict[str, Field]:
        return {name: for_each_row(field, self._lod, self._depths[name]) for name, field in self._fields.items()}

    def _with(self, fields: Mapping[str, Field], lod: LoD | None, depths: Depths | None = None) -> Batch:
        """A batch with this one's metadata. Without `depths`, every field has an entry for each row."""
        batch = Batch.__new__(Batch)
        batch._data_id, batch._frame_shape, batch._buffers = self._data_id, self._frame_shape, None
        return batch._hold(fields, lod, depths or dict.fromkeys(fields, depth_of(lod)))

    def _hold(self, fields: Mapping[str, Field], lod: LoD | None, depths: Depths) -> Batch:
        """Check that these flat fields agree with the offsets and with one another, and make them the contents."""
        self._rows = shared_rows(fields, lod, depths)
        shared_device({f"field {name!r}": field for name, field in fields.items()})
        self._fields, self._lod, self._depths = dict(fields), lod, {name: depths[name] for name in fields}
        return self


def _reduce_sparse_field(x: SparseRagged) -> tuple[Any, ...]:
    """`SparseRagged` has no public constructor, so pickle it as a field of a `Batch`."""
    return operator.getitem, (Batch({"values": x.values}, x.lod), "values")


copyreg.pickle(SparseRagged, _reduce_sparse_field)


def _listed(batches: Iterable[Batch]) -> list[Batch]:
    listed = list(batches)
    for index, batch in enumerate(listed):
        if not isinstance(batch, Batch):
            raise TypeError(f"batches[{index}] must be a Batch, not {type(batch).__name__}")
    return listed


def _alike(batches: Iterable[Batch]) -> list[Batch]:
    """List the batches, after checking that they have the same metadata and field names."""
    listed = _listed(batches)
    if not listed:
        raise ValueError("batches must hold at least one Batch")
    traits = [{"data_id": b.data_id, "frame_shape": b.frame_shape, "fields": sorted(b.keys())} for b in listed]
    for index, trait in enumerate(traits):
        for what, value in trait.items():
            if value != traits[0][what]:
                raise ValueError(f"batch {index} has {what} {value}, but batch 0 has {traits[0][what]}")
    return listed


def _joined_fields(each: list[dict[str, Field]]) -> dict[str, Field]:
    return {name: joined(name, [fields[name] for fields in each]) for name in each[0]}
