"""Train a BiGRU-CRF part-of-speech tagger twice from one seed: with cuseq's modules, then with those they replace.

    pip install ".[torch]" pytorch-crf
    python examples/train_tagger.py en_ewt-ud-dev.conllu.gz

The file is a CoNLL-U treebank, plain or gzipped, such as those of https://universaldependencies.org.
Every tenth sentence is held out.
"""

import argparse
import collections
import gzip
import re
import sys
import time
from pathlib import Path
from typing import NamedTuple

import torch
import torchcrf
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

import cuseq.torch

MODULES = {"cuseq": (cuseq.torch.GRU, cuseq.torch.CRF), "pytorch": (nn.GRU, torchcrf.CRF)}
HELD_OUT_EVERY = 10
EMBEDDING_SIZE = 32

Sentence = list[tuple[str, str]]  # words and their tags


class Batch(NamedTuple):
    features: Tensor  # (sentences, steps, features of a word)
    tags: Tensor
    mask: Tensor
    lengths: Tensor  # on the CPU


class Tagger(nn.Module):
    def __init__(self, gru: type, crf: type, features: int, hidden: int, tags: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(features, EMBEDDING_SIZE)
        self.gru = gru(len(features_of("")) * EMBEDDING_SIZE, hidden, batch_first=True, bidirectional=True)
        self.output = nn.Linear(2 * hidden, tags)
        self.crf = crf(tags, batch_first=True)

    def emissions(self, batch: Batch) -> Tensor:
        words = self.embedding(batch.features).flatten(2)
        states, _ = self.gru(pack_padded_sequence(words, batch.lengths, batch_first=True, enforce_sorted=False))
        return self.output(pad_packed_sequence(states, batch_first=True)[0])

    def loss(self, batch: Batch) -> Tensor:
        return -self.crf(self.emissions(batch), batch.tags, batch.mask, reduction="token_mean")

    @torch.no_grad()
    def count_right(self, batch: Batch) -> int:
        paths = self.crf.decode(self.emissions(batch), batch.mask)
        return int((torch.tensor([tag for path in paths for tag in path]) == batch.tags[batch.mask].cpu()).sum())


def read_conllu(path: Path) -> list[Sentence]:
    """The FORM and UPOS of each word, without multiword ranges (3-4) and empty nodes (3.1)."""
    sentences: list[Sentence] = [[]]
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, 1):
            fields = line.rstrip("\n").split("\t")
            if not line.strip():
                sentences.append([])
            elif line.startswith("#") or re.fullmatch(r"\d+[-.]\d+", fields[0]):
                continue
            elif len(fields) < 10 or "".join(fields[10:]).strip():
                raise ValueError(f"line {number} has {len(fields)} tab-separated fields, but CoNLL-U has 10")
            elif fields[0] != str(len(sentences[-1]) + 1):
                raise ValueError(
                    f"line {number} has ID {fields[0]!r}, but is word {len(sentences[-1]) + 1} of its sentence"
                )
            elif fields[3] in ("_", ""):
                raise ValueError(f"line {number} has no UPOS tag in its fourth field")
            else:
                sentences[-1].append((fields[1], fields[3]))
    return list(filter(None, sentences))


def features_of(word: str) -> list[str]:
    shape = "".join("9" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else "." for c in word[:2])
    return [f"word {word.lower()}", f"end {word[-3:].lower()}", f"last {word[-2:].lower()}", f"shape {shape}"]


def batches_of(
    sentences: list[Sentence], features: dict[str, int], tags: list[str], size: int, device: str
) -> list[Batch]:
    batches = []
    for chosen in torch.randperm(len(sentences)).split(size):
        group = [sentences[number] for number in chosen]
        words = [torch.tensor([[features.get(f, 0) for f in features_of(word)] for word, _ in s]) for s in group]
        gold = [torch.tensor([tags.index(tag) for _, tag in sentence]) for sentence in group]
        on_device = (pad_sequence(x, batch_first=True).to(device) for x in (words, gold, [g >= 0 for g in gold]))
        batches.append(Batch(*on_device, torch.tensor(list(map(len, group)))))
    return batches


def train(model: Tagger, batches: list[Batch], epochs: int) -> tuple[list[float], float]:
    """Each epoch's mean loss a word, and the seconds taken."""
    optimiser, losses = torch.optim.Adam(model.parameters(), lr=0.01), []
    model.loss(batches[0]).backward()  # kernels compile outside the timing
    start = time.perf_counter()
    for _ in range(epochs):
        total = 0
        for number in torch.randperm(len(batches)):
            optimiser.zero_grad()
            loss = model.loss(batches[number])
            loss.backward()
            optimiser.step()
            total += loss.detach()
        losses.append(float(total) / len(batches))  # waits for the GPU
    return losses, time.perf_counter() - start


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("treebank", type=Path, help="a .conllu or .conllu.gz file, in UTF-8")
    parser.add_argument("--epochs", type=positive, default=4)
    parser.add_argument("--hidden", type=positive, default=64, help="units in each direction")
    parser.add_argument("--batch-size", type=positive, default=64, help="sentences")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    try:
        sentences = read_conllu(options.treebank)
    except (OSError, EOFError, ValueError) as error:
        sys.exit(f"cannot read {options.treebank} as UTF-8 CoNLL-U: {error}")
    if len(sentences) < 2:
        sys.exit(f"{options.treebank} has {len(sentences)} sentences, but training and testing need one each")

    training = [sentence for number, sentence in enumerate(sentences) if number % HELD_OUT_EVERY]
    held_out = sentences[::HELD_OUT_EVERY]
    # What is seen once shares number 0 with what is never seen, so that the model learns what to do with it.
    counts = collections.Counter(f for sentence in training for word, _ in sentence for f in features_of(word))
    features = {f: number for number, f in enumerate((f for f, count in counts.items() if count > 1), 1)}
    tags = sorted({tag for sentence in sentences for _, tag in sentence})
    words, held_out_words = (sum(map(len, part)) for part in (training, held_out))
    print(f"{len(training)} sentences ({words} words) to train on, {len(held_out)} ({held_out_words}) held out")
    print(f"{len(tags)} tags, {len(features)} features, on {options.device}\n")

    torch.manual_seed(options.seed)
    batches, tests = (batches_of(s, features, tags, options.batch_size, options.device) for s in (training, held_out))
    columns = []
    for name, modules in MODULES.items():
        torch.manual_seed(options.seed)
        model = Tagger(*modules, len(features) + 1, options.hidden, len(tags)).to(options.device)
        losses, seconds = train(model, batches, options.epochs)
        accuracy = sum(map(model.count_right, tests)) / held_out_words
        columns.append([name, *(f"{loss:.5f}" for loss in losses), f"{accuracy:.2%}", f"{seconds:.2f}"])
    labels = ["", *(f"loss, epoch {epoch + 1}" for epoch in range(options.epochs)), "accuracy", "seconds"]
    for label, ours, theirs in zip(labels, *columns, strict=True):
        print(f"{label:16}{ours:>10}{theirs:>10}")


if __name__ == "__main__":
    main()
