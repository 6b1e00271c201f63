"""Paddle's Viterbi decoder and fluid's CRF layers."""

from typing import Any

import numpy as np

from cuseq._api.crf import viterbi
from cuseq._api.crf_arguments import checked_chain, checked_tags
from cuseq._api.forms import ragged_values, unwrap
from cuseq._device import Array, as_array, device_of
from cuseq._layout.lod import longest_of
from cuseq._ops import crf
from cuseq._ragged import Ragged


def viterbi_decode(
    potentials: Array, transition_params: Array, lengths: Any, include_bos_eos_tag: bool = True
) -> tuple[Array, Array]:
    """`paddle.text.viterbi_decode`: the scores, and int64 paths (sequences, longest length) padded with 0.

    With `include_bos_eos_tag`, the last row of `transition_params` scores the first tag and the row before it the
    last tag. Empty, forbidden and NaN sequences follow `cuseq.viterbi`. Lengths on a GPU cost one wait.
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
    values, form = unwrap("potentials", potentials, lengths, tags)
    scores, paths = viterbi(values, transitions, start=start, end=end, lengths=form.lod)
    return scores, form._replace(width=longest_of(form.lod)).wrap(_int64(paths))


def crf_decoding(input: Ragged, weight: Array) -> Ragged:
    """Fluid's `crf_decoding`: the best tags, int64 (rows, 1), or -1 where `cuseq.viterbi` finds no path.

    `weight` is (tags + 2, tags): the start row, the end row, then the transitions.
    """
    transitions, start, end = _split(input, weight)
    paths = viterbi(input, transitions, start=start, end=end)[1]
    return input.with_values(_int64(paths.values)[:, None])


def linear_chain_crf(input: Ragged, label: Any, weight: Array) -> Array:
    """Fluid's `linear_chain_crf`: each sequence's negative log-likelihood, (sequences, 1).

    `label` has a tag for each row, (rows, 1), and `weight` is that of `crf_decoding`. Labels on a GPU cost one wait.
    """
    values, form, chain = checked_chain(input, *_split(input, weight), None)
    tags = label.values if isinstance(label, Ragged) else as_array("label", label)
    if tags.shape[1:] not in ((), (1,)) or not tags.ndim:
        raise ValueError(f"label must have shape (rows, 1), not {tags.shape}")
    tags = tags[:, 0] if tags.ndim == 2 else tags
    tags = checked_tags(label.with_values(tags) if isinstance(label, Ragged) else tags, values, form, "label")
    with device_of(values):
        return 0 - crf.forward(values, form.lod, chain, tags, keep=False)[0][:, None]


def _split(input: Ragged, weight: Array) -> tuple[Array, Array, Array]:
    weight = as_array("weight", weight)
    tags = ragged_values("input", input, weight.shape[-1] if weight.ndim else 0).shape[1]
    if weight.shape != (tags + 2, tags):
        raise ValueError(f"weight must have shape {(tags + 2, tags)} for {tags} tags, not {weight.shape}")
    return weight[2:], weight[0], weight[1]


def _int64(paths: Array) -> Array:
    with device_of(paths) as device:
        return device.contiguous(paths, np.int64)
