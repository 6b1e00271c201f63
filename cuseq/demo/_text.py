"""Text in and out: cutting any amount of it into batches of bounded size, and printing it as `word/TAG word/TAG`."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

# A longer line is tagged in pieces, each of which sees some context on both sides.
LONGEST_PIECE = 2048
CONTEXT = 256
_NO_WORD = -1


class Piece(NamedTuple):
    """A line, or part of a long one. Only `text` is printed; it ends with a newline where the line does."""

    before: str
    text: str
    after: str

    def seen(self) -> str:
        """What goes through the model."""
        return "".join(self).removesuffix("\n")


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def pieces(stream: TextIO) -> Iterator[Piece]:
    """The stream's lines as pieces, without leading and trailing whitespace, which would change the tags."""
    before = held = ""
    for part in _parts(stream):
        held += part if held else part.lstrip()
        text = held.rstrip()
        line_ends = part.endswith("\n")
        blanks = held[len(text) :][:LONGEST_PIECE]
        while len(text) > LONGEST_PIECE + (0 if line_ends else CONTEXT):
            piece, text = text[:LONGEST_PIECE], text[LONGEST_PIECE:]
            yield Piece(before, piece, text[:CONTEXT])
            before = piece[-CONTEXT:]
        held = text + blanks
        if line_ends:
            yield Piece(before, text + "\n", "")
            before = held = ""


def _parts(stream: TextIO) -> Iterator[str]:
    """The text in parts of bounded size, with no byte order mark, and a newline after the last line."""
    part = stream.readline(LONGEST_PIECE).removeprefix("\N{BYTE ORDER MARK}")
    while part:
        yield part
        following = stream.readline(LONGEST_PIECE)
        if not following and not part.endswith("\n"):
            yield "\n"
        part = following


def batches(source: Iterable[Piece], characters: int) -> Iterator[list[Piece]]:
    """Group the pieces into batches, each of which ends as soon as it has this many characters."""
    batch, held = [], 0
    for piece in source:
        batch.append(piece)
        held += len(piece.text)
        if held >= characters:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


def printed_tags(batch: list[Piece], tags: NDArray[np.int32]) -> NDArray[np.int32]:
    """Keep the tags of the pieces' `text`, and drop those of their context. A newline gets an arbitrary tag."""
    seen, before, printed = np.array([(len(p.seen()), len(p.before), len(p.text)) for p in batch]).T
    shifts = (seen.cumsum() - seen + before) - (printed.cumsum() - printed)
    return np.append(tags, np.int32(0))[np.arange(printed.sum()) + shifts.repeat(printed)]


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
