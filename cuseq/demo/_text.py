"""Text of any size as batches of bounded size."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

# A longer line is tagged in pieces, each of which sees some context on both sides.
LONGEST_PIECE = 2048
CONTEXT = 128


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
    before, text = "", stream.readline(LONGEST_PIECE)
    text = text.removeprefix("\N{BYTE ORDER MARK}")
    while text:
        if text.endswith("\n"):
            yield Piece(before, text, "")
            before, text = "", stream.readline(LONGEST_PIECE)
        elif following := stream.readline(LONGEST_PIECE):
            yield Piece(before, text, following[:CONTEXT])
            before, text = text[-CONTEXT:], following
        else:
            yield Piece(before, text + "\n", "")
            return


def batches(source: Iterable[Piece], characters: int) -> Iterator[list[Piece]]:
    """Runs of pieces, each ending as soon as it has this many characters."""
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
    """From a tag for each character seen, one for each character of the pieces' `text`. A newline's means nothing."""
    seen, before, printed = np.array([(len(p.seen()), len(p.before), len(p.text)) for p in batch]).T
    shifts = (seen.cumsum() - seen + before) - (printed.cumsum() - printed)
    return np.append(tags, np.int32(0))[np.arange(printed.sum()) + shifts.repeat(printed)]
