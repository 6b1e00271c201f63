"""Formatting tagged characters as `word/TAG word/TAG`."""

import numpy as np
from numpy.typing import NDArray

from cuseq.demo._text import code_points

_NO_WORD = -1


class Words:
    """Formats a stream of text part by part: a word or a line may run on from one call into the next.

    A tag that ends in `-I` continues a word, which takes its first character's tag. Whitespace ends a word.
    """

    def __init__(self, tag_names: list[str]) -> None:
        self._continues = np.array([name.endswith("-I") for name in tag_names])
        labels = np.array(["/" + (name.rpartition("-")[0] or name) for name in tag_names])
        self._labels = labels.view(np.uint32).reshape(len(labels), -1)  # padded with zeros
        self._open_tag, self._line_has_word = _NO_WORD, False

    def __call__(self, text: str, tags: NDArray[np.int32]) -> str:
        codes = code_points(text)
        newline = codes == ord("\n")
        visible = ~np.strings.isspace(codes.view("<U1"))
        follows_word = np.append(self._open_tag != _NO_WORD, visible[:-1])
        starts = visible & ~(follows_word & self._continues[tags])
        word_tags = np.append(np.int64(self._open_tag), tags[starts])[np.append(0, starts.cumsum())]
        events = starts | newline
        is_word = np.append(self._line_has_word, starts[events])
        self._open_tag, self._line_has_word = word_tags[-1] if visible[-1] else _NO_WORD, is_word[-1]

        # Each character has three things that it may print: the label of the word before it, a space, and itself.
        cells = np.column_stack([self._labels[word_tags[:-1]], np.full_like(codes, ord(" ")), codes])
        shown = np.zeros(cells.shape, bool)
        shown[:, :-2] = (follows_word & (starts | ~visible))[:, None] & (cells[:, :-2] != 0)
        shown[events, -2] = is_word[:-1] & is_word[1:]
        shown[:, -1] = visible | newline
        return cells[shown].astype("<u4", copy=False).tobytes().decode("utf-32-le")
