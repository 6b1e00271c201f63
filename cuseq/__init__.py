"""Variable-length sequences on NumPy and CuPy: one flat array plus offsets, never padded."""

import importlib as _importlib
import typing as _typing

from cuseq._api.batching import PackedRows, TokenBatchSampler, balance, fill_packs, pack
from cuseq._api.config import show_config
from cuseq._api.crf import (
    CRFGradients,
    crf_gradients,
    crf_log_likelihood,
    crf_log_partition,
    crf_marginals,
    crf_transition_counts,
    viterbi,
    viterbi_nbest,
)
from cuseq._api.gru import GRUGradients, gru, gru_gradients
from cuseq._api.gru_model import GRU
from cuseq._api.rows import from_time_major, gather_rows, scatter_rows, to_time_major
from cuseq._api.segment import log_softmax, logsumexp, segment_reduce, softmax
from cuseq._api.tag_schemes import AllowedTransitions, allowed_transitions
from cuseq._batch import Batch
from cuseq._layout.lod import LoD
from cuseq._layout.plan import Plan
from cuseq._ragged import Ragged
from cuseq._version import __version__

__all__ = [
    "GRU",
    "AllowedTransitions",
    "Batch",
    "CRFGradients",
    "GRUGradients",
    "LoD",
    "PackedRows",
    "Plan",
    "Ragged",
    "TokenBatchSampler",
    "__version__",
    "allowed_transitions",
    "balance",
    "crf_gradients",
    "crf_log_likelihood",
    "crf_log_partition",
    "crf_marginals",
    "crf_transition_counts",
    "fill_packs",
    "from_time_major",
    "gather_rows",
    "gru",
    "gru_gradients",
    "log_softmax",
    "logsumexp",
    "pack",
    "scatter_rows",
    "segment_reduce",
    "show_config",
    "softmax",
    "to_time_major",
    "viterbi",
    "viterbi_nbest",
]

if not _typing.TYPE_CHECKING:  # a type checker would take every misspelt name for an adapter

    def __getattr__(name: str) -> object:
        """`cuseq.paddle` and the other adapters load on first use."""
        if name not in ("bert", "distributed", "paddle", "torch"):
            raise AttributeError(f"module 'cuseq' has no attribute {name!r}")
        return _importlib.import_module(f"cuseq.{name}")
