"""`Ragged`, put together from one part for each of its jobs."""

from cuseq._ragged.display import Display
from cuseq._ragged.exchange import Exchange
from cuseq._ragged.functions import Functions
from cuseq._ragged.indexing import Indexing
from cuseq._ragged.padding import Padding
from cuseq._ragged.reductions import Reductions


class Ragged(Reductions, Functions, Indexing, Padding, Exchange, Display):
    """A batch of sequences: one flat NumPy or CuPy array, and the offsets that divide its rows.

    `lod` is a `LoD` or a single level of offsets. `values` is not copied.
    """


# Pickles name the public class, so that they outlive this file's place in the package.
Ragged.__module__ = "cuseq"


def require_ragged(name: str, x: object) -> Ragged:
    if not isinstance(x, Ragged):
        raise TypeError(f"{name} must be a Ragged, not {type(x).__name__}; see Ragged.from_lengths and from_padded")
    return x
