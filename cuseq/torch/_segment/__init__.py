"""Pooling, softmax and repetition along each sequence. `operations` run on our kernels, or else `fallback`."""

from cuseq.torch._segment.public import segment_reduce, segment_repeat, segment_softmax

__all__ = ["segment_reduce", "segment_repeat", "segment_softmax"]
