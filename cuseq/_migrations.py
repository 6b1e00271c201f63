"""What opens the objects that earlier releases stored.

Format 1 is that of release 0.1, and format 2 that of release 0.2. `tests/releases` holds pickles of both.
A function that is named for a class takes its stored state, and returns today's.
"""

import sys
from typing import Any

State = dict[str, Any]

# Up to format 2, a pickle named a public function by the private module that defined it. These modules are gone.
_FORMER_MODULES = {
    "cuseq": ("_api.gru", "_api.lstm", "_api.moving", "_api.rolling"),
    "cuseq.paddle": ("_gru", "_lstm"),
}


def publish(name: str) -> None:
    """Make pickles and `torch.fx` graphs name this package for all its public names, so that files may move."""
    package = sys.modules[name]
    for public in map(vars(package).get, package.__all__):
        if callable(public):
            public.__module__ = name
    for former in _FORMER_MODULES.get(name, ()):
        sys.modules[f"{name}.{former}"] = package


def recurrent_module(state: State, mode: str) -> State:
    """A `cuseq.torch.GRU` or `LSTM`. Up to format 2 it was no subclass of PyTorch's. Format 1 has no `proj_size`."""
    if "_flat_weights" in state:
        return state
    names = [name for direction in state["_all_weights"] for name in direction]
    held = state | state["_buffers"] | state["_parameters"]  # pruning and weight norm leave a plain attribute
    lacking = {"mode": mode, "proj_size": 0, "_flat_weights_names": names, "_flat_weights": list(map(held.get, names))}
    return lacking | state


def crf_module(state: State) -> State:
    """A `cuseq.torch.CRF`. Up to format 2 it took any mask, and had no `strict_mask`."""
    return {"strict_mask": False} | state


def ctc_loss_module(state: State) -> State:
    """A `cuseq.torch.CTCLoss`. Format 2 could hold PyTorch's former name for the mean."""
    return state | {"reduction": "mean"} if state["reduction"] == "elementwise_mean" else state


def sampler_lacks_lengths(state: State) -> bool:
    """Whether a `TokenBatchSampler` came from format 1. No constructor can rebuild it, so it is stored as it is.

    That format, and a subclass in any format, stores a `cuseq._layout.sampling.Schedule`. So that class keeps its
    module, its name and the names of its attributes.
    """
    return "_constructor" not in state
