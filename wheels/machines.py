"""Runs another platform's Python on this machine: Windows's under Wine, and Arm's under QEMU."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from wheels import WORK
from wheels.targets import LINUX, LINUX_ON_ARM, OLDEST_GLIBC, WINDOWS


class Python(NamedTuple):
    command: list[str | Path]
    settings: dict[str, str]  # for its environment
    for_pytest: tuple[str, ...] = ()

    def run(self, *arguments: str | Path) -> int:
        """Return its exit status. Its output comes through a pipe: under Wine it cannot write to a file of ours."""
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen([*self.command, *arguments], env=os.environ | self.settings, **streams) as process:
            for line in process.stdout:
                print(line.decode(errors="replace").rstrip(), flush=True)
        return process.returncode


def natively(version: str) -> Python:
    return Python([LINUX.from_conda(f"python={version}") / "bin" / "python"], {})


def under_wine(version: str) -> Python:
    folder = WINDOWS.from_conda(f"python={version}")
    # Linux's micromamba puts pip there, and Python 3.10 would take it for `Lib`.
    shutil.rmtree(folder / "lib", ignore_errors=True)
    _avoid_copyfile2(folder / "Lib" / "shutil.py")
    settings = {
        "PIP_FIND_LINKS": "",  # this machine's folders have other names there
        "WINEPREFIX": str(WORK / "wine"),
        "WINEPATH": f"{folder};{folder / 'Library' / 'bin'}",
        "WINEDEBUG": "-all",
        "KMP_AFFINITY": "disabled",  # or PyTorch's OpenMP calls a function that Wine lacks
        # Microsoft's C library, which comes with that Python, in place of Wine's partial one. No WMI, which crashes
        # when Python 3.12 or later asks it for the platform. No debugger, in which a crash would wait for ever.
        "WINEDLLOVERRIDES": "ucrtbase=n,b;wbemprox=d;winedbg.exe=d",
    }
    subprocess.run(["wine", "winecfg", "/v", "win10"], env=os.environ | settings, check=True)
    return Python(["wine", folder / "python.exe"], settings)


def _avoid_copyfile2(module: Path) -> None:
    """Wine 8 lacks that function of Windows, which `shutil` calls from Python 3.12 on."""
    source = module.read_bytes()
    module.unlink()  # it is a hard link into micromamba's cache
    module.write_bytes(source.replace(b'hasattr(_winapi, "CopyFile2")', b"False"))


def under_qemu(version: str) -> Python:
    """With the oldest C library that the wheel claims."""
    folder = LINUX_ON_ARM.from_conda(f"python={version}")
    libraries = LINUX_ON_ARM.from_conda(f"sysroot_linux-aarch64={OLDEST_GLIBC}") / "aarch64-conda-linux-gnu" / "sysroot"
    # Python takes this script for its own program, so its child processes run under QEMU too.
    launcher = folder / "bin" / "python-under-qemu"
    program = shlex.quote(str(folder / "bin" / f"python{version}"))
    launcher.write_text(f'#!/bin/sh\nexec qemu-aarch64 -cpu neoverse-n1 -0 "$0" {program} "$@"\n')
    launcher.chmod(0o755)
    settings = {"QEMU_LD_PREFIX": str(libraries), "LD_LIBRARY_PATH": str(folder / "lib")}
    # QEMU itself aborts when the child of a process with several threads starts one.
    return Python([launcher], settings, ("-k", "not fork and not data_loader_workers"))
