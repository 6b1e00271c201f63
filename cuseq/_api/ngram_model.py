"""A word n-gram language model."""

import functools
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cuseq._decoding.alphabet import encoded, strings
from cuseq._decoding.arpa import read_arpa
from cuseq._decoding.ngrams import (
    END,
    MOST_NGRAMS,
    MOST_ORDER,
    START,
    UNKNOWN,
    Floats,
    Ids,
    Model,
    Table,
    log_probabilities,
    rising_words,
)
from cuseq._interop.foreign import on_host
from cuseq._layout.integers import offsets_of
from cuseq._ops.compiled import readable


class NgramModel:
    """A back-off n-gram model of words, for `CTCDecoder`. `from_arpa` reads one from a file.

    A model never changes, so any number of decoders and threads may share it. It pickles, and a pickle loads many
    times as fast as the text. The constructor takes the arrays that a pickle holds.

    Args:
        words: Every word once, including `<s>`, `</s>` and `<unk>`.
        tables: For each order, from 1 up, a tuple of four arrays. They are described under
            [The model's arrays](decoding.md#the-models-arrays).

    Examples:
        >>> unigrams = [0, 4], [0, 1, 2, 3], [-99.0, -1.0, -5.0, -1.0], []
        >>> cuseq.NgramModel(["<s>", "</s>", "<unk>", "hello"], [unigrams])
        NgramModel(order 1, with 4 words and 4 n-grams)
    """

    def __init__(self, words: Iterable[str], tables: Iterable[Sequence[Any]]) -> None:
        self._words = strings("words", words)
        self._model = _checked_model(self._words, tables)

    @classmethod
    def from_arpa(cls, path: str | os.PathLike[str], *, progress: bool = True) -> "NgramModel":
        """Read an ARPA file, plain or gzipped, as KenLM, SRILM, IRSTLM and Sphinx write them.

        Args:
            path: The file. Its words must be in UTF-8, and its order at most 10.
            progress: Whether a load that takes over two seconds shows its progress on standard error.

        Raises:
            ValueError: If the file is damaged or truncated, with the line; or if it is in another format, such as
                KenLM's binary one.

        Examples:
            >>> from pathlib import Path
            >>> lines = ["\\\\data\\\\", "ngram 1=2", "\\\\1-grams:", "-0.3 yes", "-0.3 no", "\\\\end\\\\"]
            >>> _ = Path("tiny.arpa").write_text("\\n".join(lines))
            >>> cuseq.NgramModel.from_arpa("tiny.arpa").order
            1
        """
        if not isinstance(path, str | bytes | os.PathLike):
            raise TypeError(f"path must be the path of a file, not {type(path).__name__}")
        return cls(*read_arpa(path, progress))

    @property
    def order(self) -> int:
        """The number of words in the longest n-grams.

        Examples:
            >>> cuseq.NgramModel(["<s>", "</s>", "<unk>"], [([0, 3], [0, 1, 2], [-99.0, 0.0, -5.0], [])]).order
            1
        """
        return len(self._model.tables)

    def score(self, sentences: Iterable[str]) -> NDArray[np.float64]:
        """Compute the natural log of each sentence's probability, from `<s>` to `</s>`.

        Words are split at ASCII white space, and their case counts. A word that the model lacks scores as `<unk>`,
        which is -100 in log10 if the file had none. Divided by ln 10, the result is KenLM's `score`.

        Args:
            sentences: A list of strings.

        Returns:
            A float64 array of shape (sentences,).

        Examples:
            >>> unigrams = [0, 4], [0, 1, 2, 3], [-99.0, -1.0, -5.0, -1.0], []
            >>> lm = cuseq.NgramModel(["<s>", "</s>", "<unk>", "hello"], [unigrams])
            >>> (lm.score(["hello hello", "goodbye"]) / np.log(10)).round(6).tolist()
            [-3.0, -6.0]
        """
        tables, start, end, unknown = self._model
        each = [
            [start, *(self._ids.get(word, unknown) for word in encoded(sentence).split()), end]
            for sentence in strings("sentences", sentences)
        ]
        starts = offsets_of(np.fromiter(map(len, each), np.int64))[:-1]
        words = np.fromiter((word for sentence in each for word in sentence), np.int32)
        log_probs = log_probabilities(tables, words, starts)
        log_probs[starts] = 0
        return np.add.reduceat(log_probs, starts)

    def __repr__(self) -> str:
        ngrams = sum(len(table.words) for table in self._model.tables)
        return f"NgramModel(order {self.order}, with {len(self._words):,} words and {ngrams:,} n-grams)"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._words, [tuple(table) for table in self._model.tables])

    @functools.cached_property
    def _ids(self) -> dict[bytes, int]:
        return {encoded(word): at for at, word in enumerate(self._words)}


