"""Connectionist temporal classification: the likelihood, its gradient and forced alignment."""

from typing import Any, NamedTuple

import numpy as np

from cuseq._api.forms import locate, unwrap
from cuseq._api.scores import float_scores, sequence_weights, summed_as
from cuseq._device import Array, device_of, is_array
from cuseq._device.dtypes import is_untyped
from cuseq._interop.foreign import LISTS, is_foreign_array
from cuseq._layout.integers import first, integers, whole_number
from cuseq._layout.lod import LoD, check_rows
from cuseq._ops import ctc
from cuseq._ops.ctc import Targets
from cuseq._ragged import Ragged

MOST_LABELS = 2**31 - 1  # paths are int32


class CTCGradients(NamedTuple):
    """The result of `ctc_gradients`.

    Attributes:
        log_likelihood: The log-likelihood of each sequence's target, of shape (sequences,). It is not weighted.
        log_probs: The gradient with respect to `log_probs`, in the same form.

    Examples:
        >>> result = cuseq.ctc_gradients(np.log(np.full((5, 4), 0.25)), [[1, 2], [3]], lengths=[3, 2])
        >>> result.log_likelihood.shape, result.log_probs.shape
        ((2,), (5, 4))
    """

    log_likelihood: Array
    log_probs: Any


def ctc_log_likelihood(log_probs: Any, targets: Any, *, blank: int = 0, lengths: Any = None) -> Array:
    """Compute the CTC log-likelihood of each sequence's target. The CTC loss is its negative.

    A path gives each row a label. It collapses to a target when adjacent repeats are merged and the blanks are then
    dropped. The log-likelihood is the log-sum-exp of the scores of all paths that collapse to the target.

    The result is `-inf` if there is no such path. It is NaN if the sequence has a NaN or `+inf` for the blank or for a
    label of its target, unless the target is longer than the sequence. The call synchronises with the GPU only if
    `lengths` or `targets` is on the GPU.

    Args:
        log_probs: The log-probability of each label at each row. It is a `Ragged` or, with `lengths`, a flat
            (rows, labels) array or a padded (sequences, steps, labels) array.
        targets: One target for each sequence, as a list of lists or a `Ragged` of integers.
        blank: The index of the blank label.
        lengths: The length of each sequence, or a `LoD`. Leave it out if `log_probs` is a `Ragged`.

    Returns:
        An array of shape (sequences,), in float32 or float64.

    Raises:
        ValueError: If a target contains the blank.
        IndexError: If a target contains a label that is out of range.

    Examples:
        Over two rows, three paths collapse to the target `[1]`. They are `1 1`, `1 0` and `0 1`.

        >>> log_probs = np.log([[0.5, 0.5], [0.5, 0.5]])
        >>> np.exp(cuseq.ctc_log_likelihood(log_probs, [[1]], lengths=[2])).round(2).tolist()
        [0.75]
    """
    call = _Call(log_probs, targets, blank, lengths)
    with call.device as device:
        return ctc.forward.run(device, *call.operands(), False)[0]


def ctc_gradients(
    log_probs: Any, targets: Any, *, blank: int = 0, lengths: Any = None, weights: Any = None
) -> CTCGradients:
    """Compute `ctc_log_likelihood` and the gradient of `sum(weights * log_likelihood)`.

    This is the gradient of the likelihood, so the gradient of the CTC loss is its negative. It has the form of
    `log_probs` and the dtype of the log-likelihood. Without `weights`, it equals the posterior probability of each
    label at each row. A sequence adds nothing to it if its log-likelihood is `-inf`, or if its weight is 0.

    Repeating a call gives bitwise identical results. The other arguments are as in `ctc_log_likelihood`.

    Args:
        weights: One number for each sequence. The default is ones.

    Returns:
        A `CTCGradients` named tuple.

    Examples:
        >>> log_probs = np.log([[0.5, 0.5], [0.5, 0.5]])
        >>> cuseq.ctc_gradients(log_probs, [[1]], lengths=[2]).log_probs.round(2).tolist()
        [[0.33, 0.67], [0.33, 0.67]]
    """
    call = _Call(log_probs, targets, blank, lengths)
    with call.device as device:
        weights = sequence_weights(weights, call.form.lod, call.dtype, log_probs=call.array)
        scores, messages = ctc.forward.run(device, *call.operands(), True)
        gradient = device.zeros(call.array.shape, call.dtype)
        ctc.backward.run(device, gradient, call.form.lod, call.targets.blank, scores, messages, weights)
        return CTCGradients(scores, call.form.wrap(device, gradient) if call.form.ragged else gradient)


