"""Time-major order: row 0 of every sequence, then row 1 of those that have one, and so on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuseq._layout.integers import Integers, frozen, longest_first, offsets_of, ranges


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """The time-major order of a batch, as returned by `LoD.plan`.

    The sequences are sorted longest first. Time step 0 is row 0 of each of them, time step 1 is row 1 of those that
    have one, and so on. All three arrays are read-only int64.

    Attributes:
        step_offsets: Time step `t` is rows `step_offsets[t]:step_offsets[t + 1]` of the time-major array.
        row_index: For each time-major row, its index in the original flat array.
        order: The indices of the sequences, longest first. Sequences of equal length keep their order.

    Examples:
        >>> plan = cuseq.LoD.from_lengths([2, 3]).plan()
        >>> plan.order, plan.step_offsets
        (array([1, 0]), array([0, 2, 4, 5]))
        >>> np.array(["a0", "a1", "b0", "b1", "b2"])[plan.row_index].tolist()
        ['b0', 'a0', 'b1', 'a1', 'b2']
    """

    step_offsets: Integers
    row_index: Integers
    order: Integers

    def __post_init__(self) -> None:
        for name, array in list(vars(self).items()):
            object.__setattr__(self, name, frozen(array.view()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.step_offsets, self.row_index, self.order)

    def __repr__(self) -> str:
        from cuseq._views.text import plan_text

        return plan_text(self)

    def _repr_html_(self) -> str:
        from cuseq._views.html import plan_html

        return plan_html(self)


def longer_than_each(lengths: Integers) -> Integers:
    """How many lengths exceed 0, 1 and so on, which is the number of sequences in each time step.

    Applied to its own result, it gives back the non-zero lengths, longest first.
    """
    return len(lengths) - np.bincount(lengths, minlength=1).cumsum()[:-1]


def make_plan(offsets: Integers, lengths: Integers, reverse: bool) -> Plan:
    order = longest_first(lengths)
    running = longer_than_each(lengths)
    steps = np.repeat(np.arange(len(running)), running)
    in_step = ranges(0, running)  # each row's position within its time step
    row_index = (offsets[1:][order] - 1)[in_step] - steps if reverse else offsets[order][in_step] + steps
    return Plan(frozen(offsets_of(running)), frozen(row_index), frozen(order))
