"""The compiled beam search. Its methods are those of the reference."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuseq._decoding.ngrams import Model
from cuseq._decoding.reference import Ranking
from cuseq._decoding.rules import Rules
from cuseq._device import CPU, threads
from cuseq._layout.integers import Integers, offsets_of
from cuseq._layout.lod import LoD
from cuseq._ops.compiled import sorted_sequences
from cuseq._ops.pruning import Survivors

_NO_MODEL = Model((), 0, 0, 0)


class Search:
    def __init__(self, rules: Rules) -> None:
        self._kernels, alphabet = CPU.kernels, rules.alphabet
        lexicon = None
        if rules.model:
            words = np.fromiter(rules.lexicon.values(), np.int32)
            lexicon = self._kernels.make_lexicon(list(rules.lexicon), words, rules.model.tables[0].log10_probs)
        spellings = map(_spellings, (rules.texts, rules.word_keys, rules.hotword_keys.labels))
        scoring = rules.model or _NO_MODEL, lexicon, *rules.weights
        # The `Rules` of hypothesis.h are these, and then the hotwords.
        self._settings = *spellings, alphabet.blank, alphabet.is_spaced, *scoring, rules.beam, rules.margin
        self._rules = *self._settings, self._kernels.make_hotwords([])

    def with_hotwords(self, keys: Sequence[bytes]) -> "Search":
        search = copy.copy(self)
        search._rules = *self._settings, self._kernels.make_hotwords(keys)
        return search

    def batch(
        self, survivors: Survivors, lod: LoD, n: int, period: int, taken: NDArray[np.bool_] | None
    ) -> list[Ranking]:
        batch = _described(survivors), sorted_sequences(lod)
        return self._kernels.search_batch(self._rules, *batch, n, period, taken, threads.allowed())

    def continue_beam(self, beam: Any, survivors: Survivors, period: int) -> Any:
        return self._kernels.continue_beam(self._rules, beam, _described(survivors), len(survivors.log_sums), period)

    def best_text(self, beam: Any, is_final: bool) -> bytes:
        return self._kernels.best_text(self._rules, beam, is_final)


def _described(survivors: Survivors) -> tuple[Any, ...]:
    """The `Survivors` of beam_search.h."""
    return survivors.offsets, survivors.labels, survivors.gaps


def _spellings(texts: Sequence[bytes]) -> tuple[bytes, Integers]:
    return b"".join(texts), offsets_of(np.fromiter(map(len, texts), np.int64))
