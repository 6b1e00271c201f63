"""Checks a call of a recurrent module, and chooses between our kernels, the original's `forward` and the fallback."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.utils.rnn import PackedSequence

from cuseq._ops.rnn import MOST_HIDDEN
from cuseq.torch._dtypes import FLOATS, is_autocast
from cuseq.torch._fallback import EXPORTING, device_fallback_reason, fallback_reason, log_fallback
from cuseq.torch._forms import check_jagged
from cuseq.torch._internals import (
    dynamo_takes_rnns,
    has_forward_hooks,
    is_any_autocast_enabled,
    is_dynamo_waiting,
    is_in_dual_level,
    untraced_shape,
    weights_in_use,
)
from cuseq.torch._rnn.cells import Cell, as_hx
from cuseq.torch._rnn.episodes import check_resets, past_the_first_step
from cuseq.torch._rnn.fallback import on_fallback, original_serves, unusual_weight
from cuseq.torch._rnn.on_kernels import on_kernels
from cuseq.torch._rnn.quantized import FrozenParameter, refuse_training
from cuseq.torch._rnn.recordable import check_is_exportable
from cuseq.torch._tracing import is_watched, uncompiled

_ORDINARY_TENSORS = frozenset({Tensor, nn.Parameter, FrozenParameter})
_HAS_ONEDNN = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]


def run(module: Any, cell: Cell, original: Callable[..., Any], input: Any, hx: Any, resets: Any) -> Any:
    """`original` is the `forward` of PyTorch's class, bound to the module."""
    is_left_by_dynamo = not dynamo_takes_rnns() if is_dynamo_compiling() else is_dynamo_waiting()
    return (_run_uncompiled if is_left_by_dynamo else _run)(module, cell, original, input, hx, resets)


def _run(module: Any, cell: Cell, original: Callable[..., Any], input: Any, hx: Any, resets: Any) -> Any:
    packed = input if isinstance(input, PackedSequence) else None
    x = packed.data if packed else input
    if not isinstance(x, Tensor):
        return _as_a_node(module, input, hx, resets) if isinstance(x, torch.fx.Proxy) else original(input, hx)
    is_jagged = x.is_nested
    if is_jagged:
        check_jagged("input", x)
    is_beyond_the_original = is_jagged or resets is not None

    weights = weights_in_use(module)
    is_pair = cell.has_memory and isinstance(hx, (tuple, list))
    initial: Sequence[Any] = () if hx is None else hx if is_pair else (hx,)
    if module._is_quantized:
        refuse_training(module, x, *initial, *weights)
    # Most calls are direct. They need no further questions, and go round the dispatcher.
    is_direct = not (is_watched() or is_in_dual_level() or x.is_meta) and _ORDINARY_TENSORS.issuperset(
        map(type, (x.values() if is_jagged else x, *initial, *weights))
    )
    reason = device_fallback_reason(x) if is_direct else _reason_of_a_watched_call(x, packed, initial, weights)
    reason = reason or _lack_of_kernels(module, cell, x)
    if reason and not is_beyond_the_original and original_serves(module, x, packed):
        log_fallback("rnn", reason, x)
        return original(input, hx)

    if error := _misfit(module, cell, x, packed, None if hx is None else initial, weights):
        if is_beyond_the_original:
            raise error
        return original(input, hx)  # which has its own words for it
    if resets is not None:
        check_resets(resets, x, packed)
    return _run_checked(module, cell, weights, x, packed, initial, resets, reason, is_direct)


_run_uncompiled = uncompiled(_run)


def _run_checked(
    module: Any,
    cell: Cell,
    weights: list[Tensor],
    x: Tensor,
    packed: PackedSequence | None,
    initial: Sequence[Tensor],
    resets: Tensor | None,
    reason: str | None,
    is_direct: bool,
) -> tuple[Any, Any]:
    """Settle the dtype, the batch axis and the order of the states, and fall back if there is a `reason`."""
    if is_any_autocast_enabled() and is_autocast(x) and x.dtype in FLOATS and x.dtype != torch.float64:
        dtype = _autocast_dtype(cell, x, packed, initial)
        x, initial, weights = x.to(dtype), _cast(initial, dtype), _cast(weights, dtype)
    is_unbatched = packed is None and x.dim() == 2
    if is_unbatched:
        batch_axis = 0 if module.batch_first else 1
        x = x.unsqueeze(batch_axis)
        initial = [state.unsqueeze(1) for state in initial]
        resets = None if resets is None else resets.unsqueeze(batch_axis)
    if packed and initial:
        initial = _ordered(initial, packed.sorted_indices)
    if resets is not None:
        initial, resets = past_the_first_step(module, initial, resets, is_direct)

    if reason:
        output, lasts = on_fallback(module, cell, weights, x, packed, initial, resets, reason)
    else:
        output, lasts = on_kernels(module, cell, weights, x, packed, initial, resets, is_direct)

    if packed:
        _, batch_sizes, sorted_indices, unsorted_indices = packed
        lasts = _ordered(lasts, unsorted_indices)
        return PackedSequence(output, batch_sizes, sorted_indices, unsorted_indices), as_hx(cell, lasts)
    if is_unbatched:
        return output.squeeze(batch_axis), as_hx(cell, [last.squeeze(1) for last in lasts])
    return output, as_hx(cell, lasts)


