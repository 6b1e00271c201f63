"""Both searches against enumeration, and against each other where they prune."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import cuseq
from cuseq import CTCDecoder, Ragged
from cuseq._ops.table import forced
from tests.decoding import oracle
from tests.decoding.oracle import NO_PRUNING

# The labels, what each writes, and hotwords.
ALPHABETS = {
    "characters": (["<pad>", "|", "a", "b", "<unk>"], ["", " ", "a", "b", ""], ["a", "a a", "b a", "ab", "a b a"]),
    "SentencePiece": (["<blk>", "▁a", "b", "▁ab", "▁"], ["", " a", "b", " ab", " "], ["ab", "a ab", "abb"]),
    "WordPiece": (["[PAD]", "a", "##a", "##b", "b"], ["", " a", "a", "b", " b"], ["aa", "b b"]),
    "no separator": (["", "a", "b", "ab", "é"], ["", "a", "b", "ab", "é"], ["aa", "bab", "é"]),
}
WORDS = ["a", "b", "ab", "ba", "abb"]


def case(tmp_path, alphabet, order, has_hotwords, seed, **options):
    """A decoder, its hotwords, and the oracle's arguments."""
    labels, texts, hotwords = ALPHABETS[alphabet]
    hotwords, is_spaced = hotwords * has_hotwords, alphabet != "no separator"
    ngrams = oracle.random_ngrams(seed, WORDS, order) if order else None
    lm = oracle.load(tmp_path, oracle.arpa_of(ngrams, order)) if order else None

    def bonus(words):
        if is_spaced:
            count = oracle.occurrences(hotwords, words)
        else:
            count = oracle.occurrences(map(" ".join, hotwords), list("".join(words)))
        return 1.25 * count + (oracle.fused(ngrams, order, words, 0.3, 2.0) if order else 0)

    return (
        CTCDecoder(labels, lm, alpha=0.3, beta=2, hotword_weight=1.25, **options),
        hotwords,
        (texts, bonus, is_spaced),
    )


@pytest.mark.parametrize("alphabet", ALPHABETS)
@pytest.mark.parametrize(("order", "has_hotwords"), [(0, False), (0, True), (1, False), (3, True), (4, False)])
def test_with_no_pruning_every_text_has_its_exact_score(host, tmp_path, alphabet, order, has_hotwords):
    decoder, hotwords, reading = case(tmp_path, alphabet, order, has_hotwords, order, **NO_PRUNING)
    logits = 2 * np.random.default_rng(order).normal(size=(15, 5))
    logits[7:][np.random.default_rng(0).random((8, 5)).argsort(axis=1) > 1] = -np.inf  # so that a longer one is quick
    scores = Ragged.from_lengths(logits, [4, 0, 1, 10])[:, :9]
    totals, found = decoder.decode_nbest(scores, 5000, hotwords=hotwords)
    for rows, best, texts, total in zip(scores, decoder.decode(scores, hotwords=hotwords), found, totals, strict=True):
        expected = oracle.every_text(rows, *reading)
        assert texts == [text for text, _, _ in expected] and best == texts[0]
        assert_allclose(total[: len(texts)], [score for _, score, _ in expected], rtol=0, atol=1e-11)
        assert (total[len(texts) :] == -np.inf).all()


@pytest.mark.parametrize("alphabet", ALPHABETS)
def test_words_lie_on_the_best_texts_likeliest_path(host, tmp_path, alphabet):
    decoder, hotwords, (texts, bonus, is_spaced) = case(tmp_path, alphabet, 2, True, 0, **NO_PRUNING)
    scores = Ragged.from_lengths(3 * np.random.default_rng(1).normal(size=(32, 5)), [4, 0, 4, 4, 4, 4, 4, 4, 4])
    found = decoder.words(scores, hotwords=hotwords)
    for number, rows in enumerate(scores):
        text, _, path = oracle.every_text(rows, texts, bonus, is_spaced)[0]
        rows_of_words, is_open = [], False
        for label, run in itertools.groupby(range(len(path)), path.__getitem__):
            if texts[label].strip():
                rows_of_words += [] if is_open and is_spaced and texts[label][0] != " " else [[]]
                rows_of_words[-1] += run
            is_open = bool(texts[label].strip()) if texts[label] else is_open
        probabilities = np.exp(oracle.log_softmax(rows))[np.arange(len(path)), list(path)]
        assert (" " * is_spaced).join(found["label"][number]) == text
        assert found["start"][number].tolist() == [each[0] for each in rows_of_words]
        assert found["stop"][number].tolist() == [each[-1] + 1 for each in rows_of_words]
        assert_allclose(found["probability"][number], [probabilities[each].mean() for each in rows_of_words])


def results(decoder, scores, hotwords):
    words = decoder.words(scores, hotwords=hotwords)
    stream = decoder.stream(hotwords)
    so_far = [stream.feed(chunk) for chunk in np.array_split(scores[0], 9)]
    totals, texts = decoder.decode_nbest(scores, 6, hotwords=hotwords)
    exact = texts, so_far, stream.finish(), *(words[field].tolist() for field in ("label", "start", "stop"))
    return exact, np.append(totals, words["probability"].values)


