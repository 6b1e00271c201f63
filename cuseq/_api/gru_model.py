"""`GRU`: stacked layers in one or two directions."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from cuseq._api.gru_arguments import Weights, checked_cell, checked_direction, checked_input, checked_like
from cuseq._api.import_keras import read_keras
from cuseq._api.import_onnx import read_onnx
from cuseq._api.import_state import state_weights, torch_weights
from cuseq._device import Array, device_named, device_of
from cuseq._device.transfer import transfer
from cuseq._ops import gru as ops


class GRU:
    """A stack of GRU layers, whose weights are copied and prepared once.

    Args:
        weights: `weights[layer][direction]` is `(w_ih, w_hh, b_ih, b_hh)`, as for `gru`. Every layer has the
            same H and one or two directions; the second runs against the first.
        reset_after, activation, tf32: As for `gru`.
        reverse: Run the first direction from each sequence's last row to its first.
    """

    def __init__(
        self,
        weights: Weights,
        *,
        reset_after: bool = True,
        activation: str = "tanh",
        reverse: bool = False,
        tf32: bool = False,
    ) -> None:
        self._cell = checked_cell(reset_after, activation, reverse, tf32)
        self._layers = [_joined(directions) for directions in _checked_layers(weights)]
        self._prepared = [ops.prepare(layer.w_hh) for layer in self._layers]

    @classmethod
    def from_torch(cls, module_or_state_dict: Any, *, prefix: str = "") -> GRU:
        """From a PyTorch `GRU` or `GRUCell`, or its state dict; `prefix` finds one inside a larger model.

        The weights are copied, and stay on their device. The model computes what the module does after `eval()`.
        """
        return cls(torch_weights(module_or_state_dict, prefix))

    @classmethod
    def from_paddle(cls, state_dict: Mapping[str, Any], *, prefix: str = "") -> GRU:
        """From the state dict of a Paddle 2 or 3 `GRU`, as tensors or arrays; `prefix` finds one in a larger model."""
        return cls(state_weights(state_dict, prefix))

    @classmethod
    def from_onnx(cls, model_or_path: Any, *, node: str | int | None = None) -> GRU:
        """From one GRU node of an ONNX model. Among several, `node` gives its name, or its number counting from 0.

        `clip`, a stored `initial_h`, and activations other than Sigmoid with Tanh or Relu are refused.
        """
        return cls(**read_onnx(model_or_path, node)._asdict())

    @classmethod
    def from_keras(cls, layer: Any) -> GRU:
        """From a built Keras `GRU` or `GRUCell`, an `RNN` of such cells, or a `Bidirectional` that concatenates.

        With `go_backwards`, each state stays beside its row, where Keras lists them last row first. `stateful`, and
        activations other than sigmoid with tanh or relu, are refused.
        """
        return cls(**read_keras(layer)._asdict())

    def __call__(self, x: Any, h0: Array = None, *, lengths: Any = None) -> tuple[Any, Array]:
        """The top layer's states, directions side by side, in the form of `x`; and every last state.

        `h0` and the last states are (layers * directions, sequences, H). Nothing waits for the GPU, except to
        read `lengths` that are on it.
        """
        values, form = checked_input(x, lengths, self._layers[0])
        w_hh = self._layers[0].w_hh
        directions, _, hidden = w_hh.shape
        h0 = checked_like("h0", h0, (len(self._layers) * directions, len(form.lod.lengths), hidden), w_hh)
        lasts = []
        for number, (layer, prepared) in enumerate(zip(self._layers, self._prepared, strict=True)):
            initial = None if h0 is None else h0[number * directions : (number + 1) * directions]
            values, last = ops.forward(values, form.lod, layer, self._cell, initial, prepared)
            lasts.append(last)
        if len(lasts) > 1:
            with device_of(values) as device:
                last = device.xp.concatenate(lasts)
        return form.wrap(values), last

    def to_device(self, device: str) -> GRU:
        """The same model on "cpu", "cuda" or, say, "cuda:3"."""
        target = device_named(device)
        moved = [ops.Layer(*(None if w is None else transfer(w, target) for w in layer)) for layer in self._layers]
        return type(self)([_split(layer) for layer in moved], **self._cell._asdict())

    def __repr__(self) -> str:
        w_hh = self._layers[0].w_hh
        directions, _, hidden = w_hh.shape
        sizes = f"layers={len(self._layers)}, directions={directions}, hidden={hidden}"
        return f"<GRU {sizes}, {w_hh.dtype} on {device_of(w_hh).name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self._cell._asdict()), ([_split(layer) for layer in self._layers],)


GRU.__module__ = "cuseq"


def _checked_layers(weights: Weights) -> list[list[ops.Layer]]:
    """Each direction of each layer, as a layer of its own."""
    lists = (list, tuple)
    if not (
        isinstance(weights, lists)
        and weights
        and all(
            isinstance(layer, lists) and len(layer) in (1, 2) and len(layer) == len(weights[0]) for layer in weights
        )
        and all(isinstance(direction, lists) and len(direction) == 4 for layer in weights for direction in layer)
    ):
        raise ValueError(
            "weights[layer][direction] must be (w_ih, w_hh, b_ih, b_hh), with one direction in every layer or two"
        )
    layers = [
        [checked_direction(given, f" of weights[{n}][{d}]") for d, given in enumerate(layer)]
        for n, layer in enumerate(weights)
    ]
    first = layers[0][0]
    _, gates, hidden = first.w_hh.shape
    for n, layer in enumerate(layers):
        for d, direction in enumerate(layer):
            checked_like(f"w_hh of weights[{n}][{d}]", direction.w_hh[0], (gates, hidden), first.w_hh)
            if (direction.w_ih is None) != (n == 0 and first.w_ih is None):
                raise ValueError(f"weights[{n}][{d}]: w_ih may be None only in the first layer, in all its directions")
            if direction.w_ih is not None:
                inputs = len(layer) * hidden if n else first.w_ih.shape[1]
                checked_like(f"w_ih of weights[{n}][{d}]", direction.w_ih, (gates, inputs), first.w_hh)
    return layers


def _joined(directions: list[ops.Layer]) -> ops.Layer:
    """The directions side by side, in new arrays. A bias that only one of them has is zero in the other."""
    fields = []
    with device_of(directions[0].w_hh) as device:
        for arrays in zip(*directions, strict=True):
            given = next((array for array in arrays if array is not None), None)
            if given is not None:
                parts = [device.zeros(given.shape, given.dtype) if array is None else array for array in arrays]
                given = device.contiguous(device.xp.concatenate(parts))
            fields.append(given)
    return ops.Layer(*fields)


def _split(layer: ops.Layer) -> list[tuple[Array, ...]]:
    directions, gates, _ = layer.w_hh.shape
    w_ih = None if layer.w_ih is None else layer.w_ih.reshape(directions, gates, layer.w_ih.shape[1])
    return [tuple(None if w is None else w[d] for w in (w_ih, *layer[1:])) for d in range(directions)]
