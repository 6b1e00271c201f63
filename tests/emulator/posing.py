"""Has every tensor of a PyTorch without CUDA pose as one on the emulated GPU, which shares the host's memory.

PyTorch's own operations run at once, so its streams hold nothing back. CuPy's other streams still do.
"""

import contextlib
import ctypes

import cupy
import pytest
import torch

from tests.emulator import machine

_CPU, _CUDA = 1, 2  # of DLDeviceType
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_to_dlpack, _from_capsule = torch.to_dlpack, torch._C._from_dlpack


def _moved(capsule, kind, index):
    """A DLTensor's device, two ints, follows its data pointer."""
    ctypes.c_int64.from_address(_capsule_pointer(capsule, b"dltensor") + 8).value = kind | index << 32
    return capsule


def pose_tensors(patch, index):
    """The least that `cuseq.torch` needs, cheap enough to time it with."""
    stream = _Stream(cupy.cuda.Stream.null)
    patch.setattr(torch.Tensor, "is_cuda", property(lambda tensor: True))
    patch.setattr(torch.Tensor, "is_cpu", property(lambda tensor: False))
    patch.setattr(torch.Tensor, "get_device", lambda tensor: index)
    patch.setattr(torch, "to_dlpack", lambda tensor: _moved(_to_dlpack(tensor), _CUDA, index))
    patch.setattr(torch._C, "_from_dlpack", lambda capsule: _from_capsule(_moved(capsule, _CPU, 0)))
    patch.setattr(torch.cuda, "device", cupy.cuda.Device)
    patch.setattr(torch.cuda, "current_stream", lambda device=None: stream)
    patch.setattr(torch.cuda, "is_current_stream_capturing", stream.is_capturing)
    return stream


class _Stream:
    def __init__(self, stream):
        self.stream = stream

    @property
    def cuda_stream(self):
        return self.stream.ptr

    def is_capturing(self):
        return bool(self.stream.ptr) and self.stream.is_capturing()

    def __cuda_stream__(self):
        return 0, self.stream.ptr


class _OnTheHost(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        def on_host(value):
            return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value

        if function is not torch.device:
            arguments, options = map(on_host, arguments), {key: on_host(each) for key, each in (options or {}).items()}
        return function(*arguments, **options or {})


@contextlib.contextmanager
def posing(emulator, index):
    def hold_nothing_back(stream):
        machine.streams.eager.add(machine.streams.find(stream.ptr, index))
        return _Stream(stream)

    def new_stream():
        with cupy.cuda.Device(index):
            return hold_nothing_back(cupy.cuda.Stream(non_blocking=True))

    @contextlib.contextmanager
    def on_stream(chosen):
        previous, current.stream = current.stream, chosen.stream
        yield
        current.stream = previous

    emulator.finish()
    emulator.checks_bounds = False  # nobody lists PyTorch's memory
    with pytest.MonkeyPatch.context() as patch, _OnTheHost():
        current = pose_tensors(patch, index)
        hold_nothing_back(current.stream)
        patch.setattr(torch.cuda, "Stream", new_stream)
        patch.setattr(torch.cuda, "stream", on_stream)
        try:
            yield
        finally:
            machine.streams.eager.clear()
