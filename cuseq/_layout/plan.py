"""Time-major order: row 0 of every sequence, then row 1 of those that have one, and so on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cuseq._layout import drawing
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

    def __post_init__(self) -> None:
        for name, array in list(vars(self).items()):
            object.__setattr__(self, name, frozen(array.view()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.step_offsets, self.row_index, self.order)

    def __repr__(self) -> str:
        return f"Plan({', '.join(f'{name}={drawing.listed(array)}' for name, array in vars(self).items())})"

    def _repr_html_(self) -> str:
        running, edges = np.diff(self.step_offsets), self.step_offsets
        steps, lengths = drawing.shown(len(running)), np.zeros(len(self.order), np.int64)
        lengths[: running.max(initial=0)] = longer_than_each(running)
        sources = "source rows", [drawing.listed(self.row_index[edges[step] : edges[step + 1]]) for step in steps]
        counts = {"sequence": len(self.order), "step": len(running), "row": len(self.row_index)}
        return drawing.html_view(
            "Plan",
            "of " + ", ".join(drawing.counted(count, noun) for noun, count in counts.items()),
            drawing.html_note(f"order {drawing.listed(self.order)}"),
            drawing.html_bars(("step", "sequences running"), list(map(str, steps)), running, sources),
            drawing.html_profile(lengths),
            drawing.html_note(drawing.saving(lengths)),
        )


# Pickles name the public class, so that they outlive this file's place in the package.
Plan.__module__ = "cuseq"


def longer_than_each(lengths: Integers) -> Integers:
    """How many lengths exceed 0, 1 and so on: the sequences running at each step. Of those, the sorted lengths."""
    return len(lengths) - np.bincount(lengths, minlength=1).cumsum()[:-1]


def make_plan(offsets: Integers, lengths: Integers, reverse: bool) -> Plan:
    order = longest_first(lengths)
    running = longer_than_each(lengths)
    steps = np.repeat(np.arange(len(running)), running)
    places = ranges(0, running)
    row_index = (offsets[1:][order] - 1)[places] - steps if reverse else offsets[order][places] + steps
    return Plan(frozen(offsets_of(running)), frozen(row_index), frozen(order))
