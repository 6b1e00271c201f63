"""The real commands, in processes that take the emulator for a GPU."""

import json
import os
import subprocess
import sys

import pytest

from cuseq.selftest._checks import ON_GPU
from tests.checkup.test_stages import summary_of
from tests.conftest import ROOT
from tests.selftest.test_command import rows_of

pytestmark = pytest.mark.slow

SANITIZER = """#!/bin/sh
while [ "${1#--}" != "$1" ]; do echo "given $1"; shift; done
"$@" && echo "========= ERROR SUMMARY: 0 errors"
"""
WITH_A_WRONG_KERNEL = """
import sitecustomize
from cuseq.selftest._checks import ON_GPU
from cuseq.selftest._runner import print_table

sitecustomize._emulator.edit = lambda source: source.replace("Copy{i, mapped(i, map, words)}", "Copy{i, i + 4096}")
if __name__ == "__main__":
    raise SystemExit(print_table(ON_GPU[:3], "cuda"))
"""
SUITE = {
    "folder/conftest.py": "import no_such_framework",
    "test_lacks_a_package.py": "import no_such_package",
    "test_lacks_part_of_cuseq.py": "import cuseq.no_such_module",
    "test_faults.py": """
import os, cupy

def test_without_pools():
    cupy.empty(1)
    assert not cupy.get_default_memory_pool().total_bytes() and os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] == "1"

def test_lacks_a_package():
    import no_such_baseline

def test_spoils_the_context():
    def fail():
        raise RuntimeError("cudaErrorIllegalAddress")

    cupy.cuda.runtime.deviceSynchronize = fail
    assert 0, "the first cause"

def test_after_it():
    cupy.cuda.runtime.deviceSynchronize()
""",
}


def emulated_python(*arguments, **settings):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests/emulator/site")])}
    environment = {name: value for name, value in environment.items() if not name.startswith("PYTEST")}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment | settings, capture_output=True, text=True)


def test_the_whole_checkup(tmp_path):
    (tmp_path / "compute-sanitizer").write_text(SANITIZER)
    (tmp_path / "compute-sanitizer").chmod(0o755)
    out, path = tmp_path / "out", f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    for_pytest = ["tests/selftest/test_checks.py", "-k", "padding", "--numprocesses=0"]
    done = emulated_python("-m", "checkup", "--quick", "--out", out, "--seconds", "inf", "--", *for_pytest, PATH=path)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
    assert {file.name for file in out.iterdir()} == {
        "checkup.log",
        "headline.json",
        "dense.json",
        "features.json",
        "implementations.json",
    }

    log = (out / "checkup.log").read_text()
    assert [result for _, result, _ in summary_of(log)] == ["passed"] * 8
    assert "cuda:0: Emulated GPU" in log
    assert [row[2] for row in rows_of(log.partition("## headline")[0])] == ["passed"] * len(ON_GPU)
    assert log.count("= 1 passed, ") == 3
    assert "given --tool=memcheck" in log and "given --tool=racecheck" in log

    headline, forced = (json.loads((out / f"{name}.json").read_text()) for name in ("headline", "implementations"))
    assert [case["job"] for case in headline["cases"]][:2] == ["GRU", "Viterbi"]
    dense = json.loads((out / "dense.json").read_text())["cases"]
    assert {case["job"] for case in dense} == {"Dense shapes, inference", "Dense shapes, forward and backward"}
    assert all("seconds" in case["results"][name] for case in dense for name in ("cuseq", "cuDNN"))
    features = json.loads((out / "features.json").read_text())["cases"]
    assert {case["suite"] for case in features} == {"chunks", "episodes", "hmm_normals", "pruning"}
    assert all("seconds" in result for case in features for result in case["results"].values())
    timed = {name for case in forced["cases"] for name, result in case["results"].items() if "seconds" in result}
    listed = {check.implementation for check in ON_GPU if check.implementation.startswith(("rnn", "crf"))}
    assert timed == {"cuseq", *(f"cuseq on {name}" for name in listed)}


def test_a_wrong_kernel_is_a_failed_row(tmp_path):
    (tmp_path / "wrong.py").write_text(WITH_A_WRONG_KERNEL)
    done = emulated_python(tmp_path / "wrong.py")
    assert (done.returncode, [row[2] for row in rows_of(done.stdout)]) == (1, ["FAILED", "FAILED", "passed"])


def test_a_run_on_a_gpu_loses_nothing(tmp_path):
    for name, text in SUITE.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    options = ["-p", "tests.conftest", "--require-gpu", "--no-pool", "--continue-on-collection-errors", "-n1", "-rA"]
    said = emulated_python("-m", "pytest", *options, tmp_path).stdout
    progress, _, outcomes = said.partition(" short test summary info ")
    assert "the first cause" in progress.partition("= FAILURES =")[0]
    for package in ("no_such_framework", "no_such_package", "no_such_baseline"):
        assert f"{package} is not installed" in outcomes
    verdicts = {line.split()[1].rpartition("/")[2]: line.split()[0] for line in outcomes.splitlines() if ".py" in line}
    assert {
        "test_lacks_part_of_cuseq.py": "ERROR",
        "test_faults.py::test_without_pools": "PASSED",
        "test_faults.py::test_spoils_the_context": "FAILED",
        "test_faults.py::test_after_it": "PASSED",
    }.items() <= verdicts.items()
