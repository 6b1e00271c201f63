"""What people see when something is missing from their machine."""

import subprocess
import sys
import types

import pytest

import cuseq
from cuseq._device import driver
from cuseq._device.optional import require
from tests import conftest
from tests.emulator import TURING


def test_numpy_and_fastrlock_are_enough():
    script = (
        "import sys; before = set(sys.modules)\n"
        "import cuseq; cuseq.paddle, cuseq.bert\n"
        "cuseq.viterbi(cuseq.Ragged.from_list([[[1.0]]], levels=1), [[0.0]])\n"
        "print(*sorted({name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in loaded if "cython" not in name] == ["cuseq", "fastrlock", "numpy"]


def test_a_missing_package_gets_one_line():
    with pytest.raises(ModuleNotFoundError, match=r"^this needs no_such_thing: pip install such-thing$"):
        require("no_such_thing.part", "such-thing")


@pytest.mark.parametrize(
    ("version", "error", "advice"),
    [
        (0, "cudaErrorInsufficientDriver", "no NVIDIA driver"),
        (11080, "cudaErrorInsufficientDriver", "install one for CUDA 12 or later"),
        (12040, "cudaErrorInsufficientDriver: too old\nmore", r"too old; .*needs cupy-cuda12x .* pip install"),
        (13000, "cudaErrorNoDevice", "sees none"),
        (13000, None, "needs cupy-cuda13x"),
    ],
)
def test_a_wrong_cupy_gets_one_line(monkeypatch, capsys, version, error, advice):
    def count():
        raise RuntimeError(error)

    broken = types.SimpleNamespace(cuda=types.SimpleNamespace(runtime=types.SimpleNamespace(getDeviceCount=count)))
    monkeypatch.setitem(sys.modules, "cupy", broken if error else None)
    monkeypatch.setattr(driver, "driver_version", lambda: version)
    with pytest.raises(RuntimeError, match=advice) as caught:
        cuseq.Ragged.from_list([[1]]).to_device("cuda")
    assert "\n" not in str(caught.value)
    cuseq.show_config()
    assert str(caught.value) in capsys.readouterr().out


def test_show_config_names_the_kernels(emulator, capsys):
    emulator.card = TURING
    cuseq.show_config()
    shown = capsys.readouterr().out
    assert f"cuseq {cuseq.__version__}" in shown
    assert "cuda:1: Emulated GPU, sm_75" in shown
    assert "float32 GRU, by H: rnn_solo up to 128, rnn_grid up to 512, rnn_step up to 32,768\n" in shown


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "cuda:2"])
def test_a_wrong_device_is_named(emulator, name):
    with pytest.raises(ValueError, match=name):
        cuseq.Ragged.from_list([[1]]).to_device(name)


@pytest.mark.slow
def test_requiring_a_gpu_fails_without_one(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [sys.executable, "-m", "pytest", "--require-gpu", "--collect-only", __file__]
    run = subprocess.run(command, capture_output=True, text=True, cwd=conftest.ROOT)
    assert run.returncode
    assert "--require-gpu was given, but cannot use a GPU" in run.stderr
