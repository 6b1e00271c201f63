"""`GRU` and `LSTM`: stacked recurrent layers in one or two directions, for inference."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cuseq._api.rnn_arguments import Checker, StackPeepholes, checked_stack, gru_cell, lstm_cell, pair
from cuseq._device import Array, device_named
from cuseq._device.transfer import transfer
from cuseq._importers.gates import GRU_KIND, LSTM_KIND
from cuseq._importers.keras import read_keras
from cuseq._importers.onnx import read_onnx
from cuseq._importers.state_dicts import read_paddle
from cuseq._importers.torch_modules import read_torch
from cuseq._ops import rnn
from cuseq._ops.rnn import StackWeights

if TYPE_CHECKING:
    from typing_extensions import Self


class Stack:
    """The base of `GRU` and `LSTM`. Copies and pickles call the constructor with the weights and `_options`."""

    _is_quantized = False

    def __init__(
        self, cell: rnn.Cell, weights: StackWeights, peepholes: StackPeepholes | None, reverse: bool, tf32: bool
    ) -> None:
        self._options: dict[str, Any] = {"reverse": reverse, "tf32": tf32}
        check, layers = checked_stack(weights, peepholes, cell.gates)
        with check.device as device:
            self._layers = tuple(rnn.keep(device, rnn.Layer(cell, each, reverse, tf32)) for each in layers)
        self._check = Checker.of("w_hh", self._layers[0].directions[0].w_hh, cell.gates)

    @property
    def weights(self) -> list[list[tuple[Array, ...]]]:
        """A copy of the weights, nested as the constructor takes them. Changing the copy does not change the model.

        Examples:
            >>> model = cuseq.GRU.from_torch(torch.nn.GRU(4, 8))
            >>> [array.shape for array in model.weights[0][0]]  # w_ih, w_hh, b_ih, b_hh
            [(24, 4), (24, 8), (24,), (24,)]
        """
        with self._check.device:
            return self._weights(lambda array: array.copy())

    @property
    def hidden_size(self) -> int:
        """The number of hidden units in each direction, H.

        Examples:
            >>> cuseq.GRU.from_torch(torch.nn.GRU(4, 8)).hidden_size
            8
        """
        return self._check.hidden

    @property
    def num_layers(self) -> int:
        """The number of layers.

        Examples:
            >>> cuseq.LSTM.from_torch(torch.nn.LSTM(4, 8, num_layers=2)).num_layers
            2
        """
        return len(self._layers)

    @property
    def bidirectional(self) -> bool:
        """Whether each layer has two directions.

        Examples:
            >>> cuseq.LSTM.from_torch(torch.nn.LSTM(4, 8, bidirectional=True)).bidirectional
            True
        """
        return len(self._layers[0].directions) == 2

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the weights. The input must have the same dtype, and the results do.

        Examples:
            >>> cuseq.GRU.from_torch(torch.nn.GRU(4, 8)).dtype
            dtype('float32')
        """
        return self._layers[0].directions[0].w_hh.dtype

    @property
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


