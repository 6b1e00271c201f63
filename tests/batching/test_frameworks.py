"""The sampler under the real Accelerate, Transformers and Lightning."""

import json
import socket
import subprocess
import sys

import pytest

from cuseq import TokenBatchSampler
from tests.conftest import ROOT

distributed = pytest.importorskip("torch.distributed")

from tests.batching.training_loops import BUDGET, EPOCHS, LENGTHS, SKIPPED  # noqa: E402
from tests.distributed.test_rebalance import ON_LOOPBACK  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("ranks", [1, 2])]


def seen_by_each_rank(framework, ranks, folder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        store = distributed.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    # What torchrun sets, with this process as the agent that keeps the store.
    shared = ON_LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port)}
    shared |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks), "TORCHELASTIC_USE_AGENT_STORE": "True"}
    command = [sys.executable, "-m", "tests.batching.training_loops", framework, folder]
    processes = [
        subprocess.Popen(command, cwd=ROOT, env=shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)})
        for rank in range(ranks)
    ]
    try:
        assert [process.wait(300) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]


def by_hand(epoch, **options):
    sampler = TokenBatchSampler(LENGTHS, BUDGET, **options)
    sampler.set_epoch(epoch)
    return list(sampler)


def assert_new_orders_of_every_sample(seen):
    for epoch in range(EPOCHS):
        samples = {sample for rank in seen for batch in rank["epochs"][epoch] for sample in batch}
        assert samples == set(range(len(LENGTHS)))
    for rank in seen:
        assert len(set(map(str, rank["epochs"]))) == EPOCHS


def test_accelerate_shards_a_new_order_each_epoch(ranks, tmp_path):
    seen = seen_by_each_rank("accelerate", ranks, tmp_path)
    assert_new_orders_of_every_sample(seen)
    for number, rank in enumerate(seen):
        assert rank["resumed"] == rank["epochs"][-1]
        assert rank["resumed inside"] == rank["epochs"][-1][SKIPPED:]
        for epoch, batches in enumerate(rank["epochs"]):
            share = by_hand(epoch)[number::ranks]
            assert batches[: len(share)] == share


def test_the_trainer_of_transformers_shards_a_new_order_each_epoch(ranks, tmp_path):
    assert_new_orders_of_every_sample(seen_by_each_rank("transformers", ranks, tmp_path))


def test_lightning_takes_each_ranks_own_new_order(ranks, tmp_path):
    seen = seen_by_each_rank("lightning", ranks, tmp_path)
    assert_new_orders_of_every_sample(seen)
    for number, rank in enumerate(seen):
        assert rank["epochs"] == [by_hand(epoch, rank=number, world_size=ranks) for epoch in range(EPOCHS)]
        assert rank["resumed"] == rank["epochs"][-1]
        assert rank["as a plain sampler, by default"] == rank["epochs"]
