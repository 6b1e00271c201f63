"""A module's layers in 16-bit integers. They are packed at the first call, and again whenever a weight has changed."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torch.autograd.graph import increment_version

from cuseq._api.rnn_arguments import check_row_count, checked_stack
from cuseq._device import CPU
from cuseq._device.tensors import as_torch_would
from cuseq._layout.lod import LoD
from cuseq._ops import rnn as ops
from cuseq.torch._internals import version_of
from cuseq.torch._operations import arrays, lod_of, needs_gradients, results
from cuseq.torch._rnn.cells import Cell

_DATA: Any = Tensor.data  # the descriptor


class FrozenParameter(nn.Parameter):
    """A parameter whose version counts every change. An ordinary one's misses those that go through `data`."""

    def _set_data(self, value: Tensor) -> None:
        _DATA.__set__(self, value)
        increment_version(self)  # the address may be the same, with new values in it

    data = property(Tensor.detach, _set_data)


def freeze(module: nn.Module) -> None:
    for parameter in module.parameters(recurse=False):
        if type(parameter) is nn.Parameter:
            parameter.__class__ = FrozenParameter


def refuse_training(module: nn.Module, *given: Any) -> None:
    if module.training:
        raise RuntimeError("a quantised module cannot train; call eval() on it, or train the original")
    if needs_gradients(*[each for each in given if isinstance(each, Tensor)]):
        raise RuntimeError("a quantised module has no gradients; call it under torch.no_grad(), or use the original")


class QuantizedLayers:
    """They read the parameters' own memory for the rows that need float32."""

    def __init__(self, module: Any, cell: Cell, weights: list[Tensor], versions: list[Any]) -> None:
        self.versions = versions
        kernel_cell = cell.kernel_cell
        given = arrays(*weights)
        parts = 4 if module.bias else 2
        directions = [[*given[at : at + parts], None, None][:4] for at in range(0, len(given), parts)]
        count = 2 if module.bidirectional else 1
        nested = [directions[at : at + count] for at in range(0, len(directions), count)]
        self._check, layers = checked_stack(nested, None, kernel_cell.gates)
        self._bottom, *above = (ops.Layer(kernel_cell, layer).constant() for layer in layers)
        self._above = tuple(above)
        self._states = len(directions)

    def run(self, x: Tensor, offsets: Tensor | LoD, initial: Sequence[Tensor]) -> list[Tensor]:
        """The top layer's state at every row, then the final states. The rows may lie on several axes."""
        check, bottom = self._check, self._bottom
        with as_torch_would(x):
            values, h0, c0, *_ = *arrays(x, *initial), None, None
            rows = values.reshape(-1, values.shape[-1])
            check_row_count("input", len(rows))
            check.array("input", rows, (len(rows), bottom.inputs))
            lod = offsets if isinstance(offsets, LoD) else lod_of(offsets, "input", len(rows))
            shape = self._states, len(lod.lengths), check.hidden
            carried = check.array("hx", h0, shape), check.array("cx", c0, shape)
            states, lasts = ops.forward_quantized.run(CPU, rows, lod, bottom, self._above, carried)
            return results(states.reshape(*values.shape[:-1], states.shape[1]), *lasts)


def quantized_layers(module: Any, cell: Cell, weights: list[Tensor]) -> QuantizedLayers | None:
    """None on a GPU, and where a change of the weights could go unnoticed. The float32 kernels then run."""
    versions = list(map(_version, weights))
    layers = module._quantized_layers  # read once, since another thread may replace it
    if layers is None or layers.versions != versions:
        layers = None if None in versions else QuantizedLayers(module, cell, weights, versions)
        module._quantized_layers = layers
    return layers


def _version(weight: Tensor) -> tuple[Any, ...] | None:
    if type(weight) is not FrozenParameter or not weight.is_cpu or weight.is_inference():
        return None
    if weight.is_shared():  # type: ignore[no-untyped-call]
        return None  # another process's changes are not counted
    changes = version_of(weight)
    return None if changes is None else (weight.data_ptr(), weight.stride(), changes)
