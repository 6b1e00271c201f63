"""Choosing which sequences go together: on a rank, in a fixed-size row, or in a training step."""

import copyreg
import functools
import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn, SupportsIndex, cast

import numpy as np

from cuseq import _migrations
from cuseq._api.forms import as_ragged
from cuseq._device import Array, device_of
from cuseq._layout.balancing import balanced, checked_cost, whole_costs
from cuseq._layout.integers import Integers, checked_lengths, first, integers, offsets_of, ranges, whole_number
from cuseq._layout.lod import LoD
from cuseq._layout.packing import packed
from cuseq._layout.sampling import Schedule
from cuseq._ops import rows
from cuseq._ragged import Ragged, require_ragged

# No budget needs to be larger, and sums of this size still fit in 64 bits.
_MOST_TOKENS = 2**62
# A sampler's pickle leaves these attributes out, since its constructor rebuilds them.
_REBUILT = ("_constructor", "_rank", "_schedule", "_seed")


def balance(lengths: Any, parts: int, *, cost: Any = None) -> Ragged:
    """Divide sequences into parts that have nearly equal numbers of tokens, such as one part for each rank.

    The numbers of sequences in the parts differ by at most one. The same input gives the same result on every machine.

    It starts from Karmarkar and Karp's differencing method or a greedy assignment, and swaps sequences until the
    busiest part is within 0.02% of the best possible, or swaps no longer help.

    Args:
        lengths: The length of each sequence, or a `LoD`, whose last level is used. Lengths on a GPU cost one
            synchronisation.
        parts: The number of parts.
        cost: A non-negative cost for each sequence, to balance instead of the lengths. For example,
            `lengths * (1 + lengths / (6 * hidden))` includes a transformer's attention. If it is on a GPU, reading it
            costs one synchronisation.

    Returns:
        A `Ragged` that lists the indices of the sequences in each part, in ascending order.

    Examples:
        >>> lengths = np.array([9, 1, 4, 6])
        >>> parts = cuseq.balance(lengths, 2)
        >>> sorted(parts.tolist())
        [[0, 1], [2, 3]]
        >>> [int(lengths[part].sum()) for part in parts]
        [10, 10]
    """
    lengths, parts = _lengths(lengths), whole_number("parts", parts, least=1)
    costs = whole_costs(lengths if cost is None else checked_cost(cost, len(lengths)))
    return Ragged.from_lengths(*balanced(costs, parts))


def pack(lengths: Any, capacity: int, *, max_sequences: int | None = None) -> Ragged:
    """Group whole sequences into a small number of packs, each of which fits in a row of `capacity` tokens.

    Every sequence is in exactly one pack. Packs of similar lengths are next to each other in the result, so shuffle
    them before training. `fill_packs` then copies the tokens into rows.

    The method is first-fit decreasing on the histogram of the lengths. Apart from one sort, its time depends only on
    the number of distinct lengths.

    Args:
        lengths: The length of each sequence, or a `LoD`, whose last level is used. Lengths on a GPU cost one
            synchronisation.
        capacity: The largest number of tokens in a pack.
        max_sequences: The largest number of sequences in a pack. By default there is no limit.

    Returns:
        A `Ragged` that lists the indices of the sequences in each pack.

    Raises:
        ValueError: If a sequence is longer than `capacity`.

    Examples:
        >>> cuseq.pack([2, 3, 1, 1], capacity=4).tolist()
        [[1, 2], [0, 3]]
    """
    lengths, capacity = _lengths(lengths), whole_number("capacity", capacity, least=1)
    most = len(lengths) + 1 if max_sequences is None else whole_number("max_sequences", max_sequences, least=1)
    _check_fit(lengths, "capacity", capacity)
    return Ragged.from_lengths(*packed(lengths, capacity, most))


class PackedRows(NamedTuple):
    """The result of `fill_packs`: rows of packed tokens, and what a model needs to keep their sequences apart.

    In `position_ids`, `cu_seqlens` and `max_seqlen`, the padding at the end of a pack counts as one more sequence.

    Attributes:
        values: The tokens, of shape (packs, capacity, ...).
        position_ids: Each token's position in its sequence, as int64 of shape (packs, capacity).
        sequence_numbers: The index of each token's sequence, or -1 for padding, as int64 of shape (packs, capacity).
        cu_seqlens: The int32 offsets of the sequences in the flattened rows, as flash-attention takes them.
        max_seqlen: The length of the longest of those sequences.

    Examples:
        >>> x = cuseq.Ragged.from_list([[1, 2], [3, 4, 5], [6], [7]])
        >>> rows = cuseq.fill_packs(x, cuseq.pack(x.lengths, 4), 4)
        >>> rows.sequence_numbers
        array([[ 1,  1,  1,  2],
               [ 0,  0,  3, -1]])
        >>> rows.cu_seqlens.tolist(), rows.max_seqlen
        ([0, 3, 4, 6, 7, 8], 3)
    """

    values: Array
    position_ids: Array
    sequence_numbers: Array
    cu_seqlens: Array
    max_seqlen: int


