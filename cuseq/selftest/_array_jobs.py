"""The jobs that move rows, or compute along sequences."""

from typing import Any

import numpy as np

import cuseq
from cuseq._ops import bert, pooling
from cuseq.selftest._inputs import LONG, SHORT, Put, Results, batch, dtype_named, random


def gather_and_scatter(put: Put) -> Results:
    rows, index = put(random(40, 6)), put(np.random.default_rng(0).permutation(40))
    return cuseq.gather_rows(rows, index), cuseq.scatter_rows(rows, index)


def time_major(put: Put) -> Results:
    x = batch(put, SHORT, 6)
    return cuseq.to_time_major(x), cuseq.from_time_major(x.values, x.lod)


def padding(put: Put) -> Results:
    padded = batch(put, SHORT, 6).to_padded()
    return padded, cuseq.Ragged.from_padded(padded, SHORT)


def bad_index(put: Put) -> Results:
    """Whether an index with a duplicate raises `ValueError`."""
    try:
        cuseq.scatter_rows(put(random(3, 6)), put(np.array([2, 0, 2])))
    except ValueError:
        return (np.array(True),)
    return (np.array(False),)


def position_ids(put: Put) -> Results:
    return (batch(put, SHORT, 1).position_ids(),)


def group_by(put: Put) -> Results:
    keys, times = put(np.random.default_rng(0).integers(7, size=300)), put(random(300))
    return (cuseq.Batch.group_by({"key": keys, "time": times}, "key", order_by="time")["time"],)


def bert_samples(put: Put) -> Results:
    samples, width = 5, 40
    fields = np.random.default_rng(0).integers(0, 3, 4 * samples * width, np.int16)
    starts = np.arange(samples)[::-1] * width
    return tuple(bert.collect(put(fields), starts, width, samples * width, 2))


def reductions(put: Put) -> Results:
    x = batch(put, LONG, 4)
    return x.sum(axis=1), x.argmax(axis=1)


def narrow_integers(put: Put) -> Results:
    numbers = np.random.default_rng(0).integers(256, size=sum(SHORT))
    narrow, unsigned = (cuseq.Ragged.from_lengths(put(numbers.astype(dtype)), SHORT) for dtype in ("uint8", "uint64"))
    return narrow.sum(axis=1), narrow.max(axis=1), unsigned.min(axis=1), unsigned.argmax(axis=1)


def short_reductions(put: Put) -> Results:
    lengths = (*SHORT, 20) * 8
    x = cuseq.Ragged.from_lengths(put(random(sum(lengths))), lengths)
    filled = x[x.lengths > 0]
    return x.sum(axis=1), x.argmax(axis=1), filled.mean(axis=1), filled.min(axis=1)


def statistics(put: Put) -> Results:
    x = batch(put, LONG, 4)
    near_one = 1 + x / 64
    products = np.prod(near_one, axis=1), np.cumprod(near_one, axis=1)
    return x.mean(axis=1), np.var(x, axis=1), cuseq.logsumexp(x, axis=1), cuseq.rolling(x, 6, "sum"), *products


def skipping_nan(put: Put) -> Results:
    values = random(sum(LONG), 4)
    values[1::3] = np.nan  # which leaves every sequence a number
    x = cuseq.Ragged.from_lengths(put(values), LONG)
    return tuple(reduce(x, axis=1) for reduce in (np.nansum, np.nanmean, np.nanmin, np.nanmax))


def comparisons(put: Put) -> Results:
    results = []
    for dtype in ("float32", "float64", "int32", "int64"):
        x = _whole_numbers(put, dtype)
        results += [reduce(x, axis=1) for reduce in (np.min, np.max, np.argmin, np.argmax, np.sort, np.argsort)]
        results += [extreme.accumulate(x, axis=1) for extreme in (np.minimum, np.maximum)]
        results += [cuseq.rolling(x, 6, "min"), cuseq.rolling(x, 6, "max"), np.median(x, axis=1)]
    return tuple(results)


