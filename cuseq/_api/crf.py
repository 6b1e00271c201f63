"""Viterbi decoding and the linear-chain CRF."""

from typing import Any, NamedTuple

import numpy as np

from cuseq._api.forms import locate, unwrap
from cuseq._api.scores import float_scores, sequence_weights, summed_as
from cuseq._device import CPU, Array, common_device, device_of
from cuseq._device.dtypes import is_untyped
from cuseq._interop import as_array
from cuseq._layout.integers import first, whole_number
from cuseq._layout.lod import LoD
from cuseq._ops import crf, rows
from cuseq._ops.crf import MOST_TAGS, Chain
from cuseq._ops.table import Operation

MOST_PATHS = 4096


class CRFGradients(NamedTuple):
    """The result of `crf_gradients`.

    Attributes:
        log_likelihood: The log-likelihood of each sequence, of shape (sequences,). It is not weighted.
        emissions: The gradient with respect to `emissions`, in the same form.
        transitions: The gradient with respect to `transitions`, of shape (tags, tags).
        start: The gradient with respect to `start`, of shape (tags,).
        end: The gradient with respect to `end`, of shape (tags,).

    Examples:
        >>> result = cuseq.crf_gradients(np.zeros((3, 2)), [0, 1, 1], np.zeros((2, 2)), lengths=[3])
        >>> result.log_likelihood.shape, result.emissions.shape, result.start.shape
        ((1,), (3, 2), (2,))
    """

    log_likelihood: Array
    emissions: Any
    transitions: Array
    start: Array
    end: Array


class CRFExpectations(NamedTuple):
    """The result of `crf_expectations`.

    Attributes:
        log_partition: The log-partition function of each sequence, of shape (sequences,). It is not weighted.
        marginals: The probability of each tag at each row, in the form of `emissions`.
        transitions: The expected number of transitions from tag `i` to tag `j`, summed over the batch.
        start: The expected number of sequences that start with each tag.
        end: The expected number of sequences that end with each tag.

    Examples:
        >>> result = cuseq.crf_expectations(np.zeros((5, 2)), np.zeros((2, 2)), lengths=[3, 2])
        >>> result.marginals.shape, result.start.round(2).tolist()
        ((5, 2), [1.0, 1.0])
    """

    log_partition: Array
    marginals: Any
    transitions: Array
    start: Array
    end: Array


def viterbi(
    emissions: Any, transitions: Array, *, start: Array = None, end: Array = None, lengths: Any = None
) -> tuple[Array, Any]:
    """Find the highest-scoring path of tags through each sequence.

    A path's score is the sum of its emission, transition, start and end scores. A score of `-inf` forbids that tag or
    transition. Ties go to the lowest tag. The number of tags has a [limit](limits.md).

    An empty sequence scores 0. A sequence with no allowed path scores `-inf`, and one whose scores include NaN or
    `+inf` scores NaN. In those two cases every tag of the path is -1.

    The call synchronises with the GPU only if `lengths` is on the GPU.

    Args:
        emissions: The score of each tag at each row. It is a `Ragged` or, with `lengths`, a flat (rows, tags) array
            or a padded (sequences, steps, tags) array.
        transitions: A (tags, tags) array, in which `transitions[i, j]` scores the transition from tag `i` to tag `j`.
        start: The score of starting with each tag, of shape (tags,). The default is zeros.
        end: The score of ending with each tag, of shape (tags,). The default is zeros.
        lengths: The length of each sequence, or a `LoD`. Leave it out if `emissions` is a `Ragged`.

    Returns:
        scores: The score of each best path. Its dtype is the promoted dtype of the arguments, and at least float32.
        paths: The int32 tag of each row, in the form of `emissions`. Padding is -1.

    Examples:
        >>> emissions = np.array([[2.0, 0.0], [0.0, 1.0], [3.0, 0.0], [0.0, 4.0]])
        >>> transitions = np.array([[0.0, -2.0], [-2.0, 0.0]])  # changing tag costs 2
        >>> scores, paths = cuseq.viterbi(emissions, transitions, lengths=[3, 1])
        >>> scores.tolist(), paths.tolist()
        ([5.0, 4.0], [0, 0, 0, 1])
    """
    call = ChainCall(emissions, transitions, start, end, lengths)
    with call.device:
        scores, paths = call.run(crf.viterbi)
        return scores, call.wrap(paths, -1)


