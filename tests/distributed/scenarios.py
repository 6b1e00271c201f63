"""What four real processes do together. Run as a module, this is one of them: RANK PORT.

Every rank can make every rank's input, so each checks its own share against plain Python lists.
"""

import datetime
import itertools
import json
import sys
import traceback
from collections import Counter
from unittest import mock

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
import torch
import torch.distributed as dist

import cuseq
from cuseq import Batch, LoD, Ragged
from cuseq.distributed import rebalance

RANKS = 4
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function


def batch_of(rank, count, levels=1):
    """Every kind of field."""
    generator, lengths, rows = np.random.default_rng(rank), [], count
    for _ in range(levels):
        lengths.append(generator.integers(0, 3 + 2 * rank, rows))
        rows = int(lengths[-1].sum())
    words = [f"{'北' * rank}{row}" * (row % 3) for row in range(rows)]
    fields = {
        "ids": np.arange(rows, dtype=np.int16) + 1000 * rank,
        "strided": generator.random((3, 2, rows)).T,
        "half": generator.random((rows, 1)).astype(ml_dtypes.bfloat16),
        "flags": generator.random(rows) < 0.5,
        "nothing": np.zeros((rows, 0)),
        "dates": np.arange(rows).astype("M8[s]"),
        "sparse": scipy.sparse.csr_array(generator.random((rows, 5)).round() * (rank + 1)),
        "objects": np.array([b"\xff\0" if row == 1 else f"{word}\udc80\0" for row, word in enumerate(words)], object),
        "fixed": np.array(words, str),
        "bytes": np.array([word.encode() for word in words], bytes),
        "modern": np.array(words, np.dtypes.StringDType()),
    }
    fields = dict(sorted(fields.items(), reverse=rank % 2))
    return Batch(fields, LoD.from_lengths(*lengths) if levels else None, data_id=7, frame_shape=(2, 3))


def samples_of(batch):
    """Each sample as a dict of nested lists."""
    columns = {}
    for name in batch:
        field = batch[name] if batch.lod is None else batch[name].values
        entries = (field.toarray() if scipy.sparse.issparse(field) else field).tolist()
        for offsets in () if batch.lod is None else reversed(batch.lod.levels):
            entries = [entries[offsets[n] : offsets[n + 1]] for n in range(len(offsets) - 1)]
        columns[name] = entries
    return [{name: column[n] for name, column in columns.items()} for n in range(len(batch))]


def from_everyone(value, group=None):
    values = [None] * dist.get_world_size(group)
    dist.all_gather_object(values, value, group=group)
    return values


def round_trip(counts, levels, group=None):
    batches, rank = [batch_of(rank, count, levels) for rank, count in enumerate(counts)], dist.get_rank(group)
    mine, route = rebalance(batches[rank], group)
    sources, everything = (
        list(zip(route.source_ranks, route.source_indices, strict=True)),
        list(map(samples_of, batches)),
    )
    assert samples_of(mine) == [everything[source][index] for source, index in sources]
    assert (list(mine), mine.data_id, mine.frame_shape) == (list(batches[rank]), 7, (2, 3))
    shares = from_everyone(sources, group)
    arrived = Counter(source for share in shares for source in share)
    assert arrived == Counter((source, index) for source, count in enumerate(counts) for index in range(count))
    assert np.ptp(list(map(len, shares))) <= 1
    back = route.undo(mine)
    assert (samples_of(back), back.lod) == (everything[rank], batches[rank].lod)
    if levels:
        assert [back[name].dtype for name in back] == [batches[rank][name].dtype for name in back]


@scenario
def every_sample_arrives_once_and_returns(rank):
    for levels in (0, 1, 2, 3):
        round_trip([9, 9, 9, 9], levels)


@scenario
def ranks_hold_different_numbers_or_none(rank):
    for counts in ([0, 17, 1, 4], [0, 0, 0, 2], [0, 0, 0, 0]):
        for levels in (0, 1, 2):
            round_trip(counts, levels)


@scenario
def one_long_string_on_one_rank_inflates_no_other(rank):
    long = "b" * 1000
    words = Ragged.from_list([["a"] * 1000 + [long] * (rank == 0 and n == 0) for n in range(8 if rank else 1)])
    mine, route = rebalance(words)
    assert mine.values.nbytes < 100_000
    assert route.undo(mine).tolist() == words.tolist()


