"""Forward plus backward: `cuseq.torch`'s modules beside those that they replace, on the same tensors, in float32."""

import itertools
from typing import Any

import cuseq.torch
import numpy as np
import torch

from benchmarks.gru import library, make_module
from benchmarks.harness import Bench, Contender, Goal
from benchmarks.padding import Layout
from benchmarks.viterbi import make_crf

_GRU, _CRF = "GRU forward and backward", "CRF loss and gradient"
GOALS = [
    Goal(f"{_GRU}, H = 64 to 256", _GRU, ("cuDNN packed",), 6, worst=1, memory=True),
    Goal(_CRF, _CRF, ("pytorch-crf",), 100, worst=1),
    Goal(_GRU, _GRU, ("PyTorch packed",), 0.5, device="cpu", worst=0.5),
    Goal(_CRF, _CRF, ("pytorch-crf",), 0.5, device="cpu", worst=0.5),
]
_TAGS = 57
# The two sides sum tens of thousands of float32 terms in different orders, and are checked against each other.
_TOLERANCE = 1e-3


def run(bench: Bench) -> None:
    sizes = (64, 128, 256) if bench.on_gpu and not bench.quick else (64,)
    for hidden, (workload, lengths) in itertools.product(sizes, bench.workloads().items()):
        _compare_gru(bench, workload, lengths, hidden)
    for workload, lengths in bench.workloads().items():
        _compare_crf(bench, workload, lengths)


def _compare_gru(bench: Bench, workload: str, lengths: np.ndarray, hidden: int) -> None:
    theirs, layout = make_module(bench, hidden, "float32"), Layout(lengths, bench.device)
    flat, upstream = (bench.tensor(bench.random(lengths.sum(), hidden)) for _ in range(2))
    packed, packed_upstream = layout.pack(flat), layout.pack(upstream).data
    packed.data.requires_grad_()

    def on_packed(module: torch.nn.Module) -> Contender:
        leaves = packed.data, *module.parameters()

        def step() -> tuple[torch.Tensor, ...]:
            # Its own batch sizes, as a new batch would have: nothing derived from them can be reused.
            states = module(packed._replace(batch_sizes=packed.batch_sizes.clone()))[0].data
            return states, *torch.autograd.grad(states, leaves, packed_upstream)

        return Contender(
            step, lambda results: (*(layout.unpack(packed._replace(data=r)) for r in results[:2]), *results[2:])
        )

    def on_padded() -> Contender:
        padded, padded_upstream = layout.pad(flat).requires_grad_(), layout.pad(upstream)
        leaves = padded, *theirs.parameters()

        def step() -> tuple[torch.Tensor, ...]:
            states = theirs(padded)[0]
            return states, *torch.autograd.grad(states, leaves, padded_upstream)

        return Contender(step, lambda results: (*map(layout.unpad, results[:2]), *results[2:]))

    bench.compare(
        _GRU,
        {"workload": workload, "H": hidden},
        ours=lambda: on_packed(_loaded(cuseq.torch.GRU(hidden, hidden), theirs)),
        peers={f"{library(bench)} packed": on_packed(theirs), f"{library(bench)} padded": on_padded},
        tolerance=_TOLERANCE,
    )


def _compare_crf(bench: Bench, workload: str, lengths: np.ndarray) -> None:
    theirs = make_crf(bench, bench.random(_TAGS), bench.random(_TAGS), bench.random(_TAGS, _TAGS))
    layout = Layout(lengths, bench.device)
    emissions = layout.pad(bench.tensor(bench.random(lengths.sum(), _TAGS))).requires_grad_()
    tags = layout.pad(bench.tensor(bench.random(lengths.sum(), _TAGS).argmax(1)))

    def contender(module: torch.nn.Module) -> Contender:
        leaves = emissions, module.start_transitions, module.end_transitions, module.transitions

        def step() -> tuple[torch.Tensor, ...]:
            loss = -module(emissions, tags, layout.mask)
            return loss, *torch.autograd.grad(loss, leaves)

        return Contender(step)

    bench.compare(
        _CRF,
        {"workload": workload, "tags": _TAGS},
        ours=lambda: contender(_loaded(cuseq.torch.CRF(_TAGS), theirs)),
        peers={"pytorch-crf": contender(theirs)},
        tolerance=_TOLERANCE,
    )


def _loaded(ours: Any, theirs: torch.nn.Module) -> Any:
    ours.load_state_dict(theirs.state_dict())
    return ours.to(next(theirs.parameters()).device)
