"""The lines of an ARPA file, and the fields of one n-gram. Every error names its line."""

import gzip
import io
import math
import re
import zlib
from typing import NoReturn

import numpy as np

BLOCK_BYTES = 1 << 20  # also the most that a line, or the text before the header, may have
END_MARK = b"\\end\\"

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


class Lines:
    """Holds a block of whole lines, `text`, of which those from `at` on are unread. It starts after `\\data\\`."""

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
            if fields and not self.text.endswith(b"\n", first, self.at) and fields != [END_MARK]:
                self.refuse("the file ends in the middle of this line, so it is truncated")
            if fields:
                return fields
        return []

    def ngram(self, fields: list[bytes], order: int) -> tuple[float, list[bytes], float]:
        """The log-probability, the words and the back-off in the fields of the last line."""
        if len(fields) - order not in (1, 2):
            self.refuse(f"expected a log-probability, {order} word(s) and perhaps a back-off, not {shown(*fields)}")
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
            self.refuse(f"the {what} must be a finite number, not {shown(field)}")
        return number


def shown(*fields: bytes) -> str:
    """Part of a line, for a message."""
    text = b" ".join(fields).decode(errors="replace")
    return f'"{text[:60]}{"..." * (len(text) > 60)}"'
