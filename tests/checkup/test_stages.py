"""The checkup's order, limits, log and exit status, on stages that need no GPU."""

import os
import select
import subprocess
import sys

import pytest

from checkup import ROOT, bundle, stages
from checkup import __main__ as command
from checkup.stages import STAGES, Settings, Skip, Stage


def script(name, code, seconds=600):
    return Stage(name, seconds, lambda *_: [sys.executable, "-c", code])


def skipping(*_):
    raise Skip("no such tool")


GOOD, BAD = script("good", "print('one'); print('== two =='); print()"), script("bad", "raise SystemExit('broken')")
ABSENT = Stage("absent", 600, skipping)


@pytest.fixture
def checkup(tmp_path, monkeypatch):
    """Runs the command with these stages, and gives its status and its log."""
    monkeypatch.setattr(command, "_why_no_gpu", lambda: None)
    monkeypatch.setattr(bundle, "FOLDER", tmp_path / "no bundle")
    monkeypatch.setattr(sys, "path", sys.path[:])
    for name in ("PYTHONPATH", "PYTHONUNBUFFERED"):
        monkeypatch.setenv(name, os.environ.get(name, ""))

    def run(listed, *arguments):
        monkeypatch.setattr(command, "STAGES", listed)
        return command.main(["--out", str(tmp_path), *arguments]), (tmp_path / "checkup.log").read_text()

    return run


def summary_of(log):
    """The stage, result and note of each row."""
    rows = log.rpartition("## Summary\n\n")[2].splitlines()[:-2]
    return [(row[:16].strip(), row[16:28].strip(), row[36:]) for row in rows]


def test_the_stages_are_in_order_and_the_first_two_take_under_five_minutes():
    names = " ".join(stage.name for stage in STAGES)
    assert names == "selftest headline dense tests features implementations memcheck racecheck"
    assert STAGES[0].seconds + STAGES[1].seconds < 300
    assert max(stage.seconds for stage in STAGES) <= 9 * 60


def test_one_that_fails_does_not_stop_the_rest(checkup, capsys):
    status, log = checkup([BAD, ABSENT, GOOD])
    assert status == 1
    assert summary_of(log) == [
        ("bad", "FAILED", "broken"),
        ("absent", "skipped", "no such tool"),
        ("good", "passed", "two"),
    ]
    assert capsys.readouterr().out == log


@pytest.mark.parametrize(("names", "status"), [(["good"], 0), (["good", "absent"], 0), (["absent"], 1), (["bad"], 1)])
def test_stages_run_alone(checkup, names, status):
    found, log = checkup([BAD, GOOD, ABSENT], *names)
    assert (found, [row[0] for row in summary_of(log)]) == (status, names)


def test_a_later_run_adds_to_the_log(checkup):
    first = checkup([GOOD])[1]
    assert checkup([BAD])[1].startswith(first)


def test_one_that_never_ends_is_out_of_time(checkup):
    status, log = checkup([script("endless", "import signal; signal.pause()", seconds=0.5), GOOD])
    assert (status, [row[1] for row in summary_of(log)]) == (1, ["OUT OF TIME", "passed"])


def test_what_a_stage_started_ends_with_it(checkup, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    reader = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    leaving_a_child = f"import os, signal; held = open({str(fifo)!r}, 'w'); os.fork() or signal.pause()"
    assert checkup([script("parent", leaving_a_child)], "--seconds", "inf")[0] == 0
    assert select.select([reader], [], [], 60)[0], "the child still holds its end"
    os.close(reader)


def test_without_a_gpu_it_says_why_and_runs_nothing(tmp_path):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    arguments = [sys.executable, "-m", "checkup", "--out", tmp_path]
    done = subprocess.run(arguments, cwd=ROOT, env=hidden, capture_output=True, text=True)
    _, reason = done.stdout.splitlines()
    assert (done.returncode, done.stderr) == (1, "")
    assert reason.startswith("cannot use a GPU: ")


def test_a_wrong_stage_is_named(checkup, capsys):
    with pytest.raises(SystemExit):
        checkup([GOOD], "nonsense")
    assert "no stage is called nonsense; choose from good" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("says", "reason"), [(None, "is not installed"), ("===== Device not supported.", "does not support this device")]
)
def test_a_sanitizer_that_cannot_run_is_a_skip(tmp_path, monkeypatch, says, reason):
    for name in ("PATH", "CUDA_PATH"):
        monkeypatch.setenv(name, str(tmp_path))
    if says:
        (tmp_path / "compute-sanitizer").write_text(f"#!/bin/sh\necho {says}\n")
        (tmp_path / "compute-sanitizer").chmod(0o755)
    with pytest.raises(Skip, match=reason):
        STAGES[-1].command("racecheck", Settings(tmp_path, False, []))


@pytest.mark.parametrize(
    ("stage", "package"), [(STAGES[1], "torch"), (STAGES[3], "hypothesis")], ids=["bench", "tests"]
)
def test_a_missing_package_is_a_skip(tmp_path, monkeypatch, stage, package):
    monkeypatch.setattr(stages.importlib.util, "find_spec", lambda name: name != package)
    with pytest.raises(Skip, match=f"{package} is not installed"):
        stage.command(stage.name, Settings(tmp_path, False, []))
