"""The drop-in input functions, which choose the padded samples of each step in training and in evaluation."""

from typing import Any

import numpy as np

from cuseq._device import Array, device_of
from cuseq._interop import as_array
from cuseq._layout.integers import Integers, longest_first, whole_number
from cuseq._ops import bert
from cuseq._ops.bert.reference import FIELDS
from cuseq.bert._padding import checked_dtype
from cuseq.bert._steps import cut_into_batches

# After a sample's token fields come its next-sentence label and its length.
_SCALARS = 2


def process_allgathered_inputs(
    array: Array, num_samples: int, max_seq_length: int, batch_size: int, trainer_id: int, num_trainers: int
) -> list[Any]:
    """Cut the all-gathered samples of all trainers into one trainer's batches, with the tokens evened out.

    Each step pools `batch_size` samples from every trainer, sorts them longest first, and assigns them to the trainers
    round-robin. Of a sample that goes to another trainer, only the length and the next-sentence label are read. On a
    GPU a call synchronises twice, however many steps there are.

    Args:
        array: The `to_trainer_block` of every trainer, concatenated. It is int16, int32 or int64.
        num_samples: The number of samples in each trainer's block.
        max_seq_length: The length that the samples are padded to.
        batch_size: The number of samples that each trainer gets in a step. The last step may have fewer.
        trainer_id: The rank of this trainer.
        num_trainers: The number of trainers.

    Returns:
        `[batches, host_batches]`, each with an entry for every step. `batches[i]` is a `PaddedBatch` on the device of
        `array`. `host_batches[i]` is a list with one item, a copy of that batch's `prefix_sum_seq_len` on the host.

    Raises:
        ValueError: If the size of `array` does not match the other arguments, a length is out of range, or a batch's
            mask disagrees with its lengths.

    Examples:
        >>> from cuseq.bert import process_allgathered_inputs, to_trainer_block
        >>> def block(lengths):
        ...     ones = cuseq.Ragged.from_lengths(np.ones(sum(lengths), int), lengths)
        ...     names = "input_ids", "segment_ids", "masked_lm_labels", "next_sentence_labels"
        ...     return to_trainer_block(cuseq.Batch(dict.fromkeys(names, ones)), max_seq_length=8)
        >>> gathered = np.concatenate([block([8, 7]), block([2, 3])])
        >>> batches, host_batches = process_allgathered_inputs(
        ...     gathered, num_samples=2, max_seq_length=8, batch_size=2, trainer_id=0, num_trainers=2
        ... )
        >>> batches[0].seq_len.tolist()  # trainer 1 gets the samples of length 7 and 2
        [8, 3]
    """
    array = _checked(array)
    samples = whole_number("num_samples", num_samples)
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
    # One sort orders the samples of every step: each step's keys are shifted above those of the next step.
    later_steps = (samples - 1) // batch_size - np.arange(samples) // batch_size
    pool = lengths.T + later_steps[:, None] * (width + 1)
    sample, owner = np.divmod(longest_first(pool.ravel())[trainer::trainers], trainers)
    found = bert.collect(array, owner * block + sample * width, width, samples * width, batch_size)
    return cut_into_batches(found, labels[owner, sample], lengths[owner, sample].astype(np.int64), batch_size)


def process_eval_inputs(array: Array, max_seq_length: int, batch_size: int, need_sort: bool) -> list[Any]:
    """Cut padded evaluation samples into batches.

    On a GPU a call synchronises twice, however many batches there are.

    Args:
        array: One row for each sample, as `to_eval_rows` makes them; more columns may follow. It is int16, int32 or
            int64.
        max_seq_length: The length that the samples are padded to.
        batch_size: The number of samples in a batch. The last batch may have fewer.
        need_sort: Whether to sort the samples first, in ascending order of the last column. In the result of
            `to_eval_rows`, that column is the length.

    Returns:
        `[batches, host_batches]`, as from `process_allgathered_inputs`.

    Raises:
        ValueError: If `array` has too few columns, a length is out of range, or a batch's mask disagrees with its
            lengths.

    Examples:
        >>> from cuseq.bert import process_eval_inputs, to_eval_rows
        >>> ones = cuseq.Ragged.from_lengths(np.ones(9, int), [4, 2, 3])
        >>> names = "input_ids", "segment_ids", "masked_lm_labels", "next_sentence_labels"
        >>> rows = to_eval_rows(cuseq.Batch(dict.fromkeys(names, ones)), max_seq_length=4)
        >>> batches, host_batches = process_eval_inputs(rows, max_seq_length=4, batch_size=2, need_sort=True)
        >>> [batch.seq_len.tolist() for batch in batches]
        [[2, 3], [4]]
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
        scalars = device.download(array[:, FIELDS * width :])
        array = array.reshape(-1)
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
        raise ValueError(
            f"positions in a batch are int32, which is too small for {batch_size} samples of {width} tokens; "
            "use a smaller batch_size"
        )
    return width, batch_size


def _check_lengths(lengths: Integers, width: int) -> None:
    """`lengths` has shape (samples,) or (trainers, samples)."""
    if lengths.min() < 0 or lengths.max() > width:
        *trainer, sample = at = tuple(np.argwhere((lengths < 0) | (lengths > width))[0])
        whose = f" of trainer {trainer[0]}" if trainer else ""
        raise ValueError(f"sample {sample}{whose} has seq_len {lengths[at]}, but max_seq_length is {width}")
