"""`rebalance`: gather the lengths, compute the same assignment on every rank, and send each sample to its rank."""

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
from cuseq.distributed._communicator import Communicator, Transfer
from cuseq.distributed._payload import Payload


class _Routing(NamedTuple):
    """Where one rank's entries go and come from. Entries are sequences, or the sub-sequences, rows or bytes in them."""

    send_order: Integers | None  # the order to send them in, if not their own
    send_offsets: Integers  # where each rank's share of those starts
    receive_offsets: Integers
    keep_order: Integers | None  # the order to keep the arrivals in, if not their own

    def transfer(self, array: Array) -> Transfer:
        return Transfer(_reordered(array, self.send_order), self.send_offsets, self.receive_offsets)

    def within(
        self, comm: Communicator, sizes: Integers, arriving: Integers | None = None
    ) -> tuple["_Routing", Integers]:
        """The routing of the entries' contents, and the sizes of the entries that arrive.

        Entry `i` holds `sizes[i]` items. The sizes that arrive are exchanged too, unless they are given as `arriving`.
        """
        sent = self.transfer(sizes)
        if arriving is None:
            (arriving,) = comm.exchange([sent])
        routing = _Routing(
            send_order=_expanded(self.send_order, sizes),
            send_offsets=offsets_of(sent.array)[self.send_offsets],
            receive_offsets=offsets_of(arriving)[self.receive_offsets],
            keep_order=_expanded(self.keep_order, arriving),
        )
        return routing, _reordered(arriving, self.keep_order)


class Route:
    """Where the samples that `rebalance` gave this rank came from, and the way to send results back.

    Only `rebalance` makes these.

    Examples:
        >>> import torch.distributed as dist
        >>> from cuseq.distributed import rebalance
        >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        >>> mine, route = rebalance(cuseq.Ragged.from_list([[1, 2, 3], [4]]))
        >>> route.source_ranks, route.source_indices
        (array([0, 0]), array([0, 1]))
        >>> dist.destroy_process_group()
    """

    def __init__(
        self, comm: Communicator, back: _Routing, source_ranks: Integers, source_indices: Integers, name: str
    ) -> None:
        self._comm, self._back, self._name = comm, back, name
        self._source_ranks, self._source_indices = frozen(source_ranks), frozen(source_indices)

    @property
    def source_ranks(self) -> Integers:
        """For each of this rank's samples, the rank within the group that it came from.

        Examples:
            >>> import torch.distributed as dist
            >>> from cuseq.distributed import rebalance
            >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            >>> mine, route = rebalance(cuseq.Ragged.from_list([[1, 2, 3], [4]]))
            >>> route.source_ranks
            array([0, 0])
            >>> dist.destroy_process_group()
        """
        return self._source_ranks

    @property
    def source_indices(self) -> Integers:
        """For each of this rank's samples, its index in the batch that it came from.

        Examples:
            >>> import torch.distributed as dist
            >>> from cuseq.distributed import rebalance
            >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            >>> mine, route = rebalance(cuseq.Ragged.from_list([[1, 2, 3], [4]]))
            >>> route.source_indices
            array([0, 1])
            >>> dist.destroy_process_group()
        """
        return self._source_indices

    def undo(self, result: Any) -> Any:
        """Send results back to the ranks that their samples came from. Every rank must call it.

        No gradient can flow through it, so a tensor that requires grad is a `RuntimeError` unless gradients are off.
        It raises errors on every rank, and synchronises with a GPU, as `rebalance` does.

        Args:
            result: A `Batch`, a `Ragged`, an array or a tensor, with one entry for each sample that this rank was
                given. Its sequences need not have the lengths of the samples.

        Returns:
            The results for the samples that this rank passed to `rebalance`, in their original order and in the form
            of `result`.

        Examples:
            >>> import torch.distributed as dist
            >>> from cuseq.distributed import rebalance
            >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            >>> mine, route = rebalance(cuseq.Ragged.from_list([[1, 2, 3], [4]]))
            >>> route.undo(mine.sum(axis=1))
            array([6, 4])
            >>> dist.destroy_process_group()
        """
        with self._comm.sharing_errors():
            payload = Payload("result", result)
            if payload.count != len(self._source_ranks):
                raise ValueError(f"result has {payload.count} entries for {len(self._source_ranks)} samples")
        _check_agreement(self._comm, f"a call to undo route {self._name}", payload)
        with self._comm.failing_together():
            return _send(self._comm, self._back, payload)


