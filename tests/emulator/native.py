"""Building the emulator's C++, and putting other functions in the place of CUDA's (Linux, x86-64 or Arm)."""

import ctypes
import hashlib
import importlib.util
import os
import platform
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache" / "emulator"
# The machine code before and after an address, that jumps to it.
_JUMPS = {"x86_64": ("48b8", "ffe0"), "aarch64": ("5000005800021fd6", "")}
_READ_WRITE_EXECUTE = 7


def cached(suffix, key, make):
    """The file that `make(path)` writes. Parallel test runs want the same ones, and make each once."""
    import fcntl

    path = CACHE / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}{suffix}"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with open(path.with_suffix(".lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                make(path.with_suffix(".partial"))
                path.with_suffix(".partial").rename(path)
    return path


def library(source, *flags, headers=()):
    """Built from C++ text, and loaded."""
    command = ["g++", "-std=c++20", "-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", *flags, "-xc++", "-"]

    def build(path):
        unsanitized = os.environ | {"LD_PRELOAD": ""}
        subprocess.run([*command, "-o", path], input=source, text=True, check=True, env=unsanitized)

    return ctypes.CDLL(str(cached(".so", (command, source, [path.read_text() for path in headers]), build)))


def runtime_entries():
    """The address of each function of the CUDA runtime, which CuPy before 14.3 links statically."""
    path = _cupy_library("api/runtime*.so")
    offsets = {name: int(at, 16) for at, name in re.findall(r"^(\w+) [tT] (\w+)$", _symbols(path), re.MULTILINE)}
    base = address_of(ctypes.CDLL(str(path)).PyInit_runtime) - offsets["PyInit_runtime"]
    return {name: base + offset for name, offset in offsets.items() if re.match("cuda[A-Z]", name)}


def binding_entries(module):
    """The address of each function of CUDA that a Cython module wraps for other such modules."""
    api = ctypes.pythonapi
    signature_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", api))
    capsules = importlib.import_module(module).__pyx_capi__
    return {name: pointer_in(held, signature_of(held)) for name, held in capsules.items() if name.startswith("cu")}


def imports_of(module):
    """The functions of a library, such as "cublas", that CuPy is linked to. From 14.3 there are none."""
    return re.findall(rf"U ({module}\w+)", _symbols(_cupy_library(f"libs/{module}.*so"), "-D"))


def empty_library(soname, functions):
    """The addresses of functions that are still to be redirected. Whoever asks for `soname` from now on gets them."""
    versions = cached(".map", soname, lambda path: path.write_text(f"{soname} {{ global: *; }};"))
    source = "".join(f'extern "C" void {name}() {{ asm(".skip 16"); }}\n' for name in functions)
    loaded = library(source, "-O0", f"-Wl,-soname,{soname},--version-script,{versions}")
    return {name: address_of(loaded[name]) for name in functions}


def redirect(entry, function):
    """Overwrite the start of a function, in this process's memory, with a jump to another."""
    before, after = map(bytes.fromhex, _JUMPS[platform.machine()])
    jump = before + address_of(function).to_bytes(8, "little") + after
    page = entry - entry % os.sysconf("SC_PAGESIZE")
    ctypes.pythonapi.mprotect(ctypes.c_void_p(page), entry + len(jump) - page, _READ_WRITE_EXECUTE)
    ctypes.memmove(entry, jump, len(jump))
    ctypes.CDLL("libgcc_s.so.1")["__clear_cache"](ctypes.c_void_p(entry), ctypes.c_void_p(entry + len(jump)))


def address_of(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def _cupy_library(pattern):
    backends = Path(importlib.util.find_spec("cupy_backends").origin).parent
    return next(backends.glob(f"cuda/{pattern}"))


def _symbols(path, *options):
    return subprocess.check_output(["nm", *options, path], text=True)
