"""PyTorch's tensors as NumPy or CuPy arrays, and back, without copying."""

import collections
import contextlib
import functools
import os
import threading
import types
import weakref
from typing import Any

import numpy as np

from cuseq._device import threads
from cuseq._device.cpu import CPU, Array
from cuseq._device.driver import working_cupy
from cuseq._device.optional import require


class _Sharing(threading.local):
    """Whether CuPy is using torch's stream in this thread, so that the two need no events to order their work."""

    stream = False


_sharing = _Sharing()
_LEGACY_STREAM = types.SimpleNamespace(__cuda_stream__=lambda: (0, 1))
# Loans of memory that have ended: (device, the lender's stream, the borrower's, the memory).
_returned: collections.deque[tuple[Any, ...]] = collections.deque()


def from_tensor(tensor: Any) -> Array:
    """An array on the memory of a CPU or CUDA tensor, outside autograd.

    CuPy's current stream is ordered after the work queued on torch's. The host does not synchronise.
    """
    torch = _torch()
    if tensor._is_zerotensor():  # it has no memory
        tensor = torch.zeros_like(tensor)
    if not tensor.is_cuda:
        return _from_cpu_tensor(torch, tensor)
    dtype = tensor.dtype
    if dtype is torch.bfloat16:
        require("ml_dtypes")
    if dtype.is_complex or tensor.is_neg():  # DLPack would drop these flags
        tensor = tensor.resolve_neg().resolve_conj()
    if _sharing.stream:
        return _cupy().from_dlpack(torch.to_dlpack(tensor))
    tensor = tensor.detach()  # the array may live long: it must hold the memory, and not the graph
    array = _cupy().from_dlpack(torch.to_dlpack(tensor))
    _lend(array, tensor, *_streams(array.device.id))
    return array


def _from_cpu_tensor(torch: Any, tensor: Any) -> Array:
    if not tensor.is_cpu:
        raise ValueError(f"cuseq takes tensors on the CPU or a CUDA device, not on {tensor.device}")
    return from_bfloat16_tensor(tensor) if tensor.dtype is torch.bfloat16 else tensor.numpy(force=True)


def from_bfloat16_tensor(tensor: Any) -> Array:
    """`tensor.numpy(force=True)` for bfloat16, which PyTorch cannot convert itself."""
    words = tensor.detach().resolve_neg().view(_torch().int16)
    return words.numpy(force=True).view(require("ml_dtypes").bfloat16)


def to_tensor(array: Array) -> Any:
    """A tensor on the memory of an array, or on a copy if it is read-only or has negative strides, which torch lacks.

    Torch's current stream is ordered after the work queued on CuPy's. The host does not synchronise.
    """
    torch = _torch()
    backwards = min(array.strides, default=0) < 0
    if isinstance(array, np.ndarray | np.generic):
        if backwards or not array.flags.writeable:
            array = np.array(array, order="C")
        if _torch_dtype(array.dtype) == torch.bfloat16:
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array)
    with array.device as device:
        array = array.copy() if backwards else array
        lent = array.view()
        torch_stream, cupy_stream = _streams(device.id)
        _lend(lent, array, cupy_stream, torch_stream)
        return torch.from_dlpack(lent.__dlpack__(stream=-1))


def result_tensor(array: Array) -> Any:
    """`to_tensor` for an array that an operation has just made: contiguous, as the fake kernels promise."""
    if type(array) is np.ndarray:
        is_plain = array.dtype.isbuiltin == 1 and array.flags.carray
        return _torch().from_numpy(array) if is_plain else to_tensor(array.copy(order="C"))
    if not array._c_contiguous:
        array = array.copy(order="C")
    memory = array.data.mem
    block = getattr(memory, "_owner", None)
    if not (isinstance(block, _torch().Tensor) and 0 < array.nbytes == memory.size):
        return to_tensor(array)
    # Torch tracks other streams' use of its own storage, but not of memory that came back through DLPack.
    # Autograd does not see this as a view, so the caller may change it in place.
    return block.view(_torch_dtype(array.dtype)).resize_(array.shape)


def as_torch_would(tensor: Any) -> contextlib.AbstractContextManager[None]:
    """A context for work on a tensor: with torch's threads, or on its GPU and current stream and in its memory."""
    return _OnTorchStream(tensor) if tensor.is_cuda else _WithTorchThreads()


