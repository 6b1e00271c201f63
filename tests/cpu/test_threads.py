"""How many threads the kernels use, and that they live beside the threads and processes of others."""

import concurrent.futures
import os
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch

import cuseq
from cuseq._device import threads
from tests.recurrent import reference
from tests.trust.operations import bits

pytestmark = pytest.mark.usefixtures("cpu")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, affinities and fork")
LENGTHS = [20] * 100
CASE = reference.random_case(LENGTHS, 64) | {"lengths": LENGTHS}
PRELUDE = """
import os, numpy as np, cuseq
def count(): return len(os.listdir("/proc/self/task"))
def decode(rows):
    return cuseq.viterbi(np.ones((rows, 40), "f"), np.eye(40, dtype="f"), lengths=[10] * (rows // 10))[0].sum()
"""
# Each daemon ends when it next asks for the GIL, with a kernel's frames on its stack.
DAEMONS_IN_KERNELS = """
import threading, numpy as np, cuseq
x, begun = cuseq.Ragged.from_lengths(np.ones(2_000_000, "f"), [1000] * 2000), threading.Barrier(5)
def compute():
    x.cumsum(axis=1), begun.wait()
    while True:
        x.cumsum(axis=1)
for _ in range(4):
    threading.Thread(target=compute, daemon=True).start()
begun.wait()
for _ in range(20):
    x.cumsum(axis=1)
"""


def printed(script, **settings):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"} | settings
    command = [sys.executable, "-c", PRELUDE + script]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True, timeout=120
    ).stdout.split()


@on_linux
@pytest.mark.parametrize(("asked", "expected"), [("3", "3"), ("5,2", "5"), ("0", "1"), ("many", "1"), ("9999", "256")])
def test_the_default_is_omp_num_threads_or_else_the_cores_allowed(asked, expected):
    script = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(cuseq.get_num_threads())"
    assert printed(script, OMP_NUM_THREADS=asked, OPENBLAS_NUM_THREADS="1") == [expected]


@on_linux
def test_small_calls_start_no_thread_and_large_ones_as_many_as_allowed():
    script = """
cores = len(os.sched_getaffinity(0))
print(cuseq.get_num_threads() == min(cores, cuseq._device.threads.cores_in_quota() or cores))
before = count()
for allowed, rows in (4, 50), (1, 20_000), (4, 20_000), (2, 20_000):
    cuseq.set_num_threads(allowed), decode(rows), print(cuseq.get_num_threads(), count() - before)
"""
    assert printed(script) == ["True", *["4", "0", "1", "0", "4", "3", "2", "3"]]


@on_linux
def test_a_forked_child_has_workers_of_its_own_even_while_the_parent_is_busy():
    script = """
import threading
cuseq.set_num_threads(3)
expected = decode(20_000)
threading.Thread(target=lambda: [decode(20_000) for _ in iter(int, 1)], daemon=True).start()
for _ in range(10):
    if not (child := os.fork()):
        os._exit(count() if decode(20_000) == expected else 99)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert printed(script) == ["3"] * 10


@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (257, ValueError), (2.0, TypeError), (None, TypeError)])
def test_a_bad_count_is_refused(n, error):
    before = cuseq.get_num_threads()
    with pytest.raises(error, match="n must be"):
        cuseq.set_num_threads(n)
    assert cuseq.get_num_threads() == before


def test_eight_callers_share_the_workers(on_threads):
    expected = bits(on_threads(1, cuseq.gru, **CASE))
    cuseq.set_num_threads(4)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: bits(cuseq.gru(**CASE)), range(32))) == [expected] * 32


def test_the_gil_is_released(build):
    """No thread is ever made to yield here, so this one can run only while the other is inside the kernel."""
    values, offsets, out = np.ones(1 << 22, np.float32), np.array([0, 1 << 22]), np.zeros(1, np.float32)
    go, seen, calls = threading.Event(), [], []

    def work():
        go.wait()
        while not seen and len(calls) < 1000:
            calls.append(build.sum_float32((values, offsets, 1, 1), out, 1))

    interval, other = sys.getswitchinterval(), threading.Thread(target=work)
    sys.setswitchinterval(1000)
    try:
        other.start(), go.set()
        while not calls:
            other.join(0.001)
        seen.append(len(calls))
        other.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen[0] < 1000


def last_state(_):
    return cuseq.gru(**CASE)[1]


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_data_loader_workers(on_threads):
    expected = on_threads(3, last_state, None)
    loader = torch.utils.data.DataLoader(range(4), collate_fn=last_state, num_workers=2, timeout=120)
    assert bits(loader) == bits([expected] * 4)


def test_the_modules_follow_pytorch(on_threads, monkeypatch):
    seen, allowed = set(), threads.allowed
    monkeypatch.setattr(threads, "allowed", lambda: seen.add(allowed()) or allowed())
    monkeypatch.setattr(torch, "get_num_threads", lambda: 5)
    gru, crf = cuseq.torch.GRU(2, 3), cuseq.torch.CRF(3)
    states, _ = on_threads(2, gru, torch.ones(4, 1, 2))
    crf(states, torch.ones(4, 1, dtype=int)).backward()
    crf.decode(states)
    assert seen == {5}
    assert cuseq.get_num_threads() == 2


@on_linux
def test_the_modules_run_on_the_threads_of_pytorch_but_after_a_fork_on_their_own():
    script = """
import torch, cuseq.torch
torch.set_num_threads(3)
torch.set_grad_enabled(False)
gru, x = cuseq.torch.GRU(64, 64, batch_first=True), torch.randn(200, 20, 64).exp()
before, expected = count(), gru(x)[0].numpy().tobytes()
assert count() == before
if not os.fork():
    os._exit(gru(x)[0].numpy().tobytes() != expected or count() != 3)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", PRELUDE + script], check=True, timeout=120)


@on_linux
@pytest.mark.slow
@pytest.mark.parametrize(("parent", "child"), [("ours", "theirs"), ("theirs", "ours")])
def test_borrowed_threads_hang_no_child(parent, child):
    script = f"""
import os, signal, torch
torch.set_num_threads(2)
def ours():
    import cuseq.torch
    cuseq.torch.GRU(16, 64, batch_first=True)(torch.randn(16, 20, 16))
def theirs():
    torch.ones(2_000_000).add_(1)
{parent}()
if not os.fork():
    signal.alarm(60)
    {child}()
    os._exit(0)
assert os.wait()[1] == 0
{parent}()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_workers_round_as_their_caller_does(on_threads):
    tiny = cuseq.Ragged.from_lengths(np.full(400_000, 1e-40, np.float32), [4] * 100_000)
    assert on_threads(3, tiny.sum, axis=1).all()
    torch.set_flush_denormal(True)
    try:
        assert not tiny.sum(axis=1).view(np.int32).any()
    finally:
        torch.set_flush_denormal(False)


def test_python_exits_cleanly_while_daemon_threads_are_in_kernels():
    subprocess.run([sys.executable, "-c", DAEMONS_IN_KERNELS], check=True, timeout=120)
