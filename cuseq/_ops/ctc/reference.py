"""CTC on NumPy: one sequence at a time, in float64 logarithms."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from cuseq._device import Array
from cuseq._device.dtypes import accumulator
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD
from cuseq._ops.ctc.lattice import LARGE, Messages, Targets, posterior_offsets, table


class _Lattice:
    """One sequence's rows, and its states: a blank before each label of the target, and one at the end."""

    def __init__(self, rows: Array, target: Integers, blank: int) -> None:
        self.rows, self.target, self._blank = rows, target, blank
        self._dtype = accumulator(rows.dtype)
        self.labels = np.full(2 * len(target) + 1, blank)
        self.labels[1::2] = target
        # A path may skip the blank between two labels that differ.
        self._skips = np.full(len(self.labels), -np.inf)
        self._skips[3::2][target[1:] != target[:-1]] = 0

    def mirrored(self) -> "_Lattice":
        return _Lattice(self.rows[::-1], self.target[::-1], self._blank)

    def fits(self) -> bool:
        return len(self.target) <= len(self.rows)

    def start(self) -> Array:
        """The scores before the first row. From them, a path can reach only the first blank and the first label."""
        return np.where(np.arange(len(self.labels)) == 0, 0, -np.inf)

    def sources(self, scores: Array) -> tuple[Array, Array, Array]:
        """For each state, the scores that may enter it: from two states back, from one back, and its own."""
        shifted = np.concatenate(([-np.inf, -np.inf], scores))
        return shifted[:-2] + self._skips, shifted[1:-1], scores

    def emitted(self, row: int) -> Array:
        return (self.rows[row].take(self.labels).astype(self._dtype) - self._offsets[row]).astype(np.float64)

    def score(self, total: float) -> Array:
        """The total with the offsets, or NaN if a score is undefined or the total overflows to +inf."""
        if total > -np.inf and len(self.rows):
            total += self._offsets.cumsum(dtype=np.float64)[-1]
        score = self._dtype.type(total)
        return score if self._is_defined() and score < np.inf else np.nan

    def stretches(self, rows_a_checkpoint: int) -> list[range]:
        """Cuts the rows so that one stretch takes about as much memory as a checkpoint for each."""
        rows = len(self.rows)
        every = math.isqrt(rows_a_checkpoint * rows) + 1
        return [range(first, min(first + every, rows)) for first in range(0, rows, every)]

    def _is_defined(self) -> bool:
        columns = np.unique(self.labels)
        return all((row.take(columns) < np.inf).all() for row in self.rows)

    @functools.cached_property
    def _offsets(self) -> Array:
        offsets = np.zeros(len(self.rows), self._dtype)
        for row in np.flatnonzero(abs(self.rows[:, self._blank].astype(self._dtype)) > LARGE):
            best = self.rows[row].take(self.labels).astype(self._dtype).max()
            offsets[row] = best if LARGE < abs(best) < np.inf else 0
        return offsets


@np.errstate(invalid="ignore", over="ignore")
def forward(log_probs: Array, lod: LoD, targets: Targets, keep: bool) -> tuple[Array, Messages | None]:
    scores = np.full(len(lod.lengths), -np.inf, accumulator(log_probs.dtype))
    starts = posterior_offsets(lod, targets, log_probs.shape[-1])
    posteriors = np.zeros(starts[-1] if keep else 0, scores.dtype)
    for sequence, lattice in enumerate(_lattices(log_probs, lod, targets)):
        if not lattice.fits():
            continue
        reached = lattice.start()
        checkpoints = {}
        for stretch in lattice.stretches(1):
            if keep:
                checkpoints[stretch] = reached
            for row in stretch:
                reached = _arrived(lattice, reached) + lattice.emitted(row)
        scores[sequence] = lattice.score(np.logaddexp.reduce(reached[-2:]))
        if checkpoints and np.isfinite(scores[sequence]):
            own = posteriors[starts[sequence] : starts[sequence + 1]]
            _write_posteriors(lattice, checkpoints, own.reshape(len(lattice.rows), -1))
    return scores, (table(lod, targets, starts), posteriors) if keep else None


