"""A GPU that is newer than its NVRTC gets one line that says which CUDA to install."""

import pytest

from cuseq._device import device_named
from tests.emulator import AMPERE

# What each NVRTC reports, from sm_75 on.
KNOWN = {
    (12, 0): (75, 80, 86, 87, 89, 90),
    (12, 8): (75, 80, 86, 87, 89, 90, 100, 101, 120),
    (12, 9): (75, 80, 86, 87, 89, 90, 100, 101, 103, 120, 121),
    (13, 0): (75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121),
}


@pytest.fixture
def open_gpu(emulated, monkeypatch):
    def opened(version, architecture):
        monkeypatch.setattr(emulated.xp.cuda.nvrtc, "getVersion", lambda: version)
        monkeypatch.setattr(emulated.xp.cuda.nvrtc, "getSupportedArchs", lambda: KNOWN[version])
        emulated.emulator.card = AMPERE._replace(architecture=architecture)
        return device_named(emulated.name)

    monkeypatch.delenv("CUPY_COMPILE_WITH_PTX", raising=False)
    return opened


@pytest.mark.parametrize(
    ("version", "architecture", "remedy"),
    [
        ((12, 0), 120, "CUDA 12.8 or later"),
        ((12, 0), 100, "CUDA 12.8 or later"),
        ((12, 8), 103, "CUDA 12.9 or later"),
        ((12, 9), 110, "CUDA 13.0 or later"),
        ((13, 0), 130, "a newer CUDA"),
    ],
)
def test_the_error_names_the_cause_and_the_remedy(open_gpu, version, architecture, remedy):
    cause = f"the NVRTC of CUDA {version[0]}.{version[1]} cannot compile for sm_{architecture}"
    with pytest.raises(RuntimeError, match=f"^cannot use cuda:1: {cause}; install {remedy}$"):
        open_gpu(version, architecture)


@pytest.mark.parametrize(
    ("version", "architecture", "clusters"), [((12, 8), 121, True), ((12, 0), 90, False), ((12, 8), 100, True)]
)
def test_machine_code_of_the_same_major_version_is_enough(open_gpu, version, architecture, clusters):
    assert open_gpu(version, architecture).limits.clusters == clusters


def test_the_driver_may_assemble_instead(open_gpu, monkeypatch):
    monkeypatch.setenv("CUPY_COMPILE_WITH_PTX", "1")
    assert not open_gpu((12, 0), 120).limits.clusters
