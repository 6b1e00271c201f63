"""An epoch of a `DataLoader`, in this process: fetching each batch at once, beside a sample at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

import cuseq
from benchmarks import workloads
from benchmarks.harness import Bench, Contender

CPU_ONLY = True


def run(bench: Bench) -> None:
    samples, budget = (20, 256) if bench.quick else (10_000, 8192)
    for workload in ("queries", "sentences"):
        lengths = np.resize(workloads.lengths(workload), samples)
        ids = cuseq.Ragged.from_lengths(np.arange(lengths.sum()), lengths)
        batch = cuseq.Batch({"ids": ids, "features": bench.random(lengths.sum(), 16), "labels": ids % 9})
        sampler = cuseq.TokenBatchSampler(lengths, budget)
        _compare(bench, {"workload": workload, "data": "Ragged"}, ids, sampler, cuseq.Ragged.from_list)
        _compare(bench, {"workload": workload, "data": "Batch of 3 fields"}, batch, sampler, cuseq.Batch.concat)


def _compare(bench: Bench, labels: dict[str, str], data: Any, sampler: Any, join: Callable[[Any], Any]) -> None:
    def answer(batches: list[Any]) -> tuple[np.ndarray, ...]:
        fields = [batch["ids"] if isinstance(batch, cuseq.Batch) else batch for batch in batches]
        return np.concatenate([x.values for x in fields]), np.concatenate([x.lengths for x in fields])

    at_once = DataLoader(range(len(data)), batch_sampler=sampler, collate_fn=data.__getitem__)
    one_by_one = DataLoader(data, batch_sampler=sampler, collate_fn=join)
    bench.compare(
        "DataLoader epoch",
        labels,
        ours=Contender(lambda: list(at_once), answer),
        baselines={"batch_sampler and collate_fn": Contender(lambda: list(one_by_one), answer)},
    )
