import numpy as np

from cuseq._device import Array, Gpu, kernel, log_choice
from cuseq._layout.integers import Integers, offsets_of
from cuseq._ops.bert.cpu import FIELDS, Collected

_THREADS = 256
_WARPS = _THREADS // 32


def collect(gpu: Gpu, source: Array, starts: Integers, width: int, field_stride: int, batch_size: int) -> Collected:
    """Costs one wait, to learn how long the lists are."""
    log_choice("bert", "bert_gather", "it takes every shape")
    samples, source = len(starts), gpu.contiguous(source)
    fields, counted = gpu.empty((FIELDS, samples, width), source.dtype), gpu.empty(2 * samples, np.int32)
    gpu.launch(
        kernel("bert", "bert_gather", VALUE=source.dtype), -(-FIELDS * samples // _WARPS), _THREADS,
        source, gpu.upload(starts), fields, counted, samples, width, field_stride,
    )  # fmt: skip
    counts = gpu.download(counted).astype(np.int64)
    offsets = offsets_of(counts)
    tokens, total = int(offsets[samples]), int(offsets[-1])
    places, labels = gpu.empty(total, np.int32), gpu.empty(total - tokens, np.int32)
    gpu.launch(
        kernel("bert", "bert_nonzeros", VALUE=source.dtype), -(-2 * samples // _WARPS), _THREADS,
        fields, gpu.upload(offsets), places, labels, samples, width, batch_size,
    )  # fmt: skip
    return Collected(fields, counts[:samples], places[:tokens], counts[samples:], places[tokens:], labels)
