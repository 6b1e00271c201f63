"""Forward plus backward: `cuseq.torch`'s modules beside those that they replace, on the same tensors, in float32."""

import copy
import itertools
from typing import Any

import numpy as np
import torch

import cuseq.torch
from benchmarks.harness import Bench, Contender, Goal
from benchmarks.padding import Layout
from benchmarks.recurrent import drop_in_for, library, make_module
from benchmarks.viterbi import make_crf, with_weights

_GRU, _LSTM, _CRF = "GRU forward and backward", "LSTM forward and backward", "CRF loss and gradient"
_ON_CPU = "PyTorch packed", "PyTorch padded"
GOALS = [
    Goal(f"{_GRU}, H = 64 to 256", _GRU, ("cuDNN packed",), 6, worst=1, memory=1),
    Goal(f"{_LSTM}, H = 64 to 256", _LSTM, ("cuDNN packed",), 6, worst=1, memory=1),
    Goal(_CRF, _CRF, ("pytorch-crf",), 100, worst=1),
    Goal(f"{_GRU}, H = 64 to 256", _GRU, _ON_CPU, 3, device="cpu", worst=1),
    Goal(f"{_LSTM}, H = 64 to 256", _LSTM, _ON_CPU, 2, device="cpu", worst=1),
    Goal(_CRF, _CRF, ("pytorch-crf",), 1, device="cpu", worst=1),
]
_TAGS = 57
_TOLERANCE = 1e-4  # a weight's gradient sums tens of thousands of float32 terms
_PYTORCH_CRF_TOLERANCE = 1e-2  # its float32 log-sums reach the thousands, where they keep three decimals

Tensors = tuple[torch.Tensor, ...]


def run(bench: Bench) -> None:
    sizes = (64,) if bench.quick else (64, 128, 256)
    for cell, hidden, (workload, lengths) in itertools.product(("GRU", "LSTM"), sizes, bench.workloads().items()):
        compare_recurrent(bench, cell, workload, lengths, hidden)
    for workload, lengths in bench.workloads().items():
        compare_crf(bench, workload, lengths)


def compare_recurrent(bench: Bench, cell: str, workload: str, lengths: np.ndarray, hidden: int) -> None:
    theirs, layout = make_module(bench, cell, hidden, "float32"), Layout(lengths, bench.device)
    flat, upstream = (bench.tensor(bench.random(lengths.sum(), hidden)) for _ in range(2))

    def on_packed(module: torch.nn.Module) -> Contender:
        packed, packed_upstream = layout.pack(flat), layout.pack(upstream).data
        leaves = packed.data.requires_grad_(), *module.parameters()

        def step() -> Tensors:
            states = module(packed)[0].data
            return states, *torch.autograd.grad(states, leaves, packed_upstream)

        def answer(results: Tensors) -> Tensors:
            return *(layout.unpack(packed._replace(data=rows)) for rows in results[:2]), *results[2:]

        return Contender(step, answer)

    def on_padded(module: torch.nn.Module, dtype: torch.dtype = torch.float32) -> Contender:
        padded, padded_upstream = layout.pad(flat.to(dtype)), layout.pad(upstream.to(dtype))
        leaves = padded.requires_grad_(), *module.parameters()

        def step() -> Tensors:
            states = module(padded)[0]
            return states, *torch.autograd.grad(states, leaves, padded_upstream)

        return Contender(step, lambda results: (*map(layout.unpad, results[:2]), *results[2:]))

    exact = on_padded(copy.deepcopy(theirs).double(), torch.float64)
    bench.compare(
        f"{cell} forward and backward",
        {"workload": workload, "H": hidden},
        ours=lambda: on_packed(drop_in_for(theirs)),
        baselines={f"{library(bench)} packed": on_packed(theirs), f"{library(bench)} padded": on_padded(theirs)},
        expected=exact.answer(exact.call()),
        tolerance=_TOLERANCE,
    )


def compare_crf(bench: Bench, workload: str, lengths: np.ndarray) -> None:
    weights = bench.random(_TAGS), bench.random(_TAGS), bench.random(_TAGS, _TAGS)
    ours = with_weights(bench, cuseq.torch.CRF(_TAGS), *weights)
    layout = Layout(lengths, bench.device)
    emissions = layout.pad(bench.tensor(bench.random(lengths.sum(), _TAGS))).requires_grad_()
    tags = layout.pad(bench.tensor(bench.random(lengths.sum(), _TAGS).argmax(1)))

    def leaves_of(module: Any) -> Tensors:
        return emissions, module.start_transitions, module.end_transitions, module.transitions

    def contender(module: torch.nn.Module, tolerance: float) -> Contender:
        leaves = leaves_of(module)

        def step() -> Tensors:
            loss = -module(emissions, tags, layout.mask)
            return loss, *torch.autograd.grad(loss, leaves)

        return Contender(step, tolerance=tolerance)

    exact = _exact_loss(*(leaf.double() for leaf in leaves_of(ours)), tags, layout.mask)
    bench.compare(
        _CRF,
        {"workload": workload, "tags": _TAGS},
        ours=contender(ours, _TOLERANCE),
        baselines={"pytorch-crf": lambda: contender(make_crf(bench, *weights), _PYTORCH_CRF_TOLERANCE)},
        expected=(exact, *torch.autograd.grad(exact, leaves_of(ours))),
    )


def _exact_loss(emissions: Any, start: Any, end: Any, transitions: Any, tags: Any, mask: Any) -> torch.Tensor:
    """The reference: the forward algorithm as one matrix product a step."""
    first, *later = emissions.unbind()
    sums, factors = start + first, transitions.exp()
    for step, live in zip(later, mask[1:, :, None], strict=True):
        top = sums.detach().amax(1, keepdim=True)
        sums = torch.where(live, ((sums - top).exp() @ factors).log() + top + step, sums)
    ends = start[tags[0]] + end[tags.gather(0, mask.sum(0, keepdim=True) - 1)]
    emitted, moved = emissions.gather(2, tags[..., None])[mask], transitions[tags[:-1], tags[1:]][mask[1:]]
    return (sums + end).logsumexp(1).sum() - ends.sum() - emitted.sum() - moved.sum()
