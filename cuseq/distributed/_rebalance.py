"""Gather the lengths, compute one assignment everywhere, and send each sample to its rank alone."""

import zlib
from collections import ChainMap
from typing import Any, NamedTuple

import numpy as np

from cuseq._batch import Batch
from cuseq._device import Array
from cuseq._layout.balancing import balanced, checked_cost, whole_costs
from cuseq._layout.integers import Integers, frozen, offsets_of, ranges
from cuseq._layout.lod import LoD
from cuseq._ops import rows
from cuseq._ragged import Ragged
from cuseq.distributed._cargo import Cargo, Parcel
from cuseq.distributed._wire import Wire


class _Leg(NamedTuple):
    """How one rank's entries travel: sequences, or the sub-sequences, rows or bytes within them."""

    picks: Integers | None  # the order to send them in, if not their own
    sent_edges: Integers  # where each rank's share of those starts
    received_edges: Integers
    places: Integers | None  # the order to keep the arrivals in, if not their own

    def carry(self, wire: Wire, array: Array) -> Array:
        arrived = wire.exchange(_picked(array, self.picks), self.sent_edges, self.received_edges)
        return _picked(arrived, self.places)

    def within(self, wire: Wire, sizes: Integers, arriving: Integers | None = None) -> tuple["_Leg", Integers]:
        """The leg of what these entries hold, `sizes` of it each, and the sizes of the entries that are kept."""
        sent = _picked(sizes, self.picks)
        if arriving is None:
            arriving = wire.exchange(sent, self.sent_edges, self.received_edges)
        edges = offsets_of(sent)[self.sent_edges], offsets_of(arriving)[self.received_edges]
        leg = _Leg(_spread(self.picks, sizes), *edges, _spread(self.places, arriving))
        return leg, _picked(arriving, self.places)


class Route:
    """Where the samples that `rebalance` gave this rank came from."""

    def __init__(self, wire: Wire, back: _Leg, source_ranks: Integers, source_indices: Integers, name: str) -> None:
        self._wire, self._back, self._name = wire, back, name
        self._source_ranks, self._source_indices = frozen(source_ranks), frozen(source_indices)

    @property
    def source_ranks(self) -> Integers:
        """The rank, within the group, that each sample came from."""
        return self._source_ranks

    @property
    def source_indices(self) -> Integers:
        """Each sample's number in the batch that it came from."""
        return self._source_indices

    def undo(self, result: Any) -> Any:
        """Send results back to where their samples came from, in the order those had. Every rank must call it.

        `result` is a `Batch`, a `Ragged`, an array or a tensor with one entry for each sample that this rank was
        given; its lengths need not be the samples'. No gradient flows through it. Errors and waits are `rebalance`'s.
        """
        with self._wire.sharing_errors():
            cargo = Cargo("result", result)
            if cargo.count != len(self._source_ranks):
                raise ValueError(f"result has {cargo.count} entries for {len(self._source_ranks)} samples")
        _agree(self._wire, f"a call to undo route {self._name}", cargo)
        return _ship(self._wire, self._back, cargo)


Route.__module__ = "cuseq.distributed"


