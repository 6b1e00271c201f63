"""The CPU quota that Linux's control groups give a process, as a container's limit does."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def cores_in_quota(process: Path = Path("/proc/self")) -> int | None:
    """The tightest quota of the process's group and of those above it, in cores, rounded up. None if there is none."""
    try:
        return min(filter(None, map(_cores, _folders(process))), default=None)
    except (OSError, ValueError):
        return None


def _folders(process: Path) -> Iterator[Path]:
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


def _cores(folder: Path) -> int | None:
    files = [folder / name for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    match [word for file in files if file.exists() for word in file.read_bytes().split()]:
        case [quota, period] if quota.isdigit():  # no quota is "max" or -1
            return math.ceil(int(quota) / int(period))
    return None


def _lines(file: Path) -> list[str]:
    return list(map(os.fsdecode, file.read_bytes().splitlines()))
