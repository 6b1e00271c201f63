"""Batches as nested Python lists, on which the tests do by hand what a `Ragged` should."""

import numpy as np
from hypothesis import strategies as st

from cuseq import LoD, Ragged


def numbered(*levels, features=(), dtype=np.float32):
    """A batch with these lengths, whose values count up from 1."""
    lod = LoD.from_lengths(*levels)
    shape = (int(lod.offsets[-1]), *features)
    return Ragged(np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(dtype), lod)


def listed(value):
    """A host `Ragged`, array or scalar as nested lists."""
    if isinstance(value, Ragged):
        value = value.to_list()
    return list(map(listed, value)) if isinstance(value, list) else value.tolist()


@st.composite
def batches(draw, features=((), (3,), (2, 3)), depths=(1, 1, 2, 3), dtypes=(np.float32, np.int16)):
    levels, count = [], draw(st.integers(0, 4))
    for _ in range(draw(st.sampled_from(depths))):
        levels.append(draw(st.lists(st.integers(0, 4), min_size=count, max_size=count)))
        count = sum(levels[-1])
    return numbered(*levels, features=draw(st.sampled_from(features)), dtype=draw(st.sampled_from(dtypes)))


def strided(place, x):
    """`x` at that place, as every other row of an array that is stored transposed."""
    return x.with_values(place.put(np.asfortranarray(x.values.repeat(2, axis=0)))[::2])
