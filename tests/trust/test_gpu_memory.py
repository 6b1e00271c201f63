"""Whose stream and whose memory: what only the real CuPy, on streams that lag behind the host, can get wrong."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from torch.nn.utils.rnn import PackedSequence, pack_sequence

import cuseq
from cuseq import Batch, Ragged
from cuseq._device.tensors import from_tensor, to_tensor
from cuseq.bert import process_eval_inputs
from tests.bert.reference import random_samples, rows_of
from tests.conftest import ROOT


def strided(gpu, values):
    return gpu.put(np.repeat(values, 2, axis=0))[::2]


def sparse_slice(gpu):
    import scipy.sparse

    return Batch({"a": scipy.sparse.csr_matrix(np.eye(4))}).to_device(gpu.name)[1:4]


DOWNLOADS = {
    "lengths": lambda gpu: Ragged.from_lengths(gpu.put(np.zeros(3)), strided(gpu, [1, 2])),
    "bert": lambda gpu: process_eval_inputs(gpu.put(rows_of(random_samples(4, 4), np.int32)), 4, 2, False),
    "sparse slice": sparse_slice,
    "to_device": lambda gpu: Ragged(strided(gpu, [1, 2]), [0, 2]).to_device("cpu"),
    "to_arrow": lambda gpu: Ragged(strided(gpu, [1, 2]), [0, 2]).to_arrow(),
    "repr": lambda gpu: repr(Ragged(strided(gpu, [1, 2]), [0, 2])),
    "pickle": lambda gpu: pickle.dumps(Ragged(strided(gpu, [1, 2]), [0, 2])),
    "pickled batch": lambda gpu: pickle.dumps(Batch({"a": strided(gpu, [1, 2])})),
    "mask": lambda gpu: Ragged.from_padded(gpu.put(np.ones((2, 2))), mask=strided(gpu, np.tri(2, dtype=bool))),
}


@pytest.fixture
def stream(gpu):
    """One of the caller's own, chosen with `use`, on the current GPU."""
    with gpu.current():
        previous = gpu.xp.cuda.get_current_stream()
        yield gpu.xp.cuda.Stream(non_blocking=True).use()
        previous.use()


@pytest.mark.parametrize("download", DOWNLOADS.values(), ids=DOWNLOADS)
def test_the_callers_stream_stays_after_a_strided_download(gpu, stream, download):
    download(gpu)
    assert gpu.xp.cuda.get_current_stream() is stream


def test_lengths_are_read_on_their_own_gpus_stream(emulated):
    with emulated.current():
        emulated.xp.cuda.Stream(non_blocking=True).use()
        lengths = emulated.put(np.array([1, 2])) + 1
    assert cuseq.LoD.from_lengths(lengths).lengths.tolist() == [2, 3]


def test_a_shallow_copy_shares_a_strided_view(device):
    view = strided(device, [1, 2])
    assert copy.copy(Ragged(view, [0, 2])).values is view
    assert copy.copy(Batch({"a": view}, data_id=3))["a"] is view


def apart(gpu, *views):
    """The same views, of which CuPy no longer knows that they share memory."""
    return [gpu.xp.from_dlpack(view) for view in views]


def test_overlap_is_seen_between_separate_imports(gpu):
    numbers = np.arange(3000)
    with gpu.current():
        memory = gpu.put(numbers)
        source, out = apart(gpu, memory[:-1], memory[1:])
        cuseq.scatter_rows(source, numbers[:-1], out=out)
        assert_array_equal(gpu.get(memory), [0, *numbers[:-1]])

        memory[...] = gpu.put(numbers)
        Ragged(out, [0, 2999])[0] = source
        assert_array_equal(gpu.get(memory), [0, *numbers[:-1]])

        memory[...] = gpu.put(numbers)
        np.negative(Ragged(source, [0, 2999]), out=Ragged(out, [0, 2999]))
        assert_array_equal(gpu.get(memory), [0, *-numbers[:-1]])


def test_out_may_be_the_index(device):
    order = np.random.default_rng(0).permutation(3000)
    index = device.put(order)
    cuseq.scatter_rows(device.put(np.arange(3000)), index, out=index)
    assert_array_equal(device.get(index), order.argsort())


@pytest.mark.parametrize("count", [3, 10_000])
def test_pinned_input_may_change_after_the_call(gpu, stream, count):
    import cupyx

    index, tags = cupyx.zeros_pinned(count, np.int64), cupyx.zeros_pinned(3, np.int64)
    emissions, transitions = np.arange(6.0).reshape(3, 2), np.zeros((2, 2))
    gathered = cuseq.gather_rows(gpu.put(np.array([5, 7])), index)
    scores = cuseq.crf_log_likelihood(gpu.put(emissions), tags, gpu.put(transitions), lengths=[3])
    index[:], tags[:] = 1, 1
    assert gpu.get(gathered).tolist() == [5] * count
    assert gpu.get(scores) == pytest.approx(-3 * np.log1p(np.e))


