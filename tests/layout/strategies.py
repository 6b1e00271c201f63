"""Random layouts, and batches as plain nested lists."""

import itertools

from hypothesis import strategies as st


@st.composite
def level_lengths(draw, most_levels=3):
    """The lengths of each level, outermost first, with many empty sequences."""
    count, levels = draw(st.integers(0, 5)), []
    for _ in range(draw(st.integers(1, most_levels))):
        levels.append(draw(st.lists(st.integers(0, 4), min_size=count, max_size=count)))
        count = sum(levels[-1])
    return levels


def nested(rows, levels):
    """A list of rows, grouped by the lengths of each level."""
    for lengths in reversed(levels):
        entries = iter(rows)
        rows = [list(itertools.islice(entries, length)) for length in lengths]
    return rows


def row_numbers(levels):
    return nested(range(sum(levels[-1])), levels)


def lengths_of(lod):
    return [[b - a for a, b in itertools.pairwise(level.tolist())] for level in lod.levels]


def as_lists(x):
    """A Ragged on the host."""
    return nested(x.values.tolist(), lengths_of(x.lod))
