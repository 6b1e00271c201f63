"""Reading an ARPA file. Its header's counts may be wrong, so arrays grow towards them only as lines are read."""

import contextlib
import gzip
import io
import math
import os
import re
import zlib
from typing import Any, NoReturn

import numpy as np

from cuseq._decoding.ngrams import END, MOST_NGRAMS, MOST_ORDER, START, UNKNOWN, Floats, Ids, Table, add_table
from cuseq._device import CPU
from cuseq._progress import Progress

QUIET_SECONDS = 2.0
BLOCK_BYTES = 1 << 20  # also the most that a line, or the text before the header, may have

_GZIP_MAGIC = b"\x1f\x8b"
_COUNT = re.compile(rb"ngram ?(\d{1,9}) ?= ?(\d{1,30})")
# The log10-probability of a marker that the file lacks. That of <unk> is KenLM's.
_MARKERS = {START: -99.0, END: 0.0, UNKNOWN: -100.0}
_UNKNOWN_SPELLINGS = [b"<unk>", b"<UNK>"]
_LEAST_ROOM, _GROWTH = 1 << 12, 8

_END_MARK = b"\\end\\"
_FIELD = re.compile(rb"[^ \t\r\n]+")
_DATA_MARK = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?[ \t]*\\data\\[ \t\r]*$")
_LOG10_ZERO = -99.0  # as the format writes it
_LARGEST = float(np.finfo(np.float32).max)
_ROUNDING = 0.01  # IRSTLM writes some probabilities of 1 with a logarithm just above 0
_OTHER_FORMATS = {
    b"mmap lm ": "a KenLM binary, which cannot be read; use the ARPA file that build_binary made it from",
    b"Trie Language Model": "a Sphinx binary; convert it with sphinx_lm_convert -ofmt arpa",
    b"iARPA": "in IRSTLM's intermediate format; convert it with compile-lm --text=yes",
    b"qARPA": "in IRSTLM's quantised format; use the ARPA file that quantize-lm made it from",
    b"version https://git-lfs": "only a Git LFS pointer; fetch the file itself with git lfs pull",
}


def read_arpa(path: str | os.PathLike[str], shows_progress: bool) -> tuple[list[str], list[Table]]:
    """The words, and the table of each order."""
    name = os.fsdecode(path)
    progress = Progress(QUIET_SECONDS if shows_progress else math.inf)
    with open(path, "rb") as stored, contextlib.closing(progress):
        file = gzip.GzipFile(fileobj=stored) if stored.peek().startswith(_GZIP_MAGIC) else stored
        return _Reader(_Lines(file, name), progress).words_and_tables()


class _Lines:
    """The lines after `\\data\\`. It holds a block of whole ones, `text`, of which those from `at` on are unread."""

    def __init__(self, file: io.BufferedIOBase, name: str) -> None:
        self._file, self._name = file, name
        self.text, self.at = b"", 0
        self.number = 0  # of the last line that was read
        self.refill()
        for magic, what in _OTHER_FORMATS.items():
            if self.text.lstrip().startswith(magic):
                raise ValueError(f"{name} is {what}")
        if not (mark := _DATA_MARK.search(self.text)):
            form = "UTF-8, plain or gzipped, whose lines end in LF or CRLF"
            found = "has no line \\data\\" if self.text else "is empty"
            raise ValueError(f"{name} is not an ARPA file in {form}: it {found}")
        self.at = mark.end()
        self.number = self.text.count(b"\n", 0, self.at)

    def refuse(self, problem: str) -> NoReturn:
        raise ValueError(f"{self._name}, line {self.number}: {problem}")

    def refill(self) -> bool:
        """Read the next block, if this one is used up. Returns whether anything is left."""
        if self.at == len(self.text):
            try:
                self.text = self._file.read(BLOCK_BYTES) + self._file.readline(BLOCK_BYTES)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                self.refuse(f"the gzip data after this line is damaged or truncated ({error})")
            self.at = 0
        return bool(self.text)

    def next_fields(self) -> list[bytes]:
        """The fields of the next line that has any. There are none at the end of the file."""
        while self.refill():
            first = self.at
            self.at = self.text.find(b"\n", first) + 1 or len(self.text)
            self.number += 1
            fields = _FIELD.findall(self.text, first, self.at)
            if self.at - first >= BLOCK_BYTES:
                self.refuse(f"a line must have fewer than {BLOCK_BYTES:,} bytes")
            if fields and not self.text.endswith(b"\n", first, self.at) and fields != [_END_MARK]:
                self.refuse("the file ends in the middle of this line, so it is truncated")
            if fields:
                return fields
        return []

    def ngram(self, fields: list[bytes], order: int) -> tuple[float, list[bytes], float]:
        """The log-probability, the words and the back-off in the fields of the last line."""
        if len(fields) - order not in (1, 2):
            self.refuse(f"expected a log-probability, {order} word(s) and perhaps a back-off, not {_shown(*fields)}")
        log10_prob = self._number("log-probability", fields[0])
        if log10_prob > _ROUNDING:
            self.refuse(f"a log-probability cannot be positive, but this one is {log10_prob:g}")
        log10_backoff = self._number("back-off", fields[-1]) if len(fields) == order + 2 else 0.0
        return min(log10_prob, 0.0), fields[1 : order + 1], log10_backoff

    def _number(self, what: str, field: bytes) -> float:
        try:
            number = float(field)
        except ValueError:
            number = math.nan
        if number == -math.inf:
            return _LOG10_ZERO
        if not abs(number) <= _LARGEST:
            self.refuse(f"the {what} must be a finite number, not {_shown(field)}")
        return number