class GRU(Stack):
    """A stack of GRU layers for inference, in one direction or two.

    The model copies its weights and prepares them once, for any number of calls. To load a trained model, use
    `from_torch`, `from_onnx`, `from_keras` or `from_paddle`.

    Args:
        weights: Nested lists in which `weights[layer][direction]` is `(w_ih, w_hh, b_ih, b_hh)`, as in `gru`. All
            layers have the same hidden size H, and the same number of directions, one or two. The second direction
            runs the opposite way to the first.
        reset_after: Whether to apply the reset gate after the recurrent matrix product, as in `gru`.
        activation: The activation of the candidate state, `"tanh"` or `"relu"`.
        reverse: Whether the first direction reads each sequence from its last row to its first.
        tf32: Whether float32 matrix products on a GPU may use TF32, as in `gru`.

    Examples:
        >>> w_ih, w_hh = np.full((3 * 8, 4), 0.1), np.full((3 * 8, 8), 0.1)
        >>> model = cuseq.GRU([[(w_ih, w_hh, None, None)]])
        >>> model
        <GRU layers=1, directions=1, hidden=8, float64 on cpu>
    """

    def __init__(
        self,
        weights: StackWeights,
        *,
        reset_after: bool = True,
        activation: str = "tanh",
        reverse: bool = False,
        tf32: bool = False,
    ) -> None:
        super().__init__(gru_cell(reset_after, activation), weights, None, bool(reverse), bool(tf32))
        self._options |= {"reset_after": bool(reset_after), "activation": activation}

    def __call__(self, x: Any, h0: Array = None, *, lengths: Any = None) -> tuple[Any, Array]:
        """Run the model over every sequence.

        The call synchronises with the GPU only if `lengths` is on the GPU.

        Args:
            x: The input. It is a `Ragged` or, with `lengths`, a flat (rows, features) array or a padded
                (sequences, steps, features) array. With no `lengths`, every sequence of the padded array is full.
            h0: The initial states, of shape (layers * directions, sequences, H). The default is zeros.
            lengths: The length of each sequence, or a `LoD`. Leave it out if `x` is a `Ragged`, or is dense.

        Returns:
            states: The top layer's state at each row, with the directions concatenated, in the form of `x`.
            last: The final states, of shape (layers * directions, sequences, H).

        Examples:
            >>> model = cuseq.GRU.from_torch(torch.nn.GRU(4, 8, bidirectional=True))
            >>> states, last = model(np.ones((5, 4), np.float32), lengths=[2, 1, 2])
            >>> states.shape, last.shape
            ((5, 16), (2, 3, 8))
            >>> model(np.ones((3, 2, 4), np.float32))[0].shape  # three sequences of two steps
            (3, 2, 16)
        """
        states, (last, _) = self._run(x, h0, None, lengths)
        return states, last

    @classmethod
    def from_torch(cls, module_or_state_dict: Any, *, prefix: str = "") -> GRU:
        """Import a PyTorch `GRU` or `GRUCell`.

        The weights are copied, and stay on their device. The model computes what the module does after `eval()`.

        Args:
            module_or_state_dict: The module, a larger model that contains it, or the state dict of either.
            prefix: The name of the GRU inside a larger model, such as `"encoder."`.

        Raises:
            ValueError: If the module has a hook or a `forward` of your own, or a weight that other code sets; or if its
                part of the state dict holds anything but its weights.

        Examples:
            >>> cuseq.GRU.from_torch(torch.nn.GRU(4, 8, num_layers=2))
            <GRU layers=2, directions=1, hidden=8, float32 on cpu>
        """
        return read_torch(GRU_KIND, module_or_state_dict, prefix).build(cls)

    @classmethod
    def from_paddle(cls, state_dict: Mapping[str, Any], *, prefix: str = "") -> GRU:
        """Import a `paddle.nn.GRU` of Paddle 2 or 3 from its state dict.

        Args:
            state_dict: The weights by name, as Paddle tensors or as arrays.
            prefix: The name of the GRU inside a larger model, such as `"encoder."`.

        Examples:
            >>> state_dict = {"rnn.weight_ih_l0": np.zeros((24, 4)), "rnn.weight_hh_l0": np.zeros((24, 8))}
            >>> cuseq.GRU.from_paddle(state_dict, prefix="rnn.")
            <GRU layers=1, directions=1, hidden=8, float64 on cpu>
        """
        return read_paddle(GRU_KIND, state_dict, prefix).build(cls)

    @classmethod
    def from_onnx(cls, model_or_path: Any, *, node: str | int | None = None) -> GRU:
        """Import one GRU node of an ONNX model.

        Args:
            model_or_path: An `onnx.ModelProto`, or the path of an ONNX file.
            node: If the model has several GRU nodes, the name of one, or its index among them.

        Raises:
            ValueError: If the node has `clip`, activations other than Sigmoid with Tanh or Relu, or a non-zero
                `initial_h` that the model stores or computes.

        Examples:
            >>> from onnx import helper, numpy_helper
            >>> w = numpy_helper.from_array(np.zeros((1, 24, 4), np.float32), "W")
            >>> r = numpy_helper.from_array(np.zeros((1, 24, 8), np.float32), "R")
            >>> node = helper.make_node("GRU", ["X", "W", "R"], ["Y"], hidden_size=8)
            >>> cuseq.GRU.from_onnx(helper.make_model(helper.make_graph([node], "encoder", [], [], [w, r])))
            <GRU layers=1, directions=1, hidden=8, float32 on cpu>
        """
        return read_onnx(GRU_KIND, model_or_path, node).build(cls)

    @classmethod
    def from_keras(cls, layer: Any) -> GRU:
        """Import a Keras GRU layer.

        With `go_backwards`, Keras returns the states in reverse order, whereas cuseq keeps each state at the position
        of its input row.

        Args:
            layer: A built `GRU` or `GRUCell`, an `RNN` of such cells, or a `Bidirectional` that concatenates.

        Raises:
            ValueError: If the layer is `stateful`, or has activations other than sigmoid with tanh or relu.

        Examples:
            >>> import keras
            >>> layer = keras.layers.GRU(8)
            >>> layer.build((None, None, 4))
            >>> cuseq.GRU.from_keras(layer)
            <GRU layers=1, directions=1, hidden=8, float32 on cpu>
        """
        return read_keras(GRU_KIND, layer).build(cls)