def ctc_align(log_probs: Any, targets: Any, *, blank: int = 0, lengths: Any = None) -> tuple[Array, Any]:
    """Find the forced alignment of each sequence: the best path that collapses to its target.

    The arguments are as in `ctc_log_likelihood`, and so are the cases that have no path or score NaN. In those, every
    label of the path is -1. Scores are summed in float64, and a tie goes to the path that has advanced less far
    through the target, so every device finds the same path.

    Returns:
        scores: The log-probability of each best path, of shape (sequences,).
        paths: The int32 label of each row, in the form of `log_probs`. Padding is -1.

    Examples:
        >>> log_probs = np.log([[0.1, 0.8, 0.1], [0.3, 0.6, 0.1], [0.7, 0.1, 0.2], [0.2, 0.1, 0.7]])
        >>> scores, paths = cuseq.ctc_align(log_probs, [[1, 2]], lengths=[4])
        >>> paths.tolist()
        [1, 1, 0, 2]
    """
    call = _Call(log_probs, targets, blank, lengths)
    with call.device as device:
        scores, paths = ctc.align.run(device, *call.operands())
        return scores, call.form.wrap(device, paths, -1)


class _Call:
    """The checked arguments of a call."""

    def __init__(self, log_probs: Any, targets: Any, blank: Any, lengths: Any) -> None:
        self.array, self.form = unwrap("log_probs", log_probs, lengths, 1)
        self.device, self.dtype = device_of(self.array), summed_as("log_probs", self.array)
        labels = self.array.shape[-1]
        if labels == 1 and is_untyped(self.array):  # empty lists do not show the number of labels
            labels = MOST_LABELS
        self.targets = checked_targets(targets, blank, len(self.form.lod.lengths), labels)

    def operands(self) -> tuple[Any, ...]:
        """The first arguments of a CTC operation. Call it inside `with call.device:`."""
        return float_scores(self.device, self.array, self.dtype), self.form.lod, self.targets


def checked_targets(targets: Any, blank: Any, sequences: int, labels: int) -> Targets:
    """Check a `Ragged` or a list of lists against the sizes of `log_probs`. Each array on a GPU synchronises once."""
    blank = whole_number("blank", blank)
    if labels > MOST_LABELS:
        raise ValueError(f"log_probs has {labels} labels, but the limit is {MOST_LABELS}")
    if blank >= labels:
        raise ValueError(f"blank must be below {labels}, the number of labels, but is {blank}")
    if not isinstance(targets, Ragged):
        targets = _from_lists(targets)
    found = Targets(integers("targets", targets.values), targets.lod, blank)
    check_rows("targets", len(found.labels), found.lod)
    if len(found.lod.lengths) != sequences:
        raise ValueError(f"there are {len(found.lod.lengths)} targets, but log_probs has {sequences} sequences")
    # As unsigned numbers, the negative labels are too large as well.
    invalid = found.labels.view(np.uint64) >= labels
    if np.count_nonzero(invalid):
        raise IndexError(f"targets must be at least 0 and below {labels}, but {_described(found, first(invalid))}")
    if np.count_nonzero(blanks := found.labels == blank):
        which = _described(found, first(blanks))
        raise ValueError(f"targets must not hold the blank, but {which}; leave out any padding")
    return found


def _from_lists(targets: Any) -> Ragged:
    if not isinstance(targets, LISTS):
        advice = ""
        if is_array(targets) or is_foreign_array(targets):
            advice = "; Ragged.from_padded takes a padded array, from_lengths a flat one, from_list a column of lists"
        raise TypeError(f"targets must be a Ragged or a list of lists, not {type(targets).__name__}{advice}")
    each = [integers(f"targets[{index}]", target) for index, target in enumerate(targets)]
    labels = np.concatenate(each) if each else np.empty(0, np.int64)
    return Ragged(labels, LoD.from_lengths([len(target) for target in each]))


def _described(targets: Targets, row: int) -> str:
    target, position = locate(targets.lod, row)
    return f"label {position} of target {target} is {targets.labels[row]}"
