"""Evening out the work of many ranks, on `torch.distributed`."""

from cuseq.distributed._rebalance import Route, rebalance

__all__ = ["Route", "rebalance"]
