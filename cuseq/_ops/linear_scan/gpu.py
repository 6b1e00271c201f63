"""Launch shapes for linear_scan.cu.

How a sequence is run depends only on its own length: by one thread for each feature, by one warp, or by several blocks
that pass the state on.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import SECTOR_BYTES, WARP, Array, Gpu, Kernel, kernel
from cuseq._device.dtypes import accumulator
from cuseq._layout.integers import Integers, ceil_div, power_of_two_from, ranges
from cuseq._layout.lod import LoD, longest_of
from cuseq._ops.linear_scan.shapes import Problem, is_per_row
from cuseq._ops.table import Implementation, refuses_nothing

_WARPS = 8
_THREADS = WARP * _WARPS
_BYTES_PER_THREAD = 128  # of x and its decays, so a block reads up to 32 KiB
_BANK_BYTES = 4
_LINE_BYTES = 128
_NOTICES_PER_TEAM = {4: 8, 8: 4}  # the most that fit in registers, by the size of the working type
_NOTICE_WORDS = 4
# The longest sequence that one thread runs. Its loads waste nothing if a row fills a sector of memory.
_SHORT_IF_NARROW, _SHORT_IF_WIDE = 32, 128


class Shape(NamedTuple):
    """How a problem's rows are laid across threads. It does not depend on the lengths."""

    in_order: Kernel
    in_chunks: Kernel
    short: int
    warp_rows: int
    warp_shared_bytes: int
    tiles: int  # blocks across a row


def shape_of(problem: Problem) -> Shape:
    dtype, working, decay_dtype = problem.dtype, accumulator(problem.dtype), problem.row_decay_dtype
    number_bytes = dtype.itemsize + (0 if decay_dtype is None else decay_dtype.itemsize)
    across = min(power_of_two_from(problem.features), _LINE_BYTES // working.itemsize)
    rows = _BYTES_PER_THREAD // power_of_two_from(number_bytes)
    spare = max(_BANK_BYTES // dtype.itemsize, 1)
    macros: dict[str, Any] = {
        "REAL": dtype,
        "DECAY": working if decay_dtype is None else decay_dtype,
        "PER_ROW": decay_dtype is not None,
        "ACROSS": across,
        "ROWS": rows,
        "SPARE": spare,
        "WARPS": _WARPS,
        "GROUP": _THREADS // across * min(across, _NOTICES_PER_TEAM[working.itemsize]),
    }
    return Shape(
        kernel("linear_scan", "scan_in_order", **macros),
        kernel("linear_scan", "scan_chunks", **macros),
        short=_SHORT_IF_WIDE if problem.features * dtype.itemsize >= SECTOR_BYTES else _SHORT_IF_NARROW,
        warp_rows=WARP // across * rows,
        warp_shared_bytes=WARP * (rows + spare) * number_bytes,
        tiles=ceil_div(problem.features, across),
    )


def _prepare(problem: Problem) -> Callable[..., Array]:
    gpu = problem.device
    shape = shape_of(problem)
    features = problem.features
    assert isinstance(gpu, Gpu)
    gpu.load(shape.in_order)
    gpu.load(shape.in_chunks)
    chunk_rows = _WARPS * shape.warp_rows

    def launch_chunks(operands: tuple[Any, ...], chunks: Array, warps: int, board: Array) -> None:
        blocks = len(chunks) * shape.tiles
        shared_bytes = warps * shape.warp_shared_bytes
        gpu.launch(shape.in_chunks, blocks, warps * WARP, *operands, chunks, board, shared_bytes=shared_bytes)

    def run(x: Array, lod: LoD, decay: Any, initial: Array, reverse: bool) -> Array:
        out = gpu.empty(x.shape, x.dtype)
        count = len(lod.lengths)
        longest = longest_of(lod)
        decays, same_decay = (None, decay) if isinstance(decay, float) else (decay, 0.0)
        decay_width = decay.shape[1] if is_per_row(decay) else 0
        operands = x, decays, same_decay, initial, out, features, decay_width, -1 if reverse else 1

        one_warp = max(shape.short, shape.warp_rows)
        if longest > one_warp:
            chunks = gpu.table(lod, _chunks, one_warp, longest, chunk_rows, reverse)
            board_words = (1 + len(chunks) * features) * _NOTICE_WORDS
            board = gpu.zeros(board_words, accumulator(x.dtype)) if longest > chunk_rows else None
            launch_chunks(operands, chunks, _WARPS, board)
        if min(longest, one_warp) > shape.short:
            launch_chunks(operands, gpu.table(lod, _chunks, shape.short, one_warp, one_warp, reverse), 1, None)
        if longest <= shape.short or lod.lengths.min() <= shape.short:
            blocks = ceil_div(count * features, _THREADS)
            gpu.launch(shape.in_order, blocks, _THREADS, *operands, gpu.offsets(lod), count, shape.short)
        return out

    return run


def _chunks(lod: LoD, above: int, up_to: int, size: int, reverse: bool) -> Integers:
    """A `Chunk` of linear_scan.cu for every `size` rows, in scan order, of the sequences with lengths in this range."""
    chosen = np.flatnonzero((lod.lengths > above) & (lod.lengths <= up_to))
    counts = ceil_div(lod.lengths[chosen], size)
    sequences, chunk_indices = chosen.repeat(counts), ranges(0, counts)
    before = chunk_indices * size
    first_rows = lod.offsets[sequences + 1] - 1 - before if reverse else lod.offsets[sequences] + before
    row_counts = np.minimum(lod.lengths[sequences] - before, size)
    return np.stack([first_rows, row_counts, sequences, chunk_indices], axis=1)


SCAN = Implementation("linear_scan", refuses_nothing, _prepare)
