"""Reductions, softmax and repetition of flat rows: as custom operations, with a fallback to PyTorch's own."""

from typing import Any

import torch
from torch import Tensor

from cuseq._device.tensors import as_torch_would
from cuseq._layout.lod import LoD
from cuseq._ops import pooling, segment
from cuseq._ops.segment import KINDS
from cuseq.torch._dtypes import widened
from cuseq.torch._fallback import backward_fallback_reason, falls_back
from cuseq.torch._forms import column
from cuseq.torch._operations import arrays, lod_of, needs_gradients, operation, results
from cuseq.torch._segment.fallback import Sequences

_WITHOUT_GRADIENT = {"argmin": torch.int64, "argmax": torch.int64, "any": torch.bool, "all": torch.bool}
_POSITION_OF = {"min": "argmin", "max": "argmax"}


def reduce(values: Tensor, offsets: Tensor, reduction: str) -> Tensor:
    if reduction in _WITHOUT_GRADIENT:
        values = values.detach()
    if falls_back("segment_reduce", values):
        return Sequences(offsets, values.shape[0], values.device).reduce(values, reduction)
    if reduction in _POSITION_OF and needs_gradients(values):
        return segment_extreme(values, offsets, reduction)[0]
    return segment_reduce(values, offsets, reduction)


def softmax(values: Tensor, offsets: Tensor) -> Tensor:
    if falls_back("segment_softmax", values):
        return Sequences(offsets, values.shape[0], values.device).softmax(values)
    return segment_softmax(values, offsets)


def repeat(values: Tensor, offsets: Tensor, rows: int) -> Tensor:
    if falls_back("segment_repeat", values):
        return Sequences(offsets, rows, values.device).repeat(values)
    return segment_repeat(values, offsets, rows)


def _gradient(name: str, d_result: Tensor, kept: Tensor | None, offsets: Tensor, rows: int) -> Tensor:
    """`kept` is what `pooling.gradient` takes."""
    if backward_fallback_reason(d_result) or d_result.is_complex():
        return _by_formula(name, widened(d_result), kept, offsets, rows).to(d_result.dtype)
    return segment_backward(d_result, kept, offsets, name, rows)


def _by_formula(name: str, d_result: Tensor, kept: Any, offsets: Tensor, rows: int) -> Tensor:
    """`segment_backward` from operations that have derivatives, and that take batched gradients."""

    def along_rows(one_each: Tensor) -> Tensor:
        return repeat(one_each, offsets, rows)

    def as_column(numbers: Tensor) -> Tensor:
        return column(numbers.to(d_result.device), d_result)

    if name == "sum":
        return along_rows(d_result)
    if name == "mean":
        return along_rows(d_result / as_column(offsets.diff().clamp(min=1)))
    if name in _POSITION_OF:
        is_chosen = along_rows(kept + as_column(offsets[:-1])) == as_column(torch.arange(rows, device=d_result.device))
        return torch.where(is_chosen, along_rows(d_result), 0)
    kept = widened(kept)
    if name == "softmax":
        return kept * (d_result - along_rows(reduce(kept * d_result, offsets, "sum")))
    if name == "prod":
        return Sequences(offsets, rows, kept.device).products_of_others(kept) * along_rows(d_result)
    is_void = along_rows(reduce(kept.detach(), offsets, "max") == -torch.inf)
    return torch.where(is_void, 0, softmax(kept.masked_fill(is_void, 0), offsets) * along_rows(d_result))


