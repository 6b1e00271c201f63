"""Telling a CRF's mask from the two kinds that attention uses."""

import warnings

import torch
from torch import Tensor

from cuseq._device import Array
from cuseq.torch._operations import operation


@operation(lambda mask: mask.new_empty(mask.shape, dtype=torch.bool))
def kept_rows(mask: Tensor) -> Tensor:
    """A (sequences, steps) mask on the CPU as booleans, once it is found not to be one of attention's kinds."""
    if mask.dtype.is_signed and not (mask >= 0).all():
        raise ValueError(
            f"mask holds {mask.min().item():g}, but must be true or 1 at each token, and 0 at the padding; "
            "for a mask that is added to attention scores, pass mask == 0"
        )
    kept = mask.to(torch.bool, copy=True, memory_format=torch.contiguous_format)
    if _marks_padding(kept.numpy(), mask.is_floating_point()):
        warnings.warn(
            "the CRF's mask keeps no sequence's start, and looks like a mask of the padding; "
            "it must be true at the tokens, so for such a mask pass mask == 0",
            stacklevel=1,
        )
    return kept


def _marks_padding(kept: Array, is_float: bool) -> bool:
    if not kept.size or kept[:, 0].any():
        return False
    if not kept.any():
        return is_float  # an additive mask of a batch with no padding
    keeps_only_tails = (kept[:, 1:] >= kept[:, :-1]).all()
    drops_only_a_start_token = kept[:, 1].all()
    return keeps_only_tails and not drops_only_a_start_token
