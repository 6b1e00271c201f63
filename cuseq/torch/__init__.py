"""Stand-ins for `torch.nn.GRU` and `torchcrf.CRF`, with their parameters and results, that never compute on padding."""

from cuseq._device.optional import require as _require

_require("torch")

from cuseq.torch._crf import CRF  # noqa: E402
from cuseq.torch._gru import GRU  # noqa: E402

__all__ = ["CRF", "GRU"]
