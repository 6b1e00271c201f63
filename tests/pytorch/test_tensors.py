"""Tensors as arrays, and the modules' path to a GPU."""

import numpy as np
import pytest
import torch

from cuseq._device.tensors import beside, from_tensor, to_tensor
from cuseq.torch import CRF, GRU, _operations
from tests.pytorch.common import assert_close, packed, sequences, with_gradients


@pytest.mark.parametrize("dtype", [torch.bool, torch.int32, torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("shape", [(), (0, 3), (4, 3)])
def test_round_trips_copy_nothing(where, dtype, shape):
    tensor = (torch.rand(shape, device=where) * 9).to(dtype).t()
    array = from_tensor(tensor)
    assert array.dtype.name == str(dtype).removeprefix("torch.")
    with beside(tensor):
        inside = to_tensor(from_tensor(tensor))
    for back in (to_tensor(array), inside):
        assert_close(back, tensor, atol=0)
        assert back.data_ptr() == tensor.data_ptr() or not tensor.numel()


def test_what_torch_cannot_share_is_copied():
    assert to_tensor(np.arange(3)[::-1]).tolist() == [2, 1, 0]
    locked = np.broadcast_to(np.float32(1), 3)
    assert to_tensor(locked).add_(1).tolist() == [2, 2, 2] and locked[0] == 1
    with pytest.raises(ValueError, match="not on meta"):
        from_tensor(torch.empty(1, device="meta"))
    with pytest.raises(TypeError, match="cannot hold"):
        to_tensor(np.array(["a"]))


@pytest.mark.parametrize("where", ["cuda"], indirect=True)
def test_cupy_works_on_the_stream_and_in_the_memory_of_torch(where, cuda):
    stream, before = torch.cuda.Stream(), cuda.xp.cuda.get_current_stream()
    with torch.cuda.stream(stream), beside(torch.ones(1, device=where)):
        assert cuda.xp.cuda.get_current_stream().ptr == stream.cuda_stream
        allocated = torch.cuda.memory_allocated()
        tensor = to_tensor(cuda.xp.arange(4096, dtype="float32")[1::2])
        assert torch.cuda.memory_allocated() >= allocated + 4 * 4096
        assert tensor.tolist() == list(range(1, 4096, 2))
    assert cuda.xp.cuda.get_current_stream() is before


@pytest.mark.parametrize("bidirectional", [False, True])
def test_the_modules_run_the_kernels_and_wait_only_to_check_tags(emulated, monkeypatch, bidirectional):
    """CPU tensors stand in for CUDA ones, and are copied where DLPack would share them."""
    torch.manual_seed(0)
    gru, crf = GRU(3, 4, bidirectional=bidirectional).double(), CRF(4).double()
    x, tags = packed(sequences([2, 5, 3], 3)), torch.randint(4, (5, 2))

    def answers():
        states, last = gru(x)
        emissions = states.data[:, :4].reshape(5, 2, 4)
        found = with_gradients([crf(emissions, tags), last], [*gru.parameters(), *crf.parameters()])
        return *found, crf.decode(emissions, as_tensor=True)

    expected = answers()
    monkeypatch.setattr(_operations, "from_tensor", lambda tensor: emulated.put(from_tensor(tensor)))
    monkeypatch.setattr(_operations, "to_tensor", lambda array: to_tensor(array.host))
    emulated.emulator.start_record()
    with emulated.xp.cuda.Device(1):
        assert_close(answers(), expected)
    assert emulated.emulator.record.waits == 1
