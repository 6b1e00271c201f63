"""Every private name of PyTorch's that this package uses, each with a substitute for a release that lacks it.

A substitute that cannot tell whether something watches a call says that it does. The call then takes a slower route.
"""

import contextlib
import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def _found(name: str, substitute: Any = None) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return substitute


def _perhaps(*_: object) -> bool:
    return True


def _nothing(*_: object) -> None:
    return None


def _assert_now(condition: Tensor, message: str) -> None:
    if not condition:
        raise RuntimeError(message)


# What watches a call.

is_in_func_transform = _found("torch._C:_are_functorch_transforms_active", _perhaps)
SEES_FUNC_TRANSFORMS = is_in_func_transform is not _perhaps
is_in_dispatch_mode = _found("torch.utils._python_dispatch:is_in_torch_dispatch_mode", _perhaps)
is_any_autocast_enabled = _found("torch._C:_is_any_autocast_enabled", _perhaps)
is_batched_gradient = _found("torch._C._functorch:is_legacy_batchedtensor", _perhaps)
# True between the graphs of a compiled function, where Dynamo steps into each function that is called.
is_dynamo_waiting = _found("torch._C._dynamo.eval_frame:get_eval_frame_callback", _perhaps)
_HAS_DUAL_LEVEL = _found("torch.autograd.forward_ad:_current_level") is not None
_HAS_RNN_SWITCH = _found("torch._dynamo.config:allow_rnn") is not None
# Earlier releases of Dynamo may take `torch.compiler.is_exporting()` for true in `torch.compile` too.
_READS_EXPORT_FLAG = torch.__version__ < "2.13" and hasattr(torch.compiler, "_is_exporting_flag")


def is_in_dual_level() -> bool:
    return not _HAS_DUAL_LEVEL or forward_ad._current_level >= 0


def is_exporting() -> bool:
    return torch.compiler._is_exporting_flag if _READS_EXPORT_FLAG else torch.compiler.is_exporting()


def dynamo_takes_rnns() -> bool:
    return not _HAS_RNN_SWITCH or torch._dynamo.config.allow_rnn


# What a recorded graph may hold.

scan = _found("torch._higher_order_ops.scan:scan")
scan_op = _found("torch._higher_order_ops.scan:scan_op")
cond_op = _found("torch._higher_order_ops.cond:cond_op")
assume = _found("torch:_check", _nothing)
assert_in_graph = _found("torch:_assert_async", _assert_now)
mark_static = _found("torch._dynamo:mark_static", _nothing)
_get_tracing_state = _found("torch._C:_get_tracing_state")
_set_tracing_state = _found("torch._C:_set_tracing_state")


def untraced_shape(tensor: Tensor) -> torch.Size:
    """The shape, for a check. The tracer would give tensors, and warn when they are compared."""
    if not (torch.jit.is_tracing() and _get_tracing_state and _set_tracing_state):  # type: ignore[attr-defined, no-untyped-call]
        return tensor.shape
    state = _get_tracing_state()
    _set_tracing_state(None)
    try:
        return tensor.shape
    finally:
        _set_tracing_state(state)


# The wrappers of `torch.func`.

outside_func_transforms = _found("torch._C:_DisableFuncTorch", contextlib.nullcontext)
is_vmapped = _found("torch._C._functorch:is_batchedtensor", lambda tensor: is_wrapped(tensor))
_tracks_gradients = _found("torch._C._functorch:is_gradtrackingtensor")
_is_functional = _found("torch._C._functorch:is_functionaltensor")
_catch_up = _found("torch:_functionalize_sync")
_UNWRAPS = all([_tracks_gradients, _is_functional, _catch_up, outside_func_transforms is not contextlib.nullcontext])


def is_wrapped(tensor: Tensor) -> bool:
    return torch.func.debug_unwrap(tensor, recurse=False) is not tensor


def unwrapped(tensor: Tensor) -> Tensor:
    """The tensor under the wrappers of `grad`, `jvp` and `functionalize`, if those can be removed."""
    while _UNWRAPS and (_tracks_gradients(tensor) or _is_functional(tensor)):
        if _is_functional(tensor):
            _catch_up(tensor)  # a view may lag behind a change to its base
        tensor = torch.func.debug_unwrap(tensor, recurse=False)
    return tensor


# Autograd, jagged tensors and modules.

_function_base = _found("torch._C:_FunctionBase")
# Whether the backward pass that is running was given `retain_graph=True`.
is_graph_retained = _found("torch._C._autograd:_get_current_graph_task_keep_graph", _perhaps)
_HAS_FLAT_WEIGHTS = _found("torch.nn:RNNBase._update_flat_weights") is not None
# How many times a tensor was changed in place, or None if that cannot be known.
version_of = getattr(_found("torch:Tensor._version"), "__get__", _nothing)


def bare_apply(function: Any) -> Callable[..., Any]:
    """An autograd function's `apply`, without the part that only transforms need."""
    return super(torch.autograd.Function, function).apply if _function_base else function.apply


def is_ragged_in_dimension_1(jagged: Tensor) -> bool:
    known = getattr(jagged, "_ragged_idx", None)
    return isinstance(jagged.shape[1], torch.SymInt) if known is None else known == 1


def known_length_range(jagged: Tensor) -> tuple[int | None, int | None]:
    return getattr(jagged, "_maybe_min_seqlen", None), getattr(jagged, "_maybe_max_seqlen", None)


def has_forward_hooks(module: torch.nn.Module) -> bool:
    return bool(getattr(module, "_forward_pre_hooks", None) or getattr(module, "_forward_hooks", None))


def weights_in_use(rnn: Any) -> list[Any]:
    """The tensors that a call of PyTorch's recurrent module would read, which weight dropout may have patched."""
    if not _HAS_FLAT_WEIGHTS:
        return [weight for direction in rnn.all_weights for weight in direction]
    if torch.compiler.is_dynamo_compiling() or not _is_up_to_date(rnn):
        rnn._update_flat_weights()
    return rnn._flat_weights


def _is_up_to_date(rnn: Any) -> bool:
    """Whether the last update saw the present parameters. PyTorch's own test of that is slow."""
    seen, parameters = getattr(rnn, "_flat_weight_refs", ()), rnn._parameters
    for reference, name in zip(seen, rnn._flat_weights_names, strict=False):
        if reference is None or name not in parameters or reference() is not parameters[name]:
            return False
    return bool(seen)
