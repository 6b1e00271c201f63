"""The network, which takes characters and gives a tag for each."""

import sys
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import cuseq
from cuseq import Ragged
from cuseq.demo._model import GRUS, UNKNOWN, Model
from cuseq.demo._text import code_points
from cuseq.paddle import dynamic_gru_weights

_NOT_LOOKED_UP = -1
# The model was trained on half-width forms. NFKC leaves these alone, or makes several characters of them.
_HALF_WIDTH = {
    character: half_width
    for characters, half_width in {
        "。…": ".",
        "、": ",",
        "“”‘’「」『』": '"',
        "《〈": "<",
        "》〉": ">",
        "【〔": "(",
        "】〕": ")",
        "—": "-",
    }.items()
    for character in characters
}


def gru_weights(model: Model) -> list[list[tuple[Any, Any, Any, Any]]]:
    """The model's four `dynamic_gru`s, each with the linear layer that feeds it, as two bidirectional layers."""
    names = ("fc_{}.w_0", "fc_{}.b_0", "gru_{}.w_0", "gru_{}.b_0")
    grus = [dynamic_gru_weights(*(model.parameters[name.format(k)] for name in names)) for k in range(GRUS)]
    return [grus[:2], grus[2:]]


class Tagger:
    """An embedding, two bidirectional GRU layers, a linear layer and a CRF, all on `device`."""

    def __init__(self, model: Model, device: str, quantize: bool = False) -> None:
        def put(name: str) -> Any:
            return cuseq.to_device(model.parameters[name], device)

        self._embedding, self._crf = put("word_emb"), put("crfw")
        self._output_weight, self._output_bias = put(f"fc_{GRUS}.w_0"), put(f"fc_{GRUS}.b_0")
        gru = cuseq.GRU(gru_weights(model), reset_after=False).to_device(device)
        self._gru = gru.quantize() if quantize else gru

        self._vocabulary = model.vocabulary
        self._id_of_code_point = np.full(sys.maxunicode + 1, _NOT_LOOKED_UP, np.int32)

    def ids(self, texts: Sequence[str]) -> Ragged:
        """Each character's row of the embedding, on the host."""
        codes = code_points("".join(texts))
        table = self._id_of_code_point
        vocabulary = self._vocabulary
        for code in np.unique(codes[table[codes] == _NOT_LOOKED_UP]).tolist():
            table[code] = vocabulary.get(_known_form(chr(code), vocabulary), vocabulary[UNKNOWN])
        return Ragged.from_lengths(table[codes], list(map(len, texts)))

    def emissions(self, ids: Ragged) -> Ragged:
        states, _ = self._gru(cuseq.gather_rows(self._embedding, ids))
        return states @ self._output_weight + self._output_bias

    def tags(self, ids: Ragged) -> NDArray[np.int32]:
        start, end, transitions = self._crf[0], self._crf[1], self._crf[2:]
        _, paths = cuseq.viterbi(self.emissions(ids), transitions, start=start, end=end)
        return paths.to_device("cpu").values

    def __call__(self, texts: Sequence[str]) -> NDArray[np.int32]:
        """The tags of all characters, one text after another, on the host."""
        return self.tags(self.ids(texts))


def _known_form(character: str, vocabulary: dict[str, int]) -> str:
    """The character's half-width form if that is one character of the vocabulary, and otherwise the character."""
    normal = _HALF_WIDTH.get(character) or unicodedata.normalize("NFKC", character)
    normal = _HALF_WIDTH.get(normal, normal)
    return normal if len(normal) == 1 and normal in vocabulary else character