@np.errstate(invalid="ignore", over="ignore")
def backward(d_log_probs: Array, lod: LoD, blank: int, scores: Array, messages: Messages, weights: Array) -> None:
    description, posteriors = messages
    count = len(scores)
    _, target_offsets, starts = description[: 3 * (count + 1)].reshape(3, -1)
    labels = description[4 * count + 3 :]
    for sequence, d_rows in enumerate(_sequences(d_log_probs, lod)):
        weight = 1 if weights is None else weights[sequence]
        if scores[sequence] == -np.inf or weight == 0 or not len(d_rows):
            continue
        columns = np.append(np.int64(blank), labels[target_offsets[sequence] : target_offsets[sequence + 1]])
        own = posteriors[starts[sequence] : starts[sequence + 1]].reshape(len(d_rows), -1)
        if np.isnan(scores[sequence]):
            d_rows[:, columns] = np.nan
        elif own.shape[1] < len(columns):
            np.multiply(weight, own, d_rows, where=own != 0)
        else:
            for d_row, shares in zip(d_rows, own, strict=True):
                np.add.at(d_row, columns, weight * shares)


@np.errstate(invalid="ignore", over="ignore")
def align(log_probs: Array, lod: LoD, targets: Targets) -> tuple[Array, Array]:
    scores = np.full(len(lod.lengths), -np.inf, accumulator(log_probs.dtype))
    paths = np.full(lod.offsets[-1], -1, np.int32)
    for sequence, lattice in enumerate(_lattices(log_probs, lod, targets)):
        if not lattice.fits():
            continue
        stretches = lattice.stretches(8)  # a back-pointer takes one byte
        checkpoints = [lattice.start()]
        for stretch in stretches:
            checkpoints.append(_best_after(lattice, checkpoints[-1], stretch))
        ends = checkpoints.pop()[-2:]
        scores[sequence] = lattice.score(ends.max())
        if np.isnan(scores[sequence]) or ends.max() == -np.inf:
            continue
        state = len(lattice.labels) - len(ends) + int(ends.argmax())
        path = paths[lod.offsets[sequence] :]
        for stretch in reversed(stretches):
            pointers: list[Array] = []
            _best_after(lattice, checkpoints.pop(), stretch, pointers)
            for row in reversed(stretch):
                path[row] = lattice.labels[state]
                state -= int(pointers.pop()[state])
    return scores, paths


def _sequences(array: Array, lod: LoD) -> Iterator[Array]:
    for sequence, (first, length) in enumerate(zip(lod.offsets, lod.lengths, strict=False)):
        yield array[first : first + length] if array.ndim == 2 else array[sequence, :length]


def _lattices(log_probs: Array, lod: LoD, targets: Targets) -> Iterator[_Lattice]:
    for rows, first, stop in zip(
        _sequences(log_probs, lod), targets.lod.offsets, targets.lod.offsets[1:], strict=False
    ):
        yield _Lattice(rows, targets.labels[first:stop], targets.blank)


def _arrived(lattice: _Lattice, reached: Array) -> Array:
    """The log-sum of the paths into each state at the next row, without that row's own score."""
    skipping, stepping, staying = lattice.sources(reached)
    return np.logaddexp(np.logaddexp(skipping, stepping), staying)


def _reached_backwards(lattice: _Lattice, checkpoints: dict[range, Array]) -> Iterator[Array]:
    """From the last row to the first: the log-sum of the paths up to and including each state."""
    for stretch, reached in reversed(checkpoints.items()):
        kept = []
        for row in stretch:
            reached = _arrived(lattice, reached) + lattice.emitted(row)
            kept.append(reached)
        yield from reversed(kept)


def _write_posteriors(lattice: _Lattice, checkpoints: dict[range, Array], posteriors: Array) -> None:
    """`posteriors` is (rows, places), as `posterior_offsets` lays them out."""
    mirrored = lattice.mirrored()
    places = lattice.labels.copy()
    if posteriors.shape[1] > len(lattice.target):
        places[::2], places[1::2] = 0, 1 + np.arange(len(lattice.target))
    from_the_end = mirrored.start()
    for step, reached in enumerate(_reached_backwards(lattice, checkpoints)):
        remaining = _arrived(mirrored, from_the_end)
        through = reached + remaining[::-1]
        shares = np.exp(through - through.max())
        posteriors[-1 - step] = np.bincount(places, shares / shares.sum(), posteriors.shape[1])
        from_the_end = remaining + mirrored.emitted(step)


def _best_after(lattice: _Lattice, best: Array, rows: range, pointers: list[Array] | None = None) -> Array:
    """Each state's best score after these rows. `pointers` gets, for each row, how many states back it came from."""
    for row in rows:
        skipping, stepping, staying = lattice.sources(best)
        arrived = np.maximum(np.maximum(skipping, stepping), staying)
        if pointers is not None:
            pointers.append(np.where(skipping == arrived, np.int8(2), stepping == arrived))
        best = arrived + lattice.emitted(row)
    return best
