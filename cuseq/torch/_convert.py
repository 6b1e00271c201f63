"""Changing the classes of an existing model's modules to ours."""

import sys
import warnings
from typing import TypeVar

import torch
from torch import nn
from torch.nn.utils import parametrize

from cuseq._ops.crf import MOST_TAGS
from cuseq.torch._crf import CRF
from cuseq.torch._rnn import GRU, LSTM

Model = TypeVar("Model", bound=nn.Module)

# What PyTorch calls its recurrent modules, in their quantised and TorchScript forms too.
_RECURRENT_NAMES = frozenset(f"{kind}{part}" for kind in ("RNN", "GRU", "LSTM") for part in ("", "Cell"))


def convert(model: Model) -> Model:
    """Make every `nn.GRU`, `nn.LSTM` and `torchcrf.CRF` inside a model run on cuseq's kernels, in place.

    Only the class of each module changes. So its parameters, hooks, parametrisations and pruning stay, and optimisers,
    checkpoints and anything else that holds it keep working.

    One warning names every other recurrent module, and says why it was left: for example, an `nn.RNN`, a cell, a
    subclass, or a module that is quantised or is TorchScript. Those modules work as before.

    Args:
        model: The model to convert, which may itself be one of the three modules.

    Returns:
        `model` itself.

    Raises:
        TypeError: If `model` is not a `torch.nn.Module`.

    Examples:
        >>> encoder = torch.nn.LSTM(8, 16)
        >>> model = cuseq.torch.convert(torch.nn.ModuleDict({"encoder": encoder, "output": torch.nn.Linear(16, 3)}))
        >>> type(encoder), isinstance(encoder, torch.nn.LSTM)
        (<class 'cuseq.torch.LSTM'>, True)
    """
    check_is_module(model)
    change_classes(model, "convert")
    return model


def check_is_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")


def change_classes(model: nn.Module, caller: str) -> None:
    replacements = _replacements()
    converted, left = [], []
    for name, module in model.named_modules():
        kind = parametrize.type_before_parametrizations(module)
        if reason := _why_left(module, kind, replacements):
            left.append((name, getattr(module, "original_name", kind.__name__), reason))
        elif kind in replacements:
            converted.append((module, replacements[kind]))
    if left:
        # Before any change, in case warnings are errors.
        lines = [f"  {name or 'the model'} ({kind}): {reason}" for name, kind, reason in left]
        warnings.warn(f"cuseq.torch.{caller} left these modules alone:\n" + "\n".join(lines), stacklevel=3)
    for module, ours in converted:
        _change_class(module, ours)


def _replacements() -> dict[type, type[nn.Module]]:
    replacements: dict[type, type[nn.Module]] = {nn.GRU: GRU, nn.LSTM: LSTM}
    # A model cannot hold a CRF whose package was never imported.
    original_crf = getattr(sys.modules.get("torchcrf"), "CRF", None)
    if isinstance(original_crf, type) and original_crf is not CRF:
        replacements[original_crf] = CRF
    return replacements


def _why_left(module: nn.Module, kind: type, replacements: dict[type, type[nn.Module]]) -> str | None:
    """None if the module can be converted, is ours already, or is not recurrent."""
    if isinstance(module, torch.jit.ScriptModule):
        return "it is TorchScript" if getattr(module, "original_name", None) in {*_RECURRENT_NAMES, "CRF"} else None
    if kind in replacements:
        return _obstacle(module, replacements[kind])
    if isinstance(module, GRU | LSTM | CRF):
        return None
    if any(each.__module__.startswith("torch.ao.") and each.__name__ in _RECURRENT_NAMES for each in kind.__mro__):
        return "it is quantised"
    if isinstance(module, nn.RNNCellBase):
        return "a cell runs one step at a time; the kernels need an nn.GRU or nn.LSTM"
    for original, ours in replacements.items():
        if isinstance(module, original):
            return f"it is of a subclass; derive that from cuseq.torch.{ours.__name__} instead"
    return "there are kernels only for nn.GRU and nn.LSTM" if isinstance(module, nn.RNNBase) else None


def _obstacle(module: nn.Module, ours: type[nn.Module]) -> str | None:
    if getattr(module, "qconfig", None) is not None:
        return "it is set up for quantisation, which finds modules by their exact class"
    if ours is CRF and (tags := vars(module)["num_tags"]) > MOST_TAGS:
        return f"num_tags is {tags}, but the limit is {MOST_TAGS}"
    own = {*vars(module), *dict(module.named_children()), *dict(module.named_parameters(recurse=False))}
    own.update(dict(module.named_buffers(recurse=False)))
    hiding = sorted(name for name in own if callable(vars(ours).get(name)))
    return f"its own {hiding[0]} would hide cuseq's" if hiding else None


def _change_class(module: nn.Module, ours: type[nn.Module]) -> None:
    if parametrize.is_parametrized(module):
        # Its class holds a property for each parametrised tensor, and its copies share that class.
        ours = type(type(module).__name__, (ours,), dict(vars(type(module))))
    module.__class__ = ours
