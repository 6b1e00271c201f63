import functools

import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

assert_close = functools.partial(torch.testing.assert_close, rtol=0, atol=1e-9)
HAS_TORCHSCRIPT = hasattr(torch.jit, "script")
needs_torchscript = pytest.mark.skipif(not HAS_TORCHSCRIPT, reason="this PyTorch has no torch.jit.script or trace")


def sequences(lengths, width, where="cpu", dtype=torch.float64):
    return [torch.randn(length, width, dtype=dtype).to(where) for length in lengths]


def jagged(tensors):
    return torch.nested.as_nested_tensor(list(tensors), layout=torch.jagged)


def packed(tensors, enforce_sorted=False):
    return pack_sequence(tensors, enforce_sorted=enforce_sorted)


def with_gradients(outputs, inputs):
    """The outputs, then the inputs' gradients under a fixed, uneven loss."""
    loss = sum((out * torch.arange(out.numel()).to(out).cos().view(out.shape)).sum() for out in outputs)
    return [*outputs, *torch.autograd.grad(loss, list(inputs))]
