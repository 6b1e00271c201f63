"""Evening out the work between the ranks of a `torch.distributed` job."""

from cuseq._migrations import publish as _publish
from cuseq.distributed._rebalance import Route, rebalance

__all__ = ["Route", "rebalance"]

_publish(__name__)