def _one_row_each(values: Tensor, offsets: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return values.new_empty((offsets.shape[0] - 1, *values.shape[1:]), dtype=dtype)


def _fake_reduce(values: Tensor, offsets: Tensor, reduction: str) -> Tensor:
    return _one_row_each(values, offsets, _WITHOUT_GRADIENT.get(reduction))


def _save_reduce(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    values, offsets, ctx.reduction = inputs
    ctx.rows = values.shape[0]
    is_linear = KINDS[ctx.reduction].base == "sum"
    ctx.save_for_backward(None if is_linear else values, offsets)


def _reduce_gradients(ctx: Any, d_result: Tensor) -> tuple[Tensor, None, None]:
    kept, offsets = ctx.saved_tensors
    if position := _POSITION_OF.get(ctx.reduction):  # in a graph that was recorded without gradients
        kept = reduce(kept, offsets, position)
    d_values = _gradient(ctx.reduction, d_result, kept, offsets, ctx.rows)
    d_offsets = d_reduction = None
    return d_values, d_offsets, d_reduction


@operation(_fake_reduce, _save_reduce, _reduce_gradients)
def segment_reduce(values: Tensor, offsets: Tensor, reduction: str) -> Tensor:
    with as_torch_would(values):
        (rows,) = arrays(values)
        return results(segment.reduce(rows, lod_of(offsets, "values", len(rows)), reduction))[0]


def _fake_extreme(values: Tensor, offsets: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
    return _one_row_each(values, offsets), _one_row_each(values, offsets, torch.int64)


def _save_extreme(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    values, offsets, ctx.reduction = inputs
    ctx.rows = values.shape[0]
    ctx.save_for_backward(output[1], offsets)
    ctx.set_materialize_grads(False)


def _extreme_gradients(ctx: Any, d_result: Tensor | None, _: None) -> tuple[Tensor | None, None, None]:
    positions, offsets = ctx.saved_tensors
    d_values = None if d_result is None else _gradient(ctx.reduction, d_result, positions, offsets, ctx.rows)
    d_offsets = d_reduction = None
    return d_values, d_offsets, d_reduction


@operation(_fake_extreme, _save_extreme, _extreme_gradients)
def segment_extreme(values: Tensor, offsets: Tensor, reduction: str) -> tuple[Tensor, Tensor]:
    """The "min" or "max" of floats, and its position, so that the backward pass needs no values."""
    with as_torch_would(values):
        (rows,) = arrays(values)
        extremes, positions = results(*pooling.extremes(rows, lod_of(offsets, "values", len(rows)), reduction))
    return extremes, positions


def _save_softmax(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(output, inputs[1])


def _softmax_gradients(ctx: Any, d_weights: Tensor) -> tuple[Tensor, None]:
    weights, offsets = ctx.saved_tensors
    d_values = _gradient("softmax", d_weights, weights, offsets, weights.shape[0])
    d_offsets = None
    return d_values, d_offsets


@operation(lambda values, offsets: values.new_empty(values.shape), _save_softmax, _softmax_gradients)
def segment_softmax(values: Tensor, offsets: Tensor) -> Tensor:
    with as_torch_would(values):
        (rows,) = arrays(values)
        return results(segment.softmax(rows, lod_of(offsets, "values", len(rows)), "softmax"))[0]


def _fake_rows(given: Tensor, *others: Any) -> Tensor:
    """The last argument counts the rows."""
    return given.new_empty((others[-1], *given.shape[1:]))


def _save_repeat(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[1])


def _repeat_gradients(ctx: Any, d_repeated: Tensor) -> tuple[Tensor, None, None]:
    (offsets,) = ctx.saved_tensors
    d_values = reduce(d_repeated, offsets, "sum")
    d_offsets = d_rows = None
    return d_values, d_offsets, d_rows


@operation(_fake_rows, _save_repeat, _repeat_gradients)
def segment_repeat(values: Tensor, offsets: Tensor, rows: int) -> Tensor:
    lod = _lod_for(offsets, rows, values.shape[0], offsets.shape[0] - 1)
    with as_torch_would(values):
        (one_each,) = arrays(values.contiguous())
        return results(segment.repeat(one_each, lod))[0]


@operation(_fake_rows)
def segment_backward(d_result: Tensor, kept: Tensor | None, offsets: Tensor, name: str, rows: int) -> Tensor:
    lod = _lod_for(offsets, rows, d_result.shape[0], rows if name == "softmax" else offsets.shape[0] - 1)
    with as_torch_would(d_result):
        upstream, from_forward = arrays(d_result.contiguous(), kept)
        return results(pooling.gradient(upstream, lod, name, from_forward))[0]


def _lod_for(offsets: Tensor, rows: int, given: int, needed: int) -> LoD:
    """The kernels trust these sizes, and a caller may have changed a jagged tensor's offsets in place."""
    if given != needed:
        raise ValueError(f"expected {needed} rows for these offsets, but got {given}")
    return lod_of(offsets, "values", rows)
