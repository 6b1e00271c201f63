"""Checking, timing and weighing whole calls side by side.

A suite is a module of this package with `run(bench)` and, if it has any, `GOALS`. It may set `CPU_ONLY` or `GPU_ONLY`.

    GOALS = [Goal("Sum", job="sum", baselines=("NumPy",), ratio=2, device="cpu", where={"width": (64,)})]

    def run(bench):
        for workload, lengths in bench.workloads().items():
            host = bench.random(lengths.sum(), 64)
            values, starts = bench.put(host), np.cumsum(lengths) - lengths
            bench.compare(
                "sum",
                {"workload": workload, "width": 64},
                ours=Contender(lambda: cuseq.Ragged.from_lengths(values, lengths).sum(axis=1)),
                baselines={"NumPy": Contender(lambda: np.add.reduceat(host, starts))},
                tolerance=1e-4,
            )

Our call builds its `LoD` afresh each time, so that the host work and the upload are counted.
"""

import contextlib
import dataclasses
import gc
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

import cuseq
from benchmarks import memory, workloads
from cuseq.selftest._judge import largest_error

OURS = "cuseq"
Result = dict[str, Any]  # one contender in one case, as it is saved
_PAUSE_SECONDS = 0.05  # the last contender's idle threads spin for a while
_ONE_TURN_SECONDS, _ONE_CALL_SECONDS = 0.7, 3  # slower calls get no more than that


class Turns(NamedTuple):
    """How many turns each contender gets, and how long one lasts."""

    count: int
    seconds: float
    warm: bool = False  # whether each begins with an untimed call, which wakes the threads and fills the caches


SHORT_TURNS = Turns(3, 0.05)
LONG_TURNS = Turns(5, 0.15, warm=True)  # for close contests, where a tenth decides the verdict


@dataclasses.dataclass
class Contender:
    """One way to do a job. Only `call` is timed."""

    call: Callable[[], Any]
    # Turns the call's result into the answer to check: arrays, tensors or Raggeds, alone or in a tuple.
    # None for what answers another question, such as a plain copy timed for its bandwidth.
    answer: Callable[[Any], Any] | None = lambda result: result
    tolerance: float | None = None  # in place of the comparison's
    expected: Any = None  # likewise
    weighed: bool = True  # False where its memory is held between calls, unseen
    within: Callable[[], Any] = contextlib.nullcontext  # makes the context of its calls, which is not timed


@dataclasses.dataclass
class Goal:
    """The geometric mean, over a job's cases, of the fastest baseline's time over ours should reach `ratio`."""

    title: str
    job: str
    baselines: tuple[str, ...]
    ratio: float
    device: str = "cuda"
    where: Mapping[str, tuple[Any, ...]] = dataclasses.field(default_factory=dict)  # the labels of the cases to count
    worst: float = 0  # the least ratio that any one case may have
    memory: float = 0  # if given, the most memory that we may need, as a multiple of the baseline's
    limit: float | None = None  # a time in seconds, which stands in for the baselines


