"""The rule for a CRF's mask: no entry is negative or NaN, and a strict mask keeps the first step of every sequence."""

import torch
from torch import Tensor

from cuseq.torch._assertions import assert_once_exported
from cuseq.torch._operations import operation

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
