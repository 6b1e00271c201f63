"""Checking the targets of the CTC functions, in both `cuseq` and `cuseq.torch`."""

from typing import Any

import numpy as np

from cuseq._api.forms import locate
from cuseq._device import is_array
from cuseq._interop.foreign import LISTS, is_foreign_array
from cuseq._layout.integers import first, integers, whole_number
from cuseq._layout.lod import LoD, check_rows
from cuseq._ops.ctc import Targets
from cuseq._ragged import Ragged

MOST_LABELS = 2**31 - 1  # paths are int32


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
