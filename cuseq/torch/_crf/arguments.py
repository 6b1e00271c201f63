"""Checking a CRF's mask, tags and constraints.

The rule for a mask: no entry is negative or NaN, and a strict one keeps the first step of every sequence.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cuseq._api.tag_schemes import TagSet
from cuseq._interop.foreign import on_host
from cuseq._layout.lod import LoD, check_same_offsets
from cuseq.torch._forms import Jagged, Masked, Padded, check_tensor
from cuseq.torch._internals import untraced_shape
from cuseq.torch._operations import operation
from cuseq.torch._tracing import assert_once_exported

_ADDITIVE = (
    "must be true or 1 at each token, and 0 at the padding; for a mask that is added to attention scores, "
    "pass mask == 0"
)
_LATE_START = "mask of the first timestep must all be on"  # as pytorch-crf says
_REMEDIES = (
    "check batch_first, and that the mask is true at the tokens, not at the padding; "
    "if it is meant, set the CRF's strict_mask to False"
)


@operation(lambda mask, _: mask.new_empty(mask.shape, dtype=torch.bool))
def kept_rows(mask: Tensor, is_strict: bool) -> Tensor:
    """A (sequences, steps) mask on the CPU as booleans, once it is found to keep the rule."""
    if mask.dtype.is_signed and not (mask >= 0).all():
        raise ValueError(f"mask holds {mask.min().item():g}, but {_ADDITIVE}")
    kept = mask.to(torch.bool, copy=True, memory_format=torch.contiguous_format)
    if is_strict and not (first_steps := kept.numpy()[:, :1]).all():
        raise ValueError(f"{_LATE_START}, but is off for sequence {first_steps.argmin()}; {_REMEDIES}")
    return kept


def breaches(mask: Tensor, is_strict: bool) -> Tensor:
    """Where a (steps, sequences) mask breaks the rule, for a call that cannot branch on its values."""
    found = torch.zeros_like(mask, dtype=torch.bool)
    if mask.dtype.is_signed:
        found = ~(mask >= 0)
        assert_once_exported(~found, f"mask {_ADDITIVE}")
    if is_strict:
        is_first = torch.ones_like(mask, dtype=torch.int64).cumsum(0) == 1
        starts_late = is_first & ~mask.to(torch.bool)
        assert_once_exported(~starts_late, f"{_LATE_START}; {_REMEDIES}")
        found = found | starts_late
    return found


def check_grid(name: str, tensor: Tensor, emissions: Tensor) -> None:
    expected = untraced_shape(emissions)[:2]
    found = untraced_shape(tensor)
    if tensor.is_nested or found != expected:
        raise ValueError(
            f"the first two dimensions of emissions and {name} must match, got {tuple(expected)} and {tuple(found)}"
        )


def check_tags(tags: Tensor, emissions: Tensor) -> None:
    check_tensor("tags", tags)
    if tags.is_floating_point() or tags.dtype == torch.bool:
        raise TypeError(f"tags must hold integers, not {tags.dtype}")
    if tags.device != emissions.device:
        raise ValueError(f"emissions are on {emissions.device}, but tags are on {tags.device}; move one of them first")
    if not emissions.is_nested:
        check_grid("tags", tags, emissions)
    elif not tags.is_nested or tags.dim() != 2:
        raise ValueError("emissions are jagged, so tags must be too, with shape (sequences, ragged)")


def flat_tags(tags: Tensor, emissions: Tensor, form: Jagged | Masked | Padded) -> Tensor:
    if not emissions.is_nested or (tags.layout == torch.jagged and tags.shape[:2] == emissions.shape[:2]):
        return form.flatten(tags).long()
    own = Jagged("tags", tags)
    return realigned(own.flatten(tags).long(), own.offsets, form.offsets)


@operation(lambda tags, *_: torch.empty_like(tags))
def realigned(tags: Tensor, offsets: Tensor, emissions_offsets: Tensor) -> Tensor:
    """A copy of tags that came with offsets of their own, once those are found equal to the emissions'."""
    check_same_offsets("tags", LoD(offsets), "emissions", LoD(emissions_offsets))
    return tags.clone()


def stacked_constraints(constraints: Sequence[Any], num_tags: int) -> Tensor:
    """The constraints' transitions, start row and end row, as one tensor of scores."""
    parts = [on_host("constraints", part) for part in constraints]
    shapes = [part.shape for part in parts]
    expected = [(num_tags, num_tags), (num_tags,), (num_tags,)]
    if shapes != expected:
        raise ValueError(f"constraints must be (transitions, start, end), of shapes {expected}, but have {shapes}")
    if any(part.dtype.kind not in "bf" for part in parts):
        raise TypeError("constraints must be floats, which are added to the scores, or booleans, where False forbids")
    scores = [np.where(part, 0, -np.inf).astype(np.float32) if part.dtype == bool else part for part in parts]
    return torch.from_numpy(np.vstack(scores))


def enforced_scheme(tag_set: TagSet, constraints: Tensor) -> str | None:
    """The first scheme of the tags, if any, that allows all that a module's stacked constraints allow."""
    is_possible = constraints.numpy() > -np.inf
    for scheme in tag_set.schemes():
        allowed = np.vstack(tag_set.allowed(scheme))
        if allowed.shape == is_possible.shape and allowed[is_possible].all():
            return scheme
    return None
