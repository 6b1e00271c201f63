"""Linear recurrences. `operations` run on our kernels, or else on `plain`."""

from cuseq.torch._linear_scan.public import linear_scan

__all__ = ["linear_scan"]
