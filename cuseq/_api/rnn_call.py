"""A call of one recurrent layer in one direction, with any cell."""

from collections.abc import Mapping
from typing import Any

from cuseq._api.forms import Form
from cuseq._api.rnn_arguments import Checker
from cuseq._device import Array
from cuseq._ops import rnn

# Each sequence's hidden state and, for an LSTM, its cell state. The keys are their names in error messages.
Named = Mapping[str, Array]
_ALL_BUT_SAVED = rnn.Needs(saved=False)


class LayerCall:
    """The checked arguments of a call. Lists of per-sequence results are `[h]` for a GRU and `[h, c]` for an LSTM."""

    def __init__(
        self, cell: rnn.Cell, x: Any, lengths: Any, weights: rnn.Weights, initial: Named, reverse: bool, tf32: bool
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

    def backward(self, d_states: Any, d_last: Named, states: Any = None) -> tuple[Any, rnn.Weights, list[Array]]:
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

    def _per_sequence(self, given: Named) -> rnn.Carried:
        """Check (sequences, H) arrays, and give each a leading axis for the one direction."""
        shape = len(self._form.lod.lengths), self._check.hidden
        checked = [None if a is None else self._check.array(name, a, shape)[None] for name, a in given.items()]
        return checked[0], checked[1] if len(checked) > 1 else None

    def _per_row(self, name: str, given: Any) -> tuple[Array, Form]:
        if given is None:
            return None, self._form
        array, own = self._form.read_other(name, given, self._check.hidden, "x")
        return self._check.rows(name, array, own, self._check.hidden), own


def _of_the_direction(carried: rnn.Carried) -> list[Array]:
    return [array[0] for array in carried if array is not None]
