"""The two flat layouts of padded samples: reading them into steps, and writing them from a `Batch`."""

from typing import Any

import numpy as np

from cuseq._batch import Batch
from cuseq._device import Array, as_array, device_of
from cuseq._layout.integers import Integers, first, longest_first, whole_number
from cuseq._ops import bert, rows
from cuseq._ops.bert.cpu import FIELDS
from cuseq._ragged import Ragged
from cuseq.bert._steps import cut_into_batches

_DTYPES = tuple(map(np.dtype, (np.int16, np.int32, np.int64)))
# After a sample's token fields come its next-sentence label and its length.
_SCALARS = 2


def process_allgathered_inputs(
    array: Array, num_samples: int, max_seq_length: int, batch_size: int, trainer_id: int, num_trainers: int
) -> list[Any]:
    """One trainer's steps, from every trainer's samples: `[batches, host_batches]`.

    `array` is flat int16, int32 or int64: a `to_trainer_block` of `num_samples` samples for each trainer. A step pools
    `batch_size` samples of every trainer, sorts them longest first and deals them round-robin. `batches[i]` is a
    `PaddedBatch` on the array's device, and `host_batches[i]` is a list of one host copy of its prefix sum.

    Of the samples that go to other trainers, only the length and the next-sentence label are read. On a GPU a call
    costs two waits, however many steps there are. A batch has fewer than 2³¹ places.
    """
    array, samples = _checked(array), whole_number("num_samples", num_samples)
    trainers, trainer = whole_number("num_trainers", num_trainers, least=1), whole_number("trainer_id", trainer_id)
    width, batch_size = _batch_shape(max_seq_length, batch_size, samples)
    if trainer >= trainers:
        raise ValueError(f"trainer_id must be below num_trainers, {trainers}, but is {trainer}")
    block = samples * (FIELDS * width + _SCALARS)
    if array.size != trainers * block:
        raise ValueError(
            f"array has {array.size} entries, but {trainers} trainers × {samples} samples × (4 × {width} + 2) "
            f"make {trainers * block}"
        )
    if not samples:
        return [[], []]
    with device_of(array) as device:
        array = array.reshape(-1)
        scalars = device.download(array.reshape(trainers, block)[:, FIELDS * width * samples :])
    labels, lengths = scalars[:, :samples], scalars[:, samples:]
    _check_lengths(lengths, width)
    # Steps are sorted in one go: each one's lengths are lifted above those of the next.
    later_steps = (samples - 1) // batch_size - np.arange(samples) // batch_size
    pool = lengths.T + later_steps[:, None] * (width + 1)
    sample, owner = np.divmod(longest_first(pool.ravel())[trainer::trainers], trainers)
    found = bert.collect(array, owner * block + sample * width, width, samples * width, batch_size)
    return cut_into_batches(found, labels[owner, sample], lengths[owner, sample].astype(np.int64), batch_size)


def process_eval_inputs(array: Array, max_seq_length: int, batch_size: int, need_sort: bool) -> list[Any]:
    """Evaluation steps, in the form that `process_allgathered_inputs` gives and at the same two waits.

    `array` is int16, int32 or int64 with a row for each sample, as `to_eval_rows` makes it; more columns may follow.
    If `need_sort`, rows are first sorted by the last column, ascending.
    """
    array = _checked(array)
    if array.ndim != 2:
        raise ValueError(f"array must have shape (samples, columns), not {array.shape}")
    samples, columns = array.shape
    width, batch_size = _batch_shape(max_seq_length, batch_size, samples)
    if columns < FIELDS * width + _SCALARS:
        raise ValueError(f"array has {columns} columns, but needs at least 4 × {width} + 2")
    if not samples:
        return [[], []]
    with device_of(array) as device:
        scalars, array = device.download(array[:, FIELDS * width :]), array.reshape(-1)
    _check_lengths(scalars[:, 1], width)
    order = scalars[:, -1].argsort(kind="stable") if need_sort else np.arange(samples)
    found = bert.collect(array, order * columns, width, width, batch_size)
    return cut_into_batches(found, scalars[order, 0], scalars[order, 1].astype(np.int64), batch_size)


