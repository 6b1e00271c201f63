"""One job done by two PyTorch modules on the same tensors: for inference, and forward and backward."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch

from benchmarks.harness import LONG_TURNS, Bench, Contender
from benchmarks.recurrent import TOLERANCES, drop_in_for, with_tf32

Tensors = tuple[torch.Tensor, ...]
Forward = Callable[..., Tensors]  # takes the module and the inputs; gives every step's output, then the last states
_GRADIENT_TOLERANCE = 1e-4  # a weight's gradient sums thousands of float32 terms


def inference_job(job: str) -> str:
    return f"{job}, inference"


def training_job(job: str) -> str:
    return f"{job}, forward and backward"


def flat_results(output: torch.Tensor, state: torch.Tensor | Tensors) -> Tensors:
    """A GRU's or an LSTM's results as one tuple."""
    return (output, *state) if isinstance(state, tuple) else (output, state)


def compare_both_passes(
    bench: Bench,
    job: str,
    labels: Mapping[str, Any],
    module: torch.nn.RNNBase,
    inputs: Tensors,
    *,
    ours: Forward,
    theirs: Forward,
    baseline: str,
) -> None:
    """Time `ours` on a converted copy of `module` beside `theirs` on the original. `theirs` in float64 is right."""
    exact = copy.deepcopy(module).double(), tuple(tensor.double() for tensor in inputs)
    output_size = module.hidden_size * (1 + module.bidirectional)
    upstream = bench.tensor(bench.random(*inputs[0].shape[:-1], output_size))

    def inference(forward: Forward, module: torch.nn.Module, inputs: Tensors) -> Contender:
        return Contender(lambda: forward(module, *inputs), within=torch.no_grad)

    def training(forward: Forward, module: torch.nn.Module, inputs: Tensors) -> Contender:
        x, *states = inputs
        x, gradient = x.detach().requires_grad_(), upstream.to(x.dtype)
        leaves = x, *module.parameters()

        def step() -> Tensors:
            output = forward(module, x, *states)[0]
            return output, *torch.autograd.grad(output, leaves, gradient)

        return Contender(step)

    def compare(job: str, contender: Callable[..., Contender], tolerance: float) -> None:
        reference, original = contender(theirs, *exact), contender(theirs, module, inputs)
        with reference.within():
            expected = reference.call()
        baselines = {baseline: original}
        if bench.on_gpu:
            rough = with_tf32(original.call)
            baselines[f"{baseline}, TF32"] = Contender(rough, tolerance=TOLERANCES["tf32"], within=original.within)
        bench.compare(
            job,
            labels,
            ours=lambda: contender(ours, drop_in_for(module), inputs),
            baselines=baselines,
            expected=expected,
            tolerance=tolerance,
            turns=LONG_TURNS,
        )

    compare(inference_job(job), inference, TOLERANCES["float32"])
    compare(training_job(job), training, _GRADIENT_TOLERANCE)
