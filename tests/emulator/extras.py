"""The stand-in's pinned memory, copies between GPUs and sparse matrices."""

import sys
import types

import numpy as np

from tests.emulator.arrays import ndarray


def install(emulator, monkeypatch):
    cupyx, scipy, sparse = map(types.ModuleType, ("cupyx", "cupyx.scipy", "cupyx.scipy.sparse"))
    cupyx.scipy, scipy.sparse = scipy, sparse
    vars(sparse).update(_sparse(emulator))
    emulator.pinned_bytes = 0

    def use(stream):
        streams = emulator.thread.streams.setdefault(emulator.current_device().id, [])
        streams[-1:] = [stream]
        return stream

    def empty_pinned(shape, dtype=float):
        array = np.empty(shape, dtype)
        emulator.pinned_bytes += array.nbytes
        return array

    def copyto(dst, src):
        if src.device != dst.device and not (src.flags.c_contiguous and dst.flags.c_contiguous):
            raise NotImplementedError("the stand-in copies only contiguous arrays between GPUs")
        dst.device.check_current("cupy.copyto")
        emulator.record.launches.append("cupy.copyto")
        np.copyto(dst.host, src.host)

    cupyx.empty_pinned, emulator.cupy.copyto = empty_pinned, copyto
    emulator.cupy.cuda.Stream.use = use
    for module in (cupyx, scipy, sparse):
        monkeypatch.setitem(sys.modules, module.__name__, module)


def _sparse(emulator):
    """SciPy's arithmetic under cupyx's rules."""

    def on_gpu(host):
        return ndarray(np.array(host), emulator.current_device())

    def adopted(kind, host):
        matrix = kind(host.shape, dtype=host.dtype)
        matrix.data, matrix.indices, matrix.indptr = map(on_gpu, (host.data, host.indices, host.indptr))
        return matrix

    class csr_matrix:
        format, ndim = "csr", 2
        dtype = property(lambda self: self.data.dtype)
        nnz = property(lambda self: self.data.size)

        def __init__(self, shape, *, dtype):
            if np.dtype(dtype).char not in "?fdFD":
                raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")
            self.shape, self.data = shape, on_gpu(np.zeros(0, dtype))
            self.indices, self.indptr = on_gpu(np.zeros(0, np.int32)), on_gpu(np.zeros(shape[0] + 1, np.int32))

        def host(self):
            import scipy.sparse

            self.data.device.check_current("a sparse operation")
            matrix = scipy.sparse.csr_matrix((self.data.host, self.indices.host, self.indptr.host), self.shape)
            matrix.check_format()
            return matrix

        def toarray(self):
            return on_gpu(self.host().toarray())

        def __getitem__(self, rows):
            emulator.record.waits += 1
            return adopted(type(self), self.host()[rows.host])

        def __matmul__(self, dense):
            return on_gpu(self.host() @ dense.host)

    class csr_array(csr_matrix):
        pass

    def vstack(blocks, format):
        import scipy.sparse

        return adopted(type(blocks[0]), scipy.sparse.vstack([block.host() for block in blocks], format))

    def issparse(value):
        return isinstance(value, csr_matrix)

    return {thing.__name__: thing for thing in (csr_matrix, csr_array, vstack, issparse)}
