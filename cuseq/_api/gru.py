"""One GRU layer in one direction, and its gradients."""

from typing import Any, NamedTuple

from cuseq._api.rnn_arguments import gru_cell
from cuseq._api.rnn_call import LayerCall
from cuseq._device import Array
from cuseq._ops import rnn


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


GRUGradients.__module__ = "cuseq"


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
    states, (last,) = LayerCall(cell, x, lengths, weights, {"h0": h0}, reverse, tf32).forward()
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
    call = LayerCall(cell, x, lengths, weights, {"h0": h0}, reverse, tf32)
    d_x, d, (d_h0,) = call.backward(d_states, {"d_last": d_last}, states)
    return GRUGradients(d_x, d.w_ih, d.w_hh, d.b_ih, d.b_hh, d_h0)
