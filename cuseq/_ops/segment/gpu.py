"""Launch shapes for the reductions, scans and softmax. segment_walk.cuh says how threads divide the work."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import WARP, WIDEST_LOAD_BYTES, Array, Gpu, Kernel, kernel
from cuseq._layout.integers import Integers, ceil_div, power_of_two_from
from cuseq._layout.lod import LoD, derived, longest_of
from cuseq._ops.segment.kinds import KINDS, types_of

_THREADS = 128
_SHORT = 32  # one team of lanes walks a piece of up to this many items; the whole warp shares a longer one
_ITEMS_PER_LANE = 128
_LARGEST_PIECE = 1024
STRUCTS = {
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
    "cummin": "Min",
    "cummax": "Max",
    "nansum": "NanSum",
    "nanmean": "NanMean",
    "nanmin": "NanMin",
    "nanmax": "NanMax",
}
_FILES = {"reduce": "segment", "scan": "segment_scan", "softmax": "segment_softmax"}


def reduce(gpu: Gpu, values: Array, lod: LoD, operation: str) -> Array:
    if operation == "var":
        return _variance(gpu, values, lod)
    out = gpu.empty((len(lod.lengths), *values.shape[1:]), types_of(operation, values.dtype).result)
    if out.size:
        walk = Walk(gpu, values, lod, operation)
        top = len(walk.tiers) - 1
        walk.launch("reduce_states" if top else "reduce_rows", top, walk.up(top)[-1], walk.offsets, out, None)
    return out


def scan(gpu: Gpu, values: Array, lod: LoD, operation: str) -> Array:
    out = gpu.empty(values.shape, types_of(operation, values.dtype).result)
    if out.size:
        walk = Walk(gpu, values, lod, operation)
        items = walk.up(len(walk.tiers) - 1)
        before = None
        for tier in range(len(walk.tiers) - 1, 0, -1):
            before = walk.launch("scan_states", tier, items[tier], before, walk.states(tier - 1))
        walk.launch("scan_rows", 0, walk.values, before, out)
    return out


def softmax(gpu: Gpu, values: Array, lod: LoD, operation: str) -> Array:
    out = gpu.empty(values.shape, types_of(operation, values.dtype).result)
    if out.size:
        walk = Walk(gpu, values, lod, operation)
        walk.launch("spread_rows", 0, walk.values, walk.down(walk.up(len(walk.tiers))[-1]), out)
    return out


def repeat(gpu: Gpu, array: Array, lod: LoD) -> Array:
    out = gpu.empty((int(lod.offsets[-1]), *array.shape[1:]), array.dtype)
    if out.size:
        walk = Walk(gpu, array, lod, "repeat")
        walk.launch("spread_states", 0, walk.down(walk.values), out)
    return out


def compress(gpu: Gpu, mask: Array, lod: LoD) -> tuple[Array, Integers]:
    """Synchronises once. `cupy.nonzero` would do so a second time."""
    counts = gpu.download(reduce(gpu, mask, lod, "sum"))
    if not counts.any():
        return gpu.empty(0, np.int64), counts
    return gpu.xp.searchsorted(mask.cumsum(), gpu.xp.arange(1, int(counts.sum()) + 1)), counts


def _variance(gpu: Gpu, values: Array, lod: LoD) -> Array:
    """In two passes, since one would lose digits where the mean is large."""
    deviations = repeat(gpu, reduce(gpu, values, lod, "mean"), lod)
    deviations -= values
    deviations *= deviations
    return reduce(gpu, deviations, lod, "mean")


def real_parts(rows: Array) -> Array:
    """Contiguous (rows, features), with the two parts of each complex number as features."""
    return rows.view(rows.dtype.char.lower()) if rows.dtype.kind == "c" else rows


def unsigned_for_sums(struct: str, working: np.dtype[Any]) -> np.dtype[Any]:
    """Unsigned integers wrap round, where signed overflow is undefined."""
    return np.dtype(np.uint64) if struct in ("Sum", "Product") and working.kind == "i" else working


class _Shape(NamedTuple):
    """How rows are laid across a warp. It does not depend on the lengths."""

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
        operation = "max"  # only its state, a bare word, is used
    else:
        if dtype.kind == "c":  # sums treat the two parts as features
            dtype, features = np.dtype(dtype.char.lower()), 2 * features
        result, working = types_of(operation, dtype)
    kind, struct = KINDS[operation], STRUCTS[operation]
    working = unsigned_for_sums(struct, working)
    is_pair = kind.base == "logsumexp" or (kind.averages and kind.skips_nan)
    state_bytes = 16 if kind.gives_positions else working.itemsize * (2 if is_pair else 1)
    pack = math.gcd(features, WIDEST_LOAD_BYTES // dtype.itemsize, 8)
    across = min(power_of_two_from(features // pack), WARP)
    macros: dict[str, Any] = {"OP": struct, "IN": dtype, "WORK": working, "OUT": result, "PACK": pack, "SHORT": _SHORT}
    functions = (f"{verb}_{items}" for verb in ("reduce", "scan", "spread") for items in ("rows", "states"))
    kernels = {function: kernel(_FILES[kind.family], function, **macros) for function in functions}
    piece = min(_ITEMS_PER_LANE * WARP // across, _LARGEST_PIECE)
    return _Shape(kernels, pack * dtype.itemsize, features // pack, across, piece, features * state_bytes)


class _Tier(NamedTuple):
    """Sequences are cut into pieces of bounded size, so that no single warp has to process a long one.

    The items of the lowest tier are rows, and those of each other tier are the pieces of the one below.
    """

    edges: Integers  # piece `i` is items `edges[i]:edges[i + 1]`
    pieces: int
    items: int
    longest: int


def _tiers_of(lod: LoD, size: int) -> list[_Tier]:
    """Tiers of pieces of up to `size` items, lowest first. The highest has one piece for each sequence."""
    offsets, longest = lod.offsets, longest_of(lod)
    if longest <= size:
        return [_Tier(offsets, len(offsets) - 1, offsets.item(-1), longest)]
    return derived(lod, ("tiers", size), lambda: _cut(lod, size))


def _all_edges(lod: LoD, size: int) -> Integers:
    """The offsets, and then the edges of every tier."""
    return np.concatenate([lod.offsets, *(tier.edges for tier in _tiers_of(lod, size))])


def _cut(lod: LoD, size: int) -> list[_Tier]:
    *_, owners, edges = lod.windows(size).levels
    return [_Tier(edges, len(edges) - 1, edges.item(-1), size), *_tiers_of(LoD(owners), size)]


class Walk:
    """The launches of one call, up the tiers of pieces and down again."""

    def __init__(self, gpu: Gpu, values: Array, lod: LoD, operation: str) -> None:
        self.gpu = gpu
        self.shape = _choose(operation, values.dtype, math.prod(values.shape[1:]))
        self.values = gpu.aligned(values, self.shape.alignment)
        self.tiers = _tiers_of(lod, self.shape.piece)
        if len(self.tiers) == 1:
            self.offsets = gpu.offsets(lod)
            self.edges = [self.offsets]
        else:
            self.offsets = gpu.table(lod, _all_edges, self.shape.piece)
            self.edges = []
            at = len(lod.offsets)
            for tier in self.tiers:
                self.edges.append(self.offsets[at : at + len(tier.edges)])
                at += len(tier.edges)

    def states(self, tier: int) -> Array:
        """An uninitialised state for each piece of a tier."""
        return self.gpu.empty(self.tiers[tier].pieces * self.shape.state_bytes, np.uint8)

    def up(self, tiers: int) -> list[Array]:
        """The rows, then the states of this many tiers."""
        items = [self.values]
        for tier in range(tiers):
            function = "reduce_states" if tier else "reduce_rows"
            items.append(self.launch(function, tier, items[-1], self.offsets, None, self.states(tier)))
        return items

    def down(self, states: Array) -> Array:
        """Each sequence's state, copied to each of its pieces of rows."""
        for tier in range(len(self.tiers) - 1, 0, -1):
            states = self.launch("spread_states", tier, states, self.states(tier - 1))
        return states

    def launch(self, function: str, tier_index: int, *arrays: Array) -> Array:
        """Run a kernel over the pieces of a tier, and return its last argument."""
        shape, tier = self.shape, self.tiers[tier_index]
        teams = WARP // shape.across
        # A warp takes a piece for each of its teams, or fewer where pieces are long.
        share = max(min(teams * _SHORT * tier.pieces // max(tier.items, 1), teams), 1)
        groups = ceil_div(tier.pieces, share)
        blocks = ceil_div(groups * ceil_div(shape.columns, WARP) * WARP, _THREADS)
        any_long = int(teams > 1 and tier.longest > _SHORT)
        layout = self.edges[tier_index], tier.pieces, shape.columns, shape.across, share, groups, any_long
        self.gpu.launch(shape.kernels[function], blocks, _THREADS, *arrays, *layout)
        return arrays[-1]
