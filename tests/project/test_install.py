"""Each way to install, into a clean environment outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow

COMPILE_A_KERNEL = """
import pathlib, numpy, cuseq
from cupy.cuda import compiler
from cuseq._device import kernel
assert "site-packages" in cuseq.__file__ and (pathlib.Path(cuseq.__file__).parent / "py.typed").exists()
solo = kernel("gru_solo", REAL=numpy.dtype("f"), RESET_AFTER=1, RELU=0, BACKWARD=0, HIDDEN=64, SLICES=2, CLUSTER=1)
print(len(compiler._NVRTCProgram(solo.source(), method="cubin").compile(("-std=c++17", "-arch=sm_75"))[0]))
"""


def run(*command, cwd, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def source_of(kind, folder):
    clone = folder / "clone"
    run("git", "clone", "--quiet", ROOT, clone, cwd=folder)
    if kind == "git":
        return f"git+file://localhost{clone}"  # older pips want a host in a named requirement
    run(sys.executable, "-m", "build", f"--{kind}", "--outdir", folder / "dist", clone, cwd=folder)
    shutil.rmtree(clone)
    return next((folder / "dist").iterdir()).as_uri()


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_the_committed_tree_installs_and_runs(tmp_path, kind):
    python = tmp_path / "env" / "bin" / "python"
    run(sys.executable, "-m", "venv", tmp_path / "env", cwd=tmp_path)
    run(python, "-m", "pip", "install", "--quiet", f"cuseq[demo,nvrtc] @ {source_of(kind, tmp_path)}", cwd=tmp_path)
    tagged = run(python, "-m", "cuseq.demo", "--device", "cpu", "-", cwd=tmp_path, input="我爱北京天安门\n")
    assert tagged == "我/r 爱/v 北京/LOC 天安门/LOC\n"
    assert int(run(python, "-c", COMPILE_A_KERNEL, cwd=tmp_path)) > 1000
    assert next((tmp_path / "env").rglob("cuseq-*.dist-info/**/LICENSE"))
    shutil.rmtree(tmp_path / "env")
