"""Paddle's two GRUs and its LSTM, in its gate orders and weight layouts."""

from typing import Any

import numpy as np

from cuseq._api.forms import ragged_values
from cuseq._api.rnn_arguments import Checker, check_row_count, gru_cell
from cuseq._api.rows import to_time_major
from cuseq._device import Array, Device
from cuseq._importers.gates import GRU_KIND, LSTM_KIND, CellKind
from cuseq._interop import as_array
from cuseq._ops import rnn
from cuseq._ragged import Ragged


def search_grnn(x: Ragged, wi: Array, wh: Array, *, return_layout: bool = False) -> Any:
    """Run a GRU that has no biases over each sequence, as Paddle's `search_grnn` does.

    The reset gate is applied after the recurrent matrix product. Below, I is the number of inputs and H the number of
    hidden units. The gates are in the order n (candidate), r (reset), z (update).

    Args:
        x: A `Ragged` with values of shape (rows, I).
        wi: The input weights, of shape (3, H, I).
        wh: The recurrent weights, of shape (3, H, H).
        return_layout: Whether to return Paddle's two other outputs as well.

    Returns:
        The hidden states, as a `Ragged` with the offsets of `x` and values of shape (rows, H). With `return_layout`,
        the result is `(states, idx_sorted_by_width, layout_input)`. The second holds the int32 indices of the
        sequences, longest first, and the third holds the rows of `x` in time-major order.

    Examples:
        >>> x = cuseq.Ragged.from_lengths(np.ones((5, 4)), [2, 3])
        >>> wi, wh = np.ones((3, 8, 4)), np.ones((3, 8, 8))
        >>> states, order, _ = cuseq.paddle.search_grnn(x, wi, wh, return_layout=True)
        >>> states.values.shape, order.tolist()
        ((5, 8), [1, 0])
    """
    wi, wh = as_array("wi", wi), as_array("wh", wh)
    if wh.ndim != 3 or not wh.size or wh.shape != (3, wh.shape[1], wh.shape[1]):
        raise ValueError(f"wh must have shape (3, H, H), not {wh.shape}")
    values = ragged_values("x", x, wi.shape[-1] if wi.ndim else 0)
    check = Checker("wh", wh, wh.shape[1])
    wi = check.array("wi", wi, (3, check.hidden, values.shape[1]))
    values = check.array("x", values, values.shape)
    check_row_count("x", len(values))
    with check.device as device:
        w_ih, w_hh = (device.xp.concatenate([w[gate] for gate in GRU_KIND.positions("search_grnn")]) for w in (wi, wh))
        layer = rnn.Layer(rnn.GruCell(), [rnn.Weights(w_ih, w_hh, None, None)])
        states = _gru_states(device, x, values, layer, None)
        if not return_layout:
            return states
        return states, device.upload(x.lod.plan().order.astype(np.int32)), to_time_major(x.with_values(values))


def dynamic_gru(
    input: Ragged,
    weight: Array,
    bias: Array = None,
    *,
    h_0: Array = None,
    is_reverse: bool = False,
    origin_mode: bool = False,
    gate_activation: str = "sigmoid",
    candidate_activation: str = "tanh",
) -> Ragged:
    """Run a GRU over input that is already projected, as fluid's `dynamic_gru` does.

    The reset gate is applied before the recurrent matrix product. Each call copies `input` to reorder its gates. To
    avoid that copy, convert the weights with `dynamic_gru_weights` and use `cuseq.GRU`.

    Args:
        input: A `Ragged` with values of shape (rows, 3H), where H is the number of hidden units. The gates are in the
            order z (update), r (reset), n (candidate).
        weight: The recurrent weights, of shape (H, 3H), exactly as fluid stores them. Their memory holds an (H, 2H)
            matrix for z and r, followed by an (H, H) matrix for n.
        bias: The biases, of shape (1, 3H). The default is zero.
        h_0: The initial states, of shape (sequences, H). The default is zero.
        is_reverse: Whether to run each sequence from its last row to its first.
        origin_mode: If true, z multiplies the old state. Otherwise it multiplies the candidate.
        gate_activation: Must be `"sigmoid"`.
        candidate_activation: `"tanh"` or `"relu"`.

    Returns:
        The hidden states, as a `Ragged` with values of shape (rows, H).

    Examples:
        >>> projected = cuseq.Ragged.from_lengths(np.ones((5, 3 * 8)), [2, 3])
        >>> states = cuseq.paddle.dynamic_gru(projected, np.zeros((8, 3 * 8)))
        >>> states.values.shape, states.lengths.tolist()
        ((5, 8), [2, 3])
    """
    if gate_activation != "sigmoid":
        raise ValueError(f'gate_activation must be "sigmoid", not {gate_activation!r}')
    cell = gru_cell(False, candidate_activation, "candidate_activation")
    weight, check = _checked_weight(GRU_KIND, weight)
    values = _projected_rows(GRU_KIND, check, input)
    bias = check.array("bias", bias, (1, 3 * check.hidden))
    h_0 = _initial_state(check, "h_0", h_0, len(input.lengths))
    with check.device as device:
        w_hh, b_hh = _gru_recurrent_weights(device, weight, bias, origin_mode)
        layer = rnn.Layer(cell, [rnn.Weights(None, w_hh, None, b_hh)], bool(is_reverse))
        return _gru_states(device, input, _gru_gates(device, values, origin_mode), layer, h_0)


