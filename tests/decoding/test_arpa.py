"""Reading ARPA files as they are really saved, and refusing damaged ones."""

import gzip
import pickle
import re
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cuseq
from cuseq._decoding import arpa
from cuseq._ops.table import cpu_kernels
from tests.decoding import oracle
from tests.decoding.oracle import TINY, TINY_SCORES, load

PREAMBLE = "A 3-gram model.\nBeginning of data mark: \\data\\\nngram 1=nr\n\\1-grams:\nend of data mark: \\end\\\n\n"
SAVED = {
    "plain": TINY,
    "gzipped": gzip.compress(TINY.encode()),
    "gzipped in two members": gzip.compress(TINY[:99].encode()) + gzip.compress(TINY[99:].encode()),
    "spaces": TINY.replace("\t", " "),
    "aligned columns": TINY.replace("\t", "  \t ").replace("\n-", " \n  -"),
    "CRLF": TINY.replace("\n", "\r\n"),
    "CRLF twice over": TINY.replace("\n", "\r\r\n"),
    "byte order mark": "\ufeff" + TINY,
    "byte order mark and a preamble": "\ufeff" + PREAMBLE + TINY,
    "SRILM's first empty line": "\n" + TINY,
    "IRSTLM's header": re.sub(r"ngram (\d)=", r"ngram  \1=     ", TINY),
    "no empty lines": TINY.replace("\n\n", "\n"),
    "many empty lines": TINY.replace("\n", "\n\n \n"),
    "no last newline": TINY.rstrip(),
    "exponents and signs": TINY.replace("-0.375", "-3.75E-01")
    .replace("\t0.125", "\t+.125")
    .replace("-1.25", "-0.125e1"),
    "many digits": TINY.replace("-0.375", "-0.375" + "0" * 400),
    "capital <UNK>": TINY.replace("<unk>", "<UNK>"),
    "both <unk> and <UNK>": TINY.replace("1=6", "1=7").replace("-2.5\t<unk>", "-9\t<unk>\t-9\n-2.5\t<UNK>"),
    "-inf": TINY.replace("-99", "-inf"),
    "back-offs in the last order": TINY.replace("<s> the cat", "<s> the cat\t-3"),
    "an empty last order": TINY.replace("3=2", "3=2\nngram 4=0").replace("\\end", "\\4-grams:\n\\end"),
    "a word twice": TINY.replace("1=6", "1=7").replace("café\n", "café\n0\t</s>\t-1\n", 1),
    "an n-gram twice": TINY.replace("2=4", "2=5").replace("the café\n", "the café\n-7\tthe cat\t-7\n"),
}


def log10_scores(lm, sentences):
    return lm.score(sentences) / np.log(10)


@pytest.mark.parametrize("name", SAVED)
def test_a_file_gives_the_same_model_however_it_was_saved(host, tmp_path, name):
    assert_allclose(log10_scores(load(tmp_path, SAVED[name]), TINY_SCORES), list(TINY_SCORES.values()), rtol=1e-12)


def test_lines_may_straddle_blocks(host, tmp_path, monkeypatch):
    for size in range(28, 60):
        monkeypatch.setattr(arpa, "BLOCK_BYTES", size)
        assert_allclose(log10_scores(load(tmp_path, SAVED["CRLF"]), TINY_SCORES), list(TINY_SCORES.values()))
        with pytest.raises(ValueError, match="line 22: "):
            load(tmp_path, TINY.replace("-0.03125", "x"))


def test_sections_grow_as_they_are_read(host, tmp_path, monkeypatch):
    monkeypatch.setattr(arpa, "_LEAST_ROOM", 1)
    ngrams = oracle.random_ngrams(0, [*map(str, range(150))], 3, count=200)
    lm = load(tmp_path, oracle.arpa_of(ngrams, 3))
    texts = [[word for word in ngram if word.isdigit()] for ngram in ngrams]
    assert_allclose(lm.score(map(" ".join, texts)), [sum(oracle.word_scores(ngrams, 3, words)) for words in texts])


