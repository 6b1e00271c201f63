import copy
import pickle
import pickletools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuseq import LoD, Ragged, TokenBatchSampler, balance, pack
from tests.batching.counting import calls_in

LENGTHS = np.random.default_rng(0).lognormal(5, 0.8, 6000).clip(1, 1024).astype(int)
either_count = pytest.mark.parametrize("padded", [False, True])


def epoch_of(lengths, budget, ranks, epoch=0, **options):
    """Each rank's batches."""
    samplers = [TokenBatchSampler(lengths, budget, rank=rank, world_size=ranks, **options) for rank in range(ranks)]
    for sampler in samplers:
        sampler.set_epoch(epoch)
    batches = list(map(list, samplers))
    assert {len(samplers[0])} == set(map(len, batches))
    return batches


def work(lengths, batch, padded):
    picked = [lengths[sample] for sample in batch]
    return len(picked) * max(picked, default=0) if padded else sum(picked)


@either_count
@settings(max_examples=150)
@given(data=st.data(), budget=st.integers(1, 3000), ranks=st.integers(1, 5))
def test_every_sample_comes_once_within_the_budget(padded, data, budget, ranks):
    lengths = data.draw(st.lists(st.integers(0, budget) | st.integers(0, budget // 10), max_size=70))
    batches = [b for steps in epoch_of(lengths, budget, ranks, padded=padded, allow_empty=True) for b in steps]
    assert sorted(sample for batch in batches for sample in batch) == list(range(len(lengths)))
    assert all(work(lengths, batch, padded) <= budget for batch in batches)
    assert all(batches) or len(batches) > len(lengths)


@either_count
def test_ranks_have_nearly_the_same_work_and_batches_are_full(padded):
    loads = np.array([[work(LENGTHS, b, padded) for b in steps] for steps in epoch_of(LENGTHS, 4096, 4, padded=padded)])
    assert loads.max(axis=0).sum() < 1.01 * loads.mean(axis=0).sum()
    assert LENGTHS.sum() > (0.93 if padded else 0.98) * 4096 * loads.size


@either_count
def test_the_order_follows_from_the_seed_and_the_epoch_but_the_length_does_not(padded):
    first, again, *others = (
        epoch_of(LENGTHS, 4096, 1, epoch, seed=seed, padded=padded)[0]
        for seed, epoch in [(0, 0), (0, 0), (0, 1), (1, 0)]
    )
    assert first == again
    assert others[0] != others[1]
    for other in others:
        assert len(other) == len(first)
        assert len(set(map(frozenset, first)) & set(map(frozenset, other))) < len(first) / 10


def test_resuming_from_a_step():
    sampler = TokenBatchSampler(LENGTHS, 4096, rank=1, world_size=2)
    sampler.set_epoch(3)
    whole = list(sampler)
    for step in (7, len(whole)):
        sampler.set_epoch(3, step=step)
        assert (len(sampler), list(pickle.loads(pickle.dumps(sampler)))) == (len(whole) - step, whole[step:])
    with pytest.raises(ValueError, match=f"an epoch has {len(whole)} steps"):
        sampler.set_epoch(3, step=len(whole) + 1)
    sampler.set_epoch(4)
    assert len(sampler) == len(whole)


@either_count
@pytest.mark.parametrize("lengths", [[1, 2, 3], [8] * 5])
def test_too_few_samples_are_refused_on_every_rank(padded, lengths):
    for rank in range(4):
        with pytest.raises(ValueError, match=r"too few to give each of 4 ranks a batch.*allow_empty"):
            TokenBatchSampler(lengths, 8, rank=rank, world_size=4, padded=padded)


@either_count
def test_no_samples_empty_samples_and_an_endless_budget(padded):
    assert epoch_of([], 8, 2, padded=padded) == [[], []]
    assert [len(steps[0]) for steps in epoch_of([0] * 6, 8, 2, padded=padded)] == [3, 3]
    assert len(TokenBatchSampler([5, 6, 7], 10**30, padded=padded)) == 1


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="sequence 1 has length 9, more than max_tokens=8; truncate"):
        TokenBatchSampler([1, 9], 8)
    with pytest.raises(ValueError, match="rank must be below world_size"):
        TokenBatchSampler([1, 2], 8, rank=2, world_size=2)


def test_frameworks_reach_set_epoch_through_the_sampler_attribute():
    sampler = TokenBatchSampler(LENGTHS, 4096)
    twin = copy.copy(sampler.sampler)
    twin.sampler.set_epoch(2)
    assert list(sampler) == epoch_of(LENGTHS, 4096, 1, epoch=0)[0]
    assert list(twin) == epoch_of(LENGTHS, 4096, 1, epoch=2)[0] != list(sampler)


@either_count
def test_a_pickle_calls_only_the_public_constructor(padded):
    sampler = TokenBatchSampler(LENGTHS, 4096, rank=1, world_size=3, seed=7, padded=padded)
    sampler.set_epoch(2, step=4)
    sampler.note = "kept"
    stored = pickle.dumps(sampler, 2)
    names = {argument for opcode, argument, _ in pickletools.genops(stored) if opcode.name == "GLOBAL"}
    assert {name for name in names if "cuseq" in name} == {"cuseq TokenBatchSampler"}
    assert (list(pickle.loads(stored)), pickle.loads(stored).note) == (list(sampler), "kept")


class WithItsOwnConstructor(TokenBatchSampler):
    def __init__(self, texts):
        super().__init__(list(map(len, texts)), 4)


def test_a_subclass_is_pickled_as_itself():
    sampler = WithItsOwnConstructor(["a", "bcd", "ef"])
    opened = pickle.loads(pickle.dumps(sampler))
    assert (type(opened), list(opened)) == (WithItsOwnConstructor, list(sampler))


@pytest.mark.parametrize(
    "choose",
    [lambda x: pack(x, 4), lambda x: balance(x, 2), lambda x: TokenBatchSampler(x, 4)],
    ids=["pack", "balance", "sampler"],
)
def test_a_lod_serves_as_the_lengths_and_a_ragged_is_named(choose):
    for lod in (LoD([0, 3, 4, 8]), LoD([0, 1, 3], [0, 3, 4, 8])):
        assert sorted(map(sorted, choose(lod))) == [[0, 1], [2]]
    with pytest.raises(TypeError, match=r"not a Ragged of the sequences; pass x\.lengths"):
        choose(Ragged.from_list([[1], [2, 3]]))


def test_one_batch_that_stays_the_idlest_does_not_cost_a_sort_a_sample():
    def sorts(n):
        lengths, batches = [32768] * n + [1] * n, []
        calls = calls_in(lambda: batches.extend(TokenBatchSampler(lengths, 32768)))
        assert sorted(map(len, batches)) == [1] * n + [n]
        return calls["argsort"]

    assert sorts(30_000) < 2 * sorts(3000) < 1000


def test_it_drives_a_data_loader():
    loading = pytest.importorskip("torch.utils.data")

    sampler = TokenBatchSampler(LENGTHS, 4096)
    loader = loading.DataLoader(range(len(LENGTHS)), batch_sampler=sampler)
    assert (len(loader), [batch.tolist() for batch in loader]) == (len(sampler), list(sampler))


def test_it_needs_no_optional_package():
    program = (
        "import sys, cuseq.bert, cuseq.distributed; list(cuseq.TokenBatchSampler([1, 2], 4));"
        "sys.exit(bool({'torch', 'h5py'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


@pytest.mark.slow
@either_count
def test_ten_million_samples(padded):
    lengths = np.random.default_rng(0).integers(1, 513, 10_000_000)
    sampler = TokenBatchSampler(lengths, 16_384, world_size=64, padded=padded)
    assert lengths.sum() > 0.97 * 16_384 * 64 * len(sampler)
    assert all(work(lengths, batch, padded) <= 16_384 for batch in sampler)
