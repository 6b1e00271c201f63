"""Where our kernels cannot run on a GPU, PyTorch's own operations give the answer."""

import contextlib

import pytest
import torch
import torchcrf

import cuseq.torch
from cuseq._device import find
from cuseq.torch import _fallback
from tests.emulator.machine import TURING
from tests.pytorch.common import assert_close, jagged, packed, sequences, with_gradients
from tests.pytorch.recurrent import answers, called, initial, one_at_a_time, twins
from tests.pytorch.test_episodes import assert_alike, rollout


def lacking_cupy():
    raise RuntimeError("needs CuPy")


@pytest.fixture(params=["capture", "sm_70", "ROCm", "needs CuPy"])
def obstacle(request, emulated, torch_gpu, monkeypatch):
    """A context that checks that nothing is launched, and that a lack of the machine's gives one warning."""

    @contextlib.contextmanager
    def during_capture():
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream), torch_gpu.current():
            stream.stream.begin_capture()
            yield

    @contextlib.contextmanager
    def warning_once():
        with pytest.warns(RuntimeWarning, match=f"{request.param}; PyTorch's own operations run instead") as caught:
            yield
        assert [warning.category for warning in caught].count(RuntimeWarning) == 1

    if request.param == "sm_70":
        emulated.emulator.card = TURING._replace(architecture=70)
    if request.param == "ROCm":
        monkeypatch.setattr(torch.version, "hip", "7.0")
    if request.param == "needs CuPy":
        monkeypatch.setattr(find, "working_cupy", lacking_cupy)
    torch.manual_seed(0)
    record = emulated.emulator.start_record()
    yield during_capture() if request.param == "capture" else warning_once()
    _fallback._lack_of_support.cache_clear()
    assert not record.launches


def test_the_recurrent_modules(obstacle, mode):
    ours, theirs = twins(mode, num_layers=2, bidirectional=True)
    x, start = sequences([3, 3], 3), initial(ours, 2)
    with obstacle:
        for form in (packed, lambda parts: torch.stack(parts, 1)):
            assert_close(answers(ours, form, x, start), answers(theirs, form, x, start), atol=0)
        assert_alike(ours, theirs, *rollout(ours))
        output, *lasts = called(ours, jagged(x), start)
    assert_close([output.values(), *lasts], one_at_a_time(theirs, x, start))


def test_the_crf(obstacle):
    ours, theirs = cuseq.torch.CRF(3).double(), torchcrf.CRF(3).double()
    ours.load_state_dict(theirs.state_dict())
    given = torch.randn(4, 2, 3).double(), torch.randint(3, (4, 2)), torch.arange(4)[:, None] < torch.tensor([4, 2])
    with obstacle:
        assert_close(*(with_gradients([crf(*given)], crf.parameters()) for crf in (ours, theirs)))
        paths = ours.decode(given[0], given[2], as_tensor=True)
    assert [path[path >= 0].tolist() for path in paths.T] == theirs.decode(given[0], given[2])


def test_the_functions(obstacle):
    x, lengths = torch.randn(5, 3).double().requires_grad_(), torch.tensor([3, 2])
    ctc = x.log_softmax(1)[:, None], torch.tensor([[1, 2]]), [5], [2]
    with obstacle:
        found = [
            cuseq.torch.segment_reduce(x, lengths, "sum"),
            cuseq.torch.segment_softmax(x, lengths=lengths),
            cuseq.torch.linear_scan(x, 1.0, lengths=lengths),
            cuseq.torch.ctc_loss(*ctc),
        ]
        found = with_gradients(found, [x])
    parts = x.split([3, 2])
    expected = [
        torch.stack([part.sum(0) for part in parts]),
        torch.cat([part.softmax(0) for part in parts]),
        torch.cat([part.cumsum(0) for part in parts]),
        torch.nn.functional.ctc_loss(x.log_softmax(1)[:, None], *ctc[1:]),
    ]
    assert_close(found, with_gradients(expected, [x]))


def test_a_real_cuda_graph_replays_on_new_input(real_gpu, torch_gpu, mode):
    ours, theirs = twins(mode, "cuda", num_layers=2)
    x, graph = torch.zeros(5, 2, 3, dtype=torch.float64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.no_grad():
        for module in (ours, theirs):  # cuDNN cannot start during a capture
            called(module, x)
        with torch.cuda.graph(graph):
            replayed = called(ours, x)
        x.normal_()
        graph.replay()
        assert_close(replayed, called(theirs, x))
