"""One recurrent layer on our kernels: as a custom operation, and as an autograd function for direct calls.

Both take the same arguments, except that a direct call may give a `LoD` for the offsets. The rows of `x` and of the
states may lie on several axes. Each direction's weights are arguments of their own, so none is copied.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from cuseq._api.rnn_arguments import check_hidden, check_row_count
from cuseq._device import CPU, Array, Device, device_of
from cuseq._device.tensors import as_torch_would
from cuseq._layout.lod import LoD, derived
from cuseq._ops import rnn as ops
from cuseq.torch._fallback import backward_fallback_reason, fallback_gradients, log_fallback
from cuseq.torch._internals import bare_apply, is_graph_retained
from cuseq.torch._operations import arrays, lod_of, needs_gradients, operation, results
from cuseq.torch._rnn.cells import CELLS, Cell
from cuseq.torch._rnn.stack import Stack, on_flat_rows, step_by_step
from cuseq.torch._tracing import is_watched

_WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
_NAMES = "hx", "cx", *_WEIGHTS, *(f"{name}_reverse" for name in _WEIGHTS)
_PARTS = len(_WEIGHTS)
_COPIED_BY_ONE_THREAD = 32768  # PyTorch's grain; up to here, NumPy's copy is the quicker
_SETTINGS = (None, None, None)  # the gradients of `offsets`, `cell_name` and `saved_width`
_FIRST_WEIGHT = 6  # among the arguments of `rnn`
_DIRECT_GRADIENTS = frozenset({Tensor, type(None)})


def run_layer(
    cell: Cell,
    x: Tensor,
    offsets: Tensor | LoD,
    initial: Sequence[Tensor],
    weights: list[Tensor],
    bias: bool,
    is_direct: bool,
    is_shown: bool,
) -> Sequence[Tensor]:
    """The hidden state of every row, then the final states. States that are shown to the caller may be changed."""
    h0, c0, *_ = *initial, None, None
    is_tracked = needs_gradients(*weights, x, h0, c0)
    all_weights = _filled(weights, bias)
    saved_width = _saved_width(x, cell.name, all_weights) if is_tracked else 0
    arguments: tuple[Any, ...] = x, offsets, cell.name, saved_width, h0, c0, *all_weights
    if is_direct:
        return _tracked_layer(*arguments, is_shown) if is_tracked else _forward(*arguments)
    states, *lasts = rnn(*arguments)[: 2 + cell.has_memory]
    return [states.clone() if is_tracked and is_shown else states, *lasts]


def _saved_width(x: Tensor, cell_name: str, weights: Any) -> int:
    """The columns of what the forward pass saves of each row for the backward pass, beside its state; 0 for nothing."""
    return len(_by_direction(weights)) * _saved_vectors(not x.is_cpu, cell_name, x.itemsize) * weights[1].shape[1]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _saved_vectors(on_gpu: bool, cell_name: str, itemsize: int) -> int:
    return ops.saved_vectors(on_gpu, CELLS[cell_name].kernel_cell, itemsize)


def _forward(
    x: Tensor, offsets: Any, cell_name: str, saved_width: int, h0: Any, c0: Any, *weights: Any
) -> list[Tensor]:
    with as_torch_would(x):
        device, rows, lod, layer, initial = _checked(x, offsets, cell_name, h0, c0, weights)
        (states, saved), lasts = ops.forward.run(device, rows, lod, layer, initial, saved_width > 0)
        return results(states.reshape(*x.shape[:-1], states.shape[1]), *lasts, saved)


def _backward(
    x: Tensor,
    offsets: Any,
    cell_name: str,
    h0: Any,
    c0: Any,
    states: Tensor,
    saved: Any,
    d_states: Tensor,
    d_h_last: Any,
    d_c_last: Any,
    needs: ops.Needs,
    *weights: Any,
) -> list[Tensor]:
    with as_torch_would(x):
        device, rows, lod, layer, initial = _checked(x, offsets, cell_name, h0, c0, weights)
        by_row = len(rows), states.shape[-1]
        kept_states, kept_saved = _arrays(states, saved)
        d_rows, *d_last = arrays(d_states, d_h_last, d_c_last)
        kept = kept_states.reshape(by_row), kept_saved
        d_x, d_weights, (d_h0, d_c0) = ops.backward.run(
            device, rows, lod, layer, initial, kept, d_rows.reshape(by_row), tuple(d_last), needs
        )
        d_x = d_x.reshape(x.shape) if needs.d_x else None
        d_initial = None if h0 is None else d_h0, None if c0 is None else d_c0
        return results(*d_weights if needs.d_weights else (), *d_initial, d_x)


def _save(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    x, offsets, ctx.cell_name, _, h0, c0, *weights = inputs
    states, saved = output[0], None
    if len(output) > 2 + CELLS[ctx.cell_name].has_memory:
        saved = output[-1]
        ctx.mark_non_differentiable(saved)
    ctx.lod = lod = offsets if isinstance(offsets, LoD) else None
    if lod is not None:  # the backward pass may not be direct
        offsets = derived(lod, "offsets as a tensor", lambda: torch.from_numpy(lod.offsets.copy()))
    ctx.save_for_backward(x, offsets, h0, c0, states, saved, *weights)
    ctx.set_materialize_grads(False)
    ctx.may_overwrite = ctx.is_overwritten = False


def _gradients(ctx: Any, d_output: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
    x, offsets, h0, c0, states, saved, *weights = ctx.saved_tensors
    cell_name, are_needed = ctx.cell_name, ctx.needs_input_grad
    reason = backward_fallback_reason(*d_output)
    if saved is None and _saved_width(x, cell_name, weights):
        reason = "the forward pass was recorded without gradients"
    if ctx.is_overwritten:
        reason = "an earlier backward pass was interrupted"
    if reason:
        log_fallback("rnn backward", reason, x)
        return fallback_gradients(_fallback_rnn, (x, offsets, cell_name, 0, h0, c0, *weights), are_needed, d_output)

    is_direct = not (is_watched() or x.is_meta) and _DIRECT_GRADIENTS.issuperset(map(type, d_output))
    if is_direct and ctx.lod is not None:
        offsets = ctx.lod
    d_states = torch.zeros_like(states) if d_output[0] is None else d_output[0]
    if is_direct and (d_states.numel() > _COPIED_BY_ONE_THREAD or d_states.is_cuda):
        d_states = d_states.contiguous()
    d_c_last = d_output[2] if CELLS[cell_name].has_memory else None
    given = x, offsets, cell_name, h0, c0, states, saved, d_states, d_output[1], d_c_last
    needs_d_x, needs_d_weights = are_needed[0], any(are_needed[_FIRST_WEIGHT:])
    if is_direct:
        # The gates' gradients may take their place, unless the graph is retained.
        ctx.is_overwritten = ctx.may_overwrite and not is_graph_retained()
        joined = _backward(*given, ops.Needs(needs_d_x, needs_d_weights, not ctx.is_overwritten), *weights)
    else:
        joined = rnn_backward(*given, needs_d_x, needs_d_weights, *weights)
    d_x = joined.pop() if needs_d_x else None
    d_c0 = None if c0 is None else joined.pop()
    d_h0 = None if h0 is None else joined.pop()
    if joined and weights[_PARTS] is not None:
        forward, reverse = zip(*[part.chunk(2) for part in joined], strict=True)
        joined = [*forward, *reverse]
    return d_x, *_SETTINGS, d_h0, d_c0, *_filled(joined, weights[2] is not None)


def _fallback_rnn(
    x: Tensor, offsets: Tensor, cell_name: str, saved_width: int, h0: Any, c0: Any, *weights: Any
) -> list[Tensor]:
    """`rnn` in PyTorch's own operations, which save nothing."""
    cell, directions = CELLS[cell_name], len(_by_direction(weights))
    zeros = x.new_zeros(directions, offsets.shape[0] - 1, weights[1].shape[1])
    initial = [zeros if given is None else given for given in (h0, c0)[: 1 + cell.has_memory]]
    present = [weight for weight in weights if weight is not None]
    stack = Stack(cell, present, bias=weights[2] is not None, bidirectional=directions > 1)
    states, lasts = on_flat_rows(step_by_step, stack, x.flatten(0, -2), offsets, initial)
    return [states.view(*x.shape[:-1], states.shape[1]), *lasts]


