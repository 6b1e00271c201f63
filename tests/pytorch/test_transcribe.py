"""examples/transcribe.py."""

import io
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr

from examples import align_words
from tests.conftest import ROOT
from tests.decoding.oracle import TINY
from tests.pytorch.test_align_words import RATE, load_model, tone

SENTENCE = "We met Tamsin at the station"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "align_words", align_words)
    monkeypatch.setattr(align_words, "load_model", load_model)

    def printed(samples, *options):
        soundfile.write("a.wav", samples, RATE)
        monkeypatch.setattr(sys, "argv", ["transcribe.py", "a.wav", *map(str, options)])
        runpy.run_path(str(ROOT / "examples/transcribe.py"), run_name="__main__")
        return [line.split("\t") for line in capsys.readouterr().out.splitlines()]

    return printed


def test_says_what_is_wrong_with_a_model(run, tmp_path):
    with pytest.raises(SystemExit, match=r"cannot read model.arpa: No such file"):
        run(tone(RATE), "--lm", "model.arpa")
    (tmp_path / "model.arpa").write_text(TINY[:60])
    with pytest.raises(SystemExit, match=r"model.arpa, line 7: .* truncated"):
        run(tone(RATE), "--lm", "model.arpa")


@pytest.mark.slow
def test_prints_timed_words_with_a_trigram_and_hotwords(run, shared):
    if not shutil.which("espeak-ng"):
        pytest.skip("espeak-ng is not installed")
    made = subprocess.run(
        ["espeak-ng", "-v", "en-us", "-s", "150", "--stdout", SENTENCE], capture_output=True, check=True
    )
    speech = soxr.resample(*soundfile.read(io.BytesIO(made.stdout)), RATE)
    samples = np.concatenate([np.zeros(RATE // 2), speech])
    plain = run(samples)
    helped = run(samples, "--lm", shared / "data/sphinx_trigram/small.arpa.gz", "--hotwords", "Tamsin", "San Jose")
    words = [line[3] for line in helped]
    assert words[:3] == ["WE", "MET", "TAMSIN"] != [line[3] for line in plain[:3]] and words[-1] == "STATION"

    times = np.array([line[:2] for line in helped], float).ravel()
    assert (np.diff(times) > 0).all()
    np.testing.assert_allclose(times[[0, -1]], np.flatnonzero(np.abs(samples) > 0.01)[[0, -1]] / RATE, atol=0.2)
    with pytest.raises(SystemExit, match="cannot spell the hotword 'R2D2'"):
        run(samples, "--hotwords", "R2D2")
