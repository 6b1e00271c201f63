"""The kernels that crashed CUDA 12's assembler for RTX 50 cards. The other tests compile with CUDA 13."""

import subprocess
import sys

import numpy as np
import pytest

from tests.emulator import Card, assemble
from tests.emulator.native import CACHE
from tests.recurrent.test_kernels import launch_dry

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def nvrtc():
    folder = CACHE.parent / "nvrtc-12.9"
    library = folder / "nvidia" / "cuda_nvrtc" / "lib" / "libnvrtc.so.12"
    if not library.exists():
        command = sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", folder
        subprocess.run([*command, "nvidia-cuda-nvrtc-cu12==12.9.*"], check=True)
    return library


@pytest.mark.parametrize(("architecture", "hidden"), [(120, 128), (121, 256), (120, 320)])
def test_an_lstm_that_fills_the_registers_assembles(emulated, nvrtc, architecture, hidden):
    launch_dry(emulated, Card(architecture, 48, 99 << 10), hidden, np.float32, "lstm")
    sources = [source for function, source in emulated.emulator.sources if function == "rnn_solo"]
    assert len(sources) == 2  # forward and backward
    command = sys.executable, assemble.__file__, nvrtc, str(architecture)
    for source in sources:
        done = subprocess.run(command, input=source.encode(), capture_output=True)
        assert done.returncode == 0, done.stderr
        assert done.stdout.startswith(b"\x7fELF")
