"""Puts the stand-in CUDA under the real CuPy, for the rest of this process."""

import atexit
import contextlib
import ctypes
import functools
import importlib
import inspect
import re

import cupy

from cuseq._device import find
from cuseq._ops.table import forget_choices
from tests.emulator import machine, native, nvrtc
from tests.emulator.cuda import FAILED
from tests.emulator.libraries import WithLibraries

_USES_BINDINGS = tuple(map(int, cupy.__version__.split(".")[:2])) >= (14, 3)
_BINDINGS = (
    "cuda.bindings.cyruntime",
    "cuda.bindings.cydriver",
    "nvmath.bindings.cycublas",
    "nvmath.bindings.cycusparse",
)
_callbacks = []


@contextlib.contextmanager
def plugged_in(emulator):
    """Inside this block CuPy has the emulator's GPUs, and outside it none."""
    cuda, allocator = _installed(), cupy.cuda.get_allocator()
    cuda.emulator = emulator
    cupy.cuda.set_allocator(emulator.allocate)
    try:
        yield emulator
        emulator.finish()
    finally:
        machine.streams.finish_all()  # after a failure, what is still queued must not reach the next test
        for device in reversed(range(machine.DEVICES)):
            cupy.cuda.Device(device).use()
            cupy.cuda.Stream.null.use()
        cupy.cuda.set_allocator(allocator)
        cuda.emulator = None
        find._gpu.cache_clear()  # the next card may be another
        forget_choices()


def entries():
    """(name, address) of every function of CUDA that CuPy or cuseq may call. A name may have two addresses."""
    major = cupy.cuda.driver.get_build_version() // 1000  # the NVRTC in use may be that of PyTorch
    driver_functions = [name for name in dir(WithLibraries) if re.match("cu[A-Z]", name)]
    tables = [
        native.empty_library("libcuda.so.1", driver_functions),
        native.empty_library(f"libcublas.so.{major}", native.imports_of("cublas")),
        native.empty_library("libcusparse.so.12", native.imports_of("cusparse")),
    ]
    for name in ("cublasLt", "nvJitLink"):  # CuPy loads these with those
        native.empty_library(f"lib{name}.so.{major}", [])
    tables += map(native.binding_entries, _BINDINGS) if _USES_BINDINGS else [native.runtime_entries()]
    return [(name.removesuffix("_v2"), entry) for table in tables for name, entry in table.items()]


@functools.cache
def _installed():
    cuda = WithLibraries()
    found = entries()
    for name, entry in found:
        _callbacks.append(_callback(cuda, name))
        native.redirect(entry, _callbacks[-1])
    # CuPy frees its memory when Python can no longer be called.
    succeed = native.library('extern "C" int succeed() { return 0; }').succeed
    atexit.register(lambda: [native.redirect(entry, succeed) for _, entry in found])

    cupy.cuda.compiler._compile_module_with_cache = functools.partial(_module, cuda)
    # These come as machine code.
    cupy.cuda.thrust.sort, cupy.cuda.thrust.argsort = cuda.sort, cuda.argsort
    importlib.import_module("cupyx.cusparse").spmm = cuda.sparse_product
    cupy._core.set_routine_accelerators([])
    cupy._core.set_reduction_accelerators([])
    return cuda


def _callback(cuda, name):
    def lacking():
        raise NotImplementedError(f"the emulator lacks {name}")

    def call(*arguments):
        try:
            return function(*arguments) or 0
        except BaseException as fault:
            cuda.last_fault = str(fault).encode()
            if cuda.emulator:
                cuda.emulator.faults.append(fault)
            return FAILED

    function = getattr(cuda, name, lacking)
    parameters = (p for p in inspect.signature(function).parameters.values() if p.kind is not p.KEYWORD_ONLY)
    types = (ctypes.c_size_t if p.annotation is p.empty else p.annotation for p in parameters)
    return ctypes.CFUNCTYPE(ctypes.c_size_t, *types)(call)


def _module(
    cuda, source, options=(), *_more, name_expressions=None, use_bundled_headers=False, use_toolkit_headers=False, **_
):
    """Nothing is compiled until it is launched, unless CuPy needs mangled names."""
    expressions, module = tuple(name_expressions or ()), cupy.cuda.function.Module()
    entry = source, nvrtc.with_headers(options, use_bundled_headers, use_toolkit_headers), expressions
    cuda.modules.append(entry)
    module.load(b"%d" % cuda.modules.index(entry))
    if expressions:
        names = nvrtc.to_ptx(*entry).partition("\n")[0].split()[1:]
        module._set_mapping(dict(zip(expressions, names, strict=True)))
    return module
