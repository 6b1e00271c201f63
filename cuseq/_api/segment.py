"""Reductions, softmax and sliding windows along each sequence."""

from typing import Any

from cuseq._api.forms import Form, as_ragged, unwrap_any_rows
from cuseq._device import Array, device_of
from cuseq._interop import as_array, as_rows
from cuseq._layout.integers import whole_number
from cuseq._layout.lod import check_rows, lod_of_lengths
from cuseq._ops import segment
from cuseq._ops.segment import REDUCTIONS, RUNNING
from cuseq._ragged import Ragged, ragged_like, sequences_in
from cuseq._ragged.reductions import reduce
from cuseq._ragged.transforms import transform

_WIDEST = 2**62  # any wider window gives the same answer, and might not fit in 64 bits


def segment_reduce(values: Any, *arguments: Any, operation: str | None = None, lengths: Any = None) -> Any:
    """Reduce each sequence to one row.

    Call it as `segment_reduce(values, operation, *, lengths=None)` or `segment_reduce(values, lengths, operation)`.

    An empty sequence gives the identity of the operation, such as 0 for a sum. Its mean is NaN, and its argmin and
    argmax are -1.

    Args:
        values: A `Ragged` or, with `lengths`, a flat array of shape (rows, ...). It is never taken as padded.
        operation: `"sum"`, `"prod"`, `"mean"`, `"min"`, `"max"`, `"argmin"`, `"argmax"`, `"any"`, `"all"` or
            `"logsumexp"`.
        lengths: The length of each sequence. Lengths that are on a GPU cost one synchronisation. A `LoD` may be given
            instead: its last level is used, and so is any copy of its offsets that is already on the GPU. Leave it out
            if `values` is a `Ragged`.

    Returns:
        An array of shape (sequences, ...). A `Ragged` with several levels gives a `Ragged` with the outer ones.

    Examples:
        >>> cuseq.segment_reduce(cuseq.Ragged.from_list([[1, 2, 3], [], [4, 5]]), "sum").tolist()
        [6, 0, 9]
        >>> cuseq.segment_reduce(np.array([1, 2, 3, 4, 5]), "sum", lengths=[3, 0, 2]).tolist()
        [6, 0, 9]
        >>> cuseq.segment_reduce(np.array([1, 2, 3, 4, 5]), [3, 0, 2], "sum").tolist()
        [6, 0, 9]
    """
    lengths, operation = lengths_and_operation(arguments, lengths, operation)
    if lengths is None or isinstance(values, Ragged):
        x, _ = as_ragged("values", values, lengths)
        return ragged_like(x, reduce(sequences_in(x), operation, len(x.lod.levels), keepdims=False))
    values = as_rows("values", as_array("values", values))
    lod = lod_of_lengths(lengths)
    check_rows("values", len(values), lod)
    return segment.reduce(values, lod, operation)


def softmax(x: Any, axis: int = -1, *, lengths: Any = None) -> Any:
    """Compute the softmax along each sequence, or along a feature axis.

    `-inf` gets weight 0. A sequence that contains NaN or `+inf`, or nothing but `-inf`, gives NaN throughout.

    Args:
        x: The scores: a `Ragged` or, with `lengths`, an array. An array of shape (rows,) or (rows, features) is flat,
            and one of shape (sequences, steps, features) is padded.
        axis: The axis along which the results add up to 1. For an array, flat or padded, and for a `Ragged` with one
            level, `axis=1` runs along each sequence and `axis=2` along the features. The default is the last axis, so
            values of shape (rows, 1) give all ones.
        lengths: The length of each sequence, or a `LoD`. Leave it out if `x` is a `Ragged`.

    Returns:
        The weights, in the form of `x`. Padding is 0.

    Examples:
        >>> scores = cuseq.Ragged.from_list([[0.0, 0.0], [1.0, -np.inf, 1.0], [7.0]])
        >>> cuseq.softmax(scores).tolist()
        [[0.5, 0.5], [0.5, 0.0, 0.5], [1.0]]
        >>> cuseq.softmax(np.array([3.0, 3.0, 7.0]), lengths=[2, 1]).tolist()
        [0.5, 0.5, 1.0]
    """
    x, form = as_ragged("x", x, lengths)
    weights = transform(sequences_in(x), "softmax", axis)
    return x.with_values(weights) if form is None else _in_form(form, weights)


