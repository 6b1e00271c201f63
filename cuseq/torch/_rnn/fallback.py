"""The calls that neither our kernels nor the original's `forward` can serve, in PyTorch's own operations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from cuseq.torch._dtypes import without_autocast
from cuseq.torch._fallback import is_transforming, log_fallback
from cuseq.torch._forms import Jagged
from cuseq.torch._internals import is_exporting
from cuseq.torch._rnn.cells import Cell, Results
from cuseq.torch._rnn.recordable import exported, looped, needs_own_export, reset_flags
from cuseq.torch._rnn.stack import Direction, Stack, fused, on_flat_rows, step_by_step, steps_first
from cuseq.torch._tracing import is_tracing, uncompiled


def original_serves(module: Any, x: Tensor, packed: PackedSequence | None) -> bool:
    """Whether the original's `forward` can run on a padded or packed batch, with no resets, in the present context."""
    if is_exporting():
        return not needs_own_export(module, x, packed)
    return is_tracing() or not is_transforming()


def unusual_weight(weights: Sequence[Any]) -> str | None:
    """Says so if a weight defines its own operations, as those that collect each sample's gradients do."""
    if torch.compiler.is_compiling():
        return None
    for kind in map(type, weights):
        if kind is not Tensor and getattr(kind, "__torch_function__", None) is not nn.Parameter.__torch_function__:
            return f"a weight is of type {kind.__name__}"
    return None


def on_fallback(
    module: Any,
    cell: Cell,
    weights: list[Tensor],
    x: Tensor,
    packed: PackedSequence | None,
    initial: Sequence[Tensor],
    resets: Tensor | None,
    reason: str,
) -> Results:
    """As `on_kernels`."""
    log_fallback("rnn", reason, x)
    options = module.num_layers, float(module.dropout), module.training, module.batch_first
    stack = Stack(cell, weights, module.bias, bool(module.bidirectional), *options)
    # The compiler would unroll the steps, and compile again for every length.
    return (_run if is_exporting() else _run_uncompiled)(module, stack, x, packed, initial, resets)


def _run(
    module: Any,
    stack: Stack,
    x: Tensor,
    packed: PackedSequence | None,
    initial: Sequence[Tensor],
    resets: Tensor | None,
) -> Results:
    run_stack = _stack_function(module, stack, x, packed, resets)
    with without_autocast(x):  # the tensors have been cast
        if x.is_nested:
            form = Jagged("input", x)
            rows = form.flatten(x)
            initial = initial or _zeros(module, stack, rows, x.shape[0])
            rows, lasts = on_flat_rows(run_stack, stack, rows, form.offsets, initial)
            return form.wrap(rows), lasts
        batch_sizes = packed.batch_sizes if packed else None
        # To a tracer these sizes are values of the graph, which must not become constants.
        sequences = x.size(0 if stack.batch_first else 1) if batch_sizes is None else batch_sizes[0]
        return run_stack(stack, x, batch_sizes, initial or _zeros(module, stack, x, sequences))


_run_uncompiled = uncompiled(_run)


def _stack_function(
    module: Any, stack: Stack, x: Tensor, packed: PackedSequence | None, resets: Tensor | None
) -> Callable[..., Results]:
    if resets is not None:
        loop = _fused_at_each_step if unusual_weight(stack.weights) else looped
        return functools.partial(loop, resets=resets.to(x.device))
    if original_serves(module, x, packed):
        return fused
    return exported if is_exporting() else step_by_step


def _zeros(module: Any, stack: Stack, like: Tensor, sequences: Any) -> list[Tensor]:
    count = stack.num_layers * (1 + stack.bidirectional)
    widths = [module.proj_size or module.hidden_size, module.hidden_size][: 1 + stack.cell.has_memory]
    return [torch.zeros(count, sequences, width, dtype=like.dtype, device=like.device) for width in widths]


def _fused_at_each_step(
    stack: Stack, x: Tensor, batch_sizes: None, initial: Sequence[Tensor], resets: Tensor
) -> Results:
    """`looped`, for weights that take part in few operations but the fused one."""
    run_layer = functools.partial(_fused_layer, stack.batch_first, reset_flags(stack, resets))
    return steps_first(run_layer, stack, x, initial)


def _fused_layer(
    batch_first: bool,
    flags: Sequence[Tensor],
    cell: Cell,
    directions: list[Direction],
    x: Tensor,
    initial: list[Tensor],
) -> Results:
    time_axis = 1 if batch_first else 0  # weights that collect gradients have been told the module's layout
    sides, lasts = [], []
    for number, direction in enumerate(directions):
        weights = [weight for weight in direction if weight is not None]
        one = Stack(
            cell, weights, direction.b_ih is not None, bidirectional=False, training=True, batch_first=batch_first
        )
        carried: Sequence[Tensor] = [state[number : number + 1] for state in initial]
        states = []
        for rows, flag in zip(x.flip(0) if number else x, flags[number], strict=True):
            _, after = fused(one, rows.unsqueeze(time_axis), None, [part.masked_fill(flag, 0) for part in carried])
            carried = [part.view(1, *part.shape[-2:]) for part in after]  # PyTorch 2.11 gives an LSTM's a spare axis
            states.append(carried[0])
        sides.append(torch.cat(states[::-1] if number else states))
        lasts.append(carried)
    return torch.cat(sides, 2), [torch.cat(each) for each in zip(*lasts, strict=True)]
