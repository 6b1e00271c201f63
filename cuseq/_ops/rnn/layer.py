"""What defines one recurrent layer of D directions, I inputs, H units and G gates."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from cuseq._device import Array, Device
from cuseq._layout.lod import LoD
from cuseq._ops.table import Implementation

T = TypeVar("T")

# The GPU's kernels index the weights, and cuBLAS counts rows, in 32 bits.
MOST_HIDDEN = 32768
MOST_ROWS = 2**31 - 1


class Weights(NamedTuple):
    """One direction's weights, in PyTorch's layout. After `joined`, each holds the rows of both directions."""

    w_ih: Array  # (G * H, I), or None if the input is already projected
    w_hh: Array  # (G * H, H)
    b_ih: Array  # (G * H,) or None
    b_hh: Array  # (G * H,) or None
    peepholes: Array = None  # (3, H), if the cell has them


# As users give them: by layer, then by direction, the first four of `Weights`.
StackWeights = Sequence[Sequence[Sequence[Array]]]
# What goes from row to row: the state, which the recurrent weights multiply, and the memory (an LSTM's c) or None.
Carried = tuple[Array, Array]
# What the backward pass reads of the forward pass: every row's state, and what else was saved, or None.
Kept = tuple[Array, Array]


class Needs(NamedTuple):
    """What the caller of a backward pass still needs afterwards. A gradient that it does not need may be None."""

    d_x: bool = True
    d_weights: bool = True
    saved: bool = True  # if not, the pass may overwrite it


class Slopes(Protocol):
    """A cell's derivatives at some rows. Gate arrays are (G, rows, H)."""

    operands: Sequence[Array]  # what each stage's weights multiplied

    def gradients(self) -> tuple[Array, Array, Array]:
        """The gradients of the input's products, the recurrent ones and any peepholes. Call it after `step_back`."""

    def step_back(self, rows: slice, d_carried: Array) -> Array:
        """Given the gradient of the state and memory after these rows, return the gradient of those before them."""


class Cell(Protocol):
    """All that differs between recurrences. It is hashable, and no time loop knows which one it runs."""

    def __hash__(self) -> int: ...

    @property
    def name(self) -> str:
        """`NAME_cell.cu` and `NAME_cell.h` hold its arithmetic for the GPU and the CPU."""

    @property
    def gates(self) -> int: ...

    @property
    def has_memory(self) -> bool: ...

    @property
    def adds_products(self) -> bool:
        """Whether it needs only the sum of the input's products and the recurrent ones."""

    @property
    def stages(self) -> Sequence[slice]:
        """The gates of each recurrent product of a step. The first multiplies the state."""

    @property
    def options(self) -> dict[str, bool]:
        """The macros of its GPU kernels, in the order of its CPU struct's fields."""

    def step(self, projected: Array, previous: Array, weights: Weights) -> Array:
        """One time step on NumPy. The result and `previous` stack the state and any memory: (1 or 2, rows, H).

        `projected` is (G, rows, H), and the weights have the gates as a first axis.
        """

    def slopes(self, projected: Array, previous: Array, weights: Weights) -> Slopes:
        """The derivatives of `step`."""


class Layer:
    """The second direction, if any, runs against the first. `reverse` runs the first from the last row."""

    __slots__ = ("_kept", "cell", "directions", "hidden", "inputs", "reverse", "tf32")

    def __init__(self, cell: Cell, directions: Sequence[Weights], reverse: bool = False, tf32: bool = False) -> None:
        self.cell, self.directions = cell, directions
        self.reverse, self.tf32 = reverse, tf32
        self._kept: dict[Hashable, Any] | None = None
        first = directions[0]
        self.hidden: int = first.w_hh.shape[1]
        # The columns of its input: with no `w_ih`, the projections of every direction.
        self.inputs: int = len(directions) * len(first.w_hh) if first.w_ih is None else first.w_ih.shape[1]

    def reverses(self, direction: int) -> bool:
        return self.reverse != bool(direction)

    def frozen(self, device: Device) -> "Layer":
        """The layer with a private copy of the weights. That cannot change, so the layer caches `arranged`."""
        copies = _joined(device, self.directions)
        count = len(self.directions)
        parts = ([None] * count if part is None else device.xp.split(part, count) for part in copies)
        views = [Weights(*direction) for direction in zip(*parts, strict=True)]
        layer = Layer(self.cell, views, self.reverse, self.tf32)
        layer._kept = {(joined, device): copies}
        return layer

    def constant(self) -> "Layer":
        """The layer on the same weights, which the caller promises not to change. It too caches `arranged`."""
        layer = Layer(self.cell, self.directions, self.reverse, self.tf32)
        layer._kept = {}
        return layer

    def arranged(self, arrange: Callable[..., T], *arguments: Hashable) -> T:
        """`arrange(self, *arguments)`: the weights in a kernel's layout. `arrange` must be a top-level function."""
        if self._kept is None:
            return arrange(self, *arguments)
        key = arrange, *arguments
        if key not in self._kept:
            self._kept.setdefault(key, arrange(self, *arguments))
        return self._kept[key]


class Problem(NamedTuple):
    device: Any
    cell: Cell
    dtype: np.dtype[Any]
    hidden: int
    backward: bool


def layer_by_layer(of_one: Implementation[Problem]) -> Implementation[Problem]:
    """A model's layers, one after the other, on any implementation of a single layer."""

    def prepare(problem: Problem) -> Callable[..., Any]:
        return functools.partial(_run_layers, problem.device, of_one.prepare(problem))

    return dataclasses.replace(of_one, prepare=prepare)


def _run_layers(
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


def empty_pair(device: Device, shape: tuple[int, ...], dtype: np.dtype[Any], with_memory: bool) -> Carried:
    return device.empty(shape, dtype), device.empty(shape, dtype) if with_memory else None


def joined(layer: Layer, device: Device) -> Weights:
    """An arrangement with contiguous biases and peepholes. One direction is not copied."""
    if len(layer.directions) > 1:
        return _joined(device, layer.directions)
    w_ih, w_hh, *vectors = layer.directions[0]
    return Weights(w_ih, w_hh, *[None if vector is None else device.contiguous(vector) for vector in vectors])


def _joined(device: Device, directions: Sequence[Weights]) -> Weights:
    """New arrays. A bias that only one direction has is zero in the other."""
    parts: list[Array] = []
    for arrays in zip(*directions, strict=True):
        given = next((array for array in arrays if array is not None), None)
        if given is None:
            parts.append(None)
            continue
        filled = [device.zeros(given.shape, given.dtype) if array is None else array for array in arrays]
        parts.append(device.contiguous(device.xp.concatenate(filled)))
    return Weights(*parts)
