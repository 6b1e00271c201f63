"""What the checkup runs, most useful stage first."""

import importlib.util
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple


class Settings(NamedTuple):
    out: Path
    quick: bool
    for_pytest: list[str]


class Skip(Exception):
    """This machine lacks something that a stage needs."""


class Stage(NamedTuple):
    name: str
    seconds: int  # its time limit
    command: Callable[[str, Settings], list[str]]  # given the stage's name; it may raise `Skip`


def _selftest(name: str, settings: Settings) -> list[str]:
    return [sys.executable, "-m", "cuseq.selftest"]


def _benchmark(name: str, settings: Settings, suites: tuple[str, ...] = ()) -> list[str]:
    """By default, the suite that has the stage's name."""
    _need("torch")
    options = ["--device=cuda", f"--save={settings.out / name}.json", *["--quick"] * settings.quick]
    return [sys.executable, "-m", "benchmarks", *(suites or [name]), *options]


def _tests(name: str, settings: Settings) -> list[str]:
    ending_a_hang = ["-o", "faulthandler_timeout=180", "-o", "faulthandler_exit_on_timeout=true"]
    return _pytest(settings, 8, "-m", "cuda", *ending_a_hang)


def _sanitized(tool: str, settings: Settings) -> list[str]:
    # A CUDA call that fails is an exception already, unless its caller expects it to.
    options = [f"--tool={tool}", "--target-processes=all", "--report-api-errors=no", "--error-exitcode=1"]
    return [_sanitizer(), *options, *_pytest(settings, 4, "--no-pool", "-m", "cuda and not slow")]


def _pytest(settings: Settings, most_processes: int, *options: str) -> list[str]:
    _need("pytest", "hypothesis")
    command = [sys.executable, "-m", "pytest", "--require-gpu", "--continue-on-collection-errors", "--verbose"]
    if importlib.util.find_spec("xdist"):  # compiling takes most of the time, and a process that dies is replaced
        command += ["--numprocesses=auto", f"--maxprocesses={most_processes}"]
    return [*command, *options, *settings.for_pytest]


def _need(*packages: str) -> None:
    for package in packages:
        if not importlib.util.find_spec(package):
            raise Skip(f"{package} is not installed")


def _sanitizer() -> str:
    toolkit = Path(os.environ.get("CUDA_PATH", "/usr/local/cuda"), "bin")
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if not sanitizer:
        raise Skip("compute-sanitizer is not installed")
    trial = [sanitizer, sys.executable, "-c", "import cupy; cupy.empty(1)"]
    if b"Device not supported" in subprocess.run(trial, capture_output=True, timeout=60).stdout:
        raise Skip("compute-sanitizer does not support this device")
    return sanitizer


# The first two end within five minutes, and each of the others within nine.
STAGES = [
    Stage("selftest", 120, _selftest),
    Stage("headline", 175, _benchmark),
    Stage("dense", 240, _benchmark),
    Stage("tests", 540, _tests),
    Stage("features", 420, partial(_benchmark, suites=("chunks", "episodes", "hmm_normals", "pruning"))),
    Stage("implementations", 540, _benchmark),
    Stage("memcheck", 540, _sanitized),
    Stage("racecheck", 540, _sanitized),
]
