"""What ONNX and Keras have in common: gates in the order z r n, and a choice of formulas."""

from typing import Any, NamedTuple

import numpy as np

from cuseq._api.gru_arguments import Weights
from cuseq._device import Array


class Imported(NamedTuple):
    """The arguments of `GRU`."""

    weights: Weights
    reset_after: bool
    activation: str
    reverse: bool


def reset_gate_first(array: Array) -> Array:
    """A copy with its z r n blocks of rows in our order, r z n."""
    z, r, n = np.split(array, 3)
    return np.concatenate([r, z, n])


def agreed(option: str, values: list[Any], *computed: Any) -> Any:
    """The one value that an option has in every direction and layer, which must be among those that we compute."""
    for value in values:
        if value not in computed:
            choices = " or ".join(map(repr, computed))
            raise ValueError(f"cannot import a GRU whose {option} is {value!r}: cuseq computes only {choices}")
    if len(set(values)) > 1:
        raise ValueError(f"cannot import a GRU whose {option} differs between its directions or layers: {values}")
    return values[0]
