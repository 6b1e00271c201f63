import pytest
import torch


@pytest.fixture(params=["cpu", "cuda"])
def where(request):
    """A torch device, with the seed set."""
    if request.param == "cuda":
        request.getfixturevalue("cuda")
        if not torch.cuda.is_available():
            pytest.skip("this PyTorch was built without CUDA")
    torch.manual_seed(0)
    return torch.device(request.param)