def fill_packs(x: Any, packs: Ragged, capacity: int, *, fill: Any = 0, lengths: Any = None) -> PackedRows:
    """Copy sequences into fixed-size rows, one row for each pack.

    Args:
        x: A `Ragged` with one level of offsets or, with `lengths`, a flat or padded array, as in `rolling`.
        packs: The indices of the sequences in each pack: the result of `pack`, or a selection from it. Packs on a GPU
            cost one synchronisation.
        capacity: The number of tokens in a row.
        fill: The value that pads the end of a row.
        lengths: The length of each sequence, or a `LoD`. Leave it out if `x` is a `Ragged`.

    Returns:
        A `PackedRows`, whose arrays are on the same device as `x`.

    Raises:
        ValueError: If a pack has more than `capacity` tokens, or the result is too large for int32 offsets.
        IndexError: If `packs` holds an index that is out of range.

    Examples:
        >>> x = cuseq.Ragged.from_list([[1, 2], [3, 4, 5], [6], [7]])
        >>> rows = cuseq.fill_packs(x, cuseq.pack(x.lengths, 4), 4)
        >>> rows.values
        array([[3, 4, 5, 6],
               [1, 2, 7, 0]])
        >>> rows.position_ids
        array([[0, 1, 2, 0],
               [0, 1, 0, 0]])
        >>> lengths = [1, 2, 1]
        >>> cuseq.fill_packs(np.array([5, 6, 7, 8]), cuseq.pack(lengths, 2), 2, lengths=lengths).values.tolist()
        [[6, 7], [5, 8]]
    """
    x, _ = as_ragged("x", x, lengths)
    if len(x.lod.levels) > 1:
        raise TypeError("x must be a Ragged with one level of offsets")
    if not isinstance(packs, Ragged) or len(require_ragged("packs", packs).lod.levels) > 1:
        raise TypeError("packs must be a Ragged with one level of offsets")
    indices = integers("packs", packs.values)
    capacity = whole_number("capacity", capacity, least=1)
    rows.check_index(indices, len(x), "packs.values")
    if len(packs) * capacity >= 2**31:
        raise ValueError(f"cu_seqlens is int32, too small for {len(packs)} packs of {capacity}; fill fewer at a time")
    chosen_lengths = x.lengths[indices]
    spare = capacity - np.diff(offsets_of(chosen_lengths)[packs.offsets])
    if spare.min(initial=0) < 0:
        at = first(spare < 0)
        raise ValueError(f"pack {at} has {capacity - spare[at]} tokens, more than the capacity {capacity}")
    tokens = Ragged(rows.gather(x.values, ranges(x.offsets[indices], chosen_lengths)), offsets_of(capacity - spare))
    values = tokens.to_padded(fill, width=capacity)
    # Each pack's padding is inserted as one more sequence, after the pack's last.
    ends = packs.offsets[1:][spare > 0]
    with device_of(values) as device:
        flat = values.reshape(len(packs) * capacity, *values.shape[2:])
        padded = Ragged(flat, offsets_of(np.insert(chosen_lengths, ends, spare[spare > 0])))
        owners = rows.gather(device.upload(np.insert(indices, ends, -1)), padded.segment_ids())
        positions, owners = (ids.reshape(len(packs), capacity) for ids in (padded.position_ids(), owners))
        return PackedRows(values, positions, owners, padded.cu_seqlens(), padded.max_seqlen())


