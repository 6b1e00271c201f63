"""Paddle's Viterbi decoder and fluid's CRF layers."""

from typing import Any

import numpy as np

from cuseq._api.crf import ChainCall
from cuseq._api.forms import ragged_values, unwrap
from cuseq._device import Array
from cuseq._interop import as_array
from cuseq._layout.lod import longest_of
from cuseq._ops import crf
from cuseq._ragged import Ragged
from cuseq.paddle._sequence_layout import per_sequence


def viterbi_decode(
    potentials: Array, transition_params: Array, lengths: Any, include_bos_eos_tag: bool = True, name: str | None = None
) -> tuple[Array, Array]:
    """Find the best path of tags through each sequence of a padded batch, as `paddle.text.viterbi_decode` does.

    Empty sequences, sequences with no allowed path and sequences with a NaN are treated as in `cuseq.viterbi`.

    Args:
        potentials: The emission scores, of shape (sequences, steps, tags).
        transition_params: The transition scores, of shape (tags, tags). Entry `[i, j]` is for tag `i` followed by `j`.
        lengths: The length of each sequence. Lengths on a GPU cost one synchronisation.
        include_bos_eos_tag: If true, the last row of `transition_params` also scores the first tag of each sequence,
            and the row before it scores the last tag.
        name: Ignored.

    Returns:
        The score of each best path, and the int64 paths, of shape (sequences, longest length), padded with 0.

    Examples:
        >>> potentials = np.array([[[0.0, 2.0], [3.0, 0.0]], [[0.0, 1.0], [0.0, 0.0]]])
        >>> scores, paths = cuseq.paddle.viterbi_decode(potentials, np.zeros((2, 2)), [2, 1], include_bos_eos_tag=False)
        >>> scores.tolist(), paths.tolist()
        ([5.0, 1.0], [[1, 0], [1, 0]])
    """
    potentials, transitions = as_array("potentials", potentials), as_array("transition_params", transition_params)
    if potentials.ndim != 3:
        raise ValueError(f"potentials must have shape (sequences, steps, tags), not {potentials.shape}")
    tags = potentials.shape[2]
    if transitions.shape != (tags, tags):
        raise ValueError(f"transition_params must have shape {(tags, tags)}, not {transitions.shape}")
    if include_bos_eos_tag and tags < 2:
        raise ValueError(f"include_bos_eos_tag needs at least 2 tags, but potentials has {tags}")
    start, end = (transitions[-1], transitions[-2]) if include_bos_eos_tag else (None, None)
    _, form = unwrap("potentials", potentials, lengths, tags)
    call = ChainCall(potentials, transitions, start, end, form.lod)
    with call.device as device:
        scores, paths = call.run(crf.viterbi)
        return scores, form._replace(width=longest_of(form.lod)).wrap(device, device.contiguous(paths, np.int64))


class ViterbiDecoder:
    """A decoder that calls `viterbi_decode` with fixed transitions, as `paddle.text.ViterbiDecoder` does.

    Args:
        transitions: The transition scores, of shape (tags, tags).
        include_bos_eos_tag: If true, the last row of `transitions` also scores the first tag of each sequence, and the
            row before it scores the last tag.
        name: Stored as an attribute, and otherwise ignored.

    Examples:
        >>> transitions = np.array([[0.0, -9.0], [-9.0, 0.0]])  # changing tag is expensive
        >>> decoder = cuseq.paddle.ViterbiDecoder(transitions, include_bos_eos_tag=False)
        >>> scores, paths = decoder(np.array([[[0.0, 2.0], [3.0, 0.0]]]), [2])
        >>> paths.tolist()
        [[0, 0]]
    """

    def __init__(self, transitions: Array, include_bos_eos_tag: bool = True, name: str | None = None) -> None:
        self.transitions, self.include_bos_eos_tag, self.name = transitions, include_bos_eos_tag, name

    def forward(self, potentials: Array, lengths: Any) -> tuple[Array, Array]:
        """Decode a padded batch.

        Args:
            potentials: The emission scores, of shape (sequences, steps, tags).
            lengths: The length of each sequence.

        Returns:
            The score of each best path, and the int64 paths, of shape (sequences, longest length), padded with 0.

        Examples:
            >>> decoder = cuseq.paddle.ViterbiDecoder(np.zeros((2, 2)), include_bos_eos_tag=False)
            >>> scores, paths = decoder.forward(np.array([[[0.0, 2.0], [3.0, 0.0]]]), [2])
            >>> scores.tolist(), paths.tolist()
            ([5.0], [[1, 0]])
        """
        return viterbi_decode(potentials, self.transitions, lengths, self.include_bos_eos_tag)

    def __call__(self, potentials: Array, lengths: Any) -> tuple[Array, Array]:
        """Decode a padded batch by calling `forward`.

        Examples:
            >>> decoder = cuseq.paddle.ViterbiDecoder(np.zeros((2, 2)), include_bos_eos_tag=False)
            >>> scores, paths = decoder(np.array([[[0.0, 2.0], [3.0, 0.0]]]), [2])
            >>> scores.tolist(), paths.tolist()
            ([5.0], [[1, 0]])
        """
        return self.forward(potentials, lengths)


