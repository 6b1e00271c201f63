"""A back-off n-gram model as flat arrays: one table for each order, which together are a trie of words.

An n-gram's *context* is the n-gram without its last word, and is a row of the table before. A table is sorted by
context and then by last word, so each context's n-grams are one sequence of it. The unigrams are the words, in order.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuseq._device import CPU, threads
from cuseq._layout.integers import Integers, offsets_of
from cuseq._ops.compiled import on_kernel
from cuseq._ops.table import Operation, on_numpy

MOST_ORDER = 10
MOST_NGRAMS = 2**31 - 1  # of one order
ABSENT = -1
START, END, UNKNOWN = "<s>", "</s>", "<unk>"
LN_10 = float(np.log(10))

Ids = NDArray[np.int32]
Floats = NDArray[np.float32]


class Table(NamedTuple):
    offsets: Ids  # of each context's n-grams
    words: Ids  # the last of each n-gram
    log10_probs: Floats  # NaN for an n-gram that is here only as a context
    log10_backoffs: Floats  # none in the last table


class Model(NamedTuple):
    """The `NgramModel` of ngrams.h."""

    tables: Sequence[Table]
    start: int
    end: int
    unknown: int


def rising_words(offsets: Ids, words: Ids) -> NDArray[np.bool_]:
    """Whether each n-gram is the first of its context, or has a higher word than the one before it."""
    rises = np.ones(len(words) + 1, bool)
    np.greater(words[1:], words[:-1], out=rises[1:-1])
    rises[offsets] = True
    return rises[:-1]


def places_in(table: Table, contexts: Ids, words: Ids) -> Integers:
    """Where each n-gram is in the table, or would be inserted, by a binary search among those of its context."""
    low, high = table.offsets[contexts].astype(np.int64), table.offsets[contexts + 1].astype(np.int64)
    while len(open_ := np.flatnonzero(low < high)):
        middle = (low[open_] + high[open_]) // 2
        is_before = table.words[middle] < words[open_]
        low[open_[is_before]] = middle[is_before] + 1
        high[open_[~is_before]] = middle[~is_before]
    return low


def _find_in_numpy(contexts: Ids, words: Ids, table: Table) -> Ids:
    places = places_in(table, contexts, words)
    is_found = (contexts != ABSENT) & (places < table.offsets[contexts + 1])
    is_found[is_found] = table.words[places[is_found]] == words[is_found]
    return np.where(is_found, places, ABSENT).astype(np.int32)


def _find_compiled(kernel: Callable[..., None], contexts: Ids, words: Ids, table: Table) -> Ids:
    ngrams = np.empty(len(words), np.int32)
    kernel(table, contexts, words, len(words), ngrams, threads.allowed())
    return ngrams


# find(contexts, words, table) gives the row of each of those n-grams, or ABSENT. A context may be ABSENT too.
find = Operation(
    "find n-grams",
    on_gpu=[],
    on_cpu=[on_kernel("ngrams_cpu", _find_compiled, lambda problem: "find_ngrams"), on_numpy(_find_in_numpy)],
)


def log_probabilities(tables: Sequence[Table], words: Ids, starts: Integers) -> NDArray[np.float64]:
    """The natural log of each word's probability, given the words before it back to the last of the `starts`."""
    ngrams = words
    log10_probs = tables[0].log10_probs[words].astype(np.float64)
    for shorter, table in itertools.pairwise(tables):
        contexts = np.roll(ngrams, 1)
        contexts[starts] = ABSENT
        log10_probs[contexts != ABSENT] += shorter.log10_backoffs[contexts[contexts != ABSENT]]

        ngrams = find(contexts, words, table)
        listed = np.flatnonzero(ngrams != ABSENT)
        listed = listed[~np.isnan(table.log10_probs[ngrams[listed]])]
        log10_probs[listed] = table.log10_probs[ngrams[listed]]
    return log10_probs * LN_10


def add_table(tables: list[Table], columns: list[Ids], values: list[Floats]) -> None:
    """Append the table of these n-grams. Of two that are the same, the first counts, as in KenLM.

    `columns` has their first words, their second words, and so on. `values` has their probabilities and their
    back-offs. Both lists are emptied on the way, so that a large model is never held twice.
    """
    words = columns.pop()
    contexts = _contexts(tables, columns)
    offsets, order = _sorted(contexts, words, len(tables[-1].words))
    del contexts
    words = words[order]
    if not (is_first := rising_words(offsets, words)).all():
        offsets = offsets_of(is_first.astype(np.int64))[offsets].astype(np.int32)
        words, order = words[is_first], order[is_first]
    log10_probs = values.pop(0)[order]
    log10_backoffs = values.pop()[order] if len(values[0]) else values.pop()
    tables.append(Table(offsets, words, log10_probs, log10_backoffs))


def _sorted(contexts: Ids, words: Ids, context_count: int) -> tuple[Ids, Ids]:
    """The offsets of each context's n-grams, and their stable order by context and then by word."""
    if not CPU.kernels:
        offsets = offsets_of(np.bincount(contexts, minlength=context_count)).astype(np.int32)
        return offsets, np.lexsort((words, contexts)).astype(np.int32)
    offsets, order = np.zeros(context_count + 1, np.int32), np.empty(len(words), np.int32)
    CPU.kernels.sort_ngrams(contexts, words, len(words), offsets, context_count, order)
    return offsets, order


def _contexts(tables: list[Table], columns: list[Ids]) -> Ids:
    """The rows of the n-grams that have these words. Any that the tables lack are added, with no probability."""
    rows = columns.pop(0)
    for order in range(1, len(tables)):
        words = columns.pop(0)
        contexts, rows = rows, find(rows, words, tables[order])
        if (is_missing := rows == ABSENT).any():
            missing = np.unique(contexts[is_missing].astype(np.int64) << 32 | words[is_missing])
            _insert(tables, order, (missing >> 32).astype(np.int32), missing.astype(np.int32))
            rows = find(contexts, words, tables[order])
    return rows


def _insert(tables: list[Table], at: int, contexts: Ids, words: Ids) -> None:
    """Add n-grams, which are sorted, to a table."""
    table = tables[at]
    places = places_in(table, contexts, words)
    tables[at] = Table(
        table.offsets + contexts.searchsorted(np.arange(len(table.offsets))).astype(np.int32),
        np.insert(table.words, places, words),
        np.insert(table.log10_probs, places, np.nan),
        np.insert(table.log10_backoffs, places, 0),
    )
    if at + 1 < len(tables):
        offsets = tables[at + 1].offsets
        tables[at + 1] = tables[at + 1]._replace(offsets=np.insert(offsets, places, offsets[places]))
