"""One GRU or LSTM layer in one direction, and its gradients."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cuseq._api.forms import Form
from cuseq._api.rnn_arguments import Checker, gru_cell, lstm_cell, pair
from cuseq._device import Array
from cuseq._ops import rnn

# Each sequence's hidden state and, for an LSTM, its cell state. The keys are their names in error messages.
_Named = Mapping[str, Array]
_ALL_BUT_SAVED = rnn.Needs(saved=False)


class GRUGradients(NamedTuple):
    """The result of `gru_gradients`: the gradient with respect to each argument of `gru`.

    Each gradient has the shape and form of its argument. The gradient of a weight or bias that was None is None.

    Attributes:
        x: The gradient with respect to the input.
        w_ih: The gradient with respect to the input weights.
        w_hh: The gradient with respect to the recurrent weights.
        b_ih: The gradient with respect to the input bias.
        b_hh: The gradient with respect to the recurrent bias.
        h0: The gradient with respect to the initial states, even if they were left at their default.

    Examples:
        >>> x, w_ih, w_hh = np.ones((5, 4)), np.zeros((24, 4)), np.zeros((24, 8))
        >>> gradients = cuseq.gru_gradients(x, w_ih, w_hh, d_last=np.ones((2, 8)), lengths=[3, 2])
        >>> gradients.w_hh.shape, gradients.h0.shape, gradients.b_hh
        ((24, 8), (2, 8), None)
    """

    x: Any
    w_ih: Array
    w_hh: Array
    b_ih: Array
    b_hh: Array
    h0: Array


def gru(
    x: Any,
    w_ih: Array,
    w_hh: Array,
    b_ih: Array = None,
    b_hh: Array = None,
    *,
    h0: Array = None,
    reverse: bool = False,
    reset_after: bool = True,
    activation: str = "tanh",
    tf32: bool = False,
    lengths: Any = None,
) -> tuple[Any, Array]:
    """Run one GRU layer in one direction over every sequence.

    Below, I is the input size and H is the hidden size. The weights have PyTorch's layout, with the gates in the
    order r, z, n. All arrays must be on one device and have one dtype: float16, bfloat16, float32 or float64. H and
    the number of rows have [limits](limits.md). The call synchronises with the GPU only if `lengths` is on the GPU.

    Args:
        x: The input. It is a `Ragged` or, with `lengths`, a flat (rows, I) array or a padded (sequences, steps, I)
            array. With no `lengths`, every sequence of the padded array is full.
        w_ih: The input weights, of shape (3H, I). Pass None if `x` is already projected to 3H columns.
        w_hh: The recurrent weights, of shape (3H, H).
        b_ih: The input bias, of shape (3H,), or None.
        b_hh: The recurrent bias, of shape (3H,), or None.
        h0: The initial states, of shape (sequences, H). The default is zeros.
        reverse: Whether to read each sequence from its last row to its first.
        reset_after: Whether to apply the reset gate after the recurrent matrix product, as PyTorch does. If false,
            it is applied before the product.
        activation: The activation of the candidate state, `"tanh"` or `"relu"`.
        tf32: Whether float32 matrix products on a GPU may use TF32, which is faster and accurate to about 1e-3.
        lengths: The length of each sequence, or a `LoD`. Leave it out if `x` is a `Ragged`, or is dense.

    Returns:
        states: The hidden state at each row, in the form of `x`.
        last: The final state of each sequence, of shape (sequences, H). An empty sequence keeps its `h0`.

    Examples:
        >>> x = np.ones((5, 4))  # two sequences, of three rows and two
        >>> w_ih, w_hh = np.full((3 * 8, 4), 0.1), np.full((3 * 8, 8), 0.1)
        >>> states, last = cuseq.gru(x, w_ih, w_hh, lengths=[3, 2])
        >>> states.shape, last.shape
        ((5, 8), (2, 8))
    """
    cell = gru_cell(reset_after, activation)
    weights = rnn.Weights(w_ih, w_hh, b_ih, b_hh)
    states, (last,) = _LayerCall(cell, x, lengths, weights, {"h0": h0}, reverse, tf32).forward()
    return states, last


def gru_gradients(
    x: Any,
    w_ih: Array,
    w_hh: Array,
    b_ih: Array = None,
    b_hh: Array = None,
    *,
    d_states: Any = None,
    d_last: Array = None,
    states: Any = None,
    h0: Array = None,
    reverse: bool = False,
    reset_after: bool = True,
    activation: str = "tanh",
    tf32: bool = False,
    lengths: Any = None,
) -> GRUGradients:
    """Backpropagate through `gru`: compute the gradients of a loss with respect to its arguments.

    Repeating a call gives bitwise identical results. The other arguments are as in `gru`.

    Args:
        d_states: The gradient of the loss with respect to the states, in the form of `x`. The default is zeros.
        d_last: The gradient of the loss with respect to the final states, of shape (sequences, H). The default is
            zeros.
        states: The states that `gru` returned for the same arguments. On a GPU they save a forward pass.

    Returns:
        A `GRUGradients` named tuple.

    Examples:
        >>> x, w_ih, w_hh = np.ones((5, 4)), np.full((24, 4), 0.1), np.full((24, 8), 0.1)
        >>> states, _ = cuseq.gru(x, w_ih, w_hh, lengths=[3, 2])
        >>> d_states = 2 * states  # for the loss (states**2).sum()
        >>> gradients = cuseq.gru_gradients(x, w_ih, w_hh, d_states=d_states, states=states, lengths=[3, 2])
        >>> gradients.x.shape, gradients.w_hh.shape
        ((5, 4), (24, 8))
    """
    cell = gru_cell(reset_after, activation)
    weights = rnn.Weights(w_ih, w_hh, b_ih, b_hh)
    call = _LayerCall(cell, x, lengths, weights, {"h0": h0}, reverse, tf32)
    d_x, d, (d_h0,) = call.backward(d_states, {"d_last": d_last}, states)
    return GRUGradients(d_x, d.w_ih, d.w_hh, d.b_ih, d.b_hh, d_h0)


class LSTMGradients(NamedTuple):
    """The result of `lstm_gradients`: the gradient with respect to each argument of `lstm`.

    Each gradient has the shape and form of its argument. The gradient of a weight or bias that was None is None.

    Attributes:
        x: The gradient with respect to the input.
        w_ih: The gradient with respect to the input weights.
        w_hh: The gradient with respect to the recurrent weights.
        b_ih: The gradient with respect to the input bias.
        b_hh: The gradient with respect to the recurrent bias.
        h0: The gradient with respect to the initial hidden states, even if they were left at their default.
        c0: The gradient with respect to the initial cell states, likewise.
        peepholes: The gradient with respect to the peephole weights.

    Examples:
        >>> x, w_ih, w_hh = np.ones((5, 4)), np.zeros((32, 4)), np.zeros((32, 8))
        >>> gradients = cuseq.lstm_gradients(x, w_ih, w_hh, d_states=np.ones((5, 8)), lengths=[3, 2])
        >>> gradients.w_hh.shape, gradients.c0.shape, gradients.peepholes
        ((32, 8), (2, 8), None)
    """

    x: Any
    w_ih: Array
    w_hh: Array
    b_ih: Array
    b_hh: Array
    h0: Array
    c0: Array
    peepholes: Array


def lstm(
    x: Any,
    w_ih: Array,
    w_hh: Array,
    b_ih: Array = None,
    b_hh: Array = None,
    *,
    h0: Array = None,
    c0: Array = None,
    reverse: bool = False,
    peepholes: Array = None,
    activation: str = "tanh",
    tf32: bool = False,
    lengths: Any = None,
) -> tuple[Any, tuple[Array, Array]]:
    """Run one LSTM layer in one direction over every sequence.

    Below, I is the input size and H is the hidden size. The weights have PyTorch's layout, with the gates in the
    order i, f, g, o. The rules for dtypes, devices and synchronisation, and the [limits](limits.md), are as in `gru`.

    Args:
        x: The input. It is a `Ragged` or, with `lengths`, a flat (rows, I) array or a padded (sequences, steps, I)
            array. With no `lengths`, every sequence of the padded array is full.
        w_ih: The input weights, of shape (4H, I). Pass None if `x` is already projected to 4H columns.
        w_hh: The recurrent weights, of shape (4H, H).
        b_ih: The input bias, of shape (4H,), or None.
        b_hh: The recurrent bias, of shape (4H,), or None.
        h0: The initial hidden states, of shape (sequences, H). The default is zeros.
        c0: The initial cell states, of shape (sequences, H). The default is zeros.
        reverse: Whether to read each sequence from its last row to its first.
        peepholes: The peephole weights, of shape (3, H), or None. The first two rows multiply the previous cell
            state in the gates i and f. The third multiplies the new cell state in the gate o.
        activation: The activation of the candidate and of the cell state, `"tanh"` or `"relu"`.
        tf32: Whether float32 matrix products on a GPU may use TF32, which is faster and accurate to about 1e-3.
        lengths: The length of each sequence, or a `LoD`. Leave it out if `x` is a `Ragged`, or is dense.

    Returns:
        states: The hidden state at each row, in the form of `x`.
        last: The final states `(h, c)`, each of shape (sequences, H). An empty sequence keeps its `h0` and `c0`.

    Examples:
        >>> x = np.ones((5, 4))  # two sequences, of three rows and two
        >>> w_ih, w_hh = np.full((4 * 8, 4), 0.1), np.full((4 * 8, 8), 0.1)
        >>> states, (h, c) = cuseq.lstm(x, w_ih, w_hh, lengths=[3, 2])
        >>> states.shape, h.shape, c.shape
        ((5, 8), (2, 8), (2, 8))
    """
    cell = lstm_cell(peepholes is not None, activation)
    weights = rnn.Weights(w_ih, w_hh, b_ih, b_hh, peepholes)
    states, (h, c) = _LayerCall(cell, x, lengths, weights, {"h0": h0, "c0": c0}, reverse, tf32).forward()
    return states, (h, c)


def lstm_gradients(
    x: Any,
    w_ih: Array,
    w_hh: Array,
    b_ih: Array = None,
    b_hh: Array = None,
    *,
    d_states: Any = None,
    d_last: tuple[Array, Array] | None = None,
    h0: Array = None,
    c0: Array = None,
    reverse: bool = False,
    peepholes: Array = None,
    activation: str = "tanh",
    tf32: bool = False,
    lengths: Any = None,
) -> LSTMGradients:
    """Backpropagate through `lstm`: compute the gradients of a loss with respect to its arguments.

    This runs the forward pass again, because it needs the cell state at every row. Repeating a call gives bitwise
    identical results. The other arguments are as in `lstm`.

    Args:
        d_states: The gradient of the loss with respect to the states, in the form of `x`. The default is zeros.
        d_last: A pair of gradients with respect to the final `(h, c)`, each of shape (sequences, H). None stands for
            zeros, in place of the pair or of either part.

    Returns:
        An `LSTMGradients` named tuple.

    Examples:
        >>> x, w_ih, w_hh = np.ones((5, 4)), np.full((32, 4), 0.1), np.full((32, 8), 0.1)
        >>> d_h = np.ones((2, 8))  # for the loss h.sum()
        >>> gradients = cuseq.lstm_gradients(x, w_ih, w_hh, d_last=(d_h, None), lengths=[3, 2])
        >>> gradients.x.shape, gradients.w_hh.shape
        ((5, 4), (32, 8))
    """
    cell = lstm_cell(peepholes is not None, activation)
    weights = rnn.Weights(w_ih, w_hh, b_ih, b_hh, peepholes)
    call = _LayerCall(cell, x, lengths, weights, {"h0": h0, "c0": c0}, reverse, tf32)
    d_h, d_c = pair("d_last", d_last, "(d_h, d_c)")
    d_x, d, (d_h0, d_c0) = call.backward(d_states, {"d_last[0]": d_h, "d_last[1]": d_c})
    return LSTMGradients(d_x, d.w_ih, d.w_hh, d.b_ih, d.b_hh, d_h0, d_c0, d.peepholes)


class _LayerCall:
    """The checked arguments of a call. Lists of per-sequence results are `[h]` for a GRU and `[h, c]` for an LSTM."""

    def __init__(
        self, cell: rnn.Cell, x: Any, lengths: Any, weights: rnn.Weights, initial: _Named, reverse: bool, tf32: bool
    ) -> None:
        check = self._check = Checker.of("w_hh", weights.w_hh, cell.gates)
        direction = check.direction(rnn.Weights._fields, weights, cell.gates, "inputs")
        self._layer = rnn.Layer(cell, [direction], bool(reverse), bool(tf32))
        self._x, self._form = check.input("x", x, lengths, self._layer)
        self._initial = self._per_sequence(initial)

    def forward(self) -> tuple[Any, list[Array]]:
        """Return the state at each row, and the final states."""
        form = self._form
        with self._check.device as device:
            x = form.flat(device, self._x)
            (states, _), last = rnn.forward.run(device, x, form.lod, self._layer, self._initial, False)
            return form.wrap(device, states), _of_the_direction(last)

    def backward(self, d_states: Any, d_last: _Named, states: Any = None) -> tuple[Any, rnn.Weights, list[Array]]:
        """Return the gradients for `x`, the weights and the initial states. Passing `states` saves a forward pass."""
        form = self._form
        d_carried = self._per_sequence(d_last)
        states, states_form = self._per_row("states", states)
        d_states, d_states_form = self._per_row("d_states", d_states)
        with self._check.device as device:
            arguments = device, form.flat(device, self._x), form.lod, self._layer, self._initial
            kept = rnn.forward.run(*arguments, True)[0] if states is None else (states_form.flat(device, states), None)
            if d_states is None:
                d_states = device.zeros(kept[0].shape, self._x.dtype)
            else:
                d_states = d_states_form.flat(device, d_states)
            d_x, d_weights, d_initial = rnn.backward.run(*arguments, kept, d_states, d_carried, _ALL_BUT_SAVED)
            return form.wrap(device, d_x), d_weights, _of_the_direction(d_initial)

    def _per_sequence(self, given: _Named) -> rnn.Carried:
        """Check (sequences, H) arrays, and give each a leading axis for the one direction."""
        shape = len(self._form.lod.lengths), self._check.hidden
        checked = [None if a is None else self._check.array(name, a, shape)[None] for name, a in given.items()]
        return checked[0], checked[1] if len(checked) > 1 else None

    def _per_row(self, name: str, given: Any) -> tuple[Array, Form]:
        if given is None:
            return None, self._form
        array, own = self._form.unwrap_other(name, given, self._check.hidden, "x")
        return self._check.rows(name, array, own, self._check.hidden), own


def _of_the_direction(carried: rnn.Carried) -> list[Array]:
    return [array[0] for array in carried if array is not None]
