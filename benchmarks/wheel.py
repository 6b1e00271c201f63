"""The kernels of this machine's wheel in `dist`, which Zig's Clang compiled, beside those of the source install."""

import functools
import importlib.util
import platform
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness import LONG_TURNS, Bench, Contender, Goal
from benchmarks.kernel_jobs import jobs
from cuseq._device import CPU
from cuseq._device.cpu import with_pythons_allocator
from cuseq._ops.table import cpu_kernels

_JOB, _SOURCE = "A wheel's kernels", "source install"
GOALS = [Goal(_JOB, _JOB, (_SOURCE,), 0.95, device="cpu", worst=0.8)]
CPU_ONLY = True
DIST = Path(__file__).parents[1] / "dist"


def run(bench: Bench) -> None:
    wheel = next(DIST.glob(f"cuseq-*-abi3-manylinux*_{platform.machine()}.whl"), None)
    if wheel is None:
        bench.missing.append("the wheel of `make wheels`")
        return
    installed, of_wheel = CPU.kernels, _same_build_in(wheel)
    for name, prepare in jobs(bench.quick).items():
        bench.compare(
            _JOB,
            {"job": name},
            ours=_on(of_wheel, prepare),
            baselines={_SOURCE: _on(installed, prepare)},
            tolerance=1e-5,
            turns=LONG_TURNS,
        )


def _same_build_in(wheel: Path) -> Any:
    name = CPU.kernels.__spec__.name
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        path = archive.extract(f"{name.replace('.', '/')}.abi3.so", folder)
        specification = importlib.util.spec_from_file_location(f"wheel.{name}", path)
        return with_pythons_allocator(importlib.util.module_from_spec(specification))


def _on(kernels: Any, prepare: Callable[[], Callable[[], Any]]) -> Contender:
    within = functools.partial(cpu_kernels, kernels)
    with within():
        return Contender(prepare(), within=within)
