"""examples/align_words.py."""

import functools
import io
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr

from examples import align_words
from examples.align_words import RATE, read_sound, read_words

SENTENCE = "The quick brown fox doesn't jump over the little yellow dog"
SILENCES = 0.7, 0.3, 0.5, 0.25, 0.9, 0.4
SLACK = 0.15  # in seconds, and well under the shortest silence
load_model = functools.cache(align_words.load_model)


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate // 4) / rate)


@pytest.mark.parametrize(
    ("rate", "channels", "subtype", "container"),
    [
        (16000, 1, "PCM_16", "WAV"),
        (8000, 1, "PCM_U8", "WAV"),
        (8000, 1, "ULAW", "WAV"),
        (22050, 1, "PCM_32", "WAV"),
        (44100, 2, "PCM_24", "WAVEX"),
        (48000, 6, "FLOAT", "WAVEX"),
        (96000, 2, "DOUBLE", "RF64"),
    ],
)
def test_reads_sound_however_it_was_saved(tmp_path, rate, channels, subtype, container):
    samples = np.zeros((rate // 4, channels))
    samples[:, -1] = tone(rate)
    soundfile.write(tmp_path / "a.wav", samples, rate, subtype, format=container)
    found = read_sound(tmp_path / "a.wav") * channels
    assert len(found) == RATE // 4
    np.testing.assert_allclose(found[100:-100], tone(RATE)[100:-100], atol=0.02)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read .*a.wav: No such file"),
        (b"", "as a WAV file"),
        (b"the transcript, given first", "as a WAV file: Format not recognised"),
        (np.zeros(0), "less than 25 ms"),
        (tone(RATE)[:399], "less than 25 ms"),
        (np.zeros(RATE), "is silent"),
        (np.column_stack([tone(RATE), -tone(RATE)]), "channels cancel out"),
        (np.append(tone(RATE), np.nan), "NaN"),
    ],
    ids=range(8),
)
def test_says_what_is_wrong_with_a_recording(tmp_path, content, message):
    if isinstance(content, bytes):
        (tmp_path / "a.wav").write_bytes(content)
    elif content is not None:
        soundfile.write(tmp_path / "a.wav", content, RATE, "FLOAT")
    with pytest.raises(SystemExit, match=message):
        read_sound(tmp_path / "a.wav")


@pytest.mark.parametrize(
    "text",
    [
        "it's a well-known cafe",
        "\ufeffIT'S A\r\n\r\nWELL-KNOWN CAFE\r\n",
        "“It’s\u00a0a—well‑known… café!” ♪ ✅",
        "'It's ...  a -- (well-known)\tcafe\u0301.'",
    ],
)
def test_reads_a_transcript_however_it_was_typed(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert [word.spelled for word in read_words(tmp_path / "a.txt")] == ["IT'S", "A", "WELL|KNOWN", "CAFE"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"It was\r\nin 1984.", 'line 2: write "1984." in English letters'),
        (b"salt & pepper", 'line 1: write "&"'),
        ("a few €".encode(), 'write "€"'),
        ("say привет".encode(), 'write "привет"'),
        ("café".encode("cp1252"), "not UTF-8"),
        ("cafe".encode("utf-16"), "not UTF-8"),
        ("cafe".encode("utf-16-le"), "perhaps UTF-16"),
        (b" ...\n", "holds no words"),
    ],
)
def test_says_what_is_wrong_with_a_transcript(tmp_path, content, message):
    (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(SystemExit, match=message):
        read_words(tmp_path / "a.txt")


@functools.cache
def spoken(word):
    """With no silence at either end."""
    made = subprocess.run(["espeak-ng", "-v", "en-us", "-s", "150", "--stdout", word], capture_output=True, check=True)
    samples, rate = soundfile.read(io.BytesIO(made.stdout))
    loud = np.flatnonzero(np.abs(samples) > 0.01)
    return soxr.resample(samples[loud[0] : loud[-1]], rate, RATE)


def recording(words):
    """The words with known silences between them, and each one's start and end."""
    parts = []
    for number, word in enumerate(words):
        parts += [np.zeros(round(SILENCES[number % len(SILENCES)] * RATE)), spoken(word)]
    times = np.cumsum([len(part) for part in parts]).reshape(-1, 2) / RATE
    return 0.8 * np.concatenate([*parts, np.zeros(RATE // 2)]), times


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    monkeypatch.setattr(align_words, "load_model", load_model)

    def printed(samples, text, rate=RATE, subtype="PCM_16", options=()):
        """The words, and their starts and ends."""
        monkeypatch.setattr(sys, "argv", ["align_words.py", str(tmp_path / "a.wav"), str(tmp_path / "a.txt"), *options])
        soundfile.write(tmp_path / "a.wav", soxr.resample(samples, RATE, rate), rate, subtype)
        (tmp_path / "a.txt").write_text(text, encoding="utf-8")
        align_words.main()
        lines = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
        return [line[3] for line in lines], np.array([line[:2] for line in lines], float)

    return printed


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "channels", "subtype"), [(16000, 1, "PCM_16"), (44100, 2, "PCM_U8")])
def test_finds_when_each_word_is_spoken(run, rate, channels, subtype):
    samples, expected = recording(SENTENCE.split())
    words, times = run(np.column_stack([samples] * channels), SENTENCE, rate, subtype)
    assert words == SENTENCE.split()
    np.testing.assert_allclose(times, expected, rtol=0, atol=SLACK)


@pytest.mark.slow
def test_a_recording_of_several_windows(run):
    words = SENTENCE.split() * 3
    samples, expected = recording(words)
    assert len(samples) > (align_words.WINDOW + 2 * align_words.CONTEXT) * align_words.HOP
    np.testing.assert_allclose(run(samples, " ".join(words))[1], expected, rtol=0, atol=SLACK)


@pytest.mark.slow
def test_another_recordings_transcript(run):
    samples, _ = recording(["little", "yellow", "dog"])
    with pytest.raises(SystemExit, match="is this the recording's transcript"):
        run(samples, "music makes us happy")
    assert len(run(samples, "music makes us happy", options=["--least-confidence", "0"])[0]) == 4
    with pytest.raises(SystemExit, match="55 words do not fit in"):
        run(samples, " ".join([SENTENCE] * 5))
