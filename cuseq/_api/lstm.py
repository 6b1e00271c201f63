"""One LSTM layer in one direction, and its gradients."""

from typing import Any, NamedTuple

from cuseq._api.rnn_arguments import lstm_cell, pair
from cuseq._api.rnn_call import LayerCall
from cuseq._device import Array
from cuseq._ops import rnn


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


LSTMGradients.__module__ = "cuseq"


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
    states, (h, c) = LayerCall(cell, x, lengths, weights, {"h0": h0, "c0": c0}, reverse, tf32).forward()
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
    call = LayerCall(cell, x, lengths, weights, {"h0": h0, "c0": c0}, reverse, tf32)
    d_h, d_c = pair("d_last", d_last, "(d_h, d_c)")
    d_x, d, (d_h0, d_c0) = call.backward(d_states, {"d_last[0]": d_h, "d_last[1]": d_c})
    return LSTMGradients(d_x, d.w_ih, d.w_hh, d.b_ih, d.b_hh, d_h0, d_c0, d.peepholes)
