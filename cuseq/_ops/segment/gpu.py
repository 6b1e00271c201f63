import functools
import math
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import Array, Gpu, Kernel, kernel, log_choice
from cuseq._layout.integers import Integers
from cuseq._layout.lod import LoD
from cuseq._ops.segment.dtypes import types_of
from cuseq._ops.segment.pieces import all_edges, tiers_of

_WARP = 32
_THREADS = 128
_SHORT = 32  # one team of lanes walks a piece of up to this many items; the whole warp shares a longer one
_ITEMS_A_LANE, _LARGEST_PIECE = 128, 1024
_STRUCTS = {
    "sum": "Sum",
    "prod": "Product",
    "mean": "Mean",
    "min": "Min",
    "max": "Max",
    "all": "Min",
    "any": "Max",
    "argmin": "ArgMin",
    "argmax": "ArgMax",
    "logsumexp": "LogSumExp",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
    "cumsum": "Sum",
    "cumprod": "Product",
    "repeat": "Max",  # only its state, a bare word, is used
}


def reduce(gpu: Gpu, values: Array, lod: LoD, operation: str) -> Array:
    out = gpu.empty((len(lod.lengths), *values.shape[1:]), types_of(operation, values.dtype).result)
    if out.size:
        walk = _Walk(gpu, values, lod, operation)
        walk.up(len(walk.tiers), out)
    return out


def scan(gpu: Gpu, values: Array, lod: LoD, operation: str) -> Array:
    out = gpu.empty(values.shape, types_of(operation, values.dtype).result)
    if out.size:
        walk = _Walk(gpu, values, lod, operation)
        items, before = walk.up(len(walk.tiers) - 1), None
        for tier in range(len(walk.tiers) - 1, 0, -1):
            before = walk.launch("scan_states", tier, items[tier], before, walk.states(tier - 1))
        walk.launch("scan_rows", 0, walk.values, before, out)
    return out


def softmax(gpu: Gpu, values: Array, lod: LoD, operation: str) -> Array:
    out = gpu.empty(values.shape, types_of(operation, values.dtype).result)
    if out.size:
        walk = _Walk(gpu, values, lod, operation)
        walk.launch("spread_rows", 0, walk.values, walk.down(walk.up(len(walk.tiers))[-1]), out)
    return out


def repeat(gpu: Gpu, array: Array, lod: LoD) -> Array:
    out = gpu.empty((int(lod.offsets[-1]), *array.shape[1:]), array.dtype)
    if out.size:
        walk = _Walk(gpu, array, lod, "repeat")
        walk.launch("spread_states", 0, walk.down(walk.values), out)
    return out


def sort(gpu: Gpu, values: Array, lod: LoD) -> Array:
    return gpu.xp.take_along_axis(values, _sorted_rows(gpu, values, lod), axis=0)


def argsort(gpu: Gpu, values: Array, lod: LoD) -> Array:
    starts = repeat(gpu, gpu.offsets(lod)[:-1], lod)
    return _sorted_rows(gpu, values, lod) - starts.reshape(len(starts), *(1,) * (values.ndim - 1))


def compress(gpu: Gpu, mask: Array, lod: LoD) -> tuple[Array, Integers]:
    """Costs one wait. `cupy.nonzero` would add a second."""
    counts = gpu.download(reduce(gpu, mask, lod, "sum"))
    if not counts.any():
        return gpu.empty(0, np.int64), counts
    return gpu.xp.searchsorted(mask.cumsum(), gpu.xp.arange(1, int(counts.sum()) + 1)), counts


def _sorted_rows(gpu: Gpu, values: Array, lod: LoD) -> Array:
    """Two of CuPy's stable sorts: all rows by value, and then by sequence."""
    keys = gpu.contiguous(values, types_of("sort", values.dtype).working)
    if not keys.size:
        return gpu.empty(keys.shape, np.int64)
    log_choice("sort", "cupy.argsort", "sorting uses CuPy's routine")
    by_value = keys.argsort(axis=0, kind="stable")
    owners = repeat(gpu, gpu.xp.arange(len(lod.lengths), dtype=np.int32 if len(lod.lengths) < 2**31 else np.int64), lod)
    return gpu.xp.take_along_axis(by_value, owners[by_value].argsort(axis=0, kind="stable"), axis=0)


class _Shape(NamedTuple):
    """How rows are laid across a warp. Lengths have no say in it."""

    kernels: dict[str, Kernel]
    alignment: int
    columns: int  # packs of features in a row
    across: int  # lanes in a team
    piece: int
    state_bytes: int  # for a whole row


