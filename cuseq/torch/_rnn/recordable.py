"""The fallbacks on a padded batch that read no values, so that a traced or exported program serves any length.

To find the shapes of its own operation's results, PyTorch unrolls the steps, which fixes the length. Where the length
is to stay open, ONNX gets its GRU or LSTM nodes straight from here, and any other program gets a loop.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value
from torch.nn.functional import linear, pad
from torch.nn.utils.rnn import PackedSequence

from cuseq.torch._internals import cond_op, scan_op
from cuseq.torch._rnn.cells import CELLS, Cell, Results
from cuseq.torch._rnn.stack import Direction, Stack, each_direction, steps_first, summed_in_float32
from cuseq.torch._tracing import Step, sweep


def looped(stack: Stack, x: Tensor, batch_sizes: None, initial: Sequence[Tensor], resets: Tensor) -> Results:
    """`fused`, with the resets after the first step. A traced or exported program keeps each loop as a loop."""
    run_layer = functools.partial(_looped_layer, reset_flags(stack, resets))
    return steps_first(summed_in_float32(run_layer, x), stack, x, initial)


def _looped_layer(
    flags: Sequence[Tensor] | None, cell: Cell, directions: list[Direction], x: Tensor, initial: list[Tensor]
) -> Results:
    """A `RunLayer`, once `flags` is bound."""
    return each_direction(functools.partial(_looped_direction, flags), cell, directions, x, initial)


def reset_flags(stack: Stack, resets: Tensor) -> list[Tensor]:
    """For each direction, (steps, sequences, 1) in the order of its steps: whether to zero the states before one."""
    resets = (resets.transpose(0, 1) if stack.batch_first else resets).unsqueeze(2)
    steps = torch.arange(resets.shape[0], device=resets.device)
    later = resets & (steps > 0).view(-1, 1, 1)
    if not stack.bidirectional:
        return [later]
    return [later, later.index_select(0, (resets.shape[0] - steps) * (steps > 0))]


def _looped_direction(
    flags: Sequence[Tensor] | None,
    cell: Cell,
    direction: Direction,
    projected: Tensor,
    carried: list[Tensor],
    reverse: bool,
) -> Results:
    _, w_hh, _, b_hh, w_hr = direction
    # A sweep takes the weights as one tensor: `w_hh`, with `b_hh` as a last column, above any transposed `w_hr`.
    weights = pad(w_hh, (0, 1)) if b_hh is None else torch.cat([w_hh, b_hh.unsqueeze(1)], 1)
    if w_hr is not None:
        weights = torch.cat([weights, pad(w_hr.t(), (0, 1))])
    side = 1 if reverse else 0  # the Dynamo of PyTorch 2.10 cannot index with a bool
    own_flags = torch.zeros_like(projected[:, :, :1], dtype=torch.bool) if flags is None else flags[side]
    step = (_STEPS if w_hr is None else _PROJECTING_STEPS)[cell.name]
    last, states = sweep(step, torch.cat(carried, 1), projected.flip(0) if reverse else projected, own_flags, weights)
    width = w_hh.shape[1]
    return states.flip(0) if reverse else states, [last[:, :width], last[:, width:]][: len(carried)]


def _step_of(formula: Callable[..., tuple[Tensor, Tensor]], project: Callable[[Tensor, Tensor], Tensor]) -> Step:
    """A step that TorchScript can compile. It carries the state and any memory side by side."""

    def step(carried: Tensor, projected: Tensor, flags: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        gates, width = projected.shape[1], weights.shape[1] - 1
        carried = carried.masked_fill(flags, 0.0)
        # The gradient of a slice needs the number of sequences, which an exported scan cannot save.
        state, memory = torch.split(carried, [width, carried.shape[1] - width], 1)
        recurrent = linear(state, weights[:gates, :width], weights[:gates, width])
        state, memory = formula(projected, recurrent, state, memory)
        state = project(state, weights[gates:, :width])
        return torch.cat([state, memory], 1), state

    return step


def _unprojected(state: Tensor, projection: Tensor) -> Tensor:
    return state


_STEPS = {name: _step_of(cell.formula, _unprojected) for name, cell in CELLS.items()}
_PROJECTING_STEPS = {name: _step_of(cell.formula, torch.matmul) for name, cell in CELLS.items()}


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
    return steps_first(_node_or_loop if has_a_node else functools.partial(_looped_layer, None), stack, x, initial)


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
    node, loop = functools.partial(branch, _node), functools.partial(branch, functools.partial(_looped_layer, None))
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
    weights = torch.stack(list(by_direction))
    hidden = weights.shape[1] // len(cell.onnx_gates)
    # The exporter folds slices into constants, but not a split.
    return torch.cat([weights[:, gate * hidden : (gate + 1) * hidden] for gate in cell.onnx_gates], 1)