@scenario
def labels_and_time_zones_stay_with_their_sequences(rank):
    def table_of(rank, zone="Asia/Tokyo"):
        documents = range(100 * rank, 100 * rank + 3 * rank)
        times = [[[n] * ((n + at) % 4) for at in range(n % 3)] for n in documents]
        return pa.table(
            {
                "id": pa.array(documents, pa.int64()),
                "title": pa.array([f"number {n}" for n in documents], pa.string()),
                "sizes": pa.array([list(map(len, sentences)) for sentences in times], pa.list_(pa.int8())),
                "times": pa.array(times, pa.list_(pa.list_(pa.timestamp("s", zone)))),
            }
        )

    mine, route = rebalance(Batch.from_arrow(table_of(rank)))
    sources = zip(route.source_ranks, route.source_indices, strict=True)
    assert mine.to_arrow() == pa.concat_tables(table_of(source).slice(index, 1) for source, index in sources)
    assert route.undo(mine).to_arrow() == table_of(rank)
    all_raise(ValueError, "in UTC", rebalance, Batch.from_arrow(table_of(rank, "UTC" if rank else "Asia/Tokyo")))
    all_raise(ValueError, "per sequence", rebalance, Batch({"x": [1]}, [0, 1], per_sequence=["x"] * (rank == 1)))


@scenario
def an_empty_list_takes_the_others_dtype(rank):
    words = list("abc") if rank == 1 else []
    mine, route = rebalance(Batch({"words": words, "codes": list(map(ord, words))}))
    assert from_everyone(samples_of(mine)) == [*([{"words": word, "codes": ord(word)}] for word in "abc"), []]
    assert mine["codes"].dtype == np.int64
    assert route.undo([word.upper() for word in mine["words"]]).tolist() == [word.upper() for word in words]


@scenario
def a_subgroup(rank):
    groups = [dist.new_group(members) for members in ([1, 2, 3], [0])]
    round_trip([5, 0, 8] if rank else [3], 1, groups[rank == 0])
    with pytest.raises(ValueError, match="not a member"):
        rebalance(batch_of(rank, 1), groups[rank != 0])


@scenario
def the_share_is_what_balance_gives(rank):
    lengths = [np.random.default_rng(r).integers(0, 100 * (r + 1), 56) for r in range(RANKS)]
    lengths[2][0] = 70_000
    x, everyone = Ragged.from_lengths(np.zeros(lengths[rank].sum(), np.int8), lengths[rank]), np.concatenate(lengths)
    for cost, all_costs in [(None, None), (np.sqrt(lengths[rank]), np.sqrt(everyone))]:
        mine, _ = rebalance(x, cost=cost)
        assert mine.lengths.tolist() == everyone[cuseq.balance(everyone, RANKS, cost=all_costs)[rank]].tolist()


@scenario
def results_of_every_form_return(rank):
    names = 100 * rank + np.arange(3 * rank)
    mine, route = rebalance(Ragged.from_lengths(np.repeat(names, names % 7 + 1), names % 7 + 1))
    arrived = mine.values[mine.offsets[:-1]]
    assert route.undo(arrived).tolist() == names.tolist()
    scores = torch.tensor(np.outer(arrived, [1.0, 2.0]), requires_grad=True)
    all_raise(RuntimeError, "result requires grad", route.undo, scores)
    with torch.no_grad():
        scores = route.undo(scores)
    assert torch.equal(scores, torch.tensor(np.outer(names, [1.0, 2.0])))
    assert route.undo([f"n{name}" for name in arrived]).tolist() == [f"n{name}" for name in names]
    other = route.undo(Ragged.from_lengths(np.repeat(arrived, arrived % 3), arrived % 3))
    assert [sequence.tolist() for sequence in other.to_list()] == [[name] * (name % 3) for name in names]


@scenario
def a_rank_receives_only_lengths_and_its_own_rows(rank):
    lengths = np.random.default_rng(rank).integers(300, 513, 56)
    batch = Batch({name: Ragged.from_lengths(np.zeros(lengths.sum(), np.int16), lengths) for name in "abc"})
    with (
        mock.patch.object(dist, "all_gather", wraps=dist.all_gather) as gather,
        mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange,
    ):
        mine, _ = rebalance(batch)
    assert sum(part.nbytes for call in gather.call_args_list for part in call.args[0]) == RANKS * (24 + 2 * 56)
    assert sum(call.args[0].nbytes for call in exchange.call_args_list) == 6 * mine.lod.offsets[-1]


def all_raise(error, message, function, *arguments, **options):
    with pytest.raises(error, match=message) as caught:
        function(*arguments, **options)
    assert len(set(from_everyone(str(caught.value)))) == 1


