"""All that differs between the operations along a sequence, beside their formulas."""

from typing import NamedTuple

import torch


class Kind(NamedTuple):
    for_integers: torch.dtype | None = None  # what integers and booleans are converted to, if anything
    takes_complex: bool = False
    # Whether autocast runs PyTorch's operation of this name in float32.
    is_widened_on_cpu: bool = False
    is_widened_on_gpu: bool = False
    is_linear: bool = False  # so that its gradient needs no values
    position: str | None = None  # of an extreme: the reduction that finds its row
    extreme: str | None = None  # of such a reduction: the one whose row it finds
    discrete: torch.dtype | None = None  # the dtype of a result that has no gradient


KINDS = {
    "sum": Kind(torch.int64, takes_complex=True, is_widened_on_gpu=True, is_linear=True),
    "prod": Kind(torch.int64, is_widened_on_cpu=True, is_widened_on_gpu=True),
    "mean": Kind(torch.float64, takes_complex=True, is_linear=True),
    "min": Kind(position="argmin"),
    "max": Kind(position="argmax"),
    "argmin": Kind(extreme="min", discrete=torch.int64),
    "argmax": Kind(extreme="max", discrete=torch.int64),
    "any": Kind(discrete=torch.bool),
    "all": Kind(discrete=torch.bool),
    "logsumexp": Kind(torch.float64, is_widened_on_gpu=True),
    "softmax": Kind(torch.float64, is_widened_on_gpu=True),
    "repeat": Kind(takes_complex=True, is_linear=True),
}
