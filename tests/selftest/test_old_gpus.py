"""A GPU below sm_75 gets one line that says so, before anything is compiled for it."""

import numpy as np
import pytest

import cuseq
from cuseq._device import find
from cuseq.selftest import __main__ as command
from tests.emulator import TURING

MESSAGE = r"^cannot use cuda:1: the kernels need sm_75 or later, but it is sm_61$"


@pytest.fixture
def old(emulated):
    emulated.emulator.card = TURING._replace(architecture=61)
    return emulated


def test_moving_to_it(old):
    with pytest.raises(RuntimeError, match=MESSAGE):
        cuseq.Ragged.from_list([[1.0]]).to_device(old.name)


def test_an_array_that_is_on_it(old):
    with old.current():
        values = old.xp.asarray(np.ones(3, np.float32))
    with pytest.raises(RuntimeError, match=MESSAGE):
        cuseq.softmax(cuseq.Ragged.from_lengths(values, [2, 1]))


def test_the_self_test_says_why_and_checks_the_cpu(old, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["selftest"])
    monkeypatch.setattr(command, "print_table", lambda checks, device: device)
    assert command._main() == "cpu"
    assert "Running on the CPU; cannot use cuda:0: the kernels need sm_75" in capsys.readouterr().out


def test_a_newer_gpu_beside_it_is_still_listed(emulated):
    newer = find.device_named(emulated.name)
    emulated.emulator.card = TURING._replace(architecture=61)
    assert find.all_gpus() == [newer]
