"""MLPerf's HDF5 shards, in the fixed-length and the variable-length layout."""

import os
from typing import Any

import numpy as np

from cuseq._batch import Batch
from cuseq._device import Array
from cuseq._device.optional import require
from cuseq._layout.integers import first, offsets_of, ranges, whole_number
from cuseq._ragged import Ragged

_ROW_KEYS = "input_ids", "segment_ids", "masked_lm_positions", "masked_lm_ids"


class _SampleError(Exception):
    """The index of a sample, counted from the start of the range that is read, and what is wrong with it."""


def read_shard(path: str | os.PathLike[str], start: int = 0, stop: int | None = None) -> Batch:
    """Read a range of samples from an MLPerf BERT shard, without their padding.

    Both HDF5 layouts are supported, fixed-length and variable-length. Only the requested samples are read. This needs
    the `h5py` package.

    Args:
        path: The HDF5 file.
        start: The index of the first sample to read.
        stop: The index after the last sample to read. As in a slice, it may be `None` or lie past the end.

    Returns:
        A `Batch` with one sequence for each sample, in the file's dtypes. Its fields are `input_ids`, `segment_ids`,
        `masked_lm_labels`, which is 0 where a token has no label, and `next_sentence_labels`, which is repeated on
        each token of its sample.

    Raises:
        ValueError: If the shard is damaged. The message names the file and the sample. The HDF5 library itself can
            crash or hang on a damaged variable-length shard.

    Examples:
        >>> import h5py
        >>> from cuseq.bert import read_shard
        >>> with h5py.File("shard.hdf5", "w") as file:
        ...     file["input_ids"], file["input_mask"] = [[101, 103, 102, 0]], [[1, 1, 1, 0]]
        ...     file["masked_lm_positions"], file["masked_lm_ids"] = [[1, 0]], [[55, 0]]
        ...     file["segment_ids"], file["next_sentence_labels"] = [[0, 0, 0, 0]], [1]
        >>> batch = read_shard("shard.hdf5")
        >>> batch["input_ids"].tolist(), batch["masked_lm_labels"].tolist()
        ([[101, 103, 102]], [[0, 55, 0]])
    """
    h5py = require("h5py")
    path = os.fspath(path)
    start = whole_number("start", start)
    stop = None if stop is None else whole_number("stop", stop, least=start)
    try:
        with h5py.File(path, "r") as file:
            return _unpadded(_stored_samples(file, slice(start, stop)))
    except _SampleError as error:
        sample, problem = error.args
        raise ValueError(f"{path}: sample {start + sample} {problem}") from None
    except (OSError, RuntimeError, KeyError, TypeError, ValueError) as error:  # h5py reports damage as any of these
        if getattr(error, "errno", None):  # the system's own errors, such as a missing file
            raise
        problem = f"cannot be read, because the file is damaged or is not HDF5: {error}"
        raise ValueError(f"{path}: sample {start} and those after it {problem}") from None


def _stored_samples(file: Any, wanted: slice) -> dict[str, Any]:
    """The wanted samples of each key: an array for the next-sentence labels, and a `Ragged` for the others."""
    keys = [*_ROW_KEYS, "next_sentence_labels"]
    datasets = {key: file[key] for key in (*keys, "input_mask") if isinstance(file.get(key), require("h5py").Dataset)}
    if "input_mask" in datasets or ("input_ids" in datasets and datasets["input_ids"].ndim == 2):
        keys.append("input_mask")
    for key in keys:
        if key not in datasets or not datasets[key].ndim:
            raise _SampleError(0, f"has no {key}: the file holds {list(file)}")
    start, stop, _ = wanted.indices(max(len(datasets[key]) for key in keys))
    for key in keys:
        if (count := len(datasets[key])) < stop:
            raise _SampleError(max(count - start, 0), f"has no {key}, which ends after {count} samples")
    return {key: _stored_key(key, datasets[key], start, stop) for key in keys}


