import importlib
import types

import pytest

from benchmarks import __main__ as command
from benchmarks.harness import Bench


def failures(bench):
    assert bench.cases
    return {
        name: result["failure"]
        for case in bench.cases
        for name, result in case["results"].items()
        if "failure" in result and "absent" not in result
    }


def assert_goals_name_real_peers(suite, bench, device):
    for goal in getattr(suite, "GOALS", []):
        if goal.device == device:
            assert set(goal.peers) <= {n for case in bench.cases if case["job"] == goal.job for n in case["results"]}


@pytest.mark.parametrize("name", command.suites())
@pytest.mark.parametrize("place", ["numpy", "cuda"])
def test_every_contender_is_right(request, name, place):
    device = request.getfixturevalue(place).name.partition(":")[0]
    suite, bench = importlib.import_module(f"benchmarks.{name}"), Bench(device, quick=True)
    suite.run(bench)
    assert not failures(bench)
    assert_goals_name_real_peers(suite, bench, device)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gru", "viterbi", "tagger", "training"])
def test_the_gpu_half_in_the_emulator(emulator, monkeypatch, name):
    """Our side runs on the emulated GPU, and PyTorch's on the CPU, where only a CUDA graph cannot be had."""
    from benchmarks import tagger

    emulator.orders = (0,)
    cupy, make_tagger = emulator.cupy, tagger.Tagger
    pool = types.SimpleNamespace(used_bytes=int, free_all_blocks=int, malloc=None)
    cupy.get_default_memory_pool, cupy.cuda.set_allocator = lambda: pool, lambda allocator: None
    cupy.cuda.runtime.deviceSynchronize = cupy.cuda.Device().synchronize
    monkeypatch.setattr(tagger, "Tagger", lambda model, device: make_tagger(model, "cuda"))
    suite, bench = importlib.import_module(f"benchmarks.{name}"), Bench("cuda", quick=True)
    bench.device = "cpu"
    suite.run(bench)
    assert set(failures(bench)) <= {"padded, CUDA graph"}, failures(bench)
    assert_goals_name_real_peers(suite, bench, "cuda")
