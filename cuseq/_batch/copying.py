"""Copying fields to a device, into buffers that earlier copies left."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from cuseq._batch.fields import Field, arrays_of
from cuseq._device import CPU, Array, Device, device_of, sparse
from cuseq._device.transfer import stays_on_host, transfer

# Flat arrays, by field name and by place among that field's arrays.
Buffers: TypeAlias = dict[tuple[str, int], Array]


def buffers_of(fields: Mapping[str, Field]) -> Buffers:
    """Those of the fields' arrays that a copy can be written to."""
    return {
        (name, place): array.reshape(-1)
        for name, field in fields.items()
        for place, array in enumerate(arrays_of(field))
        if array.flags.c_contiguous and (device_of(array) is not CPU or array.flags.writeable)
    }


def copy_fields(fields: Mapping[str, Field], target: Device, stream: Any, buffers: Buffers | None) -> dict[str, Field]:
    """The fields on `target`. With `buffers`, all are copied into those, and any that does not fit is replaced."""
    for name, field in fields.items():
        if sparse.is_sparse(field):
            sparse.check_movable(f"field {name!r}", field, target)
    in_use = [array for field in fields.values() for array in arrays_of(field)]

    def copy(key: tuple[str, int], array: Array) -> Array:
        device = CPU if stays_on_host(array.dtype) else target
        if buffers is None:
            return transfer(array, device, stream)
        if _fits(buffers.get(key), array, device) and not any(_overlap(buffers[key], other) for other in in_use):
            moved = transfer(array, device, stream, buffers[key][: array.size].reshape(array.shape))
        else:
            with device:
                moved = array.copy(order="C") if device_of(array) is device else transfer(array, device, stream)
            buffers[key] = moved.reshape(-1)
        in_use.append(buffers[key])
        return moved

    copies = dict(fields)
    # Strings go last, so that a bad stream is refused before they are written.
    for name, field in sorted(fields.items(), key=lambda item: stays_on_host(item[1].dtype)):
        arrays = [copy((name, place), array) for place, array in enumerate(arrays_of(field))]
        copies[name] = sparse.from_parts(arrays[0], arrays[1], arrays[2], field) if len(arrays) > 1 else arrays[0]
    return copies


def _fits(buffer: Array, array: Array, device: Device) -> bool:
    return (
        buffer is not None and device_of(buffer) is device and buffer.dtype == array.dtype and buffer.size >= array.size
    )


def _overlap(one: Array, other: Array) -> bool:
    return device_of(one) is device_of(other) and device_of(one).xp.may_share_memory(one, other)
