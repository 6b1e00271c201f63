"""The most memory that a call holds at once, beyond what was held before it. Its result counts.

On the CPU this counts the process's pages, so it sees every allocator alike: PyTorch's, oneDNN's, NumPy's and ours.
"""

import ctypes
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

RESOLUTION = 100_000  # bytes; the pages that one call touches vary by about this much from run to run


def weighed(call: Callable[[], Any], xp: Any) -> tuple[Any, int | None]:
    """The result, and the bytes: in CuPy's and PyTorch's pools on a GPU, in Linux's resident pages on the CPU."""
    return _on_cpu(call) if xp is np else _on_gpu(call, xp)


def release(xp: Any) -> None:
    """Give the pools' spare blocks back, so that one library's pool does not starve the other."""
    if xp is not np:
        xp.get_default_memory_pool().free_all_blocks()
        if torch_cuda := _torch_cuda():
            torch_cuda.empty_cache()


def _on_cpu(call: Callable[[], Any]) -> tuple[Any, int | None]:
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or the call would reuse freed pages unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except OSError:
        return call(), None
    before = _resident_high_water()
    return call(), max(_resident_high_water() - before, 0)


def _resident_high_water() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024


def _on_gpu(call: Callable[[], Any], cupy: Any) -> tuple[Any, int]:
    pool, torch_cuda = cupy.get_default_memory_pool(), _torch_cuda()
    used = [pool.used_bytes()]
    allocator = cupy.cuda.get_allocator()  # under memcheck it is not the pool, which would hide overruns

    def allocate(size: int) -> Any:
        pointer = allocator(size)
        used.append(pool.used_bytes())
        return pointer

    if torch_cuda:
        torch_cuda.reset_peak_memory_stats()
    torch_before = torch_cuda.memory_allocated() if torch_cuda else 0
    cupy.cuda.set_allocator(allocate)  # for every thread: autograd has its own
    try:
        output = call()
    finally:
        cupy.cuda.set_allocator(allocator)
    torch_peak = torch_cuda.max_memory_allocated() if torch_cuda else 0
    return output, max(used) - used[0] + torch_peak - torch_before


def _torch_cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None
