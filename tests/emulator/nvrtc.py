"""Compiles a kernel's source with NVRTC, as CuPy would, on a machine that may have no GPU."""

import importlib
import re
import tempfile
from typing import NamedTuple

from tests.emulator.native import cached

OLDEST, NEWEST = 75, 120
_precompiled = tempfile.TemporaryDirectory()  # such headers work only in the process that made them


class BuildError(Exception):
    pass


class Resources(NamedTuple):
    registers: int
    spilled_bytes: int
    stack_bytes: int

    def fit(self, threads):
        """Whether a block of this size can have its registers, which a thread gets eight at a time."""
        return -(-self.registers // 8) * 8 * threads <= 65536


def compile_for(source, function, architecture):
    """What the compiler says that `function` needs."""
    log = _compiled(source, (f"-arch=sm_{architecture}", "--ptxas-options=-v"), _library().getProgramLog)
    return resources_in(log, function)


def resources_in(log, function):
    report = log[log.index(f"Function properties for {function}\n") :]
    patterns = r"Used (\d+) registers", r"(\d+) bytes spill stores", r"(\d+) bytes stack frame"
    return Resources(*(int(re.search(pattern, report)[1]) for pattern in patterns))


def check_launches(emulator, architecture=None):
    """Compile every kernel of ours that the emulator has launched, and see that its block fits in the registers."""
    found = {}
    for (function, source), threads in emulator.sources.items():
        needs = found[function, source] = compile_for(source, function, architecture or emulator.card.architecture)
        assert needs.fit(threads), f"{threads} threads of {function} need {needs}"
    return found


def check_syntax(source, architecture):
    """The compiler's first half, which takes much less time and finds every fault in the C++."""
    _compiled(source, (f"-arch=compute_{architecture}", "--Ofast-compile=max"), _library().getProgramLog)


def to_ptx(source, options=(), expressions=()):
    """PTX for sm_90. Its first line is a comment with the mangled names of the expressions."""
    nvrtc = _library()

    def read(program):
        names = (nvrtc.getLoweredName(program, expression) for expression in expressions)
        return f"// {' '.join(names)}\n{nvrtc.getPTX(program).decode()}"

    return _compiled(source, (*options, "-arch=compute_90"), read, expressions)


def with_headers(options, bundled=True, toolkit=True):
    """Add the folders of CuPy's headers and of CUDA's. Before 14.3, CuPy's options come with them."""
    from cupy._core import core

    if not hasattr(core, "add_cupy_include_dirs"):
        return options
    options = core.add_runtime_include_dirs(options) if toolkit else options
    return core.add_cupy_include_dirs(options) if bundled else options


def _library():
    return importlib.import_module("cupy_backends.cuda.libs.nvrtc")


def _compiled(source, options, read, expressions=()):
    import cupy

    nvrtc = _library()
    options = [*options, "-ftz=true", "-default-device"]
    if not any("-std=" in option for option in options):
        options = list(with_headers(cupy._core.core.assemble_cupy_compiler_options(tuple(options))))
    # CuPy's headers take ten times as long as its kernels, unless they are precompiled.
    faster = ["--pch", f"--pch-dir={_precompiled.name}", "--pch-messages=false"] if "#include" in source else []

    def make(path):
        program = nvrtc.createProgram(source, "kernel.cu", [], [])
        try:
            for expression in expressions:
                nvrtc.addNameExpression(program, expression)
            nvrtc.compileProgram(program, options + faster)
            path.write_text(read(program))
        except nvrtc.NVRTCError:
            raise BuildError(nvrtc.getProgramLog(program)) from None
        finally:
            nvrtc.destroyProgram(program)

    return cached(".txt", (source, options, expressions, nvrtc.getVersion(), cupy.__version__), make).read_text()
