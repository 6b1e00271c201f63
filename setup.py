"""Builds the CPU kernels; setup.cfg holds every other setting.

The compiler is the machine's GCC or Clang, or else Zig's Clang from PyPI. If it fails, cuseq installs without kernels.
"""

import functools
import os
import platform
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

SOURCE = Path("kernels_cpp/module.cpp")
FLAGS = [
    *("-std=c++17", "-O3", "-g0", "-DNDEBUG", "-Wall", "-Wextra", "-fvisibility=hidden", "-pthread"),
    "-ffp-contract=off",  # only the source says what is fused, so that a row's bits do not depend on its loop
    *("-fno-trapping-math", "-fno-math-errno"),  # these two change no result
]
BUILDS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mfma"],
    "avx512": ["-mfma", "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw"],
}
# Python's own setting may be older than the C++ library that the kernels need.
OLDEST_MACOS = {"x86_64": "10.15", "arm64": "11.0"}
# By itself, Zig would use all of this processor's instructions, and take -O3 for -O2.
ZIG = [sys.executable, "-m", "ziglang", "c++", "-mcpu=baseline", "-Xclang", "-O3"]
ZIG_REQUIREMENT = "ziglang>=0.17,<0.18"
_ZIG_ON_LINUX = ("x86_64", "aarch64", "i686", "armv7l", "ppc64le", "s390x")

# By `sys.platform`. Python's headers for Windows detect 64 bits only under Microsoft's compiler.
_COMPILING = {"win32": ["-DMS_WIN64"]}
_LINKING = {
    "darwin": ["-Wl,-undefined,dynamic_lookup", "-Wl,-dead_strip"],
    "linux": ["-Wl,-Bsymbolic"],  # or another C++ library's `new` could take the place of the one that Zig links in
}


class Toolchain(NamedTuple):
    compiler: list[str]
    system: str  # as in `sys.platform`
    python_flags: list[str]  # for compiling against Python's headers
    python_libraries: list[str]  # only Windows links to one

    def build(self, name: str, object_file: Path, module: Path) -> None:
        """Compile and link one of the `BUILDS`."""
        flags = [*FLAGS, *BUILDS[name], *_COMPILING.get(self.system, []), *self.python_flags, f"-DMODULE=_{name}"]
        # Only our code gets the build's instructions: the runtime libraries start before the processor is checked.
        linking = ["-O3", "-s", "-pthread", *_LINKING.get(self.system, []), *self.python_libraries]
        if self.system == "darwin":
            linking.append(f"-Wl,-install_name,{module.name}")  # instead of its path on this machine
        self._run("-c", "-fPIC", *flags, *_from_environment("CXXFLAGS"), SOURCE, output=object_file)
        self._run("-shared", object_file, *linking, *_from_environment("LDFLAGS"), output=module)

    def _run(self, *arguments: str | Path, output: Path) -> None:
        output.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([*self.compiler, *arguments, "-o", output], check=True)


def builds_for(system: str, processor: str) -> list[str]:
    if processor not in ("x86_64", "amd64"):
        return ["baseline"]
    # macOS does not report AVX-512 to a thread until that thread has used it.
    return ["baseline", "avx2"] if system == "darwin" else list(BUILDS)


def processor() -> str:
    """The one that this Python runs on. Of a universal2 Python's two, the kernels are built for that one alone."""
    return platform.machine() if sys.platform == "darwin" else sysconfig.get_platform().rpartition("-")[2]


@functools.cache
def installed_compiler() -> list[str] | None:
    """A GCC or Clang of this machine that works. The mere name is not enough: on a Mac it may be a stub."""
    if sys.platform == "win32":
        return None  # GCC there misaligns AVX vectors on the stack
    named = _from_environment("CXX")
    for command in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        if sys.platform == "darwin":
            command = [*command, "-arch", processor(), f"-mmacosx-version-min={OLDEST_MACOS[processor()]}"]
        if _compiles(command):
            return command
    return None


def pypi_has_zig() -> bool:
    """To require it where it has no wheel would fail the whole install."""
    if sys.platform == "darwin":
        return int(platform.mac_ver()[0].partition(".")[0]) >= 13
    return sys.platform == "win32" or (sys.platform == "linux" and processor() in _ZIG_ON_LINUX)


def local_toolchain() -> Toolchain:
    headers = [f"-isystem{sysconfig.get_path(name)}" for name in ("include", "platinclude")]
    library = Path(sys.base_prefix, "libs", f"python{sysconfig.get_config_var('py_version_nodot')}.lib")
    zig = [*ZIG, "-target", f"native-macos.{OLDEST_MACOS[processor()]}"] if sys.platform == "darwin" else ZIG
    return Toolchain(installed_compiler() or zig, sys.platform, headers, [str(library)] * (sys.platform == "win32"))


def _compiles(command: list[str]) -> bool:
    trial = [*command, "-std=c++17", "-E", "-x", "c++", "-"]
    try:
        return subprocess.run(trial, input=b"#include <variant>\n", capture_output=True).returncode == 0
    except OSError:
        return False


def _from_environment(name: str) -> list[str]:
    return shlex.split(os.environ.get(name, ""))


class BuildKernels(build_ext):
    """Calls the compiler itself, since setuptools would take Microsoft's on Windows, and Python's flags on macOS."""

    def build_extensions(self) -> None:
        self.toolchain = local_toolchain()
        self.parallel = len(self.extensions)
        super().build_extensions()

    def build_extension(self, extension: Extension) -> None:
        name = extension.name.rpartition("._")[2]
        try:
            self.toolchain.build(name, Path(self.build_temp, f"{name}.o"), Path(self.get_ext_fullpath(extension.name)))
        except subprocess.CalledProcessError as error:
            raise CompileError(error) from None


def settings() -> dict[str, object]:
    wanted = os.environ.get("CUSEQ_BUILDS", "").split() or builds_for(sys.platform, processor())
    if wanted == ["none"]:
        return {}
    found = {
        "ext_modules": [Extension(f"cuseq._device._{name}", [SOURCE.as_posix()], optional=True) for name in wanted],
        "cmdclass": {"build_ext": BuildKernels},
        "setup_requires": [ZIG_REQUIREMENT] if not installed_compiler() and pypi_has_zig() else [],
    }
    if sys.platform == "darwin":
        found["options"] = {"bdist_wheel": {"plat_name": f"macosx-{OLDEST_MACOS[processor()]}-{processor()}"}}
    return found


if __name__ == "__main__":
    setup(**settings())
