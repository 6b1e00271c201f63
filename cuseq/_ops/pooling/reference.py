import numpy as np

from cuseq._device import Array
from cuseq._device.dtypes import accumulator
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD
from cuseq._ops.segment.reference import as_column, map_blocks, reduce, repeat, softmax


def extremes(values: Array, lod: LoD, operation: str) -> tuple[Array, Integers]:
    """The "min" or "max" of each sequence, and the first position where it occurs, or -1 for an empty sequence."""
    return reduce(values, lod, operation), reduce(values, lod, f"arg{operation}")


@np.errstate(all="ignore")
def gradient(d_result: Array, lod: LoD, operation: str, kept: Array) -> Array:
    """The gradient with respect to the values, given the gradient with respect to the result.

    `kept` is from the forward pass: None for "sum" and "mean", the positions for "min" and "max", the values for "prod"
    and "logsumexp", and the result for "softmax".
    """
    working = accumulator(d_result.dtype)
    upstream = d_result.astype(working, copy=False)
    if operation == "sum":
        found = repeat(upstream, lod)
    elif operation == "mean":
        found = repeat(upstream / as_column(lod.lengths, upstream).astype(working), lod)
    elif operation in ("min", "max"):
        chosen_rows = repeat(kept + as_column(lod.offsets[:-1], kept), lod)
        found = np.where(chosen_rows == as_column(np.arange(len(chosen_rows)), kept), repeat(upstream, lod), 0)
    elif operation == "prod":
        values = kept.astype(working, copy=False)
        found = map_blocks(_products_of_others, values, lod) * repeat(upstream, lod)
    elif operation == "logsumexp":
        values = kept.astype(working, copy=False)
        is_all_masked = repeat(reduce(values, lod, "max") == -np.inf, lod)
        found = np.where(is_all_masked, 0, softmax(values, lod, "softmax") * repeat(upstream, lod))
    else:
        weights = kept.astype(working, copy=False)
        found = weights * (upstream - repeat(reduce(weights * upstream, lod, "sum"), lod))
    return found.astype(d_result.dtype, copy=False)


def _products_of_others(block: Array) -> Array:
    """For each row of (sequences, length, ...), the product of the others. With no division, zeros do no harm."""
    before, after = np.ones_like(block), np.ones_like(block)
    before[:, 1:] = block[:, :-1].cumprod(1)
    after[:, :-1] = block[:, :0:-1].cumprod(1)[:, ::-1]
    return before * after
