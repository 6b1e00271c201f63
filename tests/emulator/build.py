"""Builds a kernel's source with g++, keeping the libraries on disk."""

import ctypes
import fcntl
import functools
import hashlib
import os
import platform
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".cache" / "emulator"
FLAGS = ["-std=c++17", "-fPIC", "-shared", "-fno-strict-aliasing", "-ffp-contract=off", "-Wl,-Bsymbolic", f"-I{HERE}"]
# Without -fno-gnu-unique, a `__shared__` array in a template would be one object for all libraries.
KERNEL_FLAGS = ["-O1", "-fno-gnu-unique", "-fsanitize=alignment,bounds,null", "-fno-sanitize-recover=all"]
if platform.machine() == "x86_64":
    KERNEL_FLAGS += ["-mf16c", "-mfma"]
SANITIZED = "libasan" in os.environ.get("LD_PRELOAD", "")
if SANITIZED:
    # AddressSanitizer does not know the fibers' stacks; -fsanitize=bounds covers the arrays on them.
    KERNEL_FLAGS += ["-g", "-fsanitize=address", "--param=asan-stack=0"]


class BuildError(Exception):
    pass


@functools.cache
def _headers():
    return "".join(path.read_text() for path in sorted(HERE.glob("*.h")))


def _built(source, flags):
    key = hashlib.sha256(repr((source, flags, FLAGS, _headers())).encode()).hexdigest()[:24]
    library = CACHE / f"{key}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with open(library.with_suffix(".cpp"), "a+") as unit:
            fcntl.flock(unit, fcntl.LOCK_EX)  # parallel test runs want the same kernels
            if not library.exists():
                unit.truncate(0), unit.write(source), unit.flush()
                partial = library.with_suffix(".partial")
                command, unsanitized = (
                    ["g++", *FLAGS, unit.name, *flags, "-o", partial],
                    os.environ | {"LD_PRELOAD": ""},
                )
                run = subprocess.run(command, capture_output=True, text=True, env=unsanitized)
                if run.returncode:
                    raise BuildError(run.stderr[:6000])
                partial.rename(library)
    return str(library)


@functools.cache
def runtime():
    library = ctypes.CDLL(_built((HERE / "runtime.cpp").read_text(), ["-O2", "-fcf-protection=none"]))
    library.launch.restype = ctypes.c_char_p
    return library


@functools.cache
def kernel_library(source, functions):
    exports = "".join(f"EXPORT({function})\n" for function in functions)
    return ctypes.CDLL(_built(f'#include "cuda.h"\n{source}\n{exports}', [*KERNEL_FLAGS, runtime()._name]))
