"""What the sm_90 machine code says of the main kernels. It needs no GPU.

A global load's *cover* is the fewest cycles that a warp can spend issuing instructions before it waits for that load.
Whatever the cover falls short of the load's latency is added to every step of a time loop. A step's instructions are
all those in the loop, even in a branch that is seldom taken, over the steps that it unrolls.
"""

import importlib.metadata
import itertools
import re
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import Bench
from benchmarks.listing import BARRIERS, least_cover, time_loop
from cuseq._device import Gpu, Kernel, Limits
from cuseq._device.optional import require
from cuseq._layout.lod import LoD
from cuseq._ops import crf, ctc, rnn
from cuseq._ops.table import Implementation, Operation

_H100 = Limits(architecture=90, sms=132, shared_bytes=227 << 10, clusters=True)
_CUPY_OPTIONS = "--std=c++17", "-ftz=true", "-default-device"
_FLOAT32, _FLOAT16 = np.dtype(np.float32), np.dtype(np.float16)


def run(bench: Bench) -> None:
    for row in itertools.islice(measure(), 1 if bench.quick else None):
        labels = {head: "" if cell is None else cell for head, cell in row.items()}
        bench.cases.append({"job": "Machine code for sm_90", "labels": labels, "results": {}})


def measure() -> Iterator[dict[str, Any]]:
    """A row for each kernel. A step that has loops of its own has no fixed length, so its row has no figures for it."""
    return map(_row, _cases())


class _Case(NamedTuple):
    job: str
    implementation: str
    kernel: Kernel
    barriers_a_step: int = 1
    rare_barriers: int = 0  # in the time loop, but seldom reached


def _cases() -> Iterator[_Case]:
    cells, passes = (rnn.GruCell(), rnn.LstmCell()), {"forward": rnn.forward, "backward": rnn.backward}
    for cell, hidden, dtype, way in itertools.product(cells, (64, 128, 256, 512, 1024), (_FLOAT32, _FLOAT16), passes):
        job = f"{cell.name.upper()} {way}, H = {hidden}, {dtype}"
        yield _Case(job, *_recurrent_kernel(passes[way], cell, hidden, dtype))
    # A rebase takes a barrier. Viterbi seldom needs one, and the sums do at every step.
    for tags in 9, 57, 128, 512:
        yield _Case(f"Viterbi, {tags} tags", *_sweep_kernel(crf.viterbi, tags), rare_barriers=1)
        yield _Case(f"CRF sum, {tags} tags", *_sweep_kernel(crf.forward, tags, None), barriers_a_step=2)
    for dtype in _FLOAT32, _FLOAT16:
        yield _Case(f"CTC sum, {dtype}", *_ctc_kernel(ctc.forward, dtype, True))
        yield _Case(f"CTC alignment, {dtype}", *_ctc_kernel(ctc.align, dtype))


class _Collector(Gpu):
    """An H100 whose arrays are NumPy's, and which only notes the kernels that it is given."""

    def __init__(self) -> None:
        self.xp, self.empty, self.limits = np, np.empty, _H100
        self.kernels: list[Kernel] = []

    def load(self, kernel: Kernel, *_: Any, **__: Any) -> None:
        self.kernels.append(kernel)

    launch = load

    def contiguous(self, array: Any, dtype: Any = None) -> Any:
        return array

    upload = contiguous

    def worklist(self, lod: LoD) -> None:
        return None


def _recurrent_kernel(operation: Operation, cell: rnn.Cell, hidden: int, dtype: np.dtype[Any]) -> tuple[str, Kernel]:
    gpu = _Collector()
    problem = rnn.Problem(gpu, cell, dtype, hidden, backward=operation is rnn.backward)
    best = _best(operation, problem)
    best.prepare(problem)
    return best.name, gpu.kernels[0]


def _sweep_kernel(operation: Operation, tags: int, *more: Any) -> tuple[str, Kernel]:
    gpu, chain = _Collector(), crf.Chain(np.empty((tags, tags), _FLOAT32))
    arguments = np.empty((1, tags), _FLOAT32), LoD.from_lengths([1]), chain, *more
    problem = operation.problem(gpu, *arguments)
    best = next(each for each in operation.implementations(gpu) if not each.refuses(problem) and not each.defers)
    best.prepare(problem)(*arguments)
    return best.name, next(kernel for kernel in gpu.kernels if kernel.file == best.name)


def _ctc_kernel(operation: Operation, dtype: np.dtype[Any], *more: Any) -> tuple[str, Kernel]:
    gpu, lod = _Collector(), LoD.from_lengths([1])
    problem = ctc.Problem(gpu, dtype)
    best = _best(operation, problem)
    best.prepare(problem)(np.empty((1, 2), dtype), lod, ctc.Targets(np.ones(1, np.int64), lod, 0), *more)
    return best.name, gpu.kernels[0]


def _best(operation: Operation, problem: Any) -> Implementation:
    return next(each for each in operation.implementations(problem.device) if not each.refuses(problem))


# Compiling.


def _row(case: _Case) -> dict[str, Any]:
    log, listing = _compiled(case.kernel.source())
    instructions = cover = None
    if case.kernel.file in ("rnn_solo", "crf_resident", "ctc_sums", "ctc_align"):
        loop = time_loop(listing)
        steps = (sum(each.name in BARRIERS for each in loop) - case.rare_barriers) // case.barriers_a_step
        instructions, cover = round(len(loop) / steps), least_cover(loop)
    return {
        "job": case.job,
        "kernel": case.implementation,
        "instructions a step": instructions,
        "least cover": cover,
        "registers": int(re.findall(r"Used (\d+) registers", log)[0]),
        "spilled bytes": int(re.findall(r"(\d+) bytes spill stores", log)[0]),
    }


def _compiled(source: str) -> tuple[str, str]:
    """The assembler's log, and a listing with each instruction's bits."""
    nvdisasm, nvrtc = _nvdisasm(), _nvrtc()
    program = nvrtc.createProgram(source, "kernel.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*_CUPY_OPTIONS, f"-arch=sm_{_H100.architecture}", "--ptxas-options=-v"])
        log, cubin = nvrtc.getProgramLog(program), nvrtc.getCUBIN(program)
    finally:
        nvrtc.destroyProgram(program)
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin + b"\0")  # CuPy drops the last byte
        file.flush()
        return log, subprocess.check_output([nvdisasm, "-c", "-hex", file.name], text=True)


def _nvdisasm() -> str:
    files = importlib.metadata.files("nvidia-cuda-nvdisasm") or []  # if absent, a kind of ModuleNotFoundError
    return str(next(path for path in files if path.stem == "nvdisasm").locate())


def _nvrtc() -> Any:
    nvrtc = require("cupy", "cuseq[nvrtc]").cuda.nvrtc
    try:
        nvrtc.getVersion()  # loads the library
    except (RuntimeError, OSError) as error:
        raise ModuleNotFoundError("this needs NVRTC: pip install cuseq[nvrtc]", name="nvrtc") from error
    return nvrtc
