"""BERT pre-training batches: a reader for MLPerf's shards, and the input functions of Baidu's MLPerf submission."""

from cuseq._migrations import publish as _publish
from cuseq.bert._inputs import process_allgathered_inputs, process_eval_inputs
from cuseq.bert._padding import to_eval_rows, to_trainer_block
from cuseq.bert._shards import read_shard
from cuseq.bert._steps import PaddedBatch

__all__ = [
    "PaddedBatch",
    "process_allgathered_inputs",
    "process_eval_inputs",
    "read_shard",
    "to_eval_rows",
    "to_trainer_block",
]

_publish(__name__)