def to_trainer_block(batch: Batch, max_seq_length: int, *, dtype: Any = np.int16) -> Array:
    """A batch from `read_shard` as one trainer's flat block. Join all trainers' for `process_allgathered_inputs`.

    A value that `dtype` cannot hold is a `ValueError`; on a GPU, that check costs a wait for each wider field.
    """
    parts = _padded_parts(batch, max_seq_length, dtype)
    with device_of(parts[0]) as device:
        return device.xp.concatenate([part.reshape(-1) for part in parts])


def to_eval_rows(batch: Batch, max_seq_length: int, *, dtype: Any = np.int16) -> Array:
    """A batch from `read_shard` as the rows that `process_eval_inputs` takes; otherwise as `to_trainer_block`."""
    parts = _padded_parts(batch, max_seq_length, dtype)
    with device_of(parts[0]) as device:
        return device.xp.concatenate(parts, axis=1)


def _padded_parts(batch: Batch, max_seq_length: int, dtype: Any) -> list[Array]:
    """The six fields, each with a row for each sample."""
    if not isinstance(batch, Batch) or batch.lod is None or len(batch.lod.levels) > 1:
        raise TypeError("batch must be a Batch with one level of offsets, as read_shard gives")
    width, dtype = whole_number("max_seq_length", max_seq_length, least=1), _checked_dtype("dtype", np.dtype(dtype))
    if width > np.iinfo(dtype).max:
        raise ValueError(f"{dtype} cannot hold lengths of up to {width}; pass a wider dtype")
    names = "input_ids", "segment_ids", "masked_lm_labels", "next_sentence_labels"
    ids, segments, labels, next_sentence = (_narrowed(batch, name, dtype) for name in names)
    lod = batch.lod
    with device_of(ids) as device:
        mask = device.xp.ones(len(ids), dtype)
        padded = [Ragged(values, lod).to_padded(width=width) for values in (ids, segments, mask, labels)]
        # The label is on every token of its sample, so an empty sample has none.
        has_tokens = lod.lengths > 0
        firsts = Ragged.from_lengths(rows.gather(next_sentence, lod.offsets[:-1][has_tokens]), has_tokens.astype(int))
        return [*padded, firsts.to_padded(width=1), device.upload(lod.lengths.astype(dtype)[:, None])]


def _narrowed(batch: Batch, name: str, dtype: np.dtype[Any]) -> Array:
    if name not in batch:
        raise ValueError(f"batch has no field {name!r}, only {list(batch)}")
    field = batch[name]
    values = field.values
    if values.dtype.kind not in "biu" or values.ndim != 1:
        raise TypeError(f"field {name!r} must hold one integer a token, not {values.dtype} rows {values.shape[1:]}")
    with device_of(values) as device:
        narrow = device.contiguous(values, dtype)
        if not np.can_cast(values.dtype, dtype) and (narrow != values).any():
            sample = field.offsets.searchsorted(first(device.download(narrow != values)), "right") - 1
            raise ValueError(f"sample {sample} has {name} that {dtype} cannot hold; pass a wider dtype")
    return narrow


def _checked(array: Array) -> Array:
    array = as_array("array", array)
    _checked_dtype("array", array.dtype)
    return array


def _checked_dtype(name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype not in _DTYPES:
        raise TypeError(f"{name} must be int16, int32 or int64, not {dtype}")
    return dtype


def _batch_shape(max_seq_length: int, batch_size: int, samples: int) -> tuple[int, int]:
    width = whole_number("max_seq_length", max_seq_length, least=1)
    batch_size = min(whole_number("batch_size", batch_size, least=1), samples)
    if width * batch_size >= 2**31:
        raise ValueError(f"places in a batch are int32, too small for {batch_size} samples of {width}")
    return width, batch_size


def _check_lengths(lengths: Integers, width: int) -> None:
    """`lengths` is by sample, or by trainer and sample."""
    if lengths.min() < 0 or lengths.max() > width:
        *trainer, sample = at = tuple(np.argwhere((lengths < 0) | (lengths > width))[0])
        whose = f" of trainer {trainer[0]}" if trainer else ""
        raise ValueError(f"sample {sample}{whose} has seq_len {lengths[at]}, but max_seq_length is {width}")