class Bench:
    """One run, on "cpu" or "cuda". A quick run has tiny batches: it tries the code, and its times mean nothing."""

    def __init__(self, device: str, quick: bool = False) -> None:
        self.device, self.quick, self.on_gpu = device, quick, device != "cpu"
        self.xp: Any = __import__("cupy") if self.on_gpu else np
        self.cases: list[dict[str, Any]] = []
        self.missing: list[str] = []  # the packages for want of which the present suite has left out cases
        self.after_each_case: Callable[[], None] = lambda: None
        self._generator = np.random.default_rng(0)
        if self.on_gpu:
            import torch

            torch.backends.cudnn.allow_tf32 = False  # on by default, and not float32

    def can_run(self, suite: Any) -> bool:
        return not getattr(suite, "CPU_ONLY" if self.on_gpu else "GPU_ONLY", False)

    @contextlib.contextmanager
    def if_installed(self) -> Iterator[None]:
        """A missing package skips this block only, where it would otherwise skip the rest of the suite."""
        try:
            yield
        except ModuleNotFoundError as missing:
            self.missing.append(str(missing.name))

    def workloads(self) -> dict[str, np.ndarray]:
        """The lengths of each standard batch."""
        if self.quick:
            return {"sentences": workloads.lengths("sentences")[:6] // 4 + 1}
        return {name: workloads.lengths(name) for name in workloads.WORKLOADS}

    def random(self, *shape: int, dtype: Any = "float32") -> np.ndarray:
        """Standard normal numbers, on the host."""
        return self._generator.standard_normal(shape, np.float32).astype(dtype, copy=False)

    def put(self, array: np.ndarray) -> Any:
        """A host array as a NumPy or CuPy array on the run's device."""
        return self.xp.asarray(array)

    def tensor(self, array: np.ndarray) -> Any:
        """A host array as a PyTorch tensor on the run's device."""
        import torch

        return torch.tensor(array, device=self.device)

    def wait(self) -> None:
        """Until the device has finished its work, whichever library queued it."""
        if self.on_gpu:
            self.xp.cuda.runtime.deviceSynchronize()

    def compare(
        self,
        job: str,
        labels: Mapping[str, Any],
        *,
        ours: Contender | Callable[[], Contender],
        baselines: Mapping[str, Contender | Callable[[], Contender]],
        expected: Any = None,
        tolerance: float = 0,
        distance: Callable[[Any, Any], float] | None = None,
        turns: Turns = SHORT_TURNS,
        shows_errors: bool = False,
    ) -> None:
        """Check every contender, then time those that are right, and record one case of `job`.

        An answer is right when its `distance` (by default, `largest_error`) from `expected` (by default, our
        own answer) is within the tolerance. Whoever is wrong or raises is reported, and the run goes on; so
        give a function that makes the `Contender` wherever making it may fail or run out of memory.
        Every distance is saved. With `shows_errors`, the report prints it beside the time.
        """
        expected = on_host(expected)

        def check(contender: Contender, output: Any) -> float:
            nonlocal expected
            answer = on_host(contender.answer(output))
            expected = answer if expected is None else expected
            wanted = expected if contender.expected is None else on_host(contender.expected)
            error = (distance or largest_error)(answer, wanted)
            if not error <= (tolerance if contender.tolerance is None else contender.tolerance):
                raise ArithmeticError(f"wrong answer, off by {error:.2g}")
            return error

        results: dict[str, Result] = {}
        ready: dict[str, Contender] = {}
        for name, given in {OURS: ours, **baselines}.items():
            memory.release(self.xp)
            try:
                contender = given if isinstance(given, Contender) else given()
                with contender.within():
                    results[name], ready[name] = self._first_calls(contender, check), contender
            except (ModuleNotFoundError, NotImplementedError) as failure:
                results[name] = {"failure": str(failure) or one_line(failure), "absent": True}
            except Exception as failure:
                results[name] = {"failure": one_line(failure)}
        self._time_in_turns({name: ready[name] for name in ready if "seconds" not in results[name]}, results, turns)
        case = {"job": job, "labels": dict(labels), "results": results}
        self.cases.append(case | {"shows_errors": True} if shows_errors else case)
        self.after_each_case()
        outcomes = (f"{name} {r.get('failure') or duration(r['seconds'])}" for name, r in results.items())
        print(job, *labels.values(), "|", " | ".join(outcomes), file=sys.stderr, flush=True)
        memory.release(self.xp)

    def _first_calls(self, contender: Contender, check: Callable[[Contender, Any], float]) -> Result:
        """The first call is checked, and the second weighed. A very slow baseline on the CPU is called only once."""
        (seconds, output), peak_bytes = memory.weighed(lambda: self._timed(contender.call), self.xp)
        result: Result = {"first_call_s": seconds}
        if contender.answer:
            result["error"] = check(contender, output)
        del output
        if seconds > _ONE_CALL_SECONDS and not self.on_gpu:
            result |= {"seconds": seconds, "samples": 1}
        else:
            peak_bytes = memory.weighed(contender.call, self.xp)[1]
        return result | {"peak_bytes": peak_bytes if contender.weighed else None}

    def _time_in_turns(self, ready: dict[str, Contender], results: dict[str, Result], turns: Turns) -> None:
        """Contenders take turns, so that a busy moment of the machine does not fall on one alone."""
        samples: dict[str, list[float]] = {name: [] for name in ready}
        turns = Turns(1, 0, turns.warm) if self.quick else turns
        gc.collect()
        for _ in range(turns.count):
            for name, taken in list(samples.items()):
                if taken and min(taken) > _ONE_TURN_SECONDS and not turns.warm:
                    continue
                if not self.on_gpu and not self.quick:
                    time.sleep(_PAUSE_SECONDS)
                try:
                    with ready[name].within():
                        if turns.warm:
                            self._timed(ready[name].call)
                        deadline = time.perf_counter() + turns.seconds
                        taken.append(self._timed(ready[name].call)[0])
                        while time.perf_counter() < deadline:
                            taken.append(self._timed(ready[name].call)[0])
                except Exception as failure:
                    results[name]["failure"] = one_line(failure)
                    del samples[name]
        for name, taken in samples.items():
            results[name] |= {"seconds": statistics.median(taken), "samples": len(taken)}

    def _timed(self, call: Callable[[], Any]) -> tuple[float, Any]:
        self.wait()
        start = time.perf_counter()
        output = call()
        self.wait()
        return time.perf_counter() - start, output


def on_host(value: Any) -> Any:
    """Arrays, tensors and the values of Raggeds as NumPy arrays, alone or in tuples."""
    if value is None:
        return None
    if isinstance(value, tuple):
        return tuple(map(on_host, value))
    if isinstance(value, cuseq.Ragged):
        return on_host(value.values)
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        return (tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor).numpy()
    return value.get() if hasattr(value, "get") else np.asarray(value)


def one_line(failure: Exception) -> str:
    first = str(failure).strip().partition("\n")[0]
    return f"{type(failure).__name__}: {first[:120]}"


def duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 9.995e-4 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"
