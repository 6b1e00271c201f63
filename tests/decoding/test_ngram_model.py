"""A model's scores, its arrays and its pickle."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cuseq
from tests.decoding import oracle
from tests.decoding.oracle import TINY, TINY_SCORES, load

WORDS = ["a", "b", "ab"]


def sentences(seed, count):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice([*WORDS, "bb"], rng.integers(14))) for _ in range(count)]


@pytest.mark.parametrize("order", range(1, 11))
@pytest.mark.parametrize("is_closed", [True, False])
def test_scores_follow_the_definition_with_missing_contexts_too(host, tmp_path, order, is_closed):
    ngrams = oracle.random_ngrams(order, WORDS, order, is_closed=is_closed)
    lm = load(tmp_path, oracle.arpa_of(ngrams, order))
    listed = [" ".join(word for word in ngram if word[1:] not in ("s>", "/s>")) for ngram in ngrams]
    given = [*sentences(order, 50), *listed]
    assert lm.order == order
    assert_allclose(lm.score(given), [sum(oracle.word_scores(ngrams, order, each.split())) for each in given], 1e-12)


def by_kenlm(path, letters, texts):
    """ctc-beam-decoder has KenLM in it. Given one certain path, what it adds to the score is KenLM's."""
    peer = pytest.importorskip("ctc_beam_decoder")
    labels = ["", " ", *letters]
    decoder = peer.build_ctcdecoder(labels, path, alpha=1.0, beta=0.0, unk_score_offset=0.0)
    for text in texts:
        logits = oracle.spoken(labels, [label for letter in text for label in (letter, "")], 30)[0]
        ((found, _, _, acoustic, combined),) = decoder.decode_beams(logits)
        assert found == text
        yield combined - acoustic


@pytest.mark.parametrize("order", [2, 3, 5])
@pytest.mark.parametrize("has_unknown", [True, False])
def test_scores_equal_kenlms(cpu, tmp_path, order, has_unknown):
    ngrams = oracle.random_ngrams(order, WORDS, order, is_closed=True)
    ngrams = {ngram: (values[0], -abs(values[1])) for ngram, values in ngrams.items()}
    ngrams = {ngram: values for ngram, values in ngrams.items() if has_unknown or "<unk>" not in ngram}
    lm, texts = load(tmp_path, oracle.arpa_of(ngrams, order)), list(filter(None, sentences(0, 30)))
    assert_allclose(lm.score(texts), list(by_kenlm(tmp_path / "model.arpa", "ab", texts)), rtol=1e-5)


def test_a_real_trigram_equals_kenlms(cpu, shared):
    path = shared / "data/sphinx_trigram/small.arpa.gz"
    texts = (shared / "data/librispeech/more_transcripts.txt").read_text().lower().splitlines()
    expected = list(by_kenlm(path, "'abcdefghijklmnopqrstuvwxyz", texts))
    assert_allclose(cuseq.NgramModel.from_arpa(path).score(texts), expected, rtol=1e-5)


def test_sentences_are_a_list_of_strings(host, tmp_path):
    lm = load(tmp_path, TINY)
    assert_array_equal(lm.score([]), np.empty(0), strict=True)
    assert_array_equal(lm.score(np.array([" the\tcat\r\n"])), lm.score(iter(["the cat"])))
    assert lm.score(["The cat"]) == lm.score(["<unk> cat"])
    with pytest.raises(TypeError, match="sentences must be a list of strings, not str"):
        lm.score("the cat")
    with pytest.raises(TypeError, match="entry 1 is of type list"):
        lm.score(["a", ["the", "cat"]])


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_models_and_decoders_pickle_by_their_public_names(host, tmp_path, protocol):
    lm = load(tmp_path, TINY)
    assert_array_equal(pickle.loads(pickle.dumps(lm, protocol)).score(TINY_SCORES), lm.score(TINY_SCORES))
    decoder = cuseq.CTCDecoder([*"the ca_"], lm, blank="_", alpha=0.7, beta=1, beam=7, beam_margin=9, label_floor=-4)
    stored, scores = pickle.dumps(decoder, protocol), oracle.babble(0, [30], 7)
    assert b"cuseq._" not in stored
    for twin in (pickle.loads(stored), copy.deepcopy(decoder)):
        assert repr(twin) == repr(decoder)
        np.testing.assert_equal(twin.decode_nbest(scores, 5), decoder.decode_nbest(scores, 5))


MARKERS = ["<s>", "</s>", "<unk>"]
UNIGRAMS, BIGRAMS = ([0, 3], [0, 1, 2], [-9, -1, -2], [-0.5, 0, 0]), ([0, 2, 2, 2], [1, 2], [-0.25, np.nan], [])


def test_the_documented_arrays_make_a_model_that_keeps_its_offsets(host):
    offsets = np.array(BIGRAMS[0], np.int32)
    lm = cuseq.NgramModel(MARKERS, [UNIGRAMS, (offsets, *BIGRAMS[1:])])
    offsets[:] = 2**30
    assert_allclose(lm.score(["", "x"]) / np.log(10), [-0.25, -3.5])


@pytest.mark.parametrize(
    ("order", "part", "array", "message"),
    [
        (2, 0, [0, 2, 2], "4 offsets that rise"),
        (2, 0, [0, 3, 2, 2], "4 offsets that rise"),
        (2, 0, [0, 2, 2, 9], "4 offsets that rise"),
        (2, 0, [0, 2, 2, 2**32 + 2], "integers from 0 to"),
        (2, 1, [2, 1], "words below 3 that rise"),
        (2, 1, [1, 3], "words below 3 that rise"),
        (2, 1, [-1, 1], "integers from 0 to"),
        (2, 1, [[1, 2]], "one-dimensional"),
        (2, 2, [-1], "a log-probability for each n-gram"),
        (2, 2, [-1, -np.inf], "none that is infinite"),
        (2, 3, [0, 0], "no back-offs"),
        (1, 3, [0, 0], "a finite back-off for each"),
        (1, 3, [0, 0, np.nan], "a finite back-off for each"),
        (1, 2, [-1, -1, np.nan], "a probability for every word"),
    ],
)
def test_bad_arrays_never_reach_a_kernel(order, part, array, message):
    tables = [list(UNIGRAMS), list(BIGRAMS)]
    tables[order - 1][part] = array
    with pytest.raises(ValueError, match=f"order {order} .*{message}"):
        cuseq.NgramModel(MARKERS, tables)


def test_the_words_and_the_order_are_checked():
    for words in (MARKERS[1:], [*MARKERS, "<s>"], [*MARKERS, ""]):
        with pytest.raises(ValueError, match="words must all differ"):
            cuseq.NgramModel(words, [UNIGRAMS, BIGRAMS])
    with pytest.raises(ValueError, match="a probability for every word"):
        cuseq.NgramModel([*MARKERS, "a"], [UNIGRAMS, BIGRAMS])
    with pytest.raises(ValueError, match="1 to 10 tables"):
        cuseq.NgramModel(MARKERS, [])
