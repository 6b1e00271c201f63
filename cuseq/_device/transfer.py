"""Copying an array to another device."""

import contextlib
from typing import Any

from cuseq._device.cpu import Array, Cpu
from cuseq._device.find import Device, device_of


def transfer(array: Array, target: Device, stream: Any = None) -> Array:
    """`array` on `target`: itself if it is there already. Only a copy to the host waits."""
    source = device_of(array)
    if source is target:
        return array
    with source if isinstance(target, Cpu) else target, stream or contextlib.nullcontext():
        return source.download(array) if isinstance(target, Cpu) else target.upload(array)
