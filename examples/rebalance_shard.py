"""Tokenise text, write it as an MLPerf shard, and even out its tokens between ranks.

    pip install ".[bert,torch]" transformers
    torchrun --nproc-per-node 4 --master-addr 127.0.0.1 examples/rebalance_shard.py [TEXT]

All ranks run on one machine, or see one file system.
"""

import argparse
import gzip
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import h5py
import numpy as np
import torch.distributed as dist

import cuseq
from cuseq.bert import read_shard
from cuseq.distributed import rebalance

MODEL = "google-bert/bert-base-uncased"
MAX_TOKENS, MAX_LABELS, MASKED_SHARE = 512, 76, 0.15


def read_texts(path: Path | None) -> list[str]:
    """A sample for each line that is not blank, or each sentence of a treebank, or each paragraph of Python's help."""
    if path is None:
        return [paragraph for topic in topics.values() for paragraph in topic.split("\n\n") if paragraph.strip()]
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        lines = [line.strip() for line in file]
    if ".conllu" in path.suffixes:
        lines = [line.removeprefix("# text =").strip() for line in lines if line.startswith("# text =")]
    return [line for line in lines if line]


def write_shard(path: Path, texts: list[str]) -> int:
    """Write the fixed-length layout, and return the number of samples. A long text becomes several."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    encoded = tokenizer(texts, max_length=MAX_TOKENS, truncation=True, return_overflowing_tokens=True)
    tokens = cuseq.Ragged.from_list([np.array(ids, np.int16) for ids in encoded["input_ids"]])
    ids, generator = tokens.to_padded(width=MAX_TOKENS), np.random.default_rng(0)
    positions, labels = np.zeros((2, len(ids), MAX_LABELS), np.int16)
    for sample, words in enumerate(tokens.lengths - 2):  # [CLS] and [SEP] are never masked
        chosen = 1 + np.sort(generator.choice(words, int(words * MASKED_SHARE), replace=False))
        positions[sample, : len(chosen)], labels[sample, : len(chosen)] = chosen, ids[sample, chosen]
        ids[sample, chosen] = tokenizer.mask_token_id
    with h5py.File(path, "w") as file:
        file["input_ids"], file["masked_lm_positions"], file["masked_lm_ids"] = ids, positions, labels
        file["input_mask"] = (np.arange(MAX_TOKENS) < tokens.lengths[:, None]).astype(np.int8)
        file["segment_ids"], file["next_sentence_labels"] = np.zeros(ids.shape, np.int8), np.zeros(len(ids), np.int8)
    return len(ids)


def report(shard: Path, samples: int) -> None:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    batch = read_shard(shard, samples * rank // ranks, samples * (rank + 1) // ranks)
    mine, route = rebalance(batch)

    # A model would run on `mine`. Here each sample's result is the sum of its ids, sent back to the rank that read it.
    results = route.undo(mine["input_ids"].sum(axis=1))
    assert np.array_equal(results, batch["input_ids"].sum(axis=1))

    before, after = batch.lod.offsets[-1], mine.lod.offsets[-1]
    lines = [None] * ranks
    dist.all_gather_object(lines, f"rank {rank}: {before} tokens before, {after} after, in {len(mine)} samples")
    if rank == 0:
        print(*lines, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "text",
        nargs="?",
        type=Path,
        help="UTF-8 with a sample on each line, or a .conllu treebank; may be gzipped. By default, Python's own help",
    )
    parser.add_argument("--shard", type=Path, help="keep the shard in this file")
    options = parser.parse_args()
    if not dist.is_torchelastic_launched():
        parser.error("start this with torchrun, as --help shows")
    try:
        texts = read_texts(options.text)
    except (OSError, EOFError, UnicodeError) as error:
        sys.exit(f"cannot read {options.text} as UTF-8 text: {error}")
    if not texts:
        sys.exit(f"{options.text} holds no text")

    dist.init_process_group("gloo")
    with tempfile.TemporaryDirectory() as folder:
        shard = options.shard or Path(folder) / "shard.hdf5"
        written = [shard, write_shard(shard, texts) if dist.get_rank() == 0 else None]
        dist.broadcast_object_list(written)
        report(*written)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
