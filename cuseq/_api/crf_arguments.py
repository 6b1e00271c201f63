"""Checking the arguments of Viterbi and the CRF functions."""

from typing import Any

import numpy as np

from cuseq._api.forms import locate, read
from cuseq._api.scores import float_scores, sequence_weights, summed_as
from cuseq._device import CPU, Array, common_device, device_of
from cuseq._device.dtypes import is_untyped
from cuseq._interop import as_array
from cuseq._layout.integers import first
from cuseq._layout.lod import LoD
from cuseq._ops import rows
from cuseq._ops.crf import MOST_TAGS, Chain
from cuseq._ops.table import Operation


class ChainCall:
    """The checked emissions and chain (transitions, start and end) of a call. Use it inside `with call.device:`."""

    def __init__(self, emissions: Any, transitions: Any, start: Any, end: Any, lengths: Any) -> None:
        transitions = as_array("transitions", transitions)
        shape = transitions.shape
        if len(shape) != 2 or shape[0] != shape[1] or not 1 <= shape[0] <= MOST_TAGS:
            raise ValueError(f"transitions must have shape (tags, tags), with 1 to {MOST_TAGS} tags, not {shape}")
        array, self.form = read("emissions", emissions, lengths, shape[0])
        if array.shape[-1] != shape[0]:
            raise ValueError(f"emissions have {array.shape[-1]} tags, but transitions have shape {shape}")
        self._emissions = array
        self.device = device_of(array)
        self._dtype = summed_as("transitions", transitions) if is_untyped(array) else summed_as("emissions", array)
        self._chain = (
            self._checked("transitions", transitions, shape),
            None if start is None else self._checked("start", as_array("start", start), shape[:1]),
            None if end is None else self._checked("end", as_array("end", end), shape[:1]),
        )
        self._operands: tuple[Array, LoD, Chain] | None = None

    def _checked(self, name: str, scores: Array, shape: tuple[int, ...]) -> Array:
        """Check a part of the chain, and widen the results' dtype to hold it."""
        if scores.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, one score for each tag, not {scores.shape}")
        if scores.dtype is not self._dtype:
            self._dtype = np.promote_types(self._dtype, summed_as(name, scores))
        if device_of(scores) is not self.device:
            common_device(emissions=self._emissions, **{name: scores})
        return scores

    def operands(self) -> tuple[Array, LoD, Chain]:
        """Flat float emissions, their `LoD`, and the chain in the dtype of the results."""
        if self._operands is None:
            device, dtype = self.device, self._dtype
            values = float_scores(device, self.form.flat(device, self._emissions), dtype)
            chain = Chain(*[None if part is None else device.contiguous(part, dtype) for part in self._chain])
            self._operands = values, self.form.lod, chain
        return self._operands

    def run(self, operation: Operation, *more: Any, **options: Any) -> Any:
        """Run an operation on the `operands`, followed by any further arguments."""
        return operation.run(self.device, *self.operands(), *more, **options)

    def wrap(self, values: Array, fill: int = 0) -> Any:
        return self.form.wrap(self.device, values, fill)

    def tags(self, given: Any, name: str = "tags") -> Array:
        """Flat int64 tags on the emissions' device, all in range. Checking tags on a GPU synchronises once."""
        array, form = self.form.read_other(name, given, None, "emissions")
        if array.dtype.kind not in "iu" and array.size:
            raise TypeError(f"{name} must hold integers, not {array.dtype}")
        source = CPU if device_of(array) is CPU else common_device(emissions=self._emissions, **{name: array})
        tags = form.flat(source, array).copy()  # the kernels trust it, and another thread may rewrite the caller's
        bound = self._emissions.shape[-1]
        try:
            rows.check_index.run(source, tags, bound, name)
        except IndexError:
            raise _out_of_range(name, source.download(tags), bound, form.lod) from None
        tags = source.contiguous(tags, np.int64)
        return self.device.upload(tags) if source is CPU else tags

    def weights(self, given: Any) -> Array:
        """None, or one weight for each sequence, on the emissions' device."""
        return sequence_weights(given, self.form.lod, self._dtype, emissions=self._emissions)


def _out_of_range(name: str, tags: Array, bound: int, lod: LoD) -> IndexError:
    row = first((tags < 0) | (tags >= bound))
    sequence, step = locate(lod, row)
    found = f"step {step} of sequence {sequence} is {tags[row]}"
    return IndexError(f"{name} must be at least 0 and below {bound}, but {found}")
