"""The `sequence_*` layers that pool, weigh or combine rows."""

import operator
from typing import Any

import numpy as np

from cuseq._api.segment import softmax
from cuseq._device import Array, as_array, common_device, device_of
from cuseq._layout.integers import integers, on_host, ranges, whole_number
from cuseq._layout.lod import LoD, check_same_offsets
from cuseq._ops import rows, segment
from cuseq._ops.segment.dtypes import types_of
from cuseq._ragged import Ragged, require_ragged
from cuseq._ragged.axes import one_level_less

_POOL_TYPES = ("sum", "average", "sqrt", "max", "first", "last")


def sequence_pool(input: Ragged, pool_type: str, pad_value: float = 0.0) -> Any:
    """One row for each sequence, in the input's dtype, and `pad_value` for an empty one. Outer levels stay.

    `pool_type` is "sum", "average", "sqrt" (the sum over the root of the length), "max", "first" or "last".
    """
    values, lod, kind = require_ragged("input", input).values, input.lod, str(pool_type).lower()
    if kind not in _POOL_TYPES:
        raise ValueError(f"pool_type must be one of {', '.join(_POOL_TYPES)}, not {pool_type!r}")
    filled = lod.lengths > 0
    if kind in ("first", "last"):
        pooled = rows.gather(values, (lod.offsets[:-1] if kind == "first" else lod.offsets[1:] - 1)[filled])
    else:
        lod = lod if filled.all() else LoD.from_lengths(lod.lengths[filled])
        pooled = segment.reduce(values, lod, "mean" if kind in ("average", "sqrt") else kind)
    with device_of(values) as device:
        if kind == "sqrt":
            roots = np.sqrt(lod.lengths).astype(types_of("mean", values.dtype).working)
            pooled = pooled * device.upload(roots.reshape(-1, *[1] * (values.ndim - 1)))
        pooled = pooled.astype(values.dtype, copy=False)
    if not filled.all():
        pooled = Ragged.from_lengths(pooled, filled.astype(np.int64)).to_padded(pad_value, width=1)[:, 0]
    return one_level_less(input, pooled)


def sequence_first_step(input: Ragged) -> Any:
    """The first row of each sequence, and zeros for an empty one."""
    return sequence_pool(input, "first")


def sequence_last_step(input: Ragged) -> Any:
    """The last row of each sequence, and zeros for an empty one."""
    return sequence_pool(input, "last")


def sequence_softmax(input: Ragged) -> Ragged:
    """The softmax along each sequence."""
    return softmax(input, len(require_ragged("input", input).lod.levels))


def sequence_enumerate(input: Ragged, win_size: int, pad_value: int = 0) -> Ragged:
    """For each id, the (win_size,) ids that start at it, with `pad_value` past the end of its sequence."""
    ids = _column("input", input)
    return input.with_values(_windows(ids, input.lod, 0, whole_number("win_size", win_size, least=1), pad_value))


def sequence_conv(
    input: Ragged,
    filter: Array,
    filter_size: int | None = None,
    *,
    bias: Array = None,
    padding_start: int | None = None,
) -> Ragged:
    """A convolution along each sequence, with zeros beyond its ends.

    `filter` is (filter_size * features, filters), which gives `filter_size` if that is left out. Row `t` sees the
    rows from `t + padding_start`; by default that is `t - filter_size // 2`.
    """
    values, filter = require_ragged("input", input).values, as_array("filter", filter)
    bias = None if bias is None else as_array("bias", bias)
    device = common_device(input=values, filter=filter, bias=bias)
    if values.ndim != 2 or filter.ndim != 2:
        raise ValueError(f"the values of input and filter must be matrices, not {values.shape} and {filter.shape}")
    features = values.shape[1]
    size = len(filter) // max(features, 1) if filter_size is None else whole_number("filter_size", filter_size, 1)
    if not size or size * features != len(filter):
        raise ValueError(f"filter has {len(filter)} rows, but needs filter_size times the input's {features} features")
    start = -(size // 2) if padding_start is None else operator.index(padding_start)
    with device:
        context = _windows(values, input.lod, start, size, 0).reshape(len(values), len(filter))
        out = input.with_values(context) @ filter
        return out if bias is None else out + bias.reshape(-1)


def sequence_scatter(input: Array, index: Ragged, updates: Ragged) -> Array:
    """A copy of the (sequences, columns) `input`, with sequence `i` of `updates` added to row `i` at `index`.

    Repeated columns add up, in the same order every time. `index` on a GPU costs one wait.
    """
    input, amounts = as_array("input", input), _column("updates", updates)
    columns = integers("index", on_host("index", _column("index", index)))
    check_same_offsets("index", index.lod, "updates", updates.lod)
    device = common_device(input=input, updates=amounts)
    if input.ndim != 2 or len(input) != len(index.lengths):
        raise ValueError(f"input must have shape ({len(index.lengths)} sequences, columns), not {input.shape}")
    rows.check_index(columns, input.shape[1], "index")
    cells = segment.repeat(np.arange(len(input)) * input.shape[1], index.lod) + columns
    touched, counts = np.unique(cells, return_counts=True)
    sums = segment.reduce(rows.gather(amounts, cells.argsort(kind="stable")), LoD.from_lengths(counts), "sum")
    with device:
        out = input.copy().reshape(-1)
        return rows.scatter((rows.gather(out, touched) + sums).astype(input.dtype), touched, out).reshape(input.shape)


def _column(name: str, x: Ragged) -> Array:
    """The values of Paddle's (rows, 1), or plainly (rows,)."""
    values = require_ragged(name, x).values
    if values.shape[1:] not in ((), (1,)):
        raise ValueError(f"the values of {name} must have shape (rows, 1), not {values.shape}")
    return values[:, 0] if values.ndim == 2 else values


def _windows(values: Array, lod: LoD, start: int, size: int, fill: Any) -> Array:
    """(rows, size, ...): for row `t` of a sequence, its rows from `t + start`, and `fill` where it has none."""
    places = ranges(0, lod.lengths)[:, None] + np.arange(start, start + size)
    inside = (places >= 0) & (places < segment.repeat(lod.lengths, lod)[:, None])
    index = np.where(inside, places + segment.repeat(lod.offsets[:-1], lod)[:, None], len(values))
    with device_of(values):
        then_fill = Ragged(values, [0, len(values)]).to_padded(fill, width=len(values) + 1)[0]
        return rows.gather(then_fill, index.ravel()).reshape(len(values), size, *values.shape[1:])
