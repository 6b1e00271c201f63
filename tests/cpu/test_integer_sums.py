"""Every instruction set and every width rounds to the same 16-bit integers, and sums them exactly."""

import functools
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

import setup
from cuseq._device.cpu import runnable_builds
from tests.cpu import compiler

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent


def built(flags, program="g++"):
    return compiler.built(HERE / "integer_sums.cpp", flags, program)


def printed(*command):
    run = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout.splitlines()


@functools.cache
def on_plain_instructions(vector_bytes):
    program = built([*compiler.SANITIZERS, f"-DVECTOR_BYTES={vector_bytes}", "-Wno-psabi"])
    _, hashes = printed(program)
    return hashes


@pytest.mark.parametrize("vector_bytes", [32, 64])
def test_every_width(vector_bytes):
    assert on_plain_instructions(vector_bytes) == on_plain_instructions(16)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86")
@pytest.mark.parametrize(
    ("name", "instructions", "vnni"),
    [("baseline", "SSE2", False), ("avx2", "AVX2", False), ("avx512", "AVX-512", False), ("avx512", "AVX-512", True)],
)
def test_on_x86(name, instructions, vnni):
    kernels = {each.instructions: each for each in runnable_builds()}.get(instructions)
    if not kernels or (vnni and not kernels.has_vnni()):
        pytest.skip("this processor lacks the instructions")
    program = built(setup.BUILDS[name])
    assert printed(program, *["vnni"] * vnni) == [instructions, on_plain_instructions(16)]


def test_on_arm():
    if not (shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")):
        pytest.skip("needs aarch64-linux-gnu-g++ and qemu-aarch64")
    program = built(["-static"], "aarch64-linux-gnu-g++")
    assert printed("qemu-aarch64", program) == ["NEON", on_plain_instructions(16)]
