"""The drop-ins: which padded samples go into each step, in training and in evaluation."""

from typing import Any

import numpy as np

from cuseq._device import Array, as_array, device_of
from cuseq._layout.integers import Integers, longest_first, whole_number
from cuseq._ops import bert
from cuseq._ops.bert.cpu import FIELDS
from cuseq.bert._padding import checked_dtype
from cuseq.bert._steps import cut_into_batches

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


def _checked(array: Array) -> Array:
    array = as_array("array", array)
    checked_dtype("array", array.dtype)
    return array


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