def test_markers_that_a_file_lacks(host, tmp_path):
    lm = load(tmp_path, "\\data\\\nngram 1=1\nngram 2=1\n\\1-grams:\n-1 a -0.5\n\\2-grams:\n-2 a <unk>\n\\end\\")
    assert_allclose(log10_scores(lm, ["", "a", "b", "a b"]), [0, -1.5, -100, -3])


def test_irstlms_slightly_positive_probabilities_are_one(host, tmp_path):
    lm = load(tmp_path, TINY.replace("-0.03125", "4.3e-07"))
    assert_allclose(log10_scores(lm, ["the cat"]), -0.375)


def test_only_spaces_and_tabs_separate_words(host, tmp_path):
    word = "a\u00a0b\u3000\\c\x85"
    assert_allclose(log10_scores(load(tmp_path, TINY.replace("cat", word)), [f"the {word}"]), TINY_SCORES["the cat"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ngram 1=6", "ngram 1=six", 'line 2: expected "ngram 1=COUNT", not "ngram 1=six"'),
        ("ngram 2=4", "ngram 2=-4", 'line 3: expected "ngram 2=COUNT"'),
        ("ngram 2=4\n", "", 'line 3: expected "ngram 2=COUNT", not "ngram 3=2"'),
        ("2=4", "2=3", "line 18: the header counts 3 2-grams, but there are more"),
        ("2=4", "2=5", "line 20: the header counts 5 2-grams, but their section ends here after 4"),
        ("1=6", "1=5", "line 12: the header counts 5 1-grams, but there are more"),
        ("2=4", "2=99999999999999999999", "line 3: an order may have at most 2,147,483,647 n-grams"),
        ("3=2\n", "".join(f"{n}=0\nngram " for n in range(3, 11)) + "11=0\n", "line 12: .* at most 10"),
        ("ngram 3=2\n", "", r'line 19: expected "\\end\\", not "\\3-grams:"'),
        ("\\2-grams:", "\\3-grams:", r'line 14: expected "\\2-grams:"'),
        ("\\2-grams:\n", "", "line 14: expected a log-probability, 1 word"),
        ("-0.375", "-0,375", 'line 16: the log-probability must be a finite number, not "-0,375"'),
        ("-0.375", "nan", "line 16: the log-probability must be a finite"),
        ("-0.375", "-1e39", "line 16: the log-probability must be a finite"),
        ("-0.375", "-0.375e", "line 16: the log-probability must be a finite"),
        ("-0.375", "0.375", "line 16: a log-probability cannot be positive"),
        ("cat\t-0.75", "cat\tinf", 'line 16: the back-off must be a finite number, not "inf"'),
        ("\tcat </s>", "\tcat", "line 17: expected a log-probability, 2 word"),
        ("\tcat </s>", "\tcat </s> 0 0", "line 17: expected a log-probability, 2 word"),
        ("\tcat </s>", "\tcat the cat", 'line 17: the back-off must be a finite number, not "cat"'),
        ("the café", "the dog", 'line 18: the word "dog" is not among the 1-grams'),
        ("the café", "the \0\0\0", "line 18: the word .* is not among"),
        ("\\end\\\n", "", "line 23: the file ends before .* truncated"),
        ("\\end\\\n", "\\end\\\n" + TINY, "line 25: there is more text after"),
        ("the café", "the " + "a" * 3_000_000, "line 18: a line must have fewer than"),
    ],
    ids=lambda value: value[:12],
)
def test_damage_is_named_with_its_line(host, tmp_path, old, new, message):
    with pytest.raises(ValueError, match=f"model.arpa, {message}"):
        load(tmp_path, TINY.replace(old, new, 1))


