"""From CTC scores to the best texts, by beam search."""

import functools
import math
import numbers
import sys
import threading
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import numpy as np

from cuseq._api.forms import locate, unwrap, unwrap_dense
from cuseq._api.ngram_model import NgramModel
from cuseq._api.scores import float_scores, summed_as
from cuseq._api.spans import Spans
from cuseq._batch import Batch
from cuseq._decoding import make_search
from cuseq._decoding.alphabet import Alphabet, read_alphabet, strings
from cuseq._decoding.reference import Search
from cuseq._decoding.rules import RECOMBINATION_PERIOD, Rules, Weights
from cuseq._decoding.words import words_along
from cuseq._device import CPU, Array, device_of
from cuseq._device.tensors import from_tensor
from cuseq._interop import as_array
from cuseq._interop.columns import is_a
from cuseq._layout.integers import first, offsets_of, whole_number
from cuseq._layout.lod import LoD
from cuseq._ops.compiled import converted
from cuseq._ops.pruning import Survivors, prune
from cuseq._ragged import Ragged

_LARGEST_WEIGHT = 1e6  # so that no score overflows


class CTCDecoder:
    """Finds the likeliest texts in the scores of a CTC model, with an optional language model and hotwords.

    A text's score is the log of the total probability of its alignments that survive the beam. With a language model,
    each word adds `alpha * ln P(word | history) + beta`. Each occurrence of a hotword adds `hotword_weight`.
    [Decoding](decoding.md) has the details.

    A decoder never changes, so any number of threads may share it. It pickles with its model.

    Args:
        labels: The label of each column: a list of strings, or the dict from a tokenizer's `get_vocab()`. They may be
            characters or word pieces.
        lm: A language model of words.
        blank: The blank, or its index. By default it is the one label that is `<pad>`, `[PAD]`, `<blank>`, `<blk>` or
            empty.
        alpha: The weight of the language model.
        beta: What each word adds, if there is a language model.
        beam: The most hypotheses to keep after each row.
        beam_margin: Hypotheses that are further than this behind the best are dropped.
        label_floor: The least log-probability at which a label is tried. A row's best label is always tried.
        hotword_weight: What each occurrence of a hotword adds.

    Raises:
        ValueError: If the blank is unclear, or if the labels can spell almost none of the model's words.

    Examples:
        The likeliest path here is two blanks, but three other paths spell "a".

        >>> decoder = cuseq.CTCDecoder(["<pad>", "a"])
        >>> decoder.decode(np.log([[[0.6, 0.4], [0.6, 0.4]]]))
        ['a']
    """

    __slots__ = "_floor", "_last_search", "_lm", "_options", "_rules"  # so that setting `alpha` fails, and is not lost

    def __init__(
        self,
        labels: Iterable[str] | Mapping[str, int],
        lm: NgramModel | None = None,
        *,
        blank: int | str | None = None,
        alpha: float = 0.5,
        beta: float = 1.5,
        beam: int = 100,
        beam_margin: float = 10.0,
        label_floor: float = -5.0,
        hotword_weight: float = 10.0,
    ) -> None:
        if not isinstance(lm, NgramModel | None):
            raise TypeError(f"lm must be an NgramModel, as NgramModel.from_arpa returns, not {type(lm).__name__}")
        alphabet = read_alphabet(labels, blank)
        self._options: dict[str, Any] = {
            "blank": alphabet.blank,
            "alpha": _number_between("alpha", alpha, 0, _LARGEST_WEIGHT),
            "beta": _number_between("beta", beta, -_LARGEST_WEIGHT, _LARGEST_WEIGHT),
            "beam": min(whole_number("beam", beam, least=1), sys.maxsize),
            "beam_margin": _number_between("beam_margin", beam_margin, 0, math.inf),
            "label_floor": _number_between("label_floor", label_floor, -math.inf, 0),
            "hotword_weight": _number_between("hotword_weight", hotword_weight, -_LARGEST_WEIGHT, _LARGEST_WEIGHT),
        }
        weights = Weights.of(float(alpha), float(beta), float(hotword_weight))
        words, model = (lm._words, lm._model) if lm else ((), None)
        self._rules = Rules(alphabet, words, model, weights, self._options["beam"], float(beam_margin))
        self._lm, self._floor = lm, float(label_floor)
        self._last_search: tuple[tuple[str, ...], Search] = (), make_search.run(CPU, self._rules)

    def decode(self, scores: Any, *, lengths: Any = None, hotwords: Iterable[str] = ()) -> list[str]:
        """Find the best text of each sequence.

        The sequences are shared among the CPU's threads. Scores on a GPU are pruned there, and only the labels that
        survive are downloaded. That costs two synchronisations.

        Args:
            scores: Logits or log-probabilities, as an array or a tensor on any device. It is a `Ragged`; or with
                `lengths`, a flat (rows, labels) or padded (sequences, steps, labels) array; or with no lengths,
                (sequences, steps, labels) where every sequence is full.
            lengths: The length of each sequence, or a `LoD`.
            hotwords: Words and phrases to favour in this call.

        Returns:
            One string for each sequence.

        Raises:
            ValueError: If a sequence has NaN or holds plain probabilities, or if the labels cannot spell a hotword.

        Examples:
            >>> decoder = cuseq.CTCDecoder(["<pad>", "c", "k", "a", "t", " "])
            >>> scores = np.array([[0, 9, 8, 0, 0, 0], [0, 0, 0, 9, 0, 0], [0, 0, 0, 0, 9, 0]])
            >>> decoder.decode(scores, lengths=[3]), decoder.decode(scores, lengths=[3], hotwords=["Kat"])
            (['cat'], ['kat'])
        """
        search = self._search(hotwords)
        array, lod = _checked_batch(scores, lengths, self._rules.alphabet)
        rankings = search.batch(_survivors_of("scores", array, lod, self._floor), lod, 1, RECOMBINATION_PERIOD, None)
        return [_string(text) for ((_, text),) in rankings]

    def decode_nbest(
        self, scores: Any, n: int, *, lengths: Any = None, hotwords: Iterable[str] = ()
    ) -> tuple[Array, list[list[str]]]:
        """Find the `n` best texts of each sequence, best first. The other arguments are as in `decode`.

        Only texts that survive the beam are listed, so there may be fewer than `n`. With `label_floor=-np.inf`,
        `beam_margin=np.inf` and a beam that never fills they are exact, but the time grows exponentially with the rows.

        Returns:
            scores: An array of shape (sequences, n), on the device of the input. It is `-inf` past the last text.
            texts: A list of strings for each sequence.

        Examples:
            >>> decoder = cuseq.CTCDecoder(["<pad>", "a"])
            >>> scores, texts = decoder.decode_nbest(np.log([[[0.6, 0.4], [0.6, 0.4]]]), 3)
            >>> np.exp(scores).round(2).tolist(), texts
            ([[0.64, 0.36, 0.0]], [['a', '']])
        """
        n, search = whole_number("n", n, least=1), self._search(hotwords)
        array, lod = _checked_batch(scores, lengths, self._rules.alphabet)
        totals = np.full((len(lod.lengths), n), -np.inf)
        survivors = _survivors_of("scores", array, lod, self._floor)
        rankings = search.batch(survivors, lod, n, 0, None)
        for row, ranking in zip(totals, rankings, strict=True):
            row[: len(ranking)] = [score for score, _ in ranking]
        totals -= Ragged(survivors.log_sums.astype(np.float64), lod.offsets).sum(axis=1)[:, None]
        texts = [[_string(text) for _, text in ranking] for ranking in rankings]
        with device_of(array) as device:
            return device.upload(converted(totals, survivors.log_sums.dtype)), texts

    def words(self, scores: Any, *, lengths: Any = None, hotwords: Iterable[str] = ()) -> Batch:
        """Find the words of each best text, and their rows in its likeliest alignment. Arguments are as in `decode`.

        Returns:
            A `Batch` with one sequence of words for each of `scores`. A word's `label` is its text. Its `start` is
                its first label's first row, and its `stop` is one past its last label's last row. Its `probability` is
                the mean, over its labels' rows, of their probabilities. All but `label` are on the device of the input.

        Examples:
            >>> decoder = cuseq.CTCDecoder(["<pad>", "|", "h", "i", "o"])
            >>> words = decoder.words(9 * np.eye(5)[None, [0, 4, 2, 1, 0, 2, 3, 3]])
            >>> words["label"].tolist(), words["start"].tolist(), words["stop"].tolist()
            ([['oh', 'hi']], [[1, 5]], [[3, 8]])
        """
        search = self._search(hotwords)
        array, lod = _checked_batch(scores, lengths, self._rules.alphabet)
        survivors = _survivors_of("scores", array, lod, self._floor)
        taken = np.zeros(len(survivors.labels), bool)
        search.batch(survivors, lod, 1, RECOMBINATION_PERIOD, taken)
        words = words_along(survivors, taken, lod, self._rules)

        firsts = np.array([word.first for word in words], np.int64)
        stops = np.array([word.stop for word in words], np.int64)
        labels = np.array([_string(word.text) for word in words], np.dtypes.StringDType())
        means = np.array([word.probability_sum / word.labelled_rows for word in words], survivors.log_sums.dtype)
        with device_of(array) as device:
            return Spans(firsts, stops, lod).as_batch(device, label=labels, probability=device.upload(means))

    def stream(self, hotwords: Iterable[str] = ()) -> "Stream":
        """Start to decode one sequence whose rows arrive a few at a time.

        Any number of streams may run at once, from any threads. A stream's memory grows only by its text.

        A `feed` that raises, or is interrupted, takes none of its rows. A stream cannot be pickled.

        Returns:
            A stream. Its `feed(rows)` takes an array of shape (rows, labels), and returns the best text so far, whose
                end may still change. Its `finish()` returns the text that `decode` would give for all the rows.

        Examples:
            >>> stream = cuseq.CTCDecoder(["<pad>", "|", "h", "i", "o"]).stream()
            >>> rows = 9 * np.eye(5)[[0, 4, 2, 1, 0, 2, 3, 3]]
            >>> stream.feed(rows[:6]), stream.feed(rows[6:]), stream.finish()
            ('oh h', 'oh hi', 'oh hi')
        """
        return Stream(self._search(hotwords), self._rules.alphabet, self._floor)

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value}" for name, value in self._options.items())
        return f"CTCDecoder({len(self._rules.alphabet.labels):,} labels, {self._lm}, {options})"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(type(self), **self._options), (self._rules.alphabet.labels, self._lm)

    def _search(self, hotwords: Iterable[str]) -> Search:
        """Calls often repeat their hotwords, so the last are kept ready."""
        hotwords = _checked_hotwords(hotwords)
        last_hotwords, search = self._last_search
        if hotwords != last_hotwords:
            search = search.with_hotwords(self._rules.hotword_keys.of(hotwords))
            self._last_search = hotwords, search
        return search


