"""The stand-in for the `cupy` module: allocation, devices, streams, kernels and cuBLAS."""

import ctypes
import itertools
import sys
import types

import cupy as real_cupy
import ml_dtypes
import numpy as np

from tests.emulator import arrays, extras, nvrtc
from tests.emulator.arrays import ndarray
from tests.emulator.machine import KernelFault

DEVICE_COUNT = 2
DEFAULT_SHARED_BYTES = 48 << 10
C_TYPES = {"int64": "long long", "uint64": "unsigned long long", "float64": "double"}
# From CUDA's library_types.h and cublas_api.h.
DATA_TYPES = {0: np.float32, 1: np.float64, 2: np.float16, 14: ml_dtypes.bfloat16}
COMPUTE_32F, COMPUTE_64F, COMPUTE_32F_FAST_TF32 = 68, 70, 77
NO_REDUCED_PRECISION_REDUCTION = 16
_stream_addresses = itertools.count(0x1000, 0x10)


def install(emulator, monkeypatch):
    """Until `monkeypatch` is undone, `import cupy` gives the stand-in."""
    cupy = emulator.cupy = _module(emulator)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    extras.install(emulator, monkeypatch)


def _module(emulator):
    cupy = types.ModuleType("cupy")
    cupy.__version__, cupy.ndarray, cupy.cuda = real_cupy.__version__, ndarray, _cuda(emulator)
    cupy.__getattr__ = lambda name: arrays.array_function(emulator, name)
    cupy.RawKernel, cupy.ElementwiseKernel = _kernel_classes(emulator)

    def adopt(host):
        emulator.record.allocated_bytes += host.nbytes
        return ndarray(host, emulator.current_device())

    def empty(shape, dtype=float, order="C"):
        host = np.empty(shape, dtype, order)
        if not emulator.dry:
            host.reshape(-1, order=order).view(np.uint8).fill(0xFF)  # NaN or -1, so that unwritten results show
        return adopt(host)

    def asarray(a, dtype=None, order=None, *, blocking=False):
        if isinstance(a, ndarray) and a.device.id == emulator.current_device().id:
            return a.astype(dtype or a.dtype, order or "K", copy=False)
        emulator.record.uploads += not isinstance(a, ndarray)
        return adopt(np.array(a.host if isinstance(a, ndarray) else a, dtype, order=order or "K"))

    cupy.empty, cupy.asarray = empty, asarray
    cupy.zeros = lambda shape, dtype=float: adopt(np.zeros(shape, dtype))
    cupy.empty_like = lambda a, dtype=None: empty(a.shape, dtype or a.dtype)
    cupy.asnumpy = lambda a: a.get() if isinstance(a, ndarray) else np.asarray(a)
    return cupy


def _cuda(emulator):
    class Device:
        def __init__(self, device=None):
            self.id, self.emulator = emulator.thread.devices[-1] if device is None else int(device), emulator

        compute_capability = property(lambda self: str(emulator.card.architecture))

        @property
        def attributes(self):
            card = emulator.card
            return {"MultiProcessorCount": card.processors, "MaxSharedMemoryPerBlockOptin": card.shared_bytes}

        def __eq__(self, other):
            return self.id == other.id

        def __enter__(self):
            emulator.thread.devices.append(self.id)
            return self

        def __exit__(self, *error):
            emulator.thread.devices.pop()

        def check_current(self, doing):
            if self.id != Device().id:
                raise KernelFault(f"{doing} on an array of cuda:{self.id} while cuda:{Device().id} is current")

        def synchronize(self):
            emulator.record.waits += 1

    class Event:
        def __init__(self, block=False, disable_timing=False):
            self.done = True

        def record(self, stream=None):
            return None

        synchronize = Device.synchronize

    class Stream:
        def __init__(self, null=False, non_blocking=False):
            self.ptr, self.device_id = (0, -1) if null else (next(_stream_addresses), Device().id)
            self.capturing = False

        def __enter__(self):
            if self.device_id not in (-1, Device().id):
                raise RuntimeError(f"This stream was not created on device {Device().id}")
            emulator.thread.streams.setdefault(Device().id, []).append(self)
            return self

        def __exit__(self, *error):
            emulator.thread.streams[Device().id].pop()

        def begin_capture(self):
            self.capturing = True

        def end_capture(self):
            self.capturing = False

        def is_capturing(self):
            return self.capturing

        def record(self, event=None):
            return event or Event()

        def wait_event(self, event):
            return None

        synchronize = Device.synchronize

    Stream.null = Stream(null=True)
    emulator.current_device = Device
    return types.SimpleNamespace(
        Device=Device,
        Event=Event,
        Stream=Stream,
        get_current_stream=lambda: (emulator.thread.streams.get(Device().id) or [Stream.null])[-1],
        get_cublas_handle=lambda: Device().id,
        nvrtc=types.SimpleNamespace(getVersion=lambda: nvrtc.VERSION),
        runtime=types.SimpleNamespace(
            getDeviceCount=lambda: DEVICE_COUNT,
            getDeviceProperties=lambda device: {"name": b"Emulated GPU"},
        ),
        cublas=types.SimpleNamespace(
            CUBLAS_COMPUTE_32F=COMPUTE_32F,
            CUBLAS_COMPUTE_64F=COMPUTE_64F,
            CUBLAS_COMPUTE_32F_FAST_TF32=COMPUTE_32F_FAST_TF32,
            CUBLAS_GEMM_DEFAULT=-1,
            getMathMode=lambda handle: emulator.thread.math_mode,
            setMathMode=lambda handle, mode: setattr(emulator.thread, "math_mode", mode),
            gemmEx=lambda *arguments: _gemm(emulator, *arguments),
        ),
    )


