"""CTC beam search and the loading of an ARPA file, beside ctc-beam-decoder and the KenLM that is in it.

A decoder's answer counts as right if it has at most half a point more word errors than ctc-beam-decoder's.
"""

import contextlib
import gzip
import itertools
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import cuseq
from benchmarks import speech
from benchmarks.harness import LONG_TURNS, Bench, Contender, Goal, Turns

CPU_ONLY = True
_TRIGRAM, _PIECES, _HOTWORDS = "Decoding with a trigram", "Decoding word pieces", "Decoding with 1,000 hotwords"
_THREADS, _LOADING, _UNPICKLING = "Decoding on two threads", "Loading an ARPA file", "Loading a pickled model"
_PEER, _NO_HOTWORDS, _ONE_THREAD, _TEXT = "ctc-beam-decoder", "no hotwords", "one thread", "the ARPA file"
GOALS = [
    Goal(_TRIGRAM, _TRIGRAM, (_PEER,), 10, device="cpu", where={"calls": ("one for the batch",)}, worst=10),
    Goal(_PIECES, _PIECES, (_PEER,), 10, device="cpu", worst=10),
    Goal(_HOTWORDS, _HOTWORDS, (_NO_HOTWORDS,), 0.8, device="cpu", worst=0.8),
    Goal(_THREADS, _THREADS, (_ONE_THREAD,), 1.8, device="cpu"),
    Goal(_LOADING, _LOADING, ("KenLM",), 1, device="cpu", worst=1, memory=1.2),
    Goal(_UNPICKLING, _UNPICKLING, (_TEXT,), 5, device="cpu", worst=5),
]
_BEAMS = 10, 100
_HALF_A_POINT = 0.5
_ONLY_KENLM = {"unigrams": [], "alpha": 1, "beta": 0, "unk_score_offset": 0}  # the peer then adds no work or score
_SPHINX_COUNTS = 72_547, 2_051_541, 1_669_625  # of the whole trigram that the pruned one was made from


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.arpa")
        _compare_loading(bench, path)
        if not speech.EMISSIONS.exists():
            bench.missing.append("the data set of LibriSpeech's scores")
            return
        clips = speech.librispeech(4 if bench.quick else None)
        path.write_bytes(gzip.decompress(speech.TRIGRAM.read_bytes()))  # the peer takes words only from a plain file
        lm = cuseq.NgramModel.from_arpa(path)
        for beam in _BEAMS:
            _compare_with_peer(bench, _TRIGRAM, clips, beam, lm, path)
            _compare_with_ourselves(bench, clips, beam, lm, speech.rare_words(clips, path, 1000))
    pieces = speech.in_word_pieces(clips, 1024)
    for beam in _BEAMS:
        _compare_with_peer(bench, _PIECES, pieces, beam)


def _compare_with_peer(
    bench: Bench, job: str, clips: speech.Clips, beam: int, lm: cuseq.NgramModel | None = None, path: Path | None = None
) -> None:
    decoder, theirs = cuseq.CTCDecoder(clips.labels, lm, beam=beam), _peer(clips.labels, path)
    each_clip = list(clips.scores)
    peer = _decoding(clips, lambda: [theirs.decode(rows, beam_width=beam) for rows in each_clip])
    calls = {
        "one for the batch": lambda: decoder.decode(clips.scores.values, lengths=clips.scores.lengths),
        "one for each clip": lambda: [decoder.decode(rows[None])[0] for rows in each_clip],
    }
    peer_errors = peer.answer(peer.call())
    for name, call in itertools.islice(calls.items(), 2 if lm else 1):
        errors = f"{clips.word_errors(call()):.1f}%, and the peer's {peer_errors:.1f}%"
        labels = {"beam": beam, "calls": name, "word errors": errors}
        _compare(bench, job, labels, _decoding(clips, call), {_PEER: peer}, peer_errors)


