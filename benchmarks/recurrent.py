"""A recurrent layer's forward pass beside PyTorch's module, which is cuDNN on a GPU, and onnxruntime on a CPU.

A `cell` is "GRU" or "LSTM", as every library here names it. The input is as wide as the state.
"""

import copy
import itertools
import os
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch

import cuseq.torch
from benchmarks.harness import Bench, Contender, Goal, on_host
from benchmarks.on_onnxruntime import on_onnxruntime
from benchmarks.padding import Layout

DTYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float32": np.float32}
TOLERANCES = {"float16": 1e-2, "bfloat16": 6e-2, "float32": 1e-5, "tf32": 1e-2}
_CUDNN = "cuDNN packed", "cuDNN padded"
ON_CPU = "PyTorch packed", "PyTorch padded", "onnxruntime"


def goals(cell: str, cpu_batch: float, cpu_sequence: float) -> list[Goal]:
    one_sequence = f"{cell}, one sequence of 20 rows", f"{cell}, one sequence"
    return [
        Goal(f"{cell}, H = 64, 128", cell, ("cuDNN packed",), 14, where={"H": (64, 128)}, worst=1),
        Goal(f"{cell}, H = 64, 128", cell, _CUDNN, 2.5, where={"H": (64, 128)}, worst=1),
        Goal(f"{cell}, H = 256", cell, _CUDNN, 6, where={"H": (256,)}, worst=1),
        Goal(f"{cell}, H = 512, 1,024", cell, _CUDNN, 2.5, where={"H": (512, 1024)}, worst=1),
        Goal(*one_sequence, _CUDNN, 1, worst=1),
        Goal(f"{cell}, H = 64 to 256", cell, ON_CPU, cpu_batch, device="cpu", worst=1),
        Goal(*one_sequence, ("onnxruntime",), cpu_sequence, device="cpu"),
        Goal(f"cuseq.torch.{cell}, one frame", f"{cell}, one frame", (f"nn.{cell}",), 1, device="cpu"),
    ]


def compare_all(bench: Bench, cell: str) -> None:
    dtypes = ("float16", "float32") if bench.on_gpu else ("float32",)
    sizes = (64,) if bench.quick else (64, 128, 256, 512, 1024) if bench.on_gpu else (64, 128, 256)
    batches = bench.workloads()
    for hidden, dtype, workload in itertools.product(sizes, dtypes, batches):
        compare(bench, cell, workload, batches[workload], hidden, dtype)
    for hidden, dtype in itertools.product(sizes[:2] if bench.on_gpu else sizes, dtypes):
        compare(bench, cell, "20 rows", np.array([20]), hidden, dtype, job=f"{cell}, one sequence")
    for hidden in sizes if bench.quick else (256, 1024):
        _compare_one_frame(bench, cell, hidden)
    others = [(128, "float32", 2), (200, "float32", 1), (300, "float16", 1), (256, "bfloat16", 1)]
    for shape in others if bench.on_gpu and not bench.quick else others[:1]:
        compare(bench, cell, "sentences", batches["sentences"], *shape, job=f"{cell}, other shapes")


def library(bench: Bench) -> str:
    """What runs PyTorch's modules on this device."""
    return "cuDNN" if bench.on_gpu else "PyTorch"


def make_module(bench: Bench, cell: str, hidden: int, dtype: str, directions: int = 1) -> torch.nn.RNNBase:
    torch.manual_seed(0)
    module = getattr(torch.nn, cell)(hidden, hidden, bidirectional=directions == 2)
    module.weight_hh_l0.data *= 3  # trained weights are larger than fresh ones
    return module.to(bench.device, getattr(torch, dtype))


def drop_in_for(module: torch.nn.RNNBase) -> torch.nn.Module:
    return cuseq.torch.convert(copy.deepcopy(module))


@torch.no_grad()
def compare(
    bench: Bench,
    cell: str,
    workload: str,
    lengths: np.ndarray,
    hidden: int,
    dtype: str,
    directions: int = 1,
    job: str | None = None,
) -> None:
    module, layout = make_module(bench, cell, hidden, dtype, directions), Layout(lengths, bench.device)
    flat = bench.tensor(bench.random(lengths.sum(), hidden)).to(getattr(torch, dtype))
    packed, padded = layout.pack(flat), layout.pad(flat)

    def ours() -> Contender:
        x, *weights = (bench.put(on_host(tensor).astype(DTYPES[dtype])) for tensor in (flat, *module.parameters()))
        model = getattr(cuseq, cell)([[weights[at : at + 4] for at in range(0, len(weights), 4)]])
        return Contender(lambda: model(x, lengths=lengths), lambda result: result[0])

    modes = on_pytorch(module, layout, packed, padded)
    baselines: dict[str, Any] = {f"{library(bench)} {mode}": contender for mode, contender in modes.items()}
    if not bench.on_gpu:
        baselines["onnxruntime"] = lambda: on_onnxruntime(module, layout, padded)
    if bench.on_gpu and directions == 1:
        baselines["padded, CUDA graph"] = lambda: _graphed(modes["padded"])
    if bench.on_gpu and dtype == "float32":
        for mode, contender in modes.items():
            baselines[f"{mode}, TF32"] = Contender(with_tf32(contender.call), contender.answer, TOLERANCES["tf32"])
    bench.compare(
        job or cell,
        {"workload": workload, "H": hidden if directions == 1 else f"2 × {hidden}", "dtype": dtype},
        ours=ours,
        baselines=baselines,
        expected=layout.unpack(copy.deepcopy(module).double()(packed.double())[0]),
        tolerance=TOLERANCES[dtype],
    )


def on_pytorch(module: Any, layout: Layout, packed: Any, padded: torch.Tensor) -> dict[str, Contender]:
    """The module on each form of the batch that it gets right."""
    modes = {"packed": Contender(lambda: module(packed), lambda result: layout.unpack(result[0]))}
    if not module.bidirectional:  # going backwards, the padding would leak into the states
        modes["padded"] = Contender(lambda: module(padded), lambda result: layout.unpad(result[0]))
    return modes


@torch.no_grad()
def _compare_one_frame(bench: Bench, cell: str, hidden: int) -> None:
    """A streaming model's step, with its state carried. A module cannot prepare its weights ahead."""
    theirs = make_module(bench, cell, hidden, "float32")
    ours, frame = drop_in_for(theirs), bench.tensor(bench.random(1, 1, hidden))
    _, state = theirs(frame)
    bench.compare(
        f"{cell}, one frame",
        {"H": hidden},
        ours=Contender(lambda: ours(frame, state), lambda result: result[0]),
        baselines={f"nn.{cell}": Contender(lambda: theirs(frame, state), lambda result: result[0])},
        tolerance=TOLERANCES["float32"],
    )


def _graphed(contender: Contender) -> Contender:
    """The baseline's best case: a replay, which serves one fixed shape only."""
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING"):
        raise NotImplementedError("capture needs PyTorch's memory cache")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = contender.call()

    def replay() -> Any:
        graph.replay()
        return result

    return Contender(replay, contender.answer, weighed=False)


def with_tf32(call: Callable[[], Any]) -> Callable[[], Any]:
    def faster() -> Any:
        torch.backends.cudnn.allow_tf32 = True
        try:
            return call()
        finally:
            torch.backends.cudnn.allow_tf32 = False

    return faster
