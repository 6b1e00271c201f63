"""A GRU's weights from PyTorch and Paddle 2, which lay them out as we do."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from cuseq._api.gru_arguments import Weights
from cuseq._device import Array
from cuseq._device.tensors import from_tensor

_PARTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
_PART = "(?P<part>" + "|".join(_PARTS) + ")"
_STACKED = re.compile(_PART + r"_l(?P<layer>\d+)(?P<back>_reverse)?")
# Paddle's GRU also lists its weights cell by cell; its RNN and BiRNN, and either library's GRUCell, only so.
_BY_CELL = re.compile(r"(?:(?:(?P<layer>\d+)\.)?cell(?:_fw|(?P<back>_bw))?\.)?" + _PART)
# What an LSTM's projection, pruning, weight norm or quantisation leaves in a state dict.
_ALTERED = re.compile(r"(parametrizations\.)?(weight|bias)_(ih|hh|hr)|_all_weight_values")


def torch_weights(source: Any, prefix: str) -> Weights:
    if isinstance(source, Mapping):
        return state_weights(source, prefix)
    if not hasattr(source, "named_modules"):
        raise TypeError(f"from_torch takes a torch module or its state dict, not {type(source).__name__}")
    # Attributes hold the weights in effect, where a pruned or parametrised module's state dict holds their sources.
    state = {
        f"{path}.{name}".removeprefix("."): getattr(module, name)
        for path, module in source.named_modules()
        for name in dir(module)
        if _STACKED.fullmatch(name) or name in _PARTS
        if hasattr(getattr(module, name), "dtype")
    }
    return state_weights(state, prefix)


def state_weights(state: Mapping[str, Any], prefix: str) -> Weights:
    """The weights whose keys start with `prefix`, by layer and direction."""
    if not isinstance(state, Mapping):
        raise TypeError(f"state_dict must map names to weights, but is a {type(state).__name__}")
    keys = [key for key in state if isinstance(key, str)]
    if prefix and any(key.startswith(prefix + ".") for key in keys):
        prefix += "."
    names = [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]
    for name in names:
        if _ALTERED.match(name) and not (_STACKED.fullmatch(name) or name in _PARTS):
            raise ValueError(
                f"cannot import {prefix + name!r}, which is not a weight of a plain GRU; "
                "if the GRU is pruned or parametrised, pass the module itself"
            )
    matches = list(filter(None, map(_STACKED.fullmatch, names))) or list(filter(None, map(_BY_CELL.fullmatch, names)))
    if not matches:
        raise ValueError(f"there is no GRU under prefix={prefix!r}; {_prefixes(keys)}")
    found = {(int(m["layer"] or 0), bool(m["back"]), m["part"]): prefix + m[0] for m in matches}
    layers, backs, _ = zip(*found, strict=True)
    return [
        [_direction(state, found, layer, bool(back)) for back in range(1 + any(backs))]
        for layer in range(1 + max(layers))
    ]


def _direction(
    state: Mapping[str, Any], found: dict[tuple[int, bool, str], str], layer: int, back: bool
) -> tuple[Array, ...]:
    present = {part for *_, part in found}
    keys = [found.get((layer, back, part)) for part in _PARTS]
    for part, key in zip(_PARTS, keys, strict=True):
        if key is None and (part in present or part.startswith("weight")):
            raise ValueError(f"the state dict lacks {part}_l{layer}{'_reverse' * back}")
    weights: tuple[Array, ...] = tuple(None if key is None else _array(state[key]) for key in keys)
    shape = np.shape(weights[1])
    if len(shape) != 2 or shape[0] != 3 * shape[1]:
        raise ValueError(f"{keys[1]} has shape {shape}, but a GRU's is (3H, H); an LSTM's is (4H, H), an RNN's (H, H)")
    return weights


def _array(value: Any) -> Array:
    """A tensor of either library as an array; anything else as it is, for `GRU` to check and copy."""
    if type(value).__module__.startswith("paddle"):
        return value.numpy()
    return from_tensor(value) if hasattr(value, "is_cuda") else value


def _prefixes(keys: list[str]) -> str:
    ending = re.compile(r"(.*?)(weight_hh_l0|(0\.)?cell(_fw)?\.weight_hh|weight_hh)")
    prefixes = sorted({match[1] for match in map(ending.fullmatch, keys) if match})
    if prefixes:
        return "recurrent weights are under " + ", ".join(f"prefix={prefix!r}" for prefix in prefixes)
    return "no name ends in weight_hh_l0" + (f" (the first are {keys[:5]})" if keys else "")
