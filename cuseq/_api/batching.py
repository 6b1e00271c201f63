"""Choosing which sequences go together: on a rank, in a fixed-size row, or in a step."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cuseq._device import Array, device_of
from cuseq._layout.balancing import balanced, checked_cost, whole_costs
from cuseq._layout.integers import Integers, checked_lengths, first, integers, offsets_of, ranges, whole_number
from cuseq._layout.packing import packed
from cuseq._layout.sampling import Schedule
from cuseq._ops import rows
from cuseq._ragged import Ragged, require_ragged

# No budget needs to be larger, and sums of this size still fit in 64 bits.
_MOST_TOKENS = 2**62


def balance(lengths: Any, parts: int, *, cost: Any = None) -> Ragged:
    """The sequence numbers of each of `parts` parts: as many in each, within one, and nearly as many tokens.

    `cost`, one number a sequence, is levelled in place of the tokens; `lengths * (1 + lengths / (6 * hidden))` counts
    a transformer's attention. The same input gives the same answer on every machine, with each part in ascending
    order. Lengths or costs on a GPU cost one wait.
    """
    lengths, parts = checked_lengths("lengths", lengths), whole_number("parts", parts, least=1)
    costs = whole_costs(lengths if cost is None else checked_cost(cost, len(lengths)))
    return Ragged.from_lengths(*balanced(costs, parts))


def pack(lengths: Any, capacity: int, *, max_sequences: int | None = None) -> Ragged:
    """The sequence numbers of each pack: few packs, of at most `capacity` tokens and `max_sequences` sequences.

    Every sequence is in one pack, whole; one that is too long is a `ValueError`. Packs of like lengths are
    neighbours, so shuffle them before training. `fill_packs` moves the tokens. Lengths on a GPU cost one wait.
    """
    lengths, capacity = checked_lengths("lengths", lengths), whole_number("capacity", capacity, least=1)
    most = len(lengths) + 1 if max_sequences is None else whole_number("max_sequences", max_sequences, least=1)
    _check_fit(lengths, "capacity", capacity)
    return Ragged.from_lengths(*packed(lengths, capacity, most))


class PackedRows(NamedTuple):
    """What `fill_packs` gives. A pack's padding counts as one more sequence, so that no token attends to it.

    Attributes:
        values: (packs, capacity, ...).
        position_ids: (packs, capacity), int64: each token's place in its sequence.
        sequence_numbers: (packs, capacity), int64: the sequence that each token came from, or -1 for padding.
        cu_seqlens: The int32 offsets of the sequences, with the packs laid end to end.
        max_seqlen: The longest of those.
    """

    values: Array
    position_ids: Array
    sequence_numbers: Array
    cu_seqlens: Array
    max_seqlen: int


def fill_packs(x: Ragged, packs: Ragged, capacity: int, *, fill: Any = 0) -> PackedRows:
    """The sequences of `x` as one row of `capacity` for each of `packs`: what `pack` gave, or a selection of it.

    The arrays are on the device of `x`. A call takes fewer than 2³¹ places. Packs on a GPU cost one wait.
    """
    for name, given in {"x": x, "packs": packs}.items():
        if not isinstance(given, Ragged) or len(require_ragged(name, given).lod.levels) > 1:
            raise TypeError(f"{name} must be a Ragged with one level of offsets")
    numbers, capacity = integers("packs", packs.values), whole_number("capacity", capacity, least=1)
    rows.check_index(numbers, len(x), "packs.values")
    if len(packs) * capacity >= 2**31:
        raise ValueError(f"cu_seqlens is int32, too small for {len(packs)} packs of {capacity}; fill fewer at a time")
    lengths = x.lengths[numbers]
    spare = capacity - np.diff(offsets_of(lengths)[packs.offsets])
    if spare.min(initial=0) < 0:
        at = first(spare < 0)
        raise ValueError(f"pack {at} has {capacity - spare[at]} tokens, more than the capacity {capacity}")
    tokens = Ragged.from_lengths(rows.gather(x.values, ranges(x.offsets[numbers], lengths)), capacity - spare)
    values, ends = tokens.to_padded(fill, width=capacity), packs.offsets[1:][spare > 0]
    with device_of(values) as device:
        flat = values.reshape(len(packs) * capacity, *values.shape[2:])
        padded = Ragged.from_lengths(flat, np.insert(lengths, ends, spare[spare > 0]))
        owners = rows.gather(device.upload(np.insert(numbers, ends, -1)), padded.segment_ids())
        positions, owners = (ids.reshape(len(packs), capacity) for ids in (padded.position_ids(), owners))
        return PackedRows(values, positions, owners, padded.cu_seqlens(), padded.max_seqlen())


class TokenBatchSampler:
    """A `batch_sampler` for PyTorch's `DataLoader`, whose batches hold at most `max_tokens`. It needs no PyTorch.

    Tokens are counted unpadded or, if `padded`, as samples × longest; an empty sample counts as one. Every rank has
    the same number of steps, in every epoch, and nearly the same work in each. Every sample comes once an epoch, on
    one rank. Give all ranks the same arguments but for `rank`, and call `set_epoch` before each epoch.

    Where there are too few samples to give each rank one in every step, that is a `ValueError`, unless
    `allow_empty` lets some batches be empty lists. Lengths on a GPU cost one wait.
    """

    def __init__(
        self,
        lengths: Any,
        max_tokens: int,
        *,
        rank: int = 0,
        world_size: int = 1,
        seed: int = 0,
        padded: bool = False,
        allow_empty: bool = False,
    ) -> None:
        lengths, max_tokens = checked_lengths("lengths", lengths), whole_number("max_tokens", max_tokens, least=1)
        self._rank, world_size = whole_number("rank", rank), whole_number("world_size", world_size, least=1)
        if self._rank >= world_size:
            raise ValueError(f"rank must be below world_size, {world_size}, but is {rank}")
        self._seed, self._epoch, self._step = whole_number("seed", seed), 0, 0
        _check_fit(lengths, "max_tokens", max_tokens)
        self._schedule = Schedule(lengths, min(max_tokens, _MOST_TOKENS), world_size, padded)
        if self._schedule.has_empty_batches and not allow_empty:
            raise ValueError(
                f"{len(lengths)} samples are too few to give each of {world_size} ranks a batch in all {len(self)} "
                "step(s); use fewer ranks or a larger max_tokens, or pass allow_empty=True"
            )

    def set_epoch(self, epoch: int, *, step: int = 0) -> None:
        """Choose the epoch whose order comes next. To resume, give the number of its steps that are done already."""
        epoch, step, steps = whole_number("epoch", epoch), whole_number("step", step), len(self._schedule.steps)
        if step > steps:
            raise ValueError(f"step is {step}, but an epoch has {steps} steps")
        self._epoch, self._step = epoch, step

    def __len__(self) -> int:
        return len(self._schedule.steps) - self._step

    def __iter__(self) -> Iterator[list[int]]:
        generator = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=[self._epoch]))
        samples, offsets = self._schedule.draw(generator, self._rank)
        return (samples[start:stop].tolist() for start, stop in pairwise(offsets[self._step :].tolist()))


PackedRows.__module__ = TokenBatchSampler.__module__ = "cuseq"


def _check_fit(lengths: Integers, name: str, most: int) -> None:
    if int(lengths.max(initial=0)) > most:
        at = first(lengths > most)
        raise ValueError(
            f"sequence {at} has length {lengths[at]}, more than {name}={most}; truncate with x[:, :{most}], "
            f"or split with Ragged(x.values, x.lod.windows({most}).offsets)"
        )