def rebalance(batch: Any, group: Any = None, *, cost: Any = None) -> tuple[Any, Route]:
    """This rank's share of all ranks' samples, by `cuseq.balance`, and the `Route` that leads back.

    Every rank of `group` (by default, all) calls it with a `Batch` or a `Ragged` of any number of samples. A sample
    is an outermost sequence, or a row if there are no offsets. `cost`, one number a sample, is levelled in place of
    the rows. Samples arrive ordered by their rank and their place there.

    Bad input on any rank, or ranks that differ in fields, dtypes, levels, `data_id` or `frame_shape`, raise the same
    error on all. With NCCL, call `torch.cuda.set_device` first. A batch on the GPU then costs two waits, and up to
    two more for each level of offsets and each sparse or string field; one level without `cost` needs no more.
    """
    wire = Wire(group)
    with wire.sharing_errors():
        if not isinstance(batch, Batch | Ragged):
            raise TypeError(f"batch must be a Batch or a Ragged, not {type(batch).__name__}")
        cargo = Cargo("batch", batch)
        lengths = np.ones(cargo.count, np.int64) if cargo.lod is None else np.diff(cargo.lod.row_offsets(0))
        costs = None if cost is None else checked_cost(cost, cargo.count)
    call = "a call to rebalance " + ("without cost" if costs is None else "with cost")
    counts, longests = _agree(wire, call, cargo, int(lengths.max(initial=0)))
    if costs is None:
        costs = wire.gather(lengths.astype(np.min_scalar_type(longests.max())), counts).astype(np.int64)
    else:
        costs = wire.gather(costs, counts)

    numbers, shares = balanced(whole_costs(costs), wire.ranks)
    starts, owners = offsets_of(counts), np.empty(len(numbers), np.int64)
    owners[numbers] = np.repeat(np.arange(wire.ranks), shares)
    destinations, mine = owners[starts[wire.rank] : starts[wire.rank + 1]], np.flatnonzero(owners == wire.rank)
    picks = destinations.argsort(kind="stable")
    sent_edges, received_edges = offsets_of(np.bincount(destinations, minlength=wire.ranks)), mine.searchsorted(starts)

    lengths_are_known = cost is None and cargo.lod is not None and len(cargo.lod.levels) == 1
    share = _ship(
        wire, _Leg(picks, sent_edges, received_edges, None), cargo, costs[mine] if lengths_are_known else None
    )
    back, sources = _Leg(None, received_edges, sent_edges, picks.argsort()), starts.searchsorted(mine, "right") - 1
    # Ranks that undo different routes would disagree on sizes, which no backend survives.
    name = f"{zlib.crc32(owners.data, zlib.crc32(starts.data)):08x}"
    return share, Route(wire, back, sources, mine - starts[sources], name)


def _agree(wire: Wire, call: str, cargo: Cargo, longest: int = 0) -> tuple[Integers, Integers]:
    """Every rank's count of samples and longest length. Unless all make the same call on like cargo, all raise."""
    alike, counts, longests = wire.report([call, *cargo.traits()], cargo.count, longest)
    if not alike:
        cargo.fill_in_dtypes(dict(ChainMap(*wire.confer(cargo.known_dtypes()))))
        traits = wire.confer({call, *cargo.traits()})
        for rank, theirs in enumerate(traits):
            if theirs != traits[0]:
                one, other = ("; ".join(sorted(only)) or "none" for only in (traits[0] - theirs, theirs - traits[0]))
                raise ValueError(f"the ranks disagree: rank 0 has {one}, but rank {rank} has {other}")
    return counts, longests


def _ship(wire: Wire, leg: _Leg, cargo: Cargo, arriving: Integers | None = None) -> Any:
    """`arriving` are the lengths of the sequences that will come, if there is one level and they are known."""
    levels = []
    for offsets in () if cargo.lod is None else cargo.lod.levels:
        leg, lengths = leg.within(wire, np.diff(offsets), arriving)
        levels.append(lengths)
    fields = {name: _ship_field(wire, leg, parcel) for name, parcel in cargo.parcels.items()}
    return cargo.rebuild(fields, LoD.from_lengths(*levels) if levels else None)


def _ship_field(wire: Wire, leg: _Leg, parcel: Parcel) -> Any:
    sizes = None
    if parcel.sizes is not None:
        leg, sizes = leg.within(wire, parcel.sizes)
    return parcel.rebuild([leg.carry(wire, array) for array in parcel.arrays], sizes)


def _picked(array: Array, order: Integers | None) -> Array:
    return array if order is None else rows.gather(array, order)


def _spread(order: Integers | None, sizes: Integers) -> Integers | None:
    """An order of entries, as an order of what they hold."""
    return None if order is None else ranges(offsets_of(sizes)[order], sizes[order])
