"""`Ragged`, put together from one part for each of its jobs."""

from cuseq._layout.integers import check_dense
from cuseq._ragged.arrow_lists import ArrowLists
from cuseq._ragged.awkward_lists import AwkwardLists
from cuseq._ragged.display import Display
from cuseq._ragged.functions import Functions
from cuseq._ragged.ids import Ids
from cuseq._ragged.indexing import Indexing
from cuseq._ragged.padding import Padding
from cuseq._ragged.reductions import Reductions
from cuseq._ragged.torch_layouts import TorchLayouts


class Ragged(Reductions, Functions, Indexing, Padding, Ids, ArrowLists, AwkwardLists, TorchLayouts, Display):
    """A batch of sequences: one flat NumPy or CuPy array, and the offsets that divide its rows.

    `lod` is a `LoD`, a single level of offsets or a list of levels. `values` is not copied.
    """


# Pickles name the public class, so that they outlive this file's place in the package.
Ragged.__module__ = "cuseq"


def require_ragged(name: str, x: object) -> Ragged:
    """`x`, which must be a `Ragged` of dense values."""
    if not isinstance(x, Ragged):
        raise TypeError(f"{name} must be a Ragged, not {type(x).__name__}; see Ragged.from_lengths and from_padded")
    check_dense(f"{name}.values", x.values)
    return x