@pytest.mark.parametrize("alphabet", ALPHABETS)
@pytest.mark.parametrize(
    ("order", "has_hotwords", "options"),
    [
        (0, False, {"beam": 1}),
        (0, True, {"beam": 5, "label_floor": -0.5}),
        (3, True, {"beam": 12, "beam_margin": 4}),
        (10, False, {"beam": 40, "label_floor": -8}),
        (2, False, {"beam_margin": 0}),
    ],
)
def test_the_compiled_search_prunes_as_the_plain_one(cpu, tmp_path, alphabet, order, has_hotwords, options):
    scores = oracle.babble(order, [150, 0, 17], 5, np.float64)
    decoder, hotwords, _ = case(tmp_path, alphabet, order, has_hotwords, 1, **options)
    found = results(decoder, scores, hotwords)
    with forced("numpy"):
        expected = results(case(tmp_path, alphabet, order, has_hotwords, 1, **options)[0], scores, hotwords)
    assert found[0] == expected[0]
    assert_allclose(found[1], expected[1], rtol=1e-11)


@pytest.mark.parametrize("beam", [1, 3, 30, 90])
def test_ties_fall_alike_on_every_build(build, beam):
    scores = np.random.default_rng(0).integers(-2, 0, (2, 20, 4)).astype(np.float32)
    found = CTCDecoder(["", " ", "a", "b"], beam=beam).decode_nbest(scores, 200)[1]
    with forced("numpy"):
        assert found == CTCDecoder(["", " ", "a", "b"], beam=beam).decode_nbest(scores, 200)[1]
    assert all(len(set(texts)) == len(texts) <= beam for texts in found)


def test_the_floor_the_margin_and_the_beam(host):
    def texts(**options):
        return CTCDecoder(["", "a", "b", "c"], **options).decode_nbest(np.log([[[0.05, 0.5, 0.3, 0.15]]]), 9)[1][0]

    assert texts() == ["a", "b", "c", ""]
    assert texts(label_floor=np.log(0.1)) == texts(beam_margin=np.log(5)) == texts(beam=3) == ["a", "b", "c"]
    assert texts(label_floor=0) == texts(beam_margin=0) == texts(beam=1) == ["a"]


def test_a_partial_match_keeps_a_hotword_in_a_narrow_beam_and_is_taken_back(host):
    labels = ["", " ", *"cknatob"]
    decoder = CTCDecoder(labels, beam=1)
    for rest, expected in (("at", "kat"), ("ot", "kot"), ("atn", "katn")):
        scores = oracle.spoken(labels, "c" + rest, 30)
        scores[0, 0, labels.index("k")] = 29.5
        totals, texts = decoder.decode_nbest(scores, 1, hotwords=["kat"])
        assert texts == [[expected]] and decoder.decode(scores) == ["c" + rest]
        assert_allclose(totals, -np.logaddexp(0, 0.5) + 10 * (rest == "at"), atol=1e-5)


def test_a_long_recording_keeps_its_beam_for_new_doubts(host):
    """Each doubt about an early word would double the hypotheses, and leave no room to choose the last one."""
    labels = ["", " ", *"abcdk"]
    scores = oracle.spoken(labels, "ad cd cd cd cd cd " * 6 + "cd cd cd cd cdab", 30)
    scores[0, :108:18, labels.index("b")] = 29.99
    scores[0, -4, labels.index("k")] = 27
    assert CTCDecoder(labels, beam=4).decode(scores, hotwords=["kdab"])[0].endswith(" cd kdab")


def test_long_texts_keep_every_word_and_its_rows(cpu):
    labels = ["", " ", *"abc"]
    scores = oracle.spoken(labels, ["a", "a", "", "b", "c", " ", ""] * 3000, 5.5)
    decoder = CTCDecoder(labels, label_floor=-6)
    words = decoder.words(scores)
    assert decoder.decode(scores) == decoder.decode_nbest(scores, 2)[1][0][:1] == [" ".join(["abc"] * 3000)]
    assert words["start"][0].tolist() == list(range(0, 21000, 7)) and (words["stop"] - words["start"] == 5).all()


def test_one_long_word_does_not_pad_the_others(cpu):
    labels = ["", " ", "a", "b"]
    words = CTCDecoder(labels).words(oracle.spoken(labels, "ab" * 2000 + " a" * 2000))["label"]
    assert words.tolist() == [["ab" * 2000] + ["a"] * 2000] and words.values.nbytes < 40_000


def test_results_depend_on_neither_the_batch_nor_the_threads(cpu, tmp_path):
    decoder, hotwords, _ = case(tmp_path, "characters", 3, True, 0)
    scores, previous = oracle.babble(0, [300, 0, 1, 700, 45] * 4, 5), cuseq.get_num_threads()
    alone = [decoder.decode_nbest(rows[None], 3, hotwords=hotwords) for rows in scores]
    try:
        for threads in (1, 2, 7):
            cuseq.set_num_threads(threads)
            totals, texts = decoder.decode_nbest(scores, 3, hotwords=hotwords)
            assert_equal([(total[None], [each]) for total, each in zip(totals, texts, strict=True)], alone)
            joined = [" ".join(words) for words in decoder.words(scores)["label"]]
            assert decoder.decode(scores) == joined == [decoder.decode(rows[None])[0] for rows in scores]
    finally:
        cuseq.set_num_threads(previous)


@pytest.mark.filterwarnings("error")
def test_extreme_scores(host):
    decoder = CTCDecoder(["", "a", "b"], **NO_PRUNING)
    for dtype in (np.float32, np.float64):
        most = np.finfo(dtype).max
        scores = np.array([[[-most, most, 0], [-1e30, -1e30, -1e30], [0, -most, -np.inf], [-most, -most, 0]]], dtype)
        totals, (texts,) = decoder.decode_nbest(scores, 2)
        assert texts == ["ab", "abb"]
        assert_allclose(np.exp(totals), [[2 / 3, 1 / 3]], rtol=1e-6)
