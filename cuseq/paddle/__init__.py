"""PaddlePaddle's names and conventions. A `Ragged` stands for a `LoDTensor`."""

from cuseq.paddle._crf import crf_decoding, linear_chain_crf, viterbi_decode
from cuseq.paddle._gru import dynamic_gru, dynamic_gru_weights, search_grnn
from cuseq.paddle._parameters import load_parameter
from cuseq.paddle._sequence_layout import (
    create_lod_tensor,
    sequence_concat,
    sequence_expand,
    sequence_expand_as,
    sequence_mask,
    sequence_pad,
    sequence_reshape,
    sequence_reverse,
    sequence_slice,
    sequence_unpad,
)
from cuseq.paddle._sequence_math import (
    sequence_conv,
    sequence_enumerate,
    sequence_first_step,
    sequence_last_step,
    sequence_pool,
    sequence_scatter,
    sequence_softmax,
)

__all__ = [
    "create_lod_tensor",
    "crf_decoding",
    "dynamic_gru",
    "dynamic_gru_weights",
    "linear_chain_crf",
    "load_parameter",
    "search_grnn",
    "sequence_concat",
    "sequence_conv",
    "sequence_enumerate",
    "sequence_expand",
    "sequence_expand_as",
    "sequence_first_step",
    "sequence_last_step",
    "sequence_mask",
    "sequence_pad",
    "sequence_pool",
    "sequence_reshape",
    "sequence_reverse",
    "sequence_scatter",
    "sequence_slice",
    "sequence_softmax",
    "sequence_unpad",
    "viterbi_decode",
]
