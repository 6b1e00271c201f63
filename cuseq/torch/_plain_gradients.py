"""A backward pass that the kernels do not support: PyTorch runs the forward pass again, and differentiates that."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from cuseq.torch._autocast import without_autocast


def plain_gradients(
    function: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Any],
    are_needed: Sequence[bool],
    d_outputs: Sequence[Tensor | None],
) -> tuple[Tensor | None, ...]:
    """The gradient of each input that needs one, or None. Entries of `d_outputs` beyond the function's are ignored."""
    builds_graph = torch.is_grad_enabled()
    # The inputs have the dtypes of the forward pass, whatever autocast says now.
    with torch.enable_grad(), without_autocast(inputs[0]):
        # A view of its own keeps each gradient apart, where inputs are tied or made from one another.
        aliases = [given.view_as(given) if isinstance(given, Tensor) else given for given in inputs]
        pairs = zip(function(*aliases), d_outputs, strict=False)
        used = [(output, gradient) for output, gradient in pairs if gradient is not None and output.requires_grad]
        if not used:
            return (None,) * len(inputs)
        outputs, upstream = zip(*used, strict=True)
        needed = list(itertools.compress(aliases, are_needed))
        found = iter(torch.autograd.grad(outputs, needed, upstream, create_graph=builds_graph, allow_unused=True))
    return tuple(next(found) if is_needed else None for is_needed in are_needed)
