"""One GRU layer in one direction, and its gradients."""

from typing import Any, NamedTuple

from cuseq._api.forms import Form
from cuseq._api.gru_arguments import checked_cell, checked_direction, checked_input, checked_like, with_direction
from cuseq._device import Array, device_of
from cuseq._ops import gru as ops


class GRUGradients(NamedTuple):
    """What `gru_gradients` returns: a gradient for each argument of `gru`, or None for a weight that was None."""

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
    """Run a GRU over every sequence. Returns the states, in the form of `x`, and each sequence's last state.

    All arrays have one device and one dtype: float16, bfloat16, float32 or float64. Gates are in PyTorch's
    order, r z n. H may be up to 32,768, and there may be up to 2**31 - 1 rows. Nothing waits for the GPU, except
    to read `lengths` that are on it.

    Args:
        x: A `Ragged`, or with `lengths` a flat (rows, I) or padded (sequences, steps, I) array.
        w_ih: (3H, I), or None if `x` is already projected to 3H columns.
        w_hh: (3H, H).
        b_ih, b_hh: (3H,) or None.
        h0: (sequences, H); zero by default. It is the last state of an empty sequence.
        reverse: Read each sequence from its last row to its first.
        reset_after: Apply the reset gate after the recurrent product, as PyTorch does, or else before it.
        activation: The candidate's: "tanh" or "relu".
        tf32: Let float32 matrix products on a GPU round to TF32, which is faster and good to about 1e-3.
    """
    values, form, layer, h0 = _checked(x, lengths, (w_ih, w_hh, b_ih, b_hh), h0)
    states, last = ops.forward(values, form.lod, layer, checked_cell(reset_after, activation, reverse, tf32), h0)
    return form.wrap(states), last[0]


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
    """The gradients of a loss for the arguments of `gru`. The same call gives the same bits every time.

    Args:
        d_states: The loss's gradient for the states, in the form of `x`; zero by default.
        d_last: Its gradient for the last states, (sequences, H); zero by default.
        states: What `gru` returned for these arguments. Pass it to save running the forward pass again.
    """
    values, form, layer, h0 = _checked(x, lengths, (w_ih, w_hh, b_ih, b_hh), h0)
    cell, hidden = checked_cell(reset_after, activation, reverse, tf32), layer.w_hh.shape[2]
    d_last = with_direction(checked_like("d_last", d_last, (len(form.lod.lengths), hidden), layer.w_hh))
    states, d_states = _per_row("states", states, form, layer), _per_row("d_states", d_states, form, layer)
    if states is None:
        states, _ = ops.forward(values, form.lod, layer, cell, h0)
    if d_states is None:
        with device_of(values) as device:
            d_states = device.zeros(states.shape, states.dtype)
    d_x, d_layer, d_h0 = ops.backward(values, form.lod, layer, cell, h0, states, d_states, d_last)
    return GRUGradients(form.wrap(d_x), d_layer.w_ih, *(None if d is None else d[0] for d in (*d_layer[1:], d_h0)))


def _checked(x: Any, lengths: Any, weights: tuple[Array, ...], h0: Array) -> tuple[Array, Form, ops.Layer, Array]:
    layer = checked_direction(weights)
    values, form = checked_input(x, lengths, layer)
    h0 = checked_like("h0", h0, (len(form.lod.lengths), layer.w_hh.shape[2]), layer.w_hh)
    return values, form, layer, with_direction(h0)


def _per_row(name: str, given: Any, form: Form, layer: ops.Layer) -> Array:
    if given is None:
        return None
    hidden = layer.w_hh.shape[2]
    return checked_like(name, form.flatten(name, given, hidden, "x"), ("rows", hidden), layer.w_hh)
