"""The recurrent modules. `calls` checks a call, and sends it to `on_kernels`, the original or `fallback`."""

from cuseq.torch._rnn.public import GRU, LSTM

__all__ = ["GRU", "LSTM"]
