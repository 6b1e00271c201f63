"""The recurrent modules. `calls` checks a call, and sends it to `on_kernels`, `on_pytorch` or the original."""

from cuseq.torch._rnn.modules import GRU, LSTM

__all__ = ["GRU", "LSTM"]