def viterbi_nbest(
    emissions: Any, transitions: Array, n: int, *, start: Array = None, end: Array = None, lengths: Any = None
) -> tuple[Array, Any]:
    """Find the `n` highest-scoring paths through each sequence, best first.

    If a sequence has fewer than `n` allowed paths, the remaining ones score `-inf` and their tags are -1. The other
    arguments and the special cases are as in `viterbi`.

    Args:
        n: The number of paths, from 1 up to the [limit](limits.md).

    Returns:
        scores: The scores of the paths, of shape (sequences, n).
        paths: `n` int32 tags for each row, in the form of `emissions`. Column `k` holds path `k`.

    Examples:
        >>> emissions = np.array([[2.0, 0.0], [0.0, 1.0]])
        >>> scores, paths = cuseq.viterbi_nbest(emissions, np.zeros((2, 2)), 3, lengths=[2])
        >>> scores.tolist()
        [[3.0, 2.0, 1.0]]
        >>> paths.T.tolist()
        [[0, 1], [0, 0], [1, 1]]
    """
    n = checked_path_count(n)
    call = ChainCall(emissions, transitions, start, end, lengths)
    with call.device:
        scores, paths = call.run(crf.nbest, n)
        return scores, call.wrap(paths, -1)


def checked_path_count(n: Any) -> int:
    count = whole_number("n", n, least=1)
    if count > MOST_PATHS:
        raise ValueError(f"n must be at most {MOST_PATHS}, but is {count}")
    return count


def crf_log_likelihood(
    emissions: Any, tags: Any, transitions: Array, *, start: Array = None, end: Array = None, lengths: Any = None
) -> Array:
    """Compute the log-probability of each sequence's tags under a linear-chain CRF.

    The other arguments are as in `viterbi`.

    Args:
        tags: One integer tag for each row, as a `Ragged`, a flat array or a padded array. Padding is not read.
            Checking tags that are on a GPU costs one synchronisation.

    Returns:
        One log-probability for each sequence. It is 0 if the sequence is empty, and `-inf` if its tags are forbidden.

    Raises:
        IndexError: If a tag is out of range.

    Examples:
        >>> emissions = np.log([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]])
        >>> log_likelihood = cuseq.crf_log_likelihood(emissions, [0, 1, 1], np.zeros((2, 2)), lengths=[2, 1])
        >>> np.exp(log_likelihood).round(2).tolist()
        [0.72, 0.5]
    """
    call = ChainCall(emissions, transitions, start, end, lengths)
    with call.device:
        return call.run(crf.forward, call.tags(tags), keep=False)[0]


def crf_log_partition(
    emissions: Any, transitions: Array, *, start: Array = None, end: Array = None, lengths: Any = None
) -> Array:
    """Compute each sequence's log-partition function: the log-sum-exp of the scores of all its paths.

    If the scores are the log-probabilities of a hidden Markov model, this is the log-likelihood of the sequence.
    The arguments are as in `viterbi`, and so are the cases that give 0, `-inf` and NaN.

    Returns:
        An array of shape (sequences,).

    Examples:
        When every score is 0, the partition function counts the paths.

        >>> log_partition = cuseq.crf_log_partition(np.zeros((4, 2)), np.zeros((2, 2)), lengths=[3, 1])
        >>> np.exp(log_partition).round().tolist()
        [8.0, 2.0]
    """
    call = ChainCall(emissions, transitions, start, end, lengths)
    with call.device:
        return call.run(crf.forward, None, keep=False)[0]


