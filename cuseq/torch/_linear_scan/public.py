"""The first-order linear recurrence, with gradients."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cuseq._layout.lod import LoD, check_same_offsets
from cuseq._ops.linear_scan.shapes import check_decay, check_initial
from cuseq.torch._dtypes import FLOATS, accumulator
from cuseq.torch._forms import Jagged, check_tensor
from cuseq.torch._internals import assert_in_graph, untraced_shape
from cuseq.torch._lengths import Form, rows_and_form
from cuseq.torch._linear_scan.operations import scan
from cuseq.torch._tracing import as_fx_node, is_readable


def linear_scan(
    x: Tensor, decay: Tensor | float, *, initial: Tensor | None = None, reverse: bool = False, lengths: Any = None
) -> Tensor:
    """Compute `h[t] = decay[t] * h[t - 1] + x[t]` along each sequence, with gradients for `x`, `decay` and `initial`.

    The state is kept in float32 or wider, and `decay` is never rounded to half precision. Derivatives of every order
    are bitwise identical from run to run.

    The gradient of `decay` reads the result, and so has the precision of the result's dtype.

    Args:
        x: Floats, as a flat tensor of shape (rows, ...) or a jagged tensor of shape (sequences, ragged, ...).
        decay: A single number, a tensor with one entry for each feature, or one row for each row of `x`, laid out like
            `x`. A feature axis of size 1 is broadcast.
        initial: The state before the first row of each sequence, of shape (sequences, ...). The default is 0.
        reverse: Whether to start from the last row of each sequence: `h[t] = decay[t] * h[t + 1] + x[t]`.
        lengths: The number of rows in each sequence, as a tensor, a list, an array or a `cuseq.LoD`. Leave it out if
            `x` is jagged. Lengths on a GPU cost one synchronisation.

    Returns:
        The states `h`, with the layout and the dtype of `x`, even under autocast.

    Examples:
        >>> x = torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0])
        >>> cuseq.torch.linear_scan(x, 0.5, lengths=[3, 2]).tolist()
        [1.0, 2.5, 4.25, 4.0, 7.0]
    """
    if isinstance(x, torch.fx.Proxy):
        return as_fx_node(linear_scan, x, decay, initial=initial, reverse=reverse, lengths=lengths)
    rows, form = rows_and_form("x", x, lengths)
    if rows.dtype not in FLOATS:
        raise TypeError(f"x must hold floats of 16 to 64 bits, not {rows.dtype}")
    decays = _checked_decay(decay, x, rows, form)
    if initial is not None:
        _check_operand("initial", initial, rows)
        check_initial(untraced_shape(initial), untraced_shape(form.offsets)[0] - 1, untraced_shape(rows)[1:])
        initial = initial.to(accumulator(rows))
    return form.wrap(scan(rows, decays, initial, form.offsets, bool(reverse)))


def _checked_decay(decay: Any, x: Tensor, rows: Tensor, form: Form) -> Tensor:
    """A tensor on the device of `rows` that broadcasts to them, in their dtype or the state's."""
    if isinstance(decay, (np.floating, np.integer)):  # Dynamo cannot join these types with |
        decay = float(decay)
    if isinstance(decay, (int, float)):
        return rows.new_ones((), dtype=accumulator(rows)) * decay  # `full` would be compiled anew for each number
    if not isinstance(decay, Tensor):
        raise TypeError(f"decay must be a torch.Tensor or a real number, not {type(decay).__name__}")
    if decay.is_nested:
        decay = _jagged_rows(decay, x, form)
    elif decay.is_cpu and not decay.dim():  # as in PyTorch's own operations, such a number may meet any device
        decay = decay.to(rows.device)
    _check_operand("decay", decay, rows)
    check_decay(untraced_shape(decay), untraced_shape(rows))
    return decay if decay.dtype == rows.dtype else decay.to(accumulator(rows))


def _jagged_rows(decay: Tensor, x: Tensor, form: Form) -> Tensor:
    if not x.is_nested:
        raise ValueError("decay is jagged, but x is not; give both in one form")
    if decay.dim() != x.dim():
        raise ValueError(f"x has {x.dim()} axes, but decay has {decay.dim()}; add the missing one with unsqueeze(-1)")
    own = Jagged("decay", decay)
    if decay.shape[1] != x.shape[1]:  # they were not made from the very same offsets
        _check_same_lengths(own.offsets, form.offsets)
    return own.flatten(decay)


def _check_operand(name: str, given: Tensor, rows: Tensor) -> None:
    check_tensor(name, given)
    if given.is_nested or given.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor, but has the layout {given.layout}")
    if given.is_complex():
        raise TypeError(f"{name} must hold real numbers, not {given.dtype}")
    if given.device != rows.device:
        raise ValueError(f"x is on {rows.device}, but {name} is on {given.device}; move one of them first")


def _check_same_lengths(of_decay: Tensor, of_x: Tensor) -> None:
    if is_readable(of_decay) and is_readable(of_x):
        check_same_offsets("decay", LoD(of_decay.tolist()), "x", LoD(of_x.tolist()))
    else:
        assert_in_graph((of_decay == of_x).all(), "decay and x have different offsets")
