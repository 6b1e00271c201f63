"""Row moves, padding, reductions and softmax: against Awkward Array on the CPU, and PyTorch and a copy on a GPU.

In the cases labelled "reused", our `LoD` and Awkward's offsets are made before the clock starts; in those labelled
"fresh", each call makes them from the lengths. PyTorch's offsets and indices are always made beforehand.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import cuseq
from benchmarks import workloads
from benchmarks.harness import Bench, Contender, Goal, on_host

MOVES = ("gather", "pad", "unpad")
REDUCTIONS = ("sum", "mean", "max", "argmax")
_JAGGED_JOBS = ("pad", "sum", "mean", "max", "softmax")
GOALS = [
    *(
        Goal(f"Ragged {job}, against Awkward", job, ("Awkward",), 1 / 1.5, device="cpu", worst=1 / 1.5)
        for job in (*MOVES, *REDUCTIONS, "softmax", "sort")
    ),
    *(
        Goal(f"Ragged {job}, bandwidth against a copy", job, ("copy",), 0.8, where={"size": ("large",)}, worst=0.8)
        for job in (*MOVES, "scatter", *REDUCTIONS)
    ),
    *(
        Goal(
            f"Ragged {job}, against PyTorch",
            job,
            ("PyTorch", "PyTorch jagged") if job in _JAGGED_JOBS else ("PyTorch",),
            1 / 1.1,
            where={"lod": ("reused",)},
            worst=1 / 1.1,
        )
        for job in (*MOVES, "scatter", "sum", "mean", "max")
    ),
]
_PADDED_AT_MOST = 20  # times the rows; beyond that nobody pads


def run(bench: Bench) -> None:
    for labels, lengths in _batches(bench):
        _Case(bench, labels, lengths).compare_all()
    if not bench.quick:
        for times in (1, 10, 100):
            lengths = np.tile(workloads.lengths("sentences"), times * (100 if bench.on_gpu else 1))
            _Case(bench, {"times": times, "width": 32, "lod": "fresh"}, lengths).scale()


def _batches(bench: Bench) -> list[tuple[dict[str, Any], np.ndarray]]:
    standard = [(name, width, lengths) for name, lengths in bench.workloads().items() for width in (1, 64)]
    if not bench.quick:
        standard += [
            ("one long", 1, np.array([1_000_000])),
            ("all of one row", 1, np.ones(1_000_000, np.int64)),
            ("both extremes", 1, np.append(np.ones(500_000, np.int64), 500_000)),
            ("queries × 64", 1, np.tile(workloads.lengths("queries"), 64)),
            ("documents × 64", 1, np.tile(workloads.lengths("documents"), 64)),
        ]
    cases = [
        (name, width, "standard", lod, lengths) for name, width, lengths in standard for lod in ("reused", "fresh")
    ]
    if bench.on_gpu and not bench.quick:
        for name, width in [("sentences", 32), ("sentences", 256), ("documents", 64)]:
            lengths = workloads.lengths(name)
            cases.append((name, width, "large", "reused", np.tile(lengths, 2**26 // (width * lengths.sum()) + 1)))
    return [(dict(zip(("workload", "width", "size", "lod"), case[:4], strict=True)), case[4]) for case in cases]


class _Case:
    def __init__(self, bench: Bench, labels: dict[str, Any], lengths: np.ndarray) -> None:
        self.bench, self.labels, self.lengths = bench, labels, lengths
        self.host = bench.random(lengths.sum(), *[labels["width"]] * (labels["width"] > 1))
        self.values, self.lod = bench.put(self.host), cuseq.LoD.from_lengths(lengths)
        self.longest = int(lengths.max())
        self.pads = len(lengths) * self.longest <= _PADDED_AT_MOST * len(self.host)

    def layout(self) -> cuseq.LoD:
        return self.lod if self.labels["lod"] == "reused" else cuseq.LoD.from_lengths(self.lengths)

    def x(self) -> cuseq.Ragged:
        return cuseq.Ragged(self.values, self.layout())

    def ours(self) -> dict[str, Callable[[], Any]]:
        jobs: dict[str, Callable[[], Any]] = {
            name: lambda name=name: getattr(self.x(), name)(axis=1) for name in REDUCTIONS
        }
        jobs |= {"softmax": lambda: cuseq.softmax(self.x(), axis=1), "sort": lambda: np.sort(self.x(), axis=1)}
        if self.bench.on_gpu:
            jobs["gather"] = lambda: cuseq.to_time_major(self.x(), reverse=True)
            jobs["scatter"] = lambda: cuseq.from_time_major(self.values, self.layout(), reverse=True)
        else:
            index = self.lod.plan(reverse=True).row_index
            jobs["gather"] = lambda: cuseq.gather_rows(self.values, index)
        if self.pads:
            padded = self.x().to_padded()
            jobs |= {
                "pad": lambda: self.x().to_padded(),
                "unpad": lambda: cuseq.Ragged.from_padded(padded, self.layout()),
            }
        return jobs

    def compare_all(self) -> None:
        for job, call in self.ours().items():
            makers = _GPU_BASELINES if self.bench.on_gpu else _CPU_BASELINES
            baselines = {
                name: functools.partial(make, self, job) for name, (make, jobs) in makers.items() if job in jobs
            }
            if baselines:
                self.bench.compare(job, self.labels, ours=Contender(call), baselines=baselines, tolerance=1e-3)

    def scale(self) -> None:
        jobs = self.ours()
        for job in ("pad", "sum", "softmax"):
            self.bench.compare("ragged scaling", {"call": job, **self.labels}, ours=Contender(jobs[job]), baselines={})


def _awkward(case: _Case, job: str) -> Contender:
    import awkward as ak

    def flat(result: Any) -> np.ndarray:
        return ak.to_numpy(ak.flatten(result, axis=None)).reshape(case.host.shape)

    reused = ak.unflatten(case.host, case.lengths)

    def x() -> Any:
        return reused if case.labels["lod"] == "reused" else ak.unflatten(case.host, case.lengths)

    def softmax() -> Any:  # ak.softmax takes only the last axis, and overflows
        lists = x()
        weights = np.exp(lists - ak.max(lists, axis=1, keepdims=True, mask_identity=False))
        return weights / ak.sum(weights, axis=1, keepdims=True)

    def unpad() -> Any:
        values = padded[np.arange(case.longest) < case.lengths[:, None]]
        if case.labels["lod"] == "fresh":
            return ak.unflatten(values, case.lengths)
        return ak.Array(ak.contents.ListOffsetArray(reused.layout.offsets, ak.contents.NumpyArray(values)))

    if job == "gather":
        rows, index = ak.Array(case.host), case.lod.plan(reverse=True).row_index
        return Contender(lambda: ak.to_numpy(rows[index]))
    if job == "pad":
        blank = np.zeros(case.host.shape[1:], np.float32)[()]
        return Contender(lambda: ak.to_numpy(ak.fill_none(ak.pad_none(x(), case.longest, clip=True), blank, axis=1)))
    if job == "unpad":
        padded = case.x().to_padded()
        return Contender(unpad, flat)
    if job in ("softmax", "sort"):
        return Contender(softmax if job == "softmax" else lambda: ak.sort(x(), axis=1), flat)
    return Contender(lambda: getattr(ak, job)(x(), axis=1, mask_identity=False), ak.to_numpy)


def _torch(case: _Case, job: str) -> Contender:
    import torch

    tensor = case.bench.tensor
    values, offsets = tensor(case.host), tensor(case.lod.offsets)
    if job in REDUCTIONS:
        return Contender(lambda: torch.segment_reduce(values, job, offsets=offsets, unsafe=True))
    if job in ("gather", "scatter"):
        index = case.lod.plan(reverse=True).row_index
        index = tensor(index if job == "gather" else np.argsort(index))
        return Contender(lambda: values.index_select(0, index))
    places = tensor(np.flatnonzero(np.arange(case.longest) < case.lengths[:, None]))
    shape = (len(case.lengths), case.longest, *values.shape[1:])
    if job == "pad":
        return Contender(lambda: values.new_zeros(shape).flatten(0, 1).index_copy_(0, places, values).view(shape))
    padded = tensor(on_host(case.x().to_padded()))
    return Contender(lambda: padded.flatten(0, 1).index_select(0, places))


def _jagged(case: _Case, job: str) -> Contender:
    import torch

    values, offsets = case.bench.tensor(case.host), case.bench.tensor(case.lod.offsets)
    shortest = int(case.lengths.min())
    x = torch.nested.nested_tensor_from_jagged(values, offsets, min_seqlen=shortest, max_seqlen=case.longest)
    if job == "pad":
        return Contender(lambda: x.to_padded_tensor(0.0))
    if not case.pads:
        raise MemoryError("it pads")
    if job == "softmax":
        return Contender(lambda: x.softmax(1), lambda result: result.values())
    return Contender(lambda: getattr(x, "amax" if job == "max" else job)(1))


def _copy(case: _Case, job: str) -> Contender:
    """A copy that reads and writes as many bytes in all as the job must."""
    written = {"pad": len(case.lengths) * case.longest, **dict.fromkeys(REDUCTIONS, len(case.lengths))}
    rows = (len(case.host) + written.get(job, len(case.host))) // 2
    source = case.bench.xp.zeros((rows, *case.host.shape[1:]), np.float32)
    return Contender(source.copy, answer=None)


_CPU_BASELINES = {"Awkward": (_awkward, (*MOVES, *REDUCTIONS, "softmax", "sort"))}
_GPU_BASELINES = {
    "PyTorch": (_torch, (*MOVES, "scatter", "sum", "mean", "max")),
    "PyTorch jagged": (_jagged, _JAGGED_JOBS),
    "copy": (_copy, (*MOVES, "scatter", *REDUCTIONS, "softmax")),
}
