"""CTC prefix beam search in plain Python. It defines the compiled search, and runs where that was not built."""

import bisect
import copy
import dataclasses
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cuseq._decoding.ngrams import ABSENT, Model
from cuseq._decoding.rules import TAIL_BYTES, Rules
from cuseq._layout.lod import LoD
from cuseq._ops.pruning import Survivors

Ranking = list[tuple[float, bytes]]  # scores and texts, best first. The scores lack the rows' log-sums
History = tuple[int, ...]  # the n-grams that are the last word, the last two, and so on
Path = tuple["Path", int] | None  # the survivors that an alignment took, other than blanks, as a linked list


@dataclasses.dataclass(slots=True)
class Hypothesis:
    text: bytes  # with a space before it
    last: int  # the last row's label
    history: History
    hot: bytes  # the longest end of the text that begins a hotword
    word: bytes = b""  # the key of the unfinished word
    total: float = 0.0  # the log of the sum over its alignments, plus what its finished words and hotwords have added
    guess: float = 0.0  # at what its unfinished word and hotword will add
    lead: float = 0.0  # the log of the likeliest alignment's share of that sum
    path: Path = None  # of that alignment

    @property
    def score(self) -> float:
        return self.total + self.guess


class Beam(NamedTuple):
    hypotheses: list[Hypothesis]
    rows: int


