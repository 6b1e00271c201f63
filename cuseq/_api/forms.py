"""The three forms in which models take sequences, and answer: `Ragged`, flat and padded."""

from typing import Any, NamedTuple

from cuseq._device import Array, as_array
from cuseq._layout.lod import LoD, check_rows
from cuseq._ops import rows
from cuseq._ragged import Ragged


class Form(NamedTuple):
    """How a caller gave its sequences."""

    lod: LoD
    ragged: bool = False
    width: int | None = None  # of a padded array

    def wrap(self, values: Array, fill: int = 0) -> Any:
        """Flat results, one for each row, in the caller's form."""
        if self.ragged:
            return Ragged(values, self.lod)
        return values if self.width is None else rows.pad(values, self.lod, self.width, values.dtype.type(fill))


def unwrap(name: str, x: Any, lengths: Any, feature_axes: int = 1) -> tuple[Array, Form]:
    """The flat values of `x`, which has this many axes after its rows, and its form. `lengths` may be a `LoD`."""
    features = ", features" * feature_axes
    if isinstance(x, Ragged):
        if lengths is not None:
            raise TypeError(f"{name} is a Ragged, which has its own lengths; leave out lengths=")
        if x.values.ndim != 1 + feature_axes:
            raise ValueError(f"the values of {name} must have shape (rows{features}), not {x.values.shape}")
        return x.values, Form(x.lod, ragged=True)
    if lengths is None:
        raise TypeError(f"{name} is not a Ragged, so it needs lengths=")
    array = as_array(name, x)
    lod = lengths if isinstance(lengths, LoD) else LoD.from_lengths(lengths)
    if array.ndim == 1 + feature_axes:
        check_rows(name, len(array), lod)
        return array, Form(lod)
    if array.ndim == 2 + feature_axes:
        return Ragged.from_padded(array, lod).values, Form(lod, width=array.shape[1])
    raise ValueError(f"{name} must have shape (rows{features}) or (sequences, steps{features}), not {array.shape}")
