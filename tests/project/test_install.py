"""Each way to install, into a clean environment outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import setup
from tests.conftest import ROOT
from tests.cpu.test_threads import DAEMONS_IN_KERNELS

pytestmark = pytest.mark.slow

COMPILE_A_KERNEL = """
import pathlib, numpy, cuseq
from cupy.cuda import compiler
from cuseq._ops import rnn
from cuseq._ops.rnn.gpu_pass import kernel_for
assert "site-packages" in cuseq.__file__ and (pathlib.Path(cuseq.__file__).parent / "py.typed").exists()
problem = rnn.Problem(None, rnn.GruCell(), numpy.dtype("f"), 64, backward=False)
solo = kernel_for(problem, "rnn_solo", HIDDEN=64, SLICES=2, CLUSTER=1, HELD_GATES=3)
print(len(compiler._NVRTCProgram(solo.source(), method="cubin").compile(("-std=c++17", "-arch=sm_75"))[0]))
"""


def run(*command, cwd, settings=None, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | (settings or {})
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def demo_summary(python, folder):
    done = run(python, "-m", "cuseq.demo", "--device", "cpu", "-", cwd=folder, input="我爱北京天安门\n")
    assert done.stdout == "我/r 爱/v 北京/LOC 天安门/LOC\n"
    return done.stderr


def cloned(folder):
    run("git", "clone", "--quiet", ROOT, folder / "clone", cwd=folder)
    return folder / "clone"


def test_the_committed_tree_builds_without_a_warning_and_runs(tmp_path):
    """`build` makes the wheel from the sdist, so one compilation tests both."""
    clone, python = cloned(tmp_path), tmp_path / "env" / "bin" / "python"
    built = run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", clone, cwd=tmp_path)
    assert not re.findall(r".*:\d+:\d+: warning: .*", built.stdout + built.stderr)
    shutil.rmtree(clone)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    run(sys.executable, "-m", "venv", tmp_path / "env", cwd=tmp_path)
    run(python, "-m", "pip", "install", "--quiet", f"cuseq[demo,nvrtc] @ {wheel.as_uri()}", cwd=tmp_path)
    for build in setup.builds_for(sys.platform, setup.processor()):
        assert any((tmp_path / "env").rglob(f"cuseq/_device/_{build}.*.so")), build
    assert "kernels: rnn_cpu, viterbi_cpu (compiled for " in demo_summary(python, tmp_path)
    assert "passed, 0 failed" in run(python, "-m", "cuseq.selftest", cwd=tmp_path).stdout
    assert int(run(python, "-c", COMPILE_A_KERNEL, cwd=tmp_path).stdout) > 1000
    assert next((tmp_path / "env").rglob("cuseq-*.dist-info/**/LICENSE"))
    shutil.rmtree(tmp_path / "env")


def installed_from_git(folder, settings):
    python = folder / "env" / "bin" / "python"
    run(sys.executable, "-m", "venv", folder / "env", cwd=folder)
    wanted = f"cuseq[demo] @ git+file://localhost{cloned(folder)}"  # older pips want a host in a named requirement
    run(python, "-m", "pip", "install", "--quiet", "--no-cache-dir", wanted, cwd=folder, settings=settings)
    return python


def test_without_a_compiler_it_takes_zig(tmp_path):
    """Zig's modules, like the wheels', carry a C++ runtime of their own, which must live beside the system's."""
    python = installed_from_git(tmp_path, {"CXX": "no-such-compiler", "CUSEQ_BUILDS": "baseline"})
    assert "kernels: rnn_cpu, viterbi_cpu (compiled for " in demo_summary(python, tmp_path)
    assert "passed, 0 failed" in run(python, "-m", "cuseq.selftest", cwd=tmp_path).stdout
    run(python, "-c", DAEMONS_IN_KERNELS, cwd=tmp_path)
    shutil.rmtree(tmp_path / "env")


def test_if_the_compiler_fails_it_installs_and_says_so_once_at_first_use(tmp_path):
    python = installed_from_git(tmp_path, {"CXXFLAGS": "--no-such-option"})
    notice = "cuseq was installed without its compiled CPU kernels"
    assert not run(python, "-c", "import cuseq", cwd=tmp_path).stderr
    twice = "import cuseq; x = cuseq.Ragged.from_list([[1.0, 2.0]]); print(x.sum(axis=1), x.max(axis=1))"
    used = run(python, "-c", twice, cwd=tmp_path)
    assert (used.stdout, used.stderr.count(f"RuntimeWarning: {notice}")) == ("[3.] [2.]\n", 1)
    assert f"kernels: numpy (NumPy only: {notice}" in demo_summary(python, tmp_path)
    shutil.rmtree(tmp_path / "env")
