"""`torch.nn.GRU`'s stand-in. It is no subclass of that, since Dynamo refuses those."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from cuseq.torch._forms import Jagged, Packed, Padded, check_tensor
from cuseq.torch._gru_operations import gru

_DEFAULTS = {"num_layers": 1, "bias": True, "batch_first": False, "dropout": 0.0, "bidirectional": False}


class GRU(nn.Module):
    """`torch.nn.GRU`, with its arguments, parameters, initial values and results. State dicts load both ways.

    It also takes jagged nested tensors, (sequences, ragged, input_size), whose offsets cost one wait on a GPU;
    nothing else waits. Float32 products use TF32 only where `torch.set_float32_matmul_precision` allows it.
    There are no second derivatives, `torch.func` transforms or TorchScript.
    """

    mode = "GRU"
    proj_size = 0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        # The original checks the arguments, and names and shapes the parameters. On "meta" it draws no numbers.
        original = nn.GRU(input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, device="meta")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout, self.bidirectional = bias, batch_first, float(dropout), bidirectional
        names = []
        for name, parameter in original.named_parameters():
            setattr(self, name, nn.Parameter(torch.empty(parameter.shape, device=device, dtype=dtype)))
            names.append(name)
        parts = 4 if bias else 2
        self._all_weights = [names[start : start + parts] for start in range(0, len(names), parts)]
        self.reset_parameters()

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The weights, then any biases, of each direction of each layer."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly within ±1 / √hidden_size."""
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -bound, bound)

    def flatten_parameters(self) -> None:
        """Do nothing: the weights may lie anywhere."""

    def extra_repr(self) -> str:
        changed = [f"{name}={getattr(self, name)}" for name, value in _DEFAULTS.items() if getattr(self, name) != value]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])

    def forward(self, input: Tensor | PackedSequence, hx: Tensor | None = None) -> tuple[Any, Tensor]:
        """The top layer's states, in the form of `input`, and the last ones: (layers * directions, sequences, H)."""
        if hx is not None:
            check_tensor("hx", hx)
        if isinstance(input, PackedSequence):
            packed = Packed(input)
            states, last = self._run(packed, input.data, hx, 2, input.sorted_indices)
            output = PackedSequence(states, input.batch_sizes, input.sorted_indices, input.unsorted_indices)
            return output, last if input.unsorted_indices is None else last.index_select(1, input.unsorted_indices)
        check_tensor("input", input)
        if input.is_nested:
            return self._run(Jagged("input", input), input, hx, 3)
        if input.dim() not in (2, 3):
            raise ValueError(f"GRU: Expected input to be 2D or 3D, got {input.dim()}D instead")
        if hx is not None and hx.dim() != input.dim():
            kind = (
                "batched 3-D input, hx should also be 3"
                if input.dim() == 3
                else "unbatched 2-D input, hx should also be 2"
            )
            raise RuntimeError(f"For {kind}-D but got {hx.dim()}-D tensor")
        if input.dim() == 3:
            return self._run(Padded.of(input, self.batch_first), input, hx, 3)
        batch = input.unsqueeze(0)
        states, last = self._run(Padded.of(batch, True), batch, None if hx is None else hx.unsqueeze(1), 3)
        return states.squeeze(0), last.squeeze(1)

    def _run(
        self, form: Jagged | Packed | Padded, input: Tensor, hx: Tensor | None, dimensions: int, order: Any = None
    ) -> tuple[Tensor, Tensor]:
        directions, weights = 1 + bool(self.bidirectional), self.all_weights
        self._check(input, dimensions, hx, (len(weights), form.offsets.shape[0] - 1, self.hidden_size))
        if hx is not None and order is not None:
            hx = hx.index_select(1, order)
        rows, lasts = form.flatten(input), []
        for start in range(0, len(weights), directions):
            if start and self.training and self.dropout:
                rows = self._dropped(rows, form)
            w_ih, w_hh, *biases = map(_joined, zip(*weights[start : start + directions], strict=True))
            initial = None if hx is None else hx[start : start + directions]
            rows, *others = _autocast(rows, w_ih, w_hh, *(biases or (None, None)), initial)
            rows, last = gru(rows, form.offsets, *others)
            lasts.append(last)
        if rows.is_cpu and rows.requires_grad and not isinstance(form, Packed):
            rows = rows.clone()  # the backward pass reads `rows`, and the original's may be changed in place
        return form.wrap(rows), torch.cat(lasts) if len(lasts) > 1 else last

    def _check(self, input: Tensor, dimensions: int, hx: Tensor | None, hx_shape: tuple[int, ...]) -> None:
        """Raise what the original raises."""
        if input.dim() != dimensions:
            raise RuntimeError(f"input must have {dimensions} dimensions, got {input.dim()}")
        if input.size(-1) != self.input_size:
            raise RuntimeError(
                f"input.size(-1) must be equal to input_size. Expected {self.input_size}, got {input.size(-1)}"
            )
        if hx is not None and hx.shape != hx_shape:
            raise RuntimeError(f"Expected hidden size {hx_shape}, got {list(hx.shape)}")

    def _dropped(self, rows: Tensor, form: Jagged | Packed | Padded) -> Tensor:
        # On the CPU the original draws in time-major order; doing likewise, one seed drops the same units.
        if not rows.is_cpu or isinstance(form, Jagged):
            return nn.functional.dropout(rows, self.dropout)
        if isinstance(form, Padded):
            form = Padded(form.grid, batch_first=False)
        return form.flatten(nn.functional.dropout(form.wrap(rows), self.dropout))


GRU.__module__ = "cuseq.torch"


def _joined(directions: tuple[Tensor, ...]) -> Tensor:
    return torch.cat(directions) if len(directions) > 1 else directions[0]


def _autocast(rows: Tensor, *others: Any) -> list[Any]:
    tensors, kind = [rows, *others], rows.device.type
    if kind == "meta" or not torch.is_autocast_enabled(kind):
        return tensors
    dtype = torch.get_autocast_dtype(kind)
    return [t.to(dtype) if t is not None and t.is_floating_point() and t.itemsize < 8 else t for t in tensors]
