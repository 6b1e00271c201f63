"""Checking the scores and the settings of a `CTCDecoder`."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from cuseq._api.forms import locate, read, read_dense
from cuseq._api.scores import float_scores, summed_as
from cuseq._decoding.alphabet import Alphabet, strings
from cuseq._device import Array, device_of
from cuseq._device.tensors import from_tensor
from cuseq._interop import as_array
from cuseq._interop.columns import is_a
from cuseq._layout.integers import first, offsets_of
from cuseq._layout.lod import LoD
from cuseq._ops.pruning import Survivors, prune
from cuseq._ragged import Ragged

LARGEST_WEIGHT = 1e6  # so that no score overflows


def number_between(name: str, value: Any, least: float, most: float) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not least <= float(value) <= most:
        raise ValueError(f"{name} must be from {least:g} to {most:g}, but is {value}")
    return float(value)


def read_hotwords(hotwords: Any) -> tuple[str, ...]:
    if isinstance(hotwords, Mapping):
        raise TypeError("hotwords must be a list of strings, not a mapping: all have the decoder's hotword_weight")
    return () if hotwords is None else strings("hotwords", hotwords)


def read_batch(scores: Any, lengths: Any, alphabet: Alphabet) -> tuple[Array, LoD]:
    """A flat or padded array, and its offsets."""
    scores = _without_torch(scores)
    if lengths is None and not isinstance(scores, Ragged):
        scores = as_array("scores", scores)
        if scores.ndim != 3:
            raise TypeError(
                f"scores of shape {scores.shape} is not (sequences, steps, labels), so it needs lengths=; "
                "for one sequence, pass scores[None]"
            )
        array, form = read_dense("scores", scores)
    else:
        array, form = read("scores", scores, lengths, len(alphabet.labels))
    _check_columns("scores", array, alphabet)
    return array, form.lod


def read_chunk(rows: Any, alphabet: Alphabet) -> tuple[Array, LoD]:
    """The next rows of a stream, as a batch of one sequence."""
    array = as_array("rows", _without_torch(rows))
    if array.shape == (0,):
        array = array.reshape(0, len(alphabet.labels))
    if array.ndim != 2:
        raise ValueError(f"rows must have shape (rows, labels), not {array.shape}")
    _check_columns("rows", array, alphabet)
    return array, LoD.from_lengths([len(array)])


def survivors_of(name: str, array: Array, lod: LoD, floor: float, continues: bool = False) -> Survivors:
    """Prune the scores, and refuse those that are undefined or are plain probabilities.

    One row of logits may look like probabilities by chance. So most of a sequence's rows must, and more than one where
    it `continues` a stream.
    """
    dtype = summed_as(name, array)
    with device_of(array) as device:
        survivors: Survivors = prune.run(device, float_scores(device, array, dtype), lod, floor)
    if (undefined := np.isnan(survivors.log_sums)).any():
        sequence, row = locate(lod, first(undefined))
        raise ValueError(f"{name} has NaN or +inf, or only -inf, in row {row} of sequence {sequence}")
    if survivors.are_probabilities.any():
        counts = np.diff(offsets_of(survivors.are_probabilities.astype(np.int64))[lod.offsets])
        least = np.maximum(lod.lengths // 2 + 1, 2 if continues else 1)
        if (refused := counts >= least).any():
            raise ValueError(
                f"{name} must be logits or log-probabilities, but the rows of sequence {first(refused)} are plain "
                "probabilities; take their log"
            )
    return survivors


def _without_torch(scores: Any) -> Any:
    """A text has no gradient, so a tensor may require one."""
    if not is_a(scores, "torch", "Tensor"):
        return scores
    scores = scores.detach()
    if scores.is_nested:
        return Ragged.from_jagged(scores)
    return from_tensor(scores) if scores.is_cuda else scores


def _check_columns(name: str, array: Array, alphabet: Alphabet) -> None:
    """A tokenizer may end with special tokens that its model has no columns for."""
    columns, labels = array.shape[-1], len(alphabet.labels)
    if not alphabet.blank < columns <= labels or any(alphabet.texts[columns:]):
        advice = '; for a blank in the last column, add "" to the labels' * (columns == labels + 1)
        raise ValueError(f"{name} must have a column for each of the {labels} labels, but has {columns}{advice}")