class LSTM(Stack):
    """A stack of LSTM layers for inference, in one direction or two.

    The model copies its weights and prepares them once, for any number of calls. To load a trained model, use
    `from_torch`, `from_onnx`, `from_keras` or `from_paddle`.

    Args:
        weights: Nested lists in which `weights[layer][direction]` is `(w_ih, w_hh, b_ih, b_hh)`, as in `lstm`. All
            layers have the same hidden size H, and the same number of directions, one or two. The second direction
            runs the opposite way to the first.
        peepholes: None, or nested lists in which `peepholes[layer][direction]` has shape (3, H), as in `lstm`.
        activation: The activation of the candidate and of the cell state, `"tanh"` or `"relu"`.
        reverse: Whether the first direction reads each sequence from its last row to its first.
        tf32: Whether float32 matrix products on a GPU may use TF32, as in `lstm`.

    Examples:
        >>> w_ih, w_hh = np.full((4 * 8, 4), 0.1), np.full((4 * 8, 8), 0.1)
        >>> model = cuseq.LSTM([[(w_ih, w_hh, None, None)]])
        >>> model
        <LSTM layers=1, directions=1, hidden=8, float64 on cpu>
    """

    def __init__(
        self,
        weights: StackWeights,
        *,
        peepholes: StackPeepholes | None = None,
        activation: str = "tanh",
        reverse: bool = False,
        tf32: bool = False,
    ) -> None:
        super().__init__(lstm_cell(peepholes is not None, activation), weights, peepholes, bool(reverse), bool(tf32))
        self._options["activation"] = activation

    def __call__(
        self, x: Any, initial: tuple[Array, Array] | None = None, *, lengths: Any = None
    ) -> tuple[Any, tuple[Array, Array]]:
        """Run the model over every sequence.

        The call synchronises with the GPU only if `lengths` is on the GPU.

        Args:
            x: The input. It is a `Ragged` or, with `lengths`, a flat (rows, features) array or a padded
                (sequences, steps, features) array. With no `lengths`, every sequence of the padded array is full.
            initial: The initial states `(h0, c0)`, each of shape (layers * directions, sequences, H). None stands for
                zeros, in place of the pair or of either part.
            lengths: The length of each sequence, or a `LoD`. Leave it out if `x` is a `Ragged`, or is dense.

        Returns:
            states: The top layer's hidden state at each row, with the directions concatenated, in the form of `x`.
            last: The final states `(h, c)`, each of shape (layers * directions, sequences, H).

        Examples:
            >>> model = cuseq.LSTM.from_torch(torch.nn.LSTM(4, 8, bidirectional=True))
            >>> states, (h, c) = model(np.ones((5, 4), np.float32), lengths=[2, 1, 2])
            >>> states.shape, h.shape
            ((5, 16), (2, 3, 8))
            >>> model(np.ones((3, 2, 4), np.float32))[0].shape  # three sequences of two steps
            (3, 2, 16)
        """
        h0, c0 = pair("initial", initial, "(h0, c0)")
        return self._run(x, h0, c0, lengths)

    @property
    def peepholes(self) -> list[list[Array]] | None:
        """A copy of the peephole weights, nested as the constructor takes them, or None if the model has none.

        Examples:
            >>> weights = np.zeros((32, 4)), np.zeros((32, 8)), None, None
            >>> model = cuseq.LSTM([[weights]], peepholes=[[np.ones((3, 8))]])
            >>> model.peepholes[0][0].shape
            (3, 8)
        """
        with self._check.device:
            return self._peepholes(lambda array: array.copy())

    @classmethod
    def from_torch(cls, module_or_state_dict: Any, *, prefix: str = "") -> LSTM:
        """Import a PyTorch `LSTM` or `LSTMCell`, in the same way as `GRU.from_torch`.

        Args:
            module_or_state_dict: The module, a larger model that contains it, or the state dict of either.
            prefix: The name of the LSTM inside a larger model, such as `"encoder."`.

        Raises:
            ValueError: If the module has a `proj_size`, or for the same causes as a GRU.

        Examples:
            >>> tagger = torch.nn.ModuleDict({"encoder": torch.nn.LSTM(4, 8), "head": torch.nn.Linear(8, 5)})
            >>> cuseq.LSTM.from_torch(tagger.state_dict(), prefix="encoder.")
            <LSTM layers=1, directions=1, hidden=8, float32 on cpu>
        """
        return read_torch(LSTM_KIND, module_or_state_dict, prefix).build(cls)

    @classmethod
    def from_paddle(cls, state_dict: Mapping[str, Any], *, prefix: str = "") -> LSTM:
        """Import a `paddle.nn.LSTM` of Paddle 2 or 3 from its state dict.

        Args:
            state_dict: The weights by name, as Paddle tensors or as arrays.
            prefix: The name of the LSTM inside a larger model, such as `"encoder."`.

        Raises:
            ValueError: If the LSTM has a `proj_size`.

        Examples:
            >>> state_dict = {"rnn.weight_ih_l0": np.zeros((32, 4)), "rnn.weight_hh_l0": np.zeros((32, 8))}
            >>> cuseq.LSTM.from_paddle(state_dict, prefix="rnn.")
            <LSTM layers=1, directions=1, hidden=8, float64 on cpu>
        """
        return read_paddle(LSTM_KIND, state_dict, prefix).build(cls)

    @classmethod
    def from_onnx(cls, model_or_path: Any, *, node: str | int | None = None) -> LSTM:
        """Import one LSTM node of an ONNX model, with its peepholes if it has any.

        Args:
            model_or_path: An `onnx.ModelProto`, or the path of an ONNX file.
            node: If the model has several LSTM nodes, the name of one, or its index among them.

        Raises:
            ValueError: If the node has `clip`, `input_forget`, activations other than Sigmoid with Tanh twice or Relu
                twice, or a non-zero `initial_h` or `initial_c` that the model stores or computes.

        Examples:
            >>> from onnx import helper, numpy_helper
            >>> w = numpy_helper.from_array(np.zeros((1, 32, 4), np.float32), "W")
            >>> r = numpy_helper.from_array(np.zeros((1, 32, 8), np.float32), "R")
            >>> node = helper.make_node("LSTM", ["X", "W", "R"], ["Y"], hidden_size=8)
            >>> cuseq.LSTM.from_onnx(helper.make_model(helper.make_graph([node], "encoder", [], [], [w, r])))
            <LSTM layers=1, directions=1, hidden=8, float32 on cpu>
        """
        return read_onnx(LSTM_KIND, model_or_path, node).build(cls)

    @classmethod
    def from_keras(cls, layer: Any) -> LSTM:
        """Import a Keras LSTM layer.

        With `go_backwards`, Keras returns the states in reverse order, whereas cuseq keeps each state at the position
        of its input row.

        Args:
            layer: A built `LSTM` or `LSTMCell`, an `RNN` of such cells, or a `Bidirectional` that concatenates.

        Raises:
            ValueError: If the layer is `stateful`, or has activations other than sigmoid with tanh or relu.

        Examples:
            >>> import keras
            >>> layer = keras.layers.Bidirectional(keras.layers.LSTM(8))
            >>> layer.build((None, None, 4))
            >>> cuseq.LSTM.from_keras(layer)
            <LSTM layers=1, directions=2, hidden=8, float32 on cpu>
        """
        return read_keras(LSTM_KIND, layer).build(cls)
