import contextlib

import pytest
import torch

from cuseq.torch import _fallback


@pytest.fixture(autouse=True)
def forget_the_gpus():
    """A GPU that one test found unsupported would send every later test to PyTorch's operations."""
    _fallback._lack_of_support.cache_clear()


@pytest.fixture(params=["cpu", "cuda"])
def where(request):
    """A torch device, with the seed set."""
    is_posing = request.param == "cuda" and request.getfixturevalue("torch_gpu").emulator
    torch.manual_seed(0)
    # These tests then name no CUDA device, and Dynamo mistraces the mode that would translate one.
    with torch.overrides._pop_mode_temporarily() if is_posing else contextlib.nullcontext():
        yield torch.device("cpu" if is_posing else request.param)


@pytest.fixture(params=["GRU", "LSTM"])
def mode(request):
    """The name of a recurrent module, with the seed set."""
    torch.manual_seed(0)
    return request.param
