"""An HMM's operations on a GPU."""

import numpy as np

from cuseq._device import WARP, Array, Gpu, kernel
from cuseq._layout.integers import ceil_div
from cuseq._layout.lod import LoD
from cuseq._ops import rows, segment
from cuseq._ops.hmm import reference
from cuseq._ops.hmm.reference import Expectations, Moments, Normals, Symbols

_THREADS = 256
_WARPS_AN_SM = 64  # which the shares of the moments aim at
_LEAST_ROWS = 8 * WARP  # of a share


def expect(gpu: Gpu, log_densities: Array, lod: LoD, chances: Array, scratch: dict[str, Array]) -> Expectations:
    return reference.expect(log_densities, lod, chances, scratch)


def normal_densities(gpu: Gpu, x: Array, has_nan: bool, normals: Normals, densities: Array) -> None:
    given = gpu.contiguous(x), *x.shape, len(normals.means), *map(gpu.contiguous, normals)
    function = kernel("hmm_normals", "normal_densities", IS_FULL=normals.whitening.ndim == 3)
    gpu.launch(function, ceil_div(densities.size, _THREADS), _THREADS, *given, *_with_strides(gpu, densities))


def normal_moments(gpu: Gpu, x: Array, has_nan: bool, weights: Array, means: Array, is_full: bool) -> Moments:
    count, features = x.shape
    seconds = features if is_full else 1
    warps = means.size * seconds
    shares = max(min(count // _LEAST_ROWS, ceil_div(gpu.limits.sms * _WARPS_AN_SM, warps)), 1)
    partial = gpu.empty((shares, *means.shape, 2 + seconds), np.float64)
    given = gpu.contiguous(x), count, features, len(means), gpu.contiguous(means), *_with_strides(gpu, weights)
    function = kernel("hmm_normals", "normal_moments", IS_FULL=is_full)
    gpu.launch(function, ceil_div(shares * warps * WARP, _THREADS), _THREADS, *given, shares, partial)
    return Moments.of(partial.sum(axis=0), is_full)


def count_symbols(gpu: Gpu, weights: Array, symbols: Symbols) -> Array:
    """Atomics would add in no fixed order, so it sums each symbol's rows as one sequence."""
    if symbols.groups is None:
        values = gpu.download(symbols.values)
        lod = LoD.from_lengths(np.bincount(values, minlength=symbols.count))
        symbols.groups = gpu.upload(values.argsort(kind="stable")), lod
    order, lod = symbols.groups
    return segment.reduce(rows.gather(weights, order), lod, "sum")


def _with_strides(gpu: Gpu, array: Array) -> tuple[Array, int, int]:
    """An array of (rows, components) as the kernels take it."""
    return (array.T, 1, len(array)) if array.flags.f_contiguous else (gpu.contiguous(array), array.shape[1], 1)