def log_softmax(x: Any, axis: int = -1, *, lengths: Any = None) -> Any:
    """Compute the logarithm of `softmax`. It stays finite where `softmax` underflows to 0.

    The arguments and the special cases are as in `softmax`. Padding is 0 here too.

    Examples:
        >>> scores = cuseq.Ragged.from_list([[0.0, -1000.0], [7.0]])
        >>> cuseq.log_softmax(scores).tolist()
        [[0.0, -1000.0], [0.0]]
        >>> cuseq.log_softmax(scores.values, lengths=[2, 1]).tolist()
        [0.0, -1000.0, 0.0]
    """
    x, form = as_ragged("x", x, lengths)
    log_weights = transform(sequences_in(x), "log_softmax", axis)
    return x.with_values(log_weights) if form is None else _in_form(form, log_weights)


def logsumexp(x: Any, axis: int | tuple[int, ...] | None = None, *, keepdims: bool = False, lengths: Any = None) -> Any:
    """Compute `log(sum(exp(x)))` without overflow. An empty sequence gives `-inf`.

    Args:
        x: A `Ragged` or, with `lengths`, a flat or padded array, as in `softmax`.
        axis: The axis or axes to reduce, as in `Ragged.sum`. For an array, and for a `Ragged` with one level, `axis=1`
            reduces each sequence. The default reduces all values to one number.
        keepdims: Whether to keep the reduced axes, with size 1.
        lengths: The length of each sequence, or a `LoD`. Leave it out if `x` is a `Ragged`.

    Returns:
        The results. If only features are reduced, they are in the form of `x`, and padding is 0.

    Examples:
        >>> x = cuseq.Ragged.from_list([[1000.0, 1000.0], [], [3.0]])
        >>> cuseq.logsumexp(x, axis=1).round(2).tolist()
        [1000.69, -inf, 3.0]
        >>> cuseq.logsumexp(x.values, axis=1, lengths=[2, 0, 1]).round(2).tolist()
        [1000.69, -inf, 3.0]
    """
    x, form = as_ragged("x", x, lengths)
    sums = ragged_like(x, reduce(sequences_in(x), "logsumexp", axis, keepdims))
    return _in_form(form, sums.values) if form is not None and isinstance(sums, Ragged) else sums


def rolling(x: Any, window: int, operation: str, *, lengths: Any = None) -> Any:
    """Reduce a sliding window along each sequence: each row and the `window - 1` rows before it.

    Windows are shorter at the start of a sequence. A NaN or an infinity affects only the windows that contain it.
    The running time does not grow with `window`.

    Args:
        x: A `Ragged` or, with `lengths`, an array. An array of shape (rows,) or (rows, features) is flat, and one of
            shape (sequences, steps, features) is padded.
        window: The number of rows in a full window.
        operation: `"sum"`, `"mean"`, `"min"` or `"max"`.
        lengths: The length of each sequence, or a `LoD`. Leave it out if `x` is a `Ragged`.

    Returns:
        The results, in the form of `x`, with the dtype that the `Ragged` method of the same name gives. Padding is 0.

    Examples:
        >>> prices = cuseq.Ragged.from_list([[4.0, 6.0, 5.0, 9.0], [2.0, 1.0]])
        >>> cuseq.rolling(prices, 2, "mean").tolist()
        [[4.0, 5.0, 5.5, 7.0], [2.0, 1.5]]
        >>> cuseq.rolling(prices.values, 2, "max", lengths=[4, 2]).tolist()
        [4.0, 6.0, 6.0, 9.0, 2.0, 2.0]
    """
    window = whole_number("window", window, least=1)
    if not isinstance(operation, str) or operation not in RUNNING:
        raise ValueError(f"operation must be one of {', '.join(RUNNING)}, not {operation!r}")
    array, form = unwrap_any_rows("x", x, lengths)
    with device_of(array) as device:
        values = form.flat(device, array)
        return form.wrap(device, segment.rolling.run(device, values, form.lod, operation, min(window, _WIDEST)))


def lengths_and_operation(arguments: tuple[Any, ...], lengths: Any, operation: Any) -> tuple[Any, str]:
    """What follows the values in a call of `segment_reduce`. The operation is the last positional argument."""
    if arguments and operation is None:
        operation = arguments[-1]
        arguments = arguments[:-1]
    if arguments:
        if len(arguments) > 1 or lengths is not None:
            raise TypeError("segment_reduce takes the lengths and the operation once each")
        lengths = arguments[0]
    if isinstance(lengths, str):
        raise TypeError("after the operation, segment_reduce takes the lengths only by name, as lengths=")
    if not isinstance(operation, str) or operation not in REDUCTIONS:
        raise ValueError(f"operation must be one of {', '.join(REDUCTIONS)}, not {operation!r}")
    return lengths, operation


def _in_form(form: Form, values: Array) -> Array:
    with device_of(values) as device:
        return form.wrap(device, values)
