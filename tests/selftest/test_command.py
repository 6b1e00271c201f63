"""`python -m cuseq.selftest`: its table, its exit status, and what one bad check does to the others."""

import os
import subprocess
import sys
import threading

import numpy as np

from cuseq._device import CPU
from cuseq.selftest import _runner
from cuseq.selftest._checks import ON_CPU, Check
from cuseq.selftest._runner import print_table
from tests.conftest import ROOT

_poisoned = []


def rows_of(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line[:1] == "|"][2:]


def healthy(put):
    assert not _poisoned
    return (put(np.ones(1)),)


def poisoning(put):
    _poisoned.append(True)
    raise RuntimeError("an illegal\naddress | somewhere")


def wrong(put):
    return (np.array(put(np.ones(1, np.float32)).itemsize),)


def dying(put):
    os._exit(7)


def hanging(put):
    threading.Event().wait()


def checks_of(*jobs):
    return [Check("numpy", job.__name__, job) for job in jobs]


def test_without_a_gpu_it_says_why_and_checks_the_cpu(cpu):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [sys.executable, "-m", "cuseq.selftest"], cwd=ROOT, env=hidden, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert f"NumPy {np.__version__}" in done.stdout
    assert done.stdout.count("cannot use a GPU: ") == 1
    assert [row[:2] for row in rows_of(done.stdout)] == [[check.implementation, check.title] for check in ON_CPU]
    unpassed = [row[0] for row in rows_of(done.stdout) if row[2] != "passed"]
    assert unpassed == ([] if CPU.kernels.has_vnni() else ["rnn_int16_vnni"])


def test_one_failure_does_not_stop_the_rest(capsys):
    assert print_table(checks_of(poisoning, healthy, dying, wrong, healthy), "cpu") == 1
    printed = capsys.readouterr().out
    assert [(result, note) for _, _, result, _, note in rows_of(printed)] == [
        ("FAILED", "RuntimeError: an illegal address / somewhere"),
        ("passed", "exact"),
        ("FAILED", "its process died with status 7"),
        ("FAILED", "error 5.0e-01, where 2e-05 is allowed"),
        ("passed", "exact"),
    ]
    assert printed.endswith("\n2 passed, 3 failed, 0 skipped\n")


def test_a_check_that_hangs_is_ended(monkeypatch):
    hang, sound = checks_of(hanging, healthy)
    with _runner.Worker("cpu") as worker:
        with monkeypatch.context() as impatient:
            impatient.setattr(_runner, "TIMEOUT_SECONDS", 1)
            assert worker.judge(hang) == ("FAILED", "no answer in 1 s")
        assert worker.judge(sound).result == "passed"


def test_a_row_is_printed_before_the_next_check_starts(monkeypatch, capsys):
    printed_before = []

    def judge(worker, check):
        printed_before.append(capsys.readouterr().out)
        return "passed", ""

    monkeypatch.setattr(_runner.Worker, "judge", judge)
    print_table(checks_of(healthy, wrong), "cpu")
    assert printed_before[1].startswith("| numpy           | healthy | passed")


def test_a_run_that_checks_nothing_does_not_pass(capsys):
    assert print_table(checks_of(lacking), "cpu") == 1
    assert capsys.readouterr().out.endswith("\n0 passed, 0 failed, 1 skipped\n")


def lacking(put):
    raise ModuleNotFoundError("this needs ml_dtypes")
