"""PaddlePaddle's names and conventions. A `Ragged` stands for a `LoDTensor`."""

from cuseq.paddle._crf import *  # noqa: F403
from cuseq.paddle._gru import *  # noqa: F403
from cuseq.paddle._parameters import *  # noqa: F403
from cuseq.paddle._sequence import *  # noqa: F403