def _compare_with_ourselves(
    bench: Bench, clips: speech.Clips, beam: int, lm: cuseq.NgramModel, hotwords: list[str]
) -> None:
    decoder = cuseq.CTCDecoder(clips.labels, lm, beam=beam)
    orders = itertools.cycle([hotwords, hotwords[::-1]])  # so that no call finds its hotwords ready

    def decode(**options: Any) -> list[str]:
        return decoder.decode(clips.scores.values, lengths=clips.scores.lengths, **options)

    plain, errors = _decoding(clips, decode), clips.word_errors(decode())
    helped = _decoding(clips, lambda: decode(hotwords=next(orders)))
    labels = {"beam": beam, "word errors": f"{helped.answer(helped.call()):.1f}%, and with none {errors:.1f}%"}
    _compare(bench, _HOTWORDS, labels, helped, {_NO_HOTWORDS: plain}, errors)
    _compare(bench, _THREADS, {"beam": beam}, _decoding(clips, decode, threads=2), {_ONE_THREAD: plain}, errors)


def _decoding(clips: speech.Clips, call: Callable[[], list[str]], threads: int = 1) -> Contender:
    return Contender(call, clips.word_errors, within=lambda: _on_threads(threads))


def _compare(
    bench: Bench, job: str, labels: dict[str, Any], ours: Contender, baselines: dict[str, Contender], errors: float
) -> None:
    bench.compare(
        job,
        labels,
        ours=ours,
        baselines=baselines,
        expected=errors,
        distance=lambda found, expected: max(float(found - expected), 0),
        tolerance=np.inf if bench.quick else _HALF_A_POINT,  # in a few clips, one word is over half a point
        turns=LONG_TURNS,
    )


def _compare_loading(bench: Bench, path: Path) -> None:
    counts = tuple(count // 500 for count in _SPHINX_COUNTS) if bench.quick else _SPHINX_COUNTS
    for sorted_by in ("first word", "last word"):  # as SRILM writes them, and as KenLM does
        sentence = speech.write_trigram(path, counts, sorted_by == "last word")
        labels = {"n-grams": f"{sum(counts):,}", "sorted by": sorted_by}
        text = Contender(lambda: cuseq.NgramModel.from_arpa(path, progress=False), _scoring(sentence))
        kenlm = Contender(lambda: _peer(speech.LETTERS, path, **_ONLY_KENLM), _scoring_in_peer(sentence))
        bench.compare(_LOADING, labels, ours=text, baselines={"KenLM": kenlm}, tolerance=1e-5, turns=Turns(3, 0, True))
    stored = path.with_suffix(".pickle")
    stored.write_bytes(pickle.dumps(text.call()))
    unpickled = Contender(lambda: pickle.loads(stored.read_bytes()), _scoring(sentence))
    bench.compare(_UNPICKLING, labels, ours=unpickled, baselines={_TEXT: text}, turns=Turns(3, 0, True))


def _scoring(sentence: str) -> Callable[[cuseq.NgramModel], float]:
    return lambda lm: lm.score([sentence])[0]


def _scoring_in_peer(sentence: str) -> Callable[[Any], float]:
    """Where one path is certain, what the peer adds to its score is KenLM's."""
    path = [speech.LETTERS.index(label) for letter in sentence for label in (letter, "")]

    def score(decoder: Any) -> float:
        ((*_, acoustic, combined),) = decoder.decode_beams(30 * np.eye(len(speech.LETTERS))[path])
        return combined - acoustic

    return score


def _peer(labels: list[str], path: Path | None, **options: Any) -> Any:
    """KenLM's progress bar is thrown away."""
    from ctc_beam_decoder import build_ctcdecoder

    with open(os.dup(2), "wb") as errors, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            return build_ctcdecoder(labels, path, **options)
        finally:
            os.dup2(errors.fileno(), 2)


@contextlib.contextmanager
def _on_threads(count: int) -> Iterator[None]:
    previous = cuseq.get_num_threads()
    cuseq.set_num_threads(count)
    try:
        yield
    finally:
        cuseq.set_num_threads(previous)
