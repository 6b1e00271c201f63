"""A back-off n-gram model as flat arrays: one table for each order, which together are a trie of words.

An n-gram's *context* is the n-gram without its last word, and is a row of the table before. A table is sorted by
context and then by last word, so each context's n-grams are one sequence of it. The unigrams are the words, in order.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuseq._device import threads
from cuseq._layout.integers import Integers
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
