"""The words along the alignments that a search has found, with their rows and probabilities."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from cuseq._decoding.rules import Rules
from cuseq._layout.lod import LoD
from cuseq._ops.pruning import Survivors


@dataclasses.dataclass(slots=True)
class Word:
    first: int  # among all rows of the batch
    stop: int = 0
    text: bytes = b""
    probability_sum: float = 0.0
    labelled_rows: int = 0


def words_along(survivors: Survivors, taken: NDArray[np.bool_], lod: LoD, rules: Rules) -> list[Word]:
    """`taken` marks one survivor in each row that is not blank."""
    words: list[Word] = []
    pieces = [text.split(b" ") for text in rules.texts]
    open_in = None  # the sequence whose last word the next letters would continue
    for sequence, label, first, stop, probability_sum in _runs(survivors, taken, lod):
        for at, piece in enumerate(pieces[label]):
            if at or not rules.alphabet.is_spaced:
                open_in = None
            if not piece:
                continue
            if open_in != sequence:
                words.append(Word(first))
                open_in = sequence
            word = words[-1]
            word.text += piece
            word.stop = stop
            word.probability_sum += probability_sum
            word.labelled_rows += stop - first
    return words


def _runs(survivors: Survivors, taken: NDArray[np.bool_], lod: LoD) -> Iterator[tuple[int, int, int, int, float]]:
    """Of each run of one label: its sequence, label, first row and stop, and the sum of its rows' probabilities."""
    chosen = np.flatnonzero(taken)
    rows = survivors.offsets.searchsorted(chosen, side="right") - 1
    sequences = lod.offsets.searchsorted(rows, side="right") - 1
    labels = survivors.labels[chosen]
    probabilities = np.exp(survivors.gaps[chosen] - survivors.log_sums[rows])

    begins = np.ones(len(rows), bool)
    begins[1:] = (np.diff(rows) > 1) | (np.diff(labels) != 0) | (np.diff(sequences) != 0)
    firsts = np.flatnonzero(begins)
    stops = rows[firsts] + np.diff(firsts, append=len(rows))
    columns = sequences[firsts], labels[firsts], rows[firsts], stops, np.add.reduceat(probabilities, firsts)
    return zip(*(column.tolist() for column in columns), strict=True)