class Stream:
    """One sequence that is decoded as its rows arrive. `CTCDecoder.stream` makes one."""

    def __init__(self, search: Search, alphabet: Alphabet, floor: float) -> None:
        self._search, self._alphabet, self._floor = search, alphabet, floor
        self._beam: Any = None
        self._has_rows = self._is_finished = False
        self._lock = threading.Lock()

    def feed(self, rows: Any) -> str:
        """Take more rows, of shape (rows, labels), and return the best text so far. A call that fails takes none."""
        array, lod = _checked_chunk(rows, self._alphabet)
        with self._lock:
            if self._is_finished:
                raise ValueError("this stream is finished; decoder.stream() starts another")
            survivors = _survivors_of("rows", array, lod, self._floor, continues=self._has_rows)
            beam = self._search.continue_beam(self._beam, survivors, RECOMBINATION_PERIOD)
            text = _string(self._search.best_text(beam, False))
            self._beam, self._has_rows = beam, self._has_rows or len(array) > 0
            return text

    def finish(self) -> str:
        """End the sequence, and return its best text."""
        with self._lock:
            self._is_finished = True
            return _string(self._search.best_text(self._beam, True)) if self._has_rows else ""

    def __reduce__(self) -> NoReturn:
        raise TypeError("a stream cannot be stored or copied; store its decoder, and feed a new stream the same rows")


