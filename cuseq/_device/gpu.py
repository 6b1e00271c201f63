"""One GPU, through which the operations use CuPy."""

import collections
import functools
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol

import numpy as np
from fastrlock.rlock import FastRLock

from cuseq._device.blas import Blas
from cuseq._device.cpu import Array
from cuseq._device.kernels import WIDEST_LOAD_BYTES, Kernel

# Of cudaDeviceAttr: the two parts of the compute capability, the SMs, and the most shared memory of a block.
_MAJOR, _MINOR, _SMS, _SHARED_BYTES = 75, 76, 16, 97
_OLDEST_ARCHITECTURE = 75
_OLDEST_CUDA_FOR = {100: "12.8", 103: "12.9", 110: "13.0", 120: "12.8", 121: "12.8"}
_DEFAULT_SHARED_BYTES = 48 << 10
_MOST_BLOCKS = 2**31 - 1
_INTEGERS = int | np.integer | np.bool_
_PER_THREAD_STREAM = 2  # cudaStreamPerThread: one handle that means a different stream in each thread

_Tables = dict[Hashable, Array]

# (event, staging array) of each upload in flight: `ndarray.set` does not keep its source alive.
_in_flight: collections.deque[tuple[Any, Array]] = collections.deque()
_in_flight_lock = threading.Lock()


class Layout(Protocol):
    """The parts of a `LoD` that a GPU needs in order to cache uploads in it."""

    _derived: dict[Hashable, Any]

    @property
    def offsets(self) -> Array: ...

    def _worklist(self) -> Array: ...


class Limits(NamedTuple):
    architecture: int  # 75 for compute capability 7.5
    sms: int  # streaming multiprocessors
    shared_bytes: int  # the most that one block may have
    clusters: bool


