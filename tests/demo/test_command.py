import io
import os
import re
import subprocess
import sys
import tracemalloc
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from cuseq.demo import __main__ as demo
from tests.paddle_rnn.files import parameter_bytes

LINE, TAGGED = "我爱北京天安门", "我/r 爱/v 北京/LOC 天安门/LOC"
COMMAND = [sys.executable, "-m", "cuseq.demo", "--device", "cpu"]
ROOT = Path(__file__).parents[2]


class Terminal(io.TextIOWrapper):
    def __init__(self, encoding="utf-8"):
        super().__init__(io.BytesIO(), encoding, write_through=True)

    def isatty(self):
        return True


@pytest.fixture
def run(tmp_path, capsys):
    def run(data, *options):
        (tmp_path / "text.txt").write_bytes(data if isinstance(data, bytes) else data.encode())
        return demo.main([str(tmp_path / "text.txt"), "--device", "cpu", *map(str, options)]), *capsys.readouterr()

    return run


@pytest.fixture
def tiny_model(tmp_path):
    """Every character is the one tag, x-B."""
    folder = tmp_path / "model"
    (folder / "model_baseline").mkdir(parents=True)
    (folder / "word.dic").write_text("0\ta\r\n1\tOOV\r\n")
    (folder / "tag.dic").write_text("0\tx-B\n")
    shapes = {"word_emb": (2, 3), "fc_4.w_0": (4, 1), "fc_4.b_0": (1,), "crfw": (3, 1)}
    for k in range(4):
        shapes |= {f"fc_{k}.w_0": (3 + k // 2, 6), f"fc_{k}.b_0": (6,), f"gru_{k}.w_0": (2, 6), f"gru_{k}.b_0": (1, 6)}
    for name, shape in shapes.items():
        (folder / "model_baseline" / name).write_bytes(parameter_bytes(np.ones(shape, np.float32)))
    return folder


def assert_refused(outcome, message):
    status, out, err = outcome
    assert (status, out) == (1, "")
    assert re.fullmatch(f"cuseq.demo: .*{message}.*\n", err)


def test_sample_text(capsys):
    assert demo.main([]) == 0
    out, err = capsys.readouterr()
    assert out.splitlines()[0] == TAGGED
    assert re.sub(r"/\w+ ?", "", out, flags=re.ASCII) == demo.SAMPLE
    assert re.match(r"device: .+\nkernels: .+\nspeed: [\d,]+ rows a second.*\npadding avoided: \d+ rows", err)


def test_on_a_gpu_it_names_the_one_launch_kernels(gpu, run, monkeypatch):
    monkeypatch.setattr(demo, "SAMPLE", "我")
    status, out, err = run(f"{LINE}\n\n北京\n", "--device", gpu.name)
    assert (status, out) == (0, f"{TAGGED}\n\n北京/LOC\n")
    assert f"device: {gpu.name}\n" in err
    assert "kernels: rnn_solo, crf_resident (" in err
    assert "padding avoided: 12 rows, 57%" in err


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ""),
        ("\ufeff", ""),
        ("\n", "\n"),
        (LINE, f"{TAGGED}\n"),
        (f"\ufeff{LINE}\r\n\r\n \t\r\n{LINE}", f"{TAGGED}\n\n\n{TAGGED}\n"),
        ("北京\r上海\n\r北京\r", "北京/LOC\n上海/LOC\n\n北京/LOC\n"),
        (" " * 2047 + "\r\n北京", "\n北京/LOC\n"),
    ],
    ids=["empty", "BOM alone", "blank", "no final newline", "Windows", "a lone CR", "CRLF at a cut"],
)
def test_one_line_out_for_each_line_in(run, text, expected):
    assert run(text)[:2] == (0, expected)


def test_punctuation_is_tagged_as_such_and_printed_as_typed(run):
    assert run("我爱北京。")[1] == "我/r 爱/v 北京/LOC 。/w\n"
    line = "他说：“我读了《论语》、「孟子」和【大学】，你呢？”"
    words = [word.rpartition("/") for word in run(line)[1].split()]
    assert "".join(word for word, _, _ in words) == line
    assert "".join(word for word, _, tag in words if tag == "w") == "：“《》、「」【】，？”"


def test_full_width_letters_and_digits_are_tagged_as_plain_ones(run):
    plain, wide = run("他在2008年加入IBM\n他在２００８年加入ＩＢＭ\n")[1].splitlines()
    assert wide != plain == unicodedata.normalize("NFKC", wide)


