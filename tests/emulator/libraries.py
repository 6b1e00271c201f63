"""What CuPy takes from cuBLAS, cuSPARSE and Thrust, on NumPy."""

import ctypes
import functools
import math
from ctypes import c_int, c_size_t
from dataclasses import dataclass

import cupy
import ml_dtypes
import numpy as np

from tests.emulator.cuda import Cuda, write
from tests.emulator.launching import KernelFault

# From CUDA's library_types.h and cublas_api.h.
_F32, _F64, _F16, _BF16 = 0, 1, 2, 14
_DTYPES = {_F32: np.float32, _F64: np.float64, _F16: np.float16, _BF16: ml_dtypes.bfloat16}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_FULL_PRECISION_SUMS = 16


@dataclass
class _Handle:
    stream: int = 0
    math_mode: int = 0


class WithLibraries(Cuda):
    def __init__(self):
        super().__init__()
        self._handles = [None]

    cublasDestroy = cusparseDestroy = cusparseDestroyMatDescr = Cuda._nothing
    cusparseGetErrorName, cusparseGetErrorString = Cuda.cudaGetErrorName, Cuda.cudaGetErrorString

    def cublasCreate(self, handle):
        self._handles.append(_Handle())
        write(handle, len(self._handles) - 1, c_size_t)

    cusparseCreate = cusparseCreateMatDescr = cublasCreate

    def cusparseGetVersion(self, handle, version):
        write(version, 12600)

    def cublasSetStream(self, handle, stream):
        self._handles[handle].stream = stream

    cusparseSetStream = cublasSetStream

    def cublasGetMathMode(self, handle, mode):
        write(mode, self._handles[handle].math_mode)

    def cublasSetMathMode(self, handle, mode: c_int):
        self._handles[handle].math_mode = mode

    def cublasGemmEx(
        self, handle, a_op: c_int, b_op: c_int, m: c_int, n: c_int, k: c_int, alpha,
        a, a_type: c_int, lda: c_int, b, b_type: c_int, ldb: c_int, beta,
        c, c_type: c_int, ldc: c_int, compute: c_int,
    ):  # fmt: skip
        emulator, handle = self.emulator, self._handles[handle]
        emulator.record.launches.append("gemm")
        widens = c_type == _F32 and a_type in (_F16, _BF16)
        if a_type != b_type or not (c_type == a_type or widens) or (a_type == _F64) != (compute == _COMPUTE_64F):
            raise KernelFault("CUBLAS_STATUS_NOT_SUPPORTED")
        if c_type in (_F16, _BF16) and not handle.math_mode & _FULL_PRECISION_SUMS:
            raise KernelFault("cuBLAS may add parts of this sum in half precision")
        if a_type == _BF16 and emulator.card.architecture < 80:
            raise KernelFault("CUBLAS_STATUS_ARCH_MISMATCH")
        scalar = np.float64 if compute == _COMPUTE_64F else np.float32
        alpha, beta = (_array(address, scalar, 1).item() for address in (alpha, beta))
        left, right = self._matrix(a, a_type, m, k, lda, a_op), self._matrix(b, b_type, k, n, ldb, b_op)
        out = self._matrix(c, c_type, m, n, ldc, False)

        def multiply():
            factors = left.astype(scalar), right.astype(scalar)
            if compute == _COMPUTE_TF32:
                factors = [(factor.view(np.uint32) & 0xFFFFE000).view(np.float32) for factor in factors]
            with np.errstate(all="ignore"):
                out[...] = alpha * np.matmul(*factors) + (beta * out.astype(scalar) if beta else 0)

        emulator.enqueue(handle.stream, multiply)

    def cublasSgeam(
        self, handle, a_op: c_int, b_op: c_int, m: c_int, n: c_int, alpha, a, lda: c_int, beta, b, ldb: c_int,
        c, ldc: c_int, *, data_type=_F32,
    ):  # fmt: skip
        """CuPy transposes with it."""
        assert [_array(address, _DTYPES[data_type], 1).item() for address in (alpha, beta)] == [1, 0]
        source, out = self._matrix(a, data_type, m, n, lda, a_op), self._matrix(c, data_type, m, n, ldc, False)
        self.emulator.enqueue(self._handles[handle].stream, lambda: np.copyto(out, source))

    cublasDgeam = functools.partialmethod(cublasSgeam, data_type=_F64)

    def _matrix(self, address, data_type, rows, columns, pitch, transposed):
        """Column-major, at a bare address."""
        if transposed:
            return self._matrix(address, data_type, columns, rows, pitch, False).T
        if pitch < rows or min(rows, columns) < 1:
            raise KernelFault("CUBLAS_STATUS_INVALID_VALUE")
        flat = _array(address, _DTYPES[data_type], (columns - 1) * pitch + rows)
        ranges = self.emulator.allowed_ranges("gemm", [address])
        if ranges is not None and not any(address + flat.nbytes <= first + size for first, size in ranges):
            raise KernelFault("gemm: a matrix that leaves its array")
        return np.ndarray((rows, columns), flat.dtype, flat, strides=(flat.itemsize, pitch * flat.itemsize))

    def cusparseXcsr2coo(self, handle, offsets, entries: c_int, rows: c_int, owners):
        def expand():
            _array(owners, np.int32, entries)[:] = np.arange(rows).repeat(np.diff(_array(offsets, np.int32, rows + 1)))

        self.emulator.enqueue(self._handles[handle].stream, expand)

    def sparse_product(self, matrix, dense, transa=False):
        return cupy.asarray((matrix.get().T if transa else matrix.get()) @ dense.get())

    def sort(self, dtype, values, keys, shape, descending=False):
        self._thrust(dtype, values, shape, descending, lambda rows: rows.sort(kind="stable"))

    def argsort(self, dtype, places, values, keys, shape, descending=False):
        out = _array(places, np.intp, math.prod(shape)).reshape(shape)
        self._thrust(dtype, values, shape, descending, lambda rows: np.copyto(out, rows.argsort(kind="stable")))

    def _thrust(self, dtype, values, shape, descending, action):
        if descending:
            raise NotImplementedError("the emulator lacks a descending sort")
        if np.dtype(dtype).kind == "V":
            raise NotImplementedError(f"Sorting arrays with dtype '{dtype}' is not supported")
        self.emulator.record.launches.append("thrust")
        stream = cupy.cuda.get_current_stream().ptr
        self.emulator.enqueue(stream, lambda: action(_array(values, dtype, math.prod(shape)).reshape(shape)))
        self.wait_for(stream)


def _array(address, dtype, count):
    return np.frombuffer((ctypes.c_char * (count * np.dtype(dtype).itemsize)).from_address(address), dtype)
