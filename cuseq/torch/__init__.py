"""Sequence layers for PyTorch that do no work on padding.

`GRU`, `LSTM`, `CRF`, `CTCLoss`, `ctc_loss` and `forced_align` are drop-in replacements for their namesakes in PyTorch,
pytorch-crf and torchaudio. The `segment_` functions and `linear_scan` work along each sequence, with gradients.
`causal_lm_inputs` gives packed rows to a Hugging Face model.
"""

from cuseq._device.optional import require as _require
from cuseq._migrations import publish as _publish

_require("torch")

from cuseq.torch._causal_lm import causal_lm_inputs  # noqa: E402
from cuseq.torch._convert import convert  # noqa: E402
from cuseq.torch._crf import CRF  # noqa: E402
from cuseq.torch._ctc import CTCLoss, ctc_loss, forced_align  # noqa: E402
from cuseq.torch._linear_scan import linear_scan  # noqa: E402
from cuseq.torch._quantize import quantize  # noqa: E402
from cuseq.torch._rnn import GRU, LSTM  # noqa: E402
from cuseq.torch._segment import segment_reduce, segment_repeat, segment_softmax  # noqa: E402

__all__ = [
    "CRF",
    "GRU",
    "LSTM",
    "CTCLoss",
    "causal_lm_inputs",
    "convert",
    "ctc_loss",
    "forced_align",
    "linear_scan",
    "quantize",
    "segment_reduce",
    "segment_repeat",
    "segment_softmax",
]

_publish(__name__)
