"""The CRF as custom operations. The three kinds of transition scores have the dtype of the results."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cuseq._api.crf import ChainCall
from cuseq._device.tensors import as_torch_would
from cuseq._ops import crf as ops
from cuseq.torch._crf.fallback import flat_log_likelihood, flat_marginals
from cuseq.torch._fallback import backward_fallback_reason, fallback_gradients, log_fallback
from cuseq.torch._operations import arrays, lod_of, operation, results


def _fake(emissions: Tensor, offsets: Tensor, tags: Tensor, transitions: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    rows, width = emissions.shape
    return transitions.new_empty(offsets.shape[0] - 1), transitions.new_empty(rows, width + 1)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    emissions, offsets, tags, *chain = inputs
    # The tags are checked once, and autograd would not notice NumPy changing them afterwards.
    ctx.save_for_backward(emissions, offsets, tags.clone(), *chain, *output)
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, d_scores: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if d_scores is None:
        return (None,) * 6
    if reason := backward_fallback_reason(d_scores):
        log_fallback("crf backward", reason, d_scores)
        return _gradients_of_one_output(flat_log_likelihood, ctx.saved_tensors[:6], ctx.needs_input_grad, d_scores)
    d_emissions, d_chain = crf_backward(*ctx.saved_tensors, d_scores)
    d_offsets = d_tags = None
    d_start, d_end, d_transitions = d_chain[0], d_chain[1], d_chain[2:]
    return d_emissions, d_offsets, d_tags, d_transitions, d_start, d_end


def _gradients_of_one_output(
    function: Callable[..., Tensor], inputs: tuple[Tensor, ...], are_needed: tuple[bool, ...], d_output: Tensor
) -> tuple[Tensor | None, ...]:
    return fallback_gradients(lambda *given: [function(*given)], inputs, are_needed, [d_output])


@operation(_fake, _save, _gradients)
def crf(
    emissions: Tensor, offsets: Tensor, tags: Tensor, transitions: Tensor, start: Tensor, end: Tensor
) -> tuple[Tensor, Tensor]:
    """Each sequence's log-likelihood, and the messages that the backward pass needs."""
    with as_torch_would(emissions):
        call = _checked(emissions, offsets, transitions, start, end)
        scores, messages = results(*call.run(ops.forward, call.tags(*arrays(tags))))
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
    with as_torch_would(emissions):
        call = _checked(emissions, offsets, transitions, start, end)
        found = call.run(ops.backward, *arrays(tags, scores, messages, d_scores))
        d_emissions, d_chain = results(*found)
    return d_emissions, d_chain


def _fake_marginals(emissions: Tensor, offsets: Tensor, transitions: Tensor, *_: Tensor) -> Tensor:
    return transitions.new_empty(emissions.shape)


def _save_inputs(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _marginals_gradients(ctx: Any, d_marginals: Tensor) -> tuple[Tensor | None, ...]:
    log_fallback("crf_marginals backward", "it is a second derivative of the log-partition", d_marginals)
    return _gradients_of_one_output(flat_marginals, ctx.saved_tensors, ctx.needs_input_grad, d_marginals)


@operation(_fake_marginals, _save_inputs, _marginals_gradients)
def crf_marginals(emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """The probability of each tag at each row."""
    with as_torch_would(emissions):
        call = _checked(emissions, offsets, transitions, start, end)
        sums = call.run(ops.forward, None)
        return results(call.run(ops.backward, None, *sums, for_chain=False)[0])[0]


def _fake_viterbi(emissions: Tensor, *_: Tensor) -> Tensor:
    return emissions.new_empty(emissions.shape[0], dtype=torch.int32)


@operation(_fake_viterbi)
def viterbi(emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """The int32 tag of each row on its sequence's best path."""
    with as_torch_would(emissions):
        return results(_checked(emissions, offsets, transitions, start, end).run(ops.viterbi)[1])[0]


def _fake_nbest(
    emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor, end: Tensor, n: int
) -> tuple[Tensor, Tensor]:
    return transitions.new_empty(offsets.shape[0] - 1, n), emissions.new_empty(emissions.shape[0], n, dtype=torch.int32)


@operation(_fake_nbest)
def viterbi_nbest(
    emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor, end: Tensor, n: int
) -> tuple[Tensor, Tensor]:
    """The scores of each sequence's `n` best paths, and each row's int32 tag on each of them."""
    with as_torch_would(emissions):
        scores, paths = results(*_checked(emissions, offsets, transitions, start, end).run(ops.nbest, n))
    return scores, paths


def _checked(emissions: Tensor, offsets: Tensor, *chain: Tensor) -> ChainCall:
    values, transitions, start, end = arrays(emissions, *chain)
    return ChainCall(values, transitions, start, end, lod_of(offsets, "emissions", len(values)))
