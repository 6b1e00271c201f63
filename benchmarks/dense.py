"""Dense batches in the shapes of published models: a converted module beside PyTorch's own, in float32.

There is no padding to save here. PyTorch's LSTM runs on oneDNN on a CPU, and both its modules on cuDNN on a GPU.
"""

import copy
from typing import NamedTuple

import torch

import cuseq
from benchmarks.harness import LONG_TURNS, Bench, Contender, Goal, on_host
from benchmarks.modules import Tensors, compare_both_passes, flat_results, inference_job, training_job
from benchmarks.recurrent import TOLERANCES, library


class Shape(NamedTuple):
    cell: str
    sequences: int
    steps: int
    inputs: int
    hidden: int
    layers: int = 1
    directions: int = 1

    def module(self) -> torch.nn.RNNBase:
        torch.manual_seed(0)
        return getattr(torch.nn, self.cell)(self.inputs, self.hidden, self.layers, bidirectional=self.directions == 2)

    def labels(self) -> dict[str, str | int]:
        return {
            "layers": f"{self.layers} × " * (self.layers > 1) + "Bi" * (self.directions == 2) + self.cell,
            "H": self.hidden,
            "batch": f"{self.sequences} × {self.steps} × {self.inputs}",
        }

    def shrunk(self) -> "Shape":
        return self._replace(sequences=min(self.sequences, 2), steps=min(self.steps, 3), inputs=8, hidden=32)


SHAPES = {
    "prosody": Shape("LSTM", 1, 100, 640, 256, directions=2),
    "audio codec": Shape("LSTM", 1, 150, 512, 512, layers=2),
    "speaker embedding": Shape("LSTM", 12, 160, 40, 256, layers=3),
    "diarisation": Shape("LSTM", 8, 300, 60, 128, layers=2, directions=2),
    "text recognition": Shape("LSTM", 4, 64, 256, 256, directions=2),
    "character model": Shape("LSTM", 16, 60, 100, 1024),
    "word model": Shape("LSTM", 20, 35, 650, 650, layers=2),
    "source separation": Shape("LSTM", 80, 100, 128, 128, directions=2),
    "forecasting": Shape("LSTM", 64, 50, 8, 32, layers=2),
    "voice activity, a frame": Shape("LSTM", 64, 1, 128, 128),
    "denoising": Shape("GRU", 1, 400, 256, 256, layers=2),
    "denoising, a frame": Shape("GRU", 33, 1, 16, 16),
}
QUICK_SHAPES = {name: SHAPES[name].shrunk() for name in ("diarisation", "denoising, a frame")}
_JOB, _FRAME = "Dense shapes", "One frame in NumPy"
_INFERENCE, _TRAINING = inference_job(_JOB), training_job(_JOB)
_FRAME_SIZE = 4  # so small that the time is all the call's own
GOALS = [
    Goal(_INFERENCE, _INFERENCE, ("cuDNN",), 1, worst=1),
    Goal(_TRAINING, _TRAINING, ("cuDNN",), 1, worst=0.95, memory=1),
    Goal(_INFERENCE, _INFERENCE, ("PyTorch",), 1.6, device="cpu", worst=1),
    Goal(_TRAINING, _TRAINING, ("PyTorch",), 1.35, device="cpu", worst=0.95, memory=1),
    Goal("cuseq.GRU and LSTM, one frame", _FRAME, (), 1, device="cpu", worst=1, limit=15e-6),
]


def run(bench: Bench) -> None:
    for name, shape in (QUICK_SHAPES if bench.quick else SHAPES).items():
        compare(bench, name, shape)
    if not bench.on_gpu:
        for cell in ("GRU", "LSTM"):
            compare_frame(bench, cell)


def compare(bench: Bench, name: str, shape: Shape) -> None:
    labels = {"shape": name} | shape.labels()
    module = shape.module().to(bench.device)
    x = bench.tensor(bench.random(shape.steps, shape.sequences, shape.inputs))
    compare_both_passes(bench, _JOB, labels, module, (x,), ours=_forward, theirs=_forward, baseline=library(bench))


def _forward(module: torch.nn.Module, x: torch.Tensor) -> Tensors:
    return flat_results(*module(x))


@torch.no_grad()
def compare_frame(bench: Bench, cell: str) -> None:
    """A stream's second frame, which is given the state that the first left."""
    module = Shape(cell, 1, 1, _FRAME_SIZE, _FRAME_SIZE).module()
    frame = bench.random(1, 1, _FRAME_SIZE)
    tensor = bench.tensor(frame)

    def ours() -> Contender:
        model = getattr(cuseq, cell)([[[on_host(weight) for weight in module.parameters()]]])
        _, state = model(frame)
        return Contender(lambda: model(frame, state), lambda result: result[0])

    _, their_state = module(tensor)
    bench.compare(
        _FRAME,
        {"cell": cell, "H": _FRAME_SIZE},
        ours=ours,
        baselines={"PyTorch": Contender(lambda: module(tensor, their_state), lambda result: result[0])},
        expected=copy.deepcopy(module).double()(tensor.double().repeat(2, 1, 1))[0][1:],
        tolerance=TOLERANCES["float32"],
        turns=LONG_TURNS,
    )
