from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from cuseq._device import Array
from cuseq._layout.integers import Integers

FIELDS, MASK, LABELS = 4, 2, 3
# Entries of one field to list at a time, so that the temporaries stay in the cache.
_PIECE = 1 << 17


class Collected(NamedTuple):
    """Places count from the start of a sample's padded batch. The lists are int32, for all samples end to end."""

    fields: Array  # (4, samples, width): ids, segment ids, the mask and the labels
    token_counts: Integers  # on the host
    token_places: Array
    label_counts: Integers  # on the host
    label_places: Array
    labels: Array


def collect(source: Array, starts: Integers, width: int, field_stride: int, batch_size: int) -> Collected:
    """The samples whose field `f` starts at `source[starts + f * field_stride]`. There is one at least."""
    fields = sliding_window_view(source, width)[starts + field_stride * np.arange(FIELDS)[:, None]]
    step = max(_PIECE // width, 1)
    pieces = [_listed(fields[:, start : start + step], start, batch_size) for start in range(0, len(starts), step)]
    return Collected(fields, *map(np.concatenate, zip(*pieces, strict=True)))


def _listed(fields: Array, first_sample: int, batch_size: int) -> list[Array]:
    _, samples, width = fields.shape
    edges = np.arange(samples + 1) * width
    shifts = (first_sample + np.arange(samples)) % batch_size * width - edges[:-1]
    lists = []
    for field in (MASK, LABELS):
        found = np.flatnonzero(fields[field] != 0)
        counts = np.diff(found.searchsorted(edges))
        lists += [counts, found.astype(np.int32) + np.repeat(shifts.astype(np.int32), counts)]
    return [*lists, fields[LABELS].take(found).astype(np.int32)]
