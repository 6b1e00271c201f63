"""The operations on the compiled kernels, in the working type of each."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cuseq._device import CPU, Array, threads
from cuseq._device.dtypes import accumulator, is_float
from cuseq._interop.times import counts_of
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD, check_rows, derived, longest_of
from cuseq._ops.compiled import converted, not_built, readable
from cuseq._ops.rows.cpu import implementation as copying_rows
from cuseq._ops.segment.dates import check_terms, sum_too_large
from cuseq._ops.segment.kinds import KINDS, Problem, types_of
from cuseq._ops.table import ArrayProblem, Implementation

_MANY_SEQUENCES = 4096
_FEW_RANKS = 4
_MOST_TO_WIDEN = 32  # values in a sequence, on average
_TOP_BIT = np.uint64(2**63)
_MOST_TO_MERGE = 256  # rows, beyond which NumPy's sort is several times as fast as merging


def as_values(rows: Array, lod: LoD, working: np.dtype[Any]) -> tuple[Array, Integers, int, int]:
    """The `Values` of segment.h."""
    return readable(rows, working), lod.offsets, len(lod.lengths), math.prod(rows.shape[1:])


def _kernel(problem: Problem, rolls: bool = False) -> Any:
    """The kernel, or None. There is none for most operations on complex numbers, and narrow or unsigned integers."""
    working = types_of(problem.operation, problem.dtype).working
    prefix = "rolling_" if rolls else ""
    return getattr(CPU.kernels, f"{prefix}{problem.operation}_{working}", None)


def _refuses(problem: Problem, rolls: bool = False) -> str | None:
    return not_built(problem) or (None if _kernel(problem, rolls) else f"no kernel takes {problem.dtype} for this")


def _prepare(problem: Problem, rolls: bool = False) -> Callable[..., Array]:
    kernel = _kernel(problem, rolls)
    result, working = types_of(problem.operation, problem.dtype)
    kind = KINDS[problem.operation]
    written = result if kind.gives_positions else working
    reduces = kind.family == "reduce" and not rolls

    def run(values: Array, lod: LoD, operation: str, *more: int) -> Array:
        check_rows("values", len(values), lod)  # the caller may have reshaped them in place since
        out = np.empty((len(lod.lengths) if reduces else len(values), *values.shape[1:]), written)
        if out.size:
            kernel(as_values(values, lod, working), *more, out, threads.allowed())
        return out if written == result else converted(out, result)

    return run


def _refuses_as_signed(problem: Problem) -> str | None:
    if reason := not_built(problem):
        return reason
    is_integer = types_of(problem.operation, problem.dtype).working.kind in "biu"
    return None if is_integer and not _kernel(problem) else f"{problem.dtype} need not become signed integers"


def _prepare_as_signed(problem: Problem) -> Callable[..., Array]:
    """Reduce narrow or unsigned integers on the kernel for int32 or int64."""
    result, working = types_of(problem.operation, problem.dtype)
    kind = KINDS[problem.operation]
    signed = np.dtype(np.int32 if working.itemsize < 4 else np.int64)
    reduce = _prepare(problem._replace(dtype=signed))
    compares = kind.base in ("min", "max")

    def run(values: Array, lod: LoD, operation: str) -> Array:
        if compares and working == np.uint64:  # with the top bit flipped, they are in the same order as int64
            found = reduce((values ^ _TOP_BIT).view(signed), lod, operation)
            return found if kind.gives_positions else found.view(result) ^ _TOP_BIT
        found = reduce(values.astype(signed), lod, operation)  # sums and products wrap round alike
        if compares and not kind.gives_positions:  # an empty sequence must give a limit of its own dtype
            limits = (0, 1) if result.kind == "b" else (np.iinfo(result).min, np.iinfo(result).max)
            found.clip(*limits, out=found)
        return found.astype(result, copy=False)

    return run


def _prepare_select(problem: Problem) -> Callable[..., Array]:
    kernel = _kernel(problem)
    result, working = types_of(problem.operation, problem.dtype)

    def run(values: Array, lod: LoD, operation: str, ranks: Array) -> Array:
        check_rows("values", len(values), lod)
        out = np.empty((len(ranks), 2, len(lod.lengths), *values.shape[1:]), working)
        kernel(as_values(values, lod, working), readable(ranks, np.int64), len(ranks), out, threads.allowed())
        return converted(out, result)

    return run


def _defers(problem: Problem, values: Array, lod: LoD, operation: str) -> str | None:
    is_one_each = len(values) == len(lod.lengths) > _MANY_SEQUENCES and longest_of(lod) == 1
    if is_one_each and KINDS[operation].family != "scan":
        return "every sequence has one row, so NumPy need not read the offsets"
    return None


def _defers_long_sequences(problem: Problem, values: Array, lod: LoD, operation: str) -> str | None:
    if values.size > _MOST_TO_WIDEN * len(lod.lengths):
        return "the sequences are long enough for NumPy, which need not widen them"
    return _defers(problem, values, lod, operation)


def _defers_long_sorts(problem: Problem, values: Array, lod: LoD, operation: str) -> str | None:
    if operation == "argsort" or longest_of(lod) <= _MOST_TO_MERGE:
        return None
    in_long = derived(lod, "rows in long sequences", lambda: int(lod.lengths[lod.lengths > _MOST_TO_MERGE].sum()))
    return "long sequences hold many of the rows" if 4 * in_long > len(values) else None


def _defers_many_ranks(problem: Problem, values: Array, lod: LoD, operation: str, ranks: Array) -> str | None:
    return "with this many ranks, one sort is faster" if len(ranks) > _FEW_RANKS else None


def _roll(values: Array, lod: LoD, shift: int) -> Array:
    check_rows("values", len(values), lod)
    out = np.empty(values.shape, values.dtype)
    CPU.kernels.roll(values, lod.offsets, len(lod.lengths), shift, values[:1].nbytes, out, threads.allowed())
    return out


def add_times(times: Array, lod: LoD, operation: str, window: int = 0) -> Array:
    """A sum or a mean of dates or durations: of each sequence, of all rows so far, or of each `window`."""
    check_rows("values", len(times), lod)
    check_terms(min(longest_of(lod), window or len(times)))
    kind = KINDS[operation]
    window = max(len(times), 1) if kind.family == "scan" else window
    dtype = times.dtype.newbyteorder("=")
    out = np.empty((len(times) if window else len(lod.lengths), *times.shape[1:]), np.int64)
    sums = window, kind.averages, kind.skips_nan, dtype.kind == "m"
    if not CPU.kernels.add_times(as_values(counts_of(times), lod, out.dtype), sums, out, threads.allowed()):
        raise sum_too_large(dtype)
    return out.view(dtype)


def _subtraction(dtype: np.dtype[Any]) -> tuple[Any, np.dtype[Any]]:
    """The kernel that takes differences of this type, or None; and the type that it sees their bits as."""
    if dtype.kind in "Mm":
        return CPU.kernels.diff_times, np.dtype(np.int64)
    if dtype.kind == "b":
        return CPU.kernels.diff_bool, np.dtype(np.uint8)
    seen = dtype
    if dtype.kind == "i":
        seen = np.dtype(f"u{dtype.itemsize}")
    elif dtype.kind == "c":
        seen = np.finfo(dtype).dtype
    elif is_float(dtype):
        seen = accumulator(dtype)
    return getattr(CPU.kernels, f"diff_{seen}", None), seen


def _refuses_diff(problem: ArrayProblem) -> str | None:
    if reason := not_built(problem):
        return reason
    return None if problem.dtype.isnative and _subtraction(problem.dtype)[0] else f"no kernel takes {problem.dtype}"


def _prepare_diff(problem: ArrayProblem) -> Callable[..., Array]:
    kernel, seen = _subtraction(problem.dtype)
    working = seen if is_float(problem.dtype) else problem.dtype

    def run(values: Array, lod: LoD, shorter: LoD) -> Array:
        check_rows("values", len(values), lod)
        out = np.empty((shorter.offsets[-1], *values.shape[1:]), working)
        if out.size:
            given, written = (rows.reshape(len(rows), -1).view(seen) for rows in (readable(values, working), out))
            kernel(as_values(given, lod, seen), shorter.offsets, written, threads.allowed())
        if working.kind == "M":
            return out.view(working.str.replace("M", "m", 1))
        return converted(out, values.dtype)

    return run


ROLL = copying_rows(_roll)
DIFF = Implementation("segment_cpu", _refuses_diff, _prepare_diff)
ALONG = Implementation("segment_cpu", _refuses, _prepare, _defers)
AS_SIGNED = Implementation("segment_signed", _refuses_as_signed, _prepare_as_signed, _defers_long_sequences)
SORT = Implementation("segment_cpu", _refuses, _prepare, _defers_long_sorts)
SELECT = Implementation("segment_cpu", _refuses, _prepare_select, _defers_many_ranks)
ROLLING: Implementation[Problem] = Implementation(
    "segment_cpu", functools.partial(_refuses, rolls=True), functools.partial(_prepare, rolls=True)
)
