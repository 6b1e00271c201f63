"""Arrow's strings and categories as integer codes, so that a string is made, held and compared only once."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuseq._device.optional import require

_SAMPLE_ROWS = 4096
_FEW_ROWS = 64  # no more than these are read faster as they are


class Coded(NamedTuple):
    """A column whose row `i` is `dictionary[codes[i]]`. The dictionary is a chunked array, and may repeat a value."""

    dictionary: Any
    codes: NDArray[np.int64]

    def strings(self) -> NDArray[Any]:
        return self.dictionary.to_numpy()

    def ranks(self, *, by_position: bool = False) -> NDArray[np.uint64]:
        """For each row, a number that sorts as its value, or as that value's first position. Null is last."""
        compute = require("pyarrow.compute")
        keys = self.dictionary
        if by_position:
            keys = compute.if_else(keys.is_null(nan_is_null=True), None, compute.index_in(keys, keys))
        return compute.rank(keys, tiebreaker="dense").to_numpy().take(self.codes)


def is_text(kind: Any) -> bool:
    pa = require("pyarrow")
    return kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def coded(array: Any, *, even_if_distinct: bool = False) -> Coded | None:
    """Encode a chunked array of text. Return None for any other, and for strings that are mostly distinct."""
    pa = require("pyarrow")
    if pa.types.is_dictionary(array.type):
        return _of_dictionaries(array) if is_text(array.type.value_type) else None
    if not is_text(array.type) or not (even_if_distinct or _mostly_repeats(array)):
        return None
    # The dictionary has the column's type, and may be too large for offsets of 32 bits.
    wider = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}
    return _of_dictionaries(array.cast(wider.get(array.type, array.type)).dictionary_encode())


def declared_ranks(name: str, array: Any) -> NDArray[np.uint64]:
    """For each row of a chunked array of ordered categories, a number that sorts in their declared order."""
    dictionaries = [chunk.dictionary for chunk in array.chunks if len(chunk)]
    if not all(dictionary.equals(dictionaries[0]) for dictionary in dictionaries[1:]):
        raise ValueError(f"{name} is ordered, but its chunks list different categories; unify them first")
    return _of_dictionaries(array, drops_unused=False).ranks(by_position=True)


def _mostly_repeats(strings: Any) -> bool:
    """Estimate this from the first rows."""
    sample = strings[:_SAMPLE_ROWS]
    return len(sample) > _FEW_ROWS and 2 * len(sample.unique()) <= len(sample)


def _of_dictionaries(array: Any, drops_unused: bool = True) -> Coded:
    """Join the chunks' dictionaries end to end, after one null entry that stands for every null code."""
    pa = require("pyarrow")
    kind = array.type.value_type
    dictionaries = [pa.nulls(1, kind)]
    codes = [np.empty(0, np.int64)]
    start = 0
    for chunk in filter(len, array.chunks):
        if not start or not chunk.dictionary.equals(dictionaries[-1]):
            start += len(dictionaries[-1])
            dictionaries.append(chunk.dictionary)
        codes.append(chunk.indices.cast(pa.int64()).fill_null(-start).to_numpy() + start)
    # Arrow's `rank` and `take` reject the string views that polars exports.
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    dictionary = pa.chunked_array(dictionaries).cast(plain.get(kind, kind))
    if drops_unused and len(dictionary) > 2 * len(array):  # as in a short slice of a long column
        used, fewer = np.unique(np.concatenate(codes), return_inverse=True)
        return Coded(dictionary.take(used), fewer)
    return Coded(dictionary, np.concatenate(codes))
