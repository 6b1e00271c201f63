"""One GRU layer as a custom operation. Its weights are PyTorch's, with the directions' rows one after another."""

from typing import Any

import torch
from torch import Tensor

from cuseq._device.tensors import beside
from cuseq._ops import gru as ops
from cuseq.torch._operations import arrays, lod_of, operation, results


def _fake(x: Tensor, offsets: Tensor, w_ih: Tensor, w_hh: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    directions, hidden = _sizes(w_hh)
    return x.new_empty(x.shape[0], directions * hidden), x.new_empty(directions, offsets.shape[0] - 1, hidden)


def _save(ctx: Any, inputs: tuple[Tensor | None, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, output[0])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, d_states: Tensor | None, d_last: Tensor | None) -> tuple[Tensor | None, ...]:
    *inputs, states = ctx.saved_tensors
    found = iter(gru_backward(*inputs, states, torch.zeros_like(states) if d_states is None else d_states, d_last))
    return next(found), None, *(None if given is None else next(found) for given in inputs[2:])


@operation(_fake, _save, _gradients)
def gru(
    x: Tensor, offsets: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None, b_hh: Tensor | None, h0: Tensor | None
) -> tuple[Tensor, Tensor]:
    lod, (directions, hidden) = lod_of(offsets, "input", x), _sizes(w_hh)
    gates = directions * 3 * hidden
    if x.dtype not in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        raise TypeError(f"input must be float16, bfloat16, float32 or float64, not {x.dtype}")
    for name, tensor, shape in (
        ("weight_ih", w_ih, (gates, x.shape[1])),
        ("weight_hh", w_hh, (gates, hidden)),
        ("bias_ih", b_ih, (gates,)),
        ("bias_hh", b_hh, (gates,)),
        ("hx", h0, (directions, len(lod), hidden)),
    ):
        if tensor is not None:
            _check_like(name, tensor, shape, x)
    with beside(x):
        (values, initial), layer = arrays(x, h0), _layer(w_ih, w_hh, b_ih, b_hh)
        states, last = results(*ops.forward(values, lod, layer, _cell(x), initial))
    return states, last


def _fake_backward(x: Tensor, offsets: Tensor, *others: Tensor | None) -> list[Tensor]:
    return [given.new_empty(given.shape) for given in (x, *others[:5]) if given is not None]


@operation(_fake_backward)
def gru_backward(
    x: Tensor,
    offsets: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
    h0: Tensor | None,
    states: Tensor,
    d_states: Tensor,
    d_last: Tensor | None,
) -> list[Tensor]:
    """The gradient of each argument of `gru` that is given, but for the offsets."""
    with beside(x):
        (values, initial), layer = arrays(x, h0), _layer(w_ih, w_hh, b_ih, b_hh)
        d_x, d_layer, d_h0 = ops.backward(
            values,
            lod_of(offsets, "input", x),
            layer,
            _cell(x),
            initial,
            *arrays(states, d_states, d_last),
        )
        pairs = zip(d_layer, (w_ih, w_hh, b_ih, b_hh), strict=True)
        d_weights = [gradient.reshape(tuple(like.shape)) for gradient, like in pairs if like is not None]
        return results(d_x, *d_weights, None if h0 is None else d_h0)


def _sizes(w_hh: Tensor) -> tuple[int, int]:
    """The directions, and H."""
    return w_hh.shape[0] // (3 * w_hh.shape[1]), w_hh.shape[1]


def _layer(w_ih: Tensor, w_hh: Tensor, *biases: Tensor | None) -> ops.Layer:
    directions, hidden = _sizes(w_hh)
    inputs, recurrent, *others = arrays(w_ih, w_hh, *biases)
    b_ih, b_hh = (None if bias is None else bias.reshape(directions, 3 * hidden) for bias in others)
    return ops.Layer(inputs, recurrent.reshape(directions, 3 * hidden, hidden), b_ih, b_hh)


def _check_like(name: str, tensor: Tensor, shape: tuple[int, ...], x: Tensor) -> None:
    if tensor.device != x.device:
        raise ValueError(f"input is on {x.device}, but {name} is on {tensor.device}; move one of them first")
    if tensor.dtype != x.dtype:
        raise ValueError(f"input dtype ({x.dtype}) does not match {name} dtype ({tensor.dtype})")
    if tensor.shape != shape:
        raise ValueError(f"{name} has shape {tuple(tensor.shape)}, but must have {shape}")


def _cell(x: Tensor) -> ops.Cell:
    # cuDNN's own switch is on by default, so it does not say that the caller asked for less than float32.
    return ops.Cell(tf32=x.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32")
