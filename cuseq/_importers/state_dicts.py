"""Importing from the state dicts of PyTorch, and of Paddle 2 and 3. Only their names differ: the layout is ours."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from cuseq._device import Array
from cuseq._device.tensors import from_tensor
from cuseq._importers import Imported
from cuseq._importers.gates import CellKind, right_importer

_PARTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
# A cell's names end after the part.
_WEIGHT = re.compile(rf"(?P<part>{'|'.join(_PARTS)})(_l(?P<layer>\d+)(?P<backward>_reverse)?)?")
# An LSTM's `proj_size` adds `weight_hr_l0` in PyTorch, and `weight_ho` in Paddle.
_PROJECTION = re.compile(r"(parametrizations\.|(\d+\.)?cell(_[fb]w)?\.)?weight_h[ro]([._]|$)")
_QUANTISED = ("_all_weight_values", "_packed_weight")
PLAIN_WEIGHTS_REMEDY = "pass a state dict that holds only the weights that a call uses, under their plain names"
# Paddle's GRU and LSTM list their weights cell by cell, as well as by PyTorch's names. Its RNN and BiRNN have no layer.
_BY_CELL = re.compile(rf"((?P<layer>\d+)\.)?cell(?P<side>_fw|_bw)?\.(?P<part>{'|'.join(_PARTS)})")
_PADDLES_OWN_ENTRY = "StructuredToParameterName@@"

_Slot = tuple[int, bool, str]  # the layer, whether it is the second direction, and the part


def read_state(kind: CellKind, state: Mapping[str, Any], prefix: str) -> Imported:
    """The weights whose keys start with `prefix`, by layer and direction. Nothing else may be there."""
    prefix, names = checked_names(kind, state, prefix)
    if others := [prefix + name for name in names if not is_weight(name)] + weight_sources_beside(prefix, state):
        raise ValueError(
            f"cannot import {others[0]!r}, which is not a weight of a plain {kind.name}; if it comes from pruning or a "
            f"parametrisation, pass the module itself; otherwise {PLAIN_WEIGHTS_REMEDY}, and give any learnt initial "
            "state to each call"
        )
    keys = _keys_by_slot(kind, prefix, names)
    layers, backwards, _ = zip(*keys, strict=True)
    weights = [
        [_direction(kind, state, keys, layer, bool(backward)) for backward in range(1 + any(backwards))]
        for layer in range(1 + max(layers))
    ]
    return Imported(weights, {})


def read_paddle(kind: CellKind, state: Mapping[str, Any], prefix: str) -> Imported:
    if not isinstance(state, Mapping):
        raise TypeError(f"state_dict must map names to weights, but is a {type(state).__name__}")
    renamed = {key: value for key, value in state.items() if key != _PADDLES_OWN_ENTRY}
    prefix, names = _names_under(prefix, renamed)
    by_cell = list(filter(None, map(_BY_CELL.fullmatch, names)))
    if by_cell:
        # Where a bias is turned off, PyTorch's names are on the wrong weights.
        for name in filter(is_weight, names):
            del renamed[prefix + name]
    for match in by_cell:
        renamed[prefix + _pytorchs_name(kind, prefix, match)] = renamed.pop(prefix + match[0])
    return read_state(kind, renamed, prefix)


def is_weight(name: str) -> bool:
    return bool(_WEIGHT.fullmatch(name))


def is_weight_source(name: str) -> bool:
    """Whether a weight is likely to be computed from it, as weight dropout does from `weight_hh_l0_raw`."""
    return is_weight(name.rpartition("_")[0]) and not is_weight(name)


def _names_under(prefix: str, keys: Iterable[Any]) -> tuple[str, list[str]]:
    """The prefix, with its final dot added if that is missing, and the rest of each key that starts with it."""
    names = [key for key in keys if isinstance(key, str)]
    if prefix and any(name.startswith(prefix + ".") for name in names):
        prefix += "."
    return prefix, [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def weight_sources_beside(prefix: str, keys: Iterable[Any]) -> list[str]:
    """Those of the module that holds the one at `prefix`. Such a wrapper sets the weights just before each call."""
    if not prefix:
        return []
    wrapper, names = _names_under(prefix.removesuffix(".").rpartition(".")[0], keys)
    return [wrapper + name for name in names if is_weight_source(name)]


def checked_names(kind: CellKind, keys: Collection[Any], prefix: str) -> tuple[str, list[str]]:
    """`_names_under`, after a check that they are those of a recurrent module with no projection or quantisation."""
    prefix, names = _names_under(prefix, keys)
    for name in names:
        if kind.may_project and _PROJECTION.match(name):
            raise ValueError(
                f"cannot import {prefix + name!r}, the projection of {kind.with_article} with proj_size; "
                f"only cuseq.torch.{kind.name} supports that"
            )
        if name.startswith(_QUANTISED):
            raise ValueError(f"cannot import a quantised {kind.name}; import the model as it was before quantisation")
    if not any(map(is_weight, names)):
        raise ValueError(f"there is no {kind.name} under prefix={prefix!r}; {_prefixes(_names_under('', keys)[1])}")
    return prefix, names


def _keys_by_slot(kind: CellKind, prefix: str, names: list[str]) -> dict[_Slot, str]:
    keys: dict[_Slot, str] = {}
    for match in filter(None, map(_WEIGHT.fullmatch, names)):
        slot = int(match["layer"] or 0), bool(match["backward"]), match["part"]
        key = prefix + match[0]
        if keys.setdefault(slot, key) != key:
            raise ValueError(f"{keys[slot]!r} and {key!r} are both under prefix={prefix!r}; choose one {kind.name}")
    return keys


def _direction(
    kind: CellKind, state: Mapping[str, Any], found: dict[_Slot, str], layer: int, backward: bool
) -> tuple[Array, ...]:
    present = {part for *_, part in found}
    keys = [found.get((layer, backward, part)) for part in _PARTS]
    for part, key in zip(_PARTS, keys, strict=True):
        if key is None and (part in present or part.startswith("weight")):
            raise ValueError(f"the state dict lacks {part}_l{layer}{'_reverse' * backward}")
    weights: tuple[Array, ...] = tuple(None if key is None else _array(state[key]) for key in keys)
    shape = np.shape(weights[1])
    gates = len(kind.gates)
    if not _fits(kind, shape):
        advice = right_importer(lambda other: _fits(other, shape))
        if len(shape) == 2 and shape[0] == shape[1]:
            advice = "; this looks like a plain RNN, which is not supported"
        raise ValueError(
            f"{keys[1]} has shape {shape}, but {kind.with_article}'s is ({gates}H, H), for {gates} gates{advice}"
        )
    return weights


def _fits(kind: CellKind, recurrent_shape: tuple[int, ...]) -> bool:
    return len(recurrent_shape) == 2 and recurrent_shape[0] == len(kind.gates) * recurrent_shape[1]


def _array(value: Any) -> Array:
    """Convert a PyTorch or Paddle tensor to an array. Anything else is left for the model to check and copy."""
    if type(value).__module__.startswith("paddle"):
        return value.numpy()
    return from_tensor(value) if hasattr(value, "is_cuda") else value


def _prefixes(keys: list[str]) -> str:
    ending = re.compile(r"(.*?)(weight_ih_l0|0\.cell(_fw)?\.weight_ih|weight_ih)")
    prefixes = sorted({match[1] for match in map(ending.fullmatch, keys) if match})
    if prefixes:
        return "recurrent weights are under " + ", ".join(f"prefix={prefix!r}" for prefix in prefixes)
    return "no name ends in weight_ih_l0 or weight_ih"


def _pytorchs_name(kind: CellKind, prefix: str, match: re.Match[str]) -> str:
    if not (match["layer"] or match["side"]):
        raise ValueError(
            f"the state dict does not record which way {prefix + 'cell'!r} runs; pass prefix={prefix + 'cell.'!r} to "
            f"run it forwards, and then use cuseq.{kind.name}(model.weights, reverse=True) if it runs backwards"
        )
    return f"{match['part']}_l{match['layer'] or 0}{'_reverse' * (match['side'] == '_bw')}"
