import gzip
import re
import runpy
import socket
import subprocess
import sys

import numpy as np
import pytest

from cuseq.bert import read_shard
from tests.distributed.test_rebalance import ON_LOOPBACK, ROOT

SCRIPT = str(ROOT / "examples/rebalance_shard.py")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", b"\xef\xbb\xbfone\r\n\r\n  caf\xc3\xa9 \r\n"),
        ("a.conllu.gz", gzip.compress("# sent_id = 1\n# text = one\n1\tone\n\n# text = café\n".encode(), mtime=0)),
    ],
    ids=["lines", "treebank"],
)
def test_reading_text(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert runpy.run_path(SCRIPT)["read_texts"](tmp_path / name) == ["one", "café"]


@pytest.mark.slow
def test_a_long_text_loses_no_token(tmp_path):
    assert runpy.run_path(SCRIPT)["write_shard"](tmp_path / "a.hdf5", ["word " * 1200, "\u200b"]) == 4
    batch = read_shard(tmp_path / "a.hdf5")
    assert batch.lod.lengths.tolist() == [512, 512, 182, 2]
    assert np.array_equal(batch["masked_lm_labels"].values != 0, batch["input_ids"].values == 103)


@pytest.mark.slow
def test_under_torchrun(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = f"-m torch.distributed.run --nproc-per-node 4 --master-addr 127.0.0.1 --master-port {port}".split()
    command = [sys.executable, *launch, SCRIPT, "--shard", tmp_path / "a.hdf5"]
    run = subprocess.run(command, env=ON_LOOPBACK, stdout=subprocess.PIPE, text=True, timeout=280, check=True)
    before, after, samples = np.array(re.findall(r"(\d+) tokens before, (\d+) after, in (\d+)", run.stdout), int).T
    whole = read_shard(tmp_path / "a.hdf5")
    assert (len(after), samples.sum()) == (4, len(whole))
    assert before.sum() == after.sum() == whole.lod.offsets[-1]
    assert after.max() < 1.0005 * after.mean() < before.max()
