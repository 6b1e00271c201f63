"""A stream gives what a batch does, in any chunks, in little memory and beside other streams."""

import concurrent.futures
import pickle
import tracemalloc

import numpy as np
import pytest

from cuseq import CTCDecoder
from tests.decoding import oracle

LABELS, HOTWORDS = ["", " ", "a", "b"], ["ab a", "bb"]


@pytest.fixture
def lm(tmp_path):
    return oracle.load(tmp_path, oracle.arpa_of(oracle.random_ngrams(0, ["a", "b", "ab", "ba", "aab"], 3), 3))


def streamed(decoder, chunks, hotwords=HOTWORDS):
    stream = decoder.stream(hotwords)
    return [*map(stream.feed, chunks)][-1], stream.finish()


def test_chunks_make_no_difference(host, lm):
    decoder, rows = CTCDecoder(LABELS, lm, beam=6), oracle.babble(0, [200], 4)[0]
    whole = streamed(decoder, [rows])
    assert [whole[1]] == decoder.decode(rows[None], hotwords=HOTWORDS)
    for cuts in (range(200), [0, 0, 15, 16, 16, 17, 199, 200], range(7, 200, 7)):
        assert streamed(decoder, np.split(rows, cuts)) == whole


def test_the_text_so_far_has_the_unfinished_word(host, tmp_path):
    labels = ["", *" theca"]
    stream = CTCDecoder(labels, oracle.load(tmp_path, oracle.TINY)).stream()
    assert stream.feed([]) == ""
    so_far = [stream.feed(row[None]) for row in oracle.spoken(labels, "the cat", 4)[0]]
    assert so_far == ["t", "th", "the", "the", "the c", "the ca", "the cat"]


def test_a_finished_stream_keeps_its_text_and_takes_no_more(host):
    assert CTCDecoder(LABELS).stream().finish() == ""
    stream, rows = CTCDecoder(LABELS).stream(), oracle.spoken(LABELS, "ab")[0]
    stream.feed(rows)
    assert stream.finish() == "ab"
    with pytest.raises(ValueError, match="this stream is finished"):
        stream.feed(rows)
    assert stream.finish() == "ab"


def test_a_stream_says_that_it_cannot_be_stored(host):
    with pytest.raises(TypeError, match="a stream cannot be stored or copied; store its decoder"):
        pickle.dumps(CTCDecoder(LABELS).stream())


def test_a_refused_chunk_loses_nothing(host):
    stream, rows = CTCDecoder(LABELS).stream(), oracle.spoken(LABELS, "ab ba")[0]
    with pytest.raises(ValueError, match="plain probabilities"):
        stream.feed(rows[:1] / 12)
    stream.feed(rows[:2])
    refused = {"NaN": np.vstack([rows, [np.nan] * 4]), "plain": rows / 12, "shape": rows[0], "column": rows[:, :3]}
    for message, chunk in refused.items():
        with pytest.raises(ValueError, match=message):
            stream.feed(chunk)
    assert stream.feed(rows[2:]) == "ab ba"


def test_many_streams_run_at_once_with_their_own_hotwords(cpu, lm):
    decoder, scores = CTCDecoder(LABELS, lm), oracle.babble(0, [400] * 16, 4)
    hotwords = [HOTWORDS[: number % 3] for number in range(16)]
    expected = [decoder.decode(rows[None], hotwords=own)[0] for rows, own in zip(scores, hotwords, strict=True)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda rows, own: streamed(decoder, np.split(rows, 40), own)[1], scores, hotwords)
        assert list(found) == expected


@pytest.mark.parametrize("has_model", [False, True])
@pytest.mark.parametrize("kind", ["speech", "one endless word", "silence"])
def test_memory_grows_only_by_the_text(cpu, lm, has_model, kind):
    rows = oracle.babble(0, [500], 4)[0]
    rows[:, 1] -= 99 * (kind == "one endless word")
    rows[:, 2:] -= 99 * (kind == "silence")
    stream = CTCDecoder(LABELS, lm if has_model else None).stream(HOTWORDS)
    tracemalloc.start()
    try:
        for _ in range(60):
            size = len(stream.feed(rows))
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert (size == 0) == (kind == "silence")
    assert size <= held < size + 50_000
