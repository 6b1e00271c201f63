"""The plain loop, over all the sequences at once."""

import itertools
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._device.dtypes import accumulator
from cuseq._layout.lod import LoD
from cuseq._ops.linear_scan.shapes import is_per_row


def scan(x: Array, lod: LoD, decay: Any, initial: Array, reverse: bool) -> Array:
    plan = lod.plan(reverse)
    working = accumulator(x.dtype)
    rows = x[plan.row_index].astype(working, copy=False)
    decays = np.broadcast_to(np.asarray(decay[plan.row_index] if is_per_row(decay) else decay, working), rows.shape)
    state = np.zeros((len(plan.order), x.shape[1]), working) if initial is None else initial[plan.order]
    for begin, end in itertools.pairwise(plan.step_offsets.tolist()):
        state = decays[begin:end] * state[: end - begin] + rows[begin:end]
        rows[begin:end] = state
    out = np.empty_like(x)
    out[plan.row_index] = rows
    return out
