"""Shifts, sorts and ranks on a GPU. Threads divide the result, and each looks up the sequence that holds its row."""

import math
from typing import Any

import numpy as np

from cuseq._device import WIDEST_LOAD_BYTES, Array, Gpu, kernel
from cuseq._device.dtypes import is_float
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD, longest_of
from cuseq._ops.rows.gpu import gather
from cuseq._ops.segment.gpu import real_parts
from cuseq._ops.segment.kinds import types_of
from cuseq._ops.segment.reference import ranked_rows

_THREADS = 256
_ITEMS = 4
_RUN = 64  # rows that a sort ranks by counting, before it merges


def roll(gpu: Gpu, values: Array, lod: LoD, shift: int) -> Array:
    out = gpu.empty(values.shape, values.dtype)
    if out.size:
        values = gpu.contiguous(values)
        row_bytes = values.nbytes // len(values)
        word_bytes = math.gcd(WIDEST_LOAD_BYTES, row_bytes, values.data.ptr)
        blocks, layout = row_layout(gpu, lod, row_bytes // word_bytes, _THREADS * _ITEMS)
        copier = kernel("segment_roll", "roll_rows", WORD_BYTES=word_bytes, ITEMS=_ITEMS)
        gpu.launch(copier, blocks, _THREADS, values, out, shift, *layout)
    return out


def diff(gpu: Gpu, values: Array, lod: LoD, shorter: LoD) -> Array:
    out = gpu.empty((int(shorter.offsets[-1]), *values.shape[1:]), values.dtype)
    numbers = real_parts(gpu.contiguous(values).reshape(len(values), math.prod(values.shape[1:])))
    pack = math.gcd(WIDEST_LOAD_BYTES, numbers.shape[1] * numbers.itemsize, numbers.data.ptr) // numbers.itemsize
    # Unsigned integers wrap round, where signed overflow is undefined.
    dtype = np.dtype(f"u{numbers.itemsize}") if numbers.dtype.kind == "i" else numbers.dtype
    subtract = kernel("segment_diff", "diff_rows", NUMBER=dtype, PACK=pack, ITEMS=_ITEMS)
    gpu.load(subtract)  # even if these lengths leave no row
    if out.size:
        blocks, layout = row_layout(gpu, shorter, numbers.shape[1] // pack, _THREADS * _ITEMS)
        gpu.launch(subtract, blocks, _THREADS, numbers, gpu.offsets(lod), out, *layout)
    return out


def sort(gpu: Gpu, values: Array, lod: LoD, operation: str) -> Array:
    result = types_of(operation, values.dtype).result
    if not values.size:
        return gpu.empty(values.shape, result)
    rank, merge = (kernel("segment_sort", name, **_sort_macros(values.dtype)) for name in ("rank_runs", "merge_runs"))
    gpu.load(merge)  # even if these lengths need no merge
    blocks, layout = row_layout(gpu, lod, values.size // len(values), _THREADS)
    merges = ((longest_of(lod) - 1) // _RUN).bit_length()

    def buffers() -> tuple[Array, Array]:
        """One for the values, unless nothing will read them, and one for their positions if those are wanted."""
        numbers = gpu.empty(values.shape, values.dtype) if operation == "sort" or merges else None
        return numbers, gpu.empty(values.shape, np.int64) if operation == "argsort" else None

    runs = buffers()
    gpu.launch(rank, blocks, _THREADS, gpu.contiguous(values), *runs, *layout)
    spare = buffers() if merges else runs
    for done in range(merges):
        gpu.launch(merge, blocks, _THREADS, *runs, *spare, _RUN << done, *layout)
        runs, spare = spare, runs
    numbers, positions = runs
    return numbers if operation == "sort" else positions


def select(gpu: Gpu, values: Array, lod: LoD, operation: str, ranks: Integers) -> Array:
    shape = (len(ranks), 2, len(lod.lengths), *values.shape[1:])
    if not values.size:
        return gpu.zeros(shape, values.dtype)
    ordered = sort(gpu, values, lod, "sort")
    chosen, lasts = ranked_rows(lod, ranks)
    found = gather(gpu, ordered, chosen.ravel()).reshape(shape)
    if is_float(values.dtype):
        highest = gather(gpu, ordered, lasts)
        gpu.xp.copyto(found, highest, where=highest != highest)
    return found


def _sort_macros(dtype: np.dtype[Any]) -> dict[str, Any]:
    if not is_float(dtype):
        return {"BITS": dtype, "INFINITY_BITS": 0, "RUN": _RUN}
    infinity = np.array(np.inf, dtype).view(f"i{dtype.itemsize}")
    return {"BITS": infinity.dtype, "INFINITY_BITS": int(infinity), "RUN": _RUN}


def row_layout(gpu: Gpu, lod: LoD, columns: int, items_per_block: int) -> tuple[int, tuple[Any, ...]]:
    """The number of blocks, and the ROWS of segment_rows.cuh."""
    owners = gpu.table(lod, _block_owners, columns, items_per_block)
    return len(owners) - 1, (gpu.offsets(lod), owners, int(lod.offsets[-1]), columns)


def owners_of(lod: LoD, rows: Integers) -> Integers:
    """The sequence that holds each of these rows, or the nearest row that there is."""
    return lod.offsets.searchsorted(rows.clip(0, lod.offsets[-1] - 1), side="right") - 1


def _block_owners(lod: LoD, columns: int, items_per_block: int) -> Integers:
    first_items = np.arange(0, lod.offsets[-1] * columns + items_per_block, items_per_block)
    return owners_of(lod, first_items // columns)
