"""One test body, three places to run: NumPy, the emulator, and CuPy on a real GPU."""

import contextlib
import functools
import os
from pathlib import Path

import hypothesis
import numpy as np
import pytest

import cuseq
from cuseq._device.driver import working_cupy

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"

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
    parser.addoption("--require-gpu", action="store_true", help="fail, rather than skip, where there is no GPU")
    parser.addoption("--no-pool", action="store_true", help="give each GPU array its own memory, for memcheck")
    parser.addoption("--thread-orders", default="0,1,2", help="the emulator's: 0 forward, 1 reverse, others shuffle")


def pytest_configure(config):
    if config.getoption("--require-gpu") and why_no_gpu():
        raise pytest.UsageError(f"--require-gpu was given, but {why_no_gpu()}")
    if config.getoption("--no-pool"):
        working_cupy().cuda.set_allocator(None)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        uses = {*item.fixturenames, *(value for value in parameters if isinstance(value, str))}
        if "cuda" in uses:
            item.add_marker("cuda")
        if uses & {"emulator", "emulated"}:
            item.add_marker("emulated")


@functools.cache
def why_no_gpu():
    try:
        working_cupy()
    except RuntimeError as error:
        return str(error)
    return None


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
def emulator(request, monkeypatch):
    """The emulated machine, standing in for `cupy` during this test."""
    from tests.emulator import Emulator, module

    machine = Emulator(orders=tuple(map(int, request.config.getoption("--thread-orders").split(","))))
    module.install(machine, monkeypatch)
    return machine


@pytest.fixture
def emulated(emulator):
    """The emulator's second GPU: it is never the current one, so code that forgets to select it fails."""
    return Place("cuda:1", emulator.cupy, emulator)


@pytest.fixture
def cuda():
    if why_no_gpu():
        pytest.skip(why_no_gpu())
    return Place("cuda:0", working_cupy())


@pytest.fixture
def numpy():
    return Place("cpu", np)


@pytest.fixture(params=["numpy", "emulated", "cuda"])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["emulated", "cuda"])
def gpu(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def shared():
    """The folder of recorded outputs and data sets, which is not part of the repository."""
    if not (SHARED / "golden").is_dir():
        pytest.skip("the folder ../shared is absent")
    return SHARED
