"""The CTC loss and forced alignment. `public` runs `operations` on our kernels, or else `fallback`."""

from cuseq.torch._ctc.public import CTCLoss, ctc_loss, forced_align

__all__ = ["CTCLoss", "ctc_loss", "forced_align"]