def dynamic_gru_weights(
    fc_weight: Array, fc_bias: Array, weight: Array, bias: Array = None, *, origin_mode: bool = False
) -> tuple[Array, Array, Array, Array]:
    """Convert the weights of a `dynamic_gru`, and of the `fc` layer before it, for `cuseq.GRU`.

    A `cuseq.GRU` with these weights and `reset_after=False` computes `dynamic_gru(x @ fc_weight + fc_bias, weight,
    bias)`. It converts nothing when it is called, and it can run both directions in one kernel launch.

    Args:
        fc_weight: The weights of the `fc` layer, of shape (I, 3H), for I inputs and H hidden units.
        fc_bias: The bias of the `fc` layer, of shape (3H,), or None.
        weight: The `weight` of `dynamic_gru`, of shape (H, 3H).
        bias: The `bias` of `dynamic_gru`, of shape (1, 3H), or None.
        origin_mode: The `origin_mode` of `dynamic_gru`.

    Returns:
        The tuple `(w_ih, w_hh, b_ih, b_hh)` for one direction of one layer.

    Examples:
        >>> x = cuseq.Ragged.from_lengths(np.ones((5, 4)), [2, 3])
        >>> fc_weight, weight = np.full((4, 3 * 8), 0.1), np.full((8, 3 * 8), 0.1)
        >>> converted = cuseq.paddle.dynamic_gru_weights(fc_weight, None, weight)
        >>> states, last = cuseq.GRU([[converted]], reset_after=False)(x)
        >>> np.allclose(states.values, cuseq.paddle.dynamic_gru(x @ fc_weight, weight).values)
        True
    """
    weight, check = _checked_weight(GRU_KIND, weight)
    width = 3 * check.hidden
    fc_weight = check.array("fc_weight", as_array("fc_weight", fc_weight), ("I", width))
    fc_bias, bias = check.array("fc_bias", fc_bias, (width,)), check.array("bias", bias, (1, width))
    with check.device as device:
        w_hh, b_hh = _gru_recurrent_weights(device, weight, bias, origin_mode)
        b_ih = None if fc_bias is None else _gru_gates(device, fc_bias, origin_mode)
        return _gru_gates(device, fc_weight, origin_mode).T, w_hh, b_ih, b_hh


