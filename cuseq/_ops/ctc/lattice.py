"""The description of a batch of CTC lattices that every implementation shares.

A target of L labels has 2L + 1 states: a blank before each label, and one at the end. Kernels take them as L + 1 pairs
of a blank and the label after it. A path enters a pair only from the label before it, so a kernel may sweep all rows
for a strip of pairs, and keep only that strip's last label for the next strip.

Every path takes one score from each row. So an *offset* that a row's scores share can be taken out of them, and added
to the total at the end; left in, it would round away the differences between paths. A row's offset is the best score
of the blank and the target's labels, if that is finite and both it and the blank's are beyond `LARGE` in size. Else it
is 0. Offsets are subtracted in the dtype of the results, and summed in float64 from the first row on.
"""

from typing import Any, NamedTuple

import numpy as np

from cuseq._device import Array, Device
from cuseq._layout.integers import Integers, longest_first, offsets_of
from cuseq._layout.lod import LoD, longest_of

STRIP_PAIRS = 512
LARGE = 1024

Messages = tuple[Array, Array]  # the `table`, and the workspace of all sequences


class Targets(NamedTuple):
    """On the host. Every label is a column of the log-probabilities, and none is the blank."""

    labels: Integers
    lod: LoD
    blank: int


class Problem(NamedTuple):
    device: Any
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, device: Device, log_probs: Array, *_: Any) -> "Problem":
        return cls(device, log_probs.dtype)


class Pitched(NamedTuple):
    """A contiguous array, and how many entries lie between its sequences and between a sequence's rows."""

    array: Array
    sequence_pitch: int  # 0 if it is flat
    row_pitch: int


def pitched(device: Device, array: Array) -> Pitched:
    labels = array.shape[-1]
    if array.ndim == 2:
        return Pitched(device.contiguous(array), 0, labels)
    sequences, steps, _ = array.shape
    if (by_step := array.swapaxes(0, 1)).flags.c_contiguous:
        return Pitched(by_step, labels, sequences * labels)
    return Pitched(device.contiguous(array), steps * labels, labels)


def table(lod: LoD, targets: Targets, workspace_offsets: Integers) -> Integers:
    """One array of: the offsets of the rows, targets and workspaces; the sequences, longest first; the labels."""
    order = longest_first(lod.lengths, longest_of(lod))
    return np.concatenate((lod.offsets, targets.lod.offsets, workspace_offsets, order, targets.labels))


def rows_to_walk(lod: LoD, targets: Targets) -> Integers:
    """The length of each sequence, or 0 if its target is longer: it then scores -inf, and needs no workspace."""
    return lod.lengths * (targets.lod.lengths <= lod.lengths)


def posterior_offsets(lod: LoD, targets: Targets, columns: int) -> Integers:
    """The offsets of a workspace for each row's posteriors.

    They are the blank's and those of each label of the target; or those of the columns, if these are fewer.
    """
    return offsets_of(rows_to_walk(lod, targets) * np.minimum(targets.lod.lengths + 1, columns))
