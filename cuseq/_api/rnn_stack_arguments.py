"""Checking the weights of a stack of recurrent layers."""

from collections.abc import Sequence

from cuseq._api.rnn_arguments import Checker
from cuseq._device import Array
from cuseq._interop import as_array
from cuseq._ops import rnn

StackPeepholes = Sequence[Sequence[Array]]  # by layer, then by direction
_Layers = list[list[rnn.Weights]]
_LISTS = (list, tuple)


def checked_stack(weights: rnn.StackWeights, peepholes: StackPeepholes | None, gates: int) -> tuple[Checker, _Layers]:
    check, layers = _checked_layers(weights, gates)
    return check, layers if peepholes is None else _with_peepholes(check, layers, peepholes)


def _checked_layers(weights: rnn.StackWeights, gates: int) -> tuple[Checker, _Layers]:
    if not (
        isinstance(weights, _LISTS)
        and weights
        and all(
            isinstance(layer, _LISTS) and len(layer) in (1, 2) and len(layer) == len(weights[0]) for layer in weights
        )
        and all(isinstance(direction, _LISTS) and len(direction) == 4 for layer in weights for direction in layer)
    ):
        raise ValueError(
            "weights[layer][direction] must be (w_ih, w_hh, b_ih, b_hh), and all layers must have one direction, "
            "or all two"
        )
    check = Checker.of("w_hh of weights[0][0]", weights[0][0][1], gates)
    projected = weights[0][0][0] is None
    inputs: int | str = "inputs"
    layers: _Layers = []
    for n, layer in enumerate(weights):
        layers.append([])
        for d, given in enumerate(layer):
            if (given[0] is None) != (projected and n == 0):
                raise ValueError(f"weights[{n}][{d}]: w_ih may be None only in the first layer, in all its directions")
            if given[1] is None:
                raise ValueError(f"weights[{n}][{d}]: w_hh may not be None")
            names = [f"{name} of weights[{n}][{d}]" for name in rnn.Weights._fields]
            direction = check.direction(names, given, gates, inputs)
            layers[n].append(direction)
            if direction.w_ih is not None:
                inputs = direction.w_ih.shape[1]
        inputs = len(layer) * check.hidden
    return check, layers


def _with_peepholes(check: Checker, layers: _Layers, peepholes: StackPeepholes) -> _Layers:
    directions = len(layers[0])
    if not (
        isinstance(peepholes, _LISTS)
        and len(peepholes) == len(layers)
        and all(isinstance(layer, _LISTS) and len(layer) == directions for layer in peepholes)
    ):
        raise ValueError(
            f"peepholes[layer][direction] must be a (3, H) array, in lists nested like the weights: "
            f"{len(layers)} layer(s) of {directions} direction(s)"
        )

    def checked(n: int, d: int) -> Array:
        name = f"peepholes[{n}][{d}]"
        return check.array(name, as_array(name, peepholes[n][d]), (3, check.hidden))

    return [[own._replace(peepholes=checked(n, d)) for d, own in enumerate(layer)] for n, layer in enumerate(layers)]
