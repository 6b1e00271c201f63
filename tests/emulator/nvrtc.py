"""Compiles a kernel's source for a real GPU with NVRTC, as CuPy would, on a machine that may have none."""

import hashlib
import re
from typing import NamedTuple

from cupy_backends.cuda.libs import nvrtc

from tests.emulator.build import CACHE, BuildError

OLDEST, NEWEST = 75, 120
VERSION = nvrtc.getVersion()  # also loads the library, which takes the real `cupy`


class Resources(NamedTuple):
    registers: int
    spilled_bytes: int
    stack_bytes: int


def compile_for(source, function, architecture):
    """What the compiler says that `function` needs."""
    log = _log(source, f"sm_{architecture}")
    report = log[log.index(f"Function properties for {function}\n") :]
    patterns = r"Used (\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes stack frame"
    return Resources(*(int(re.search(pattern, report)[1]) for pattern in patterns))


def check_launches(emulator, architecture=None):
    """Compile every kernel that the emulator has launched, and see that its block fits in the registers."""
    found = {}
    for (function, source), threads in emulator.sources.items():
        needs = found[function, source] = compile_for(source, function, architecture or emulator.card.architecture)
        assert -(-needs.registers // 8) * 8 * threads <= 65536, f"{threads} threads of {function} need {needs}"
    return found


def compile_to_ptx(source, architecture):
    """The compiler's first half, which takes much less time and finds every fault in the C++."""
    _log(source, f"compute_{architecture}", "--Ofast-compile=max")


def _log(source, target, *more):
    options = ["--std=c++17", "-ftz=true", "-default-device", f"-arch={target}", "--ptxas-options=-v", *more]
    saved = CACHE / f"{hashlib.sha256(repr((source, options, VERSION)).encode()).hexdigest()[:24]}.log"
    if not saved.exists():
        program = nvrtc.createProgram(source, "kernel.cu", [], [])
        try:
            nvrtc.compileProgram(program, options)
            log = nvrtc.getProgramLog(program)
        except nvrtc.NVRTCError:
            raise BuildError(nvrtc.getProgramLog(program)) from None
        finally:
            nvrtc.destroyProgram(program)
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = saved.with_suffix(f".{id(log)}")
        partial.write_text(log)
        partial.rename(saved)
    return saved.read_text()
