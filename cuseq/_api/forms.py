"""The three forms in which models take sequences, and answer: `Ragged`, flat and padded."""

from typing import Any, NamedTuple

from cuseq._device import Array, as_array, by_device
from cuseq._layout.lod import LoD, check_rows, check_same_offsets, lod_of_lengths
from cuseq._ops import rows
from cuseq._ragged import Ragged, require_ragged

# A model's kernel may want the schedule. Sent first, it serves for the offsets too, and a call makes one upload.
_upload_schedule = by_device(lambda array, lod: None, lambda gpu, array, lod: gpu.schedule(lod))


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

    def flatten(self, name: str, given: Any, features: int | None, owner: str) -> Array:
        """The flat values of another argument, in any form, with an entry for each row of the one named `owner`."""
        if not isinstance(given, Ragged):
            return unwrap(name, given, self.lod, features)[0]
        lod, own = (given.lod, self.lod) if self.ragged else (LoD(given.offsets), LoD(self.lod.offsets))
        check_same_offsets(name, lod, owner, own)
        return ragged_values(name, given, features)


def unwrap(name: str, x: Any, lengths: Any, features: int | None) -> tuple[Array, Form]:
    """The flat values of `x`, and its form. `lengths` may be a `LoD`.

    A row is one number if `features` is None, else a vector. Only empty lists, which have no width, are given that one.
    """
    if isinstance(x, Ragged):
        if lengths is not None:
            raise TypeError(f"{name} is a Ragged, which has its own lengths; leave out lengths=")
        return ragged_values(name, x, features), Form(x.lod, ragged=True)
    if lengths is None:
        raise TypeError(f"{name} is not a Ragged, so it needs lengths=")
    array, lod, (flat_axes, row) = as_array(name, x), lod_of_lengths(lengths), _flat_shape(features)
    if features and array.shape in ((0,), (len(lod.lengths), 0)):
        array = array.reshape(*array.shape, features)
    if array.ndim == flat_axes:
        check_rows(name, len(array), lod)
        return array, Form(lod)
    if array.ndim != flat_axes + 1:
        raise ValueError(f"{name} must have shape (rows{row}) or (sequences, steps{row}), not {array.shape}")
    _upload_schedule(array, lod)
    try:
        return Ragged.from_padded(array, lod).values, Form(lod, width=array.shape[1])
    except ValueError as error:
        raise ValueError(f"{name}, taken as padded for its shape {array.shape}: {error}") from None


def ragged_values(name: str, x: Any, features: int | None) -> Array:
    """What `unwrap` gives for an argument that must be a `Ragged`."""
    values, (flat_axes, row) = require_ragged(name, x).values, _flat_shape(features)
    if features and values.shape == (0,):
        return values.reshape(0, features)
    if values.ndim != flat_axes:
        raise ValueError(f"the values of {name} must have shape (rows{row}), not {values.shape}")
    return values


def _flat_shape(features: int | None) -> tuple[int, str]:
    """How many axes flat values have, and how errors spell those after the rows."""
    return (1, "") if features is None else (2, ", features")
