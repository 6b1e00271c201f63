"""A model's layers, one after the other, on any implementation of a single layer."""

import functools
from collections.abc import Callable
from typing import Any

from cuseq._device import Array, Device
from cuseq._layout.lod import LoD
from cuseq._ops.rnn.layer import Carried, Layer, Problem
from cuseq._ops.table import Implementation


def layer_by_layer(of_one: Implementation) -> Implementation:
    def prepare(problem: Problem) -> Callable[..., Any]:
        return functools.partial(_run, problem.device, of_one.prepare(problem))

    return of_one._replace(prepare=prepare)


def _run(
    device: Device,
    forward: Callable[..., Any],
    x: Array,
    lod: LoD,
    bottom: Layer,
    above: tuple[Layer, ...],
    initial: Carried,
) -> tuple[Array, Carried]:
    directions = len(bottom.directions)
    h0, c0 = initial
    lasts = []
    for number, layer in enumerate((bottom, *above)):
        own = slice(number * directions, (number + 1) * directions)
        own_initial = None if h0 is None else h0[own], None if c0 is None else c0[own]
        (x, _), last = forward(x, lod, layer, own_initial, False)
        lasts.append(last)
    if not above:
        return x, last
    states, memories = zip(*lasts, strict=True)
    return x, (device.xp.concatenate(states), None if memories[0] is None else device.xp.concatenate(memories))
