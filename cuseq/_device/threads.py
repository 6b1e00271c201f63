"""How many threads the CPU kernels may use."""

import ctypes
import functools
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path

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


def cores_in_quota(process: Path = Path("/proc/self")) -> int | None:
    """The tightest CPU quota of the process's control group and those above it, in cores, rounded up, or None."""
    try:
        return min(filter(None, map(_cores_of_group, _group_folders(process))), default=None)
    except (OSError, ValueError):
        return None


def _group_folders(process: Path) -> Iterator[Path]:
    """The folders of those groups, as far up as they are mounted."""
    groups: dict[str, Path] = {}
    for line in _lines(process / "cgroup"):
        _, controllers, path = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), Path(path))
    # Version 1 has a hierarchy for each controller. Version 2 has one for all, and names none.
    is_version_1 = "cpu" in groups
    group = groups.get("cpu" if is_version_1 else "")
    for line in _lines(process / "mountinfo"):
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        has_quotas = kind == "cgroup" and "cpu" in options.split(",") if is_version_1 else kind == "cgroup2"
        if has_quotas and group and group.is_relative_to(root) and ".." not in group.parts:
            below_root = group.relative_to(root)
            yield from (mount_point / each for each in (below_root, *below_root.parents))


def _cores_of_group(folder: Path) -> int | None:
    files = [folder / name for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    match [word for file in files if file.exists() for word in file.read_bytes().split()]:
        case [quota, period] if quota.isdigit():  # no quota is "max" or -1
            return math.ceil(int(quota) / int(period))
    return None


def _lines(file: Path) -> list[str]:
    return list(map(os.fsdecode, file.read_bytes().splitlines()))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_default.cache_clear)  # a worker is often given fewer cores than its parent
    os.register_at_fork(after_in_child=openmp_of.cache_clear)
