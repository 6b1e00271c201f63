"""Moving a plain array to another device."""

from typing import Any

from cuseq._batch import Batch
from cuseq._device import Array, device_named
from cuseq._device.transfer import transfer
from cuseq._interop import as_stored
from cuseq._ragged import Ragged


def to_device(array: Any, device: str) -> Array:
    """Move an array to the CPU or to a GPU.

    An array that is already on the device is not copied. Only a copy from a GPU to the host synchronises.

    Args:
        array: An array, or anything that converts to one. A `Ragged` or a `Batch` is passed to its own `to_device`.
        device: `"cpu"`, `"cuda"` for the current GPU, or a numbered GPU such as `"cuda:3"`.

    Returns:
        A NumPy array on the CPU, or a CuPy array on a GPU.

    Examples:
        >>> cuseq.to_device([1.0, 2.0], "cpu")  # "cuda" would give a CuPy array
        array([1., 2.])
    """
    if isinstance(array, Ragged | Batch):
        return array.to_device(device)
    array = as_stored("array", array)
    return transfer(array, device_named(device))
