"""The benchmark's peak memory, against what each library says that it allocated."""

import sys
import tracemalloc

import numpy as np
import pytest
import torch

import cuseq
from benchmarks import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="peak memory comes from /proc")


def warm_peak(call):
    call()
    return memory.weighed(call, np)[1]


def test_pytorchs_temporaries_count():
    assert warm_peak(lambda: torch.ones(5_000_000).sum()) == pytest.approx(20e6, rel=0.1)


def test_the_gates_that_pytorchs_lstm_keeps_count():
    """oneDNN holds them in a workspace that no result shows."""
    lstm, x = torch.nn.LSTM(4, 64), torch.ones(100, 100, 4)
    output_bytes = 100 * 100 * 64 * 4
    assert warm_peak(lambda: lstm(x)[0].sum().backward()) > 5 * output_bytes


def test_our_kernels_scratch_counts(cpu):
    """The packed weights are far larger than the result, and than a few huge pages."""
    x, weights = np.zeros((32, 3 * 2048), np.float32), np.ones((3 * 2048, 2048), np.float32)

    def call():
        return cuseq.gru(x, None, weights, lengths=[1] * 32)

    peak = warm_peak(call)
    tracemalloc.start()
    call()
    traced = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert traced > weights.nbytes and peak == pytest.approx(traced, rel=0.2)
