"""Split Chinese text into words and tag each with its part of speech: one line of word/TAG for each line."""

import argparse
import contextlib
import errno
import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from cuseq import Ragged
from cuseq.demo._model import read_model
from cuseq.demo._summary import Summary
from cuseq.demo._tagger import Tagger
from cuseq.demo._text import Words, batches, pieces, printed_tags

SAMPLE = """\
我爱北京天安门
小王昨天从上海坐高铁去了杭州
明天会下雨吗
清华大学的学生在图书馆里读了一下午的书
李老师每天早上七点到公园跑步，然后骑自行车去学校上课
"""
# The characters in a batch; each takes about 6 KB while it is tagged.
_CPU_BATCH, _GPU_BATCH = 1 << 14, 1 << 16


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m cuseq.demo", description=__doc__)
    parser.add_argument("file", nargs="?", metavar="FILE", help="text to tag, - for standard input (default: a sample)")
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the GPU if there is one)")
    parser.add_argument("--encoding", default="utf-8", help="the encoding of FILE (default: utf-8)")
    parser.add_argument("--model", type=Path, metavar="FOLDER", help="another model (default: jieba's lac_small)")
    parser.add_argument("--quantize", action="store_true", help="multiply 16-bit integers, which is faster on a CPU")
    options = parser.parse_args(argv)
    try:
        if sys.stdout is None:
            raise OSError("cannot write the output: it is closed")
        with _open_text(options.file, options.encoding) as stream:
            _say(str(_tag(stream, options.model, options.device, options.quantize)))
        if options.file is None:
            _say("That was the sample text. For your own, name a FILE, or - for standard input.")
    except BrokenPipeError:  # the reader of the pipe has exited, as `head` does
        return 141
    except KeyboardInterrupt:
        return 130
    except (OSError, ValueError, RuntimeError, ModuleNotFoundError, MemoryError) as error:
        _say(f"cuseq.demo: {_explained(error, options)}")
        return 1
    return 0


def _write(stream: TextIO, text: str) -> None:
    try:
        print(text, end="", file=stream, flush=True)
    except OSError as error:
        # Python flushes once more as it exits, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        is_closed_pipe = sys.platform == "win32" and error.errno == errno.EINVAL  # Windows has no EPIPE
        kind = BrokenPipeError if is_closed_pipe else type(error)
        raise kind(f"cannot write the output: {error.strerror}") from None


def _say(line: str) -> None:
    """Print a line on standard error, unless that is closed or broken."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            _write(sys.stderr, line + "\n")


def _open_text(file: str | None, encoding: str) -> TextIO:
    if file is None:
        return io.TextIOWrapper(io.BytesIO(SAMPLE.encode()), "utf-8")
    if file == "-" and sys.stdin is None:
        raise OSError("cannot read standard input: it is closed")
    try:
        return open(0 if file == "-" else file, encoding=encoding, closefd=file != "-")
    except LookupError:
        raise ValueError(f"there is no text encoding called {encoding!r}; try utf-8, gb18030 or big5") from None


def _tag(stream: TextIO, folder: Path | None, asked: str | None, quantize: bool) -> Summary:
    device, remark = _choose_device(asked)
    model = read_model(folder)
    tagger = Tagger(model, device, quantize)
    words = Words(model.tag_names)
    summary = Summary(device + remark)
    tagger(SAMPLE.split())  # compiles the kernels before the timing starts

    def tagged() -> Iterator[str]:
        size = 1 if stream.isatty() else _CPU_BATCH if device == "cpu" else _GPU_BATCH
        for batch in batches(pieces(stream), size):
            texts = [piece.seen() for piece in batch]
            with summary.counting(texts):
                tags = tagger(texts)
            yield words("".join(piece.text for piece in batch), printed_tags(batch, tags))

    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")
    show_progress = sys.stderr is not None and sys.stderr.isatty() and not stream.isatty()
    for part in _with_progress(tagged(), stream) if show_progress else tagged():
        _write(sys.stdout, part)
    return summary


def _choose_device(asked: str | None) -> tuple[str, str]:
    """The device's full name, and a remark that says why if it fell back to the CPU."""
    try:
        return Ragged(np.zeros(1), [0, 1]).to_device("cuda" if asked is None else asked).device, ""
    except RuntimeError as error:
        if asked:
            raise
        return "cpu", f" ({error})"


def _with_progress(parts: Iterator[str], stream: TextIO) -> Iterator[str]:
    """Yield the parts while showing a progress bar, which is cleared while each part is printed."""
    from tqdm import tqdm

    source = stream.buffer
    size = None
    if source.seekable():
        start = source.tell()
        size = source.seek(0, os.SEEK_END)
        source.seek(start)
    with tqdm(total=size, unit="B" if size else " lines", unit_scale=True, leave=False, dynamic_ncols=True) as bar:
        drawn = True
        for part in parts:
            bar.n = source.tell() if size else bar.n + part.count("\n")
            if drawn:
                bar.clear()
            yield part
            # Drawn over half a line, the bar would erase it.
            if drawn := part.endswith("\n") or not sys.stdout.isatty():
                bar.refresh()


def _explained(error: Exception, options: argparse.Namespace) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"this needs {error.name}: pip install {error.name}"
    if isinstance(error, UnicodeEncodeError):
        text = error.object[error.start]
        return f"this terminal's encoding, {sys.stdout.encoding}, cannot print {text!a}; redirect the output to a file"
    if isinstance(error, UnicodeError):
        name = "standard input" if options.file == "-" else options.file
        return f"{name} is not {options.encoding} text; name its encoding with --encoding (gb18030, big5, utf-16...)"
    if isinstance(error, OSError) and error.filename:
        return f"cannot read {error.filename}: {error.strerror}"
    return str(error)


if __name__ == "__main__":
    sys.exit(main())
