"""The original's rules, one sample at a time. A sample is its four padded fields, its label and its length."""

import numpy as np


def random_samples(count, width, seed=0):
    """Lengths tie, masks have holes, and some labels are -100."""
    generator, samples = np.random.default_rng(seed), []
    for length in generator.integers(0, width + 1, count):
        labels = generator.choice([0, 0, 0, -100, 7, 30000], width)
        mask = generator.permutation(np.arange(width) < length) * generator.integers(1, 3)
        ids, segments = generator.integers(0, 30000, width), generator.integers(0, 2, width)
        samples.append((ids, segments, mask, labels, generator.integers(2), length))
    return samples


def blocks_of(trainers, dtype):
    parts = [np.ravel([sample[field] for sample in samples]) for samples in trainers for field in range(6)]
    return np.concatenate(parts).astype(dtype)


def rows_of(samples, dtype):
    return np.array([np.hstack(sample) for sample in samples], dtype)


def batch_of(samples, dtype):
    fields = [np.array([sample[field] for sample in samples], dtype) for field in range(5)]
    lengths, mask, labels = [sample[5] for sample in samples], fields[2].ravel(), fields[3].ravel()
    labelled = [place for place, label in enumerate(labels) if label]
    lists = lengths, np.cumsum([0, *lengths]), [p for p, kept in enumerate(mask) if kept], labels[labelled], labelled
    return [*fields, *(np.array(each, np.int32) for each in lists), np.array([len(labelled)], np.float32)]


def training_batches(trainers, batch_size, trainer, dtype):
    batches = []
    for start in range(0, len(trainers[0]), batch_size):
        pool = [
            sample for same in zip(*(t[start : start + batch_size] for t in trainers), strict=True) for sample in same
        ]
        batches.append(batch_of(sorted(pool, key=lambda sample: -sample[5])[trainer :: len(trainers)], dtype))
    return batches
