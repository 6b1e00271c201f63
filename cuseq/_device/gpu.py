"""One GPU: the seam between the operations and CuPy."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
from fastrlock.rlock import FastRLock

from cuseq._device import blas
from cuseq._device.cpu import Array
from cuseq._device.kernels import Kernel
from cuseq._layout.integers import longest_first
from cuseq._layout.lod import LoD, derived

_DEFAULT_SHARED_BYTES = 48 << 10
_MOST_BLOCKS = 2**31 - 1
_INTEGERS = int | np.integer | np.bool_
_PER_THREAD_STREAM = 2  # one address that stands for another stream in every thread


class Limits(NamedTuple):
    architecture: int  # 75 for compute capability 7.5
    processors: int
    shared_bytes: int  # the most that one block may have
    clusters: bool


class Gpu:
    """Work is queued on the current stream, inside `with gpu:`. Only `download` waits."""

    def __init__(self, cupy: Any, index: int) -> None:
        self.name = f"cuda:{index}"
        self.xp = cupy
        self._cuda = cupy.cuda.Device(index)
        self._compiled: dict[Kernel, Any] = {}
        self._lock = FastRLock()
        architecture, attributes = int(self._cuda.compute_capability), self._cuda.attributes
        self.limits = Limits(
            architecture,
            attributes["MultiProcessorCount"],
            attributes["MaxSharedMemoryPerBlockOptin"],
            # The cluster primitives use PTX that came with CUDA 12.8.
            clusters=architecture >= 90 and cupy.cuda.nvrtc.getVersion() >= (12, 8),
        )

    def __enter__(self) -> "Gpu":
        self._cuda.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._cuda.__exit__(*error)

    def describe(self) -> str:
        model = self.xp.cuda.runtime.getDeviceProperties(self._cuda.id)["name"].decode()
        architecture, processors, shared_bytes, _ = self.limits
        return f"{model}, sm_{architecture}, {processors} processors, {shared_bytes >> 10} KiB of shared memory a block"

    def refuse_capture(self) -> None:
        """A captured graph would replay the addresses of offsets that are long gone."""
        stream = self.xp.cuda.get_current_stream()
        if stream.ptr and stream.is_capturing():
            raise RuntimeError("cuseq cannot run while its stream is being captured into a CUDA graph")

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self.xp.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> Array:
        return self.xp.zeros(shape, dtype)

    def upload(self, array: Array) -> Array:
        """A copy of a host array, staged through pinned memory."""
        return self.xp.asarray(array, order="C")

    def download(self, array: Array) -> Array:
        return array.get()

    def contiguous(self, array: Array, dtype: Any = None) -> Array:
        return array.astype(dtype or array.dtype, order="C", copy=False)

    def table(self, lod: LoD, build: Callable[..., Array], *arguments: Hashable) -> Array:
        """`build(lod, *arguments)`, uploaded once for as long as `lod` lives. `build` is a module's function."""
        tables = self._tables(lod)
        if (build, arguments) not in tables:
            tables.setdefault((build, arguments), self.upload(build(lod, *arguments)))
        return tables[build, arguments]

    def _tables(self, lod: LoD) -> dict[Hashable, Array]:
        # Each stream has its own copies, since it would not wait for another's upload. Holding on to the
        # stream keeps its address from being reused.
        stream = self.xp.cuda.get_current_stream()
        key = self, stream.ptr, stream.ptr == _PER_THREAD_STREAM and threading.get_ident()
        tables: dict[Hashable, Array] = {}
        return derived(lod, key, lambda: (tables, stream))[0]

    def offsets(self, lod: LoD) -> Array:
        """The last level's offsets, as int64. A schedule that is here already saves their upload."""
        schedule = self._tables(lod).get((_schedule, ()))
        return self.table(lod, _offsets) if schedule is None else schedule[: len(lod.offsets)]

    def schedule(self, lod: LoD) -> Array:
        """The offsets, then the sequences from longest to shortest."""
        return self.table(lod, _schedule)

    def matmul(self, a: Array, b: Array, out: Array = None, *, tf32: bool = False) -> Array:
        """`a @ b`, into `out` if given, summed in float32 at least, and in TF32 only on request.

        Operands may be transposed or be blocks of columns. Half-precision operands may have a float32 `out`.
        """
        if out is None:
            out = self.empty((a.shape[0], b.shape[1]), a.dtype)
        if not a.shape[1]:
            out.fill(0)
        elif out.size:
            blas.gemm(self.xp, self.limits.architecture, a, b, out, tf32)
        return out

    def load(self, kernel: Kernel, cooperative: bool = False) -> Any:
        """The compiled kernel. Call it ahead of need for one that other lengths would choose."""

        def compiled() -> Any:
            raw = self.xp.RawKernel(kernel.source(), kernel.function, enable_cooperative_groups=cooperative)
            raw.compile()
            return raw

        return self._compiled.get(kernel) or self._remember(kernel, compiled)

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
        All blocks of a cooperative grid run at once, so it may have one for each processor.
        """
        if not blocks:
            return
        if blocks > (self.limits.processors if cooperative else _MOST_BLOCKS):
            raise ValueError(f"{kernel.function} would need {blocks} blocks, more than this GPU can launch")
        raw = self.load(kernel, cooperative)
        if shared_bytes > _DEFAULT_SHARED_BYTES // 2:
            self._allow_shared(raw, shared_bytes)
        raw((int(blocks),), (int(threads),), tuple(map(self._checked, arguments)), shared_mem=int(shared_bytes))

    def elementwise(self, kernel: Kernel, size: int, *arguments: Any) -> None:
        """Call the `__device__` function `kernel.function(i, *arguments)` for each `i` below `size`."""
        if not size:
            return
        checked = list(map(self._checked, arguments))
        compiled = self._compiled.get(kernel) or self._remember(kernel, lambda: self._elementwise(kernel, checked))
        compiled(*(0 if a is None else a if isinstance(a, int | float) else a.data.ptr for a in checked), size=size)

    def _elementwise(self, kernel: Kernel, arguments: list[Any]) -> Any:
        # Arrays travel as addresses, or CuPy would compile again for each new shape of them.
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

    def _checked(self, argument: Any) -> Any:
        """CuPy would pass a view's address without its strides, and a NumPy scalar at its own width."""
        if argument is None or type(argument) is int:
            return argument
        if isinstance(argument, self.xp.ndarray):
            if not argument.flags.c_contiguous:
                raise TypeError("a kernel's arrays must be contiguous")
            return argument
        if isinstance(argument, _INTEGERS):
            return int(argument)
        if isinstance(argument, float | np.floating):
            return float(argument)
        raise TypeError(f"a kernel cannot take a {type(argument).__name__}")


def _offsets(lod: LoD) -> Array:
    return lod.offsets


def _schedule(lod: LoD) -> Array:
    return np.concatenate((lod.offsets, longest_first(lod.lengths)))
