"""Fluid's `sequence_*` layers, and `create_lod_tensor`."""

from cuseq.paddle._sequence_layout import (
    create_lod_tensor,
    sequence_concat,
    sequence_expand,
    sequence_expand_as,
    sequence_mask,
    sequence_pad,
    sequence_reshape,
    sequence_reverse,
    sequence_slice,
    sequence_unpad,
)
from cuseq.paddle._sequence_math import (
    sequence_conv,
    sequence_enumerate,
    sequence_first_step,
    sequence_last_step,
    sequence_pool,
    sequence_scatter,
    sequence_softmax,
)

__all__ = [
    "create_lod_tensor",
    "sequence_concat",
    "sequence_conv",
    "sequence_enumerate",
    "sequence_expand",
    "sequence_expand_as",
    "sequence_first_step",
    "sequence_last_step",
    "sequence_mask",
    "sequence_pad",
    "sequence_pool",
    "sequence_reshape",
    "sequence_reverse",
    "sequence_scatter",
    "sequence_slice",
    "sequence_softmax",
    "sequence_unpad",
]
