"""Rolling windows on a GPU: in one launch if a window fits a tile with room to spare, and otherwise from two scans."""

import functools
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import SECTOR_BYTES, Array, Gpu, Kernel, kernel
from cuseq._layout.integers import Integers, ceil_div, power_of_two_from
from cuseq._layout.lod import LoD, derived
from cuseq._ops.segment.gpu import STRUCTS, real_parts, scan, unsigned_for_sums
from cuseq._ops.segment.gpu_rows import owners_of, row_layout
from cuseq._ops.segment.kinds import RUNNING, types_of
from cuseq._ops.segment.reference import both_ways

_THREADS = 512
_TILE_BYTES = 16 << 10
_WIDEST_WINDOW = 256  # a tile counts a row's predecessors in a byte
_WINDOWS_PER_TILE = 4  # adjacent tiles overlap by a window, so they read up to a third more


class _Shape(NamedTuple):
    """How rows are laid across a tile. It depends on neither the lengths nor the window."""

    fold_windows: Kernel
    mirror_rows: Kernel
    join_windows: Kernel
    working: np.dtype[Any]
    tile_rows: int
    tile_features: int


def rolling(gpu: Gpu, values: Array, lod: LoD, operation: str, window: int) -> Array:
    out = gpu.empty(values.shape, types_of(operation, values.dtype).result)
    if not out.size:
        return out
    values = real_parts(gpu.contiguous(values).reshape(len(values), -1))
    shape = _choose(operation, values.dtype, values.shape[1])
    if window <= min(shape.tile_rows // _WINDOWS_PER_TILE, _WIDEST_WINDOW):
        _in_tiles(gpu, values, lod, window, out, shape)
    else:
        _from_scans(gpu, gpu.contiguous(values, shape.working), lod, operation, window, out, shape)
    return out


@functools.lru_cache(1024)
def _choose(operation: str, dtype: np.dtype[Any], features: int) -> _Shape:
    result, working = types_of(operation, dtype)
    register_bytes = max(working.itemsize, 4)
    items = _TILE_BYTES // _THREADS // register_bytes
    # A tile is a sector wide if the rows are, so that it uses every byte that it reads.
    across = min(power_of_two_from(features), SECTOR_BYTES // register_bytes)
    named = functools.partial(
        kernel,
        "segment_rolling",
        OP=STRUCTS[operation],
        IN=dtype,
        WORK=unsigned_for_sums(STRUCTS[operation], working),
        OUT=result,
        THREADS=_THREADS,
        ITEMS=items,
        ACROSS=across,
    )
    tile_rows = _THREADS * items // across
    return _Shape(named("fold_windows"), named("mirror_rows"), named("join_windows"), working, tile_rows, across)


def _in_tiles(gpu: Gpu, values: Array, lod: LoD, window: int, out: Array, shape: _Shape) -> None:
    rows, features = values.shape
    step = shape.tile_rows - (window - 1)
    tiles = ceil_div(rows, step) * ceil_div(features, shape.tile_features)
    layout = gpu.offsets(lod), len(lod.lengths), gpu.table(lod, _first_sequences, step, window), rows, features
    gpu.launch(shape.fold_windows, tiles, _THREADS, values, out, window, *layout)


def _first_sequences(lod: LoD, step: int, window: int) -> Integers:
    """The sequence that holds each tile's first row."""
    return owners_of(lod, np.arange(0, lod.offsets[-1], step) - (window - 1))


def _from_scans(gpu: Gpu, values: Array, lod: LoD, operation: str, window: int, out: Array, shape: _Shape) -> None:
    pieces, mirrored = derived(lod, ("both ways", window), lambda: both_ways(lod, window))
    prefixes = scan(gpu, values, pieces, RUNNING[operation])
    backwards = gpu.empty(values.shape, values.dtype)
    blocks, layout = row_layout(gpu, lod, values.shape[1], _THREADS)
    gpu.launch(shape.mirror_rows, blocks, _THREADS, values, backwards, *values.shape)
    suffixes = scan(gpu, backwards, mirrored, RUNNING[operation])
    gpu.launch(shape.join_windows, blocks, _THREADS, prefixes, suffixes, out, window, *layout)
