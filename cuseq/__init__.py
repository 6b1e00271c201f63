"""Variable-length sequences on NumPy and CuPy: one flat array plus offsets, never padded."""

from cuseq._api.batching import *  # noqa: F403
from cuseq._api.crf import *  # noqa: F403
from cuseq._api.gru import gru, gru_gradients
from cuseq._api.gru_model import GRU
from cuseq._api.rows import from_time_major, gather_rows, scatter_rows, to_time_major
from cuseq._api.segment import *  # noqa: F403
from cuseq._batch import *  # noqa: F403
from cuseq._layout.lod import LoD
from cuseq._layout.plan import Plan
from cuseq._ragged import Ragged

__version__ = "0.1.0"
