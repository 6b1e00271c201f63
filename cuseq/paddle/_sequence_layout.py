"""The `sequence_*` layers that only rearrange rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cuseq._device import Array, as_array, device_of
from cuseq._layout.integers import Integers, checked_lengths, first, offsets_of, on_host, ranges, whole_number
from cuseq._layout.lod import LoD, check_same_offsets
from cuseq._ops import rows, segment
from cuseq._ragged import Ragged, require_ragged
from cuseq._ragged.broadcasting import on_device_of
from cuseq._ragged.joining import concatenate


def create_lod_tensor(data: Any, recursive_seq_lens: Sequence[Any]) -> Ragged:
    """A `Ragged` with these lengths for each level, outermost first.

    `data` is a flat array, a `Ragged`, or a list of sequences, whose values get a last axis of 1 as in Paddle.
    """
    lod = LoD.from_lengths(*recursive_seq_lens)
    if not isinstance(data, list):
        return Ragged(data.values if isinstance(data, Ragged) else data, lod)
    listed = Ragged.from_list(data)
    check_same_offsets("data", LoD(listed.offsets), "recursive_seq_lens", LoD(lod.offsets))
    return Ragged(listed.values[..., None], lod)


def sequence_reverse(x: Ragged) -> Ragged:
    """Each sequence back to front."""
    return require_ragged("x", x)[(*[slice(None)] * len(x.lod.levels), slice(None, None, -1))]


def sequence_concat(input: Sequence[Ragged]) -> Ragged:
    """Sequence `i` of every input, end to end."""
    if not isinstance(input, list | tuple) or not input:
        raise TypeError("input must be a list of one Ragged or more")
    parts = [require_ragged(f"input[{n}]", part) for n, part in enumerate(input)]
    return concatenate(parts, len(parts[0].lod.levels))


def sequence_expand(x: Any, y: Ragged, ref_level: int = -1) -> Any:
    """Each sequence of `x`, or each row of a plain array, as many times as level `ref_level` of `y` has entries."""
    levels = require_ragged("y", y).lod.levels
    if not -1 <= ref_level < len(levels):
        raise ValueError(f"ref_level must be -1 or below {len(levels)}, the levels of y, but is {ref_level}")
    counts = LoD(levels[ref_level])
    if not isinstance(x, Ragged):
        return _repeated(as_array("x", x), counts)
    if len(x.lod.levels) > 1:
        raise ValueError(f"x must have one level, not {len(x.lod.levels)}")
    return x[_repeated(np.arange(len(x)), counts)]


def sequence_expand_as(x: Any, y: Ragged) -> Ragged:
    """Row `i` of `x` for every row of sequence `i` of `y`."""
    values = as_array("x", x.values if isinstance(x, Ragged) else x)
    return require_ragged("y", y).with_values(_repeated(values, y.lod))


def sequence_slice(input: Ragged, offset: Any, length: Any) -> Ragged:
    """`length[i]` rows of sequence `i`, from its row `offset[i]`. Each of the two costs one wait if on a GPU."""
    count = len(require_ragged("input", input).lengths)
    starts, lengths = _one_each("offset", offset, count), _one_each("length", length, count)
    beyond = lengths > input.lengths - starts
    if beyond.any():
        at = first(beyond)
        raise ValueError(
            f"offset {starts[at]} and length {lengths[at]} reach beyond sequence {at}, of length {input.lengths[at]}"
        )
    return _with_lengths(input, rows.gather(input.values, ranges(input.offsets[:-1] + starts, lengths)), lengths)


def sequence_pad(x: Ragged, pad_value: Any, maxlen: int | None = None) -> tuple[Array, Array]:
    """The (sequences, maxlen, ...) array and the int64 lengths. `pad_value` is one value, or one row."""
    values = require_ragged("x", x).values
    fill = as_array("pad_value", pad_value)
    with device_of(values) as device:
        lengths = device.upload(x.lengths.copy())
        if fill.size == 1 and isinstance(fill, np.ndarray):
            return x.to_padded(fill.reshape(()), width=maxlen), lengths
        if fill.size != 1 and fill.shape != values.shape[1:]:
            raise ValueError(f"pad_value has shape {fill.shape}, but must be one value or a row {values.shape[1:]}")
        fill = device.upload(fill) if isinstance(fill, np.ndarray) else on_device_of("pad_value", fill, "x", x)
        padded = x.to_padded(width=maxlen)
        real = (device.xp.arange(padded.shape[1]) < lengths[:, None])[(..., *[None] * (values.ndim - 1))]
        fill = fill.astype(x.dtype).reshape(() if fill.size == 1 else fill.shape)
        return device.xp.where(real, padded, fill).astype(padded.dtype, copy=False), lengths  # CuPy widens bfloat16


def sequence_unpad(x: Array, length: Any) -> Ragged:
    """Undo `sequence_pad`. As in Paddle, a 2-D array gives rows of shape (1,). `length` on a GPU costs one wait."""
    unpadded = Ragged.from_padded(x, _one_each("length", length))
    return unpadded[..., None] if unpadded.ndim == 2 else unpadded


def sequence_mask(x: Any, maxlen: int | None = None, dtype: Any = "int64") -> Array:
    """`out[..., j] = j < x[...]`. Without `maxlen`, which is then the largest length, `x` on a GPU costs one wait."""
    lengths = as_array("x", x)
    if lengths.dtype.kind not in "iu" and lengths.size:
        raise TypeError(f"x must hold integers, not {lengths.dtype}")
    width = int(on_host("x", lengths).max(initial=0)) if maxlen is None else whole_number("maxlen", maxlen)
    with device_of(lengths) as device:
        return (device.xp.arange(width) < lengths[..., None]).astype(dtype)


def sequence_reshape(input: Ragged, new_dim: int) -> Ragged:
    """The same numbers in rows of `new_dim`, which must divide each sequence's count of them."""
    values, new_dim = require_ragged("input", input).values, whole_number("new_dim", new_dim, least=1)
    if values.ndim != 2:
        raise ValueError(f"the values of input must have shape (rows, features), not {values.shape}")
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


def _one_each(name: str, value: Any, count: int | None = None) -> Integers:
    """Paddle's (sequences, 1), or plainly (sequences,)."""
    array = on_host(name, value)
    numbers = checked_lengths(name, array[:, 0] if array.shape[1:] == (1,) else array)
    if count not in (None, len(numbers)):
        raise ValueError(f"{name} has {len(numbers)} entries, but input has {count} sequences")
    return numbers


def _with_lengths(x: Ragged, values: Array, lengths: Integers) -> Ragged:
    return Ragged(values, LoD(*x.lod.levels[:-1], offsets_of(lengths)))
