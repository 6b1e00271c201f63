"""Quantised recurrent layers beside the baselines in float32 and in int8, each with its error against float64."""

import copy
import dataclasses
import itertools
import math
import warnings
from typing import Any

import numpy as np
import torch

import cuseq.torch
from benchmarks import dense, recurrent
from benchmarks.harness import LONG_TURNS, SHORT_TURNS, Bench, Contender, Goal, on_host
from benchmarks.on_onnxruntime import on_onnxruntime
from benchmarks.padding import Layout

CPU_ONLY = True
_OURS_IN_FLOAT32 = "cuseq float32"
_IN_INT8 = tuple(f"{name} int8" for name in recurrent.ON_CPU)
_ONE_SEQUENCE, _DENSE = "Quantised, one sequence", "Quantised, dense shapes"
_PROMISED = 1e-3


def _goals(cell: str, over_float32: float, over_int8: float) -> list[Goal]:
    job = f"Quantised {cell}"
    return [
        Goal(job, job, recurrent.ON_CPU, over_float32, device="cpu"),
        Goal(job, job, _IN_INT8, over_int8, device="cpu"),
        Goal(job, job, (_OURS_IN_FLOAT32,), 1, device="cpu"),
    ]


GOALS = [
    *_goals("GRU", 4, 3.5),
    *_goals("LSTM", 3.3, 2.5),
    Goal(f"{_ONE_SEQUENCE} of 100 rows", _ONE_SEQUENCE, ("onnxruntime",), 2, device="cpu"),
    Goal(_DENSE, _DENSE, ("PyTorch",), 2.4, device="cpu", worst=1.2),
    Goal(_DENSE, _DENSE, (_OURS_IN_FLOAT32,), 1, device="cpu"),
]


@torch.no_grad()
def run(bench: Bench) -> None:
    batches = bench.workloads()
    for cell, hidden in itertools.product(("GRU", "LSTM"), (64,) if bench.quick else (64, 128, 256)):
        for workload, lengths in batches.items():
            _compare_layer(bench, f"Quantised {cell}", workload, lengths, cell, hidden)
        _compare_layer(bench, _ONE_SEQUENCE, f"{cell}, 100 rows", np.array([100]), cell, hidden)
    for name, shape in (dense.QUICK_SHAPES if bench.quick else dense.SHAPES).items():
        _compare_module(bench, name, shape)


def _compare_layer(bench: Bench, job: str, workload: str, lengths: np.ndarray, cell: str, hidden: int) -> None:
    module, layout = recurrent.make_module(bench, cell, hidden, "float32"), Layout(lengths, bench.device)
    flat = bench.tensor(bench.random(lengths.sum(), hidden))
    packed, padded, x = layout.pack(flat), layout.pad(flat), on_host(flat)
    original = getattr(cuseq, cell).from_torch(module)

    def on_cuseq(model: Any) -> Contender:
        return Contender(lambda: model(x, lengths=lengths), lambda result: result[0])

    baselines: dict[str, Any] = {_OURS_IN_FLOAT32: on_cuseq(original)}
    for mode, contender in recurrent.on_pytorch(module, layout, packed, padded).items():
        baselines[f"PyTorch {mode}"] = contender
    baselines["onnxruntime"] = lambda: on_onnxruntime(module, layout, padded)
    for mode, contender in recurrent.on_pytorch(_in_int8(module), layout, packed, padded).items():
        baselines[f"PyTorch {mode} int8"] = _however_wrong(contender)
    baselines["onnxruntime int8"] = lambda: _however_wrong(on_onnxruntime(module, layout, padded, in_int8=True))
    bench.compare(
        job,
        {"workload": workload, "H": hidden},
        ours=on_cuseq(original.quantize()),
        baselines=baselines,
        expected=layout.unpack(copy.deepcopy(module).double()(packed.double())[0]),
        tolerance=_PROMISED,
        turns=LONG_TURNS if job == _ONE_SEQUENCE else SHORT_TURNS,
        shows_errors=True,
    )


def _compare_module(bench: Bench, name: str, shape: dense.Shape) -> None:
    module = shape.module()
    x = bench.tensor(bench.random(shape.steps, shape.sequences, shape.inputs))

    def on_module(each: Any) -> Contender:
        return Contender(lambda: each(x), lambda result: result[0])

    bench.compare(
        _DENSE,
        {"shape": name} | shape.labels(),
        ours=on_module(cuseq.torch.quantize(module)),
        baselines={
            _OURS_IN_FLOAT32: on_module(recurrent.drop_in_for(module)),
            "PyTorch": on_module(module),
            "PyTorch int8": _however_wrong(on_module(_in_int8(module))),
        },
        expected=copy.deepcopy(module).double()(x.double())[0],
        tolerance=_PROMISED,
        turns=LONG_TURNS,
        shows_errors=True,
    )


def _in_int8(module: torch.nn.Module) -> torch.nn.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that it is deprecated
        (quantized,) = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(module))
    return quantized


def _however_wrong(contender: Contender) -> Contender:
    return dataclasses.replace(contender, tolerance=math.inf)
