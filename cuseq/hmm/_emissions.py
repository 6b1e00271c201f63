"""What a family of emissions gives to the estimator."""

from collections.abc import Callable
from typing import Any, Protocol

from cuseq._device import Array

Attributes = dict[str, Array]  # a model's fitted arrays, by their names
Sampler = Callable[[int], Any]  # draws one row from a state


class Emissions(Protocol):
    """A model's emissions for some `Observations`, on their device. Neither method synchronises."""

    attributes: Attributes

    def log_densities(self) -> Array:
        """(rows, states). The next call may overwrite it."""

    def update(self, marginals: Array) -> None:
        """The maximisation step, which replaces arrays and changes none. It may overwrite `marginals`."""
