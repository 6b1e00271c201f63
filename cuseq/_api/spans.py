"""Turning paths into spans. This runs on the host, because the number of spans decides the offsets of the result."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from cuseq._api.forms import locate, unwrap
from cuseq._api.tag_schemes import Flags, TagSet
from cuseq._batch import Batch
from cuseq._device import Array, Device, device_of
from cuseq._layout.integers import Integers, first, whole_number
from cuseq._layout.lod import LoD

_NO_PATH = -1


class Spans(NamedTuple):
    """Runs of contiguous rows, given by their indices in the flat array."""

    firsts: Integers
    stops: Integers
    lod: LoD  # of the rows

    @classmethod
    def of(cls, inside: Flags, joined: Flags, lod: LoD) -> "Spans":
        """`joined[row]` says whether the next row continues this row's span, if it is in the same sequence."""
        continues = np.zeros(len(inside) + 1, bool)
        continues[1:-1] = joined
        continues[lod.offsets] = False
        return cls(np.flatnonzero(inside & ~continues[:-1]), np.flatnonzero(inside & ~continues[1:]) + 1, lod)

    def as_batch(self, device: Device, **fields: Array) -> Batch:
        """A `Batch` of `start`, `stop` and these other fields. Call it inside `with device:`."""
        offsets = self.firsts.searchsorted(self.lod.offsets)
        origins = self.lod.offsets[:-1].repeat(np.diff(offsets))
        bounds = {"start": device.upload(self.firsts - origins), "stop": device.upload(self.stops - origins)}
        return Batch(bounds | fields, LoD(*self.lod.levels[:-1], offsets))


def ctc_spans(paths: Any, *, blank: int = 0, lengths: Any = None) -> Batch:
    """Find the runs of each CTC path: the spans of contiguous rows that have the same label, other than the blank.

    If the paths are on a GPU, the call synchronises once, and the fields of the result are on that GPU.

    Args:
        paths: One label for each row, from `ctc_align` or, for greedy decoding, from an argmax. It is a `Ragged` or,
            with `lengths`, a flat or padded array. A row whose label is -1 belongs to no span.
        blank: The index of the blank label.
        lengths: The length of each sequence, or a `LoD`. Leave it out if `paths` is a `Ragged`.

    Returns:
        A `Batch` with one sequence of spans for each path, and the fields `start`, `stop` and `label`. Positions count
            from the first row of their sequence, and `stop` is exclusive.

    Examples:
        >>> spans = cuseq.ctc_spans([0, 1, 1, 0, 1, 2], lengths=[6])
        >>> spans["label"].tolist(), spans["start"].tolist(), spans["stop"].tolist()
        ([[1, 1, 2]], [[1, 4, 5]], [[3, 5, 6]])
    """
    blank = whole_number("blank", blank)
    device, labels, lod = _paths_on_host(paths, lengths)
    inside = (labels != blank) & (labels != _NO_PATH)
    spans = Spans.of(inside, labels[:-1] == labels[1:], lod)
    with device:
        return spans.as_batch(device, label=device.upload(labels[spans.firsts]))


def tag_spans(paths: Any, tag_names: Iterable[Any], *, scheme: str | None = None, lengths: Any = None) -> Batch:
    """Turn paths of tags, such as B-PER I-PER O, into entities.

    Ill-formed paths are read as the CoNLL scorer reads them: an `I` tag that continues no span starts a new one. If
    the paths are on a GPU, the call synchronises once, and `start` and `stop` are on that GPU.

    Args:
        paths: One tag for each row. It is a `Ragged` or, with `lengths`, a flat or padded array. Rows whose tag is
            -1, as at masked-out steps, are skipped: a span may continue across them, but neither starts nor ends there.
        tag_names: The name of each tag, as in `allowed_transitions`.
        scheme: A tagging scheme, which must have all the letters that the names use. Every such scheme gives the same
            spans.
        lengths: The length of each sequence, or a `LoD`. Leave it out if `paths` is a `Ragged`.

    Returns:
        A `Batch` with one sequence of spans for each path, and the fields `start`, `stop` and `label`. Positions count
            from the first row of their sequence, and `stop` is exclusive. A label is a string such as `"PER"`.

    Examples:
        >>> names = ["O", "B-PER", "I-PER", "B-LOC"]
        >>> spans = cuseq.tag_spans(cuseq.Ragged.from_list([[1, 2, 0, 3], [0]]), names)
        >>> spans["label"].tolist(), spans["start"].tolist(), spans["stop"].tolist()
        ([['PER', 'LOC'], []], [[0, 3], []], [[2, 4], []])
    """
    tag_set = TagSet(tag_names, scheme)
    device, tags, lod = _paths_on_host(paths, lengths, len(tag_set.names))
    spans = spelled_spans(tags, lod, tag_set)
    with device:
        return spans.as_batch(device, label=tag_set.labels[tags[spans.firsts]])


def spelled_spans(tags: Array, lod: LoD, tag_set: TagSet) -> Spans:
    """The entities in flat tags on the host."""
    if (tags == _NO_PATH).any():
        kept = np.flatnonzero(tags != _NO_PATH)
        spans = spelled_spans(tags[kept], LoD(kept.searchsorted(lod.offsets)), tag_set)
        return Spans(kept[spans.firsts], kept[spans.stops - 1] + 1, lod)
    label_ids = tag_set.label_ids[tags]
    joined = tag_set.is_open[tags[:-1]] & tag_set.is_continuation[tags[1:]] & (label_ids[:-1] == label_ids[1:])
    return Spans.of(tag_set.is_inside[tags], joined, lod)


def _paths_on_host(paths: Any, lengths: Any, bound: int | None = None) -> tuple[Device, Array, LoD]:
    """Check paths. Returns their device, their flat rows on the host, and their offsets."""
    array, form = unwrap("paths", paths, lengths, None)
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"paths must hold integers, not {array.dtype}; for scores, take argmax(axis=-1) first")
    with device_of(array) as device:
        labels = device.download(form.flat(device, array))
    if labels.dtype.kind not in "iu":
        labels = np.zeros(0, np.int64)
    invalid = labels < _NO_PATH if bound is None else (labels < _NO_PATH) | (labels >= bound)
    if invalid.any():
        row = first(invalid)
        sequence, step = locate(form.lod, row)
        expected = "at least 0" if bound is None else f"at least 0 and below {bound}, the number of tag_names"
        found = f"step {step} of sequence {sequence} is {labels[row]}"
        raise IndexError(f"paths must be {expected}, or -1 for no path, but {found}")
    return device, labels, form.lod
