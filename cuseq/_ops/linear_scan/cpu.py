"""The compiled kernel, whose results are bitwise identical to the reference's. Half precision is widened for it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cuseq._device import CPU, Array, threads
from cuseq._device.dtypes import accumulator
from cuseq._layout.lod import LoD
from cuseq._ops.compiled import converted, not_built, readable
from cuseq._ops.linear_scan.shapes import Problem, is_per_row
from cuseq._ops.segment.cpu import as_values
from cuseq._ops.table import Implementation


def _prepare(problem: Problem) -> Callable[..., Array]:
    working = accumulator(problem.dtype)
    kernel = getattr(CPU.kernels, f"linear_scan_{working}")

    def run(x: Array, lod: LoD, decay: Any, initial: Array, reverse: bool) -> Array:
        decays = np.full(problem.features, decay, working) if isinstance(decay, float) else readable(decay, working)
        decay_width = decays.shape[1] if is_per_row(decays) else 0
        values = as_values(x, lod, working)
        out = np.empty(x.shape, working)
        kernel((values, decays, decay_width, readable(initial, working), reverse, out), threads.allowed())
        return converted(out, x.dtype)

    return run


SCAN = Implementation("linear_scan_cpu", not_built, _prepare)
