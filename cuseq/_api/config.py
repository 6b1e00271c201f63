"""Reporting what this installation can do, and setting how many threads it may use."""

import bisect
import functools
import platform
import sys
from collections.abc import Callable

import numpy as np

from cuseq._device import CPU, Device, threads
from cuseq._device.driver import driver_version
from cuseq._device.find import all_gpus
from cuseq._layout.integers import whole_number
from cuseq._ops import crf, rnn
from cuseq._ops.table import Operation, Problem
from cuseq._version import __version__

_FLOAT32 = np.dtype(np.float32)


def show_config() -> None:
    """Print the versions in use, and each device with the kernels that run on it.

    If no GPU can be used, the last line says why.

    Examples:
        >>> cuseq.show_config()  # doctest: +ELLIPSIS
        cuseq ..., Python ..., NumPy ...
        cpu: ...
          float32 GRU, by H: ...
    """
    print(f"cuseq {__version__}, Python {platform.python_version()}, NumPy {np.__version__}, {sys.platform}")
    _show(CPU)
    try:
        gpus = all_gpus()
    except RuntimeError as error:
        print(f"Running on the CPU; {error}")
        return
    cupy = gpus[0].xp
    driver = driver_version()
    nvrtc = ".".join(map(str, cupy.cuda.nvrtc.getVersion()))
    print(f"CuPy {cupy.__version__}, NVRTC {nvrtc}, driver for CUDA {driver // 1000}.{driver % 1000 // 10}")
    for gpu in gpus:
        _show(gpu)


def set_num_threads(n: int) -> None:
    """Set the most threads that a call on the CPU may use.

    Results do not depend on the number of threads. `cuseq.torch` ignores this setting, and follows
    `torch.set_num_threads` instead.

    Args:
        n: The number of threads.

    Raises:
        ValueError: If `n` is less than 1 or above the [limit](limits.md).

    Examples:
        >>> previous = cuseq.get_num_threads()
        >>> cuseq.set_num_threads(1)
        >>> cuseq.get_num_threads()
        1
        >>> cuseq.set_num_threads(previous)
    """
    n = whole_number("n", n, least=1)
    if n > threads.MOST_THREADS:
        raise ValueError(f"n must be at most {threads.MOST_THREADS}, but is {n}")
    threads.choose(n)


def get_num_threads() -> int:
    """Return the most threads that a call on the CPU may use.

    Until `set_num_threads` is called, this is the value of `OMP_NUM_THREADS`. If that is not set, it is the number of
    cores that the process may run on.

    Examples:
        >>> cuseq.get_num_threads() >= 1
        True
    """
    return threads.allowed()


def _show(device: Device) -> None:
    def by_hidden(cell: rnn.Cell, operation: Operation[rnn.Problem] = rnn.forward) -> str:
        problem = functools.partial(rnn.Problem, device, cell, _FLOAT32, backward=False)
        return _kernels_by_size(operation, problem, rnn.MOST_HIDDEN)

    def by_tags(operation: Operation[crf.Problem]) -> str:
        problem = functools.partial(crf.Problem, device, _FLOAT32, _FLOAT32)
        return _kernels_by_size(operation, problem, crf.MOST_TAGS)

    print(f"{device.name}: {device.describe()}")
    print(f"  float32 GRU, by H: {by_hidden(rnn.GruCell())}")
    print(f"  float32 LSTM, by H: {by_hidden(rnn.LstmCell())}")
    print(f"  quantised, by H: {by_hidden(rnn.LstmCell(), rnn.forward_quantized)}")
    print(f"  Viterbi, by tags: {by_tags(crf.viterbi)}")
    print(f"  CRF, by tags: {by_tags(crf.forward)}")


def _kernels_by_size(operation: Operation[Problem], problem: Callable[[int], Problem], most: int) -> str:
    """List the implementations that are used for some size, each with the largest size that it supports."""
    found = []
    covered = 0
    for each in operation.implementations(problem(1).device):
        largest = bisect.bisect(range(1, most + 1), False, key=lambda size: bool(each.refuses(problem(size))))
        if largest > covered:
            found.append(f"{each.name} up to {largest:,}")
            covered = covered if each.defers else largest
    return ", ".join(found)
