"""From an unpadded `Batch` to the two padded layouts that the drop-ins take."""

from typing import Any

import numpy as np

from cuseq._batch import Batch
from cuseq._device import Array, device_of
from cuseq._layout.integers import first, whole_number
from cuseq._ops import rows
from cuseq._ragged import Ragged

_DTYPES = tuple(map(np.dtype, (np.int16, np.int32, np.int64)))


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


def checked_dtype(name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype not in _DTYPES:
        raise TypeError(f"{name} must be int16, int32 or int64, not {dtype}")
    return dtype


def _padded_parts(batch: Batch, max_seq_length: int, dtype: Any) -> list[Array]:
    """The six fields, each with a row for each sample."""
    if not isinstance(batch, Batch) or batch.lod is None or len(batch.lod.levels) > 1:
        raise TypeError("batch must be a Batch with one level of offsets, as read_shard gives")
    width, dtype = whole_number("max_seq_length", max_seq_length, least=1), checked_dtype("dtype", np.dtype(dtype))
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
