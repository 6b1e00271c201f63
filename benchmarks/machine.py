"""What a run's figures were taken on."""

import hashlib
import importlib.metadata
import os
import platform
import re
from pathlib import Path
from typing import Any

import cuseq
from benchmarks.harness import Bench
from cuseq._device import CPU

_ROOT = Path(__file__).parents[1]
_PACKAGES = re.compile(
    r"numpy|cupy.*|torch|pytorch[-_]crf|torbi|onnxruntime|hmmlearn|awkward|scipy|pyarrow|polars"
    r"|ctc[-_]beam[-_]decoder|flair|Resemblyzer|transformers"
)


def describe(bench: Bench) -> dict[str, Any]:
    packages = reversed(list(importlib.metadata.distributions()))  # of two copies, the first on the path is imported
    installed = {package.name: package.version for package in packages}
    versions = {"python": platform.python_version(), "cuseq": cuseq.__version__}
    versions |= {name: installed[name] for name in sorted(filter(_PACKAGES.fullmatch, installed))}
    description = {"cpu": _processor(), "cores": _cores(), "versions": versions, "kernels": kernels_hash()}
    description["cpu kernels"] = CPU.describe()
    if bench.on_gpu:
        import torch

        runtime = bench.xp.cuda.runtime
        description["card"] = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
        versions |= {"CUDA driver": str(runtime.driverGetVersion()), "cuDNN": str(torch.backends.cudnn.version())}
    return description


def kernels_hash() -> str:
    digest = hashlib.sha256()
    for path in sorted(_ROOT.glob("kernels_c*/*.*")):
        digest.update(path.name.encode() + b"\0" + path.read_bytes())
    return digest.hexdigest()[:12]


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.+)", info.read_text()) if info.exists() else []
    return names[0] if names else platform.processor() or platform.machine()


def _cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