def _as_a_node(module: nn.Module, input: Any, hx: Any, resets: Any) -> Any:
    """`torch.fx` keeps the original whole, as one node of its graph, but steps into a subclass."""
    if has_forward_hooks(module):
        raise TypeError(f"torch.fx cannot trace this {type(module).__name__}, which has hooks; make it a leaf module")
    named = {} if resets is None else {"resets": resets}
    return input.tracer.create_proxy("call_module", input.tracer.path_of_module(module), (input, hx), named)


def _reason_of_a_watched_call(
    x: Tensor, packed: PackedSequence | None, initial: Sequence[Any], weights: Sequence[Any]
) -> str | None:
    reason = fallback_reason(x, *[given for given in (*initial, *weights) if isinstance(given, Tensor)])
    if reason == EXPORTING and (packed or x.is_nested):
        check_is_exportable(packed)
        return None  # a fallback would read their lengths, which an exporter cannot
    return reason or unusual_weight(weights)


def _lack_of_kernels(module: Any, cell: Cell, x: Tensor) -> str | None:
    if module.proj_size:
        return "there are no kernels for proj_size"
    kind, base = type(module), cell.original
    if kind.permute_hidden is not base.permute_hidden or kind.check_forward_args is not base.check_forward_args:
        return "a subclass overrides a step of the original's forward"
    if module.hidden_size > MOST_HIDDEN:
        return f"the kernels take at most {MOST_HIDDEN} hidden units"
    return None if x.dtype in FLOATS else f"there are no kernels for {x.dtype}"


def _misfit(
    module: Any,
    cell: Cell,
    x: Tensor,
    packed: PackedSequence | None,
    initial: Sequence[Any] | None,
    weights: Sequence[Tensor],
) -> Exception | None:
    """What is wrong with the input or the initial states, as an error of the type that the original raises."""
    shape = untraced_shape(x)
    axes = (2,) if packed else (3,) if x.is_nested else (2, 3)
    if len(shape) not in axes:
        return ValueError(f"input must have {' or '.join(map(str, axes))} dimensions, got {len(shape)}")
    if x.dtype != weights[0].dtype and not (x.is_floating_point() and is_autocast(x)):
        return ValueError(f"input dtype ({x.dtype}) does not match weight dtype ({weights[0].dtype})")
    if shape[-1] != module.input_size:
        return RuntimeError(
            f"input.size(-1) must be equal to input_size. Expected {module.input_size}, got {shape[-1]}"
        )
    if initial is None:
        return None

    if len(initial) != 1 + cell.has_memory:
        return RuntimeError(f"an {cell.name} expects two hidden states, hx=(h_0, c_0), but got {len(initial)}")
    count = module.num_layers * (2 if module.bidirectional else 1)
    width = module.proj_size or module.hidden_size
    for state in initial:
        if not isinstance(state, Tensor):
            return TypeError(f"an initial state must be a torch.Tensor, not {type(state).__name__}")
        if state.dtype != x.dtype and not is_autocast(x):
            return RuntimeError(f"an initial state is {state.dtype}, but the input is {x.dtype}")
        found = untraced_shape(state)
        if packed:
            expected: tuple[int, ...] = count, _packed_count(packed, found), width
        elif len(shape) == 2:
            expected = count, width
        else:
            expected = count, shape[0 if module.batch_first or x.is_nested else 1], width
        if found != expected:
            return RuntimeError(f"Expected hidden size {expected}, got {list(found)}")
        width = module.hidden_size
    return None


def _packed_count(packed: PackedSequence, state_shape: torch.Size) -> int:
    """The sequences that an initial state must have. Where it is reordered first, it may have spare ones."""
    is_checked_later = packed.sorted_indices is not None or torch.compiler.is_compiling()
    return state_shape[1] if is_checked_later and len(state_shape) == 3 else int(packed.batch_sizes[0])


def _autocast_dtype(cell: Cell, x: Tensor, packed: PackedSequence | None, initial: Sequence[Tensor]) -> torch.dtype:
    """The dtype of the original's results. On a CPU, autocast lowers the states only where oneDNN runs the layer."""
    is_for_onednn = cell.is_in_onednn and packed is None and not x.is_nested and x.dtype == torch.float32
    if not x.is_cpu or (is_for_onednn and _HAS_ONEDNN and torch.backends.mkldnn.enabled):
        return torch.get_autocast_dtype(x.device.type)
    return initial[-1].dtype if initial and initial[-1].is_floating_point() else x.dtype


def _cast(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Autocast spares float64."""
    return [each.to(dtype) if each.is_floating_point() and each.itemsize < 8 else each for each in tensors]


def _ordered(states: Sequence[Tensor], order: Tensor | None) -> Sequence[Tensor]:
    return states if order is None else [state.index_select(1, order) for state in states]
