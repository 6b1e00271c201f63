"""What a backward pass may skip or overwrite, and what its caller may."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from cuseq._ops import rnn
from tests.pytorch.common import assert_close
from tests.pytorch.recurrent import twins

OPTIONS = {"num_layers": 2, "bidirectional": True}


def loss_of(model, x):
    return model(x)[0].sum()


@pytest.mark.parametrize("frozen", ["input", "weights", "weight_hh_l1"])
@pytest.mark.parametrize("bias", [True, False])
def test_only_some_gradients_are_needed(where, mode, frozen, bias):
    x = torch.randn(5, 2, 3, dtype=torch.float64, device=where, requires_grad=frozen != "input")

    def gradients(model):
        for name, parameter in model.named_parameters():
            parameter.requires_grad_(frozen not in ("weights", name))
        return torch.autograd.grad(loss_of(model, x), [each for each in (x, *model.parameters()) if each.requires_grad])

    assert_close(*map(gradients, twins(mode, where, bias=bias, **OPTIONS)))


def test_a_retained_graph_gives_its_gradients_again(where, mode):
    ours, theirs = twins(mode, where, **OPTIONS)
    x = torch.randn(5, 2, 3, dtype=torch.float64, device=where)
    expected, loss = torch.autograd.grad(loss_of(theirs, x), list(theirs.parameters())), loss_of(ours, x)
    for retains in (True, True, False):
        assert_close(torch.autograd.grad(loss, list(ours.parameters()), retain_graph=retains), expected)


def test_a_backward_pass_that_was_interrupted_can_be_run_again(cpu, mode, monkeypatch):
    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    ours, theirs = twins(mode)
    x, run = torch.randn(5, 2, 3, dtype=torch.float64), rnn.backward.run
    loss = loss_of(ours, x)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rnn.backward, "run", interrupted)
        loss.backward()
    expected = torch.autograd.grad(loss_of(theirs, x), list(theirs.parameters()))
    assert_close(torch.autograd.grad(loss, list(ours.parameters())), expected)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpointing(cpu, mode, use_reentrant):
    def gradients(model):
        own = x.clone().requires_grad_()
        checkpoint(loss_of, model, own, use_reentrant=use_reentrant).backward()
        return [each.grad for each in (own, *model.parameters())]

    x = torch.randn(5, 2, 3, dtype=torch.float64)
    assert_close(*map(gradients, twins(mode, **OPTIONS)))


def test_a_batch_first_input_may_be_changed_in_place(cpu, mode):
    def gradients(model):
        own = x.clone()
        own += model(own)[0][..., :3]
        return torch.autograd.grad(own.square().sum(), [x, *model.parameters()])

    x = torch.randn(2, 5, 3, dtype=torch.float64, requires_grad=True)
    assert_close(*map(gradients, twins(mode, batch_first=True)))


def test_a_batch_first_input_may_come_from_inference_mode(cpu, mode):
    with torch.inference_mode():
        x = torch.randn(2, 5, 3, dtype=torch.float64)
    models = twins(mode, batch_first=True)
    assert_close(*(torch.autograd.grad(loss_of(model, x), list(model.parameters())) for model in models))
