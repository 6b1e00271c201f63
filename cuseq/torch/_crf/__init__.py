"""The conditional random field. `public` runs `operations` on our kernels, or else `fallback`."""

from cuseq.torch._crf.public import CRF

__all__ = ["CRF"]
