"""`Batch`: named fields that share one set of offsets."""

from cuseq._batch.batch import Batch

__all__ = ["Batch"]
