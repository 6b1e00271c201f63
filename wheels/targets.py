"""The platforms and Pythons that get a wheel."""

import subprocess
from pathlib import Path
from typing import NamedTuple

import setup
from wheels import DIST, WORK

OLDEST_GLIBC = "2.28"  # as for NumPy's and PyTorch's wheels
# The kernels read arrays through the buffer protocol, which joined the stable ABI in Python 3.11.
OLDEST_PYTHON, STABLE_PYTHON = "3.10", "3.11"


class Platform(NamedTuple):
    name: str  # conda-forge's
    system: str  # as in `sys.platform`
    processor: str
    zig_target: str
    tag: str

    def from_conda(self, package: str, *, alone: bool = False) -> Path:
        """The folder of a conda-forge package, such as "python=3.11", with its dependencies unless `alone`."""
        folder = WORK / "conda" / f"{self.name}-{package.replace('=', '-')}{'-alone' * alone}"
        if not (folder / "conda-meta" / "history").exists():
            create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
            options = [f"--prefix={folder}", f"--platform={self.name}", "--no-pyc", *["--no-deps"] * alone]
            subprocess.run([*create, *options, package], check=True)
        return folder


def _linux(name: str, processor: str) -> Platform:
    tag = f"manylinux_{OLDEST_GLIBC.replace('.', '_')}_{processor}"
    return Platform(name, "linux", processor, f"{processor}-linux-gnu.{OLDEST_GLIBC}", tag)


def _macos(name: str, processor: str, in_zig: str) -> Platform:
    oldest = setup.OLDEST_MACOS[processor]
    tag = f"macosx_{oldest.replace('.', '_')}_{processor}"
    return Platform(name, "darwin", processor, f"{in_zig}-macos.{oldest}", tag)


LINUX = _linux("linux-64", "x86_64")
LINUX_ON_ARM = _linux("linux-aarch64", "aarch64")
WINDOWS = Platform("win-64", "win32", "amd64", "x86_64-windows-gnu", "win_amd64")
PLATFORMS = [
    LINUX,
    LINUX_ON_ARM,
    WINDOWS,
    _macos("osx-64", "x86_64", "x86_64"),
    _macos("osx-arm64", "arm64", "aarch64"),
]


class Target(NamedTuple):
    """One wheel."""

    platform: Platform
    python: str  # the oldest that it serves

    @property
    def is_stable(self) -> bool:
        return self.python == STABLE_PYTHON

    @property
    def tag(self) -> str:
        python = f"cp{self.python.replace('.', '')}"
        return f"{python}-{'abi3' if self.is_stable else python}-{self.platform.tag}"

    @property
    def builds(self) -> list[str]:
        return setup.builds_for(self.platform.system, self.platform.processor)

    def module_of(self, build: str) -> Path:
        """Its place in the wheel. Every Python of the platform imports these suffixes."""
        suffix = ".pyd" if self.platform is WINDOWS else ".abi3.so" if self.is_stable else ".so"
        return Path("cuseq", "_device", f"_{build}{suffix}")

    def wheel(self) -> Path:
        (found,) = DIST.glob(f"cuseq-*-{self.tag}.whl")
        return found


def targets_of(platforms: list[Platform]) -> list[Target]:
    return [Target(platform, python) for platform in platforms for python in (STABLE_PYTHON, OLDEST_PYTHON)]
