"""The kernels are compiled, the best build is chosen, and the source builds everywhere without a warning."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cuseq
from cuseq._device import CPU
from cuseq._device.cpu import runnable_builds
from tests.cpu import compiler

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86")
STABLE_ABI = ["-DPy_LIMITED_API=0x030b0000"] * (sys.version_info >= (3, 11))


@on_x86
def test_the_widest_build_that_the_processor_lists_comes_first():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"AVX-512": {"avx512f", "avx512dq", "avx512vl", "avx512bw"}, "AVX2": {"avx2", "fma"}, "SSE2": set()}
    expected = [name for name, needed in needs.items() if needed <= flags]
    assert [build.instructions for build in runnable_builds()] == expected


IMPORT_EVERY_BUILD = """
import importlib, cuseq
from cuseq._device import CPU
for build in ("baseline", "avx2", "avx512"):
    try:
        importlib.import_module(f"cuseq._device._{build}")
    except ImportError as error:
        print(error)
print(CPU.kernels.instructions, cuseq.Ragged.from_list([[1.0] * 99]).sum(axis=1))
"""


@on_x86
@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "best", "lacking"), [("Nehalem", "SSE2", ["AVX2", "AVX-512"]), ("Haswell", "AVX2", ["AVX-512"])]
)
def test_an_older_processor_refuses_the_wider_builds_and_runs_its_own(cpu, model, best, lacking):
    if not shutil.which("qemu-x86_64"):
        pytest.skip("needs qemu-x86_64")
    command = ["qemu-x86_64", "-cpu", model, sys.executable, "-c", IMPORT_EVERY_BUILD]
    # A setting that names OpenBLAS's kernels is for the real processor.
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_CORETYPE"}
    run = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=600)
    refusals = [f"this build of cuseq's kernels needs {name}, which this CPU lacks" for name in lacking]
    assert (run.returncode, run.stdout.splitlines()) == (0, [*refusals, f"{best} [99.]"]), run.stderr


def test_show_config_names_the_kernels(cpu, capsys):
    cuseq.show_config()
    shown = capsys.readouterr().out
    assert "\ncpu: compiled for " in shown
    assert "viterbi_cpu up to 65,536\n" in shown


def test_without_them_show_config_says_so_in_one_line(numpy, capsys):
    cuseq.show_config()
    (line,) = [line for line in capsys.readouterr().out.splitlines() if "compiled" in line]
    assert line.startswith("cpu: NumPy only") and "without its compiled CPU kernels" in line


def test_without_them_the_first_use_warns_and_names_the_remedy(monkeypatch):
    monkeypatch.setattr("cuseq._device.cpu.runnable_builds", lambda: iter([]))
    host = type(CPU)()
    with pytest.warns(RuntimeWarning, match="without its compiled CPU kernels.*Install one of its wheels") as warned:
        assert host.kernels is None and host.kernels is None
    assert len(warned) == 1


def test_a_kernel_refuses_an_array_that_it_would_misread(build):
    offsets, out = np.array([0, 2]), np.zeros(1, np.float32)
    for wrong in (np.zeros(2), np.zeros(9, np.uint8)[1:].view(np.float32), np.zeros(4, np.float32)[::2]):
        with pytest.raises((TypeError, ValueError), match=r"another type|aligned|contiguous"):
            build.sum_float32((wrong, offsets, 1, 1), out, 1)


def test_running_out_of_scratch_memory_is_a_memory_error(build):
    with pytest.raises(MemoryError, match="scratch"):
        build.max_float32((np.zeros(0, np.float32), np.zeros(2, np.int64), 1, 2**50), np.zeros(0, np.float32), 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "flags"),
    [("aarch64-linux-gnu-g++", []), pytest.param("clang++", ["-march=x86-64-v4", *STABLE_ABI], marks=on_x86)],
    ids=str,
)
def test_other_compilers_give_no_warning(program, flags):
    """The test of the install does the same for this machine's own g++."""
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    library = compiler.built(compiler.SOURCES / "module.cpp", [*compiler.MODULE, *flags], program)
    assert (b"NEON" in library.read_bytes()) == program.startswith("aarch64")


@pytest.mark.slow
def test_the_pool_under_thread_sanitizer():
    program = compiler.built(Path(__file__).with_name("pool_stress.cpp"), ["-O1", "-g1", "-fsanitize=thread"])
    # ThreadSanitizer cannot place its shadow memory under every randomised layout.
    run = subprocess.run(["setarch", "-R", program], capture_output=True, text=True, timeout=600)
    assert (run.returncode, run.stdout, run.stderr) == (0, "2400\n", "")