class _Layer(torch.autograd.Function):
    """Takes the arguments of `rnn`, then whether the states are shown to the caller."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        *arguments, is_shown = inputs
        output = _forward(*arguments)
        _save(ctx, arguments, output)
        ctx.may_overwrite = output[0].is_cpu  # what was saved, which no caller sees here
        states, *lasts = output[: 2 + CELLS[ctx.cell_name].has_memory]
        return states.clone() if is_shown else states, *lasts

    @staticmethod
    def backward(ctx: Any, *d_output: Tensor | None) -> tuple[Tensor | None, ...]:
        return *_gradients(ctx, d_output), None


_tracked_layer = bare_apply(_Layer)


def _fake(
    x: Tensor, offsets: Tensor, cell_name: str, saved_width: int, h0: Any, c0: Any, *weights: Any
) -> list[Tensor]:
    directions = len(_by_direction(weights))
    hidden = weights[1].shape[1]
    shapes = [(*x.shape[:-1], directions * hidden)]
    shapes += [(directions, offsets.shape[0] - 1, hidden)] * (1 + CELLS[cell_name].has_memory)
    if saved_width:
        shapes.append((math.prod(x.shape[:-1]), saved_width))
    return [x.new_empty(shape) for shape in shapes]


@operation(_fake, _save, _gradients)
def rnn(
    x: Tensor,
    offsets: Tensor,
    cell_name: str,
    saved_width: int,
    h0: Tensor | None,
    c0: Tensor | None,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    w_ih_reverse: Tensor | None,
    w_hh_reverse: Tensor | None,
    b_ih_reverse: Tensor | None,
    b_hh_reverse: Tensor | None,
) -> list[Tensor]:
    """Every row's hidden state; `h_n`; an LSTM's `c_n`; and anything else that the backward pass needs.

    `saved_width` is 0, or the columns of that last result. They depend on the installation, so as an argument they keep
    the compiler's cache from serving another's graph. A layer has all of its biases or none.
    """
    weights = w_ih, w_hh, b_ih, b_hh, w_ih_reverse, w_hh_reverse, b_ih_reverse, b_hh_reverse
    return _forward(x, offsets, cell_name, saved_width, h0, c0, *weights)


def _fake_backward(x: Tensor, offsets: Tensor, cell_name: str, h0: Any, c0: Any, *others: Any) -> list[Tensor]:
    needs_d_x, needs_d_weights, *weights = others[-2 * _PARTS - 2 :]
    directions = _by_direction(weights)
    present = [given for given in directions[0] if needs_d_weights and given is not None]
    shapes = [(len(directions) * given.shape[0], *given.shape[1:]) for given in present]
    shapes += [given.shape for given in (h0, c0, x if needs_d_x else None) if given is not None]
    return [x.new_empty(shape) for shape in shapes]


@operation(_fake_backward)
def rnn_backward(
    x: Tensor,
    offsets: Tensor,
    cell_name: str,
    h0: Tensor | None,
    c0: Tensor | None,
    states: Tensor,
    saved: Tensor | None,
    d_states: Tensor,
    d_h_last: Tensor | None,
    d_c_last: Tensor | None,
    needs_d_x: bool,
    needs_d_weights: bool,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    w_ih_reverse: Tensor | None,
    w_hh_reverse: Tensor | None,
    b_ih_reverse: Tensor | None,
    b_hh_reverse: Tensor | None,
) -> list[Tensor]:
    """The gradients of the weights and any biases, with the directions joined; of any `h0` and `c0`; and of `x`."""
    weights = w_ih, w_hh, b_ih, b_hh, w_ih_reverse, w_hh_reverse, b_ih_reverse, b_hh_reverse
    needs = ops.Needs(needs_d_x, needs_d_weights)
    return _backward(x, offsets, cell_name, h0, c0, states, saved, d_states, d_h_last, d_c_last, needs, *weights)


def _filled(weights: list[Any], bias: bool) -> list[Tensor | None]:
    """A layer's weights as the operations take them: four for each of two directions, with None for those it lacks."""
    if not bias:
        weights = [*weights[:2], None, None, *weights[2:]]
    return [*weights, *[None] * (2 * _PARTS - len(weights))]


