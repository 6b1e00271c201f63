"""Which implementation serves a call, and what the log says of it."""

import logging

import numpy as np
import pytest

import cuseq
from cuseq._device import Gpu
from cuseq._ops.table import forced
from tests.emulator import HOPPER
from tests.recurrent import reference


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.DEBUG, "cuseq")
    return caplog


def run_gru(device, lengths, hidden):
    cuseq.gru(**device.put(reference.random_case(lengths, hidden)), lengths=lengths)


def test_the_log_says_why_the_better_ones_did_not_serve(emulated, log):
    emulated.emulator.card, emulated.emulator.dry = HOPPER, True
    run_gru(emulated, [9, 2], 256)
    run_gru(emulated, [1] * 200, 256)
    no_block = "; not rnn_solo: the weights do not fit in one block"
    assert log.messages == [
        f"rnn runs on rnn_cluster{no_block}",
        f"rnn runs on rnn_grid{no_block}; not rnn_cluster: the sequences are too many for the clusters",
    ]


def test_on_the_cpu_the_rows_and_the_dtype_decide(cpu, log):
    run_gru(cpu, [1], 4)
    run_gru(cpu, [500], 4)
    for dtype, rows in (np.float16, 2), (np.int8, 2), (np.int8, 500):
        cuseq.segment_reduce(np.ones(rows, dtype), [rows], "max")
    kernels = [record.kernel for record in log.records]
    assert kernels == ["rnn_in_place", "rnn_cpu", "segment_cpu", "segment_signed", "numpy"]
    assert "no kernel takes int8" in log.messages[-1]


def test_a_forced_implementation_runs_or_raises(emulated, log):
    emulated.emulator.dry = True
    with forced("rnn_grid"):
        run_gru(emulated, [2], 4)
    with forced("rnn_solo"), pytest.raises(NotImplementedError, match="not rnn_solo: the weights do not fit"):
        run_gru(emulated, [2], 256)
    run_gru(emulated, [2], 4)
    assert [record.kernel for record in log.records] == ["rnn_grid", "rnn_solo"]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: cuseq.gru(x, w[:9], w[:9], lengths=[1, 2]),
        lambda x, w: cuseq.gru_gradients(x, w[:9], w[:9], d_states=x, lengths=[1, 2]),
        lambda x, w: cuseq.viterbi(x, w[:3], lengths=[1, 2]),
        lambda x, w: cuseq.crf_gradients(x, [0, 1, 2], w[:3], lengths=[1, 2], weights=[1, 2]),
    ],
)
def test_a_padded_call_enters_its_device_once(emulated, monkeypatch, call):
    x, weights = emulated.put([np.ones((2, 2, 3), np.float32), np.ones((9, 3), np.float32)])
    entries, enter = [], Gpu.__enter__
    monkeypatch.setattr(Gpu, "__enter__", lambda gpu: entries.append(gpu.name) or enter(gpu))
    call(x, weights)
    assert entries == [emulated.name]
