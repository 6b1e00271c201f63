import io
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from cuseq.demo import _text
from cuseq.demo._text import Words

NAMES = ["n-B", "n-I", "TIME-B", "TIME-I", "O"]


def plain_words(line, tags):
    words, in_word = [], False
    for character, tag in zip(line, tags, strict=True):
        if in_word and NAMES[tag].endswith("-I") and not character.isspace():
            words[-1][0] += character
        elif not character.isspace():
            words.append([character, NAMES[tag].split("-")[0]])
        in_word = not character.isspace()
    return " ".join(map("/".join, words))


def tags_of(text):
    return np.array([ord(character) % len(NAMES) for character in text], np.int32)


@settings(max_examples=300)
@given(st.text("abcde我𠀀/\0 \t\r\u3000\u2028\n", max_size=40), st.integers(1, 12))
def test_every_cut_into_pieces_and_batches_prints_the_same(text, batch_size):
    words, printed = Words(NAMES), ""
    with mock.patch.multiple(_text, LONGEST_PIECE=5, CONTEXT=2):
        for batch in _text.batches(_text.pieces(io.StringIO(text)), batch_size):
            tags = _text.printed_tags(batch, tags_of("".join(piece.seen() for piece in batch)))
            printed += words("".join(piece.text for piece in batch), tags)
    assert printed == "".join(plain_words(line, tags_of(line)) + "\n" for line in io.StringIO(text))


def test_one_enormous_line_is_read_a_batch_at_a_time():
    stream = io.StringIO("我" * 1_000_000)
    batch = next(_text.batches(_text.pieces(stream), 10_000))
    assert max(len(piece.seen()) for piece in batch) == _text.LONGEST_PIECE + 2 * _text.CONTEXT
    assert stream.tell() <= 10_000 + 2 * _text.LONGEST_PIECE


@settings(max_examples=300)
@given(st.text("ab ", max_size=20), st.text(" \t\r\u3000", max_size=12), st.text(" \t\r\u3000", max_size=12))
def test_blanks_at_the_ends_of_a_line_change_no_piece(line, leading, trailing):
    line = " ".join(line.split())
    with mock.patch.multiple(_text, LONGEST_PIECE=5, CONTEXT=2):
        bare, padded = (list(_text.pieces(io.StringIO(f"{text}\n"))) for text in (line, leading + line + trailing))
    assert padded == bare
    assert "".join(piece.text for piece in bare) == f"{line}\n"
