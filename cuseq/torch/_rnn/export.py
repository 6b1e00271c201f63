"""Stacked recurrent layers as `torch.export` should record them, where the original's `forward` would not do.

To find the shapes of its own operation's results, PyTorch unrolls the steps, which fixes the length. Where the length
is to stay open, ONNX gets its GRU or LSTM nodes straight from here, and any other program gets a scan.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value
from torch.nn.utils.rnn import PackedSequence

from cuseq._importers.gates import GRU_KIND, LSTM_KIND
from cuseq.torch._internals import cond_op, scan_op
from cuseq.torch._rnn.cells import Cell, Results
from cuseq.torch._rnn.loops import looped_layer, steps_first
from cuseq.torch._rnn.plain import Direction, Stack

_GATE_ORDERS = {
    kind.name: [kind.gates.index(gate) for gate in kind.gate_orders["onnx"]] for kind in (GRU_KIND, LSTM_KIND)
}


def needs_own_export(module: Any, x: Tensor, packed: PackedSequence | None) -> bool:
    """Whether the length is open, or the original would become an ONNX node that lacks its projection."""
    if packed or x.is_nested:
        return False
    steps = x.shape[1 if module.batch_first and x.dim() == 3 else 0]
    return not has_static_value(steps) or bool(module.proj_size and torch.onnx.is_in_onnx_export())


def exported(stack: Stack, x: Tensor, batch_sizes: None, initial: Sequence[Tensor]) -> Results:
    """`fused`, for an exporter."""
    is_projected = initial[0].shape[2] != initial[-1].shape[2]
    has_a_node = torch.onnx.is_in_onnx_export() and not is_projected and cond_op and scan_op
    return steps_first(_node_or_loop if has_a_node else functools.partial(looped_layer, None), stack, x, initial)


def check_is_exportable(packed: PackedSequence | None) -> None:
    """The exporter's version of `pack_padded_sequence` has wrong results, on which the original fails obscurely."""
    if packed and packed.batch_sizes.is_floating_point():
        raise NotImplementedError(
            "torch.export cannot trace pack_padded_sequence; use torch.onnx.export(..., dynamo=False), "
            "or give the module a padded tensor"
        )


def _node_or_loop(cell: Cell, directions: list[Direction], x: Tensor, initial: list[Tensor]) -> Results:
    """ONNX's node in the ONNX model, and a scan in the PyTorch program that comes with it, where a node gives zeros.

    The condition is a node too, so it is false in PyTorch. In ONNX it is a constant, and the optimiser drops the scan.
    """
    weights = [weight for direction in directions for weight in direction if weight is not None]

    def branch(run_layer: Any, x: Tensor, *others: Tensor) -> tuple[Tensor, ...]:
        given = iter(others)
        own = [Direction._make(None if part is None else next(given) for part in each) for each in directions]
        states, lasts = run_layer(cell, own, x, list(given))
        return tuple(result.contiguous() for result in (states, *lasts))

    true = torch.ones((), dtype=torch.bool, device=x.device)
    is_onnx = torch.onnx.ops.symbolic("Identity", [true], dtype=torch.bool, shape=())
    node, loop = functools.partial(branch, _node), functools.partial(branch, functools.partial(looped_layer, None))
    states, *lasts = cond_op(is_onnx, node, loop, tuple(each.detach().clone() for each in (x, *weights, *initial)))
    return states, lasts


def _node(cell: Cell, directions: list[Direction], x: Tensor, initial: list[Tensor]) -> Results:
    w_ih, w_hh, b_ih, b_hh, _ = zip(*directions, strict=True)
    biases = None if b_ih[0] is None else torch.cat([_for_onnx(cell, b_ih), _for_onnx(cell, b_hh)], 1)
    lengths = None
    inputs = [x, _for_onnx(cell, w_ih), _for_onnx(cell, w_hh), biases, lengths, *initial]
    count, sequences, hidden = initial[0].shape
    attributes: dict[str, Any] = {"hidden_size": hidden, "direction": "bidirectional" if count == 2 else "forward"}
    attributes.update(cell.onnx_attributes)
    shapes = [(x.shape[0], count, sequences, hidden), *(state.shape for state in initial)]
    dtypes = [x.dtype] * len(shapes)
    states, *lasts = torch.onnx.ops.symbolic_multi_out(cell.name, inputs, attributes, dtypes=dtypes, shapes=shapes)
    return states.transpose(1, 2).flatten(2), lasts


def _for_onnx(cell: Cell, by_direction: Sequence[Tensor]) -> Tensor:
    """One weight of every direction, stacked, with the gates in ONNX's order."""
    order = _GATE_ORDERS[cell.name]
    weights = torch.stack(list(by_direction))
    hidden = weights.shape[1] // len(order)
    # The exporter folds slices into constants, but not a split.
    return torch.cat([weights[:, gate * hidden : (gate + 1) * hidden] for gate in order], 1)
