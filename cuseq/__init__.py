"""Variable-length sequences on NumPy and CuPy: one flat array plus offsets, never padded."""

import importlib as _importlib
import typing as _typing

from cuseq._api.batching import PackedRows, TokenBatchSampler, balance, fill_packs, pack
from cuseq._api.config import get_num_threads, set_num_threads, show_config
from cuseq._api.crf import (
    CRFExpectations,
    CRFGradients,
    crf_expectations,
    crf_gradients,
    crf_log_likelihood,
    crf_log_partition,
    crf_marginals,
    crf_transition_counts,
    viterbi,
    viterbi_nbest,
)
from cuseq._api.crf_spans import crf_spans
from cuseq._api.ctc import CTCGradients, ctc_align, ctc_gradients, ctc_log_likelihood
from cuseq._api.ctc_decoder import CTCDecoder
from cuseq._api.linear_scan import linear_scan
from cuseq._api.ngram_model import NgramModel
from cuseq._api.rnn_layer import GRUGradients, LSTMGradients, gru, gru_gradients, lstm, lstm_gradients
from cuseq._api.rnn_models import GRU, LSTM
from cuseq._api.rows import from_time_major, gather_rows, scatter_rows, to_device, to_time_major
from cuseq._api.segment import log_softmax, logsumexp, rolling, segment_reduce, softmax
from cuseq._api.spans import ctc_spans, tag_spans
from cuseq._api.tag_schemes import AllowedTransitions, allowed_transitions
from cuseq._batch import Batch
from cuseq._layout.lod import LoD
from cuseq._layout.plan import Plan
from cuseq._migrations import publish as _publish
from cuseq._ragged import Ragged
from cuseq._version import __version__

__all__ = [
    "GRU",
    "LSTM",
    "AllowedTransitions",
    "Batch",
    "CRFExpectations",
    "CRFGradients",
    "CTCDecoder",
    "CTCGradients",
    "GRUGradients",
    "LSTMGradients",
    "LoD",
    "NgramModel",
    "PackedRows",
    "Plan",
    "Ragged",
    "TokenBatchSampler",
    "__version__",
    "allowed_transitions",
    "balance",
    "crf_expectations",
    "crf_gradients",
    "crf_log_likelihood",
    "crf_log_partition",
    "crf_marginals",
    "crf_spans",
    "crf_transition_counts",
    "ctc_align",
    "ctc_gradients",
    "ctc_log_likelihood",
    "ctc_spans",
    "fill_packs",
    "from_time_major",
    "gather_rows",
    "get_num_threads",
    "gru",
    "gru_gradients",
    "linear_scan",
    "log_softmax",
    "logsumexp",
    "lstm",
    "lstm_gradients",
    "pack",
    "rolling",
    "scatter_rows",
    "segment_reduce",
    "set_num_threads",
    "show_config",
    "softmax",
    "tag_spans",
    "to_device",
    "to_time_major",
    "viterbi",
    "viterbi_nbest",
]

if not _typing.TYPE_CHECKING:  # with `__getattr__`, a type checker would accept every misspelt name

    def __getattr__(name: str) -> object:
        """Import `cuseq.torch` and the other submodules on first use."""
        if name not in ("bert", "distributed", "hmm", "paddle", "torch"):
            raise AttributeError(f"module 'cuseq' has no attribute {name!r}")
        return _importlib.import_module(f"cuseq.{name}")


_publish(__name__)
