"""The CRF as custom operations. The three kinds of transition scores have the dtype of the results."""

from typing import Any

import torch
from torch import Tensor

from cuseq._api.crf_arguments import checked_chain, checked_tags
from cuseq._api.forms import Form
from cuseq._device import Array
from cuseq._device.tensors import beside
from cuseq._layout.lod import LoD, check_same_offsets
from cuseq._ops import crf as ops
from cuseq.torch._operations import arrays, lod_of, operation, results


def _fake(emissions: Tensor, offsets: Tensor, tags: Tensor, transitions: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    rows, width = emissions.shape
    return transitions.new_empty(offsets.shape[0] - 1), transitions.new_empty(rows, width + 1)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, *output)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, d_scores: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if d_scores is None:
        return (None,) * 6
    d_emissions, d_chain = crf_backward(*ctx.saved_tensors, d_scores)
    return d_emissions, None, None, d_chain[2:], d_chain[0], d_chain[1]


@operation(_fake, _save, _gradients)
def crf(
    emissions: Tensor, offsets: Tensor, tags: Tensor, transitions: Tensor, start: Tensor, end: Tensor
) -> tuple[Tensor, Tensor]:
    """Each sequence's log-likelihood, and the messages that the backward pass needs."""
    with beside(emissions):
        values, form, chain = _checked(emissions, offsets, transitions, start, end)
        gold = checked_tags(arrays(tags)[0], values, form)
        scores, messages = results(*ops.forward(values, form.lod, chain, gold))
    return scores, messages


def _fake_backward(
    emissions: Tensor, offsets: Tensor, tags: Tensor, transitions: Tensor, *_: Tensor
) -> tuple[Tensor, Tensor]:
    rows, width = emissions.shape
    return transitions.new_empty(rows, width), transitions.new_empty(width + 2, width)


@operation(_fake_backward)
def crf_backward(
    emissions: Tensor,
    offsets: Tensor,
    tags: Tensor,
    transitions: Tensor,
    start: Tensor,
    end: Tensor,
    scores: Tensor,
    messages: Tensor,
    d_scores: Tensor,
) -> tuple[Tensor, Tensor]:
    """The gradients of the emissions, and of the start row, the end row and the transitions in one tensor."""
    with beside(emissions):
        lod, (values, *chain) = lod_of(offsets, "emissions", emissions), arrays(emissions, transitions, start, end)
        found = ops.backward(values, lod, ops.Chain(*chain), *arrays(tags, scores, messages, d_scores))
        d_emissions, d_chain = results(*found)
    return d_emissions, d_chain


def _fake_viterbi(emissions: Tensor, *_: Tensor) -> Tensor:
    return emissions.new_empty(emissions.shape[0], dtype=torch.int32)


@operation(_fake_viterbi)
def viterbi(emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """The int32 tag of each row on its sequence's best path."""
    with beside(emissions):
        values, form, chain = _checked(emissions, offsets, transitions, start, end)
        return results(ops.viterbi(values, form.lod, chain)[1])[0]


@operation(lambda tags, *_: torch.empty_like(tags))
def realigned(tags: Tensor, offsets: Tensor, emissions_offsets: Tensor) -> Tensor:
    """A copy of tags that came with offsets of their own, once those are found equal to the emissions'."""
    check_same_offsets("tags", LoD(offsets), "emissions", LoD(emissions_offsets))
    return tags.clone()


def _checked(emissions: Tensor, offsets: Tensor, *chain: Tensor) -> tuple[Array, Form, ops.Chain]:
    values, transitions, start, end = arrays(emissions, *chain)
    return checked_chain(values, transitions, start, end, lod_of(offsets, "emissions", emissions))
