import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cuseq import TokenBatchSampler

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