def integers(put: Put) -> Results:
    results = []
    for dtype in ("bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))):
        x = _whole_numbers(put, dtype)
        results += [x.mean(axis=1), np.diff(x, axis=1)]
        results += [] if x.dtype.kind == "u" else [x.sum(axis=1)]  # no kernel sums unsigned integers
    x = _whole_numbers(put, "int64")
    signs = 2 * (x % 2) - 1
    results += [np.cumsum(x, axis=1), cuseq.rolling(x, 6, "sum"), np.prod(signs, axis=1), np.cumprod(signs, axis=1)]
    return *results, np.any(x > 90, axis=1), np.all(x < 90, axis=1)


def half_precision(dtype: str, put: Put) -> Results:
    return (np.diff(batch(put, LONG, 4).astype(dtype_named(dtype)), axis=1),)


def times(put: Put) -> Results:
    durations = _whole_numbers(put, "int64").astype("m8[s]")
    dates = durations + np.datetime64("2020")
    results = durations.mean(axis=1), durations.cumsum(axis=1), dates.mean(axis=1), np.diff(dates, axis=1)
    return tuple(result.astype(np.int64) for result in results)


def many_rows(put: Put) -> Results:
    """Enough to be shared among threads, both in many sequences and in one."""
    x = batch(put, (*SHORT * 2000, 50_000), 16)
    return x.sum(axis=1), np.cumsum(x, axis=1), np.diff(x, axis=1)


def broadcast_and_mask(put: Put) -> Results:
    x = cuseq.Ragged.from_lengths(put(random(sum(LONG))), LONG)
    return x - x.sum(axis=1, keepdims=True), x[x > 0]


def cumsum(put: Put) -> Results:
    return (np.cumsum(batch(put, LONG, 4), axis=1),)


def linear_scan(put: Put) -> Results:
    """The wide rows make two groups of chunks."""
    narrow, wide = batch(put, (*LONG, 9000), 1), batch(put, (3, 8400), 17)
    decays = put(1 - np.abs(random(*wide.values.shape, scale=0.01)))
    return cuseq.linear_scan(narrow, 0.99, initial=put(random(5, 1))), cuseq.linear_scan(wide, decays, reverse=True)


def softmax(put: Put) -> Results:
    return (cuseq.log_softmax(batch(put, LONG, 4), axis=1),)


def sort(put: Put) -> Results:
    x = batch(put, (*SHORT, 150), 4)  # the last one is sorted in runs, which are then merged
    return np.sort(x, axis=1), np.argsort(x, axis=1)


def median(put: Put) -> Results:
    return (np.median(batch(put, (4, 1, 150), 2), axis=1),)


def rolling(put: Put) -> Results:
    x = batch(put, LONG, 2)
    return cuseq.rolling(x, 6, "mean"), cuseq.rolling(x, 300, "mean")


def roll(put: Put) -> Results:
    return (np.roll(batch(put, SHORT, 4), 2, axis=1),)


def diff(put: Put) -> Results:
    return (np.diff(batch(put, SHORT, 4), axis=1),)


def pooling_gradients(put: Put) -> Results:
    x = batch(put, LONG, 4)
    short = batch(put, SHORT, 4)
    d_pooled = put(random(len(x), 4))
    _, positions = pooling.extremes(x.values, x.lod, "max")
    kept = {"sum": None, "mean": None, "max": positions, "prod": x.values, "logsumexp": x.values}
    return (
        *(pooling.gradient(d_pooled, x.lod, operation, kept[operation]) for operation in kept),
        pooling.gradient(x.values, x.lod, "softmax", cuseq.softmax(x, axis=1).values),
        *pooling.extremes(short.values, short.lod, "min"),
    )


def _whole_numbers(put: Put, dtype: str) -> Any:
    """Negative ones wrap around in an unsigned type, except in the widest, whose means would then be rounded."""
    numbers = np.random.default_rng(0).integers(0 if dtype == "uint64" else -99, 100, (sum(LONG), 4))
    return cuseq.Ragged.from_lengths(put(numbers), LONG).astype(dtype)
