"""Making a model's tables from n-grams that come in any order, one order after another."""

import numpy as np

from cuseq._decoding.ngrams import ABSENT, Floats, Ids, Table, find, places_in, rising_words
from cuseq._device import CPU
from cuseq._layout.integers import offsets_of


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
