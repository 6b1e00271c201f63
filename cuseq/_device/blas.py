"""Matrix products through cuBLAS directly: `cupy.matmul` lets an environment variable turn TF32 on."""

from typing import Any

import numpy as np

from cuseq._device.cpu import Array

# The values of cudaDataType_t, by dtype character; ml_dtypes' bfloat16 is "E".
_DATA_TYPES = {"f": 0, "d": 1, "e": 2, "E": 14}
# CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION. Without it, parts of a long sum may be added in half precision.
_FULL_PRECISION_MATH = 16
_SCALES = {char: np.array([0, 1], char) for char in "fd"}
_ZERO_AND_ONE = {char: (pair.ctypes.data, pair[1:].ctypes.data) for char, pair in _SCALES.items()}


def gemm(cupy: Any, architecture: int, a: Array, b: Array, out: Array, tf32: bool) -> None:
    """`out = a @ b`, for an `out` whose rows are contiguous."""
    if a.dtype.char == "E" and architecture < 80:  # cuBLAS has no bfloat16 before Ampere
        wide = cupy.empty(out.shape, np.float32)
        gemm(cupy, architecture, a.astype(np.float32), b.astype(np.float32), wide, False)
        out[...] = wide
        return
    cublas = cupy.cuda.cublas
    if a.dtype.char == "d":
        compute, (zero, one) = cublas.CUBLAS_COMPUTE_64F, _ZERO_AND_ONE["d"]
    else:
        fast = tf32 and a.dtype.char == "f" and architecture >= 80
        compute = cublas.CUBLAS_COMPUTE_32F_FAST_TF32 if fast else cublas.CUBLAS_COMPUTE_32F
        zero, one = _ZERO_AND_ONE["f"]
    (a, a_transposed, a_pitch), (b, b_transposed, b_pitch) = _operand(a), _operand(b)
    (rows, inner), columns = a.shape, b.shape[1]
    handle = cupy.cuda.get_cublas_handle()
    shared_mode = cublas.getMathMode(handle)
    cublas.setMathMode(handle, _FULL_PRECISION_MATH)
    try:
        # cuBLAS is column-major, so it is asked for out.T = b.T @ a.T.
        cublas.gemmEx(
            handle, b_transposed, a_transposed, columns, rows, inner, one,
            b.data.ptr, _DATA_TYPES[b.dtype.char], b_pitch,
            a.data.ptr, _DATA_TYPES[a.dtype.char], a_pitch, zero,
            out.data.ptr, _DATA_TYPES[out.dtype.char], max(out.strides[0] // out.itemsize, columns),
            compute, cublas.CUBLAS_GEMM_DEFAULT,
        )  # fmt: skip
    finally:
        cublas.setMathMode(handle, shared_mode)


def _operand(matrix: Array) -> tuple[Array, int, int]:
    """The matrix, or a copy that cuBLAS can read; 1 if it is stored transposed; its leading dimension."""
    size, (rows, columns), (down, across) = matrix.itemsize, matrix.shape, matrix.strides
    if across == size and down >= columns * size:
        return matrix, 0, down // size
    if down == size and across >= rows * size:
        return matrix, 1, across // size
    return matrix.copy(order="C"), 0, columns