class _Section:
    """The n-grams of one order, as the file lists them."""

    def __init__(self, order: int, count: int, has_backoffs: bool) -> None:
        self.order, self.count, self.has_backoffs = order, count, has_backoffs
        self.listed = 0  # lines
        self.size = 0  # rows that are filled. The unigrams lose their duplicates, and gain the markers
        self.columns: list[Ids] = [np.empty(0, np.int32) for _ in range(order)]
        self.values: list[Floats] = [np.empty(0, np.float32) for _ in range(1 + has_backoffs)]

    def room(self) -> int:
        """Make sure of one free row, and return the number of all rows."""
        if self.size == len(self.values[0]):
            room = self.count + len(_MARKERS)
            while room // _GROWTH > max(self.size, _LEAST_ROOM):
                room //= _GROWTH
            _grow(self.columns, room)
            _grow(self.values, room)
        return len(self.values[0])

    def add(self, words: list[int], *values: float) -> None:
        self.room()
        for column, word in zip(self.columns, words, strict=True):
            column[self.size] = word
        self.set_values(self.size, *values)
        self.size += 1

    def set_values(self, row: int, *values: float) -> None:
        for column, value in zip(self.values, values, strict=False):  # the last order drops the back-off
            column[row] = value

    def release(self) -> tuple[list[Ids], list[Floats]]:
        """The columns of words, and the probabilities and back-offs, which nothing else then holds."""
        columns = [column[: self.size] for column in self.columns]
        values = [column[: self.size] for column in self.values]
        del self.columns, self.values
        return columns, values if self.has_backoffs else [*values, np.empty(0, np.float32)]


def _grow(arrays: list[Any], size: int) -> None:
    for at, array in enumerate(arrays):
        arrays[at] = np.empty(size, array.dtype)
        arrays[at][: len(array)] = array


