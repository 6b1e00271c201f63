"""The conditional random field. `module` runs `operations` on our kernels, or else `fallback`."""

from cuseq.torch._crf.module import CRF

__all__ = ["CRF"]
