"""The emulated machine during one test: two GPUs, their memory, and a record of what was asked of them."""

import bisect
import ctypes
import functools
import math
import threading
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.emulator import launching, ptx
from tests.emulator.launching import KernelFault
from tests.emulator.streams import Streams

FORWARD, REVERSE, SHUFFLED = 0, 1, 2
DEVICES = 2
_DEFAULT_SHARED_BYTES = 48 << 10
_POISON = 0xFF  # NaN or -1, so that unwritten results show


class Card(NamedTuple):
    architecture: int
    processors: int
    shared_bytes: int


# Few SMs, to keep grids small.
HOPPER = Card(90, 16, 227 << 10)
AMPERE = Card(86, 6, 99 << 10)
TURING = Card(75, 4, 64 << 10)


@dataclass
class Record:
    launches: list = field(default_factory=list)  # the names of kernels, "gemm", and "thrust" for a sort
    blocks: list = field(default_factory=list)  # in the grid of each kernel of ours
    uploads: int = 0
    pageable_uploads: int = 0
    waits: int = 0
    downloaded_bytes: int = 0
    allocated_bytes: int = 0


@dataclass
class Function:
    name: str
    source: str
    options: tuple
    expressions: tuple
    device: int
    most_dynamic_bytes: int = 0  # if the caller has opted in to more than the default

    @functools.cached_property
    def is_ours(self):
        return "using Index = long long" in self.source


class Regions:
    """Pieces of memory by their first address, each with its size and device."""

    def __init__(self):
        self.pieces = {}

    def holding(self, addresses):
        """(first, size, device) of each piece that an address points into, or just past."""
        pieces = self.pieces.copy()
        firsts = sorted(pieces)
        below = ((firsts[at - 1], address) for address in addresses if (at := bisect.bisect(firsts, address)))
        return [(first, *pieces[first]) for first, address in below if address <= first + pieces[first][0]]


class _Current(threading.local):
    device = 0


class _Lease:
    """Keeps a block of CuPy's pool, and lists the part of it that an array asked for."""

    def __init__(self, block, size):
        self._block, self._pieces = block, arrays.pieces
        self._pieces[block.ptr] = size, block.device_id

    def __del__(self):
        del self._pieces[self._block.ptr]


# These outlive a test, as CuPy's pools and arrays do.
current, streams = _Current(), Streams()
segments, pinned, arrays = Regions(), Regions(), Regions()


class Emulator:
    """Set `card` before the first call. Each kernel of ours runs in all `orders`, whose results must be identical."""

    def __init__(self, card=HOPPER, orders=(FORWARD, REVERSE, SHUFFLED)):
        self.card = card
        self.orders = orders
        self.dry = False  # run nothing, and download zeros; only keep the record
        self.edit = None  # changes the source of each kernel of ours
        self.patience = 2**63  # the most instructions in a launch
        self.checks_bounds = True
        self.sources = {}  # of every kernel of ours that was launched, by (function, source): its most threads
        self.compiled = set()  # every source of ours that was loaded
        self.record = Record()
        self.faults = []  # as on a GPU, one stops all later work, and every synchronisation reports it

    def start_record(self):
        self.record = Record()
        return self.record

    def finish(self):
        streams.finish_all()
        self.check()

    def check(self):
        if self.faults:
            raise self.faults[0]

    def allocate(self, size):
        import cupy

        block = cupy.get_default_memory_pool().malloc(size)
        if not size:
            return block
        self.record.allocated_bytes += size
        self.enqueue(cupy.cuda.get_current_stream().ptr, functools.partial(ctypes.memset, block.ptr, _POISON, size))
        memory = cupy.cuda.UnownedMemory(block.ptr, size, _Lease(block, size), block.device_id)
        return cupy.cuda.MemoryPointer(memory, 0)

    def enqueue(self, handle, action):
        def run():
            try:
                if not self.faults:
                    action()
            except KernelFault as fault:
                self.faults.append(fault)

        stream = streams.find(handle, current.device)
        if not self.dry and not stream.capturing:
            streams.add(stream, run)

    def allowed_ranges(self, name, addresses):
        """The arrays that the addresses point into, which must be on the current GPU; or None if it cannot tell."""
        import cupy

        found = arrays.holding(addresses) if cupy.cuda.get_allocator() == self.allocate else segments.holding(addresses)
        if any(device != current.device for _, _, device in found):
            raise KernelFault(f"{name} on another GPU's array, while cuda:{current.device} is current")
        return [(first, size) for first, size, _ in found] if self.checks_bounds else None

    def launch(self, function, grid, block, dynamic_bytes, handle, addresses, cooperative):
        name, source = function.name, function.source
        if {function.device, streams.find(handle, current.device).device} != {current.device}:
            raise KernelFault(f"{name} or its stream belongs to another GPU than the current one")
        if cooperative and math.prod(grid) > self.card.processors:
            raise KernelFault(f"{name}: a cooperative grid larger than the GPU")
        self.record.launches.append(name)
        if function.is_ours:
            self.record.blocks.append(math.prod(grid))
            self.compiled.add(source)
            self.sources[name, source] = max(math.prod(block), self.sources.get((name, source), 0))
            source = self.edit(source) if self.edit else source
        if self.dry:
            return
        program = launching.program_of(source, function.options, function.expressions, name)
        self._check_shape(function, program, grid, block, dynamic_bytes)
        arguments = launching.read_arguments(program, addresses)
        ranges = self.allowed_ranges(name, [word for word in arguments.tolist() if 0xFFFF < word < 2**48])
        # CuPy's kernels also follow pointers that lie in memory.
        checks = (ranges, self.orders) if function.is_ours else (None, [FORWARD])

        def run():
            try:
                launching.run(program, arguments, grid, block, dynamic_bytes, cooperative, *checks, self.patience)
            except KernelFault as fault:
                raise KernelFault(f"{name}: {fault}") from None

        self.enqueue(handle, run)

    def _check_shape(self, function, program, grid, block, dynamic_bytes):
        opted_in = function.most_dynamic_bytes >= max(dynamic_bytes, 1)
        most_shared_bytes = self.card.shared_bytes if opted_in else _DEFAULT_SHARED_BYTES
        problems = {
            "more threads than it was compiled for": math.prod(block) > program.most_threads,
            "more shared memory than is allowed": program.sizes[ptx.SHARED] + dynamic_bytes > most_shared_bytes,
            "a grid that is not whole clusters": grid[0] % program.cluster,
            "a cluster larger than the GPU": program.cluster > self.card.processors,
        }
        for problem in filter(problems.get, problems):
            raise KernelFault(f"{function.name}: {problem}")