class Search:
    """With a `period`, a search recombines after every so many rows. A stream's beam is None at its start."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._hotwords: set[bytes] = set()
        self._shares = {b"": 0.0}  # of each prefix of a hotword's key
        self._likeliest = {b"": 0.0}  # of each prefix of a word's key: the log10 of the best unigram that has it
        if model := rules.model:
            for key, word in rules.lexicon.items():
                log10_prob = model.tables[0].log10_probs.item(word)
                for prefix in _prefixes(key):
                    self._likeliest[prefix] = max(log10_prob, self._likeliest.get(prefix, log10_prob))

    def with_hotwords(self, keys: Sequence[bytes]) -> "Search":
        search = copy.copy(self)
        search._hotwords, search._shares = set(keys), {b"": 0.0}
        for key in keys:
            for prefix in _prefixes(key[:-1]):
                spelled = (len(prefix) - 1) / (len(key) - 1)  # the first space is no part of it
                search._shares[prefix] = max(spelled * spelled, search._shares.get(prefix, 0.0))
        return search

    def batch(
        self, survivors: Survivors, lod: LoD, n: int, period: int, taken: NDArray[np.bool_] | None
    ) -> list[Ranking]:
        """Each sequence's `n` best texts. `taken` gets a mark for each survivor in the path of a best text."""
        rankings = []
        for first, stop in zip(lod.offsets[:-1], lod.offsets[1:], strict=True):
            beam = self._advance(None, survivors, range(first, stop), period, is_timed=taken is not None)
            ranked = self._ranked(beam, is_final=True)
            rankings.append([(each.score, each.text.strip(b" ")) for each in ranked[:n]])
            path = ranked[0].path
            while path and taken is not None:
                path, survivor = path
                taken[survivor] = True
        return rankings

    def continue_beam(self, beam: Beam | None, survivors: Survivors, period: int) -> Beam:
        return self._advance(beam, survivors, range(len(survivors.log_sums)), period, is_timed=False)

    def best_text(self, beam: Beam, is_final: bool) -> bytes:
        return self._ranked(beam, is_final)[0].text.strip(b" ")

    def _advance(self, beam: Beam | None, survivors: Survivors, rows: range, period: int, is_timed: bool) -> Beam:
        hypotheses, done = beam or ([self._first_hypothesis()], 0)
        for row in rows:
            candidates = [
                self._extended(hypothesis, survivors, survivor, is_timed)
                for survivor in range(survivors.offsets[row], survivors.offsets[row + 1])
                for hypothesis in hypotheses
            ]
            hypotheses = self._best(_joined(self._within_margin(candidates), _identity, _added))
            done += 1
            if period and done % period == 0:
                hypotheses = _joined(hypotheses, self._future, _better)
        return Beam(hypotheses, done)

    def _ranked(self, beam: Beam, is_final: bool) -> list[Hypothesis]:
        hypotheses = map(self._ended, beam.hypotheses) if is_final else beam.hypotheses
        texts = self._best(_joined(hypotheses, lambda each: each.text, _added))
        return sorted(texts, key=lambda each: -each.score)

    def _within_margin(self, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
        floor = max(each.score for each in hypotheses) - self._rules.margin
        return [each for each in hypotheses if each.score >= floor and each.score > -math.inf]

    def _best(self, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
        """Those that stay in the beam, in the order that they had."""
        close = self._within_margin(hypotheses)
        ranks = sorted(range(len(close)), key=lambda at: -close[at].score)
        return [close[at] for at in sorted(ranks[: self._rules.beam])]

    def _future(self, hypothesis: Hypothesis) -> Hashable:
        """All that decides what later rows add to its score, and its tail."""
        prefix = hypothesis.word if hypothesis.word in self._likeliest else None
        return hypothesis.text[-TAIL_BYTES:], hypothesis.last, prefix, hypothesis.hot, hypothesis.history

    def _first_hypothesis(self) -> Hypothesis:
        model = self._rules.model
        history = (model.start, *[ABSENT] * len(model.tables))[: len(model.tables) - 1] if model else ()
        return Hypothesis(b" ", self._rules.alphabet.blank, history, b" " if self._hotwords else b"")

    def _extended(self, before: Hypothesis, survivors: Survivors, survivor: int, is_timed: bool) -> Hypothesis:
        label = survivors.labels.item(survivor)
        after = dataclasses.replace(before, last=label, total=before.total + survivors.gaps.item(survivor))
        if label != before.last:
            self._write(
                after, self._rules.texts[label], self._rules.word_keys[label], self._rules.hotword_keys.labels[label]
            )
        if is_timed and label != self._rules.alphabet.blank:
            after.path = before.path, survivor
        return after

    def _ended(self, before: Hypothesis) -> Hypothesis:
        after = dataclasses.replace(before)
        if self._rules.alphabet.is_spaced:
            self._write(after, b" ", b" ", b" ")
        if model := self._rules.model:
            after.total += self._rules.weights.log10 * _next_word(model, after.history, model.end)[0]
        after.guess = 0.0
        return after

    def _write(self, hypothesis: Hypothesis, text: bytes, word_key: bytes, hotword_key: bytes) -> None:
        hypothesis.text += text.removeprefix(b" ") if hypothesis.text.endswith(b" ") else text
        for byte in _each_byte(word_key):
            if byte != b" ":
                hypothesis.word += byte
            elif hypothesis.word:
                self._end_word(hypothesis)
        for byte in _each_byte(hotword_key):
            if not (byte == b" " and hypothesis.hot.endswith(b" ")):
                self._match_hotwords(hypothesis, byte)
        share = max(self._shares.get(end, 0.0) for end in _ends(hypothesis.hot))
        hypothesis.guess = self._word_guess(hypothesis.word) + self._rules.weights.share * share

    def _match_hotwords(self, hypothesis: Hypothesis, byte: bytes) -> None:
        ends = _ends(hypothesis.hot + byte)
        hypothesis.total += self._rules.weights.hotword * len(self._hotwords.intersection(ends))
        hypothesis.hot = next(end for end in ends if end in self._shares or end in self._hotwords)

    def _end_word(self, hypothesis: Hypothesis) -> None:
        key, hypothesis.word = hypothesis.word, b""
        model, lexicon, weights = self._rules.model, self._rules.lexicon, self._rules.weights
        if model:
            log10_prob, hypothesis.history = _next_word(model, hypothesis.history, lexicon.get(key, model.unknown))
            hypothesis.total += (weights.log10 * log10_prob if key in lexicon else self._unknown(key)) + weights.word

    def _word_guess(self, key: bytes) -> float:
        if key in self._likeliest:
            return self._rules.weights.log10 * self._likeliest[key]
        return self._unknown(key) if self._rules.model else 0.0

    def _unknown(self, key: bytes) -> float:
        letters = sum(byte & 0xC0 != 0x80 for byte in key)  # UTF-8's other bytes continue a character
        return self._rules.weights.unknown_word + self._rules.weights.unknown_letter * letters


def _next_word(model: Model, history: History, word: int) -> tuple[float, History]:
    """log10 P(word | history), and the history after it."""
    log10_prob, ngrams = model.tables[0].log10_probs.item(word), [word]
    for context, shorter, table in zip(history, model.tables, model.tables[1:], strict=False):
        first, stop = (0, 0) if context == ABSENT else table.offsets[context : context + 2].tolist()
        at = bisect.bisect_left(table.words.data, word, first, stop)
        ngrams.append(at if at < stop and table.words[at] == word else ABSENT)
        if ngrams[-1] != ABSENT and not math.isnan(table.log10_probs[at]):
            log10_prob = table.log10_probs.item(at)
        elif context != ABSENT:
            log10_prob += shorter.log10_backoffs.item(context)
    return log10_prob, tuple(ngrams[:-1])


def _each_byte(text: bytes) -> list[bytes]:
    return [text[at : at + 1] for at in range(len(text))]


def _prefixes(text: bytes) -> list[bytes]:
    return [text[:size] for size in range(1, len(text) + 1)]


def _ends(text: bytes) -> list[bytes]:
    """Every suffix, longest first."""
    return [text[at:] for at in range(len(text) + 1)]


def _identity(hypothesis: Hypothesis) -> Hashable:
    """With no spaces, one text may be split into words in several ways, and so have several histories."""
    return hypothesis.text, hypothesis.last, hypothesis.history


def _joined(
    hypotheses: Iterable[Hypothesis],
    key_of: Callable[[Hypothesis], Hashable],
    join: Callable[[Hypothesis, Hypothesis], Hypothesis],
) -> list[Hypothesis]:
    kept: dict[Hashable, Hypothesis] = {}
    for hypothesis in hypotheses:
        key = key_of(hypothesis)
        kept[key] = join(kept[key], hypothesis) if key in kept else hypothesis
    return list(kept.values())


def _added(a: Hypothesis, b: Hypothesis) -> Hypothesis:
    """One text, with the alignments of both."""
    total = max(a.total, b.total) + math.log1p(math.exp(-abs(a.total - b.total)))
    likelier = b if b.total + b.lead > a.total + a.lead else a
    return dataclasses.replace(a, total=total, lead=likelier.lead + (likelier.total - total), path=likelier.path)


def _better(a: Hypothesis, b: Hypothesis) -> Hypothesis:
    return b if b.score > a.score else a