def _string(text: bytes) -> str:
    return text.decode(errors="replace")  # labels that are single bytes may leave a character incomplete


def _number_between(name: str, value: Any, least: float, most: float) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not least <= float(value) <= most:
        raise ValueError(f"{name} must be from {least:g} to {most:g}, but is {value}")
    return float(value)


def _checked_hotwords(hotwords: Any) -> tuple[str, ...]:
    if isinstance(hotwords, Mapping):
        raise TypeError("hotwords must be a list of strings, not a mapping: all have the decoder's hotword_weight")
    return () if hotwords is None else strings("hotwords", hotwords)


def _checked_batch(scores: Any, lengths: Any, alphabet: Alphabet) -> tuple[Array, LoD]:
    """A flat or padded array, and its offsets."""
    scores = _without_torch(scores)
    if lengths is None and not isinstance(scores, Ragged):
        scores = as_array("scores", scores)
        if scores.ndim != 3:
            raise TypeError(
                f"scores of shape {scores.shape} is not (sequences, steps, labels), so it needs lengths=; "
                "for one sequence, pass scores[None]"
            )
        array, form = unwrap_dense("scores", scores)
    else:
        array, form = unwrap("scores", scores, lengths, len(alphabet.labels))
    _check_columns("scores", array, alphabet)
    return array, form.lod


