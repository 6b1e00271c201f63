"""CTC's log-likelihood on PyTorch's own operation, arranged so that its gradient is the kernels' too.

TorchScript compiles `scripted_log_likelihood` and what it calls.
"""

import torch
from torch import Tensor

from cuseq.torch._ctc.arguments import Operands, lod_and_targets
from cuseq.torch._dtypes import accumulator
from cuseq.torch._internals import outside_func_transforms, unwrapped
from cuseq.torch._tracing import is_readable


def log_likelihood(operands: Operands, blank: int) -> Tensor:
    """Each sequence's log-likelihood."""
    _check_values(operands, blank)
    log_probs, targets, input_lengths, target_lengths = operands
    if log_probs.dim() == 2:
        in_use = _is_within(input_lengths, int(input_lengths.max()), log_probs.device)
        log_probs = log_probs.new_zeros(*in_use.shape, log_probs.shape[1]).masked_scatter(in_use[..., None], log_probs)
    return _of_padded(log_probs, targets, input_lengths, target_lengths, blank)


def scripted_log_likelihood(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> Tensor:
    """The same for a padded batch, with only those checks that PyTorch's operations leave out."""
    labels = targets[_is_within(target_lengths, targets.shape[1], targets.device)] if targets.dim() == 2 else targets
    if bool(((labels == blank) | (labels < 0) | (labels >= log_probs.shape[2])).any()):
        raise RuntimeError("targets must hold neither the blank nor a label that is out of range")
    return _of_padded(log_probs, targets, input_lengths, target_lengths, blank)


def _of_padded(log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int) -> Tensor:
    # A target that is longer than its sequence is emptied, so that it takes no lattice.
    fits = target_lengths <= input_lengths.to(target_lengths.device)
    if targets.dim() == 1:
        targets = targets[fits.repeat_interleave(target_lengths.long()).to(targets.device)]
    target_lengths = target_lengths * fits

    in_use = _is_within(input_lengths, log_probs.shape[1], log_probs.device)
    is_read = in_use[..., None] & _columns_in_use(log_probs, targets, target_lengths, blank)[:, None]
    log_probs = log_probs.to(accumulator(log_probs)).masked_fill(~is_read, -torch.inf)
    # An offset that a row's scores share would round away the differences between paths.
    offsets = log_probs.detach().amax(2).nan_to_num(0.0, 0.0, 0.0)
    log_probs = log_probs - offsets[..., None]
    taken_out = offsets.sum(1)

    # PyTorch's gradient is right only behind a log_softmax. So it gets one, and the totals that this takes from each
    # row are given back. The first call finds the impossible targets, which must add nothing to the gradient.
    trial = _by_pytorch(log_probs.detach(), targets, input_lengths, target_lengths, blank, False)
    is_impossible = (trial + taken_out == -torch.inf) | ~fits.to(trial.device)
    rows = log_probs.masked_fill((~in_use | is_impossible[:, None])[..., None], 0)
    rows = rows.clamp(min=-1e30)  # at -inf, PyTorch's gradient is NaN
    totals = rows.logsumexp(2).masked_fill(~in_use, 0).sum(1)
    found = _by_pytorch(rows.log_softmax(2), targets, input_lengths, target_lengths, blank, True)
    return (found + totals + taken_out).masked_fill(is_impossible, -torch.inf)


def _by_pytorch(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int, zero_infinity: bool
) -> Tensor:
    by_step = log_probs.transpose(0, 1)
    return -torch.nn.functional.ctc_loss(by_step, targets, input_lengths, target_lengths, blank, "none", zero_infinity)


def _columns_in_use(log_probs: Tensor, targets: Tensor, target_lengths: Tensor, blank: int) -> Tensor:
    """(sequences, labels): the blank, and the labels of each target."""
    device, columns = log_probs.device, log_probs.shape[2]
    labels, lengths = targets.to(device).long(), target_lengths.to(device).long()
    is_blank = (torch.arange(columns, device=device) == blank).expand(lengths.shape[0], columns)
    if labels.dim() == 2:
        return is_blank.scatter(1, labels.masked_fill(~_is_within(lengths, labels.shape[1], device), blank), 1)
    return is_blank.flatten().scatter(0, torch.repeat_interleave(lengths) * columns + labels, 1).view(-1, columns)


def _is_within(lengths: Tensor, width: int, device: torch.device) -> Tensor:
    """(sequences, width)."""
    return torch.arange(width, device=device) < lengths.to(device)[:, None]


def _check_values(operands: Operands, blank: int) -> None:
    """PyTorch does not check the labels, and would read out of bounds."""
    log_probs, *integers = operands
    if all(map(is_readable, integers)):
        with outside_func_transforms():
            lod_and_targets(Operands(log_probs, *map(unwrapped, integers)), blank)
