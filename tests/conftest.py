"""One test body, three places to run: the compiled CPU kernels, NumPy, and CuPy on a real GPU or an emulated one."""

import contextlib
import gc
import os
import zlib
from pathlib import Path

import hypothesis
import numpy as np
import pytest

import cuseq
from checkup.bundle import SHARED
from cuseq._device import CPU
from cuseq._device.cpu import runnable_builds, with_pythons_allocator
from cuseq._device.driver import driver_version, working_cupy
from cuseq._ops.table import cpu_kernels
from tests.on_a_gpu import OnAGpu

ROOT = Path(__file__).parents[1]

os.environ.setdefault("KERAS_BACKEND", "torch")
hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than emulate, where there is no GPU")
    parser.addoption("--emulate", action="store_true", help="use the emulator even where there is a GPU")
    parser.addoption("--one-emulated-case", action="store_true", help="mark each test's other emulated cases as slow")
    parser.addoption("--sample", type=int, default=1, help="run each test's first case, and one in so many others")
    parser.addoption("--no-pool", action="store_true", help="give each GPU array its own memory, for memcheck")
    parser.addoption("--vector-bytes", type=int, help="run on sanitized CPU kernels of this width: 16, 32 or 64")
    parser.addoption("--thread-orders", default="0,1,2", help="the emulator's: 0 forward, 1 reverse, others shuffle")


def pytest_configure(config):
    if width := config.getoption("--vector-bytes"):
        from tests.cpu.compiler import sanitized_build

        CPU.kernels = with_pythons_allocator(sanitized_build(width))
    if config.getoption("--require-gpu"):
        try:
            working_cupy()
        except RuntimeError as error:
            raise pytest.UsageError(f"--require-gpu was given, but {error}") from None
        config.pluginmanager.register(OnAGpu(config))
    # The emulator takes CUDA's place in the whole process, so a run has one or the other.
    config.emulates = config.getoption("--emulate") or not driver_version()
    if config.getoption("--no-pool"):
        working_cupy().cuda.set_allocator(None)
        os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"


def pytest_generate_tests(metafunc):
    if "build" in metafunc.fixturenames:
        found = [CPU.kernels] if metafunc.config.getoption("--vector-bytes") else list(runnable_builds())
        metafunc.parametrize("build", found, indirect=True, ids=[build.instructions for build in found])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        uses = {*item.fixturenames, *(value for value in parameters if isinstance(value, str))}
        if uses & {"gpu", "real_gpu", "torch_gpu", "cuda"} and "emulator" not in uses:
            item.add_marker("cuda")
        if uses & {"cpu", "build"}:
            item.add_marker("compiled")
        if "emulator" in uses:
            item.add_marker("emulated")
    for item, needs_cuda in list(_later_cases(items)):
        # The emulator takes most of a run's time, since nearly every case compiles kernels of its own.
        if needs_cuda and config.emulates and config.getoption("--one-emulated-case"):
            item.add_marker("slow")
        if zlib.crc32(item.nodeid.encode()) % config.getoption("--sample"):
            item.add_marker(pytest.mark.skip("it is not in the sample"))


def _later_cases(items):
    """All but each test's first case. Its slow cases have a first of their own, and so do those that need CUDA."""
    seen = set()
    for item in items:
        markers = {marker.name for marker in item.iter_markers()}
        needs_cuda = not markers.isdisjoint({"cuda", "emulated"})
        test = (item.path, item.originalname, "slow" in markers, needs_cuda)
        if test in seen:
            yield item, needs_cuda
        seen.add(test)


def pytest_collection_finish():
    """Every full garbage collection would otherwise walk all the imported libraries and the tests."""
    gc.collect()
    gc.freeze()


class Place:
    """Where a test's arrays live. `name` is what `to_device` takes."""

    def __init__(self, name, xp, emulator=None):
        self.name, self.xp, self.emulator = name, xp, emulator

    def current(self):
        """A context in which the test itself may compute on this device's arrays."""
        return contextlib.nullcontext() if self.xp is np else self.xp.cuda.Device(int(self.name[5:]))

    def put(self, value):
        """A copy here of an array or a Ragged; lists, tuples and dicts of them are copied entry by entry."""
        if isinstance(value, cuseq.Ragged):
            return value.with_values(self.put(value.values))
        if not isinstance(value, np.ndarray):
            return _each(self.put, value)
        if self.xp is np:
            return value.copy("K")
        with self.current():
            return self.xp.asarray(value)

    def get(self, value):
        """The reverse of `put`. It asserts that the arrays really are here."""
        if isinstance(value, cuseq.Ragged):
            return value.with_values(self.get(value.values))
        if not hasattr(value, "dtype"):
            return _each(self.get, value)
        if self.xp is np:
            assert isinstance(value, np.ndarray | np.generic)
            return value
        assert f"cuda:{value.device.id}" == self.name
        return value.get()


def _each(function, value):
    if isinstance(value, dict):
        return {key: function(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(function, value))
    return value


@pytest.fixture
def emulator(request):
    """The emulated machine, whose GPUs CuPy has during this test."""
    if not request.config.emulates:
        pytest.skip("there is a real GPU; pass --emulate")
    from tests.emulator import Emulator, plugged_in

    orders = tuple(map(int, request.config.getoption("--thread-orders").split(",")))
    with plugged_in(Emulator(orders=orders)) as machine:
        yield machine


@pytest.fixture
def emulated(emulator):
    """The emulator's second GPU: it is never the current one, so code that forgets to select it fails."""
    return Place("cuda:1", working_cupy(), emulator)


@pytest.fixture
def gpu(request):
    return request.getfixturevalue("emulated") if request.config.emulates else Place("cuda:0", working_cupy())


@pytest.fixture
def real_gpu(gpu):
    if gpu.emulator:
        pytest.skip("this needs a real GPU")
    return gpu


@pytest.fixture
def torch_gpu(gpu):
    """A GPU that PyTorch can use too. On an emulated one, every tensor poses as a CUDA tensor."""
    import torch

    if not gpu.emulator:
        if not torch.cuda.is_available():
            pytest.skip("this PyTorch was built without CUDA")
        yield gpu
        return
    from tests.emulator.posing import posing

    with posing(gpu.emulator, 1):
        yield gpu


@pytest.fixture
def build(request):
    """Each build of the CPU kernels that this machine can run."""
    with cpu_kernels(request.param):
        yield request.param


@pytest.fixture
def cpu():
    assert CPU.kernels, "the CPU kernels were not built: `pip install --verbose --editable .` shows why"
    return Place("cpu", np)


@pytest.fixture
def numpy():
    """The host, as where nothing was compiled."""
    with cpu_kernels(None):
        yield Place("cpu", np)


@pytest.fixture(params=["cpu", "numpy"])
def host(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["cpu", "numpy", "gpu"])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def shared():
    """The folder of recorded outputs and data sets, which is not part of the repository."""
    if not (SHARED / "golden").is_dir():
        pytest.skip("the folder ../shared is absent")
    return SHARED
