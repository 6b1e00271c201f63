"""Builds `kernels_cpp` in ways that an install does not, keeping the results on disk."""

import hashlib
import importlib.util
import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import setup

ROOT = Path(__file__).parents[2]
SOURCES, CACHE = ROOT / "kernels_cpp", ROOT / ".cache" / "kernels_cpp"
MODULE = ["-shared", "-fPIC", "-DMODULE=kernels", f"-isystem{sysconfig.get_path('include')}"]
SANITIZERS = ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def built(source, flags, compiler="g++"):
    """The compiler's output, with the install's flags and then these. A warning is an error."""
    import fcntl  # Windows has none, and imports this module

    command = [compiler, *setup.FLAGS, "-Werror", f"-I{SOURCES}", *flags, str(source)]
    texts = [path.read_text() for path in (source, *sorted(SOURCES.iterdir()))]
    output = CACHE / f"{hashlib.sha256(repr((command, texts)).encode()).hexdigest()[:24]}.so"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(output.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # parallel test runs want the same build
        if not output.exists():
            partial, unsanitized = output.with_suffix(".partial"), os.environ | {"LD_PRELOAD": ""}
            run = subprocess.run([*command, "-o", partial], capture_output=True, text=True, env=unsanitized)
            assert not run.returncode, run.stderr[:6000]
            partial.rename(output)
    return output


def sanitized_library(vector_bytes):
    """Vectors of any width from plain instructions. Those run anywhere, and AddressSanitizer sees all their reads."""
    return built(SOURCES / "module.cpp", [*MODULE, *SANITIZERS, f"-DVECTOR_BYTES={vector_bytes}", "-Wno-psabi"])


def sanitized_build(vector_bytes):
    specification = importlib.util.spec_from_file_location("kernels", sanitized_library(vector_bytes))
    return importlib.util.module_from_spec(specification)


if __name__ == "__main__":  # compiles the given widths side by side, ahead of the tests that use them one at a time
    list(ThreadPoolExecutor().map(sanitized_library, sys.argv[1:]))