@scenario
def ranks_that_disagree_all_raise(rank):
    ids = np.arange(4, dtype=np.int16)
    usual = Batch({"ids": ids}, [0, 1, 4])
    for odd, message in [
        (
            Batch({"ids": ids.astype(np.int32)}, [0, 4]),
            "rank 0 has field 'ids' of int16.*rank 2 has field 'ids' of int32",
        ),
        (Batch({"ids": ids[:0].astype(np.int8)}, [0]), "rank 2 has field 'ids' of int8"),
        (Batch({"ids": ids[:, None]}, [0, 4]), r"shape \(1,\)"),
        (Batch({"ids": ids, "more": ids}, [0, 4]), "rank 2 has field 'more'"),
        (Batch({"ids": ids}), "rank 2 has 0 level"),
        (Batch({"ids": ids}, [0, 4], data_id=1), "data_id 1"),
        (usual["ids"], "rank 2 has a Ragged"),
    ]:
        all_raise(ValueError, message, rebalance, odd if rank == 2 else usual)
    all_raise(
        ValueError, "rank 1 has a call to rebalance with cost", rebalance, usual, cost=[1, 2] if rank == 1 else None
    )
    round_trip([1, 2, 3, 4], 1)


@scenario
def bad_input_on_one_rank_raises_on_all(rank):
    usual = Batch({"words": ["a", "b"]})
    all_raise(TypeError, "on rank 3: batch must be a Batch", rebalance, None if rank == 3 else usual)
    all_raise(TypeError, "on rank 0: batch must be a Batch", rebalance, None)
    all_raise(
        TypeError, "on rank 1: row 1 of field 'words'", rebalance, Batch({"words": ["a", 5]}) if rank == 1 else usual
    )
    all_raise(ValueError, "on rank 2: cost must be finite", rebalance, usual, cost=[1, np.inf if rank == 2 else 1])
    (_, route), (_, other) = rebalance(usual), rebalance(usual, cost=[rank, 9 * rank])
    all_raise(ValueError, "on rank 1: result has 3 entries for 2 samples", route.undo, np.zeros(2 + (rank == 1)))
    all_raise(ValueError, "float32", route.undo, np.zeros(2, np.float32 if rank else np.float64))
    all_raise(ValueError, "a call to undo route", (route if rank else other).undo, np.zeros(2))
    assert route.undo(np.ones(2)).tolist() == [1, 1]


def failing_at(owner, name, number, error):
    """A patch under which a function's call of this number raises. Its mock counts the calls."""
    real, numbers = getattr(owner, name), itertools.count()

    def call(*arguments, **options):
        if next(numbers) == number:
            raise error("no room")
        return real(*arguments, **options)

    return mock.patch.object(owner, name, autospec=True, side_effect=call)


@scenario
def a_rank_out_of_memory_at_any_step_raises_on_all(rank):
    from cuseq.distributed import _communicator, _payload, _rebalance

    batch = batch_of(rank, 5, levels=2).select("ids", "sparse", "objects")
    mine, route = rebalance(batch)
    for owner, name, error in [
        (_payload, "_encode", MemoryError),
        (_rebalance, "balanced", MemoryError),
        (_rebalance, "_reordered", MemoryError),
        (_communicator.Communicator, "_buffers", torch.OutOfMemoryError),
        (_communicator, "_as_array", RuntimeError),
    ]:
        for function, given in [(rebalance, batch), (route.undo, mine)]:
            with failing_at(owner, name, None, error) as counted:
                function(given)
            for number in range(counted.call_count):
                with failing_at(owner, name, number if rank == 2 else None, error):
                    all_raise(error, "on rank 2: no room", function, given)
    round_trip([1, 2, 3, 4], 1)


@scenario
def a_real_lack_of_memory_raises_on_all(rank):
    rows = np.broadcast_to(np.int8(0), (int(rank == 1), 2**60))
    all_raise((MemoryError, RuntimeError), "on rank .*allocate", rebalance, Batch({"rows": rows}))


@scenario
def arrays_on_a_gpu_stay_there(rank):
    """The GPU is emulated, and its memory is the host's."""
    from tests.emulator import Emulator, plugged_in
    from tests.emulator.posing import posing

    host = batch_of(rank, 3 * rank).select("ids", "strided", "objects")
    expected, _ = rebalance(host)
    with plugged_in(Emulator(orders=(0,))) as emulator, posing(emulator, 1):
        mine, route = rebalance(host.to_device("cuda:1"))
        assert mine.device == "cuda:1"
        assert samples_of(mine.to_device("cpu")) == samples_of(expected)
        assert samples_of(route.undo(mine).to_device("cpu")) == samples_of(host)
        all_raise(ValueError, "on a GPU", rebalance, mine if rank else expected)


def main(rank, port):
    patience = datetime.timedelta(seconds=120)
    store = dist.TCPStore("127.0.0.1", port, timeout=patience)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS, timeout=patience)
    outcomes = {}
    for name, function in SCENARIOS.items():
        try:
            function(rank)
        except (Exception, pytest.fail.Exception):
            outcomes[name] = traceback.format_exc()
            break  # leaving breaks the others' connections, so that they do not wait
        outcomes[name] = "passed"
    else:
        dist.barrier()
        dist.destroy_process_group()
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