def test_a_file_cut_anywhere_is_refused(host, tmp_path):
    whole = TINY.encode()
    for size in range(len("\\data\\"), len(whole) - 1):
        with pytest.raises(ValueError, match=r"line \d+: .*truncated"):
            load(tmp_path, whole[:size])
    packed = gzip.compress(whole)
    for damaged in (packed[:2], packed[:40], packed[:-1], packed[:-8] + bytes(8), packed[:30] + bytes(9) + packed[39:]):
        with pytest.raises(ValueError, match=r"line \d+: the gzip data .* damaged or truncated"):
            load(tmp_path, damaged)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"mmap lm http://kheafield.com/code format version 5\n\0\0\0\x80?", "a KenLM binary"),
        (gzip.compress(b"mmap lm http://kheafield.com/code format version 5\n\0"), "a KenLM binary"),
        (b"Trie Language Model\x03", "a Sphinx binary"),
        ("iARPA\n" + TINY, "IRSTLM's intermediate format"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (TINY.encode("utf-16"), "not an ARPA file in UTF-8"),
        (TINY.replace("\n", "\r"), "lines end in LF or CRLF"),
        (b"", "is empty"),
        (TINY.encode("latin-1"), "line 12: the word .* is not UTF-8"),
    ],
    ids=range(9),
)
def test_other_formats_are_named(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        load(tmp_path, content)


def test_the_path_must_be_one(tmp_path):
    with pytest.raises(FileNotFoundError):
        cuseq.NgramModel.from_arpa(tmp_path / "absent.arpa")
    with pytest.raises(TypeError, match="path must be the path of a file, not int"):
        cuseq.NgramModel.from_arpa(0)


def test_the_headers_counts_allocate_nothing(host, tmp_path):
    tracemalloc.start()
    try:
        for count in ("1=6", "2=4", "3=2"):
            with pytest.raises(ValueError, match="the header counts 2,000,000,000"):
                load(tmp_path, TINY.replace(count, f"{count[0]}=2000000000"))
        assert tracemalloc.get_traced_memory()[1] < 4e6
    finally:
        tracemalloc.stop()


def test_only_a_long_load_shows_progress(host, tmp_path, monkeypatch, capsys):
    load(tmp_path, TINY)
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(arpa, "QUIET_SECONDS", 0)
    cuseq.NgramModel.from_arpa(tmp_path / "model.arpa", progress=False)
    assert capsys.readouterr() == ("", "")
    load(tmp_path, TINY)
    out, err = capsys.readouterr()
    assert not out and err.startswith("\r[#-------------------] 1 of 12 n-grams read\r")
    assert err.endswith("\r[####################] 12 of 12 n-grams read\n")


def mutated(rng, content):
    pieces = [
        b"",
        b"\n",
        b" ",
        b"\t",
        b"\r",
        b"\0",
        b"\\",
        b"-",
        b"+",
        b".",
        b"e",
        b"e-7",
        b"0",
        b"9" * 40,
        b"\xff",
        b"a",
    ]
    for _ in range(rng.integers(1, 3)):
        at, other = rng.integers(len(content), size=2)
        new = content[other : other + rng.integers(30)] if rng.random() < 0.2 else pieces[rng.integers(len(pieces))]
        content = content[:at] + new + content[at + rng.integers(2) :]
    return content


def outcome(folder, content):
    try:
        return pickle.dumps(load(folder, content))
    except ValueError as error:
        assert re.search(r"line \d+: |not an ARPA file", str(error))
        return str(error)


@pytest.mark.parametrize("seed", range(3))
def test_fuzzed_files_read_alike_in_the_kernel_and_in_python(cpu, tmp_path, seed):
    """`make test-widths` runs this under AddressSanitizer."""
    rng = np.random.default_rng(seed)
    whole = oracle.arpa_of(oracle.random_ngrams(seed, ["a", "b", "aa"], 4, count=6), 4).encode()
    files = [mutated(rng, whole) for _ in range(150)]
    compiled = [outcome(tmp_path, content) for content in files]
    with cpu_kernels(None):
        assert [outcome(tmp_path, content) for content in files] == compiled
    assert {type(each) for each in compiled} == {bytes, str}


def test_the_kernel_reads_nothing_past_a_block(build):
    """An array's own allocation ends with its last byte, so that AddressSanitizer sees any read beyond it."""
    vocabulary = build.make_vocabulary([b"a"], np.zeros(1, np.int32))
    text = b"-1.5e-1 a a -0.25\r\n" * 60
    for size in range(len(text) - 40, len(text) + 1):
        block = np.frombuffer(text[:size], np.uint8).copy()
        columns = list(np.empty((2, 99), np.int32)), np.empty(99, np.float32), None
        assert build.parse_ngrams(block, 0, size, vocabulary, columns, 0, 99) == (size // 19, size // 19 * 19)
