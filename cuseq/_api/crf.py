"""Viterbi decoding and the linear-chain CRF."""

from typing import Any, NamedTuple

from cuseq._api.crf_arguments import checked_chain, checked_tags, checked_weights
from cuseq._device import Array
from cuseq._layout.integers import whole_number
from cuseq._ops import crf

MOST_PATHS = 4096


class CRFGradients(NamedTuple):
    """What `crf_gradients` returns: each sequence's log-likelihood, then the gradient for each argument."""

    log_likelihood: Array
    emissions: Any
    transitions: Array
    start: Array
    end: Array


CRFGradients.__module__ = "cuseq"


def viterbi(
    emissions: Any, transitions: Array, *, start: Array = None, end: Array = None, lengths: Any = None
) -> tuple[Array, Any]:
    """The best path of each sequence: its score, and its int32 tags in the form of `emissions`.

    `emissions` is a `Ragged`, or a flat or padded array with `lengths=`, and has a score for each tag (up to 65,536).
    `transitions[i, j]` scores the move from tag `i` to tag `j`; `start` and `end` score the first tag and the last.
    `-inf` forbids. Scores have the promoted dtype, float32 at least, and ties go to the lowest tag.

    An empty sequence scores 0. One with no allowed path scores `-inf`, and one that meets a NaN or `+inf` scores NaN;
    their tags are -1, as is padding. Only lengths on a GPU cost a wait.
    """
    values, form, chain = checked_chain(emissions, transitions, start, end, lengths)
    scores, paths = crf.viterbi(values, form.lod, chain)
    return scores, form.wrap(paths, -1)


def viterbi_nbest(
    emissions: Any, transitions: Array, n: int, *, start: Array = None, end: Array = None, lengths: Any = None
) -> tuple[Array, Any]:
    """The `n` best paths of each sequence (up to 4,096), best first; otherwise as `viterbi`.

    Scores are (sequences, n), and each row of the paths has `n` tags: column `k` is path `k`. Where fewer than `n`
    paths are allowed, the others score `-inf` and their tags are -1.
    """
    n = whole_number("n", n, least=1)
    if n > MOST_PATHS:
        raise ValueError(f"n must be at most {MOST_PATHS}, but is {n}")
    values, form, chain = checked_chain(emissions, transitions, start, end, lengths)
    scores, paths = crf.nbest(values, form.lod, chain, n)
    return scores, form.wrap(paths, -1)


def crf_log_likelihood(
    emissions: Any, tags: Any, transitions: Array, *, start: Array = None, end: Array = None, lengths: Any = None
) -> Array:
    """The log-probability of each sequence's `tags`: 0 if it is empty, `-inf` if they are forbidden.

    The other arguments are those of `viterbi`. `tags` is a `Ragged`, or flat or padded, and its padding is not read.
    A tag out of range is an `IndexError`; tags on a GPU cost one wait to check.
    """
    values, form, chain = checked_chain(emissions, transitions, start, end, lengths)
    return crf.forward(values, form.lod, chain, checked_tags(tags, values, form), keep=False)[0]


def crf_log_partition(
    emissions: Any, transitions: Array, *, start: Array = None, end: Array = None, lengths: Any = None
) -> Array:
    """The log-sum over all paths of each sequence: given log-probabilities, an HMM's log-likelihood.

    The arguments, and the scores 0, `-inf` and NaN, are those of `viterbi`.
    """
    values, form, chain = checked_chain(emissions, transitions, start, end, lengths)
    return crf.forward(values, form.lod, chain, None, keep=False)[0]


def crf_marginals(
    emissions: Any, transitions: Array, *, start: Array = None, end: Array = None, lengths: Any = None
) -> Any:
    """The probability of each tag at each row, given its whole sequence, in the form of `emissions`.

    The arguments are those of `viterbi`. Padding, and a sequence with no allowed path, get 0.
    """
    values, form, chain = checked_chain(emissions, transitions, start, end, lengths)
    sums = crf.forward(values, form.lod, chain, None)
    return form.wrap(crf.backward(values, form.lod, chain, None, *sums, for_chain=False)[0])


def crf_transition_counts(
    emissions: Any, transitions: Array, *, start: Array = None, end: Array = None, lengths: Any = None
) -> Array:
    """(tags, tags): the expected number of moves from tag `i` to tag `j`, summed over the batch.

    The arguments are those of `viterbi`. A sequence with no allowed path adds nothing.
    """
    values, form, chain = checked_chain(emissions, transitions, start, end, lengths)
    sums = crf.forward(values, form.lod, chain, None)
    return crf.backward(values, form.lod, chain, None, *sums)[1][2:]


def crf_gradients(
    emissions: Any,
    tags: Any,
    transitions: Array,
    *,
    start: Array = None,
    end: Array = None,
    lengths: Any = None,
    weights: Any = None,
) -> CRFGradients:
    """`crf_log_likelihood`, and the gradients of its sum, with each sequence times its entry of `weights`.

    They point uphill, have the scores' dtype, and are finite where moves are forbidden. A sequence whose tags are
    forbidden, or whose weight is 0, adds nothing. Tags on a GPU cost one wait to check.
    """
    values, form, chain = checked_chain(emissions, transitions, start, end, lengths)
    if weights is not None:
        weights = checked_weights(weights, values, form.lod, chain.transitions.dtype)
    tags = checked_tags(tags, values, form)
    scores, messages = crf.forward(values, form.lod, chain, tags)
    d_emissions, d_chain = crf.backward(values, form.lod, chain, tags, scores, messages, weights)
    return CRFGradients(scores, form.wrap(d_emissions), d_chain[2:], d_chain[0], d_chain[1])
