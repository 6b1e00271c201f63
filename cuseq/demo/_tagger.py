"""The network: characters in, one tag for each out."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cuseq
from cuseq import Ragged
from cuseq.demo._model import GRUS, UNKNOWN, Model
from cuseq.demo._text import code_points
from cuseq.paddle import dynamic_gru_weights


def gru_weights(model: Model) -> list[list[tuple[Any, Any, Any, Any]]]:
    """Fluid's four GRUs, and the linear layer that feeds each, as two layers of two directions."""
    names = ("fc_{}.w_0", "fc_{}.b_0", "gru_{}.w_0", "gru_{}.b_0")
    grus = [dynamic_gru_weights(*(model.parameters[name.format(k)] for name in names)) for k in range(GRUS)]
    return [grus[:2], grus[2:]]


class Tagger:
    """An embedding, two bidirectional GRU layers, a linear layer and a CRF, all on `device`."""

    def __init__(self, model: Model, device: str) -> None:
        def put(name: str) -> Any:
            array = model.parameters[name]
            return Ragged.from_lengths(array, [len(array)]).to_device(device).values

        self._embedding, self._crf = put("word_emb"), put("crfw")
        self._output_weight, self._output_bias = put(f"fc_{GRUS}.w_0"), put(f"fc_{GRUS}.b_0")
        self._gru = cuseq.GRU(gru_weights(model), reset_after=False).to_device(device)

        characters = {ord(token): number for token, number in model.vocabulary.items() if len(token) == 1}
        self._id_of_code_point = np.full(sys.maxunicode + 1, model.vocabulary[UNKNOWN], np.int32)
        self._id_of_code_point[list(characters)] = list(characters.values())

    def ids(self, texts: Sequence[str]) -> Ragged:
        """Each character's row of the embedding, on the host."""
        return Ragged.from_lengths(self._id_of_code_point[code_points("".join(texts))], list(map(len, texts)))

    def emissions(self, ids: Ragged) -> Ragged:
        states, _ = self._gru(cuseq.gather_rows(self._embedding, ids))
        return states @ self._output_weight + self._output_bias

    def __call__(self, texts: Sequence[str]) -> NDArray[np.int32]:
        """The tags of all characters, one text after another, on the host."""
        start, end, transitions = self._crf[0], self._crf[1], self._crf[2:]
        _, paths = cuseq.viterbi(self.emissions(self.ids(texts)), transitions, start=start, end=end)
        return paths.to_device("cpu").values
