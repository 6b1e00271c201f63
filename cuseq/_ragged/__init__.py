"""`Ragged`. Only `ragged.py` knows the class; the other files compute on `Sequences`, its values and its `LoD`."""

from cuseq._ragged.ragged import Ragged, ragged_like, require_ragged, sequences_in

__all__ = ["Ragged", "ragged_like", "require_ragged", "sequences_in"]
