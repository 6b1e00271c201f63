"""Making a copy of a model whose recurrent layers multiply 16-bit integers."""

import contextlib
import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize, prune
from torch.overrides import TorchFunctionMode

from cuseq.torch._convert import Model, change_classes, check_is_module
from cuseq.torch._rnn import GRU, LSTM
from cuseq.torch._rnn.quantized import freeze

_HOOK_REMOVERS: tuple[Any, ...] = prune.remove, nn.utils.remove_weight_norm, nn.utils.remove_spectral_norm


def quantize(model: Model) -> Model:
    """Return a copy of a model for inference, in which every GRU and LSTM multiplies 16-bit integers on a CPU.

    The copy is converted, as by `convert`, which warns of the same modules. It is in evaluation mode, and none of its
    parameters requires a gradient. Its recurrent modules raise `RuntimeError` if they are called in training mode, or
    would need a gradient. Their pruning, weight norm and parametrisations are folded into plain weights.

    It needs no calibration data, and is as exact as `cuseq.GRU.quantize`. On a GPU, wherever PyTorch's own
    operations run, and once its weights are in shared memory, it computes what the original does.

    Args:
        model: Any model, which may itself be a GRU or an LSTM. It is not changed.

    Returns:
        The copy.

    Raises:
        TypeError: If `model` is not a `torch.nn.Module`.

    Examples:
        >>> lstm = torch.nn.LSTM(64, 128)
        >>> fast = cuseq.torch.quantize(lstm)
        >>> fast
        LSTM(64, 128, quantised)
        >>> x = torch.randn(20, 3, 64)
        >>> torch.allclose(fast(x)[0], lstm(x)[0], atol=1e-3)
        True
    """
    check_is_module(model)
    # Tensors that are made in inference mode do not count their changes.
    with torch.inference_mode(False), torch.no_grad():
        with _CopyingComputedTensors():
            copied = copy.deepcopy(model)
        copied.eval()
        change_classes(copied, "quantize")
        for module in list(copied.modules()):
            if isinstance(module, GRU | LSTM) and not module.proj_size:
                _fold_parametrizations(module)
                _fold_hooks(module)
                freeze(module)
                module._is_quantized = True
        for parameter in copied.parameters():
            parameter.requires_grad = False
            parameter.grad = None
    return copied


class _CopyingComputedTensors(TorchFunctionMode):
    """By itself, `deepcopy` refuses a tensor with a gradient's history, such as a pruned weight or a kept state."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **kwargs or {})


def _fold_parametrizations(module: Any) -> None:
    """`remove_parametrizations` would change the module's class, which it may share with the original."""
    if parametrize.is_parametrized(module):
        weights = {name: getattr(module, name) for name in module.parametrizations}
        module.__class__ = parametrize.type_before_parametrizations(module)
        del module.parametrizations
        for name, weight in weights.items():
            setattr(module, name, nn.Parameter(weight.clone()))


def _fold_hooks(module: nn.Module) -> None:
    for name in [name for name, value in vars(module).items() if isinstance(value, Tensor)]:
        for remove in _HOOK_REMOVERS:
            with contextlib.suppress(ValueError):  # it has no such hook
                remove(module, name)
