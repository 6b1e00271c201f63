"""Viterbi decoding in float32, beside PyTorch's tensor operations, pytorch-crf, torbi and hmmlearn."""

import importlib.util
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

import cuseq
from benchmarks.harness import Bench, Contender, Goal, on_host
from benchmarks.padding import Layout

GOALS = [
    Goal("Viterbi, 9 to 128 tags", "Viterbi", ("tensor operations",), 100, where={"tags": (9, 57, 128)}, worst=1),
    Goal("Viterbi, 9 to 1,440 tags", "Viterbi", ("torbi",), 4, worst=1),
    Goal("Viterbi, 9 to 128 tags", "Viterbi", ("hmmlearn",), 20, device="cpu", worst=1),
    Goal("Viterbi, one series", "Viterbi, one series", ("hmmlearn",), 1, device="cpu"),
]
_MOST_TAGS_FOR_TENSORS = {"cuda": 512, "cpu": 57}  # a step holds sequences × tags × tags scores
_REFERENCE_SCORES = 1 << 26


def run(bench: Bench) -> None:
    sizes = (9,) if bench.quick else (9, 57, 128, 512, 1440) if bench.on_gpu else (9, 57, 128)
    for tags, (workload, lengths) in itertools.product(sizes, bench.workloads().items()):
        compare(bench, "Viterbi", workload, lengths, tags)
    if not bench.on_gpu:
        compare(bench, "Viterbi, one series", *one_series(bench))


def one_series(bench: Bench) -> tuple[str, np.ndarray, int]:
    """A long series of a small HMM: its name, lengths and states."""
    rows = 50 if bench.quick else 50_000
    return f"{rows:,} rows", np.array([rows]), 4


def random_hmm(bench: Bench, lengths: np.ndarray, tags: int) -> tuple[np.ndarray, np.ndarray]:
    """Emissions, and transitions that are log-probabilities."""
    emissions, transitions = bench.random(lengths.sum(), tags), bench.random(tags, tags)
    return emissions, transitions - np.logaddexp.reduce(transitions, axis=1, keepdims=True)


def by_sequence(emissions: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """As hmmlearn's compiled loops take them: one at a time, in float64."""
    return np.split(emissions.astype(float), lengths.cumsum()[:-1])


def path_scores(emissions: np.ndarray, transitions: np.ndarray, lengths: np.ndarray) -> Callable[[Any], np.ndarray]:
    """Near-ties may go either way, so a path is judged by its score."""
    starts = lengths.cumsum() - lengths

    def scores(path: Any) -> np.ndarray:
        path = on_host(path)
        moves = np.append(0.0, transitions[path[:-1], path[1:]])
        moves[starts] = 0
        return np.add.reduceat(moves + emissions[np.arange(len(path)), path], starts)

    return scores


def hmmlearn_viterbi(emissions: np.ndarray, transitions: np.ndarray, lengths: np.ndarray) -> Contender:
    from hmmlearn import _hmmc

    parts, start, moves = by_sequence(emissions, lengths), np.ones(len(transitions)), np.exp(transitions.astype(float))
    scores = path_scores(emissions, transitions, lengths)
    return Contender(
        lambda: [_hmmc.viterbi(start, moves, part)[1] for part in parts], lambda paths: scores(np.concatenate(paths))
    )


def make_crf(bench: Bench, start: np.ndarray, end: np.ndarray, transitions: np.ndarray) -> Any:
    """pytorch-crf's module with these weights."""
    import torchcrf

    return with_weights(bench, torchcrf.CRF(len(transitions)), start, end, transitions)


def with_weights(bench: Bench, crf: Any, start: np.ndarray, end: np.ndarray, transitions: np.ndarray) -> Any:
    weights = {"start_transitions": start, "end_transitions": end, "transitions": transitions}
    crf.load_state_dict({name: torch.tensor(weight) for name, weight in weights.items()})
    return crf.to(bench.device)


@torch.no_grad()
def compare(bench: Bench, job: str, workload: str, lengths: np.ndarray, tags: int) -> None:
    emissions, transitions = random_hmm(bench, lengths, tags)
    flat, our_transitions = bench.put(emissions), bench.put(transitions)
    layout, their_transitions = Layout(lengths, bench.device), bench.tensor(transitions)
    padded, scores = layout.pad(bench.tensor(emissions)), path_scores(emissions, transitions, lengths)

    def pytorch_crf() -> Contender:
        crf = make_crf(bench, np.zeros(tags), np.zeros(tags), transitions)
        return Contender(lambda: crf.decode(padded, layout.mask), lambda paths: scores(np.concatenate(paths)))

    def torbi() -> Contender:
        decode, moves_into = _torbi_decode(), their_transitions.T.contiguous()
        batch, frames = padded.transpose(0, 1).contiguous(), bench.tensor(lengths.astype(np.int32))
        initial = padded.new_zeros(tags)
        return Contender(lambda: decode(batch, frames, moves_into, initial), lambda paths: scores(paths[layout.mask.T]))

    baselines: dict[str, Any] = {"torbi": torbi}
    if tags <= _MOST_TAGS_FOR_TENSORS[bench.device] and len(lengths) > 1:
        baselines["tensor operations"] = Contender(
            lambda: _tensor_operations(padded, their_transitions, layout.mask),
            lambda paths: scores(layout.unpad(paths)),
        )
        baselines["pytorch-crf"] = pytorch_crf
    if not bench.on_gpu:
        baselines["hmmlearn"] = lambda: hmmlearn_viterbi(emissions, transitions, lengths)
    bench.compare(
        job,
        {"workload": workload, "tags": tags},
        ours=Contender(lambda: cuseq.viterbi(flat, our_transitions, lengths=lengths), lambda result: scores(result[1])),
        baselines=baselines,
        expected=_best_scores(padded, their_transitions, layout.mask),
        tolerance=1e-5,
    )


def _tensor_operations(padded: torch.Tensor, transitions: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The whole batch a step at a time, with the backtrace on the device too."""
    best, back, live = padded[0], [], mask[:, :, None]
    for step in range(1, len(padded)):
        top, came_from = (best[:, :, None] + transitions).max(1)
        best = torch.where(live[step], top + padded[step], best)
        back.append(came_from)
    path = [best.argmax(1, keepdim=True)]
    for step in range(len(back), 0, -1):
        path.append(torch.where(live[step], back[step - 1].gather(1, path[-1]), path[-1]))
    return torch.stack(path[::-1])[:, :, 0]


def _best_scores(padded: torch.Tensor, transitions: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The reference, in float64 and in bounded memory."""
    best, wide = padded[0].double(), transitions.double()
    for step in range(1, len(padded)):
        for live in mask[step].nonzero()[:, 0].split(max(_REFERENCE_SCORES // wide.numel(), 1)):
            best[live] = (best[live][:, :, None] + wide).amax(1) + padded[step, live]
    return best.amax(1)


def _torbi_decode() -> Any:
    """Its compiled operation, loaded directly, so that `pip install --no-deps torbi` is enough."""
    package = importlib.util.find_spec("torbi")
    if not package:
        raise ModuleNotFoundError("it is not installed")
    release = "".join(torch.__version__.split(".")[:2])
    build = f"pt{release}" + (f"cu{torch.version.cuda}".replace(".", "") if torch.version.cuda else "cpu")
    library = next(Path(package.origin).parent.glob(f"_C.{build}.*"), None)
    if not library:
        raise ModuleNotFoundError(f"it has no build for PyTorch {torch.__version__}")
    torch.ops.load_library(library)
    return torch.ops.torbi.viterbi_decode
