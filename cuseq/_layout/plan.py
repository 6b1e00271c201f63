"""Time-major order: row 0 of every sequence, then row 1 of those that have one, and so on."""

from dataclasses import dataclass

import numpy as np

from cuseq._layout.integers import Integers, frozen, longest_first, offsets_of, ranges


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """The time-major order of a batch, from `LoD.plan`. Its arrays are read-only int64.

    Attributes:
        step_offsets: Step `t` is rows `step_offsets[t]:step_offsets[t + 1]` of the time-major array.
        row_index: The source row of each time-major row.
        order: The sequences from longest to shortest; ties keep the caller's order.
    """

    step_offsets: Integers
    row_index: Integers
    order: Integers


def make_plan(offsets: Integers, lengths: Integers, reverse: bool) -> Plan:
    order = longest_first(lengths)
    running = len(lengths) - np.bincount(lengths, minlength=1).cumsum()[:-1]
    steps = np.repeat(np.arange(len(running)), running)
    places = ranges(0, running)
    row_index = (offsets[1:][order] - 1)[places] - steps if reverse else offsets[order][places] + steps
    return Plan(frozen(offsets_of(running)), frozen(row_index), frozen(order))
