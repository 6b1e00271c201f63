"""Converting an unpadded `Batch` to the two padded layouts that the drop-in input functions take."""

from typing import Any

import numpy as np

from cuseq._batch import Batch
from cuseq._device import Array, device_of
from cuseq._layout.integers import first, whole_number
from cuseq._layout.lod import LoD
from cuseq._ops import rows
from cuseq._ragged import Ragged

_DTYPES = tuple(map(np.dtype, (np.int16, np.int32, np.int64)))
_HUGGING_FACE_NO_LABEL = -100  # in MLPerf's layouts it is 0


def to_trainer_block(batch: Batch, max_seq_length: int, *, dtype: Any = np.int16) -> Array:
    """Pad one trainer's samples, and flatten them into its block for `process_allgathered_inputs`.

    Args:
        batch: The samples, with the fields that `read_shard` gives. A masked label of -100 becomes 0, which means none.
            `next_sentence_labels` may also have one entry for each sample.
        max_seq_length: The length to pad each sample to.
        dtype: int16, int32 or int64. On a GPU, checking that the values fit costs one synchronisation for each field
            of a wider dtype.

    Returns:
        A flat array on the batch's device. It holds the padded `input_ids` of all the samples, then their
        `segment_ids`, `input_mask` and `masked_lm_labels`, then their next-sentence labels, and last their lengths.

    Raises:
        ValueError: If a field is missing, a sample is longer than `max_seq_length`, or `dtype` cannot hold a value.

    Examples:
        >>> from cuseq.bert import to_trainer_block
        >>> fields = {"input_ids": [101, 102], "segment_ids": [0, 0], "masked_lm_labels": [0, 7]}
        >>> batch = cuseq.Batch({**fields, "next_sentence_labels": [1, 1]}, [0, 2])  # one sample of two tokens
        >>> to_trainer_block(batch, max_seq_length=3).tolist()
        [101, 102, 0, 0, 0, 0, 1, 1, 0, 0, 7, 0, 1, 2]
    """
    parts = _padded_parts(batch, max_seq_length, dtype)
    with device_of(parts[0]) as device:
        return device.xp.concatenate([part.reshape(-1) for part in parts])


def to_eval_rows(batch: Batch, max_seq_length: int, *, dtype: Any = np.int16) -> Array:
    """Pad samples into the rows that `process_eval_inputs` takes.

    Args:
        batch: The samples, with the fields that `read_shard` gives. A masked label of -100 becomes 0, which means none.
            `next_sentence_labels` may also have one entry for each sample.
        max_seq_length: The length to pad each sample to.
        dtype: int16, int32 or int64. On a GPU, checking that the values fit costs one synchronisation for each field
            of a wider dtype.

    Returns:
        An array of shape (samples, 4 × max_seq_length + 2) on the batch's device. A row holds one sample's padded
        `input_ids`, `segment_ids`, `input_mask` and `masked_lm_labels`, then its next-sentence label and its length.

    Raises:
        ValueError: If a field is missing, a sample is longer than `max_seq_length`, or `dtype` cannot hold a value.

    Examples:
        >>> from cuseq.bert import to_eval_rows
        >>> fields = {"input_ids": [101, 102], "segment_ids": [0, 0], "masked_lm_labels": [0, 7]}
        >>> batch = cuseq.Batch({**fields, "next_sentence_labels": [1, 1]}, [0, 2])  # one sample of two tokens
        >>> to_eval_rows(batch, max_seq_length=3).tolist()
        [[101, 102, 0, 0, 0, 0, 1, 1, 0, 0, 7, 0, 1, 2]]
    """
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
    width = whole_number("max_seq_length", max_seq_length, least=1)
    dtype = checked_dtype("dtype", np.dtype(dtype))
    if width > np.iinfo(dtype).max:
        raise ValueError(f"{dtype} cannot hold lengths of up to {width}; pass a wider dtype")
    names = "input_ids", "segment_ids", "masked_lm_labels", "next_sentence_labels"
    ids, segments, labels, next_sentence = (_narrowed(batch, name, dtype) for name in names)
    lod = batch.lod
    with device_of(ids) as device:
        labels = labels * (labels != _HUGGING_FACE_NO_LABEL)
        mask = device.xp.ones(len(ids), dtype)
        padded = [Ragged(values, lod).to_padded(width=width) for values in (ids, segments, mask, labels)]
        if "next_sentence_labels" not in batch.per_sequence:
            next_sentence = _at_first_tokens(next_sentence, lod)
        return [*padded, next_sentence.reshape(-1, 1), device.upload(lod.lengths.astype(dtype)[:, None])]


def _at_first_tokens(values: Array, lod: LoD) -> Array:
    """An empty sample has no first token, and gets 0."""
    has_tokens = lod.lengths > 0
    firsts = rows.gather(values, lod.offsets[:-1][has_tokens])
    return Ragged.from_lengths(firsts, has_tokens.astype(int)).to_padded(width=1)


def _narrowed(batch: Batch, name: str, dtype: np.dtype[Any]) -> Array:
    """A field's values as `dtype`, which must be able to hold them."""
    if name not in batch:
        raise ValueError(f"batch has no field {name!r}, only {list(batch)}")
    field = batch[name]
    if name in batch.per_sequence:
        if name != "next_sentence_labels":
            raise TypeError(f"field {name!r} must hold one integer for each token, not for each sample")
        field = Ragged(field, np.arange(len(field) + 1))
    values = field.values
    if values.dtype.kind not in "biu" or values.ndim != 1:
        found = f"{values.dtype} rows of shape {values.shape[1:]}"
        raise TypeError(f"field {name!r} must hold one integer for each token, not {found}")
    with device_of(values) as device:
        narrow = device.contiguous(values, dtype)
        if not np.can_cast(values.dtype, dtype) and (narrow != values).any():
            sample = field.offsets.searchsorted(first(device.download(narrow != values)), "right") - 1
            raise ValueError(f"sample {sample} has {name} that {dtype} cannot hold; pass a wider dtype")
    return narrow
