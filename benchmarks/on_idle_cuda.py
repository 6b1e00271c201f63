"""Prints, as JSON, the host's times on a CUDA that does no work, and that takes over this process."""

import ctypes
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import pytest
import torch

import cuseq.torch
from benchmarks import workloads
from tests.emulator import native, plugging, posing

Calls = tuple[Callable[[], Any], Callable[[], Any]]  # ours, and what it is set against
_WIDTH = 64
_CALLS_A_TURN = 50
_COMPUTE_32F, _ONE = 68, np.ones(1, np.float32)


def _plug_in() -> ctypes.c_long:
    """Returns the count of launches."""
    idle = native.library(Path(__file__).with_name("idle_cuda.cpp").read_text(encoding="utf-8"))
    for name, entry in plugging.entries():
        native.redirect(entry, getattr(idle, f"idle_{name}", idle.succeed))

    def compile_nothing(*_: Any, **__: Any) -> Any:
        module = cupy.cuda.function.Module()
        module.load(b"nothing")
        return module

    cupy.cuda.compiler._compile_module_with_cache = compile_nothing
    return ctypes.c_long.in_dll(idle, "launches")


def _floor(lengths: np.ndarray, x: Any, arrays: int, products: int) -> Callable[[], None]:
    """The CuPy calls that one of ours cannot avoid: offsets and their upload, its arrays, any product, one launch."""
    kernel = cupy.RawKernel("", "nothing")

    def call() -> None:
        offsets = np.zeros(len(lengths) + 1, np.int64)
        lengths.cumsum(out=offsets[1:])
        made = [cupy.empty(x.shape, "f") for _ in range(arrays)]
        for _ in range(products):
            handle, at, one = cupy.cuda.get_cublas_handle(), x.data.ptr, _ONE.ctypes.data
            cupy.cuda.cublas.gemmEx(handle, 0, 0, 1, 1, 1, one, at, 0, 1, at, 0, 1, one, at, 0, 1, _COMPUTE_32F, -1)
        kernel((1,), (32,), (x, x, cupy.asarray(offsets), *made, len(x), len(lengths), 1, 1))

    return call


def _ctc_floor(lengths: np.ndarray, x: Any, targets: cuseq.Ragged, gradients: bool) -> Callable[[], None]:
    """Likewise, with the targets in the upload. Gradients start as zeros, and take a second launch."""
    kernel = cupy.RawKernel("", "nothing")

    def call() -> None:
        offsets = np.zeros(len(lengths) + 1, np.int64)
        lengths.cumsum(out=offsets[1:])
        table = cupy.asarray(np.concatenate((offsets, targets.offsets, targets.values)))
        made = cupy.empty(x.shape, "f"), cupy.empty(len(lengths), "f")
        by_row = (cupy.zeros if gradients else cupy.empty)(x.shape, "f")
        for _ in range(1 + gradients):
            kernel((1,), (32,), (x, table, by_row, *made, len(x), len(lengths), 1, 1))

    return call


def _weights(gates: int) -> list[Any]:
    width = gates * _WIDTH
    return [[[cupy.empty(shape, "f") for shape in ((width, _WIDTH), (width, _WIDTH), width, width)]]]


def on_arrays(lengths: np.ndarray) -> dict[str, Calls]:
    x, transitions = cupy.empty((lengths.sum(), _WIDTH), "f"), cupy.empty((_WIDTH, _WIDTH), "f")
    gru, lstm = cuseq.GRU(_weights(gates=3)), cuseq.LSTM(_weights(gates=4))
    targets = cuseq.Ragged.from_lengths(np.ones(sum(lengths // 4), np.int64), lengths // 4)
    return {
        "GRU": (lambda: gru(x, lengths=lengths), _floor(lengths, x, 3, 1)),
        "LSTM": (lambda: lstm(x, lengths=lengths), _floor(lengths, x, 4, 1)),
        "viterbi": (lambda: cuseq.viterbi(x, transitions, lengths=lengths), _floor(lengths, x, 3, 0)),
        "ctc_gradients": (
            lambda: cuseq.ctc_gradients(x, targets, lengths=lengths),
            _ctc_floor(lengths, x, targets, gradients=True),
        ),
        "ctc_align": (lambda: cuseq.ctc_align(x, targets, lengths=lengths), _ctc_floor(lengths, x, targets, False)),
        "sum": (lambda: cuseq.Ragged.from_lengths(x, lengths).sum(axis=1), _floor(lengths, x, 1, 0)),
    }


def on_tensors() -> dict[str, Calls]:
    """The tensors are so small that PyTorch's own arithmetic, which does run, takes next to nothing."""
    torch.set_num_threads(1)
    modules = {f"cuseq.torch.{cell}": getattr(cuseq.torch, cell)(_WIDTH, _WIDTH) for cell in ("GRU", "LSTM")}
    linear = torch.nn.Linear(_WIDTH, _WIDTH)
    x, upstream = torch.zeros(4, 1, _WIDTH, requires_grad=True), torch.zeros(4, 1, _WIDTH)
    posing.pose_tensors(pytest.MonkeyPatch(), 0)

    def steps(module: torch.nn.Module) -> Calls:
        return (
            lambda: torch.autograd.grad(module(x)[0], (x, *module.parameters()), upstream),
            lambda: torch.autograd.grad(linear(x), (x, *linear.parameters()), upstream),
        )

    return {name: steps(module) for name, module in modules.items()}


def _seconds(calls: Calls, turns: int, launches: ctypes.c_long) -> list[float]:
    """Each call's median, taking turns."""
    times = np.empty((turns, len(calls), _CALLS_A_TURN))
    for turn, which, repeat in np.ndindex(times.shape):
        before, start = launches.value, time.perf_counter()
        calls[which]()
        times[turn, which, repeat] = time.perf_counter() - start
        if not which and launches.value == before:
            raise RuntimeError("cuseq launched nothing")
    return np.median(times, axis=(0, 2)).tolist()


def main(turns: int) -> None:
    launches = _plug_in()
    batches = {"one sequence": np.array([20]), "sentences": workloads.lengths("sentences")}
    cases = {(call, name): pair for name, lengths in batches.items() for call, pair in on_arrays(lengths).items()}
    cases |= {(call, "one sequence"): pair for call, pair in on_tensors().items()}
    print(json.dumps([[*case, *_seconds(calls, turns, launches)] for case, calls in cases.items()]))


if __name__ == "__main__":
    main(int(sys.argv[1]))
