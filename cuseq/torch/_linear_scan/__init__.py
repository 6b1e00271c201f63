"""Linear recurrences. `public` runs `operations` on our kernels, or else `fallback`."""

from cuseq.torch._linear_scan.public import linear_scan

__all__ = ["linear_scan"]
