"""The compilers and architectures that cuseq claims, and one assembly with them, in a child process."""

import fcntl
import functools
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import cupy

from tests.assembly import child
from tests.emulator import nvrtc
from tests.emulator.native import CACHE, cached

# With the most SMs that a card has, and the KiB of shared memory that a block may have.
ARCHITECTURES = {75: (72, 64), 80: (108, 163), 86: (84, 99), 90: (132, 227), 100: (148, 227), 120: (188, 99)}
OLDEST_12, OLDEST_FOR_BLACKWELL, NEWEST_12, OLDEST_13, NEWEST_13 = "12.0.76", "12.8.61", "12.9.86", "13.0.48", "13.5.79"

_CUPY_OPTIONS = "--std=c++17", "-ftz=true", "--device-as-default-execution-space"
_INTERRUPTIONS = signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGHUP


class Target(NamedTuple):
    compiler: str
    architecture: int

    def __str__(self):
        return f"NVRTC {self.compiler} for sm_{self.architecture}"

    @property
    def version(self):
        """As `nvrtc.getVersion` gives it."""
        return tuple(map(int, self.compiler.split(".")[:2]))


TARGETS = [
    Target(compiler, architecture)
    for architecture in ARCHITECTURES
    for compiler in (OLDEST_12 if architecture < 100 else OLDEST_FOR_BLACKWELL, NEWEST_12, OLDEST_13, NEWEST_13)
]


class Outcome(NamedTuple):
    status: int  # the child's, which is negative if a signal ended it
    log: str


def assemble(source, target):
    """What became of compiling as CuPy would. A failure is cached too."""
    # CUDA's own headers are left out: no kernel includes one, and those installed belong to another compiler.
    options = nvrtc.with_headers(_CUPY_OPTIONS, toolkit=False)
    options = *options, f"-arch=sm_{target.architecture}", "--ptxas-options=-v"

    def make(path):
        path.write_text(json.dumps(_in_a_child(source, _library(target.compiler), options)))

    return Outcome(*json.loads(cached(".json", (source, options, target.compiler, cupy.__version__), make).read_text()))


def _in_a_child(source, library, options):
    command = sys.executable, "-I", "-S", child.__file__, library, *options
    environment = os.environ | {"LD_LIBRARY_PATH": str(library.parent)}  # NVRTC asks for its builtins by name alone
    done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8", env=environment)
    if -done.returncode in _INTERRUPTIONS:  # which say nothing of the source, so they must not be cached
        raise InterruptedError(f"the compiler was ended by {signal.Signals(-done.returncode).name}")
    return Outcome(done.returncode, done.stdout + done.stderr)


@functools.cache
def _library(compiler):
    """The path of this NVRTC, which pip installs the first time."""
    folder = CACHE.parent / f"nvrtc-{compiler}"
    package = "nvidia-cuda-nvrtc-cu12" if compiler.startswith("12.") else "nvidia-cuda-nvrtc"
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = Path(f"{folder}.partial")
            install = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--upgrade", "--target", partial
            subprocess.run([*install, f"{package}=={compiler}"], check=True)
            partial.rename(folder)
    (library,) = folder.glob("nvidia/*/lib/libnvrtc.so.*")
    return library