@functools.lru_cache(1024)
def _choose(operation: str, dtype: np.dtype[Any], features: int) -> _Shape:
    if operation == "repeat":
        row_bytes = features * dtype.itemsize
        dtype = result = working = np.dtype(f"u{math.gcd(row_bytes, 4)}")
        features = row_bytes // dtype.itemsize
    else:
        if dtype.kind == "c":  # sums treat the two parts as features
            dtype, features = np.dtype(dtype.char.lower()), 2 * features
        result, working = types_of(operation, dtype)
    struct = _STRUCTS[operation]
    if struct in ("Sum", "Product") and working.kind == "i":
        working = np.dtype(np.uint64)  # wraps round, where signed overflow is undefined
    peak_and_sum = operation in ("logsumexp", "softmax", "log_softmax")
    state_bytes = 16 if operation.startswith("arg") else working.itemsize * (2 if peak_and_sum else 1)
    pack = math.gcd(features, 16 // dtype.itemsize, 8)
    across = min(1 << (features // pack - 1).bit_length(), _WARP)
    file = "segment_scan" if "cum" in operation else "segment_softmax" if "softmax" in operation else "segment"
    macros: dict[str, Any] = {"OP": struct, "IN": dtype, "WORK": working, "OUT": result, "PACK": pack, "SHORT": _SHORT}
    functions = (f"{verb}_{items}" for verb in ("reduce", "scan", "spread") for items in ("rows", "states"))
    kernels = {function: kernel(file, function, **macros) for function in functions}
    piece = min(_ITEMS_A_LANE * _WARP // across, _LARGEST_PIECE)
    return _Shape(kernels, pack * dtype.itemsize, features // pack, across, piece, features * state_bytes)


class _Walk:
    """The launches of one call, up the tiers of pieces and down again."""

    def __init__(self, gpu: Gpu, values: Array, lod: LoD, operation: str) -> None:
        self.gpu, self.shape = gpu, _choose(operation, values.dtype, math.prod(values.shape[1:]))
        aligned = values.flags.c_contiguous and not values.data.ptr % self.shape.alignment
        self.values = values if aligned else values.copy(order="C")
        self.tiers = tiers_of(lod, self.shape.piece)
        if len(self.tiers) == 1:
            self.offsets = gpu.offsets(lod)
            self.edges = [self.offsets]
        else:
            self.offsets = gpu.table(lod, all_edges, self.shape.piece)
            self.edges, at = [], len(lod.offsets)
            for tier in self.tiers:
                self.edges.append(self.offsets[at : at + len(tier.edges)])
                at += len(tier.edges)
        log_choice(operation, self.shape.kernels["reduce_rows"].file, "one kernel takes every shape")

    def states(self, tier: int) -> Array:
        """Room for a state for each piece of a tier."""
        return self.gpu.empty(self.tiers[tier].pieces * self.shape.state_bytes, np.uint8)

    def up(self, tiers: int, out: Array = None) -> list[Array]:
        """The rows, then the states of this many tiers. With `out`, the last tier's results go there instead."""
        items = [self.values]
        for tier in range(tiers):
            last = out is not None and tier == tiers - 1
            targets = (out, None) if last else (None, self.states(tier))
            items.append(
                self.launch("reduce_states" if tier else "reduce_rows", tier, items[-1], self.offsets, *targets)
            )
        return items

    def down(self, states: Array) -> Array:
        """Each sequence's state, copied to each of its pieces of rows."""
        for tier in range(len(self.tiers) - 1, 0, -1):
            states = self.launch("spread_states", tier, states, self.states(tier - 1))
        return states

    def launch(self, function: str, number: int, *arrays: Array) -> Array:
        """Run a kernel over the pieces of a tier, and return its last argument."""
        shape, tier = self.shape, self.tiers[number]
        teams = _WARP // shape.across
        # A warp takes a piece for each of its teams, or fewer where pieces are long.
        share = max(min(teams * _SHORT * tier.pieces // max(tier.items, 1), teams), 1)
        groups = -(-tier.pieces // share)
        blocks = -(-groups * -(-shape.columns // _WARP) * _WARP // _THREADS)
        any_long = teams > 1 and tier.longest > _SHORT
        layout = self.edges[number], tier.pieces, shape.columns, shape.across, share, groups, any_long
        self.gpu.launch(shape.kernels[function], blocks, _THREADS, *arrays, *layout)
        return arrays[-1]
