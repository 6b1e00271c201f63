"""All that differs between PyTorch's GRU and LSTM."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cuseq._importers.gates import GRU_KIND, LSTM_KIND
from cuseq._ops import rnn as ops

# The output, and the final states: `[h_n]`, or `[h_n, c_n]` for an LSTM. Initial states come in the same order.
Results = tuple[Tensor, Sequence[Tensor]]


class Cell(NamedTuple):
    name: str  # PyTorch's and ONNX's
    original: type[nn.RNNBase]
    kernel_cell: ops.Cell
    has_memory: bool  # whether a cell state goes with the hidden state
    fused: Callable[..., Any]  # the operation that PyTorch's module calls
    # From the input's products, the recurrent ones, the state and the memory: the next state and memory.
    formula: Callable[[Tensor, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
    is_in_onednn: bool
    onnx_gates: tuple[int, ...]  # PyTorch's gates, in ONNX's order
    onnx_attributes: tuple[tuple[str, int], ...]


def as_hx(cell: Cell, states: Sequence[Tensor]) -> Any:
    return tuple(states) if cell.has_memory else states[0]


def _gru_formula(projected: Tensor, recurrent: Tensor, state: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    x_reset, x_update, x_new = projected.chunk(3, 1)
    h_reset, h_update, h_new = recurrent.chunk(3, 1)
    new = torch.tanh(x_new + torch.sigmoid(x_reset + h_reset) * h_new)
    return new + torch.sigmoid(x_update + h_update) * (state - new), memory


def _lstm_formula(projected: Tensor, recurrent: Tensor, state: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    input_gate, forget_gate, new, output_gate = (projected + recurrent).chunk(4, 1)
    memory = torch.sigmoid(forget_gate) * memory + torch.sigmoid(input_gate) * torch.tanh(new)
    return torch.sigmoid(output_gate) * torch.tanh(memory), memory


GRU_CELL = Cell(
    name="GRU",
    original=nn.GRU,
    kernel_cell=ops.GruCell(),
    has_memory=False,
    fused=torch.gru,
    formula=_gru_formula,
    is_in_onednn=False,
    onnx_gates=tuple(map(GRU_KIND.gates.index, GRU_KIND.gate_orders["onnx"])),
    onnx_attributes=(("linear_before_reset", 1),),
)
LSTM_CELL = Cell(
    name="LSTM",
    original=nn.LSTM,
    kernel_cell=ops.LstmCell(),
    has_memory=True,
    fused=torch.lstm,
    formula=_lstm_formula,
    is_in_onednn=True,
    onnx_gates=tuple(map(LSTM_KIND.gates.index, LSTM_KIND.gate_orders["onnx"])),
    onnx_attributes=(),
)
CELLS = {cell.name: cell for cell in (GRU_CELL, LSTM_CELL)}
