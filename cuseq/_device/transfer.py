"""Copying an array to another device, through pinned memory and in order with the current stream."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from cuseq._device.cpu import Array, Cpu
from cuseq._device.find import Device, device_of
from cuseq._device.gpu import Gpu, empty_pinned, queue_upload

# An upload goes in pieces, so that one crosses the bus while the next is being staged.
_PIECE_BYTES = 32 << 20
# CuPy's pool rounds pinned memory up to a power of two and never gives it back, so huge results are not pinned.
_MOST_PINNED_BYTES = 256 << 20


def transfer(array: Array, target: Device, stream: Any = None, out: Array = None) -> Array:
    """Copy `array` to `target`. Without `out`, an array that is there already is returned as it is.

    `out` must be contiguous, on `target`, of the array's shape and dtype, and must not overlap it. A copy on `stream`
    comes after the work already queued on the current stream, and before the work queued there later. Only a copy from
    a GPU to the host synchronises.
    """
    source = device_of(array)
    if out is None and source is target:
        return array
    if isinstance(target, Cpu):
        if isinstance(source, Gpu):
            return _download(source, array, stream, out)
        out[...] = array
        return out
    if stays_on_host(array.dtype):
        raise TypeError(f"{array.dtype} values cannot move to {target.name}; a Batch keeps such a field on the host")
    with target:
        target.refuse_capture()
        # Memory belongs to the stream that allocates it, and the caller will use this on the current one.
        out = target.empty(array.shape, array.dtype.newbyteorder("=")) if out is None else out
        if isinstance(source, Cpu):
            _upload(target, array, stream, out)
        else:
            _between_gpus(source, target, array, stream, out)
    return out


def stays_on_host(dtype: np.dtype[Any]) -> bool:
    """Whether it is one of the types that a GPU cannot hold: strings, objects and dates."""
    return dtype.kind in "OSUTMm"


def _upload(gpu: Gpu, array: Array, stream: Any, out: Array) -> None:
    source, target = array.reshape(-1), out.reshape(-1)
    step = _PIECE_BYTES // out.itemsize
    with _on_stream(gpu, stream) as copying:
        for start in range(0, len(source), step):
            piece = slice(start, start + step)
            queue_upload(source[piece], target[piece], copying)


def _download(gpu: Gpu, array: Array, stream: Any, out: Array) -> Array:
    if out is None:
        out = (empty_pinned if 0 < array.nbytes <= _MOST_PINNED_BYTES else np.empty)(array.shape, array.dtype)
    with gpu:
        gpu.refuse_capture()
        array = gpu.contiguous(array)
        with _on_stream(gpu, stream):
            return array.get(out=out) if array.size else out


def _between_gpus(source: Gpu, target: Gpu, array: Array, stream: Any, out: Array) -> None:
    with source:
        array = source.contiguous(array)
        producing = source.xp.cuda.get_current_stream()
        ready = producing.record()
    with _on_stream(target, stream) as copying:
        copying.wait_event(ready)
        target.xp.copyto(out, array)
        copied = copying.record()
    with source:
        producing.wait_event(copied)  # or it could overwrite or free the array during the copy


@contextlib.contextmanager
def _on_stream(gpu: Gpu, stream: Any) -> Iterator[Any]:
    """Make `stream` current for a block. Its work is ordered as if it had been queued on the previous stream."""
    current = gpu.xp.cuda.get_current_stream()
    if stream is None:
        yield current
        return
    if not hasattr(stream, "device_id"):
        raise TypeError(f"stream must be a CuPy stream, not {type(stream).__module__}.{type(stream).__name__}")
    if stream.device_id not in (-1, gpu.xp.cuda.Device().id):
        raise ValueError(f"stream belongs to cuda:{stream.device_id}, but the copy runs on {gpu.name}")
    stream.wait_event(current.record())
    stream.use()  # leaving a `with stream:` would forget a stream that the caller had chosen with `use`
    try:
        yield stream
    finally:
        current.use()
        current.wait_event(stream.record())
