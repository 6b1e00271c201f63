"""The manual's recipe for a data set larger than memory, run as the script that it is."""

import functools
import importlib
import pickle
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from cuseq import Batch, LoD, TokenBatchSampler
from tests.conftest import ROOT

torch = pytest.importorskip("torch")
WIDTH = 256


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """As a module that a spawned worker can import too."""
    snippets = re.findall(r"(?ms)^```python\n(.*?)^```$", (ROOT / "docs" / "tables.md").read_text(encoding="utf-8"))
    (tmp_path / "mapped_recipe.py").write_text(next(code for code in snippets if "class MappedShards" in code))
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("mapped_recipe")
    del sys.modules["mapped_recipe"]


@pytest.fixture
def path(recipe, tmp_path):
    """Three shards of 100 sequences, each of whose rows holds its sequence's number."""

    def shard(first):
        numbers = np.arange(first, first + 100)
        rows = numbers.repeat(numbers % 70)
        vectors = np.tile(rows[:, None], WIDTH).astype(np.float32)
        return Batch({"number": rows, "vector": vectors, "time": rows.astype("M8[s]")}, LoD.from_lengths(numbers % 70))

    path = str(tmp_path / "shards.arrow")
    recipe.write_shards(path, map(shard, (0, 100, 200)))
    return path


def lies_in_its_file(data):
    """Whether every field of every shard is in memory that maps the file."""
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if line.endswith(data.path)]
    spans = [[int(address, 16) for address in line.split()[0].split("-")] for line in lines]
    arrays = [shard[name].values for shard in data.shards for name in shard]
    return all(any(start <= x.ctypes.data <= stop - x.nbytes for start, stop in spans) for x in arrays)


def with_a_look_at_the_worker(data, indices):
    return data[indices], lies_in_its_file(data)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_read_each_batch_from_the_files_own_pages(recipe, path, start_method):
    data = recipe.MappedShards(path)
    sampler = TokenBatchSampler(data.lengths(), 1000)
    fetch = functools.partial(with_a_look_at_the_worker, data)
    options = {"num_workers": 1, "multiprocessing_context": start_method, "collate_fn": fetch}
    loader = torch.utils.data.DataLoader(range(len(data)), batch_sampler=sampler, **options)
    for numbers, (batch, is_mapped) in zip(sampler, loader, strict=True):
        assert is_mapped
        assert batch["number"].tolist() == [[number] * (number % 70) for number in sorted(numbers)]
        assert (batch["vector"].values == batch["number"].values[:, None]).all()
    assert lies_in_its_file(data)
    assert not lies_in_its_file(copied(data))


def copied(data):
    data.shards = [Batch.concat([shard]) for shard in data.shards]
    return data


def test_opening_pickling_and_fetching_allocate_next_to_nothing(recipe, path):
    recipe.MappedShards(path)[[1]]  # for the imports
    in_arrow = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        data = pickle.loads(pickle.dumps(recipe.MappedShards(path)))
        assert data[[299, 3, 100]].lengths.tolist() == [3, 30, 19]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak + pa.total_allocated_bytes() - in_arrow < Path(path).stat().st_size / 20


@pytest.mark.slow
def test_the_script_runs(recipe, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    subprocess.run([sys.executable, recipe.__file__], cwd=tmp_path, check=True, timeout=120)
    assert len(recipe.MappedShards(str(tmp_path / "corpus.arrow")).lengths()) == 4000
