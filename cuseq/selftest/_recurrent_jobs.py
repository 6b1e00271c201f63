"""The jobs of the GRU and the LSTM."""

from typing import Any

import cuseq
from cuseq._device import Array
from cuseq.selftest._inputs import SHORT, Put, Results, random

_INPUTS = 8


def gru(hidden: int, dtype: str, reset_after: bool, put: Put) -> Results:
    return cuseq.gru(**_layer_arguments(3, hidden, dtype, put), reset_after=reset_after)


def gru_gradients(hidden: int, dtype: str, reset_after: bool, put: Put) -> Results:
    d_states = put(random(sum(SHORT), hidden, dtype=dtype))
    return cuseq.gru_gradients(**_layer_arguments(3, hidden, dtype, put), d_states=d_states, reset_after=reset_after)


def lstm(hidden: int, dtype: str, put: Put) -> Results:
    arguments = _layer_arguments(4, hidden, dtype, put)
    arguments |= {"c0": arguments["h0"], "peepholes": put(random(3, hidden, dtype=dtype, scale=0.5))}
    states, last = cuseq.lstm(**arguments)
    return states, *last, *cuseq.lstm_gradients(**arguments, d_states=put(random(sum(SHORT), hidden, dtype=dtype)))


def dense_relu_lstm(sequences: int, steps: int, hidden: int, put: Put) -> Results:
    weights = _weights(4, _INPUTS, hidden, "float32", put)
    x, d_states = put(random(sequences, steps, _INPUTS)), put(random(sequences, steps, hidden))
    states, last = cuseq.lstm(x, **weights, activation="relu")
    gradients = cuseq.lstm_gradients(x, **weights, activation="relu", d_states=d_states)
    return states, *last, gradients.x, gradients.w_ih, gradients.w_hh, gradients.b_hh


def models(put: Put) -> Results:
    x = put(random(sum(SHORT), _INPUTS))
    return tuple(model(x, lengths=SHORT)[0] for model in _two_layer_models(put))


def quantized(put: Put) -> Results:
    x = put(random(sum(SHORT), _INPUTS))
    return tuple(model.quantize()(x, lengths=SHORT)[0] for model in _two_layer_models(put))


def _two_layer_models(put: Put) -> tuple[cuseq.GRU, cuseq.LSTM]:
    def layers(gates: int, hidden: int = 60) -> list[list[list[Array]]]:
        return [[[*_weights(gates, inputs, hidden, "float32", put).values()]] * 2 for inputs in (_INPUTS, 2 * hidden)]

    return cuseq.GRU(layers(3)), cuseq.LSTM(layers(4))


def _layer_arguments(gates: int, hidden: int, dtype: str, put: Put) -> dict[str, Any]:
    x, h0 = random(sum(SHORT), _INPUTS, dtype=dtype), random(len(SHORT), hidden, dtype=dtype)
    return _weights(gates, _INPUTS, hidden, dtype, put) | {"x": put(x), "h0": put(h0), "lengths": SHORT}


def _weights(gates: int, inputs: int, hidden: int, dtype: str, put: Put) -> dict[str, Any]:
    width = gates * hidden
    return {
        "w_ih": put(random(width, inputs, dtype=dtype, scale=inputs**-0.5)),
        "w_hh": put(random(width, hidden, dtype=dtype, scale=hidden**-0.5)),
        "b_ih": put(random(width, dtype=dtype)),
        "b_hh": put(random(width, dtype=dtype, scale=0.5)),
    }