def crf_marginals(
    emissions: Any, transitions: Array, *, start: Array = None, end: Array = None, lengths: Any = None
) -> Any:
    """Compute the probability of each tag at each row, given the row's whole sequence.

    The arguments are as in `viterbi`.

    Returns:
        The probabilities, in the form of `emissions`. They are 0 in padding, and in a sequence with no allowed path.

    Examples:
        >>> emissions = np.log([[0.9, 0.1], [0.5, 0.5]])
        >>> transitions = np.array([[0, -np.inf], [-np.inf, 0]])  # the tag may not change
        >>> cuseq.crf_marginals(emissions, transitions, lengths=[2]).round(2).tolist()
        [[0.9, 0.1], [0.9, 0.1]]
    """
    call = ChainCall(emissions, transitions, start, end, lengths)
    with call.device:
        sums = call.run(crf.forward, None)
        return call.wrap(call.run(crf.backward, None, *sums, for_chain=False)[0])


def crf_transition_counts(
    emissions: Any, transitions: Array, *, start: Array = None, end: Array = None, lengths: Any = None
) -> Array:
    """Compute the expected number of transitions between each pair of tags, summed over the batch.

    The arguments are as in `viterbi`. A sequence with no allowed path adds nothing.

    Returns:
        A (tags, tags) array, whose entry `[i, j]` counts the transitions from tag `i` to tag `j`.

    Examples:
        >>> emissions = np.log([[0.9, 0.1], [0.2, 0.8]])
        >>> cuseq.crf_transition_counts(emissions, np.zeros((2, 2)), lengths=[2]).round(2).tolist()
        [[0.18, 0.72], [0.02, 0.08]]
    """
    call = ChainCall(emissions, transitions, start, end, lengths)
    with call.device:
        sums = call.run(crf.forward, None)
        return call.run(crf.backward, None, *sums)[1][2:]


def crf_expectations(
    emissions: Any,
    transitions: Array,
    *,
    start: Array = None,
    end: Array = None,
    lengths: Any = None,
    weights: Any = None,
) -> CRFExpectations:
    """Run the expectation step of the Baum-Welch algorithm.

    One forward pass and one backward pass give the results of `crf_log_partition`, `crf_marginals` and
    `crf_transition_counts`, and the expected counts of first and last tags. The marginals and the counts are the
    gradients of `sum(weights * log_partition)`. A sequence adds nothing to them if it has no allowed path, or if its
    weight is 0. The other arguments are as in `viterbi`.

    Args:
        weights: One number for each sequence, which multiplies its marginals and its counts, but not its
            `log_partition`. The default is ones.

    Returns:
        A `CRFExpectations` named tuple.

    Examples:
        >>> emissions = np.log([[0.9, 0.1], [0.2, 0.8]])
        >>> expected = cuseq.crf_expectations(emissions, np.zeros((2, 2)), lengths=[2])
        >>> expected.transitions.round(2).tolist()
        [[0.18, 0.72], [0.02, 0.08]]
        >>> expected.start.round(2).tolist(), expected.end.round(2).tolist()
        ([0.9, 0.1], [0.2, 0.8])
    """
    call = ChainCall(emissions, transitions, start, end, lengths)
    with call.device:
        weights = call.weights(weights)
        (scores, partitions), messages = call.run(crf.forward, None, with_partitions=True)
        marginals, counts = call.run(crf.backward, None, scores, messages, weights)
        return CRFExpectations(partitions, call.wrap(marginals), counts[2:], counts[0], counts[1])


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
    """Compute `crf_log_likelihood` and the gradients of `sum(weights * log_likelihood)`.

    These are gradients of the likelihood, not of a loss, so add them to the parameters to train. They have the dtype
    of the log-likelihood, and are finite even for forbidden transitions. A sequence adds nothing to them if its tags
    are forbidden, or if its weight is 0. The other arguments are as in `viterbi`.

    Args:
        tags: One integer tag for each row, as in `crf_log_likelihood`. Checking tags that are on a GPU costs one
            synchronisation.
        weights: One number for each sequence. The default is ones.

    Returns:
        A `CRFGradients` named tuple.

    Examples:
        >>> gradients = cuseq.crf_gradients(np.zeros((2, 2)), [0, 1], np.zeros((2, 2)), lengths=[2])
        >>> gradients.transitions.round(2).tolist()  # the transition from 0 to 1 should score higher
        [[-0.25, 0.75], [-0.25, -0.25]]
    """
    call = ChainCall(emissions, transitions, start, end, lengths)
    with call.device:
        weights = call.weights(weights)
        tags = call.tags(tags)
        scores, messages = call.run(crf.forward, tags)
        d_emissions, d_chain = call.run(crf.backward, tags, scores, messages, weights)
        return CRFGradients(scores, call.wrap(d_emissions), d_chain[2:], d_chain[0], d_chain[1])


