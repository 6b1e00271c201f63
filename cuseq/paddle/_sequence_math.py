"""The `sequence_*` layers that compute on rows: pooling, softmax, windows and scatter-add."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from cuseq._api.segment import softmax
from cuseq._device import Array, Device, common_device, device_of
from cuseq._interop import as_array, times
from cuseq._interop.foreign import on_host
from cuseq._layout.integers import integers, ranges, whole_number
from cuseq._layout.lod import LoD, check_same_offsets
from cuseq._ops import rows, segment
from cuseq._ops.segment import as_column, types_of
from cuseq._ragged import Ragged, ragged_like, require_ragged
from cuseq._ragged.advice import missing_features
from cuseq._ragged.sequences import one_level_less
from cuseq._ragged.time_arithmetic import call_on_times

Function = TypeVar("Function", bound=Callable[..., Any])

_POOL_TYPES = ("sum", "average", "sqrt", "max", "first", "last")


def _third_may_be_is_test(pool: Function) -> Function:
    """Drop a third positional argument that is a bool, since fluid has `is_test` there, before `pad_value`.

    If the input holds booleans, that argument is kept as the `pad_value`.
    """

    @functools.wraps(pool)
    def call(*arguments: Any, **options: Any) -> Any:
        third_is_bool = len(arguments) > 2 and isinstance(arguments[2], bool | np.bool_)
        if third_is_bool and getattr(arguments[0], "dtype", None) != np.dtype(bool):
            arguments = arguments[:2] + arguments[3:]
        return pool(*arguments, **options)

    return cast(Function, call)


@_third_may_be_is_test
def sequence_pool(input: Ragged, pool_type: str, pad_value: float = 0.0, *, is_test: bool = False) -> Any:
    """Reduce each sequence to one row, keeping the dtype of the input.

    Fluid's order of arguments, `(input, pool_type, is_test, pad_value)`, works too. A bool in the third position is
    taken to be `is_test`, unless the input itself holds booleans.

    Args:
        input: The sequences.
        pool_type: `"sum"`, `"average"`, `"sqrt"`, `"max"`, `"first"` or `"last"`. `"sqrt"` divides the sum by the
            square root of the length. Results for integers are rounded towards zero.
        pad_value: The result for an empty sequence.
        is_test: Ignored.

    Returns:
        An array with one row for each sequence. If `input` has several levels, it is a `Ragged` with the outer ones.

    Raises:
        ValueError: If the `"sum"` or `"sqrt"` of integers of fewer than 64 bits does not fit in their dtype. On a GPU,
            that check synchronises.

    Examples:
        >>> x = cuseq.Ragged.from_list([[1, 2, 3], [], [4, 5]])
        >>> cuseq.paddle.sequence_pool(x, "max", pad_value=-1).tolist()
        [3, -1, 5]
    """
    values = require_ragged("input", input).values
    lod = input.lod
    kind = str(pool_type).lower()
    if kind not in _POOL_TYPES:
        raise ValueError(f"pool_type must be one of {', '.join(_POOL_TYPES)}, not {pool_type!r}")
    filled = lod.lengths > 0
    if kind in ("first", "last"):
        pooled = rows.gather(values, (lod.offsets[:-1] if kind == "first" else lod.offsets[1:] - 1)[filled])
    else:
        lod = lod if filled.all() else LoD.from_lengths(lod.lengths[filled])
        pooled = _pooled(values, lod, kind)
    with device_of(values):
        if values.dtype.kind in "iu" and kind in ("sum", "sqrt") and pooled.dtype != values.dtype:
            _check_fits(f"a sequence's {kind}", pooled, values.dtype)
        pooled = pooled.astype(values.dtype, copy=False)
    if not filled.all():
        pooled = Ragged.from_lengths(pooled, filled.astype(np.int64)).to_padded(pad_value, width=1)[:, 0]
    return ragged_like(input, one_level_less(input.lod, pooled))


def sequence_first_step(input: Ragged) -> Any:
    """Take the first row of each sequence. This is `sequence_pool(input, "first")`.

    Args:
        input: The sequences. An empty one gives a row of zeros.

    Examples:
        >>> cuseq.paddle.sequence_first_step(cuseq.Ragged.from_list([[1, 2, 3], [], [4, 5]])).tolist()
        [1, 0, 4]
    """
    return sequence_pool(input, "first")


def sequence_last_step(input: Ragged) -> Any:
    """Take the last row of each sequence. This is `sequence_pool(input, "last")`.

    Args:
        input: The sequences. An empty one gives a row of zeros.

    Examples:
        >>> cuseq.paddle.sequence_last_step(cuseq.Ragged.from_list([[1, 2, 3], [], [4, 5]])).tolist()
        [3, 0, 5]
    """
    return sequence_pool(input, "last")


def sequence_softmax(input: Ragged, use_cudnn: bool = False, name: str | None = None) -> Ragged:
    """Compute the softmax along each sequence, separately for each feature.

    Args:
        input: The sequences.
        use_cudnn: Ignored.
        name: Ignored.

    Examples:
        >>> weights = cuseq.paddle.sequence_softmax(cuseq.Ragged.from_list([[0.0, 1.0], [5.0]]))
        >>> weights.values.round(2).tolist()
        [0.27, 0.73, 1.0]
    """
    return softmax(input, len(require_ragged("input", input).lod.levels))


def sequence_enumerate(input: Ragged, win_size: int, pad_value: int = 0, name: str | None = None) -> Ragged:
    """List, for each id, the window of `win_size` ids that starts with it.

    Args:
        input: A `Ragged` of ids, with values of shape (rows, 1) or (rows,).
        win_size: The number of ids in each window.
        pad_value: What a window holds beyond the end of its sequence.
        name: Ignored.

    Returns:
        A `Ragged` with the offsets of `input` and values of shape (rows, win_size).

    Examples:
        >>> cuseq.paddle.sequence_enumerate(cuseq.Ragged.from_list([[1, 2, 3], [4, 5]]), 2).tolist()
        [[[1, 2], [2, 3], [3, 0]], [[4, 5], [5, 0]]]
    """
    ids = _column("input", input)
    return input.with_values(_windows(ids, input.lod, 0, whole_number("win_size", win_size, least=1), pad_value))


def sequence_conv(
    input: Ragged,
    filter: Array,
    filter_size: int | None = None,
    *,
    bias: Array = None,
    padding_start: int | None = None,
    name: str | None = None,
) -> Ragged:
    """Apply a 1-D convolution along each sequence, with zero padding beyond its ends.

    Args:
        input: A `Ragged` with values of shape (rows, features).
        filter: The weights, of shape (filter_size * features, filters).
        filter_size: The number of rows in a window. By default it follows from the shape of `filter`.
        bias: One value for each filter, which is added to the result.
        padding_start: Where a window starts: the window for position `t` starts at position `t + padding_start`. The
            default is `-(filter_size // 2)`, which centres it.
        name: Ignored.

    Returns:
        A `Ragged` with the offsets of `input` and values of shape (rows, filters).

    Examples:
        >>> x = cuseq.paddle.create_lod_tensor([[1.0, 2.0, 3.0], [4.0, 5.0]], [[3, 2]])
        >>> cuseq.paddle.sequence_conv(x, np.ones((3, 1))).tolist()  # sums of three adjacent rows
        [[[3.0], [6.0], [5.0]], [[9.0], [9.0]]]
    """
    values = require_ragged("input", input).values
    filter = as_array("filter", filter)
    bias = None if bias is None else as_array("bias", bias)
    device = common_device(input=values, filter=filter, bias=bias)
    if values.ndim != 2 or filter.ndim != 2:
        shapes = f"{values.shape} and {filter.shape}"
        hint = missing_features(values, input.lod)
        raise ValueError(f"the values of input and filter must be matrices, not {shapes}{hint}")
    features = values.shape[1]
    size = len(filter) // max(features, 1) if filter_size is None else whole_number("filter_size", filter_size, 1)
    if not size or size * features != len(filter):
        raise ValueError(f"filter has {len(filter)} rows, but needs filter_size times the input's {features} features")
    start = -(size // 2) if padding_start is None else operator.index(padding_start)
    with device:
        context = _windows(values, input.lod, start, size, 0).reshape(len(values), len(filter))
        out = input.with_values(context) @ filter
        return out if bias is None else out + bias.reshape(-1)


def sequence_scatter(input: Array, index: Ragged, updates: Ragged, name: str | None = None) -> Array:
    """Add sequence `i` of `updates` to row `i` of a copy of `input`, at the columns in sequence `i` of `index`.

    If a column is repeated, its updates are summed in a fixed order, so the result is reproducible.

    Args:
        input: An array of shape (sequences, columns). It is not modified.
        index: A `Ragged` of column indices, with values of shape (rows, 1) or (rows,). Indices on a GPU cost one
            synchronisation.
        updates: A `Ragged` of the amounts to add, with the same offsets as `index`.
        name: Ignored.

    Raises:
        IndexError: If an index is not a column of `input`.
        ValueError: If `input` holds integers of fewer than 64 bits, and a total does not fit in them. On a GPU, that
            check synchronises.

    Examples:
        >>> index, updates = cuseq.Ragged.from_list([[0, 2, 2], [1]]), cuseq.Ragged.from_list([[1, 2, 3], [4]])
        >>> cuseq.paddle.sequence_scatter(np.zeros((2, 3), int), index, updates).tolist()
        [[1, 0, 5], [0, 4, 0]]
    """
    input = as_array("input", input)
    amounts = _column("updates", updates)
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
        return rows.scatter(_added(device, rows.gather(out, touched), sums), touched, out).reshape(input.shape)


def _pooled(values: Array, lod: LoD, kind: str) -> Array:
    """The sum, average, sqrt or max of sequences that are not empty."""
    if kind in ("sum", "max"):
        return segment.reduce(values, lod, kind)
    lengths = as_column(lod.lengths, values)
    with device_of(values) as device:
        if values.dtype.kind in "iu" and kind == "average":
            return _integer_average(device, values, lod, lengths)
        if values.dtype.kind in "iu":
            return segment.reduce(values.astype(np.float64), lod, "sum") / device.upload(np.sqrt(lengths))
        means = segment.reduce(values, lod, "mean")
        working = types_of("mean", values.dtype).working
        return means if kind == "average" else means * device.upload(np.sqrt(lengths).astype(working))


def _check_fits(what: str, totals: Array, dtype: np.dtype[Any]) -> None:
    limits = np.iinfo(dtype)
    for extreme in map(int, (totals.min(), totals.max()) if totals.size else ()):
        if not limits.min <= extreme <= limits.max:
            raise ValueError(f"{what} is {extreme}, which {dtype} cannot hold; widen input with astype")


def _integer_average(device: Device, values: Array, lod: LoD, lengths: Array) -> Array:
    """Rounded towards zero. Each value is divided first, since float64 would round it and a sum could overflow."""
    counts = device.upload(lengths.astype(types_of("sum", values.dtype).result))
    divisors = segment.repeat(counts, lod)
    quotients, remainders = (segment.reduce(part, lod, "sum") for part in (values // divisors, values % divisors))
    floor = quotients + remainders // counts
    return floor + ((floor < 0) & (remainders % counts > 0))


def _added(device: Device, cells: Array, sums: Array) -> Array:
    """`cells + sums` in the dtype of `cells`. Integers are added exactly; NumPy would add int64 to uint64 as floats."""
    if times.holds_times(cells):
        return times.cast(call_on_times(np.add, (cells, sums), ()), cells.dtype)
    if cells.dtype.kind not in "iu":
        return (cells + sums).astype(cells.dtype)
    if cells.itemsize < 8:
        totals = _added(device, cells.astype(np.int64), sums)
        _check_fits("a cell's total", totals, cells.dtype)
        return totals.astype(cells.dtype)
    if sums.dtype.kind in "iu":
        return cells + sums.astype(cells.dtype)
    wholes = device.xp.floor(sums)
    floor = cells + wholes.astype(np.int64).astype(cells.dtype)
    return floor + ((floor < 0) & (sums > wholes))


def _column(name: str, x: Ragged) -> Array:
    """The values as a vector, from Paddle's shape (rows, 1) or from (rows,)."""
    values = require_ragged(name, x).values
    if values.shape[1:] not in ((), (1,)):
        raise ValueError(f"the values of {name} must have shape (rows, 1), not {values.shape}")
    return values[:, 0] if values.ndim == 2 else values


def _windows(values: Array, lod: LoD, start: int, size: int, fill: Any) -> Array:
    """(rows, size, ...): for row `t` of a sequence, its rows from `t + start`, and `fill` where it has none."""
    positions = ranges(0, lod.lengths)[:, None] + np.arange(start, start + size)
    inside = (positions >= 0) & (positions < segment.repeat(lod.lengths, lod)[:, None])
    index = np.where(inside, positions + segment.repeat(lod.offsets[:-1], lod)[:, None], len(values))
    with device_of(values):
        with_fill_row = Ragged(values, [0, len(values)]).to_padded(fill, width=len(values) + 1)[0]
        return rows.gather(with_fill_row, index.ravel()).reshape(len(values), size, *values.shape[1:])
