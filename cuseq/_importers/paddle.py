"""Importing recurrent layers from the state dicts of Paddle 2 and 3, which differ from PyTorch's only in names."""

import re
from collections.abc import Mapping
from typing import Any

from cuseq._importers.gates import CellKind
from cuseq._importers.imported import Imported
from cuseq._importers.state import PARTS, is_weight, names_under, read_state

# Paddle's GRU and LSTM list their weights cell by cell, as well as by PyTorch's names. Its RNN and BiRNN have no layer.
_BY_CELL = re.compile(rf"((?P<layer>\d+)\.)?cell(?P<side>_fw|_bw)?\.(?P<part>{'|'.join(PARTS)})")
_PADDLES_OWN_ENTRY = "StructuredToParameterName@@"


def read_paddle(kind: CellKind, state: Mapping[str, Any], prefix: str) -> Imported:
    if not isinstance(state, Mapping):
        raise TypeError(f"state_dict must map names to weights, but is a {type(state).__name__}")
    renamed = {key: value for key, value in state.items() if key != _PADDLES_OWN_ENTRY}
    prefix, names = names_under(prefix, renamed)
    by_cell = list(filter(None, map(_BY_CELL.fullmatch, names)))
    if by_cell:
        # Where a bias is turned off, PyTorch's names are on the wrong weights.
        for name in filter(is_weight, names):
            del renamed[prefix + name]
    for match in by_cell:
        renamed[prefix + _pytorchs_name(kind, prefix, match)] = renamed.pop(prefix + match[0])
    return read_state(kind, renamed, prefix)


def _pytorchs_name(kind: CellKind, prefix: str, match: re.Match[str]) -> str:
    if not (match["layer"] or match["side"]):
        raise ValueError(
            f"the state dict does not record which way {prefix + 'cell'!r} runs; pass prefix={prefix + 'cell.'!r} to "
            f"run it forwards, and then use cuseq.{kind.name}(model.weights, reverse=True) if it runs backwards"
        )
    return f"{match['part']}_l{match['layer'] or 0}{'_reverse' * (match['side'] == '_bw')}"
