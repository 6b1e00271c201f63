"""From CTC scores to text: the n-gram model and its reader, the rules that score a text, and the beam search.

All of it runs on the host. `reference.py` defines the search in plain Python, and `cpu.py` calls the compiled one.
"""

from typing import NamedTuple

from cuseq._decoding import cpu, reference
from cuseq._device import Device
from cuseq._ops.compiled import not_built
from cuseq._ops.table import Implementation, Operation, on_numpy


class _Problem(NamedTuple):
    device: Device


# make_search.run(CPU, rules) gives a `Search`.
make_search = Operation(
    "beam search",
    lambda device, *_: _Problem(device),
    on_gpu=[],
    on_cpu=[Implementation("beam_search_cpu", not_built, lambda problem: cpu.Search), on_numpy(reference.Search)],
)
