"""Pooling, softmax and repetition along each sequence, with gradients."""

from typing import Any

import torch
from torch import Tensor

from cuseq._api.segment import lengths_and_operation
from cuseq._ops.segment import KINDS
from cuseq.torch._dtypes import FLOATS, HALVES, is_autocast
from cuseq.torch._forms import Flat, Jagged, last_size
from cuseq.torch._internals import untraced_shape
from cuseq.torch._lengths import Form, check_has_rows, offsets_from, rows_and_form
from cuseq.torch._segment import operations as along
from cuseq.torch._tracing import as_fx_node, is_tracing

_INTEGERS_AND_BOOL = torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
_COMPLEX = torch.complex64, torch.complex128
# Autocast's own lists, for PyTorch's operations of these names.
_WIDENED_ON_CPU = ("prod",)
_WIDENED_ON_GPU = "sum", "prod", "logsumexp", "softmax"


def segment_reduce(values: Tensor, *arguments: Any, operation: str | None = None, lengths: Any = None) -> Tensor:
    """Reduce each sequence to one row, with gradients that are bitwise identical from run to run.

    Call it as `segment_reduce(values, operation, *, lengths=None)` or `segment_reduce(values, lengths, operation)`.

    An empty sequence gives the identity of the operation, such as 0 for "sum" and `-inf` for "max". Its mean is NaN,
    and its argmin and argmax are -1. If rows tie for a min or a max, the whole gradient goes to the first of them. The
    logsumexp of a sequence that holds only `-inf` has the gradient 0.

    Integers and booleans are summed and multiplied in int64, and their mean and logsumexp are float64. Complex numbers
    can be summed and averaged.

    Args:
        values: A flat tensor of shape (rows, ...), or a jagged tensor of shape (sequences, ragged, ...).
        operation: "sum", "prod", "mean", "min", "max" or "logsumexp", which have gradients; or "argmin", "argmax",
            "any" or "all", which do not.
        lengths: The number of rows in each sequence, as a tensor, a list, an array or a `cuseq.LoD`. Leave it out if
            `values` is jagged. Lengths on a GPU cost one synchronisation.

    Returns:
        A tensor of shape (sequences, ...).

    Examples:
        >>> x = torch.tensor([1.0, 3.0, 2.0, 4.0, 6.0], requires_grad=True)
        >>> largest = cuseq.torch.segment_reduce(x, "max", lengths=[3, 2])
        >>> largest.tolist()
        [3.0, 6.0]
        >>> largest.sum().backward()
        >>> x.grad.tolist()
        [0.0, 1.0, 0.0, 0.0, 1.0]
    """
    lengths, operation = lengths_and_operation(arguments, lengths, operation)
    if isinstance(values, torch.fx.Proxy):
        return as_fx_node(segment_reduce, values, lengths, operation)
    rows, form = rows_and_form("values", values, lengths)
    return along.reduce(rows.to(_dtype_for(operation, rows)), form.offsets, operation)


def segment_softmax(values: Tensor, lengths: Any = None) -> Tensor:
    """Take the softmax over the rows of each sequence, independently for each feature, with gradients.

    `-inf` gets the weight 0. If a sequence holds NaN or `inf`, or only `-inf`, all its weights are NaN.

    Args:
        values: A flat tensor of shape (rows, ...), or a jagged tensor of shape (sequences, ragged, ...).
        lengths: The number of rows in each sequence, as a tensor, a list, an array or a `cuseq.LoD`. Leave it out if
            `values` is jagged. Lengths on a GPU cost one synchronisation.

    Returns:
        Weights laid out like `values`, which add up to 1 in each sequence.

    Examples:
        >>> scores = torch.tensor([2.0, 2.0, 7.0, -torch.inf])
        >>> cuseq.torch.segment_softmax(scores, [2, 2])
        tensor([0.5000, 0.5000, 1.0000, 0.0000])
    """
    if isinstance(values, torch.fx.Proxy):
        return as_fx_node(segment_softmax, values, lengths)
    rows, form = rows_and_form("values", values, lengths)
    return form.wrap(along.softmax(rows.to(_dtype_for("softmax", rows)), form.offsets))


def segment_repeat(values: Tensor, lengths: Any) -> Tensor:
    """Repeat row `i` of `values` once for every row of sequence `i`.

    This is `torch.repeat_interleave` along the first axis, with a gradient that is bitwise identical from run to run.

    Args:
        values: A tensor of shape (sequences, ...).
        lengths: The number of rows in each sequence, as a tensor, a list, an array or a `cuseq.LoD`; or a jagged
            tensor, whose lengths are used. Lengths on a GPU cost one synchronisation.

    Returns:
        A flat tensor of shape (rows, ...). If `lengths` is a jagged tensor, a jagged tensor with the same offsets.

    Examples:
        >>> cuseq.torch.segment_repeat(torch.tensor([10, 20, 30]), [2, 0, 3]).tolist()
        [10, 10, 30, 30, 30]
    """
    if isinstance(values, torch.fx.Proxy):
        return as_fx_node(segment_repeat, values, lengths)
    check_has_rows("values", values)
    if values.is_nested or lengths is None:
        raise TypeError(
            "segment_repeat takes a plain tensor with one row for each sequence, and then lengths or a jagged tensor"
        )
    _check_dtype("repeat", values.dtype, takes_complex=True)
    is_jagged = isinstance(lengths, Tensor) and lengths.is_nested
    form: Form = Jagged("lengths", lengths) if is_jagged else Flat(offsets_from(lengths, values))
    given, sequences = untraced_shape(values)[0], untraced_shape(form.offsets)[0] - 1
    if given != sequences:
        raise ValueError(f"values must have a row for each of the {sequences} sequences, but has {given}")
    rows: Any = form.offsets[-1] if is_tracing() else last_size(form.offsets)  # the tracer would make an int a constant
    return form.wrap(along.repeat(values, form.offsets, rows))


def _check_dtype(operation: str, dtype: torch.dtype, takes_complex: bool) -> None:
    if not (dtype in FLOATS or dtype in _INTEGERS_AND_BOOL or (takes_complex and dtype in _COMPLEX)):
        raise TypeError(f"{operation} cannot take values of {dtype}; convert them to floats or signed integers")


def _dtype_for(operation: str, rows: Tensor) -> torch.dtype:
    """The dtype to convert the rows to. Sums and products are returned in it too."""
    kind, dtype = KINDS[operation], rows.dtype
    _check_dtype(operation, dtype, takes_complex=kind.base == "sum")
    if dtype in _INTEGERS_AND_BOOL:
        if kind.averages or kind.base == "logsumexp":
            return torch.float64
        return torch.int64 if kind.base in ("sum", "prod") else dtype
    if dtype in HALVES and is_autocast(rows):
        widened = _WIDENED_ON_CPU if rows.device.type == "cpu" else _WIDENED_ON_GPU
        return torch.float32 if operation in widened else dtype
    return dtype