def dynamic_lstm(
    input: Ragged,
    weight: Array,
    bias: Array = None,
    *,
    h_0: Array = None,
    c_0: Array = None,
    use_peepholes: bool = True,
    is_reverse: bool = False,
) -> tuple[Ragged, Ragged]:
    """Run an LSTM over input that is already projected, as fluid's `dynamic_lstm` does.

    The activations are fluid's defaults, sigmoid and tanh. Each call copies `input` to reorder its gates.

    Args:
        input: A `Ragged` with values of shape (rows, 4H), where H is the number of hidden units. The gates are in the
            order g (candidate), i (input), f (forget), o (output).
        weight: The recurrent weights, of shape (H, 4H).
        bias: With `use_peepholes`, an array of shape (1, 7H): the biases of the four gates, then the peephole weights
            of i, f and o. Otherwise only the biases, of shape (1, 4H). The default is zero.
        h_0: The initial hidden states, of shape (sequences, H). The default is zero.
        c_0: The initial cell states, of shape (sequences, H). The default is zero.
        use_peepholes: Whether the gates also depend on the cell state.
        is_reverse: Whether to run each sequence from its last row to its first.

    Returns:
        The hidden state and the cell state at every row, as two `Ragged`s with values of shape (rows, H).

    Examples:
        >>> projected = cuseq.Ragged.from_lengths(np.ones((5, 4 * 8)), [2, 3])
        >>> hidden, cell = cuseq.paddle.dynamic_lstm(projected, np.zeros((8, 4 * 8)), np.zeros((1, 7 * 8)))
        >>> hidden.values.shape, cell.values.shape
        ((5, 8), (5, 8))
    """
    weight, check = _checked_weight(LSTM_KIND, weight)
    values = _projected_rows(LSTM_KIND, check, input)
    count = len(input.lengths)
    bias_shape = 1, (7 if use_peepholes else 4) * check.hidden
    bias = check.array(f"bias, with use_peepholes={bool(use_peepholes)},", bias, bias_shape)
    initial = _initial_state(check, "h_0", h_0, count), _initial_state(check, "c_0", c_0, count)
    with check.device as device:
        weights = _lstm_weights(device, weight, bias)
        layer = rnn.Layer(rnn.LstmCell(weights.peepholes is not None), [weights], bool(is_reverse))
        hidden, cell = rnn.states_and_memories(device, _lstm_gates(device, values), input.lod, layer, initial)
        return input.with_values(hidden), input.with_values(cell)


def _gru_states(device: Device, like: Ragged, values: Array, layer: rnn.Layer, h0: Array) -> Ragged:
    (states, _), _ = rnn.forward.run(device, values, like.lod, layer, (h0, None), False)
    return like.with_values(states)


def _gru_recurrent_weights(device: Device, weight: Array, bias: Array, origin_mode: bool) -> tuple[Array, Array]:
    hidden = len(weight)
    thirds = weight.reshape(3, hidden, hidden)
    columns = device.xp.concatenate([thirds[:2].reshape(hidden, 2 * hidden), thirds[2]], axis=1)
    b_hh = None if bias is None else _gru_gates(device, bias[0], origin_mode)
    return _gru_gates(device, columns, origin_mode).T, b_hh


def _gru_gates(device: Device, array: Array, origin_mode: bool) -> Array:
    """Reorder the last axis from z r n to r z n.

    In cuseq, z always multiplies the old state. Without `origin_mode`, negating its input turns σ into 1 - σ.
    """
    r, z, n = GRU_KIND.gate_columns("fluid", array)
    return device.xp.concatenate([r, z if origin_mode else -z, n], axis=-1)


def _lstm_weights(device: Device, weight: Array, bias: Array) -> rnn.Weights:
    w_hh = _lstm_gates(device, weight).T
    if bias is None:
        return rnn.Weights(None, w_hh, None, None)
    of_gates, of_peepholes = bias[0, : len(w_hh)], bias[0, len(w_hh) :]
    peepholes = device.xp.stack(LSTM_KIND.peephole_rows("fluid", of_peepholes)) if of_peepholes.size else None
    return rnn.Weights(None, w_hh, None, _lstm_gates(device, of_gates), peepholes)


def _lstm_gates(device: Device, array: Array) -> Array:
    return device.xp.concatenate(LSTM_KIND.gate_columns("fluid", array), axis=-1)


def _checked_weight(kind: CellKind, weight: Any) -> tuple[Array, Checker]:
    """The weight as an array, and a checker that compares the other arguments with its dtype and device."""
    weight = as_array("weight", weight)
    gates = len(kind.gates)
    if weight.ndim != 2 or not weight.size or weight.shape[1] != gates * len(weight):
        raise ValueError(f"weight must have shape (H, {gates}H), not {weight.shape}")
    return weight, Checker("weight", weight, len(weight))


def _projected_rows(kind: CellKind, check: Checker, input: Any) -> Array:
    width = len(kind.gates) * check.hidden
    values = ragged_values("input", input, width)
    check_row_count("input", len(values))
    return check.array("input", values, (len(values), width))


def _initial_state(check: Checker, name: str, given: Any, sequences: int) -> Array:
    """None, or the state with an axis for the one direction."""
    return None if given is None else check.array(name, given, (sequences, check.hidden))[None]