def _by_direction(weights: Any) -> list[Any]:
    return [weights[:_PARTS]] if weights[_PARTS] is None else [weights[:_PARTS], weights[_PARTS:]]


def _arrays(first: Tensor, *others: Tensor | None) -> list[Array]:
    """`arrays`, by a shorter way for the commonest tensors."""
    if first.is_cpu:
        try:
            return [None if tensor is None else tensor.numpy() for tensor in (first, *others)]
        except (RuntimeError, TypeError):  # bfloat16, another device, or values that are not yet in memory
            pass
    return arrays(first, *others)


def _checked(
    x: Tensor, offsets: Tensor | LoD, cell_name: str, h0: Tensor | None, c0: Tensor | None, weights: Any
) -> tuple[Device, Array, LoD, ops.Layer, ops.Carried]:
    """The device, and the arguments that both passes begin with. The kernels trust their sizes."""
    cell = CELLS[cell_name].kernel_cell
    try:
        values, *given = _arrays(x, h0, c0, *weights)
    except ValueError as error:  # a tensor on a device that has no arrays
        raise RuntimeError(*error.args) from None
    inputs, hidden = values.shape[-1], given[3].shape[-1]
    rows = values.reshape(values.size // inputs, inputs)
    check_row_count("input", len(rows))
    check_hidden("weight_hh", hidden)
    lod = offsets if isinstance(offsets, LoD) else lod_of(offsets, "input", len(rows))
    directions = [ops.Weights(*parts) for parts in _by_direction(given[2:])]

    device, dtype, width = device_of(rows), rows.dtype, cell.gates * hidden
    of_a_state = len(directions), len(lod.lengths), hidden
    of_a_direction = (width, inputs), (width, hidden), (width,), (width,)
    shapes = of_a_state, of_a_state, *of_a_direction, *of_a_direction
    for name, array, shape in zip(_NAMES, given, shapes, strict=True):
        if array is not None and (array.shape != shape or array.dtype != dtype or array.device != rows.device):
            raise RuntimeError(  # as the original does
                f"{name} must be {dtype} of shape {shape} on {device.name}, "
                f"but is {array.dtype} of shape {array.shape} on {device_of(array).name}"
            )
    # cuDNN's own switch is on by default, so it does not say that the caller asked for less than float32.
    tf32 = device is not CPU and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return device, rows, lod, ops.Layer(cell, directions, tf32=tf32), (given[0], given[1])
