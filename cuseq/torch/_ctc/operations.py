"""CTC as custom operations. Their first four arguments are the `Operands`, and padded input is read where it lies."""

from typing import Any

import torch
from torch import Tensor

from cuseq._api.forms import Form
from cuseq._device import device_of
from cuseq._device.tensors import as_torch_would
from cuseq._layout.lod import LoD
from cuseq._ops import ctc as ops
from cuseq.torch._ctc.arguments import Operands, check_fit, lod_and_targets
from cuseq.torch._dtypes import accumulator
from cuseq.torch._fallback import backward_fallback_reason, log_fallback
from cuseq.torch._operations import arrays, operation, results

NO_PATH, PADDING = -1, -2


def _fake(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int, keep: bool
) -> tuple[Tensor, ...]:
    count = input_lengths.shape[0]
    scores = log_probs.new_empty(count, dtype=accumulator(log_probs))
    # The messages are as large as the lengths make them.
    is_sized = keep and not log_probs.is_meta
    table_size, workspace_size = (torch.library.get_ctx().new_dynamic_size() if is_sized else 0 for _ in range(2))
    offsets = torch.empty(count + 1, dtype=torch.int64, device="cpu")
    return scores, offsets, scores.new_empty(table_size, dtype=torch.int64), scores.new_empty(workspace_size)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    log_probs, *_, ctx.blank, ctx.has_messages = inputs
    ctx.shape = log_probs.shape
    # The gradient has the input's memory layout, so that what made the input need not copy it.
    ctx.is_by_step = log_probs.dim() == 3 and log_probs.stride(0) < log_probs.stride(1)
    ctx.save_for_backward(*output)
    ctx.mark_non_differentiable(output[3])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, d_scores: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if d_scores is None:
        return (None,) * 6
    if not ctx.has_messages:
        raise RuntimeError("this CTC loss was recorded without gradients; record it again with requires_grad=True")
    scores, offsets, *messages = ctx.saved_tensors
    steps = ctx.shape[1] if len(ctx.shape) == 3 else None

    def gradient(weights: Tensor | None) -> Tensor:
        sizes = ctx.shape[0], steps, ctx.shape[-1]
        found = ctc_backward(scores, offsets, *messages, weights, ctx.blank, *sizes, ctx.is_by_step)
        return found.transpose(0, 1) if ctx.is_by_step else found

    if reason := backward_fallback_reason(d_scores):
        # The gradient is linear in the weights, so only their product falls to PyTorch. A second derivative for the
        # log-probabilities leads through the scores to `ctc_backward`, which refuses it, as PyTorch's does.
        log_fallback("ctc backward", reason, d_scores)
        by_row = d_scores[:, None] if steps is not None else d_scores[_owners(offsets).to(scores.device)]
        return gradient(None) * by_row.unsqueeze(-1), *(None,) * 5
    return gradient(d_scores), *(None,) * 5


def _owners(offsets: Tensor) -> Tensor:
    """The sequence of each flat row."""
    return torch.repeat_interleave(offsets.diff())


@operation(_fake, _save, _gradients)
def ctc(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int, keep: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each sequence's log-likelihood; the offsets of the rows; and the two messages, which are empty unless `keep`."""
    lod, labels = lod_and_targets(Operands(log_probs, targets, input_lengths, target_lengths), blank)
    with as_torch_would(log_probs):
        (values,) = arrays(log_probs)
        with device_of(values) as device:
            found, messages = ops.forward.run(device, values, lod, labels, keep)
        (scores,) = results(found)
        table, workspace = results(*messages) if keep else (scores.new_empty(0, dtype=torch.int64), scores.new_empty(0))
    return scores, torch.from_numpy(lod.offsets.copy()), table, workspace


def _gradient_shape(count: int, steps: int | None, labels: int, is_by_step: bool) -> tuple[int, ...]:
    if steps is None:
        return count, labels
    return (steps, count, labels) if is_by_step else (count, steps, labels)


@operation(lambda scores, *others: scores.new_empty(_gradient_shape(*others[-4:])))
def ctc_backward(
    scores: Tensor,
    offsets: Tensor,
    table: Tensor,
    workspace: Tensor,
    weights: Tensor | None,
    blank: int,
    count: int,
    steps: int | None,
    labels: int,
    is_by_step: bool,
) -> Tensor:
    """The gradient of the weighted scores. `count` is the number of sequences, or of rows if `steps` is None."""
    with as_torch_would(scores):
        sums, *messages, factors = arrays(scores, table, workspace, weights)
        with device_of(sums) as device:
            # NumPy's zeros are fresh pages, which the system clears when first touched. Torch would clear them again.
            gradient = device.zeros(_gradient_shape(count, steps, labels, is_by_step), sums.dtype)
            by_sequence = gradient.swapaxes(0, 1) if is_by_step else gradient
            ops.backward.run(device, by_sequence, LoD(offsets.numpy()), blank, sums, tuple(messages), factors)
        return results(gradient)[0]


@operation(lambda log_probs, *_: log_probs.new_empty(log_probs.shape[:-1], dtype=torch.int32))
def ctc_align(log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int) -> Tensor:
    """The int32 label of each row on its sequence's best path, or `NO_PATH` or `PADDING`."""
    lod, labels = lod_and_targets(Operands(log_probs, targets, input_lengths, target_lengths), blank)
    check_fit(lod, labels)
    form = Form(lod, width=log_probs.shape[1] if log_probs.dim() == 3 else None)
    with as_torch_would(log_probs):
        (values,) = arrays(log_probs)
        with device_of(values) as device:
            paths = form.wrap(device, ops.align.run(device, values, lod, labels)[1], PADDING)
        return results(paths)[0]
