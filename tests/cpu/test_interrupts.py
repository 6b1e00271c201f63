"""A signal is handled in the middle of a long kernel. Each test runs in a child, which is killed if it computes on."""

import os
import subprocess
import sys

import numpy as np
import pytest

from cuseq._device import CPU

pytestmark = pytest.mark.usefixtures("cpu")
PRELUDE = """
import os, signal, threading, numpy as np, cuseq
from cuseq._device import CPU
from cuseq._ops.table import forget_choices
if os.name == "posix":
    import resource
    resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
PARENT = os.getpid()

def zeros(*shape): return np.zeros(shape, "f")
def ctc(function, *rows):
    targets = cuseq.Ragged.from_lengths(np.arange(sum(rows) // 4) % 2 + 1, [each // 4 for each in rows])
    return function(zeros(sum(rows), 3) - 1, targets, lengths=rows)
def lstm(function, *rows):
    return function(zeros(sum(rows), 1), zeros(8192, 1), np.ones((8192, 2048), "f"), lengths=rows)
def small():
    return cuseq.gru(np.ones((4000, 64), "f"), *np.full((2, 192, 64), 0.01, "f"), lengths=[20] * 200)[1].tobytes()

def signal_inside(name, handler):
    '''Signals keep coming from the time that this kernel has begun, and `handler` gets those that fall inside it.'''
    kernel = getattr(CPU.kernels, name)
    def keep_signalling(ended):
        while not ended.wait(0.02):
            signal.raise_signal(signal.SIGINT)
    def run(*arguments):
        ended = threading.Event()
        sender = threading.Thread(target=keep_signalling, args=[ended])
        sender.start()
        try:
            return kernel(*arguments)
        finally:
            if os.getpid() == PARENT:
                ended.set(), sender.join()
    setattr(CPU.kernels, name, run)
    forget_choices()
    signal.signal(signal.SIGINT, lambda number, frame: frame.f_code is run.__code__ and handler(number, frame))

def is_stopped(name, job):
    def interrupt_once(*_):
        signal.signal(signal.SIGINT, lambda *_: None)  # a second would skip the end of `run`
        raise KeyboardInterrupt
    signal_inside(name, interrupt_once)
    try:
        job()
    except KeyboardInterrupt:
        return True
"""
# Each would take minutes.
JOBS = {
    "ctc_align_float32": "ctc(cuseq.ctc_align, *[200_000] * 40)",
    "ctc_forward_float32": "ctc(cuseq.ctc_log_likelihood, 2_000_000)",
    "viterbi_nbest_float32": "cuseq.viterbi_nbest(zeros(10_000, 8192), zeros(8192, 8192), 2, lengths=[10_000])",
    "search_batch": "cuseq.CTCDecoder(['', *'abcdefgh'], beam=10_000).decode(zeros(2, 100_000, 9))",
    "lstm_forward_float32": "lstm(cuseq.lstm, 100_000)",
    "lstm_backward_float32": "lstm(cuseq.lstm_gradients, 50_000)",
}


def run(script):
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    done = subprocess.run([sys.executable, "-c", PRELUDE + script], capture_output=True, env=environment, timeout=600)
    assert (done.returncode, done.stderr.decode()) == (0, "")


@pytest.mark.parametrize("kernel", JOBS)
def test_ctrl_c_stops_a_kernel_and_the_pool_still_works(kernel):
    run(f"""
if "backward" in "{kernel}":
    setattr(CPU.kernels, "{kernel}".replace("backward", "forward"), lambda *arguments: None)
before = small()
assert is_stopped("{kernel}", lambda: {JOBS[kernel]})
assert small() == before
""")


def test_ctrl_c_reaches_a_caller_that_only_waits():
    """The caller takes the longer sequence, which has no target and soon ends."""
    run("""
targets = cuseq.Ragged.from_lengths(np.arange(1_000_000) % 2 + 1, [0, 1_000_000])
job = lambda: cuseq.ctc_log_likelihood(zeros(4_000_001, 3) - 1, targets, lengths=[2_000_001, 2_000_000])
assert is_stopped("ctc_forward_float32", job)
""")


ON_TORCH_THREADS = """
import torch, cuseq.torch
def loss(rows, labels):
    scores = torch.randn(rows, 2, 3, generator=torch.Generator().manual_seed(0))
    targets = (torch.arange(2 * labels) % 2 + 1).view(2, labels)
    return cuseq.torch.ctc_loss(scores, targets, [rows, rows], [labels, labels], reduction="none").numpy()
"""


@pytest.mark.slow
def test_ctrl_c_stops_the_threads_of_pytorch():
    script = """
before = loss(2000, 500)
assert is_stopped("ctc_forward_float32", lambda: loss(2_000_000, 1_000_000))
assert (loss(2000, 500) == before).all() and torch.ones(2_000_000).add_(1).sum() == 4_000_000
"""
    run(ON_TORCH_THREADS + script)


HANDLER = """
handled = []
expected, of_small = job(), small()

def handler(*_):
    assert small() == of_small and np.float32(1e-30) * np.float32(1e-10) > 0
    if os.fork():
        handled.append(os.wait()[1])
    else:
        assert small() == of_small  # and then the child returns into the kernel

signal_inside("ctc_forward_float32", handler)
try:
    assert (job() == expected).all()
except RuntimeError as error:
    assert os.getpid() != PARENT and "only the parent can finish" in str(error)
assert not any(handled) and (handled or os.getpid() != PARENT)
"""


@pytest.mark.parametrize(
    "job",
    [
        "job = lambda: ctc(cuseq.ctc_log_likelihood, 50_000, 40_000)",
        pytest.param(ON_TORCH_THREADS + "job = lambda: loss(50_000, 12_000)", marks=pytest.mark.slow),
    ],
    ids=["pool", "pytorch"],
)
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_handler_may_call_cuseq_and_fork(job):
    run("import warnings; warnings.simplefilter('ignore', DeprecationWarning)\n" + job + HANDLER)


def test_another_thread_computes_on_and_does_not_hold_up_the_exit():
    run("""
kernel, begun = CPU.kernels.ctc_forward_float32, threading.Event()
CPU.kernels.ctc_forward_float32 = lambda *arguments: (begun.set(), kernel(*arguments))
other = threading.Thread(target=ctc, args=(cuseq.ctc_log_likelihood, 2_000_000, 2_000_000), daemon=True)
other.start(), begun.wait()
assert is_stopped("lstm_forward_float32", lambda: lstm(cuseq.lstm, 100_000))
assert other.is_alive()
""")


@pytest.mark.parametrize("wrong", [np.int32, np.uint32, np.dtype("f").newbyteorder(), np.float64])
def test_a_kernel_refuses_an_array_of_another_type(wrong):
    with pytest.raises(TypeError, match="another type"):
        CPU.kernels.sum_float32((np.ones(2, wrong), np.array([0, 2]), 1, 1), np.empty(1, "f"), 1)


def test_a_kernel_says_how_much_memory_it_lacks():
    with pytest.raises(MemoryError, match=f"{2**58} bytes"):
        CPU.kernels.sum_float32((np.ones(0, "f"), np.array([0]), 0, 2**55), np.empty(0, "f"), 1)
