"""The default number of threads under a CPU quota, on files laid out as Linux lays them out."""

import functools
import os

import pytest

import cuseq
from cuseq._device import threads

OTHER_MOUNTS = b"22 1 8:1 / /mnt/caf\xe9\\040x rw shared:1 - ext4 /dev/sda1 rw\n23 1 0:9 / /tmp rw - tmpfs  rw\n"


def process(folder, groups, mounts, files):
    """`mounts` has the root, the mount point, the file system and the options of each."""
    (folder / "cgroup").write_text(groups)
    lines = [
        f"30 22 0:26 {root} {folder / at} rw shared:4 master:2 - {kind} none {on}\n" for root, at, kind, on in mounts
    ]
    (folder / "mountinfo").write_bytes(OTHER_MOUNTS + "".join(lines).encode())
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    return folder


def version_2(folder, group, limits, root="/"):
    files = {f"sys/{name}/cpu.max": limit for name, limit in limits.items()}
    return process(folder, f"0::{group}\n", [(root, "sys", "cgroup2", "rw,nsdelegate")], files)


@pytest.mark.parametrize(
    ("group", "limits", "expected"),
    [
        ("/", {"": "200000 100000"}, 2),
        ("/", {"": "250000 100000"}, 3),
        ("/", {"": "1000 100000"}, 1),
        ("/", {"": "200000 50000"}, 4),
        ("/", {"": "max 100000"}, None),
        ("/", {}, None),
        ("/pod/job:1", {"pod": "300000 100000", "pod/job:1": "max 100000", "other": "1000 100000"}, 3),
        ("/pod/job", {"pod": "300000 100000", "pod/job": "800000 100000"}, 3),
        ("/pod/job/task", {"pod": "800000 100000", "pod/job": "200000 100000"}, 2),
        ("/../elsewhere", {"": "200000 100000"}, None),
    ],
)
def test_version_2(tmp_path, group, limits, expected):
    assert threads.cores_in_quota(version_2(tmp_path, group, limits)) == expected


@pytest.mark.parametrize(
    ("root", "quotas", "expected"),
    [
        ("/docker/abc", {"": 150000}, 2),
        ("/docker/abc", {"": -1}, None),
        ("/", {"": -1, "docker": 400000, "docker/abc": -1}, 4),
        ("/docker", {"": 400000, "abc": 300000}, 3),
        ("/another", {"": 100000}, None),
    ],
)
def test_version_1_beside_an_empty_version_2(tmp_path, root, quotas, expected):
    groups = "5:cpuset:/jobs\n4:cpu,cpuacct:/docker/abc\n1:name=systemd:/init\n0::/init\n"
    mounts = [("/", "unified", "cgroup2", "rw"), ("/", "cpuset", "cgroup", "rw,cpuset")]
    mounts.append((root, "cpu,cpuacct", "cgroup", "rw,cpu,cpuacct"))
    files = {f"cpu,cpuacct/{name}/cpu.cfs_quota_us": limit for name, limit in quotas.items()}
    files |= {f"cpu,cpuacct/{name}/cpu.cfs_period_us": 100000 for name in quotas}
    assert threads.cores_in_quota(process(tmp_path, groups, mounts, files)) == expected


def test_missing_or_strange_files_mean_no_quota(tmp_path):
    assert threads.cores_in_quota(tmp_path) is None
    for groups in ("", "nonsense\n"):
        assert threads.cores_in_quota(process(tmp_path, groups, [("/", "sys", "cgroup2", "rw")], {})) is None


@pytest.mark.parametrize(("cores", "asked", "expected"), [(64, "", 3), (2, "", 2), (64, "8", 8)])
def test_the_default_is_the_lesser_of_the_quota_and_the_affinity(tmp_path, monkeypatch, cores, asked, expected):
    container = version_2(tmp_path, "/", {"": "300000 100000"})
    monkeypatch.setattr(threads, "cores_in_quota", functools.partial(threads.cores_in_quota, container))
    monkeypatch.setattr(threads, "_default", threads._default.__wrapped__)
    monkeypatch.setattr(threads, "_chosen", None)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert cuseq.get_num_threads() == expected