def _checked_model(words: Sequence[str], given: Iterable[Sequence[Any]]) -> Model:
    """The arrays may come from a pickle or from a user. The kernels trust what passes."""
    distinct = set(words)
    if len(distinct) < len(words) or "" in distinct or not distinct.issuperset((START, END, UNKNOWN)):
        raise ValueError(f"words must all differ, have none that is empty, and include {START}, {END} and {UNKNOWN}")
    given = list(given)
    if not 1 <= len(given) <= MOST_ORDER:
        raise ValueError(f"there must be 1 to {MOST_ORDER} tables, one for each order, not {len(given)}")

    tables: list[Table] = []
    for order, arrays in enumerate(given, 1):
        table = _typed(f"the table of order {order}", arrays)
        contexts = len(tables[-1].words) if tables else 1
        problem = _layout_problem(table, contexts, len(words)) or _value_problem(table, order < len(given))
        if order == 1 and not problem and (len(table.words) != len(words) or np.isnan(table.log10_probs).any()):
            problem = "a probability for every word"
        if problem:
            raise ValueError(f"the table of order {order} must have {problem}")
        tables.append(table)
    return Model(tuple(tables), words.index(START), words.index(END), words.index(UNKNOWN))


def _typed(name: str, arrays: Sequence[Any]) -> Table:
    if len(arrays) != len(Table._fields):
        raise ValueError(f"{name} must be {len(Table._fields)} arrays, not {len(arrays)}")
    offsets, words, log10_probs, log10_backoffs = (on_host(name, array) for array in arrays)
    if any(array.ndim != 1 for array in (offsets, words, log10_probs, log10_backoffs)):
        raise ValueError(f"the arrays of {name} must be one-dimensional")
    # Only the offsets are copied, since only a later change to them could lead a kernel outside an array.
    return Table(
        _ids(name, offsets).copy(), _ids(name, words), _floats(name, log10_probs), _floats(name, log10_backoffs)
    )


def _ids(name: str, array: Any) -> Ids:
    if array.size and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() > MOST_NGRAMS):
        raise ValueError(f"the offsets and words of {name} must be integers from 0 to {MOST_NGRAMS}")
    return readable(array, np.int32)


def _floats(name: str, array: Any) -> Floats:
    if array.dtype.kind not in "iuf":
        raise TypeError(f"the probabilities and back-offs of {name} must be numbers, not {array.dtype}")
    return readable(array, np.float32)


def _layout_problem(table: Table, contexts: int, vocabulary: int) -> str | None:
    offsets, words = table.offsets, table.words
    if len(offsets) != contexts + 1 or offsets[0] or offsets[-1] != len(words) or (offsets[1:] < offsets[:-1]).any():
        return f"{contexts + 1} offsets that rise from 0 to its number of n-grams"
    if not rising_words(offsets, words).all() or words.max(initial=0) >= vocabulary:
        return f"words below {vocabulary} that rise within each context"
    return None


def _value_problem(table: Table, has_backoffs: bool) -> str | None:
    if len(table.log10_probs) != len(table.words) or np.isinf(table.log10_probs).any():
        return "a log-probability for each n-gram, and none that is infinite"
    if len(table.log10_backoffs) != len(table.words) * has_backoffs or not np.isfinite(table.log10_backoffs).all():
        return "a finite back-off for each n-gram" if has_backoffs else "no back-offs, since it is the last"
    return None