class Gpu:
    """Work is queued on the current stream, inside `with gpu:`. Only `download` synchronises."""

    def __init__(self, cupy: Any, index: int) -> None:
        self.name = f"cuda:{index}"
        self.xp = cupy
        self.empty: Callable[[int | tuple[int, ...], Any], Array] = cupy.ndarray
        self._cuda = cupy.cuda.Device(index)
        self._current_stream = functools.partial(cupy.cuda.get_current_stream, index)
        self._compiled: dict[Kernel, Any] = {}
        self._functions: dict[Kernel, Any] = {}  # inside the RawKernels, which are slower to call
        self._lock = FastRLock()
        attribute = cupy.cuda.runtime.deviceGetAttribute
        architecture = 10 * attribute(_MAJOR, index) + attribute(_MINOR, index)
        if problem := _why_unsupported(architecture, cupy.cuda.nvrtc):
            raise RuntimeError(f"cannot use {self.name}: {problem}")
        self.limits = Limits(
            architecture,
            attribute(_SMS, index),
            attribute(_SHARED_BYTES, index),
            # The cluster primitives use PTX that came with CUDA 12.8.
            clusters=architecture >= 90 and cupy.cuda.nvrtc.getVersion() >= (12, 8),
        )

    def __enter__(self) -> "Gpu":
        self._cuda.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._cuda.__exit__(*error)

    def describe(self) -> str:
        architecture, sms, shared_bytes, _ = self.limits
        return f"{self._model}, sm_{architecture}, {sms} SMs, {shared_bytes >> 10} KiB of shared memory per block"

    @functools.cached_property
    def _model(self) -> str:
        return self.xp.cuda.runtime.getDeviceProperties(self._cuda.id)["name"].decode()

    @functools.cached_property
    def _blas(self) -> Blas:
        return Blas(self.xp, self.limits.architecture)

    def refuse_capture(self) -> None:
        """Raise during CUDA graph capture. A replay of the graph would read offsets that have since been freed."""
        stream = self._current_stream()
        if stream.ptr and stream.is_capturing():
            raise RuntimeError("cuseq cannot run while its stream is being captured into a CUDA graph")

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self.xp.zeros(shape, dtype)

    def upload(self, array: Array) -> Array:
        """A copy of a host array, which the caller may change at once."""
        self.refuse_capture()
        # Not `cupy.asarray`: it reads a pinned source only when the stream gets there, after the call has returned.
        copy = self.empty(array.shape, array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="))
        if array.size:
            queue_upload(array, copy, self._current_stream())
        return copy

    def download(self, array: Array) -> Array:
        self.refuse_capture()
        return self.contiguous(array).get()  # given a strided view, `get` would reset the current stream

    def contiguous(self, array: Array, dtype: Any = None) -> Array:
        if array._c_contiguous and (dtype is None or dtype is array.dtype):
            return array
        return array.astype(dtype or array.dtype, order="C", copy=False)

    def aligned(self, array: Array, alignment: int = WIDEST_LOAD_BYTES) -> Array:
        """The array, contiguous and at an address that is a multiple of `alignment`."""
        return array.copy(order="C") if array.data.ptr % alignment else self.contiguous(array)

    def table(self, lod: Layout, build: Callable[..., Array], *arguments: Hashable) -> Array:
        """Upload `build(lod, *arguments)` once, and cache it in `lod`. `build` is part of the key, so not a closure."""
        return self._table(self._tables(lod), lod, build, *arguments)

    def _table(self, tables: _Tables, lod: Layout, build: Callable[..., Array], *arguments: Hashable) -> Array:
        key = build, arguments
        if key not in tables:
            tables.setdefault(key, self.upload(build(lod, *arguments)))
        return tables[key]

    def _tables(self, lod: Layout) -> _Tables:
        # Each stream has its own copies, since it would not wait for another's upload. Holding on to the
        # stream keeps its address from being reused.
        stream = self._current_stream()
        key = self, stream.ptr, stream.ptr == _PER_THREAD_STREAM and threading.get_ident()
        return lod._derived.setdefault(key, ({}, stream))[0]

    def offsets(self, lod: Layout) -> Array:
        """The last level's offsets, as int64. If the worklist is on the GPU already, they are a view of it."""
        tables = self._tables(lod)
        worklist = tables.get((_worklist, ()))
        return self._table(tables, lod, _offsets) if worklist is None else worklist[: len(lod.offsets)]

    def worklist(self, lod: Layout) -> Array:
        """The offsets, followed by the indices of the sequences from longest to shortest."""
        return self._table(self._tables(lod), lod, _worklist)

    def matmul(self, a: Array, b: Array, out: Array = None, *, tf32: bool = False, adds: bool = False) -> Array:
        """`a @ b`, into `out` if given (onto it, with `adds`), summed in float32 at least, and in TF32 only on request.

        Operands may be transposed or be blocks of columns. Half-precision operands may have a float32 `out`.
        """
        if out is None:
            out = self.empty((len(a), b.shape[1]), a.dtype)
        if len(b) and out.size:
            self._blas.gemm(a, b, out, tf32, adds)
        elif not adds:
            out.fill(0)
        return out

    def load(self, kernel: Kernel, cooperative: bool = False) -> Any:
        """Compile a kernel, once. Call it early for one that other lengths would need, so that they never compile."""

        def compiled() -> Any:
            raw = self.xp.RawKernel(kernel.source(), kernel.function, enable_cooperative_groups=cooperative)
            raw.compile()
            return raw

        return self._functions.setdefault(kernel, self._remember(kernel, compiled).kernel)

    def launch(
        self,
        kernel: Kernel,
        blocks: int,
        threads: int,
        *arguments: Any,
        shared_bytes: int = 0,
        cooperative: bool = False,
    ) -> None:
        """Run a `__global__` function on a 1-D grid; with no blocks, do nothing.

        An int arrives as `Index`, a float as `double`, a contiguous array as a pointer and None as null.
        All blocks of a cooperative grid run at once, so it may have at most one for each SM.
        """
        if not blocks:
            return
        if blocks > (self.limits.sms if cooperative else _MOST_BLOCKS):
            raise ValueError(f"{kernel.function} would need {blocks} blocks, more than this GPU can launch")
        function = self._functions.get(kernel) or self.load(kernel, cooperative)
        if shared_bytes > _DEFAULT_SHARED_BYTES // 2:
            self._allow_shared(self._compiled[kernel], shared_bytes)
        function((blocks,), (threads,), self._checked(arguments), shared_bytes, None, cooperative)

    def elementwise(self, kernel: Kernel, size: int, *arguments: Any) -> None:
        """Call the `__device__` function `kernel.function(i, *arguments)` for each `i` below `size`."""
        if not size:
            return
        checked = self._checked(arguments)
        compiled = self._compiled.get(kernel) or self._remember(kernel, lambda: self._elementwise(kernel, checked))
        array = self.xp.ndarray
        compiled(*[a.data.ptr if isinstance(a, array) else 0 if a is None else a for a in checked], size=size)

    def _elementwise(self, kernel: Kernel, arguments: list[Any]) -> Any:
        # Arrays are passed as addresses, or CuPy would compile again for each new shape of them.
        types = [{int: "int64", float: "float64"}.get(type(argument), "uint64") for argument in arguments]
        parameters = ", ".join(f"{type_} a{n}" for n, type_ in enumerate(types))
        passed = ", ".join(f"Address{{a{n}}}" if type_ == "uint64" else f"a{n}" for n, type_ in enumerate(types))
        operation = f"{kernel.function}(i, {passed})"
        return self.xp.ElementwiseKernel(
            parameters, "", operation, f"{kernel.function}_each", preamble=kernel.source(), no_return=True
        )

    def _remember(self, kernel: Kernel, make: Callable[[], Any]) -> Any:
        with self._lock:
            if kernel not in self._compiled:
                self._compiled[kernel] = make()
            return self._compiled[kernel]

    def _allow_shared(self, raw: Any, shared_bytes: int) -> None:
        with self._lock:
            if raw.max_dynamic_shared_size_bytes < shared_bytes:
                raw.max_dynamic_shared_size_bytes = int(shared_bytes)

    def _checked(self, arguments: tuple[Any, ...]) -> list[Any]:
        """CuPy would pass a view's address without its strides, and a NumPy scalar at its own width."""
        array = self.xp.ndarray
        return [
            a if type(a) is int or a is None or (type(a) is array and a._c_contiguous) else self._converted(a)
            for a in arguments
        ]

    def _converted(self, argument: Any) -> Any:
        if isinstance(argument, self.xp.ndarray):
            if not argument.flags.c_contiguous:
                raise TypeError("a kernel's arrays must be contiguous")
            return argument
        if isinstance(argument, _INTEGERS):
            return int(argument)
        if isinstance(argument, float | np.floating):
            return float(argument)
        raise TypeError(f"a kernel cannot take a {type(argument).__name__}")


def empty_pinned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """A NumPy array in pinned memory, which a GPU can use while the host carries on, unless that has run out."""
    import cupyx

    try:
        return cupyx.empty_pinned(shape, dtype)
    except RuntimeError as error:
        if "cudaErrorMemoryAllocation" not in str(error):
            raise
        return np.empty(shape, dtype)  # slower, but still correct


def queue_upload(array: Array, out: Array, stream: Any) -> None:
    """Queue a copy of a host array into the contiguous `out`, on `stream`.

    The array is staged in pinned memory first, so the caller may change it at once.
    """
    with _in_flight_lock:
        while _in_flight and _in_flight[0][0].done:
            _in_flight.popleft()
    staging = empty_pinned(array.shape, out.dtype)
    staging[...] = array
    out.set(staging, stream)
    _in_flight.append((stream.record(), staging))


def _why_unsupported(architecture: int, nvrtc: Any) -> str | None:
    if architecture < _OLDEST_ARCHITECTURE:
        return f"the kernels need sm_{_OLDEST_ARCHITECTURE} or later, but it is sm_{architecture}"
    # For a newer GPU, CuPy compiles for NVRTC's newest. That machine code loads only within the same major version.
    known = nvrtc.getSupportedArchs()
    compiled_for = min(architecture, max(known))
    loads = compiled_for // 10 == architecture // 10 or os.environ.get("CUPY_COMPILE_WITH_PTX") == "1"
    if compiled_for in known and loads:
        return None
    major, minor = nvrtc.getVersion()
    remedy = f"CUDA {_OLDEST_CUDA_FOR[architecture]} or later" if architecture in _OLDEST_CUDA_FOR else "a newer CUDA"
    return f"the NVRTC of CUDA {major}.{minor} cannot compile for sm_{architecture}; install {remedy}"


def _offsets(lod: Layout) -> Array:
    return lod.offsets


def _worklist(lod: Layout) -> Array:
    return lod._worklist()
