import importlib
import platform
import sys
import zipfile

import pytest

from benchmarks import __main__ as command
from benchmarks.harness import Bench
from cuseq._device import CPU


def failures(bench):
    assert bench.cases
    return {
        name: result["failure"]
        for case in bench.cases
        for name, result in case["results"].items()
        if "failure" in result and "absent" not in result
    }


def assert_goals_name_real_baselines(suite, bench, device):
    for goal in getattr(suite, "GOALS", []):
        if goal.device == device:
            assert set(goal.baselines) <= {
                n for case in bench.cases if case["job"] == goal.job for n in case["results"]
            }


def run_suite(name, device):
    suite, bench = importlib.import_module(f"benchmarks.{name}"), Bench(device, quick=True)
    if not bench.can_run(suite):
        pytest.skip("it is for the other device")
    suite.run(bench)
    assert_goals_name_real_baselines(suite, bench, device)
    return bench


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in command.suites() if name != "wheel"])
def test_every_contender_is_right(cpu, name):
    assert not failures(run_suite(name, "cpu"))


@pytest.mark.slow
@pytest.mark.parametrize("name", command.suites())
def test_every_contender_is_right_on_a_gpu(torch_gpu, name):
    if torch_gpu.emulator:
        torch_gpu.emulator.orders = (0,)
    with torch_gpu.current():
        failed = failures(run_suite(name, "cuda"))
    if torch_gpu.emulator:
        failed.pop("padded, CUDA graph", None)  # which a PyTorch that only poses cannot capture
    assert not failed


@pytest.mark.slow
def test_the_wheels_suite_runs_the_module_in_the_wheel(cpu, monkeypatch, tmp_path):
    with zipfile.ZipFile(tmp_path / f"cuseq-1-cp311-abi3-manylinux_2_28_{platform.machine()}.whl", "w") as wheel:
        wheel.write(CPU.kernels.__file__, f"{CPU.kernels.__spec__.name.replace('.', '/')}.abi3.so")
    monkeypatch.setattr("benchmarks.wheel.DIST", tmp_path)
    assert not failures(run_suite("wheel", "cpu"))


def test_a_missing_baseline_leaves_our_own_figure(cpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchcrf", None)
    results = run_suite("training", "cpu").cases[-1]["results"]
    assert "seconds" in results["cuseq"] and results["pytorch-crf"]["absent"]
