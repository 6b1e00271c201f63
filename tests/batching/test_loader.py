"""The manual's `DataLoader`, which fetches each batch at once."""

import copy
import pickle

import numpy as np
import pytest

from cuseq import Batch, Ragged, TokenBatchSampler

loading = pytest.importorskip("torch.utils.data")
pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")

SEQUENCES = [list(range(100 * n, 100 * n + length)) for n, length in enumerate(np.arange(60) * 7 % 13)]
IDS = Ragged.from_list([np.array(sequence, np.int64) for sequence in SEQUENCES])
BATCH = Batch({"ids": IDS, "words": [f"w{number}" for number in IDS.values]})
WORKERS = [
    {},
    {"num_workers": 2, "timeout": 120},
    {"num_workers": 2, "timeout": 120, "persistent_workers": True},
    pytest.param(
        {"num_workers": 1, "timeout": 120, "persistent_workers": True, "multiprocessing_context": "spawn"},
        marks=pytest.mark.slow,
    ),
]


def loader_of(data, sampler, **options):
    return loading.DataLoader(range(len(data)), batch_sampler=sampler, collate_fn=data.__getitem__, **options)


def listed(x):
    return [sequence.tolist() for sequence in x]


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("data", [IDS, BATCH], ids=["Ragged", "Batch"])
def test_each_epoch_has_the_samplers_batches(data, workers):
    sampler = TokenBatchSampler(IDS.lengths, 64)
    loader = loader_of(data, sampler, **workers)
    for epoch, step in [(0, 0), (1, 2)]:
        sampler.set_epoch(epoch, step=step)
        assert len(loader) == len(sampler) > 2
        for batch, numbers in zip(loader, sampler, strict=True):
            expected = [SEQUENCES[number] for number in numbers]
            assert type(batch) is type(data)
            assert listed(batch["ids"] if data is BATCH else batch) == expected
            if data is BATCH:
                assert listed(batch["words"]) == [[f"w{number}" for number in ids] for ids in expected]


@pytest.mark.parametrize("data", [IDS[:1], BATCH[:1]], ids=["Ragged", "Batch"])
def test_a_rank_may_get_an_empty_batch(data):
    samplers = [TokenBatchSampler([0], 64, rank=rank, world_size=2, allow_empty=True) for rank in range(2)]
    loaders = [loader_of(data, sampler) for sampler in samplers]
    assert sorted(len(batch) for loader in loaders for batch in loader) == [0, 1]


def test_a_collate_function_gets_the_whole_batch_or_with_a_batch_sampler_its_samples():
    sampler = TokenBatchSampler(IDS.lengths, 64)
    assert set(loading.DataLoader(IDS, sampler=sampler, batch_size=None, collate_fn=type)) == {Ragged}
    assert set(loading.DataLoader(IDS, batch_sampler=sampler, collate_fn=type)) == {list}


def prepared(sampler, rank, ranks):
    """The manual's loader, as `accelerator.prepare` gives it to one of these ranks."""
    prepare = pytest.importorskip("accelerate.data_loader").prepare_data_loader
    return prepare(loader_of(IDS, sampler), num_processes=ranks, process_index=rank)


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_accelerate_keeps_every_batch(ranks):
    sampler = TokenBatchSampler(IDS.lengths, 64)
    seen = {str(listed(batch)) for rank in range(ranks) for batch in prepared(sampler, rank, ranks)}
    assert seen == {str([SEQUENCES[number] for number in numbers]) for numbers in sampler}


@pytest.mark.parametrize("rank", [0, 1])
def test_accelerate_may_not_shard_a_sharded_sampler(rank):
    with pytest.raises(ValueError, match="leave out rank and world_size"):
        prepared(TokenBatchSampler(IDS.lengths, 64, rank=rank, world_size=2), rank, 2)


class Subclass(TokenBatchSampler):
    def __iter__(self):
        return map(sorted, super().__iter__())


@pytest.mark.parametrize("kind", [TokenBatchSampler, Subclass])
@pytest.mark.parametrize("ranks", [1, 2])
def test_only_a_sharded_sampler_passes_for_a_distributed_one(kind, ranks):
    sampler = kind(IDS.lengths, 64, world_size=ranks)
    pickled = [pickle.loads(pickle.dumps(sampler, protocol)) for protocol in (1, 5)]
    for each in (sampler, copy.copy(sampler), copy.deepcopy(sampler), *pickled):
        assert (type(each), list(each)) == (kind, list(sampler))
        assert isinstance(each, loading.DistributedSampler) == (ranks > 1)
        assert not hasattr(each, "batch_size")  # Lightning's predict asks, and shards nothing
