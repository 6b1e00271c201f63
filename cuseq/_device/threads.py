"""How many threads the CPU kernels may use."""

import ctypes
import functools
import os
import threading
from pathlib import Path

from cuseq._device.quota import cores_in_quota

MOST_THREADS = 256
_STATUS = Path("/proc/self/stat")
_SOFT_PAUSE = 1  # of omp_pause_resource_t
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


class _Borrowed(threading.local):
    count: int | None = None


# PyTorch's thread count, which applies in a thread while it runs an operation of `cuseq.torch`.
borrowed = _Borrowed()
_chosen: int | None = None


def allowed() -> int:
    return borrowed.count or _chosen or _default()


def choose(count: int) -> None:
    global _chosen
    _chosen = count


@functools.cache
def openmp_of(library: str) -> int:
    """The address of the `GOMP_parallel` that a loaded library uses, or 0 if its threads are not to be borrowed."""
    if not _STATUS.exists() or _is_forked():
        return 0
    openmp = ctypes.CDLL(library)
    if not hasattr(openmp, "omp_pause_resource_all"):
        return 0
    # OpenMP would wait for ever, in a child of `fork`, for the threads that we had started in its parent.
    os.register_at_fork(before=functools.partial(openmp.omp_pause_resource_all, _SOFT_PAUSE))
    return ctypes.cast(openmp.GOMP_parallel, ctypes.c_void_p).value or 0


def _is_forked() -> bool:
    """Whether this process is a child of `fork`, even if it was forked before cuseq was imported."""
    flags = _STATUS.read_bytes().rpartition(b")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)


@functools.cache
def _default() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # it may list one for each nesting level
    return min((asked.isdecimal() and int(asked)) or _usable_cores(), MOST_THREADS)


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, cores_in_quota() or cores)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_default.cache_clear)  # a worker is often given fewer cores than its parent
    os.register_at_fork(after_in_child=openmp_of.cache_clear)
