"""Along each sequence: what NumPy has no function for, and reductions of plain arrays."""

from typing import Any

from cuseq._device import Array
from cuseq._layout.lod import check_rows, lod_of_lengths
from cuseq._ops import segment
from cuseq._ops.segment.dtypes import REDUCTIONS
from cuseq._ragged import Ragged, require_ragged
from cuseq._ragged.along import reduce, transform
from cuseq._ragged.base import as_rows


def segment_reduce(values: Array, lengths: Any, operation: str) -> Array:
    """Reduce each sequence of a flat (rows, ...) array to one row, giving (sequences, ...).

    `operation` is "sum", "prod", "mean", "min", "max", "argmin", "argmax", "any", "all" or "logsumexp". An empty
    sequence gives the identity; its mean is NaN, and its argmin and argmax are -1. `lengths` may be a `LoD`, whose
    last level counts and whose upload is reused. Lengths on a GPU cost one wait.
    """
    if operation not in REDUCTIONS:
        raise ValueError(f"operation must be one of {', '.join(REDUCTIONS)}, not {operation!r}")
    values, lod = as_rows("values", values), lod_of_lengths(lengths)
    check_rows("values", len(values), lod)
    return segment.reduce(values, lod, operation)


def softmax(x: Ragged, axis: int = -1) -> Ragged:
    """`exp(x)`, scaled to add up to 1 along each sequence or along a feature axis.

    `-inf` gets weight 0. A sequence that holds NaN or `inf`, or nothing but `-inf`, is NaN throughout.
    """
    return require_ragged("x", x).with_values(transform(x, "softmax", axis))


def log_softmax(x: Ragged, axis: int = -1) -> Ragged:
    """The logarithm of `softmax`, which stays finite where that rounds to 0."""
    return require_ragged("x", x).with_values(transform(x, "log_softmax", axis))


def logsumexp(x: Ragged, axis: int | tuple[int, ...] | None = None, *, keepdims: bool = False) -> Any:
    """`log(sum(exp(x)))` without overflow, over the axes that `x.sum` takes. An empty sequence gives `-inf`."""
    return reduce(require_ragged("x", x), "logsumexp", axis, keepdims)
