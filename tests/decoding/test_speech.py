"""The scores of a real acoustic model, on noisy clips of LibriSpeech, with a real trigram."""

import functools
import gzip

import numpy as np
import pytest

import cuseq
from benchmarks.speech import word_errors
from cuseq import CTCDecoder, Ragged
from cuseq._ops.table import forced

TRIGRAM = "data/sphinx_trigram/small.arpa.gz"


@functools.cache
def speech(shared):
    stored = np.load(shared / "data/librispeech/emissions.npz")
    scores = Ragged(stored["log_probs"], stored["offsets"])
    return scores, stored["labels"].tolist(), stored["transcripts"], cuseq.NgramModel.from_arpa(shared / TRIGRAM)


@pytest.mark.parametrize("beam", [10, 100])
def test_the_trigram_mends_as_many_words_as_for_the_peer(cpu, shared, tmp_path, beam):
    peer = pytest.importorskip("ctc_beam_decoder")
    scores, labels, transcripts, lm = speech(shared)
    plain = tmp_path / "model.arpa"  # the peer takes its words only from a plain file
    plain.write_bytes(gzip.decompress((shared / TRIGRAM).read_bytes()))
    decoder = peer.build_ctcdecoder(labels, plain)
    theirs = word_errors([decoder.decode(rows, beam_width=beam) for rows in scores], transcripts)
    ours = word_errors(CTCDecoder(labels, lm, beam=beam).decode(scores), transcripts)
    assert ours <= theirs < word_errors(CTCDecoder(labels, beam=1).decode(scores), transcripts) - 1


def test_hotwords_find_words_that_the_trigram_lacks(cpu, shared):
    scores, labels, transcripts, lm = speech(shared)
    words = sorted({word for transcript in transcripts for word in transcript.split()})
    lacking = [word for word, score in zip(words, lm.score(words), strict=True) if score == lm.score(["<unk>"])]
    decoder = CTCDecoder(labels, lm)
    plain, helped = decoder.decode(scores), decoder.decode(scores, hotwords=lacking)
    assert len(lacking) > 20
    assert word_errors(helped, transcripts) < word_errors(plain, transcripts) - 0.5


def test_one_long_recording_is_as_good_as_its_clips(cpu, shared):
    scores, labels, transcripts, lm = speech(shared)
    decoder, clips = CTCDecoder(labels, lm, beam=10), scores[50:]
    (whole,) = decoder.decode(clips.values[None])
    assert word_errors([whole], [" ".join(transcripts[50:])]) < word_errors(decoder.decode(clips), transcripts[50:]) + 1


def test_the_plain_search_finds_the_same_words(cpu, shared):
    scores, labels, _, lm = speech(shared)
    found = CTCDecoder(labels, lm, beam=20).words(scores[48:56])
    with forced("numpy"):
        expected = CTCDecoder(labels, lm, beam=20).words(scores[48:56])
    for field in ("label", "start", "stop"):
        assert found[field].tolist() == expected[field].tolist()
