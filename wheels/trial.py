"""Installs cuseq from the wheels in a folder, with no compiler, and runs the self-test and the demo.

It is a script that needs nothing but the Python to be tried, which may be that of another platform.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SENTENCE, TAGGED = "我爱北京天安门\n", "我/r 爱/v 北京/LOC 天安门/LOC\n"

# PyTorch gives the tests their references. On Arm, later releases bring gigabytes of CUDA.
TORCH = "torch==2.10.0" if platform.machine() == "aarch64" else "torch==2.13.0"
FOR_TESTS = [TORCH, "hmmlearn", "hypothesis", "ml_dtypes", "pandas", "pyarrow", "pytest", "pytest-xdist", "setuptools"]
# All that the tests read of the repository. With no source beside them, they can import only the installed cuseq.
WITH_TESTS = ["benchmarks", "checkup", "setup.cfg", "setup.py", "tests"]
KERNEL_TESTS = ["cpu", "crf", "ctc", "decoding", "hmm", "linear_scan", "recurrent", "rows", "segment"]


class Installation:
    """A new virtual environment, whose commands run outside the repository."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        venv.create(folder / "env", with_pip=True, symlinks=os.name != "nt")
        self.python = folder / "env" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

    def run(self, module: str, *arguments: str | Path, text: str | None = None) -> subprocess.CompletedProcess[str]:
        """Given `text` as its input, the command's output is returned instead of shown."""
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [self.python, "-m", module, *arguments]
        options = {"input": text, "capture_output": True, "encoding": "utf-8"} if text else {}
        return subprocess.run(command, cwd=self.folder, env=environment, check=True, **options)

    def install(self, *arguments: str | Path) -> None:
        self.run("pip", "install", "--quiet", "--no-compile", *arguments)


def try_installing(installation: Installation, wheels: Path) -> None:
    start = time.monotonic()
    installation.install("--only-binary=:all:", "--no-deps", "--no-index", "--find-links", wheels, "cuseq")
    installation.install("--only-binary=:all:", "cuseq")  # its dependencies
    print(f"cuseq and its dependencies installed from wheels in {time.monotonic() - start:.1f} s", flush=True)


def try_the_demo(installation: Installation) -> None:
    installation.install("cuseq[demo]")
    done = installation.run("cuseq.demo", "--device", "cpu", "-", text=SENTENCE)
    print(done.stderr, end="", flush=True)
    if done.stdout != TAGGED:
        sys.exit(f"the demo printed {done.stdout!a}")
    if "kernels: rnn_cpu, viterbi_cpu (compiled for " not in done.stderr:
        sys.exit("the demo did not run on the compiled kernels")


def try_the_tests(installation: Installation, for_pytest: list[str]) -> None:
    installation.install("cuseq[hmm]", *FOR_TESTS)
    for name in WITH_TESTS:
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, installation.folder / name)
    os.environ["OMP_NUM_THREADS"] = "1"  # each test process gets one core
    folders = [f"tests/{name}" for name in KERNEL_TESTS]
    installation.run("pytest", "--quiet", "-n", "auto", "-m", "compiled and not slow", *folders, *for_pytest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheels", type=Path, help="the folder of the wheels")
    parser.add_argument("--tests", nargs=argparse.REMAINDER, help="run the kernels' tests too, with these options")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        installation = Installation(Path(folder))
        try_installing(installation, arguments.wheels.resolve())
        installation.run("cuseq.selftest")
        try_the_demo(installation)
        if arguments.tests is not None:
            try_the_tests(installation, arguments.tests)


if __name__ == "__main__":
    main()
