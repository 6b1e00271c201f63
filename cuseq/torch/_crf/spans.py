"""`cuseq.crf_spans` on tensors."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor

from cuseq._api.crf_spans import crf_spans
from cuseq._api.tag_schemes import TagSet
from cuseq._batch import Batch
from cuseq._device.tensors import as_torch_would
from cuseq.torch._operations import arrays, lod_of


def enforced_scheme(tag_set: TagSet, constraints: Tensor) -> str | None:
    """The first scheme of the tags, if any, that allows all that a module's stacked constraints allow."""
    is_possible = constraints.numpy() > -np.inf
    for scheme in tag_set.schemes():
        allowed = np.vstack(tag_set.allowed(scheme))
        if allowed.shape == is_possible.shape and allowed[is_possible].all():
            return scheme
    return None


def flat_spans(
    emissions: Tensor, offsets: Tensor, chain: list[Tensor], tag_names: Iterable[Any], scheme: str | None
) -> Batch:
    """The spans of flat rows, on the host."""
    with as_torch_would(emissions):
        values, transitions, start, end = arrays(emissions, *chain)
        lod = lod_of(offsets, "emissions", len(values))
        spans = crf_spans(values, transitions, tag_names, start=start, end=end, scheme=scheme, lengths=lod)
        return spans.to_device("cpu")


def with_padded_positions(spans: Batch, kept: Tensor, offsets: Tensor) -> Batch:
    """Convert the spans' positions among the rows that a (sequences, steps) mask keeps to time steps."""
    _, steps = kept.numpy().nonzero()
    starts, stops = spans["start"], spans["stop"]
    origins = offsets.numpy()[:-1].repeat(starts.lengths)
    positions = {"start": steps[origins + starts.values], "stop": steps[origins + stops.values - 1] + 1}
    return Batch(dict(spans) | positions)