class ChainCall:
    """The checked emissions and chain (transitions, start and end) of a call. Use it inside `with call.device:`."""

    def __init__(self, emissions: Any, transitions: Any, start: Any, end: Any, lengths: Any) -> None:
        transitions = as_array("transitions", transitions)
        shape = transitions.shape
        if len(shape) != 2 or shape[0] != shape[1] or not 1 <= shape[0] <= MOST_TAGS:
            raise ValueError(f"transitions must have shape (tags, tags), with 1 to {MOST_TAGS} tags, not {shape}")
        array, self.form = unwrap("emissions", emissions, lengths, shape[0])
        if array.shape[-1] != shape[0]:
            raise ValueError(f"emissions have {array.shape[-1]} tags, but transitions have shape {shape}")
        self._emissions = array
        self.device = device_of(array)
        self._dtype = summed_as("transitions", transitions) if is_untyped(array) else summed_as("emissions", array)
        self._chain = (
            self._checked("transitions", transitions, shape),
            None if start is None else self._checked("start", as_array("start", start), shape[:1]),
            None if end is None else self._checked("end", as_array("end", end), shape[:1]),
        )
        self._operands: tuple[Array, LoD, Chain] | None = None

    def _checked(self, name: str, scores: Array, shape: tuple[int, ...]) -> Array:
        """Check a part of the chain, and widen the results' dtype to hold it."""
        if scores.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, one score for each tag, not {scores.shape}")
        if scores.dtype is not self._dtype:
            self._dtype = np.promote_types(self._dtype, summed_as(name, scores))
        if device_of(scores) is not self.device:
            common_device(emissions=self._emissions, **{name: scores})
        return scores

    def operands(self) -> tuple[Array, LoD, Chain]:
        """Flat float emissions, their `LoD`, and the chain in the dtype of the results."""
        if self._operands is None:
            device, dtype = self.device, self._dtype
            values = float_scores(device, self.form.flat(device, self._emissions), dtype)
            chain = Chain(*[None if part is None else device.contiguous(part, dtype) for part in self._chain])
            self._operands = values, self.form.lod, chain
        return self._operands

    def run(self, operation: Operation[crf.Problem], *more: Any, **options: Any) -> Any:
        """Run an operation on the `operands`, followed by any further arguments."""
        return operation.run(self.device, *self.operands(), *more, **options)

    def wrap(self, values: Array, fill: int = 0) -> Any:
        return self.form.wrap(self.device, values, fill)

    def tags(self, given: Any, name: str = "tags") -> Array:
        """Flat int64 tags on the emissions' device, all in range. Checking tags on a GPU synchronises once."""
        array, form = self.form.unwrap_other(name, given, None, "emissions")
        if array.dtype.kind not in "iu" and array.size:
            raise TypeError(f"{name} must hold integers, not {array.dtype}")
        source = CPU if device_of(array) is CPU else common_device(emissions=self._emissions, **{name: array})
        tags = form.flat(source, array).copy()  # the kernels trust it, and another thread may rewrite the caller's
        bound = self._emissions.shape[-1]
        try:
            rows.check_index.run(source, tags, bound, name)
        except IndexError:
            raise _out_of_range(name, source.download(tags), bound, form.lod) from None
        tags = source.contiguous(tags, np.int64)
        return self.device.upload(tags) if source is CPU else tags

    def weights(self, given: Any) -> Array:
        """None, or one weight for each sequence, on the emissions' device."""
        return sequence_weights(given, self.form.lod, self._dtype, emissions=self._emissions)


def _out_of_range(name: str, tags: Array, bound: int, lod: LoD) -> IndexError:
    row = first((tags < 0) | (tags >= bound))
    sequence, step = locate(lod, row)
    found = f"step {step} of sequence {sequence} is {tags[row]}"
    return IndexError(f"{name} must be at least 0 and below {bound}, but {found}")
