"""Checks of the arguments that `dynamic_gru` and `dynamic_lstm` have in common."""

from typing import Any

from cuseq._api.forms import ragged_values
from cuseq._api.rnn_arguments import Checker, check_row_count
from cuseq._device import Array
from cuseq._importers.gates import CellKind
from cuseq._interop import as_array


def recurrent_weight(kind: CellKind, weight: Any) -> tuple[Array, Checker]:
    """The weight as an array, and a checker that compares the other arguments with its dtype and device."""
    weight = as_array("weight", weight)
    gates = len(kind.gates)
    if weight.ndim != 2 or not weight.size or weight.shape[1] != gates * len(weight):
        raise ValueError(f"weight must have shape (H, {gates}H), not {weight.shape}")
    return weight, Checker("weight", weight, len(weight))


def projected_rows(kind: CellKind, check: Checker, input: Any) -> Array:
    width = len(kind.gates) * check.hidden
    values = ragged_values("input", input, width)
    check_row_count("input", len(values))
    return check.array("input", values, (len(values), width))


def initial_state(check: Checker, name: str, given: Any, sequences: int) -> Array:
    """None, or the state with an axis for the one direction."""
    return None if given is None else check.array(name, given, (sequences, check.hidden))[None]