def _kernel_classes(emulator):
    class RawKernel:
        def __init__(self, code, name, *, enable_cooperative_groups=False):
            self.code, self.name, self.cooperative = code, name, enable_cooperative_groups
            self.max_dynamic_shared_size_bytes = 0

        def compile(self):
            emulator.compiled.add(self.code)

        def __call__(self, grid, block, args, *, shared_mem=0):
            for argument in args:
                if isinstance(argument, ndarray):
                    argument.device.check_current(self.name)
            hosts = [a.host if isinstance(a, ndarray) else a for a in args]
            opted_in = self.max_dynamic_shared_size_bytes >= max(shared_mem, 1)
            most = emulator.card.shared_bytes if opted_in else DEFAULT_SHARED_BYTES
            emulator.run(self.code, self.name, grid[0], block[0], hosts, shared_mem, most, self.cooperative)

    class ElementwiseKernel:
        def __init__(self, in_params, out_params, operation, name, *, preamble, no_return):
            real_cupy.ElementwiseKernel(in_params, out_params, operation, name, preamble=preamble, no_return=no_return)
            parameters = "".join(f"{C_TYPES[p.split()[0]]} {p.split()[1]}, " for p in in_params.split(", "))
            self.name = name
            self.code = (
                f'{preamble}\nextern "C" __global__ void {name}({parameters}long long size) {{\n'
                f"  const long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;\n"
                f"  if (i < size) {operation};\n}}"
            )

        def __call__(self, *args, size):
            emulator.compiled.add(self.code)
            arguments = [*args, size]
            touched = [arrays.allocations[a] for a in args if a in arrays.allocations]
            emulator.run(self.code, self.name, -(-size // 128), 128, arguments, 0, DEFAULT_SHARED_BYTES, False, touched)

    return RawKernel, ElementwiseKernel


def _gemm(emulator, _, a_op, b_op, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, compute, algo):
    """cublasGemmEx, on column-major matrices at bare addresses."""
    emulator.record.launches.append("gemm")
    scalar = np.float64 if compute == COMPUTE_64F else np.float32
    widens = c_type == 0 and a_type in (2, 14)
    if a_type != b_type or not (c_type == a_type or widens) or (a_type == 1) != (compute == COMPUTE_64F):
        raise KernelFault("CUBLAS_STATUS_NOT_SUPPORTED")
    if c_type in (2, 14) and not emulator.thread.math_mode & NO_REDUCED_PRECISION_REDUCTION:
        raise KernelFault("cuBLAS may add parts of this sum in half precision")
    if a_type == 14 and emulator.card.architecture < 80:
        raise KernelFault("CUBLAS_STATUS_ARCH_MISMATCH")

    def matrix(address, dtype, rows, columns, pitch, transposed=False):
        rows, columns, size = *((columns, rows) if transposed else (rows, columns)), np.dtype(dtype).itemsize
        if pitch < rows or max(rows, columns, pitch) >= 2**31:
            raise KernelFault("CUBLAS_STATUS_INVALID_VALUE")
        memory = (ctypes.c_char * (((columns - 1) * pitch + rows) * size)).from_address(address)
        stored = np.ndarray((rows, columns), dtype, memory, strides=(size, pitch * size))
        return stored.T if transposed else stored

    left, right = matrix(a, DATA_TYPES[a_type], m, k, lda, a_op), matrix(b, DATA_TYPES[b_type], k, n, ldb, b_op)
    out = matrix(c, DATA_TYPES[c_type], m, n, ldc)
    if emulator.dry:
        return
    left, right = left.astype(scalar), right.astype(scalar)
    if compute == COMPUTE_32F_FAST_TF32:
        left, right = ((x.view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (left, right))
    alpha, beta = (matrix(address, scalar, 1, 1, 1).item() for address in (alpha, beta))
    with np.errstate(all="ignore"):
        out[...] = alpha * (left @ right) + (beta * out.astype(scalar) if beta else 0)