CAPTURED = {
    "cu_seqlens": Ragged.cu_seqlens,
    "a list": lambda x: x + [1.0],  # noqa: RUF005
    "a host index": lambda x: x[[1, 0]],
    "a download": repr,
}


@pytest.mark.parametrize("call", CAPTURED.values(), ids=CAPTURED)
def test_no_copy_is_captured(emulated, stream, call):
    x = emulated.put(Ragged(np.zeros((3, 1)), [0, 1, 3]))
    stream.begin_capture()
    with pytest.raises(RuntimeError, match="CUDA graph"):
        call(x)


@pytest.mark.parametrize("decimals", [0, 1, -1])
def test_bfloat16_is_rounded_in_its_own_dtype(device, decimals):
    values = np.array([0.26, 1.5, -2.5, 17], ml_dtypes.bfloat16)
    found = device.get(np.round(device.put(Ragged(values, [0, 4])), decimals)).values
    assert_array_equal(found, values.astype(np.float32).round(decimals).astype(values.dtype), strict=True)


@pytest.fixture(params=["cpu", "torch_gpu"])
def place(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64])
def test_lazy_tensors_are_resolved(place, dtype):
    values = (torch.tensor([1 + 2j, 3]) if dtype.is_complex else torch.tensor([1.0, 3])).to(place.name, dtype)
    zeros = torch._efficientzerotensor(2, dtype=dtype, device=place.name)
    for lazy, expected in [(torch._neg_view(values), -values), (zeros, 0 * values), (values.conj(), values.conj())]:
        assert place.get(from_tensor(lazy)).tolist() == expected.tolist()


def test_a_gradient_that_is_zero_by_its_formula(place):
    gru, x = cuseq.torch.GRU(2, 3, device=place.name), torch.ones(4, 2, device=place.name, requires_grad=True)
    gru(x)[0].sgn().sum().backward()
    assert x.grad.tolist() == [[0, 0]] * 4


def test_torch_does_not_reuse_memory_that_cupys_stream_still_reads(torch_gpu, stream):
    sequences = [torch.full((length, 512), float(length), device=torch_gpu.name) for length in (3, 2)]
    packed = pack_sequence(sequences)
    storage = packed.data.untyped_storage()  # to overwrite, as the next tensor would once the block was free
    x = Ragged.from_packed(packed)
    del packed
    gc.collect()
    storage.fill_(0)
    assert torch_gpu.get(x.values)[:, 0].tolist() == [3, 3, 3, 2, 2]


def test_an_array_holds_its_memory_and_not_the_graph(torch_gpu):
    leaf = torch.ones(3, device=torch_gpu.name, requires_grad=True)
    doubled, is_alive = leaf * 2, weakref.ref(leaf)
    with torch.no_grad():
        x = Ragged.from_packed(PackedSequence(doubled, torch.tensor([1, 1, 1])))
    doubled.data = torch.zeros_like(doubled)
    del leaf, doubled
    gc.collect()
    assert is_alive() is None
    assert torch_gpu.get(x.values).tolist() == [2, 2, 2]


def test_a_loan_that_ends_during_a_capture_adds_no_wait(emulated, torch_gpu, stream, monkeypatch):
    tensor, waits = to_tensor(emulated.put(np.arange(3))), []
    monkeypatch.setattr(type(stream), "wait_event", lambda *arguments: waits.append(arguments))
    monkeypatch.setattr(stream, "is_capturing", lambda: True)
    del tensor
    assert not waits
    monkeypatch.setattr(stream, "is_capturing", lambda: False)
    to_tensor(emulated.put(np.arange(3)))
    assert len(waits) == 3  # one as that loan starts, and one for each that has ended


def test_a_tensor_follows_the_work_of_cupys_stream(torch_gpu, stream):
    assert to_tensor(torch_gpu.put(np.arange(3)) + 1).tolist() == [1, 2, 3]


@pytest.mark.slow
def test_a_default_stream_for_each_thread(torch_gpu, monkeypatch):
    monkeypatch.setenv("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", "1")
    if torch_gpu.emulator:
        monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/emulator/site"))
    script = (
        "import cupy, torch, cuseq\n"
        "x = cuseq.Ragged.from_packed(torch.nn.utils.rnn.pack_sequence(torch.arange(4, device='cuda').view(2, 2)))\n"
        "with cuseq._device.tensors.as_torch_would(torch.ones(1, device='cuda')):\n"
        "    assert cupy.cuda.get_current_stream().ptr == cupy.cuda.runtime.streamLegacy\n"
        "print(x.device, (x + 1).to_packed().data.tolist())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT) == "cuda:0 [1, 3, 2, 4]\n"
