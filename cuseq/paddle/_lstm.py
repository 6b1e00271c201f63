"""Fluid's LSTM, in its gate order and weight layout."""

from cuseq._device import Array, Device
from cuseq._importers.gates import LSTM_KIND
from cuseq._ops import rnn
from cuseq._ragged import Ragged
from cuseq.paddle._fluid_rnn import initial_state, projected_rows, recurrent_weight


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
    weight, check = recurrent_weight(LSTM_KIND, weight)
    values = projected_rows(LSTM_KIND, check, input)
    count = len(input.lengths)
    bias_shape = 1, (7 if use_peepholes else 4) * check.hidden
    bias = check.array(f"bias, with use_peepholes={bool(use_peepholes)},", bias, bias_shape)
    initial = initial_state(check, "h_0", h_0, count), initial_state(check, "c_0", c_0, count)
    with check.device as device:
        weights = _our_weights(device, weight, bias)
        layer = rnn.Layer(rnn.LstmCell(weights.peepholes is not None), [weights], bool(is_reverse))
        hidden, cell = rnn.states_and_memories(device, _our_gates(device, values), input.lod, layer, initial)
        return input.with_values(hidden), input.with_values(cell)


def _our_weights(device: Device, weight: Array, bias: Array) -> rnn.Weights:
    w_hh = _our_gates(device, weight).T
    if bias is None:
        return rnn.Weights(None, w_hh, None, None)
    of_gates, of_peepholes = bias[0, : len(w_hh)], bias[0, len(w_hh) :]
    peepholes = device.xp.stack(LSTM_KIND.peephole_rows("fluid", of_peepholes)) if of_peepholes.size else None
    return rnn.Weights(None, w_hh, None, _our_gates(device, of_gates), peepholes)


def _our_gates(device: Device, array: Array) -> Array:
    return device.xp.concatenate(LSTM_KIND.gate_columns("fluid", array), axis=-1)
