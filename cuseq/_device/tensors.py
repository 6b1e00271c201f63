"""PyTorch's tensors as NumPy or CuPy arrays, and back, without copying."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from cuseq._device.cpu import Array
from cuseq._device.driver import working_cupy
from cuseq._device.optional import require


def from_tensor(tensor: Any) -> Array:
    """An array on the memory of a CPU or CUDA tensor, outside autograd.

    CuPy's current stream follows the work queued on torch's; the host does not wait.
    """
    torch = _torch()
    if tensor.is_cuda:
        cupy = _cupy()
        if tensor.dtype == torch.bfloat16:
            require("ml_dtypes")
        if _beside_torch(cupy):
            # There is one stream, so a bare capsule will do, at a fraction of the protocol's cost.
            return cupy.from_dlpack(torch.to_dlpack(tensor))
        with torch.cuda.device(tensor.device):
            return cupy.from_dlpack(tensor.detach())
    if not tensor.is_cpu:
        raise ValueError(f"cuseq takes tensors on the CPU or a CUDA device, not on {tensor.device}")
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy().view(require("ml_dtypes").bfloat16)
    return tensor.numpy(force=True)


def to_tensor(array: Array) -> Any:
    """A tensor on the memory of an array, or on a copy if it is read-only or runs backwards: torch has neither.

    Torch's current stream follows the work queued on CuPy's; the host does not wait.
    """
    torch = _torch()
    backwards = min(array.strides, default=0) < 0
    if isinstance(array, np.ndarray | np.generic):
        if backwards or not array.flags.writeable:
            array = np.array(array, order="C")
        if _torch_dtype(array.dtype) == torch.bfloat16:
            return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(array)
    owner = getattr(array.data.mem, "_owner", None)
    if isinstance(owner, torch.Tensor) and _beside_torch(_cupy()) and not backwards:
        # Torch tracks other streams' use of its own storage, but not of memory that came back through DLPack.
        size, storage = array.itemsize, owner.untyped_storage()
        start = (array.data.ptr - storage.data_ptr()) // size
        tensor = owner.new_empty(0, dtype=_torch_dtype(array.dtype))
        return tensor.set_(storage, start, array.shape, [stride // size for stride in array.strides])
    with array.device:
        return torch.from_dlpack(array.copy() if backwards else array)


@contextlib.contextmanager
def beside(tensor: Any) -> Iterator[None]:
    """Within this, the thread's CuPy work runs on the tensor's GPU and torch's current stream, in torch's memory.

    For a CPU tensor it does nothing.
    """
    if not tensor.is_cuda:
        yield
        return
    torch, cuda, index = _torch(), _cupy().cuda, tensor.get_device()
    with torch.cuda.device(index), cuda.using_allocator(functools.partial(_allocate, tensor.device)):
        previous = cuda.get_current_stream()
        # Leaving a `with stream:` would forget a stream that the caller had chosen with `use`.
        cuda.Stream.from_external(torch.cuda.current_stream(index)).use()
        try:
            yield
        finally:
            previous.use()


def _beside_torch(cupy: Any) -> bool:
    return getattr(cupy.cuda.get_allocator(), "func", None) is _allocate


def _allocate(device: Any, size: int) -> Any:
    torch, cuda = _torch(), _cupy().cuda
    owner = torch.empty(size, dtype=torch.uint8, device=device)
    return cuda.MemoryPointer(cuda.UnownedMemory(owner.data_ptr(), size, owner, device.index), 0)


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