def rebalance(batch: Any, group: Any = None, *, cost: Any = None) -> tuple[Any, Route]:
    """Redistribute samples between ranks, so that all have nearly the same number of rows.

    Every rank of the group must call it. The ranks' shares are those that `cuseq.balance` gives. If any rank has bad
    input or runs out of memory, every rank raises the same error.

    With NCCL, call `torch.cuda.set_device` first. A batch on a GPU then costs five synchronisations if it has one level
    of offsets, dense fields and no `cost`. Otherwise it costs up to three more for each level, and for each sparse or
    string field.

    A rank receives the lengths of every rank's samples, and then only the rows of its own share.

    Args:
        batch: This rank's samples, as a `Batch` or a `Ragged`. There may be any number of them, or none. A sample is an
            outermost sequence, or a single row if the batch has no offsets.
        group: The `torch.distributed` process group. By default, all ranks.
        cost: A non-negative cost for each of this rank's samples, to balance instead of their rows.

    Returns:
        This rank's new samples, and the `Route` that sends results back. The samples have the type and the device of
        `batch`, and are ordered by the rank that they came from and then by their index there.

    Raises:
        ValueError: If the ranks' batches differ in their fields, dtypes, time zones, levels, `per_sequence`,
            `data_id` or `frame_shape`.
        RuntimeError: If `torch.distributed` has not been initialised.

    Examples:
        >>> import torch.distributed as dist
        >>> from cuseq.distributed import rebalance
        >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        >>> mine, route = rebalance(cuseq.Ragged.from_list([[1, 2, 3], [4]]))
        >>> mine.tolist()  # a lone rank keeps all of its samples
        [[1, 2, 3], [4]]
        >>> dist.destroy_process_group()
    """
    comm = Communicator(group)
    with comm.sharing_errors():
        if not isinstance(batch, Batch | Ragged):
            raise TypeError(f"batch must be a Batch or a Ragged, not {type(batch).__name__}")
        payload = Payload("batch", batch)
        lengths = np.ones(payload.count, np.int64) if payload.lod is None else np.diff(payload.lod.row_offsets(0))
        costs = None if cost is None else checked_cost(cost, payload.count)
    call = "a call to rebalance " + ("without cost" if costs is None else "with cost")
    counts, longests = _check_agreement(comm, call, payload, int(lengths.max(initial=0)))
    with comm.failing_together():
        if costs is None:
            costs = comm.gather(lengths.astype(np.min_scalar_type(longests.max())), counts).astype(np.int64)
        else:
            costs = comm.gather(costs, counts)
        costs_are_lengths = cost is None and payload.lod is not None and len(payload.lod.levels) == 1
        return _redistribute(comm, payload, counts, costs, costs_are_lengths)


def _redistribute(
    comm: Communicator, payload: Payload, counts: Integers, costs: Array, costs_are_lengths: bool
) -> tuple[Any, Route]:
    """`counts` has each rank's number of samples, and `costs` the cost of every sample of every rank."""
    indices, shares = balanced(whole_costs(costs), comm.ranks)
    starts = offsets_of(counts)
    owners = np.empty(len(indices), np.int64)
    owners[indices] = np.repeat(np.arange(comm.ranks), shares)
    destinations = owners[starts[comm.rank] : starts[comm.rank + 1]]
    mine = np.flatnonzero(owners == comm.rank)
    send_order = destinations.argsort(kind="stable")
    send_offsets = offsets_of(np.bincount(destinations, minlength=comm.ranks))
    receive_offsets = mine.searchsorted(starts)

    out = _Routing(send_order, send_offsets, receive_offsets, None)
    share = _send(comm, out, payload, costs[mine] if costs_are_lengths else None)
    back = _Routing(None, receive_offsets, send_offsets, send_order.argsort())
    sources = starts.searchsorted(mine, "right") - 1
    # Ranks that undo different routes would disagree on sizes, which no backend survives.
    name = f"{zlib.crc32(owners.data, zlib.crc32(starts.data)):08x}"
    return share, Route(comm, back, sources, mine - starts[sources], name)


def _check_agreement(comm: Communicator, call: str, payload: Payload, longest: int = 0) -> tuple[Integers, Integers]:
    """Every rank's number of samples and longest length. All ranks raise if their calls or their traits differ."""
    alike, counts, longests = comm.gather_headers([call, *payload.traits()], payload.count, longest)
    if not alike:
        payload.fill_in_dtypes(dict(ChainMap(*comm.gather_objects(payload.known_dtypes()))))
        traits = comm.gather_objects({call, *payload.traits()})
        for rank, theirs in enumerate(traits):
            if theirs != traits[0]:
                one, other = ("; ".join(sorted(only)) or "none" for only in (traits[0] - theirs, theirs - traits[0]))
                raise ValueError(f"the ranks disagree: rank 0 has {one}, but rank {rank} has {other}")
    return counts, longests


def _send(comm: Communicator, routing: _Routing, payload: Payload, arriving: Integers | None = None) -> Any:
    """Send the payload, and return what arrives. `arriving` has its lengths, if it has one level and they are known."""
    levels = []
    by_depth = [routing]
    for offsets in () if payload.lod is None else payload.lod.levels:
        routing, lengths = routing.within(comm, np.diff(offsets), arriving)
        levels.append(lengths)
        by_depth.append(routing)
    routings: dict[str, _Routing] = {}
    sizes: dict[str, Integers | None] = {}
    transfers: list[Transfer] = []
    for name, field in payload.fields.items():
        routing = by_depth[payload.depths[name]]
        routings[name], sizes[name] = (routing, None) if field.sizes is None else routing.within(comm, field.sizes)
        transfers += map(routings[name].transfer, field.arrays)
    arrivals = iter(comm.exchange(transfers))  # all at once, so that they share one check for failure
    fields = {
        name: field.rebuild([_reordered(next(arrivals), routings[name].keep_order) for _ in field.arrays], sizes[name])
        for name, field in payload.fields.items()
    }
    return payload.rebuild(fields, LoD.from_lengths(*levels) if levels else None)


def _reordered(array: Array, order: Integers | None) -> Array:
    return array if order is None else rows.gather(array, order)


def _expanded(order: Integers | None, sizes: Integers) -> Integers | None:
    """Turn an order of entries into the order of their contents, where entry `i` holds `sizes[i]` items."""
    return None if order is None else ranges(offsets_of(sizes)[order], sizes[order])