def _stored_key(key: str, dataset: Any, start: int, stop: int) -> Any:
    variable = require("h5py").check_vlen_dtype(dataset.dtype)
    dtype = np.dtype(variable or dataset.dtype).newbyteorder("=")
    axes = dataset.ndim + (variable is not None)
    if dtype.kind not in "biu" or axes != (1 if key == "next_sentence_labels" else 2):
        raise _SampleError(0, f"has {key} of the wrong kind: {dtype} in shape {dataset.shape}")
    if variable is not None and not np.dtype(variable).isnative:
        # h5py gives such rows with their bytes unswapped, but labelled as native.
        raise _SampleError(0, f"has variable-length {key} in a foreign byte order, which h5py misreads; use {dtype}")
    try:
        stored = dataset[start:stop]
    except OSError as error:
        raise _SampleError(_first_unreadable(dataset, start, stop) - start, f"has damaged {key}: {error}") from None
    if variable is not None:
        values = np.concatenate([np.empty(0, dtype), *stored], dtype=dtype)
        return Ragged.from_lengths(values, np.fromiter(map(len, stored), np.int64, len(stored)))
    stored = stored.astype(dtype, copy=False)
    return stored if axes == 1 else Ragged.from_lengths(stored.ravel(), np.full(len(stored), stored.shape[1]))


def _first_unreadable(dataset: Any, start: int, stop: int) -> int:
    """The first sample that cannot be read, found by bisection."""
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            dataset[start:middle]
            start = middle
        except OSError:
            stop = middle
    return start


def _unpadded(stored: dict[str, Any]) -> Batch:
    ids = stored["input_ids"]
    mask = stored.get("input_mask")
    for key in ("segment_ids", "input_mask"):
        if key in stored and (differs := stored[key].lengths != ids.lengths).any():
            at = first(differs)
            raise _SampleError(at, f"has {stored[key].lengths[at]} {key} for {ids.lengths[at]} input_ids")
    if mask is not None and (is_additive := (mask < 0).any(axis=1)).any():
        raise _SampleError(first(is_additive), "has a negative input_mask; it must be 1 at tokens and 0 at padding")
    fields = {
        "input_ids": ids.values,
        "segment_ids": stored["segment_ids"].values,
        "masked_lm_labels": _dense_labels(ids, mask, stored["masked_lm_positions"], stored["masked_lm_ids"]),
    }
    lengths = ids.lengths
    if mask is not None:
        kept = mask.values != 0
        fields = {name: values[kept] for name, values in fields.items()}
        lengths = mask.astype(bool).sum(axis=1)
    fields["next_sentence_labels"] = np.repeat(stored["next_sentence_labels"], lengths)
    return Batch(fields, offsets_of(lengths))


def _dense_labels(ids: Ragged, mask: Ragged | None, positions: Ragged, labels: Ragged) -> Array:
    """A label for each stored token. If `k` of a sample's positions are non-zero, its first `k` get labels."""
    counts = positions.astype(bool).sum(axis=1)
    if (counts > labels.lengths).any():
        at = first(counts > labels.lengths)
        raise _SampleError(at, f"has {counts[at]} masked_lm_positions, but {labels.lengths[at]} masked_lm_ids")
    samples = np.repeat(np.arange(len(counts)), counts)
    columns = positions.values[ranges(positions.offsets[:-1], counts)].astype(np.int64)
    rows = ids.offsets[samples] + columns
    inside = (columns >= 0) & (columns < ids.lengths[samples])
    if mask is not None:
        inside[inside] = mask.values[rows[inside]] != 0
    if not inside.all():
        at = first(~inside)
        length = (ids.lengths if mask is None else mask.astype(bool).sum(axis=1))[samples[at]]
        raise _SampleError(samples[at], f"has masked position {columns[at]}, which is not among its {length} tokens")
    dense = np.zeros(len(ids.values), labels.dtype)
    dense[rows] = labels.values[ranges(labels.offsets[:-1], counts)]
    return dense
