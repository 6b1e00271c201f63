"""Reading "a flat tensor with lengths, or a jagged tensor". The form that is found wraps the result."""

from typing import Any

import torch
from torch import Tensor

from cuseq._layout.lod import LoD, check_rows, lod_of_lengths
from cuseq.torch._dtypes import holds_integers
from cuseq.torch._fallback import fallback_reason
from cuseq.torch._forms import Flat, Jagged, check_tensor, cumulative_offsets
from cuseq.torch._internals import outside_func_transforms, untraced_shape, unwrapped
from cuseq.torch._operations import offsets_tensor, operation
from cuseq.torch._tracing import assert_once_exported, is_readable

Form = Flat | Jagged


def rows_and_form(name: str, given: Tensor, lengths: Any) -> tuple[Tensor, Form]:
    """The flat rows of `given`, and its form. Lengths or jagged offsets on a GPU cost one synchronisation.

    An operation checks the rows against the offsets, with `lod_of`. If the call will fall back, that is checked here,
    and the offsets may be on the device of the lengths.
    """
    check_has_rows(name, given)
    form: Form
    if given.is_nested:
        if lengths is not None:
            raise TypeError(f"{name} is jagged, so it has its own lengths; pass lengths=None")
        form = Jagged(name, given)
    elif lengths is None:
        raise TypeError(f"{name} is not a jagged tensor, so it needs lengths")
    else:
        form = Flat(offsets_from(lengths, given))
    rows = form.flatten(given)
    if not fallback_reason(rows):
        return rows, form
    if is_readable(form.offsets):
        check_rows(name, untraced_shape(rows)[0], LoD(_numbers(form.offsets)))
    assert_once_exported(form.offsets[-1] == rows.shape[0], f"lengths must add up to the rows of {name}")
    return rows, form


def check_has_rows(name: str, given: Tensor) -> None:
    check_tensor(name, given)
    if not given.dim():
        raise ValueError(f"{name} must have shape (rows, ...), but is a single number")
    if given.layout != torch.strided and not given.is_nested:
        raise TypeError(f"{name} must be a dense tensor, but has the layout {given.layout}")


def offsets_from(lengths: Any, rows: Tensor) -> Tensor:
    """The offsets for a call on `rows`, from a tensor, a list, an array or a `LoD`."""
    if not isinstance(lengths, Tensor):
        if not torch.compiler.is_dynamo_compiling():
            return offsets_tensor(lod_of_lengths(lengths))
        if not isinstance(lengths, list | tuple):
            return _outside_the_graph(lengths)
        lengths = torch.tensor(lengths, device="cpu")
    if lengths.is_nested:
        raise TypeError("lengths must be one number for each sequence, not a jagged tensor; pass its offsets().diff()")
    if lengths.dim() != 1:
        raise ValueError(f"lengths must be one-dimensional, but has shape {tuple(lengths.shape)}")
    if not holds_integers(lengths) and lengths.numel():
        raise TypeError(f"lengths must hold integers, not {lengths.dtype}")
    lengths = lengths.long()
    if not fallback_reason(rows) and not lengths.is_meta:
        return checked_offsets(lengths)
    if is_readable(lengths):
        lod_of_lengths(_numbers(lengths))  # for its errors
    assert_once_exported(lengths >= 0, "lengths must not be negative")
    return cumulative_offsets(lengths)


@operation(lambda lengths: lengths.new_empty(lengths.shape[0] + 1, device="cpu"))
def checked_offsets(lengths: Tensor) -> Tensor:
    """The offsets of int64 lengths, on the CPU."""
    return offsets_tensor(lod_of_lengths(lengths.numpy(force=True)))


# Dynamo fails on the read-only arrays of a `LoD`.
@torch.compiler.disable(reason="to compile one whole graph, give the lengths as a tensor")  # type: ignore[untyped-decorator, no-untyped-call]
def _outside_the_graph(lengths: Any) -> Tensor:
    return offsets_tensor(lod_of_lengths(lengths))


def _numbers(tensor: Tensor) -> Any:
    with outside_func_transforms():
        return unwrapped(tensor).numpy(force=True)
