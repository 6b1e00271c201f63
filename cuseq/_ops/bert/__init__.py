"""Collecting padded BERT samples from a flat array, and listing their tokens and labels."""

from cuseq._device import by_device
from cuseq._ops.bert import cpu, gpu

collect = by_device(cpu.collect, gpu.collect)
