"""Drop-in replacements for PyTorch's CTC loss and torchaudio's forced alignment."""

from typing import Any

import torch
from torch import Tensor, nn

from cuseq import _migrations
from cuseq._layout.integers import whole_number
from cuseq.torch._ctc import fallback
from cuseq.torch._ctc.arguments import check_tensors, operands_of
from cuseq.torch._ctc.operations import NO_PATH, PADDING, ctc, ctc_align
from cuseq.torch._dtypes import holds_integers
from cuseq.torch._fallback import device_fallback_reason, fallback_reason, log_fallback
from cuseq.torch._operations import needs_gradients
from cuseq.torch._tracing import as_fx_node


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any = None,
    target_lengths: Any = None,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Compute the CTC loss. This is a drop-in replacement for `torch.nn.functional.ctc_loss`.

    It gives the same losses, in float32 or wider, and its gradients are bitwise identical from run to run. The gradient
    for `log_probs` is the true derivative. PyTorch's has `exp(log_probs)` added to it, which cancels in the backward
    pass of a `log_softmax`, so the two give the same gradient for the logits.

    Targets and lengths that are on a GPU cost one synchronisation in total. The function falls back to PyTorch's
    operation for `torch.func`, `torch.jit.trace` and `torch.jit.script`.

    Log-probabilities that are contiguous in time-major or batch-first order are read without a copy, unless they are in
    half precision on the CPU.

    Args:
        log_probs: Log-probabilities of shape (steps, sequences, labels), or (steps, labels) for a single sequence; or a
            jagged tensor of shape (sequences, ragged, labels).
        targets: The target labels: padded, with one row for each sequence; concatenated into one dimension; or jagged.
        input_lengths: The number of time steps in each sequence, as a tensor, a tuple or a list. Leave it out if
            `log_probs` is jagged.
        target_lengths: The number of labels in each target, in the same form. Leave it out if `targets` is jagged.
        blank: The index of the blank label.
        reduction: "none" for one loss for each sequence, "sum" for their sum, or "mean" for their mean after each has
            been divided by the length of its target.
        zero_infinity: Whether a target that no alignment can produce has a loss of 0 instead of `inf`. Such a target
            adds nothing to the gradient either way.

    Raises:
        RuntimeError: If a target holds the blank or an out-of-range label, or the lengths do not fit the tensors.

    Examples:
        Three of the four equally likely alignments of two steps spell the target, so the loss is `-log(3 / 4)`.

        >>> log_probs = torch.full((2, 1, 2), 0.5).log()  # (steps, sequences, labels)
        >>> loss = cuseq.torch.ctc_loss(log_probs, torch.tensor([[1]]), input_lengths=[2], target_lengths=[1])
        >>> round(loss.item(), 3)
        0.288
    """
    if torch.jit.is_scripting():  # type: ignore[attr-defined]
        assert isinstance(input_lengths, Tensor) and isinstance(target_lengths, Tensor)
        is_batched, sizes = log_probs.dim() == 3, target_lengths.flatten()
        batch = log_probs.transpose(0, 1) if is_batched else log_probs.unsqueeze(0)
        scores = fallback.scripted_log_likelihood(batch, targets, input_lengths.flatten(), sizes, blank)
        return _reduced(scores, sizes, is_batched, reduction, zero_infinity)
    else:  # TorchScript skips this only as a branch
        return _loss(log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity)


class CTCLoss(nn.CTCLoss):
    """A subclass of `torch.nn.CTCLoss` that computes its loss with `cuseq.torch.ctc_loss`.

    Args:
        blank: The index of the blank label.
        reduction: "none", "sum" or "mean", as for `ctc_loss`.
        zero_infinity: Whether a target that no alignment can produce has a loss of 0 instead of `inf`.

    Examples:
        >>> criterion = cuseq.torch.CTCLoss(reduction="none")
        >>> log_probs = torch.randn(50, 2, 20).log_softmax(2)  # (steps, sequences, labels)
        >>> targets = torch.tensor([[3, 1, 4], [5, 9, 0]])
        >>> criterion(log_probs, targets, [50, 30], [3, 2]).shape
        torch.Size([2])
    """

    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Any = None, target_lengths: Any = None
    ) -> Tensor:
        """Return `ctc_loss` of the arguments, with the module's `blank`, `reduction` and `zero_infinity`.

        Args:
            log_probs: Log-probabilities of shape (steps, sequences, labels) or (steps, labels), or a jagged tensor.
            targets: The target labels: padded, concatenated or jagged.
            input_lengths: The number of time steps in each sequence. Leave it out if `log_probs` is jagged.
            target_lengths: The number of labels in each target. Leave it out if `targets` is jagged.

        Examples:
            >>> steps = [torch.randn(length, 20).log_softmax(1) for length in (50, 30)]
            >>> log_probs = torch.nested.nested_tensor(steps, layout=torch.jagged)
            >>> targets = torch.nested.nested_tensor([[3, 1, 4], [5, 9]], layout=torch.jagged)
            >>> cuseq.torch.CTCLoss(reduction="none")(log_probs, targets).shape
            torch.Size([2])
        """
        return ctc_loss(
            log_probs, targets, input_lengths, target_lengths, self.blank, self.reduction, self.zero_infinity
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        if type(self) is not CTCLoss:  # a subclass may take other arguments
            return super().__reduce_ex__(protocol)
        return CTCLoss, (self.blank, self.reduction, self.zero_infinity), self.__getstate__()  # type: ignore[no-untyped-call]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrations.ctc_loss_module(state))  # type: ignore[no-untyped-call]


def forced_align(
    log_probs: Tensor, targets: Tensor, input_lengths: Any = None, target_lengths: Any = None, blank: int = 0
) -> tuple[Tensor, Tensor]:
    """Find the most likely CTC alignment of each target, like `torchaudio.functional.forced_align` but for a batch.

    Args:
        log_probs: Log-probabilities of shape (sequences, steps, labels), or (steps, labels) for a single sequence; or a
            jagged tensor of shape (sequences, ragged, labels).
        targets: The target labels: padded, with one row for each sequence; concatenated into one dimension; or jagged.
        input_lengths: The number of time steps in each sequence, as a tensor, a tuple or a list. By default,
            `log_probs` is taken to have no padding.
        target_lengths: The number of labels in each target, in the same form. By default, `targets` is taken to have no
            padding.
        blank: The index of the blank label.

    Returns:
        A pair `(labels, scores)`, each shaped like `log_probs` without its last axis: the label of each time step on
        the best path, and that label's log-probability. The labels are int32 if `targets` is, and int64 otherwise.
        Padding has the label -1 and the score 0. A sequence whose scores allow no path, or include a NaN, has the label
        -1 and the score `-inf` throughout.

    Raises:
        RuntimeError: If a target needs more time steps than its sequence has, as in torchaudio.

    Examples:
        >>> probs = torch.tensor([[[0.1, 0.8, 0.1], [0.8, 0.1, 0.1], [0.1, 0.1, 0.8], [0.1, 0.1, 0.8]]])
        >>> labels, scores = cuseq.torch.forced_align(probs.log(), torch.tensor([[1, 2]]))
        >>> labels.tolist()
        [[1, 0, 2, 2]]
    """
    check_tensors(log_probs, targets, "sequences, steps")
    if not holds_integers(targets):
        raise RuntimeError(f"targets must hold integers, not {targets.dtype}")
    is_batched = log_probs.dim() == 3
    batch = log_probs if is_batched else log_probs.unsqueeze(0)
    if target_lengths is None and not targets.is_nested and targets.dim() == 1 and batch.shape[0] == 1:
        targets = targets.unsqueeze(0)
    operands, form = operands_of(batch, targets, _or_whole(input_lengths, batch), _or_whole(target_lengths, targets))
    rows = operands.log_probs
    # PyTorch has no aligner to fall back to, so a device without kernels borrows the CPU's.
    searched = rows.detach().cpu() if device_fallback_reason(rows) else rows.detach()
    paths = ctc_align(searched, *operands[1:], _blank(blank)).to(rows.device)
    scores = rows.gather(-1, paths.clamp(min=0).long().unsqueeze(-1)).squeeze(-1)
    scores = scores.masked_fill(paths == NO_PATH, -torch.inf).masked_fill(paths == PADDING, 0)
    paths = paths.clamp(min=NO_PATH).to(torch.int32 if targets.dtype == torch.int32 else torch.int64)
    if form is not None:
        return form.wrap(paths), form.wrap(scores)
    return (paths, scores) if is_batched else (paths[0], scores[0])


def _loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int,
    reduction: str,
    zero_infinity: bool,
) -> Tensor:
    if isinstance(log_probs, torch.fx.Proxy):
        return as_fx_node(ctc_loss, log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity)
    check_tensors(log_probs, targets, "steps, sequences")
    is_batched = log_probs.dim() == 3
    if not log_probs.is_nested:
        log_probs = log_probs.transpose(0, 1) if is_batched else log_probs.unsqueeze(0)
    operands, _ = operands_of(log_probs, targets, input_lengths, target_lengths)
    rows = operands.log_probs
    if reason := fallback_reason(rows):
        log_fallback("ctc", reason, rows)
        scores = fallback.log_likelihood(operands, _blank(blank))
    else:
        scores = ctc(*operands, _blank(blank), needs_gradients(rows))[0]
    return _reduced(scores, operands.target_lengths, is_batched, reduction, zero_infinity)


def _reduced(scores: Tensor, target_lengths: Tensor, is_batched: bool, reduction: str, zero_infinity: bool) -> Tensor:
    losses = (-scores).masked_fill(scores == -torch.inf, 0) if zero_infinity else -scores
    if reduction == "none":
        return losses if is_batched else losses.squeeze(0)
    if reduction == "sum":
        return losses.sum()
    if reduction != "mean":
        raise ValueError(f"{reduction} is not a valid value for reduction")
    divisors = target_lengths.clamp(min=1)
    return (losses / divisors.to(losses.device, non_blocking=divisors.is_cpu)).mean()


def _blank(blank: Any) -> int:
    if isinstance(blank, int) and not isinstance(blank, bool) and blank >= 0:
        return blank
    try:
        return whole_number("blank", blank)
    except ValueError as error:
        raise RuntimeError(str(error)) from None


def _or_whole(lengths: Any, padded: Tensor) -> Any:
    """The lengths, or those of a tensor that has no padding."""
    if lengths is not None or padded.is_nested:
        return lengths
    if padded.dim() < 2:
        raise RuntimeError("targets must be (sequences, labels), or else concatenated and with target_lengths")
    return torch.full((padded.shape[0],), padded.shape[1], device="cpu")
