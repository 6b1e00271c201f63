"""Each operation lists its implementations, best first. The first that supports a problem runs it."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, overload

import numpy as np

from cuseq._device import CPU, Array, Device, Gpu, device_of

_logger = logging.getLogger("cuseq")
_forced: str | None = None


class AnyProblem(Protocol):
    """A named tuple of what the choice of implementation depends on: dtypes and sizes, never lengths or data."""

    def __hash__(self) -> int: ...

    @property
    def device(self) -> Device: ...


Problem = TypeVar("Problem", bound=AnyProblem)


@dataclasses.dataclass(frozen=True)
class Implementation(Generic[Problem]):
    name: str
    refuses: Callable[[Problem], str | None]  # why it does not support the problem, or None if it does
    prepare: Callable[[Problem], Callable[..., Any]]  # does the work that all calls share; its result is cached
    # Given the problem and a call's arguments: why the next implementation is faster for these lengths, or None.
    defers: Callable[..., str | None] | None = None


Listed = Sequence[Implementation[Problem]]


class ArrayProblem(NamedTuple):
    """The problem of an operation whose implementation depends only on its first array."""

    device: Device
    dtype: np.dtype[Any]
    contiguous: bool

    @classmethod
    def of(cls, device: Device, array: Array, *_: Any) -> "ArrayProblem":
        return cls(device, array.dtype, array.flags.c_contiguous)


class Operation(Generic[Problem]):
    """A function with a list of implementations for each device. The last in each list must support every problem.

    `problem` makes the `Problem` from a device and a call's arguments.
    """

    @overload
    def __init__(
        self: "Operation[ArrayProblem]", name: str, *, on_gpu: Listed[ArrayProblem], on_cpu: Listed[ArrayProblem]
    ) -> None: ...

    @overload
    def __init__(
        self, name: str, problem: Callable[..., Problem], *, on_gpu: Listed[Problem], on_cpu: Listed[Problem]
    ) -> None: ...

    def __init__(
        self, name: str, problem: Callable[..., Any] = ArrayProblem.of, *, on_gpu: Listed[Any], on_cpu: Listed[Any]
    ) -> None:
        self.name, self.problem = name, problem
        self._on_gpu, self._on_cpu = on_gpu, on_cpu

    def __call__(self, array: Array, *arguments: Any, **options: Any) -> Any:
        """Enter the device of the first argument, and run."""
        with device_of(array) as device:
            return self.run(device, array, *arguments, **options)

    def run(self, device: Device, *arguments: Any, **options: Any) -> Any:
        """Run on a device that the caller has entered."""
        device.refuse_capture()
        problem = self.problem(device, *arguments)
        deferred = ""
        for choice in _choices(self, problem):
            reason = choice.defers and choice.defers(problem, *arguments)
            if not reason:
                break
            deferred += f"; not {choice.name}: {reason}"
        if _logger.isEnabledFor(logging.DEBUG):
            about = {"operation": self.name, "kernel": choice.name, "device": device.describe()}
            _logger.debug("%s runs on %s%s%s", self.name, choice.name, choice.refusals, deferred, extra=about)
        return choice.run(*arguments, **options)

    def implementations(self, device: Device) -> Listed[Problem]:
        return self._on_gpu if isinstance(device, Gpu) else self._on_cpu


def refuses_nothing(problem: AnyProblem) -> None:
    return None


def on_numpy(function: Callable[..., Any]) -> Implementation[Problem]:
    """The NumPy reference, which supports every problem."""
    return Implementation("numpy", refuses_nothing, lambda problem: function)


def on_any_gpu(name: str, function: Callable[..., Any]) -> Implementation[Problem]:
    """An implementation that supports every problem, and calls `function` with the GPU as its first argument."""
    return Implementation(name, refuses_nothing, lambda problem: functools.partial(function, problem.device))


@contextlib.contextmanager
def forced(name: str) -> Iterator[None]:
    """For tests and benchmarks: in all threads, every operation that lists `name` either runs on it or raises."""
    global _forced
    previous, _forced = _forced, name
    forget_choices()
    try:
        yield
    finally:
        _forced = previous
        forget_choices()


@contextlib.contextmanager
def cpu_kernels(kernels: Any) -> Iterator[None]:
    """For tests and benchmarks: in all threads, run on this build of the CPU kernels, or with None on NumPy alone."""
    previous, CPU.kernels = CPU.kernels, kernels
    forget_choices()
    try:
        yield
    finally:
        CPU.kernels = previous
        forget_choices()


def forget_choices() -> None:
    """For tests that change what a device can do."""
    _choices.cache_clear()


class _Choice(NamedTuple):
    name: str
    run: Callable[..., Any]
    defers: Callable[..., str | None] | None
    refusals: str  # for the log: why the implementations before this one were skipped


@functools.lru_cache(1024)
def _choices(operation: Operation[Problem], problem: Problem) -> list[_Choice]:
    """Every implementation that some lengths could select. All are prepared now, so that new lengths never compile."""
    listed = operation.implementations(problem.device)
    named = [dataclasses.replace(each, defers=None) for each in listed if each.name == _forced]
    choices = []
    refusals = ""
    for each in named or listed:
        if reason := each.refuses(problem):
            refusals += f"; not {each.name}: {reason}"
            continue
        choices.append(_Choice(each.name, each.prepare(problem), each.defers, refusals))
        if not each.defers:
            return choices
    raise NotImplementedError(f"no implementation of {operation.name} supports these arguments{refusals}")
