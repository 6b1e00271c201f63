"""Copying the fields of a `Batch` to a device, reusing the buffers of earlier copies."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from cuseq._batch.fields import Field, arrays_of, in_zone_of
from cuseq._device import CPU, Array, Device, device_of, sparse
from cuseq._device.find import byte_range
from cuseq._device.transfer import stays_on_host, transfer

_Key: TypeAlias = tuple[str, int]  # a field's name, and a position among its arrays, of which a sparse field has three
Buffers: TypeAlias = dict[_Key, Array]  # flat arrays


def buffers_of(fields: Mapping[str, Field]) -> Buffers:
    """The arrays of these fields that can be reused as buffers: those that are contiguous and writeable."""
    return {
        key: array.reshape(-1)
        for key, array in _arrays_by_key(fields).items()
        if array.flags.c_contiguous and (device_of(array) is not CPU or array.flags.writeable)
    }


def copy_fields(fields: Mapping[str, Field], target: Device, stream: Any, buffers: Buffers | None) -> dict[str, Field]:
    """Copy fields to `target`. With `buffers`, copy every field into them, replacing any buffer that is unsuitable."""
    for name, field in fields.items():
        if sparse.is_sparse(field):
            sparse.check_movable(f"field {name!r}", field, target)
    arrays = _arrays_by_key(fields)
    fitting = {key: buffers[key] for key, array in arrays.items() if buffers and _fits(buffers.get(key), array, target)}
    reusable = _free_to_write(fitting, arrays.values()) if fitting else set()

    def copy(key: _Key, array: Array) -> Array:
        device = _destination(array, target)
        if buffers is None:
            return in_zone_of(array, transfer(array, device, stream))
        if key in reusable:
            copied = transfer(array, device, stream, buffers[key][: array.size].reshape(array.shape))
        else:
            with device:
                copied = array.copy(order="C") if device_of(array) is device else transfer(array, device, stream)
            buffers[key] = copied.reshape(-1)
        return in_zone_of(array, copied)

    copies = dict(fields)
    # Strings go last, so that a bad stream raises before they are written.
    for name, field in sorted(fields.items(), key=lambda item: stays_on_host(item[1].dtype)):
        parts = [copy((name, position), array) for position, array in enumerate(arrays_of(field))]
        copies[name] = sparse.from_parts(parts[0], parts[1], parts[2], field) if len(parts) > 1 else parts[0]
    return copies


def _arrays_by_key(fields: Mapping[str, Field]) -> dict[_Key, Array]:
    return {
        (name, position): array for name, field in fields.items() for position, array in enumerate(arrays_of(field))
    }


def _destination(array: Array, target: Device) -> Device:
    return CPU if stays_on_host(array.dtype) else target


def _fits(buffer: Array, array: Array, target: Device) -> bool:
    device = _destination(array, target)
    return (
        buffer is not None and device_of(buffer) is device and buffer.dtype == array.dtype and buffer.size >= array.size
    )


def _free_to_write(buffers: Buffers, sources: Iterable[Array]) -> set[_Key]:
    """The buffers that share no memory with a source or with one another. One sweep along the addresses finds them."""
    keyed = [*buffers.items(), *((None, source) for source in sources)]
    spans = [(_span(array), key) for key, array in keyed if array.size]
    free = {key for key, array in buffers.items() if not array.size}
    reached, holder = ("", 0), None  # where the memory in use so far ends, and the buffer that ends there, if any
    for (start, stop), key in sorted(spans, key=operator.itemgetter(0)):
        if key is None:
            if start < reached and holder is not None:
                free.discard(holder)
            reached, holder = max(reached, stop), None
        elif start >= reached:
            free.add(key)
            reached, holder = stop, key
    return free


def _span(array: Array) -> tuple[tuple[str, int], tuple[str, int]]:
    """Where an array's memory starts and stops, each as a device and an address on it."""
    device, (start, stop) = device_of(array).name, byte_range(array)
    return (device, start), (device, stop)
