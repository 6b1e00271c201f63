"""Importing recurrent layers from PyTorch modules. A module is imported only if all the code of its call is known."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from cuseq._device.optional import require
from cuseq._importers import Imported
from cuseq._importers.gates import CellKind
from cuseq._importers.state_dicts import (
    PLAIN_WEIGHTS_REMEDY,
    checked_names,
    is_weight,
    is_weight_source,
    read_state,
    weight_sources_beside,
)

_KNOWN_SOURCES = ("torch.nn.modules.rnn", "cuseq.torch")
# A call's result does not depend on these.
_FREE_METHODS = {
    *("__init__", "reset_parameters", "flatten_parameters"),
    *("__repr__", "__str__", "extra_repr"),
    *("__getstate__", "__setstate__", "__deepcopy__", "__reduce__", "__reduce_ex__"),
    *("state_dict", "load_state_dict", "_save_to_state_dict", "_load_from_state_dict"),
    *("_apply", "to", "cpu", "cuda"),
}


def read_torch(kind: CellKind, source: Any, prefix: str) -> Imported:
    if isinstance(source, Mapping):
        return read_state(kind, source, prefix)
    if not hasattr(source, "named_modules"):
        raise TypeError(f"from_torch takes a torch module or its state dict, not {type(source).__name__}")
    modules = {f"{path}.".removeprefix("."): module for path, module in source.named_modules(remove_duplicate=False)}
    # Collect only names for now, because reading a parametrised weight may change the module.
    keys = [path + name for path, module in modules.items() for name in _names(module)]
    prefix, _ = checked_names(kind, keys, prefix)
    if prefix not in modules:
        raise ValueError(f"prefix={prefix!r} is not the name of a module")
    module = _uncompiled(modules[prefix])
    in_wrapper = weight_sources_beside(prefix, keys)
    if unknown := [*_own_code(module), *_unknown_hooks(module), *_weights_from_outside(module), *in_wrapper]:
        raise ValueError(
            f"cannot import this module: with {', '.join(unknown)}, it may not compute a plain {kind.name}; "
            f"if it does, {PLAIN_WEIGHTS_REMEDY}"
        )
    return read_state(kind, {prefix + name: weight for name, weight in _weights_in_effect(module).items()}, prefix)


def _names(module: Any) -> set[str]:
    """`dir` alone leaves out the parameters of a scripted module."""
    return {*dir(module), *dict(module.named_parameters(recurse=False))}


def _uncompiled(module: Any) -> Any:
    return module if _hooks(module) else getattr(module, "_orig_mod", module)


def _hooks(module: Any) -> list[Any]:
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def _is_pytorchs_scripted(module: Any) -> bool:
    """A traced module does not count, since it may have recorded any hook. It lacks settings such as `hidden_size`."""
    if not (isinstance(module, require("torch").jit.ScriptModule) and hasattr(module, "hidden_size")):
        return False
    return module._c.qualified_name.startswith("__torch__.torch.nn.modules.rnn.")


def _own_code(module: Any) -> list[str]:
    """Describe each method that takes part in a call but comes from neither PyTorch nor cuseq."""
    if _is_pytorchs_scripted(module):
        return []
    classes = type(module).__mro__
    known = next((each for each in classes if each.__module__ in _KNOWN_SOURCES), None)
    if known is None:
        return [f"the class {type(module).__name__}"]
    added = {*vars(module), *(name for each in classes if each not in known.__mro__ for name in vars(each))}
    return [f"its own {name}" for name in sorted(added - _FREE_METHODS) if callable(getattr(known, name, None))]


def _unknown_hooks(module: Any) -> list[str]:
    registry = require("torch").nn.modules.module
    hooks = [*_hooks(module), *registry._global_forward_pre_hooks.values(), *registry._global_forward_hooks.values()]
    return [f"the hook {getattr(hook, '__name__', hook)}" for hook in hooks if not _refreshed_weight(hook)]


def _weights_from_outside(module: Any) -> Iterator[str]:
    """Describe the signs that other code sets a weight before each call, as weight dropout does. It may be stale."""
    refreshed = set(map(_refreshed_weight, _hooks(module)))
    may_be_plain = _is_pytorchs_scripted(module)  # as a loaded one's parameters are
    for name, value in _held(module).items():
        if is_weight_source(name) and name.rpartition("_")[0] not in refreshed:
            yield name
        if is_weight(name) and name not in refreshed and type(value) is require("torch").Tensor and not may_be_plain:
            yield f"a {name} that is not a parameter"
    if _has_patched_flat_weights(module):
        yield "_flat_weights that are not its named weights"


def _has_patched_flat_weights(module: Any) -> bool:
    """Whether a call of PyTorch's module would read other tensors than its named weights."""
    if "_flat_weight_refs" not in vars(module) or hasattr(module, "parametrizations") or module._weights_have_changed():
        return False  # the call would list them afresh
    pairs = zip(module._flat_weights_names, module._flat_weights, strict=False)
    return any(getattr(module, name, None) is not weight for name, weight in pairs)


def _weights_in_effect(module: Any) -> dict[str, Any]:
    """The weights that a call would use after `eval()`. The module stays as it is."""
    if module._forward_pre_hooks or hasattr(module, "parametrizations"):
        module = _copied(module).eval()
    with require("torch").no_grad():
        for refresh in module._forward_pre_hooks.values():
            refresh(module, ())
        values = {name: getattr(module, name) for name in filter(is_weight, _names(module))}
    return {name: value for name, value in values.items() if value is not None}


def _held(module: Any) -> dict[str, Any]:
    return vars(module) | dict(module._parameters.items())


def _refreshed_weight(hook: Any) -> str | None:
    """The name of the weight that this hook sets, if it is PyTorch's pruning, weight norm or spectral norm."""
    source = getattr(type(hook).__call__, "__module__", None)
    if source == "torch.nn.utils.prune":
        return hook._tensor_name
    return hook.name if source in ("torch.nn.utils.weight_norm", "torch.nn.utils.spectral_norm") else None


def _copied(module: Any) -> Any:
    torch = require("torch")
    ready: dict[int, Any] = {}
    for part in module.modules():
        # `deepcopy` cannot copy the tensors that hooks and parametrisations have computed.
        held = [*_held(part).values(), *vars(part).get("_flat_weights", ())]
        ready |= {id(value): value.detach().clone() for value in held if torch.is_tensor(value) and not value.is_leaf}
    return copy.deepcopy(module, ready)