class _WithTorchThreads:
    def __enter__(self) -> None:
        self._previous, threads.borrowed.count = threads.borrowed.count, _torch().get_num_threads()
        if CPU.kernels:
            CPU.kernels.borrow_team(threads.openmp_of(_torch()._C.__file__))

    def __exit__(self, *error: object) -> None:
        threads.borrowed.count = self._previous
        if CPU.kernels:
            CPU.kernels.borrow_team(0)


class _OnTorchStream:
    def __init__(self, tensor: Any) -> None:
        self._index = tensor.get_device()
        self._on_device = _torch().cuda.device(self._index)
        self._in_memory = _cupy().cuda.using_allocator(_allocator(tensor.device, self._index))

    def __enter__(self) -> None:
        torch_stream, self._cupy_stream = _streams(self._index)
        self._on_device.__enter__()
        self._in_memory.__enter__()
        self._switches = torch_stream is not self._cupy_stream
        if self._switches:
            torch_stream.use()  # leaving a `with stream:` would forget a stream that the caller had chosen with `use`
        self._was_sharing, _sharing.stream = _sharing.stream, True

    def __exit__(self, *error: object) -> None:
        _sharing.stream = self._was_sharing
        if self._switches:
            self._cupy_stream.use()
        self._in_memory.__exit__(None, None, None)
        self._on_device.__exit__(None, None, None)


def _lend(view: Array, memory: Any, lender: Any, borrower: Any) -> None:
    """Order the borrower's stream after the lender's now, and the other way round once `view` is gone.

    Each library's pool would otherwise reuse `memory` on its own stream while the other still reads it. Torch's
    `record_stream` does this in one direction only, and fails if the stream is destroyed before the tensor.
    """
    if lender is not borrower:
        with view.device:
            borrower.wait_event(lender.record())
        weakref.finalize(view, _hand_back, view.device, lender, borrower, memory).atexit = False


def _hand_back(*loan: Any) -> None:
    """End a loan. Waiting on an event would break a graph capture, so during one it is put off until another ends."""
    _returned.append(loan)
    with contextlib.suppress(IndexError):  # another thread has taken the last
        for _ in range(len(_returned)):
            device, lender, borrower, _ = loan = _returned.popleft()
            with device:
                if _is_capturing(lender) or _is_capturing(borrower):
                    _returned.append(loan)
                else:
                    lender.wait_event(borrower.record())


def _is_capturing(stream: Any) -> bool:
    return stream.ptr > 1 and stream.is_capturing()


def _streams(index: int) -> tuple[Any, Any]:
    """Torch's and CuPy's current streams on a GPU, as CuPy streams. If they are the same, so are the two objects."""
    cuda = _cupy().cuda
    torch_stream = _torch().cuda.current_stream(index)
    cupy_stream = cuda.get_current_stream(index)
    if not torch_stream.cuda_stream and _has_a_stream_for_each_thread():
        return cuda.Stream.from_external(_LEGACY_STREAM), cupy_stream  # CuPy would take 0 for this thread's stream
    if torch_stream.cuda_stream == cupy_stream.ptr:
        return cupy_stream, cupy_stream
    return cuda.Stream.from_external(torch_stream), cupy_stream


@functools.cache
def _has_a_stream_for_each_thread() -> bool:
    return bool(int(os.environ.get("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", "0")))


@functools.cache
def _allocator(device: Any, index: int) -> Any:
    """A CuPy allocator that takes its memory from torch's pool."""
    torch = _torch()
    cuda = _cupy().cuda
    with torch.inference_mode(False):
        like = torch.empty(0, dtype=torch.uint8, device=device)

    def allocate(size: int) -> Any:
        block = like.new_empty(size)
        return cuda.MemoryPointer(cuda.UnownedMemory(block.data_ptr(), size, block, index), 0)

    return allocate


@functools.cache
def _torch_dtype(dtype: np.dtype[Any]) -> Any:
    found = getattr(_torch(), dtype.name, None)
    if not isinstance(found, _torch().dtype):
        raise TypeError(f"a tensor cannot hold {dtype}")
    return found


@functools.cache
def _torch() -> Any:
    return require("torch")


_cupy = functools.cache(working_cupy)
