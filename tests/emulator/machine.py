"""The emulated machine: two GPUs, their streams, and a record of what was asked of them."""

import ctypes
import re
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tests.emulator import build

FORWARD, REVERSE, SHUFFLED = 0, 1, 2
_scheduler_lock = threading.Lock()


class Card(NamedTuple):
    architecture: int
    processors: int
    shared_bytes: int


# Few processors, to keep grids small.
HOPPER = Card(90, 16, 227 << 10)
AMPERE = Card(86, 6, 99 << 10)
TURING = Card(75, 4, 64 << 10)


class KernelFault(AssertionError):
    pass


@dataclass
class Record:
    launches: list = field(default_factory=list)  # the names of our kernels, "gemm", and "cupy.NAME" for CuPy's
    uploads: int = 0
    waits: int = 0
    downloaded_bytes: int = 0
    allocated_bytes: int = 0


class _ThreadState(threading.local):
    def __init__(self):
        self.devices = [0]
        self.streams = {}
        self.math_mode = 0


class Emulator:
    """Set `card` before the first call. Every launch runs in each of `orders`, and all must give the same bits."""

    def __init__(self, card=HOPPER, orders=(FORWARD, REVERSE, SHUFFLED)):
        self.card = card
        self.orders = orders
        self.dry = False  # launch nothing; only fill `sources`
        self.edit = None  # changes each kernel's source before it is built
        self.sources = {}  # of every kernel launched, by (function, source): the most threads it was given
        self.compiled = set()  # every source that CuPy would have compiled
        self.record = Record()
        self.thread = _ThreadState()

    def start_record(self):
        self.record = Record()
        return self.record

    def run(self, source, function, grid, threads, arguments, shared_bytes, most_shared_bytes, cooperative, touched=()):
        """`arguments` are ints, floats, None and NumPy arrays; `touched` are arrays that it gets by address."""
        self.record.launches.append(function)
        self.sources[function, source] = max(threads, self.sources.get((function, source), 0))
        if cooperative and grid > self.card.processors:
            raise KernelFault("a cooperative grid larger than the GPU")
        if self.dry:
            return
        functions = tuple(re.findall(r"__global__\s+void\s+(?:__\w+__\(.*?\)\s+|[A-Z_]+\s+)*(\w+)\(", source))
        edited = self.edit(source) if self.edit else source
        try:
            library = build.kernel_library(edited, functions)
        except build.BuildError:  # some of them may be behind an #if
            library = build.kernel_library(edited, (function,))
        signature = library[f"{function}_signature"]
        signature.restype = ctypes.c_char_p
        values = _packed(function, signature().decode(), arguments)
        addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        cluster = re.search(r"^#define CLUSTER (\d+)$", source, re.MULTILINE)
        together = grid if cooperative else int(cluster[1]) if cluster else 1

        def once(order):
            with _scheduler_lock:
                fault = build.runtime().launch(
                    library[f"{function}_entry"], library.shared_landmark, addresses,
                    grid, threads, together, shared_bytes, most_shared_bytes, order,
                )  # fmt: skip
            if fault:
                raise KernelFault(f"{function}: {fault.decode()}")

        arrays = [a.reshape(-1).view(np.uint8) for a in (*arguments, *touched) if isinstance(a, np.ndarray)]
        _in_every_order(function, once, self.orders, arrays)


def _in_every_order(function, once, orders, arrays):
    if len(orders) == 1:
        return once(orders[0])
    before = [array.copy() for array in arrays]
    once(orders[0])
    # Only what the kernel wrote is put back: another thread may be reading the inputs.
    written = [(a, old, a.copy()) for a, old in zip(arrays, before, strict=True) if not np.array_equal(a, old)]
    for order in orders[1:]:
        for array, old, _ in written:
            array[:] = old
        once(order)
        if not all(np.array_equal(array, result) for array, _, result in written):
            raise KernelFault(f"{function}: the result depends on the order of threads")


def _packed(function, signature, arguments):
    """Each argument as CuPy would pass it, checked against the parameter that takes it."""
    if len(signature) != len(arguments):
        raise KernelFault(f"{function} takes {len(signature)} arguments, not {len(arguments)}")
    values = []
    for number, (letter, argument) in enumerate(zip(signature, arguments, strict=True)):
        if isinstance(argument, np.ndarray):
            kind = {"i4": "I", "u4": "I", "i8": "Q", "u8": "Q", "f4": "F", "f8": "D"}.get(argument.dtype.str[1:], "")
            fits, value = letter in f"?{kind}", ctypes.c_void_p(argument.ctypes.data)
        elif argument is None:
            fits, value = letter in "?IQFD", ctypes.c_void_p()
        elif isinstance(argument, float):
            fits, value = letter == "d", ctypes.c_double(argument)
        else:
            fits, value = letter == "q", ctypes.c_longlong(argument)
        if not fits:
            raise KernelFault(f"argument {number} of {function} does not have its parameter's type")
        values.append(value)
    return values
