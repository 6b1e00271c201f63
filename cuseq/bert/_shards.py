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
    """What is wrong with a sample, which is numbered from the start of the range."""


def read_shard(path: str | os.PathLike[str], start: int = 0, stop: int | None = None) -> Batch:
    """Samples `start:stop` of an MLPerf BERT shard, unpadded. Only those are read. It needs h5py.

    The fields are `input_ids`, `segment_ids`, `masked_lm_labels` (0 where a token has no label) and
    `next_sentence_labels`, which is repeated on each token of its sample. They keep the file's dtypes. As in a slice,
    `stop` may lie past the end. A damaged shard is a `ValueError` that names the file and the sample.
    """
    h5py, path = require("h5py"), os.fspath(path)
    start = whole_number("start", start)
    stop = None if stop is None else whole_number("stop", stop, least=start)
    try:
        with h5py.File(path, "r") as file:
            datasets = {key: entry for key in file if isinstance(entry := file.get(key), h5py.Dataset)}
            return _unpadded(_read(datasets, slice(start, stop)))
    except _SampleError as error:
        sample, problem = error.args
        raise ValueError(f"{path}: sample {start + sample} {problem}") from None
    except (OSError, RuntimeError, KeyError) as error:  # h5py reports damage as any of these
        if getattr(error, "errno", None):  # the system's own errors, such as a missing file
            raise
        raise ValueError(f"{path}: sample {start} and on cannot be read, as it is not whole HDF5: {error}") from None


def _read(datasets: dict[str, Any], wanted: slice) -> dict[str, Any]:
    """The wanted samples of each key: an array for the next-sentence labels, and a `Ragged` for the others."""
    keys = [*_ROW_KEYS, "next_sentence_labels"]
    if "input_mask" in datasets or ("input_ids" in datasets and datasets["input_ids"].ndim == 2):
        keys.append("input_mask")
    for key in keys:
        if key not in datasets or not datasets[key].ndim:
            raise _SampleError(0, f"has no {key}: the file holds {sorted(datasets)}")
    start, stop, _ = wanted.indices(max(len(datasets[key]) for key in keys))
    for key in keys:
        if (count := len(datasets[key])) < stop:
            raise _SampleError(max(count - start, 0), f"has no {key}, which ends after {count} samples")
    return {key: _read_key(key, datasets[key], start, stop) for key in keys}


def _read_key(key: str, dataset: Any, start: int, stop: int) -> Any:
    variable = require("h5py").check_vlen_dtype(dataset.dtype)
    dtype, axes = np.dtype(variable or dataset.dtype).newbyteorder("="), dataset.ndim + (variable is not None)
    if dtype.kind not in "biu" or axes != (1 if key == "next_sentence_labels" else 2):
        raise _SampleError(0, f"has {key} of the wrong kind: {dtype} in shape {dataset.shape}")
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
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            dataset[start:middle]
            start = middle
        except OSError:
            stop = middle
    return start


def _unpadded(stored: dict[str, Any]) -> Batch:
    ids, mask = stored["input_ids"], stored.get("input_mask")
    for key in ("segment_ids", "input_mask"):
        if key in stored and (differs := stored[key].lengths != ids.lengths).any():
            at = first(differs)
            raise _SampleError(at, f"has {stored[key].lengths[at]} {key} for {ids.lengths[at]} input_ids")
    fields = {
        "input_ids": ids.values,
        "segment_ids": stored["segment_ids"].values,
        "masked_lm_labels": _dense_labels(ids, mask, stored["masked_lm_positions"], stored["masked_lm_ids"]),
    }
    lengths = ids.lengths
    if mask is not None:
        kept = mask.values != 0
        fields, lengths = {name: values[kept] for name, values in fields.items()}, mask.astype(bool).sum(axis=1)
    fields["next_sentence_labels"] = np.repeat(stored["next_sentence_labels"], lengths)
    return Batch(fields, offsets_of(lengths))


def _dense_labels(ids: Ragged, mask: Ragged | None, positions: Ragged, labels: Ragged) -> Array:
    """A label for each stored token. A sample with `k` positions that are not 0 has its first `k` labelled."""
    counts = positions.astype(bool).sum(axis=1)
    if (counts > labels.lengths).any():
        at = first(counts > labels.lengths)
        raise _SampleError(at, f"has {counts[at]} masked_lm_positions, but {labels.lengths[at]} masked_lm_ids")
    samples = np.repeat(np.arange(len(counts)), counts)
    columns = positions.values[ranges(positions.offsets[:-1], counts)].astype(np.int64)
    places = ids.offsets[samples] + columns
    inside = (columns >= 0) & (columns < ids.lengths[samples])
    if mask is not None:
        inside[inside] = mask.values[places[inside]] != 0
    if not inside.all():
        at = first(~inside)
        length = (ids.lengths if mask is None else mask.astype(bool).sum(axis=1))[samples[at]]
        raise _SampleError(samples[at], f"has masked position {columns[at]}, which is not among its {length} tokens")
    dense = np.zeros(len(ids.values), labels.dtype)
    dense[places] = labels.values[ranges(labels.offsets[:-1], counts)]
    return dense
