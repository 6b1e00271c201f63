"""The collectives, on NumPy and CuPy arrays. Everything travels as bytes, so no backend's list of dtypes matters."""

import contextlib
import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cuseq._device import Array, Device, device_of
from cuseq._device.optional import require
from cuseq._device.tensors import from_tensor, to_tensor
from cuseq._layout.integers import Integers

_INPUT_ERRORS = TypeError, IndexError, ValueError


class Wire:
    def __init__(self, group: Any) -> None:
        self._torch, self._dist, self._group = require("torch"), require("torch.distributed"), group
        if not self._dist.is_initialized():
            raise RuntimeError("start under torchrun, and call torch.distributed.init_process_group() first")
        self.rank, self.ranks = self._dist.get_rank(group), self._dist.get_world_size(group)
        if self.rank < 0:
            raise ValueError("this process is not a member of group")
        self._backends = dict(pair.split(":") for pair in self._dist.get_backend_config(group).split(","))

    @contextlib.contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """For the checks before `report`. A rank that fails them reports nothing, so the others `confer` and raise."""
        try:
            yield
        except Exception as error:
            self.report([], 0, 0)
            kind = next((kind for kind in _INPUT_ERRORS if isinstance(error, kind)), ValueError)
            self.confer(kind(str(error)))

    def report(self, traits: Sequence[str], count: int, longest: int) -> tuple[bool, Integers, Integers]:
        """Whether all ranks have the same traits, and all their values of the two numbers. If not, `confer` next."""
        digest = int.from_bytes(hashlib.sha256(repr(traits).encode()).digest()[:8], "little", signed=True)
        reports = self.gather(np.array([digest, count, longest], np.int64), np.full(self.ranks, 3))
        return bool((reports[::3] == digest).all()), reports[1::3], reports[2::3]

    def confer(self, mine: Any) -> list[Any]:
        """Every rank's small object. If any is an error, all ranks raise the first."""
        everyone: list[Any] = [None] * self.ranks
        self._dist.all_gather_object(everyone, mine, group=self._group)
        for rank, theirs in enumerate(everyone):
            if isinstance(theirs, Exception):
                raise type(theirs)(f"on rank {rank}: {theirs}")
        return everyone

    def gather(self, mine: Array, counts: Integers) -> Array:
        """Every rank's one-dimensional host array, end to end. `counts` are their sizes."""
        padded = np.zeros(max(counts.max(), 1), mine.dtype)
        padded[: len(mine)] = mine
        sent = self._outgoing(padded)
        received = sent.new_empty((self.ranks, len(sent)))
        self._dist.all_gather(list(received), sent, group=self._group)
        return received.cpu().numpy().view(mine.dtype)[np.arange(len(padded)) < counts[:, None]]

    def exchange(self, array: Array, sent_edges: Integers, received_edges: Integers) -> Array:
        """Send rank `r` the rows `sent_edges[r]:sent_edges[r + 1]`, and receive likewise, on the array's device."""
        row_bytes = math.prod(array.shape[1:]) * array.itemsize
        shape = (int(received_edges[-1]), *array.shape[1:])
        size = shape[0] * row_bytes
        with device_of(array) as device:
            sent = self._outgoing(array)
            # Even if nothing arrives, taking over the buffer is what orders CuPy's stream after the collective.
            buffer = sent.new_empty(max(size, 1))
            splits = [(np.diff(edges) * row_bytes).tolist() for edges in (received_edges, sent_edges)]
            self._dist.all_to_all_single(buffer[:size], sent, *splits, group=self._group)
            received = _as_array(buffer, device)
            return received.view(array.dtype).reshape(shape) if size else device.empty(shape, array.dtype)

    def _outgoing(self, array: Array) -> Any:
        """An array's bytes, as a tensor where the group can send it. Gloo is given host memory only."""
        device = device_of(array)
        on_host = isinstance(array, np.ndarray)
        if "cpu" in self._backends and (on_host or self._backends.get("cuda", "gloo") == "gloo"):
            place = "cpu"
        else:
            place = "cuda" if on_host else device.name
        if not array.size:
            return self._torch.empty(0, dtype=self._torch.uint8, device=place)
        return to_tensor(device.contiguous(array).reshape(-1).view(np.uint8)).to(place)


def _as_array(tensor: Any, device: Device) -> Array:
    return from_tensor(tensor.to(device.name))
