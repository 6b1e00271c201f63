"""CTC's log-likelihood on PyTorch's own operation, arranged so that its gradient is the kernels' too."""

import torch
from torch import Tensor

from cuseq.torch._ctc.arguments import Operands, checked
from cuseq.torch._dtypes import accumulator
from cuseq.torch._internals import outside_func_transforms, unwrapped
from cuseq.torch._tracing import is_readable

_UNLIKELY = -1e30  # replaces -inf, where PyTorch's gradient is NaN


def log_likelihood(operands: Operands, blank: int) -> Tensor:
    """Each sequence's log-likelihood."""
    _check_values(operands, blank)
    log_probs, targets, input_lengths, target_lengths = operands
    in_use = _steps_in_use(log_probs, input_lengths)
    if log_probs.dim() == 2:
        log_probs = log_probs.new_zeros(*in_use.shape, log_probs.shape[1]).masked_scatter(in_use[..., None], log_probs)
    log_probs = log_probs.to(accumulator(log_probs))

    def by_pytorch(given: Tensor, zero_infinity: bool) -> Tensor:
        batch = given.transpose(0, 1), targets, input_lengths, target_lengths
        return -torch.nn.functional.ctc_loss(*batch, blank, "none", zero_infinity)

    # PyTorch's gradient is right only behind a log_softmax. So it gets one, and the totals that this takes from each
    # row are given back. The first call finds the impossible targets, which must add nothing to the gradient.
    is_impossible = by_pytorch(log_probs.detach(), False) == -torch.inf
    rows = torch.where((in_use & ~is_impossible[:, None])[..., None], log_probs, 0).clamp(min=_UNLIKELY)
    totals = torch.where(in_use, rows.logsumexp(2), 0).sum(1)
    return (by_pytorch(rows.log_softmax(2), True) + totals).masked_fill(is_impossible, -torch.inf)


def _steps_in_use(log_probs: Tensor, lengths: Tensor) -> Tensor:
    """(sequences, steps)."""
    steps = log_probs.shape[1] if log_probs.dim() == 3 else int(lengths.max())
    return torch.arange(steps, device=log_probs.device) < lengths.to(log_probs.device)[:, None]


def _check_values(operands: Operands, blank: int) -> None:
    """PyTorch does not check the labels, and would read out of bounds."""
    log_probs, *integers = operands
    if all(map(is_readable, integers)):
        with outside_func_transforms():
            checked(Operands(log_probs, *map(unwrapped, integers)), blank)
