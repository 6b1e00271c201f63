"""Checking a model's arrays, which may come from a pickle or from a user. The kernels trust what passes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from cuseq._decoding.ngrams import END, MOST_NGRAMS, MOST_ORDER, START, UNKNOWN, Floats, Ids, Model, Table, rising_words
from cuseq._interop.foreign import on_host
from cuseq._ops.compiled import readable


def checked_model(words: Sequence[str], given: Iterable[Sequence[Any]]) -> Model:
    distinct = set(words)
    if len(distinct) < len(words) or "" in distinct or not distinct.issuperset((START, END, UNKNOWN)):
        raise ValueError(f"words must all differ, have none that is empty, and include {START}, {END} and {UNKNOWN}")
    given = list(given)
    if not 1 <= len(given) <= MOST_ORDER:
        raise ValueError(f"there must be 1 to {MOST_ORDER} tables, one for each order, not {len(given)}")

    tables: list[Table] = []
    for order, arrays in enumerate(given, 1):
        table = _typed(f"the table of order {order}", arrays)
        contexts = len(tables[-1].words) if tables else 1
        problem = _layout_problem(table, contexts, len(words)) or _value_problem(table, order < len(given))
        if order == 1 and not problem and (len(table.words) != len(words) or np.isnan(table.log10_probs).any()):
            problem = "a probability for every word"
        if problem:
            raise ValueError(f"the table of order {order} must have {problem}")
        tables.append(table)
    return Model(tuple(tables), words.index(START), words.index(END), words.index(UNKNOWN))


def _typed(name: str, arrays: Sequence[Any]) -> Table:
    if len(arrays) != len(Table._fields):
        raise ValueError(f"{name} must be {len(Table._fields)} arrays, not {len(arrays)}")
    offsets, words, log10_probs, log10_backoffs = (on_host(name, array) for array in arrays)
    if any(array.ndim != 1 for array in (offsets, words, log10_probs, log10_backoffs)):
        raise ValueError(f"the arrays of {name} must be one-dimensional")
    # Only the offsets are copied, since only a later change to them could lead a kernel outside an array.
    return Table(
        _ids(name, offsets).copy(), _ids(name, words), _floats(name, log10_probs), _floats(name, log10_backoffs)
    )


def _ids(name: str, array: Any) -> Ids:
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() > MOST_NGRAMS):
        raise ValueError(f"the offsets and words of {name} must be integers from 0 to {MOST_NGRAMS}")
    return readable(array, np.int32)


def _floats(name: str, array: Any) -> Floats:
    if array.dtype.kind not in "iuf":
        raise TypeError(f"the probabilities and back-offs of {name} must be numbers, not {array.dtype}")
    return readable(array, np.float32)


def _layout_problem(table: Table, contexts: int, vocabulary: int) -> str | None:
    offsets, words = table.offsets, table.words
    if len(offsets) != contexts + 1 or offsets[0] or offsets[-1] != len(words) or (offsets[1:] < offsets[:-1]).any():
        return f"{contexts + 1} offsets that rise from 0 to its number of n-grams"
    if not rising_words(offsets, words).all() or words.max(initial=0) >= vocabulary:
        return f"words below {vocabulary} that rise within each context"
    return None


def _value_problem(table: Table, has_backoffs: bool) -> str | None:
    if len(table.log10_probs) != len(table.words) or np.isinf(table.log10_probs).any():
        return "a log-probability for each n-gram, and none that is infinite"
    if len(table.log10_backoffs) != len(table.words) * has_backoffs or not np.isfinite(table.log10_backoffs).all():
        return "a finite back-off for each n-gram" if has_backoffs else "no back-offs, since it is the last"
    return None
