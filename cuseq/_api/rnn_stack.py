"""Stacked recurrent layers in one or two directions, with any cell."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from cuseq._api.rnn_arguments import Checker
from cuseq._api.rnn_stack_arguments import StackPeepholes, checked_stack
from cuseq._device import Array, device_named
from cuseq._device.transfer import transfer
from cuseq._ops import rnn

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")


class overridable_property(functools.cached_property[T]):
    """An uncached property that instances may assign to, since a user's subclass may have an attribute of that name."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else self.func(instance)


class Stack:
    """The base of `GRU` and `LSTM`. Copies and pickles call the constructor with the weights and `_options`."""

    _is_quantized = False

    def __init__(
        self, cell: rnn.Cell, weights: rnn.StackWeights, peepholes: StackPeepholes | None, reverse: bool, tf32: bool
    ) -> None:
        self._options: dict[str, Any] = {"reverse": reverse, "tf32": tf32}
        check, layers = checked_stack(weights, peepholes, cell.gates)
        with check.device as device:
            self._layers = tuple(rnn.keep(device, rnn.Layer(cell, each, reverse, tf32)) for each in layers)
        self._check = Checker.of("w_hh", self._layers[0].directions[0].w_hh, cell.gates)

    @overridable_property
    def weights(self) -> list[list[tuple[Array, ...]]]:
        """A copy of the weights, nested as the constructor takes them. Changing the copy does not change the model.

        Examples:
            >>> model = cuseq.GRU.from_torch(torch.nn.GRU(4, 8))
            >>> [array.shape for array in model.weights[0][0]]  # w_ih, w_hh, b_ih, b_hh
            [(24, 4), (24, 8), (24,), (24,)]
        """
        with self._check.device:
            return self._weights(lambda array: array.copy())

    @overridable_property
    def hidden_size(self) -> int:
        """The number of hidden units in each direction, H.

        Examples:
            >>> cuseq.GRU.from_torch(torch.nn.GRU(4, 8)).hidden_size
            8
        """
        return self._check.hidden

    @overridable_property
    def num_layers(self) -> int:
        """The number of layers.

        Examples:
            >>> cuseq.LSTM.from_torch(torch.nn.LSTM(4, 8, num_layers=2)).num_layers
            2
        """
        return len(self._layers)

    @overridable_property
    def bidirectional(self) -> bool:
        """Whether each layer has two directions.

        Examples:
            >>> cuseq.LSTM.from_torch(torch.nn.LSTM(4, 8, bidirectional=True)).bidirectional
            True
        """
        return len(self._layers[0].directions) == 2

    @overridable_property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the weights. The input must have the same dtype, and the results do.

        Examples:
            >>> cuseq.GRU.from_torch(torch.nn.GRU(4, 8)).dtype
            dtype('float32')
        """
        return self._layers[0].directions[0].w_hh.dtype

    @overridable_property
    def device(self) -> str:
        """The device that holds the weights: `"cpu"`, or a GPU such as `"cuda:0"`.

        Examples:
            >>> cuseq.GRU.from_torch(torch.nn.GRU(4, 8)).device
            'cpu'
        """
        return self._check.device.name

    def to_device(self, device: str) -> Self:
        """Return a copy of the model on a device. The original stays where it is.

        Args:
            device: `"cpu"`, `"cuda"` for the current GPU, or a numbered GPU such as `"cuda:3"`.

        Examples:
            >>> model = cuseq.GRU.from_torch(torch.nn.GRU(4, 8))
            >>> model.to_device("cpu")  # or "cuda"
            <GRU layers=1, directions=1, hidden=8, float32 on cpu>
        """
        return self._rebuilt(functools.partial(transfer, target=device_named(device)), self._is_quantized)

    def quantize(self) -> Self:
        """Return a copy of the model that multiplies 16-bit integers on a CPU, which is faster and a little less exact.

        It needs no calibration data. A row that 16 bits would not serve well is multiplied in float32, so the states of
        trained models stay within about 1e-3 of the original's. The copy has the same dtype and `weights`. On a GPU,
        and without the compiled kernels, it computes what the original does.

        Examples:
            >>> model = cuseq.LSTM.from_torch(torch.nn.LSTM(64, 128))
            >>> fast = model.quantize()
            >>> fast
            <LSTM layers=1, directions=1, hidden=128, float32 on cpu, quantised>
            >>> x = np.ones((3, 20, 64), np.float32)
            >>> np.allclose(fast(x)[0], model(x)[0], atol=1e-3)
            True
        """
        return self._rebuilt(_itself, is_quantized=True)

    def __repr__(self) -> str:
        directions = self._layers[0].directions
        sizes = f"layers={len(self._layers)}, directions={len(directions)}, hidden={self._check.hidden}"
        place = f"{directions[0].w_hh.dtype} on {self._check.device.name}"
        return f"<{type(self).__name__} {sizes}, {place}{', quantised' * self._is_quantized}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if self._is_quantized:
            return operator.methodcaller("quantize"), (self._rebuilt(_itself, is_quantized=False),)
        return self._constructor(_itself), (self._weights(_itself),)

    def _run(self, x: Any, h0: Array, c0: Array, lengths: Any) -> tuple[Any, rnn.Carried]:
        check = self._check
        bottom = self._layers[0]
        x, form = check.input("x", x, lengths, bottom)
        if h0 is not None or c0 is not None:
            shape = len(self._layers) * len(bottom.directions), len(form.lod.lengths), check.hidden
            h0, c0 = check.array("h0", h0, shape), check.array("c0", c0, shape)
        forward = rnn.forward_quantized if self._is_quantized else rnn.forward_stack
        with check.device as device:
            values = form.flat(device, x)
            states, last = forward.run(device, values, form.lod, bottom, self._layers[1:], (h0, c0))
            return form.wrap(device, states), last

    def _rebuilt(self, convert: Callable[[Array], Array], is_quantized: bool) -> Self:
        model = self._constructor(convert)(self._weights(convert))
        model._is_quantized = is_quantized
        return model

    def _constructor(self, convert: Callable[[Array], Array]) -> Any:
        peepholes = self._peepholes(convert)
        options: dict[str, Any] = self._options | ({"peepholes": peepholes} if peepholes else {})
        return functools.partial(type(self), **options)

    def _weights(self, convert: Callable[[Array], Array]) -> list[list[tuple[Array, ...]]]:
        """The converted weights, in plain tuples so that a pickle names no private class."""

        def converted(direction: rnn.Weights) -> tuple[Array, ...]:
            parts = direction.w_ih, direction.w_hh, direction.b_ih, direction.b_hh
            return tuple(None if part is None else convert(part) for part in parts)

        return [list(map(converted, layer.directions)) for layer in self._layers]

    def _peepholes(self, convert: Callable[[Array], Array]) -> list[list[Array]] | None:
        if self._layers[0].directions[0].peepholes is None:
            return None
        return [[convert(direction.peepholes) for direction in layer.directions] for layer in self._layers]


def _itself(array: Array) -> Array:
    return array