def _checked_chunk(rows: Any, alphabet: Alphabet) -> tuple[Array, LoD]:
    """The next rows of a stream, as a batch of one sequence."""
    array = as_array("rows", _without_torch(rows))
    if array.shape == (0,):
        array = array.reshape(0, len(alphabet.labels))
    if array.ndim != 2:
        raise ValueError(f"rows must have shape (rows, labels), not {array.shape}")
    _check_columns("rows", array, alphabet)
    return array, LoD.from_lengths([len(array)])


def _survivors_of(name: str, array: Array, lod: LoD, floor: float, continues: bool = False) -> Survivors:
    """Prune the scores, and refuse those that are undefined or are plain probabilities.

    One row of logits may look like probabilities by chance. So most of a sequence's rows must, and more than one where
    it `continues` a stream.
    """
    dtype = summed_as(name, array)
    with device_of(array) as device:
        survivors: Survivors = prune.run(device, float_scores(device, array, dtype), lod, floor)
    if (undefined := np.isnan(survivors.log_sums)).any():
        sequence, row = locate(lod, first(undefined))
        raise ValueError(f"{name} has NaN or +inf, or only -inf, in row {row} of sequence {sequence}")
    if survivors.are_probabilities.any():
        counts = np.diff(offsets_of(survivors.are_probabilities.astype(np.int64))[lod.offsets])
        least = np.maximum(lod.lengths // 2 + 1, 2 if continues else 1)
        if (refused := counts >= least).any():
            raise ValueError(
                f"{name} must be logits or log-probabilities, but the rows of sequence {first(refused)} are plain "
                "probabilities; take their log"
            )
    return survivors


def _without_torch(scores: Any) -> Any:
    """A text has no gradient, so a tensor may require one."""
    if not is_a(scores, "torch", "Tensor"):
        return scores
    scores = scores.detach()
    if scores.is_nested:
        return Ragged.from_jagged(scores)
    return from_tensor(scores) if scores.is_cuda else scores


def _check_columns(name: str, array: Array, alphabet: Alphabet) -> None:
    """A tokenizer may end with special tokens that its model has no columns for."""
    columns, labels = array.shape[-1], len(alphabet.labels)
    if not alphabet.blank < columns <= labels or any(alphabet.texts[columns:]):
        advice = '; for a blank in the last column, add "" to the labels' * (columns == labels + 1)
        raise ValueError(f"{name} must have a column for each of the {labels} labels, but has {columns}{advice}")