class TokenBatchSampler:
    """A batch sampler that keeps every batch under a token budget. It yields lists of sample indices.

    Every sample appears exactly once in each epoch, on one rank. Every rank has the same number of steps in every
    epoch, and nearly the same number of tokens in each step. Give all ranks the same arguments except `rank`, and call
    `set_epoch` before each epoch. Accelerate and Lightning call it for you.

    The sampler is made for the `batch_sampler` of PyTorch's `DataLoader`, but does not need PyTorch. If the data set is
    a `Ragged` or a `Batch`, `DataLoader(range(len(data)), batch_sampler=sampler, collate_fn=data.__getitem__)` fetches
    each batch in one call. Accelerate shards a loader that it prepares, so in that case leave out `rank` and
    `world_size`, or `prepare` raises `ValueError`.

    Args:
        lengths: The length of each sample, or a `LoD`, whose last level is used. An empty sample counts as one token.
            Lengths on a GPU cost one synchronisation.
        max_tokens: The largest number of tokens in a batch.
        rank: The rank whose batches this sampler yields.
        world_size: The number of ranks.
        seed: The seed for shuffling.
        padded: Whether a batch's tokens are counted with padding, as its number of samples × its longest length.
        allow_empty: Whether a batch may be an empty list, when there are too few samples to give every rank one in
            every step.

    Raises:
        ValueError: If a sample is longer than `max_tokens`, or a batch would be empty and `allow_empty` is false.

    Examples:
        >>> lengths = np.array([5, 3, 6, 2, 4, 4])
        >>> sampler = cuseq.TokenBatchSampler(lengths, max_tokens=8)
        >>> [int(lengths[batch].sum()) for batch in sampler]
        [8, 8, 8]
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
        lengths, max_tokens = _lengths(lengths), whole_number("max_tokens", max_tokens, least=1)
        self._rank = whole_number("rank", rank)
        world_size = whole_number("world_size", world_size, least=1)
        if self._rank >= world_size:
            raise ValueError(f"rank must be below world_size, {world_size}, but is {rank}")
        self._seed = whole_number("seed", seed)
        self._epoch = self._step = 0
        _check_fit(lengths, "max_tokens", max_tokens)
        self._schedule = Schedule(lengths, min(max_tokens, _MOST_TOKENS), world_size, padded)
        if self._schedule.has_empty_batches and not allow_empty:
            raise ValueError(
                f"{len(lengths)} samples are too few to give each of {world_size} ranks a batch in all {len(self)} "
                "step(s); use fewer ranks or a larger max_tokens, or pass allow_empty=True"
            )
        self._constructor = functools.partial(
            TokenBatchSampler,
            lengths.astype(np.min_scalar_type(lengths.max(initial=0))),
            max_tokens,
            rank=self._rank,
            world_size=world_size,
            seed=self._seed,
            padded=bool(padded),
            allow_empty=bool(allow_empty),
        )

    @property
    def sampler(self) -> "TokenBatchSampler":
        """The sampler itself, since Accelerate and Lightning start an epoch with `batch_sampler.sampler.set_epoch`.

        Examples:
            >>> batch_sampler = cuseq.TokenBatchSampler([5, 3, 6, 2], max_tokens=8)
            >>> batch_sampler.sampler is batch_sampler
            True
        """
        return self

    def set_epoch(self, epoch: int, *, step: int = 0) -> None:
        """Choose the epoch, and so the order, that the next iteration yields.

        Args:
            epoch: The index of the epoch.
            step: The number of its steps to skip, when resuming a run.

        Raises:
            ValueError: If `step` is larger than the number of steps in an epoch.

        Examples:
            >>> sampler = cuseq.TokenBatchSampler([5, 3, 6, 2, 4, 4], max_tokens=8)
            >>> sampler.set_epoch(1)
            >>> batches = list(sampler)
            >>> sampler.set_epoch(1, step=1)  # resume after the first of three steps
            >>> len(sampler), list(sampler) == batches[1:]
            (2, True)
        """
        epoch, step = whole_number("epoch", epoch), whole_number("step", step)
        steps = len(self._schedule.steps)
        if step > steps:
            raise ValueError(f"step is {step}, but an epoch has {steps} steps")
        self._epoch, self._step = epoch, step

    def __len__(self) -> int:
        return len(self._schedule.steps) - self._step

    def __iter__(self) -> Iterator[list[int]]:
        generator = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=[self._epoch]))
        samples, offsets = self._schedule.draw(generator, self._rank)
        return (samples[start:stop].tolist() for start, stop in pairwise(offsets[self._step :].tolist()))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # A subclass has its own constructor.
        if type(self) is TokenBatchSampler and not _migrations.sampler_lacks_lengths(vars(self)):
            return self._constructor, (), {name: value for name, value in vars(self).items() if name not in _REBUILT}
        make, *rest = cast("tuple[Any, ...]", super().__reduce_ex__(2))
        # The usual way to make the object would go by `__class__`.
        return (object.__new__ if make is vars(copyreg)["__newobj__"] else make), *rest

    def __getattr__(self, name: str) -> NoReturn:
        # Accelerate asks for this as it shards a loader. It asks for `batch_size` too, but so does Lightning's predict.
        if name == "drop_last" and self._is_sharded():
            raise ValueError(
                "this TokenBatchSampler yields one rank's batches, so if Accelerate sharded it again, most samples "
                "would never be seen; leave out rank and world_size, or do not pass its loader to accelerator.prepare"
            )
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Lightning shards every sampler that is no `DistributedSampler`, so a sharded one passes for that."""
        loading = sys.modules.get("torch.utils.data")
        return loading.DistributedSampler if loading and self._is_sharded() else type(self)

    def _is_sharded(self) -> bool:
        return hasattr(self, "_schedule") and self._schedule.steps.shape[1] > 1


def _lengths(given: Any) -> Integers:
    if isinstance(given, Ragged):
        raise TypeError("lengths must be one number for each sequence, not a Ragged of the sequences; pass x.lengths")
    return given.lengths if isinstance(given, LoD) else checked_lengths("lengths", given)


def _check_fit(lengths: Integers, name: str, most: int) -> None:
    if int(lengths.max(initial=0)) > most:
        at = first(lengths > most)
        raise ValueError(
            f"sequence {at} has length {lengths[at]}, more than {name}={most}; truncate with x[:, :{most}], "
            f"or split with Ragged(x.values, x.lod.windows({most}).offsets)"
        )
