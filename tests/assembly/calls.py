"""Calls that together make the host code choose every specialisation of every kernel. Their arrays hold nothing."""

import itertools

import ml_dtypes
import numpy as np

from cuseq import LoD
from cuseq._device.dtypes import accumulator, is_float
from cuseq._ops import bert, crf, ctc, hmm, linear_scan, pooling, pruning, rnn, rows, segment
from cuseq._ops.segment.kinds import KINDS, RUNNING, takes
from tests.recurrent.layers import VARIANTS

FLOATS = [np.dtype(kind) for kind in (np.float32, np.float16, ml_dtypes.bfloat16, np.float64)]
INTEGERS = [np.dtype(f"{sign}{size}") for sign in "iu" for size in (1, 2, 4, 8)]
REALS = [*FLOATS, *INTEGERS, np.dtype(bool)]
COMPLEX = [np.dtype(np.complex64), np.dtype(np.complex128)]
INDICES = [np.dtype(np.int32), np.dtype(np.int64)]

WIDTHS = 1, 2, 4, 8, 16, 32  # of a row: each pack, word and number of lanes across it
TAGS = 4, 8, 12, 16, 32, 48, 64, 96, 128, 256, 257  # each bucket, and each width of a back-pointer
HIDDEN = 32, 64, 96, 128, 192, 256, 320, 448, 640, 896, 1280, 1664, 2112, 2304  # each way to divide the weights

SHORT = LoD.from_lengths([2, 1])
LONG = LoD.from_lengths([3000, 1])  # it is cut into pieces, which other functions join
ONE_ROW = LoD.from_lengths([1])


def run(gpu, operation, *arguments):
    """On each implementation that supports the problem, since other lengths or the self-test may choose any."""
    problem = operation.problem(gpu, *arguments)
    supporting = [each for each in operation.implementations(gpu) if not each.refuses(problem)]
    return [each.prepare(problem)(*arguments) for each in supporting][-1]


def values(gpu, lod, features, dtype):
    return gpu.empty((int(lod.offsets[-1]), features), dtype)


def recurrent_layer(gpu, cell, dtype, hidden):
    x, states = values(gpu, ONE_ROW, cell.gates * hidden, dtype), values(gpu, ONE_ROW, hidden, dtype)
    peepholes = gpu.empty((3, hidden), dtype) if cell.options.get("PEEPHOLES") else None
    weights = rnn.Weights(None, gpu.empty((cell.gates * hidden, hidden), dtype), None, None, peepholes)
    arguments = x, ONE_ROW, rnn.Layer(cell, [weights], False), (None, None)
    kept, _ = run(gpu, rnn.forward, *arguments, True)
    run(gpu, rnn.backward, *arguments, kept, states, (None, None), rnn.Needs(d_weights=False))


def recurrent_layers(gpu):
    for variant, dtype, hidden in itertools.product(VARIANTS.values(), FLOATS, HIDDEN):
        recurrent_layer(gpu, variant.cell, dtype, hidden)


def chains(gpu):
    for dtype, tags in itertools.product(FLOATS, TAGS):
        for score_dtype in dict.fromkeys([accumulator(dtype), np.dtype(np.float64)]):
            arguments = values(gpu, LONG, tags, dtype), LONG, crf.Chain(gpu.empty((tags, tags), score_dtype))
            run(gpu, crf.viterbi, *arguments)
            for paths in (1, 256):
                run(gpu, crf.nbest, *arguments, paths)
            run(gpu, crf.backward, *arguments, None, *run(gpu, crf.forward, *arguments, None))


def lattices(gpu):
    lod = LoD.from_lengths([600])
    targets = ctc.Targets(np.ones(600, np.int64), lod, 0)  # enough for the largest block
    for dtype in FLOATS:
        log_probs = values(gpu, lod, 2, dtype)
        scores, messages = run(gpu, ctc.forward, log_probs, lod, targets, True)
        run(gpu, ctc.backward, values(gpu, lod, 2, scores.dtype), lod, 0, scores, messages, None)
        run(gpu, ctc.align, log_probs, lod, targets)
        run(gpu, pruning.prune, log_probs, lod, -5.0)


def folds(gpu):
    operations = {"reduce": segment.reduce, "scan": segment.scan, "softmax": segment.softmax}
    for dtype, features in itertools.product(REALS + COMPLEX, WIDTHS):
        x = values(gpu, LONG, features, dtype)
        run(gpu, segment.repeat, x[:2], LONG)
        for name, kind in KINDS.items():
            if kind.family in operations and kind.base != "var" and _takes(name, dtype):  # "var" is made of means
                run(gpu, operations[kind.family], x, LONG, name)
        for name, window in itertools.product(RUNNING, (2, 300)):
            if _takes(name, dtype):
                run(gpu, segment.rolling, x, LONG, name, window)


def _takes(name, dtype):
    return is_float(dtype) if KINDS[name].skips_nan else takes(KINDS[name], dtype)


def pooling_gradients(gpu):
    for dtype, features in itertools.product(FLOATS, WIDTHS):
        x = values(gpu, LONG, features, dtype)
        for name, lod in itertools.product(("min", "max"), (SHORT, LONG)):
            pooled, positions = run(gpu, pooling.extremes, values(gpu, lod, features, dtype), lod, name)
            run(gpu, pooling.gradient, pooled, lod, name, positions)
        for name in ("mean", "logsumexp"):
            run(gpu, pooling.gradient, pooled, LONG, name, x)
        run(gpu, pooling.gradient, x, LONG, "softmax", x)


def linear_scans(gpu):
    for dtype, features in itertools.product(FLOATS, WIDTHS):
        x = values(gpu, LONG, features, dtype)
        for decay in (0.5, x, values(gpu, LONG, features, accumulator(dtype))):
            run(gpu, linear_scan.scan, x, LONG, decay, None, False)


def sorts_and_differences(gpu):
    for dtype in REALS:
        run(gpu, segment.sort, values(gpu, LONG, 1, dtype), LONG, "sort")
        for features in WIDTHS:
            run(gpu, segment.diff, values(gpu, SHORT, features, dtype), SHORT, LoD.from_lengths([1, 0]))


def copies(gpu):
    for row_bytes in WIDTHS:
        x = values(gpu, SHORT, row_bytes, np.uint8)
        run(gpu, segment.roll, x, SHORT, 1)
        run(gpu, rows.unpad, run(gpu, rows.pad, x, SHORT, 2, np.uint8(0)), SHORT)
        for dtype in INDICES:
            index = gpu.empty(len(x), dtype)
            run(gpu, rows.check_index, index, len(x), "index")
            run(gpu, rows.scatter, x, index, run(gpu, rows.gather, x, index))
    rows.number_rows(gpu, SHORT, True)


def bert_samples(gpu):
    for dtype in (np.int16, *INDICES):
        run(gpu, bert.collect, gpu.empty(4, dtype), np.zeros(1, np.int64), 1, 1, 1)


def normal_emissions(gpu):
    x = weights = values(gpu, SHORT, 2, np.float64)
    means = gpu.empty((2, 2), np.float64)
    for whitening in (means, gpu.empty((2, 2, 2), np.float64)):
        run(gpu, hmm.normal_densities, x, False, hmm.Normals(means, whitening, means), weights)
        run(gpu, hmm.normal_moments, x, False, weights, means, whitening.ndim == 3)


ALL = [
    recurrent_layers,
    chains,
    lattices,
    folds,
    pooling_gradients,
    linear_scans,
    sorts_and_differences,
    copies,
    bert_samples,
    normal_emissions,
]