def test_blanks_at_the_ends_of_a_line_change_nothing(run):
    ends = [("", ""), ("", "   "), ("\u3000\u3000", "\t"), (" " * 5000, " " * 5000)]
    lines = run("".join(f"{before}花了 73.5 元。{after}\n" for before, after in ends))[1].splitlines()
    assert lines == lines[:1] * len(ends)


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "utf-8-sig"])
def test_encodings(run, encoding):
    assert run(LINE.encode(encoding), "--encoding", encoding)[:2] == (0, f"{TAGGED}\n")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (LINE.encode("gb18030"), [], "text.txt is not utf-8 text.*--encoding"),
        (LINE.encode("utf-16"), [], "text.txt is not utf-8 text.*--encoding"),
        (b"ab", ["--encoding", "utf-16"], "text.txt is not utf-16 text"),
        (b"a", ["--encoding", "klingon"], "no text encoding called 'klingon'"),
        (b"a", ["--device", "tpu"], "device must be"),
        (b"a", ["--device", "cuda:99"], "GPU"),
        (b"a", ["--model", "nowhere"], "cannot read nowhere.word.dic"),
    ],
)
def test_bad_input_gets_one_line(run, data, options, message):
    assert_refused(run(data, *options), message)


@pytest.mark.parametrize("name", ["missing.txt", "."])
def test_unreadable_file(capsys, name):
    assert_refused((demo.main([name]), *capsys.readouterr()), f"cannot read {name}")


def test_another_model(run, tiny_model):
    assert run("a 我b\n", "--model", tiny_model)[:2] == (0, "a/x 我/x b/x\n")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("word.dic", b"0\ta\n", "word.dic lacks OOV"),
        ("word.dic", b"0\ta\nOOV 1\n", "line 2 of .*word.dic"),
        ("word.dic", b"\xff", "word.dic is not UTF-8"),
        ("word.dic", b"7\tOOV\n", "word_emb has 2 rows, but word.dic numbers 8"),
        ("tag.dic", b"1\tx-B\n", "tag.dic must number"),
        ("model_baseline/crfw", b"", "crfw is not a Paddle parameter file"),
        ("model_baseline/crfw", parameter_bytes(np.ones((4, 2))), r"crfw has shape \(4, 2\).*needs \(3, 1\)"),
        ("model_baseline/crfw", parameter_bytes(np.full((3, 1), np.nan)), "crfw holds numbers that are not finite"),
    ],
    ids=range(8),
)
def test_broken_model(run, tiny_model, name, data, message):
    (tiny_model / name).write_bytes(data)
    assert_refused(run("a", "--model", tiny_model), message)


def test_without_jieba(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "jieba", None)
    assert_refused(run(LINE), r"needs jieba: pip install jieba")


def test_terminal_that_cannot_print_chinese(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", Terminal("ascii"))
        assert_refused(run(LINE), "ascii, cannot print")


def test_progress_bar_only_on_a_terminal(run, monkeypatch):
    assert "%|" not in run(LINE)[2]
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal := Terminal())
        assert run(LINE)[:2] == (0, f"{TAGGED}\n")
    assert b"100%|" in terminal.buffer.getvalue()


def test_pipes_carry_utf8_whatever_the_locale():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*COMMAND, "-"], input=LINE.encode(), capture_output=True, env=environment, cwd=ROOT)
    assert (done.returncode, done.stdout.decode()) == (0, TAGGED + os.linesep)


def test_closed_output_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(COMMAND, stdout=writer, stderr=subprocess.PIPE, cwd=ROOT)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def redirected(redirection, *arguments):
    if "/dev/full" in redirection and not os.path.exists("/dev/full"):
        pytest.skip("there is no /dev/full")
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, *arguments]
    done = subprocess.run(command, input=LINE, capture_output=True, encoding="utf-8", cwd=ROOT)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("redirection", "message"),
    [
        (">/dev/full", "cannot write the output: No space left"),
        (">&-", "cannot write the output: it is closed"),
        ("1</dev/null", "cannot write the output"),
        ("<&-", "cannot read standard input: it is closed"),
    ],
)
def test_a_stream_that_does_not_work_gets_one_line(redirection, message):
    assert_refused(redirected(redirection, "-"), message)


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_the_output_does_not_depend_on_standard_error(redirection):
    assert redirected(redirection, "-") == (0, f"{TAGGED}\n", "")


def test_memory_does_not_follow_the_file(tmp_path, tiny_model, monkeypatch):
    def peak(lines):
        (tmp_path / "text.txt").write_text("abcde\n" * lines)
        tracemalloc.start()
        try:
            assert demo.main([str(tmp_path / "text.txt"), "--device", "cpu", "--model", str(tiny_model)]) == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    with open(os.devnull, "w") as nowhere, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", nowhere)
        assert peak(60_000) < peak(6_000) + 300_000
