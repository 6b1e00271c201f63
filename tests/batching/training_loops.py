"""One rank of a training run: `python -m tests.batching.training_loops FRAMEWORK FOLDER`.

It writes the batches that it saw in each epoch to FOLDER/RANK.json.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from cuseq import Ragged, TokenBatchSampler

LENGTHS = np.random.default_rng(0).integers(1, 20, 120)
DATA = Ragged.from_lengths(np.arange(len(LENGTHS)).repeat(LENGTHS), LENGTHS)  # each holds its own number
BUDGET, EPOCHS, SKIPPED = 64, 3, 2


def loader_of(sampler):
    return DataLoader(range(len(DATA)), batch_sampler=sampler, collate_fn=DATA.__getitem__)


def sharded(rank, world_size):
    return TokenBatchSampler(LENGTHS, BUDGET, rank=rank, world_size=world_size)


def samples_in(batch):
    return batch[:, 0].tolist()


def listed(loader):
    return [samples_in(batch) for batch in loader]


def under_accelerate(folder):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(loader_of(TokenBatchSampler(LENGTHS, BUDGET)))
    seen = {"epochs": [listed(loader) for _ in range(EPOCHS)]}

    loader = accelerator.prepare(loader_of(TokenBatchSampler(LENGTHS, BUDGET)))
    loader.set_epoch(EPOCHS - 1)
    seen["resumed"] = listed(loader)

    sampler = TokenBatchSampler(LENGTHS, BUDGET)
    loader = accelerator.prepare(loader_of(sampler))
    sampler.set_epoch(EPOCHS - 1)
    loader.set_epoch(EPOCHS - 1)
    seen["resumed inside"] = listed(accelerator.skip_first_batches(loader, SKIPPED))
    if accelerator.num_processes > 1:
        with pytest.raises(ValueError, match="leave out rank and world_size"):
            accelerator.prepare(loader_of(sharded(accelerator.process_index, accelerator.num_processes)))
    accelerator.wait_for_everyone()
    return seen


def under_transformers(folder):
    import transformers

    class Recorder(torch.nn.Linear):
        def forward(self, samples):
            batches.append(samples.tolist())
            return {"loss": self.weight.sum()}

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            def collate(indices):
                return {"samples": torch.tensor(samples_in(DATA[indices]))}

            loader = DataLoader(range(len(DATA)), batch_sampler=self.train_dataset, collate_fn=collate)
            return self.accelerator.prepare(loader)

    def train(sampler):
        Trainer(Recorder(1, 1, bias=False), arguments, train_dataset=sampler).train()

    batches = []
    arguments = transformers.TrainingArguments(folder, num_train_epochs=EPOCHS, use_cpu=True, save_strategy="no")
    train(TokenBatchSampler(LENGTHS, BUDGET))
    if arguments.world_size > 1:
        with pytest.raises(ValueError, match="leave out rank and world_size"):
            train(sharded(arguments.process_index, arguments.world_size))
    steps = len(batches) // EPOCHS
    return {"epochs": [batches[start : start + steps] for start in range(0, len(batches), steps)]}


def under_lightning(folder):
    import lightning

    class Recorder(lightning.LightningModule):
        def __init__(self, loader_of):
            super().__init__()
            self.weight, self.epochs, self.loader_of = torch.nn.Parameter(torch.ones(1)), {}, loader_of

        def train_dataloader(self):
            sampler = sharded(self.trainer.global_rank, self.trainer.world_size)
            sampler.set_epoch(self.trainer.fit_loop.epoch_progress.current.processed)
            return self.loader_of(sampler)

        def training_step(self, batch):
            self.epochs.setdefault(self.current_epoch, []).append(samples_in(batch))
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    def fit(checkpoint=None, loader_of=loader_of, shards=False):
        model = Recorder(loader_of)
        lightning.Trainer(
            accelerator="cpu",
            devices=int(os.environ["LOCAL_WORLD_SIZE"]),
            max_epochs=EPOCHS,
            use_distributed_sampler=shards,
            callbacks=lightning.pytorch.callbacks.ModelCheckpoint(folder, "{epoch}", save_top_k=-1),
            logger=False,
        ).fit(model, ckpt_path=checkpoint)
        return list(model.epochs.values())

    epochs = fit()
    (resumed,) = fit(folder / f"epoch={EPOCHS - 2}.ckpt")
    by_default = fit(loader_of=lambda sampler: DataLoader(DATA, sampler=sampler, batch_size=None), shards=True)
    if int(os.environ["LOCAL_WORLD_SIZE"]) > 1:
        with pytest.raises(TypeError, match="use_distributed_sampler=False"):
            fit(shards=True)
    return {"epochs": epochs, "resumed": resumed, "as a plain sampler, by default": by_default}


if __name__ == "__main__":
    frameworks = {"accelerate": under_accelerate, "transformers": under_transformers, "lightning": under_lightning}
    run, folder = frameworks[sys.argv[1]], Path(sys.argv[2])
    (folder / f"{os.environ['RANK']}.json").write_text(json.dumps(run(folder)))
