"""PaddlePaddle's sequence operations, with Paddle's names, shapes, dtypes and weight layouts.

A `Ragged` takes the role of a `LoDTensor`, and weights are arrays that you pass. Most of these functions come from
fluid, the API of Paddle 1.x. They run on NumPy or CuPy arrays and compute no gradients.
"""

from cuseq._migrations import publish as _publish
from cuseq.paddle._crf import ViterbiDecoder, crf_decoding, linear_chain_crf, viterbi_decode
from cuseq.paddle._parameters import load_parameter
from cuseq.paddle._rnn import dynamic_gru, dynamic_gru_weights, dynamic_lstm, search_grnn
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
    "ViterbiDecoder",
    "create_lod_tensor",
    "crf_decoding",
    "dynamic_gru",
    "dynamic_gru_weights",
    "dynamic_lstm",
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

_publish(__name__)
