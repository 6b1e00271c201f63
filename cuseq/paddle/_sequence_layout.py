"""The `sequence_*` layers that only rearrange rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cuseq._device import Array, device_of
from cuseq._interop import as_array, as_stored
from cuseq._interop.foreign import on_host
from cuseq._layout.integers import Integers, checked_lengths, first, offsets_of, ranges, whole_number
from cuseq._layout.lod import LoD, check_same_offsets
from cuseq._ops import rows, segment
from cuseq._ragged import Ragged, ragged_like, require_ragged, sequences_in
from cuseq._ragged.advice import missing_features
from cuseq._ragged.conversions.padding import fill_in_dtype
from cuseq._ragged.elementwise import on_device_of
from cuseq._ragged.joining import concatenate


def create_lod_tensor(data: Any, recursive_seq_lens: Sequence[Any]) -> Ragged:
    """Make a `Ragged` from values and their lengths, as fluid's `create_lod_tensor` makes a `LoDTensor`.

    Args:
        data: A flat array, a `Ragged` whose values are to get new offsets, or a list of sequences. As in Paddle, the
            values of a list get an extra last axis of size 1.
        recursive_seq_lens: A list of lengths for each level, outermost first.

    Examples:
        >>> ids = cuseq.paddle.create_lod_tensor([[1, 2, 3], [4, 5]], [[3, 2]])
        >>> ids.values.shape, ids.offsets.tolist()
        ((5, 1), [0, 3, 5])
    """
    lod = LoD.from_lengths(*recursive_seq_lens)
    if not isinstance(data, list):
        return Ragged(data.values if isinstance(data, Ragged) else data, lod)
    listed = Ragged.from_list(data)
    if len(listed.lod.levels) > len(lod.levels):  # the deeper lists are features
        listed = Ragged.from_list(data, levels=len(lod.levels))
    check_same_offsets("data", LoD(listed.offsets), "recursive_seq_lens", LoD(lod.offsets))
    return Ragged(listed.values[..., None], lod)


def sequence_reverse(x: Ragged, name: str | None = None) -> Ragged:
    """Reverse the order of the rows in each sequence.

    Args:
        x: The sequences.
        name: Ignored.

    Examples:
        >>> cuseq.paddle.sequence_reverse(cuseq.Ragged.from_list([[1, 2, 3], [4, 5]])).tolist()
        [[3, 2, 1], [5, 4]]
    """
    return require_ragged("x", x)[(*[slice(None)] * len(x.lod.levels), slice(None, None, -1))]


def sequence_concat(input: Sequence[Ragged], name: str | None = None) -> Ragged:
    """Join batches sequence by sequence: sequence `i` of the result is sequence `i` of every input, concatenated.

    Args:
        input: A list of one or more `Ragged`s that have the same number of sequences.
        name: Ignored.

    Examples:
        >>> x, y = cuseq.Ragged.from_list([[1, 2], [3]]), cuseq.Ragged.from_list([[7], [8, 9]])
        >>> cuseq.paddle.sequence_concat([x, y]).tolist()
        [[1, 2, 7], [3, 8, 9]]
    """
    if not isinstance(input, list | tuple) or not input:
        raise TypeError("input must be a list of one Ragged or more")
    parts = [require_ragged(f"input[{n}]", part) for n, part in enumerate(input)]
    return ragged_like(parts[0], concatenate(map(sequences_in, parts), len(parts[0].lod.levels)))


def sequence_expand(x: Any, y: Ragged, ref_level: int = -1, name: str | None = None) -> Any:
    """Repeat each sequence of `x` as many times as the matching sequence of `y` has entries.

    Args:
        x: A `Ragged` with one level, whose sequences are repeated, or a plain array, whose rows are repeated.
        y: A `Ragged` whose lengths are the numbers of repeats. Its values are not read.
        ref_level: The level of `y` to take the lengths from, where 0 is the outermost and -1 is the innermost.
        name: Ignored.

    Returns:
        A `Ragged` if `x` is one, and otherwise a plain array.

    Examples:
        >>> x, y = cuseq.Ragged.from_list([[1, 2], [3]]), cuseq.Ragged.from_lengths(np.zeros(5), [2, 3])
        >>> cuseq.paddle.sequence_expand(x, y).tolist()
        [[1, 2], [1, 2], [3], [3], [3]]
    """
    levels = require_ragged("y", y).lod.levels
    if not -1 <= ref_level < len(levels):
        raise ValueError(f"ref_level must be from -1 to {len(levels) - 1}, the last level of y, but is {ref_level}")
    counts = LoD(levels[ref_level])
    if not isinstance(x, Ragged):
        return _repeated(as_stored("x", x), counts)
    if len(x.lod.levels) > 1:
        raise ValueError(f"x must have one level, not {len(x.lod.levels)}")
    return x[_repeated(np.arange(len(x)), counts)]


def sequence_expand_as(x: Any, y: Ragged, name: str | None = None) -> Ragged:
    """Repeat row `i` of `x` once for every row of sequence `i` of `y`.

    Args:
        x: An array, or a `Ragged` whose values are used, with one row for each sequence of `y`.
        y: A `Ragged` whose offsets the result takes. Its values are not read.
        name: Ignored.

    Examples:
        >>> y = cuseq.Ragged.from_lengths(np.zeros(5), [2, 3])
        >>> cuseq.paddle.sequence_expand_as(np.array([7, 8]), y).tolist()
        [[7, 7], [8, 8, 8]]
    """
    values = as_stored("x", x.values if isinstance(x, Ragged) else x)
    return require_ragged("y", y).with_values(_repeated(values, y.lod))


def sequence_slice(input: Ragged, offset: Any, length: Any, name: str | None = None) -> Ragged:
    """Take a different range of rows from each sequence.

    `offset` and `length` each cost one synchronisation if they are on a GPU.

    Args:
        input: The sequences.
        offset: For each sequence, the position of the first row to take. Its shape is (sequences, 1) or (sequences,).
        length: For each sequence, the number of rows to take. Its shape is (sequences, 1) or (sequences,).
        name: Ignored.

    Raises:
        ValueError: If a range reaches beyond the end of its sequence.

    Examples:
        >>> x = cuseq.Ragged.from_list([[1, 2, 3], [4, 5]])
        >>> cuseq.paddle.sequence_slice(x, offset=[1, 0], length=[2, 1]).tolist()
        [[2, 3], [4]]
    """
    count = len(require_ragged("input", input).lengths)
    starts, lengths = per_sequence("offset", offset, count), per_sequence("length", length, count)
    beyond = lengths > input.lengths - starts
    if beyond.any():
        at = first(beyond)
        raise ValueError(
            f"offset {starts[at]} and length {lengths[at]} reach beyond sequence {at}, of length {input.lengths[at]}"
        )
    return _with_lengths(input, rows.gather(input.values, ranges(input.offsets[:-1] + starts, lengths)), lengths)


def sequence_pad(x: Ragged, pad_value: Any, maxlen: Any = None, name: str | None = None) -> tuple[Array, Array]:
    """Pad the sequences to a common length.

    Args:
        x: The sequences.
        pad_value: What to pad with: a single value, or a whole row.
        maxlen: The padded length, as an integer or an array that holds one. None or -1 means the longest length.
        name: Ignored.

    Returns:
        The padded array, of shape (sequences, maxlen, ...), and the int64 lengths.

    Raises:
        ValueError: If a sequence is longer than `maxlen`.

    Examples:
        >>> padded, lengths = cuseq.paddle.sequence_pad(cuseq.Ragged.from_list([[1, 2, 3], [4]]), 0)
        >>> padded.tolist(), lengths.tolist()
        ([[1, 2, 3], [4, 0, 0]], [3, 1])
    """
    values = require_ragged("x", x).values
    width = _width_of(maxlen)
    fill = as_array("pad_value", pad_value)
    with device_of(values) as device:
        lengths = device.upload(x.lengths.copy())
        if fill.size == 1 and isinstance(fill, np.ndarray):
            return x.to_padded(fill.reshape(()), width=width), lengths
        if fill.size != 1 and fill.shape != values.shape[1:]:
            raise ValueError(f"pad_value must be one value or a row of shape {values.shape[1:]}, not {fill.shape}")
        fill = fill_in_dtype("pad_value", fill, x.dtype).reshape(() if fill.size == 1 else fill.shape)
        fill = device.upload(fill) if isinstance(fill, np.ndarray) else on_device_of("pad_value", fill, "x", values)
        padded = x.to_padded(width=width)
        is_real = (device.xp.arange(padded.shape[1]) < lengths[:, None])[(..., *[None] * (values.ndim - 1))]
        return device.xp.where(is_real, padded, fill).astype(padded.dtype, copy=False), lengths  # CuPy widens bfloat16


def sequence_unpad(x: Array, length: Any, name: str | None = None) -> Ragged:
    """Remove the padding from a padded array. This is the inverse of `sequence_pad`.

    Args:
        x: An array of shape (sequences, steps, ...). As in Paddle, a 2-D array gives rows of shape (1,).
        length: The lengths, of shape (sequences, 1) or (sequences,). Lengths on a GPU cost one synchronisation.
        name: Ignored.

    Examples:
        >>> cuseq.paddle.sequence_unpad(np.array([[1, 2, 3], [4, 0, 0]]), [3, 1]).tolist()
        [[[1], [2], [3]], [[4]]]
    """
    unpadded = Ragged.from_padded(x, per_sequence("length", length))
    return unpadded[..., None] if unpadded.ndim == 2 else unpadded


def sequence_mask(x: Any, maxlen: Any = None, dtype: Any = "int64", name: str | None = None) -> Array:
    """Turn lengths into a mask, with `out[..., j] = j < x[...]`.

    Args:
        x: An integer array of lengths, of any shape.
        maxlen: The size of the mask's last axis, as an integer or an array that holds one. None or -1 means the
            largest value in `x`, which costs one synchronisation to find if `x` is on a GPU.
        dtype: The dtype of the mask.
        name: Ignored.

    Examples:
        >>> cuseq.paddle.sequence_mask(np.array([3, 1]), maxlen=4).tolist()
        [[1, 1, 1, 0], [1, 0, 0, 0]]
    """
    lengths = as_array("x", x)
    width = _width_of(maxlen)
    if lengths.dtype.kind not in "iu" and lengths.size:
        raise TypeError(f"x must hold integers, not {lengths.dtype}")
    if width is None:
        width = int(on_host("x", lengths).max(initial=0))
    with device_of(lengths) as device:
        return (device.xp.arange(width) < lengths[..., None]).astype(dtype)


def sequence_reshape(input: Ragged, new_dim: int) -> Ragged:
    """Regroup the values of each sequence into rows of `new_dim` features.

    Args:
        input: A `Ragged` with values of shape (rows, features).
        new_dim: The number of features in each row of the result.

    Raises:
        ValueError: If a sequence's length times its features is not a multiple of `new_dim`.

    Examples:
        >>> x = cuseq.Ragged.from_lengths(np.arange(12).reshape(6, 2), [2, 4])
        >>> cuseq.paddle.sequence_reshape(x, 4).tolist()
        [[[0, 1, 2, 3]], [[4, 5, 6, 7], [8, 9, 10, 11]]]
    """
    values = require_ragged("input", input).values
    new_dim = whole_number("new_dim", new_dim, least=1)
    if values.ndim != 2:
        hint = missing_features(values, input.lod)
        raise ValueError(f"the values of input must have shape (rows, features), not {values.shape}{hint}")
    lengths, left_over = np.divmod(input.lengths * values.shape[1], new_dim)
    if left_over.any():
        at = first(left_over != 0)
        count = input.lengths[at] * values.shape[1]
        raise ValueError(f"sequence {at} holds {count} numbers, which new_dim={new_dim} does not divide")
    with device_of(values):
        return _with_lengths(input, values.reshape(values.size // new_dim, new_dim), lengths)


def _repeated(array: Array, counts: LoD) -> Array:
    if array.shape[:1] != counts.lengths.shape:
        raise ValueError(f"x has {len(array) if array.ndim else 0} entries, but y has {len(counts.lengths)} sequences")
    return segment.repeat(array, counts)


def _with_lengths(x: Ragged, values: Array, lengths: Integers) -> Ragged:
    return Ragged(values, LoD(*x.lod.levels[:-1], offsets_of(lengths)))


def per_sequence(name: str, value: Any, count: int | None = None) -> Integers:
    """A length or position for each sequence, on the host, from an array of shape (sequences, 1) or (sequences,)."""
    array = on_host(name, value)
    numbers = checked_lengths(name, array[:, 0] if array.shape[1:] == (1,) else array)
    if count not in (None, len(numbers)):
        raise ValueError(f"{name} has {len(numbers)} entries, but input has {count} sequences")
    return numbers


def _width_of(maxlen: Any) -> int | None:
    """The padded width that `maxlen` asks for. None means the longest length, which Paddle also writes as -1."""
    if maxlen is None:
        return None
    array = on_host("maxlen", maxlen)
    if array.size != 1:
        raise ValueError(f"maxlen must be one integer, but has shape {array.shape}")
    width = whole_number("maxlen", array.item(), least=-1)
    return None if width == -1 else width
