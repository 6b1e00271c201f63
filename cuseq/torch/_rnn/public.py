"""PyTorch's recurrent modules, with a `forward` that runs on our kernels."""

from typing import Any

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from cuseq import _migrations
from cuseq.torch._rnn.calls import run
from cuseq.torch._rnn.cells import GRU_CELL, LSTM_CELL
from cuseq.torch._rnn.quantized import QuantizedLayers, freeze


class _MayBeQuantized(nn.RNNBase):
    """What `quantize` adds to a module. A converted one has only these defaults."""

    _is_quantized = False
    _quantized_layers: QuantizedLayers | None = None

    def extra_repr(self) -> str:
        """Return what the module prints between its brackets, which says whether it is quantised.

        Examples:
            >>> cuseq.torch.quantize(torch.nn.GRU(4, 8)).extra_repr()
            '4, 8, quantised'
        """
        return super().extra_repr() + ", quantised" * self._is_quantized

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        state.pop("_quantized_layers", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if self._is_quantized:
            freeze(self)


class GRU(_MayBeQuantized, nn.GRU):
    """A subclass of `torch.nn.GRU` that runs on cuseq's kernels, with the same arguments, parameters and results.

    It also accepts jagged nested tensors, and `resets`. Float32 matrix products on a GPU use TF32 only if
    `torch.set_float32_matmul_precision` allows it. Whatever the kernels do not support, such as second derivatives,
    `torch.func`, tracing and export, runs on PyTorch's own operations.

    Examples:
        >>> gru = cuseq.torch.GRU(8, 16, batch_first=True)
        >>> gru.load_state_dict(torch.nn.GRU(8, 16).state_dict())
        <All keys matched successfully>
        >>> output, h_n = gru(torch.randn(2, 5, 8))
        >>> output.shape, h_n.shape
        (torch.Size([2, 5, 16]), torch.Size([1, 2, 16]))
    """

    # `resets` is not keyword-only, because the tracing ONNX exporter passes every default by position.
    def forward(
        self, input: Tensor | PackedSequence, hx: Tensor | None = None, resets: Tensor | None = None
    ) -> tuple[Any, Tensor]:
        """Run the layers over a batch of sequences.

        Args:
            input: A padded batch; a single sequence of shape (steps, input_size); a `PackedSequence`; or a jagged
                nested tensor of shape (sequences, ragged, input_size).
            hx: The initial states, of shape (layers * directions, sequences, hidden_size), without the middle axis for
                a single sequence. The default is zeros.
            resets: Booleans, shaped like `input[..., 0]`. Where one is true, its sequence enters that time step with a
                zero state in every layer, even at the first step. No gradient crosses a reset, and it is a boundary for
                both directions. Packed and jagged input take none.

        Returns:
            The last layer's output at every time step, laid out like `input`, and the final states, shaped like `hx`.

        Examples:
            >>> gru = cuseq.torch.GRU(8, 16)
            >>> x = torch.nested.nested_tensor([torch.randn(3, 8), torch.randn(5, 8)], layout=torch.jagged)
            >>> output, h_n = gru(x)
            >>> [sequence.shape for sequence in output.unbind()]
            [torch.Size([3, 16]), torch.Size([5, 16])]
            >>> h_n.shape
            torch.Size([1, 2, 16])
        """
        return run(self, GRU_CELL, super().forward, input, hx, resets)

    def __prepare_scriptable__(self) -> nn.Module:
        return _for_torchscript(self, GRU, nn.GRU)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrations.recurrent_module(state, GRU_CELL.name))


class LSTM(_MayBeQuantized, nn.LSTM):
    """A subclass of `torch.nn.LSTM` that runs on cuseq's kernels, with the same arguments, parameters and results.

    It accepts the same kinds of input as `GRU`, and uses TF32 and PyTorch's own operations in the same cases. With
    `proj_size` it always runs on PyTorch's operations, with no gain in speed.

    Examples:
        >>> lstm = cuseq.torch.LSTM(8, 16, batch_first=True, bidirectional=True)
        >>> output, (h_n, c_n) = lstm(torch.randn(3, 5, 8))
        >>> output.shape, c_n.shape
        (torch.Size([3, 5, 32]), torch.Size([2, 3, 16]))
    """

    def forward(
        self, input: Tensor | PackedSequence, hx: tuple[Tensor, Tensor] | None = None, resets: Tensor | None = None
    ) -> tuple[Any, tuple[Tensor, Tensor]]:
        """Run the layers over a batch of sequences.

        Args:
            input: A padded batch, a single sequence, a `PackedSequence` or a jagged tensor, as for `GRU.forward`.
            hx: The initial states `(h_0, c_0)`, each shaped as for `GRU.forward`. With `proj_size`, that is the width
                of `h_0`. The default is zeros.
            resets: Booleans, shaped like `input[..., 0]`, that zero both states, as for `GRU.forward`.

        Returns:
            The last layer's output at every time step, laid out like `input`, and the final states `(h_n, c_n)`.

        Examples:
            >>> lstm = cuseq.torch.LSTM(8, 16)
            >>> x, resets = torch.randn(5, 2, 8), torch.zeros(5, 2, dtype=torch.bool)
            >>> resets[3, 1] = True  # sequence 1 starts a new episode at step 3
            >>> output, (h_n, c_n) = lstm(x, resets=resets)
            >>> torch.allclose(output[3:, 1], lstm(x[3:, 1])[0], atol=1e-6)
            True
        """
        return run(self, LSTM_CELL, super().forward, input, hx, resets)

    def __prepare_scriptable__(self) -> nn.Module:
        return _for_torchscript(self, LSTM, nn.LSTM)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_migrations.recurrent_module(state, LSTM_CELL.name))


def _for_torchscript(module: nn.Module, ours: type, original: type[nn.Module]) -> nn.Module:
    """The same module as an object of PyTorch's class, the only one whose `forward` TorchScript can compile."""
    if type(module) is not ours:
        raise NotImplementedError(
            f"torch.jit.script cannot compile {type(module).__name__}, a subclass of cuseq.torch.{ours.__name__}; "
            "use torch.export or torch.jit.trace"
        )
    twin = original.__new__(original)
    twin.__dict__ = module.__dict__
    return twin
