"""Dates and durations, on the kernels for int64. NaT, the lowest int64, propagates as NaN does."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._interop.times import LARGEST, NAT, counts_of, magnitude, out_of_range
from cuseq._layout.lod import LoD, longest_of
from cuseq._ops.segment.kinds import KINDS, Problem, types_of
from cuseq._ops.table import Implementation

_HALF = 32  # bits
_LOW_HALF = 2**_HALF - 1
_MOST_TERMS = 2**31 - 1  # so that the sums of halves fit
# These need NaT to be the highest number. Subtracting 1 from every value wraps it round to that.
_NAT_HIGHEST = ("max", "argmax", "cummax", "nanmin", "sort", "argsort")
# The operation on int64 that does the work of each.
_ON_COUNTS = {name: kind.base if kind.averages or kind.skips_nan else name for name, kind in KINDS.items()}


def with_dates(
    implementation: Implementation[Problem], add: Callable[..., Array] | None = None
) -> Implementation[Problem]:
    """The same implementation, which then takes dates and durations too. `add` is its own way to add them."""

    def prepare(problem: Problem) -> Callable[..., Array]:
        run = implementation.prepare(_on_counts(problem))
        if problem.dtype.kind not in "Mm":
            return run
        if KINDS[problem.operation].base == "sum":
            return add or functools.partial(_added, run)
        return functools.partial(_compared, run)

    def refuses(problem: Problem) -> str | None:
        return implementation.refuses(_on_counts(problem))

    return Implementation(implementation.name, refuses, prepare, implementation.defers)


def check_terms(terms: int) -> None:
    if terms > _MOST_TERMS:
        raise ValueError(f"at most {_MOST_TERMS} dates or durations can be added together, not {terms}")


def sum_too_large(dtype: np.dtype[Any]) -> ValueError:
    return out_of_range("a sum of these durations", dtype)


def _on_counts(problem: Problem) -> Problem:
    if problem.dtype.kind not in "Mm":
        return problem
    types_of(problem.operation, problem.dtype)  # raises for what has no meaning, such as a sum of dates
    return Problem(problem.device, np.dtype(np.int64), _ON_COUNTS[problem.operation])


def _compared(run: Callable[..., Array], times: Array, lod: LoD, operation: str, *more: Any) -> Array:
    kind, counts = KINDS[operation], counts_of(times)
    is_lowered = operation in _NAT_HIGHEST
    found = run(counts - 1 if is_lowered else counts, lod, _ON_COUNTS[operation], *more)
    if kind.gives_positions:
        return found
    if is_lowered:
        found += 1
    if kind.family == "reduce" and not more:  # with more arguments, it is a rolling window
        found[lod.lengths == 0] = NAT
    return found.view(times.dtype.newbyteorder("="))


def _added(run: Callable[..., Array], times: Array, lod: LoD, operation: str, *more: Any) -> Array:
    """Sums and means are exact. A mean always fits, and a sum that does not is an error."""

    def sums(counts: Array) -> Array:
        return run(counts, lod, _ON_COUNTS[operation], *more)

    kind, dtype = KINDS[operation], times.dtype.newbyteorder("=")
    counts = counts_of(times)
    missing = counts == NAT
    is_nat = np.False_
    if missing.any():
        counts = np.where(missing, 0, counts)
        if not kind.skips_nan:
            is_nat = sums(missing.astype(np.int64)) > 0
    terms = min((longest_of(lod), *more))
    if kind.averages:
        sizes = sums((~missing).astype(np.int64))
        is_nat = is_nat | (sizes == 0)
        found, remainders = _wide_divmod(*_wide_sums(sums, counts, terms), np.maximum(sizes, 1))
        if dtype.kind == "m":  # NumPy rounds durations towards zero, and dates down
            found += (found < 0) & (remainders > 0)
    elif magnitude(counts) * terms <= LARGEST:
        found = sums(counts)
    else:
        high, low = _wide_sums(sums, counts, terms)
        found = (high << _HALF) + low
        if np.any(((found >> _HALF != high) | (found == NAT)) & ~is_nat):
            raise sum_too_large(dtype)
    if is_nat.any():
        found[is_nat] = NAT
    return found.view(dtype)


def _wide_sums(sums: Callable[[Array], Array], counts: Array, terms: int) -> tuple[Array, Array]:
    """Sums of up to `terms` counts each, as `high * 2**32 + low`, where `low` is from 0 to `2**32 - 1`."""
    check_terms(terms)
    low = sums(counts & _LOW_HALF)
    return sums(counts >> _HALF) + (low >> _HALF), low & _LOW_HALF


def _wide_divmod(high: Array, low: Array, divisors: Array) -> tuple[Array, Array]:
    """Long division, in digits of 32 bits."""
    upper, carried = np.divmod(high, divisors)
    lower, remainders = np.divmod((carried << _HALF) + low, divisors)
    return (upper << _HALF) + lower, remainders
