"""The specialisations that a target would compile, found by running the host code in the emulator's dry mode."""

import functools
from dataclasses import dataclass, field
from unittest import mock

import cupy

from cuseq._device import Gpu
from tests.assembly import calls
from tests.assembly.compilers import ARCHITECTURES
from tests.emulator import Card

_SMALLER_CARDS = 1, 14, 40  # SMs, by which only the recurrent layers choose their kernels


@dataclass(frozen=True)
class Shape:
    """One text that CuPy compiles."""

    file: str
    macros: tuple
    source: str = field(repr=False)
    threads: dict = field(default_factory=dict, compare=False)  # the largest block of each function that was launched

    def __str__(self):
        return self._description

    @functools.cached_property
    def _description(self):
        return " ".join([f"{self.file}.cu", *(f"{name}={value}" for name, value in self.macros)])


class Survey:
    def __init__(self, emulator):
        self._emulator = emulator
        self._by_limits = {}
        emulator.dry = True

    def _gpu(self, target, processors=None):
        most_processors, kibibytes = ARCHITECTURES[target.architecture]
        self._emulator.card = Card(target.architecture, processors or most_processors, kibibytes << 10)
        with mock.patch.object(cupy.cuda.nvrtc, "getVersion", lambda: target.version):
            return Gpu(cupy, 0)

    def every_shape(self, target):
        limits = self._gpu(target).limits
        if limits not in self._by_limits:
            found = self.shapes(target, calls.ALL)
            for processors in _SMALLER_CARDS:
                found += self.shapes(target, [calls.recurrent_layers], processors)
            self._by_limits[limits] = sorted(set(found), key=str)
        return self._by_limits[limits]

    def shapes(self, target, chosen_calls, processors=None):
        """Those that these calls compile, on the target's largest card unless `processors` says otherwise."""
        gpu, launched = self._gpu(target, processors), self._emulator.sources
        launched.clear()
        for call in chosen_calls:
            call(gpu)
        found = {}
        for kernel, compiled in gpu._compiled.items():
            function, source = kernel.function, kernel.source()
            if isinstance(compiled, cupy.ElementwiseKernel):
                function = compiled.name
                (source,) = (wrapped for name, wrapped in launched if name == function and source in wrapped)
            shape = found.setdefault(source, Shape(kernel.file, kernel.macros, source))
            shape.threads[function] = launched[function, source]
        return list(found.values())
