"""A reinforcement-learning rollout in one call with `resets=`, beside a loop over its steps on PyTorch's module.

That loop is how CleanRL and sb3-contrib clear an environment's state when its episode ends.
"""

from collections.abc import Sequence

import numpy as np
import torch

from benchmarks.harness import Bench, Goal
from benchmarks.modules import Tensors, compare_both_passes, flat_results, inference_job, training_job
from benchmarks.recurrent import make_module

_JOB, _LOOP = "Rollout", "a loop over steps"
_STEPS, _HIDDEN, _MEAN_EPISODE_STEPS = 128, 128, 50
_JUDGED = {"cell": ("LSTM",), "environments": (6,)}  # both libraries' policies are LSTMs
GOALS = [
    Goal(f"LSTM rollout of 6 environments, {title}", job, (_LOOP,), 8, device="cpu", where=_JUDGED)
    for title, job in (("inference", inference_job(_JOB)), ("forward and backward", training_job(_JOB)))
]


def run(bench: Bench) -> None:
    for environments in (6,) if bench.quick else (6, 1, 16, 64):
        compare(bench, "LSTM", environments)
    compare(bench, "GRU", 6)


def compare(bench: Bench, cell: str, environments: int) -> None:
    steps, hidden, mean_episode_steps = (4, 32, 3) if bench.quick else (_STEPS, _HIDDEN, _MEAN_EPISODE_STEPS)
    starts = np.random.default_rng(0).random((steps, environments)) < 1 / mean_episode_steps
    resets, dones = bench.tensor(starts), bench.tensor(starts.astype(np.float32))
    x = bench.tensor(bench.random(steps, environments, hidden))
    states = [bench.tensor(bench.random(1, environments, hidden)).tanh() for _ in range(2 if cell == "LSTM" else 1)]

    def in_one_call(module: torch.nn.Module, x: torch.Tensor, *states: torch.Tensor) -> Tensors:
        return flat_results(*module(x, _as_hx(states), resets=resets))

    def step_by_step(module: torch.nn.Module, x: torch.Tensor, *states: torch.Tensor) -> Tensors:
        outputs = []
        for frame, kept in zip(x.split(1), (1 - dones)[:, None, :, None], strict=True):
            output, *states = flat_results(*module(frame, _as_hx([kept * state for state in states])))
            outputs.append(output)
        return torch.cat(outputs), *states

    labels = {"cell": cell, "environments": environments, "steps": steps, "H": hidden, "resets": int(starts.sum())}
    module = make_module(bench, cell, hidden, "float32")
    inputs = x, *states
    compare_both_passes(bench, _JOB, labels, module, inputs, ours=in_one_call, theirs=step_by_step, baseline=_LOOP)


def _as_hx(states: Sequence[torch.Tensor]) -> torch.Tensor | Tensors:
    return tuple(states) if len(states) > 1 else states[0]