def crf_decoding(input: Any, weight: Array, label: Any = None, length: Any = None) -> Any:
    """Find the best path of tags through each sequence, as fluid's `crf_decoding` does.

    Args:
        input: The emission scores: a `Ragged` with values of shape (rows, tags) or, with `length`, a padded array of
            shape (sequences, steps, tags).
        weight: An array of shape (tags + 2, tags). Row 0 scores the first tag of a sequence, row 1 scores the last
            tag, and the other rows are the transitions.
        label: The true tags, in a form that `linear_chain_crf` accepts. If they are given, the result is 1 where the
            decoded tag equals the true tag, and 0 elsewhere.
        length: The lengths of padded input, of shape (sequences,) or (sequences, 1).

    Returns:
        A `Ragged` of int64 tags with values of shape (rows, 1) or, with `length`, an array of shape (sequences, steps)
        that is padded with 0. The tags of a sequence with no allowed path are -1.

    Examples:
        >>> emissions = cuseq.Ragged.from_lengths(np.array([[0.0, 2.0], [3.0, 0.0], [0.0, 1.0]]), [2, 1])
        >>> cuseq.paddle.crf_decoding(emissions, np.zeros((4, 2))).tolist()
        [[[1], [0]], [[1]]]
    """
    call = _fluid_call(input, weight, length)
    with call.device as device:
        true_tags = None if label is None else _flat_labels(call, label)
        tags = call.run(crf.viterbi)[1]
        result = device.contiguous(tags if true_tags is None else tags == true_tags, np.int64)
        return call.wrap(result[:, None] if length is None else result)


def linear_chain_crf(input: Any, label: Any, weight: Array, length: Any = None) -> Array:
    """Compute the negative log-likelihood of each sequence's tags, as fluid's `linear_chain_crf` does.

    Labels and lengths on a GPU cost one synchronisation each.

    Args:
        input: The emission scores: a `Ragged` with values of shape (rows, tags) or, with `length`, a padded array of
            shape (sequences, steps, tags).
        label: The true tag of each row, of shape (rows, 1) or, with `length`, (sequences, steps, 1). The last axis may
            be left out.
        weight: An array of shape (tags + 2, tags). Row 0 scores the first tag of a sequence, row 1 scores the last
            tag, and the other rows are the transitions.
        length: The lengths of padded input, of shape (sequences,) or (sequences, 1).

    Returns:
        An array of shape (sequences, 1).

    Raises:
        IndexError: If a label is not one of the tags.

    Examples:
        >>> emissions = cuseq.Ragged.from_lengths(np.zeros((3, 2)), [2, 1])  # all paths are equally likely
        >>> label = cuseq.paddle.create_lod_tensor([[1, 0], [1]], [[2, 1]])
        >>> losses = cuseq.paddle.linear_chain_crf(emissions, label, np.zeros((4, 2)))
        >>> np.exp(-losses).round(2).tolist()
        [[0.25], [0.5]]
    """
    call = _fluid_call(input, weight, length)
    with call.device:
        log_likelihoods, _ = call.run(crf.forward, _flat_labels(call, label), keep=False)
        return 0 - log_likelihoods[:, None]  # negation would give an empty sequence -0.0


def _fluid_call(input: Any, weight: Array, length: Any) -> ChainCall:
    weight = as_array("weight", weight)
    if length is None:
        tags = ragged_values("input", input, weight.shape[-1] if weight.ndim else 0).shape[1]
    else:
        input = _padded(input)
        length = per_sequence("length", length)
        tags = input.shape[2]
    if weight.shape != (tags + 2, tags):
        raise ValueError(f"weight must have shape {(tags + 2, tags)} for {tags} tags, not {weight.shape}")
    return ChainCall(input, weight[2:], weight[0], weight[1], length)


def _padded(input: Any) -> Array:
    if isinstance(input, Ragged):
        raise TypeError("input is a Ragged, which has its own lengths; leave out length")
    array = as_array("input", input)
    if array.ndim != 3:
        raise ValueError(f"with length, input must have shape (sequences, steps, tags), not {array.shape}")
    return array


def _flat_labels(call: ChainCall, label: Any) -> Array:
    is_ragged = isinstance(label, Ragged)
    tags = label.values if is_ragged else as_array("label", label)
    axes, shape = (1, "rows") if is_ragged or call.form.ragged else (2, "sequences, steps")
    if tags.ndim < axes or tags.shape[axes:] not in ((), (1,)):
        raise ValueError(f"label must have shape ({shape}, 1), not {tags.shape}")
    tags = tags[..., 0] if tags.ndim > axes else tags
    return call.tags(label.with_values(tags) if is_ragged else tags, "label")
