"""Checks that each wheel needs no more of its platform than its tag promises."""

import re
import tempfile
import zipfile
from pathlib import Path

import pefile
from macholib import MachO, SymbolTable, mach_o

import setup
from wheels.targets import OLDEST_GLIBC, Target
from wheels.tools import run_tool

# Every Windows from 10 has these, and every Python brings its own.
_ON_WINDOWS = re.compile(r"kernel32\.dll|ntdll\.dll|api-ms-win-[\w-]+\.dll|python3\d*\.dll")
_ON_MACOS = {"/usr/lib/libSystem.B.dylib"}
_FIRST_LIBRARY = 1  # as a symbol of Mach-O names the one that defines it


class Unfit(Exception):
    pass


def audit(target: Target) -> None:
    wheel = target.wheel()
    if target.is_stable:
        run_tool("abi3audit", "--strict", wheel)
    if target.platform.system == "linux":
        _audit_for_linux(wheel)
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        for build in target.builds:
            module = Path(archive.extract(target.module_of(build).as_posix(), folder))
            if target.platform.system == "win32":
                _audit_for_windows(module, target)
            elif target.platform.system == "darwin":
                _audit_for_macos(module, target)
    print(f"{wheel.name}: {wheel.stat().st_size / 2**20:.1f} MiB, audited")


def _audit_for_linux(wheel: Path) -> None:
    report = " ".join(run_tool("auditwheel", "show", wheel).split())
    needed = re.search(r'platform tag: "manylinux_(\d+)_(\d+)_', report)
    if not needed or tuple(map(int, needed.groups())) > tuple(map(int, OLDEST_GLIBC.split("."))):
        raise Unfit(report)


def _audit_for_windows(module: Path, target: Target) -> None:
    with pefile.PE(module) as program:
        libraries = {entry.dll.decode().lower() for entry in program.DIRECTORY_ENTRY_IMPORT}
    if not all(map(_ON_WINDOWS.fullmatch, libraries)) or ("python3.dll" in libraries) != target.is_stable:
        raise Unfit(f"{module.name} for {target.tag} loads {sorted(libraries)}")


def _audit_for_macos(module: Path, target: Target) -> None:
    program = MachO.MachO(module)
    (header,) = program.headers
    libraries = {name for _, _, name in header.walkRelocatables()}
    commands = {load.cmd: command for load, command, _ in header.commands}
    oldest = commands[mach_o.LC_BUILD_VERSION].minos
    found = libraries, f"{oldest >> 16}.{oldest >> 8 & 0xFF}"
    if found != (_ON_MACOS, setup.OLDEST_MACOS[target.platform.processor]):
        raise Unfit(f"{module.name} for {target.tag} needs {found}")
    if target.platform.processor == "arm64" and mach_o.LC_CODE_SIGNATURE not in commands:
        raise Unfit(f"{module.name} for {target.tag} has no signature, so macOS would not load it")
    # The linker lets any symbol wait until the module is loaded, though only Python's will be there.
    waiting = (
        name for entry, name in SymbolTable.SymbolTable(program).undefsyms if entry.n_desc >> 8 != _FIRST_LIBRARY
    )
    if missing := [name for name in waiting if not name.lstrip(b"_").startswith(b"Py")]:
        raise Unfit(f"{module.name} for {target.tag} needs {missing}, which no library has")