class _Reader:
    """The compiled kernel parses the plain lines, if it was built. All others, and so all errors, are handled here."""

    def __init__(self, lines: _Lines, progress: Progress) -> None:
        self._lines, self._progress = lines, progress
        self._fields = lines.next_fields()  # of the last line that was read
        self._done = self._total = 0  # n-grams
        self._words: list[str] = []
        self._ids: dict[bytes, int] = {}
        self._vocabulary: Any = None  # `_ids` for the kernel, once it is complete

    def words_and_tables(self) -> tuple[list[str], list[Table]]:
        counts = self._read_counts()
        self._total = sum(counts)
        first, *others = (_Section(order, count, order < len(counts)) for order, count in enumerate(counts, 1))
        tables = [self._read_unigrams(first)]
        if CPU.kernels:
            self._vocabulary = CPU.kernels.make_vocabulary(list(self._ids), np.fromiter(self._ids.values(), np.int32))
        for section in others:
            self._read_section(section)
            add_table(tables, *section.release())
        self._expect(_END_MARK)
        if self._lines.next_fields():
            self._lines.refuse("there is more text after \\end\\")
        return self._words, tables

    def _read_counts(self) -> list[int]:
        counts: list[int] = []
        while not counts or self._fields[:1] == [b"ngram"]:
            match = _COUNT.fullmatch(b" ".join(self._fields))
            if not match or int(match[1]) != len(counts) + 1:
                self._lines.refuse(f'expected "ngram {len(counts) + 1}=COUNT", {self._found()}')
            counts.append(int(match[2]))
            if len(counts) > MOST_ORDER:
                self._lines.refuse(f"a model's order must be at most {MOST_ORDER}")
            if counts[-1] > MOST_NGRAMS:
                self._lines.refuse(f"an order may have at most {MOST_NGRAMS:,} n-grams, not {counts[-1]:,}")
            self._fields = self._lines.next_fields()
        return counts

    def _read_unigrams(self, section: _Section) -> Table:
        self._read_section(section)
        for marker, log10_prob in _MARKERS.items():
            if marker.encode() not in self._ids:
                self._add_unigram(section, log10_prob, [marker.encode()], 0.0)
        (words,), values = section.release()
        return Table(np.array([0, len(words)], np.int32), words, *values)

    def _read_section(self, section: _Section) -> None:
        self._expect(b"\\%d-grams:" % section.order)
        add = self._add_unigram if section.order == 1 else self._add_ngram
        promised = f"the header counts {section.count:,} {section.order}-grams"
        while True:
            if self._vocabulary:
                self._read_plain_lines(section)
            self._fields = self._lines.next_fields()
            if not self._fields:
                self._lines.refuse("the file ends before \\end\\, so it is truncated")
            if self._fields[0].startswith(b"\\"):
                break
            ngram = self._lines.ngram(self._fields, section.order)
            if section.listed == section.count:
                self._lines.refuse(f"{promised}, but there are more")
            add(section, *ngram)
            self._count(section, 1)
        if section.listed < section.count:
            self._lines.refuse(f"{promised}, but their section ends here after {section.listed:,}")

    def _read_plain_lines(self, section: _Section) -> None:
        lines = self._lines
        while lines.refill():
            rows = section.size, min(section.room(), section.count)
            columns = section.columns, section.values[0], section.values[1] if section.has_backoffs else None
            text = lines.text, lines.at, len(lines.text)
            count, lines.at = CPU.kernels.parse_ngrams(*text, self._vocabulary, columns, *rows)
            if not count:
                return
            section.size += count
            lines.number += count
            self._count(section, count)

    def _add_unigram(self, section: _Section, log10_prob: float, words: list[bytes], log10_backoff: float) -> None:
        (word,) = words
        if word in self._ids:  # as in KenLM, the first counts, but for the unknown word the last
            if word in _UNKNOWN_SPELLINGS:
                section.set_values(self._ids[word], log10_prob, log10_backoff)
            return
        spellings = _UNKNOWN_SPELLINGS if word in _UNKNOWN_SPELLINGS else words
        for spelling in spellings:
            self._ids[spelling] = len(self._words)
        section.add([len(self._words)], log10_prob, log10_backoff)
        try:
            self._words.append(spellings[0].decode())
        except UnicodeDecodeError:
            self._lines.refuse(f"the word {_shown(word)} is not UTF-8; save the file as that")

    def _add_ngram(self, section: _Section, log10_prob: float, words: list[bytes], log10_backoff: float) -> None:
        for word in words:
            if word not in self._ids:
                self._lines.refuse(f"the word {_shown(word)} is not among the 1-grams")
        section.add([self._ids[word] for word in words], log10_prob, log10_backoff)

    def _count(self, section: _Section, count: int) -> None:
        section.listed += count
        self._done += count
        self._progress.update(self._done, self._total, "n-grams read")

    def _expect(self, mark: bytes) -> None:
        if self._fields != [mark]:
            self._lines.refuse(f"expected {_shown(mark)}, {self._found()}")

    def _found(self) -> str:
        return f"not {_shown(*self._fields)}" if self._fields else "but the file ends, so it is truncated"


def _shown(*fields: bytes) -> str:
    """Part of a line, for a message."""
    text = b" ".join(fields).decode(errors="replace")
    return f'"{text[:60]}{"..." * (len(text) > 60)}"'
