"""The GRU's forward pass beside `torch.nn.GRU`, which is cuDNN on a GPU. The input is as wide as the state."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch

import cuseq
from benchmarks.harness import Bench, Contender, Goal, on_host
from benchmarks.padding import Layout

DTYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float32": np.float32}
TOLERANCES = {"float16": 1e-2, "bfloat16": 6e-2, "float32": 1e-5, "tf32": 1e-2}
_BOTH = ("cuDNN packed", "cuDNN padded")
GOALS = [
    Goal("GRU, H = 64, 128", "GRU", ("cuDNN packed",), 14, where={"H": (64, 128)}, worst=1),
    Goal("GRU, H = 64, 128", "GRU", _BOTH, 2.5, where={"H": (64, 128)}, worst=1),
    Goal("GRU, H = 256", "GRU", _BOTH, 6, where={"H": (256,)}, worst=1),
    Goal("GRU, H = 512, 1,024", "GRU", _BOTH, 2.5, where={"H": (512, 1024)}, worst=1),
    Goal("GRU, one sequence of 20 rows", "GRU, one sequence", _BOTH, 1, worst=1),
    Goal("GRU, H = 128", "GRU", ("PyTorch packed",), 0.7, device="cpu", where={"H": (128,)}),
]


def run(bench: Bench) -> None:
    dtypes = ("float16", "float32") if bench.on_gpu else ("float32",)
    sizes = (64,) if bench.quick else (64, 128, 256, 512, 1024) if bench.on_gpu else (64, 128)
    batches = bench.workloads()
    for hidden, dtype, workload in itertools.product(sizes, dtypes, batches):
        _compare(bench, "GRU", workload, batches[workload], hidden, dtype)
    for hidden, dtype in itertools.product(sizes[:2], dtypes):
        _compare(bench, "GRU, one sequence", "20 rows", np.array([20]), hidden, dtype)
    others = [(128, "float32", 2), (200, "float32", 1), (300, "float16", 1), (256, "bfloat16", 1)]
    for hidden, dtype, directions in others if bench.on_gpu and not bench.quick else others[:1]:
        _compare(bench, "GRU, other shapes", "sentences", batches["sentences"], hidden, dtype, directions)


def library(bench: Bench) -> str:
    """What runs `nn.GRU` on this device."""
    return "cuDNN" if bench.on_gpu else "PyTorch"


def make_module(bench: Bench, hidden: int, dtype: str, directions: int = 1) -> torch.nn.GRU:
    torch.manual_seed(0)
    module = torch.nn.GRU(hidden, hidden, bidirectional=directions == 2)
    module.weight_hh_l0.data *= 3  # trained weights are larger than fresh ones
    return module.to(bench.device, getattr(torch, dtype))


@torch.no_grad()
def _compare(
    bench: Bench, job: str, workload: str, lengths: np.ndarray, hidden: int, dtype: str, directions: int = 1
) -> None:
    module, layout = make_module(bench, hidden, dtype, directions), Layout(lengths, bench.device)
    flat = bench.tensor(bench.random(lengths.sum(), hidden)).to(getattr(torch, dtype))
    packed, padded = layout.pack(flat), layout.pad(flat)

    def ours() -> Contender:
        x, *weights = (bench.put(on_host(tensor).astype(DTYPES[dtype])) for tensor in (flat, *module.parameters()))
        model = cuseq.GRU([[weights[at : at + 4] for at in range(0, len(weights), 4)]])
        return Contender(lambda: model(x, lengths=lengths), lambda result: result[0])

    modes = {"packed": Contender(lambda: module(packed), lambda result: layout.unpack(result[0]))}
    if directions == 1:  # going backwards, the padding would leak into the states
        modes["padded"] = Contender(lambda: module(padded), lambda result: layout.unpad(result[0]))
    peers: dict[str, Any] = {f"{library(bench)} {mode}": contender for mode, contender in modes.items()}
    if bench.on_gpu and directions == 1:
        peers["padded, CUDA graph"] = lambda: _graphed(modes["padded"])
    if bench.on_gpu and dtype == "float32":
        for mode, contender in modes.items():
            peers[f"{mode}, TF32"] = Contender(_with_tf32(contender.call), contender.answer, TOLERANCES["tf32"])
    bench.compare(
        job,
        {"workload": workload, "H": hidden if directions == 1 else f"2 × {hidden}", "dtype": dtype},
        ours=ours,
        peers=peers,
        expected=layout.unpack(copy.deepcopy(module).double()(packed.double())[0]),
        tolerance=TOLERANCES[dtype],
    )


def _graphed(contender: Contender) -> Contender:
    """The peer's best case: a replay, which serves one fixed shape only."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = contender.call()

    def replay() -> Any:
        graph.replay()
        return result

    return Contender(replay, contender.answer, weighed=False)


def _with_tf32(call: Callable[[], Any]) -> Callable[[], Any]:
    def faster() -> Any:
        torch.backends.cudnn.allow_tf32 = True
        try:
            return call()
        finally:
            torch.backends.cudnn.allow_tf32 = False

    return faster
