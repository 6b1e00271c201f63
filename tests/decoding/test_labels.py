"""What labels write, how they meet a model's words and hotwords, and the decoder's settings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cuseq import CTCDecoder
from tests.decoding.oracle import TINY, TINY_SCORES, arpa_of, load, spoken


@pytest.mark.parametrize(
    ("path", "others", "words"),
    [
        ([" ", "a", "|", "<pad>", "|", "b", "<pad>", "b", " "], [], ["a", "bb"]),
        (
            ["<s>", "a", "<unk>", "a", "⁇", "[noise]", "<space>", "<", "<sos/eos>", "]", "</s>"],
            ["<blank>"],
            ["aa", "<]"],
        ),
        (["▁he", "llo", "▁", "w", "▁of▁the", "m"], ["<blk>", "##", "###"], ["hello", "w", "of", "them"]),
        (["[CLS]", "he", "##llo", "#", "##s", "[SEP]"], ["[PAD]", "▁"], ["hello", "#s"]),
        (["▁caf", "<0xC3>", "<0xA9>", "<0x20>", "a", "<0xC3>"], [""], ["café", "a\ufffd"]),
        (["Hi", "Ġcaf", "Ã", "©", "ĠÃ¼"], ["<PAD>"], ["Hi", "café", "ü"]),
        (["he", "llo</w>", "you</w>"], [""], ["hello", "you"]),
        (["Ġ", "a", "|", "_"], [""], ["Ġa", "_"]),
    ],
    ids=["characters", "specials", "SentencePiece", "WordPiece", "bytes", "GPT-2", "word ends", "Maltese"],
)
def test_a_vocabulary_works_as_it_is(host, path, others, words):
    labels = [*dict.fromkeys(path), *others]
    for given in (labels, np.array(labels), {label: labels.index(label) for label in sorted(labels)}):
        decoder = CTCDecoder(given)
        assert decoder.decode(spoken(labels, path)) == [" ".join(words)]
        assert decoder.words(spoken(labels, path))["label"].tolist() == [words]


def test_with_no_separator_each_label_is_a_word(host, tmp_path):
    lm = load(tmp_path, TINY.replace("the", "北").replace("cat", "京"))
    labels = ["<blank>", "北", "京", "经"]
    scores = spoken(labels, "北经", 30)
    scores[0, 1, 2] = 29
    assert CTCDecoder(labels).decode(scores) == ["北经"]
    assert CTCDecoder(labels, lm).decode(scores) == ["北京"]
    assert CTCDecoder(labels, lm).words(scores)["label"].tolist() == [["北", "京"]]
    for hotword in ("北京", "北 京"):
        assert CTCDecoder(labels).decode(scores, hotwords=[hotword]) == ["北京"]


def model_score(lm, labels, text, hotwords=()):
    """What is added to a certain path, in log10."""
    decoder = CTCDecoder(labels, lm, alpha=1, beta=0, hotword_weight=np.log(10))
    totals, texts = decoder.decode_nbest(spoken(labels, text, 50), 1, hotwords=hotwords)
    assert texts == [[text]]
    return totals.item() / np.log(10)


@pytest.mark.parametrize("labels_case", [str.lower, str.upper])
@pytest.mark.parametrize("model_case", [str.lower, str.upper, str.title])
def test_one_case_matches_any_and_is_the_one_written(host, tmp_path, labels_case, model_case):
    lm = load(tmp_path, TINY.replace("the", model_case("the")).replace("café", model_case("οδος")))
    labels = ["", *labels_case(" thecaοδσ")]
    text = labels_case("the οδοσ")
    assert_allclose(model_score(lm, labels, text), TINY_SCORES["the café"], rtol=1e-6)
    assert_allclose(
        model_score(lm, labels, text, ["The  ΟΔΟΣ", "the οδος", " "]), TINY_SCORES["the café"] + 1, rtol=1e-6
    )


def test_case_counts_where_both_sides_have_it(host, tmp_path):
    labels = ["", *" tThecCa"]
    lower, cased = load(tmp_path, TINY), load(tmp_path, TINY.replace("café", "Cat"))
    assert_allclose(model_score(lower, labels, "The Cat"), TINY_SCORES["the cat"], rtol=1e-6)
    assert_allclose(model_score(cased, labels, "the Cat"), TINY_SCORES["the café"], rtol=1e-6)
    assert_allclose(model_score(cased, ["", *" THECA"], "THE CAT"), TINY_SCORES["the cat"], rtol=1e-6)  # the likelier
    assert_allclose([model_score(None, labels, text, ["Cat"]) for text in ("Cat", "cat")], [1, 1], atol=1e-6)


@pytest.mark.parametrize("stray", ["<SPOKEN_NOISE>", "[Laughter]", "NASA", "a."])
def test_a_stray_word_does_not_change_how_a_model_is_matched(host, tmp_path, stray):
    lm = load(tmp_path, TINY.replace("-1.5\tcafé", f"-3\t{stray}").replace("café", stray))
    assert_allclose(model_score(lm, ["", *" tThecCaNAS."], "The Cat."), TINY_SCORES["the cat"], rtol=1e-6)


@pytest.mark.parametrize("text", ["the cat.", "“the, cat!”", "the…cat", "the cat ."])
def test_punctuation_is_written_but_not_scored(host, tmp_path, text):
    labels = ["", *" theca.,!“”…"]
    assert_allclose(model_score(load(tmp_path, TINY), labels, text), TINY_SCORES["the cat"], rtol=1e-6)
    assert_allclose(model_score(None, labels, text, ["cat", "the cat", "The, cat", "ca"]), 2, rtol=1e-6)


def test_a_model_that_has_punctuation_scores_it(host, tmp_path):
    lm = load(tmp_path, TINY.replace("café", "cat."))
    assert_allclose(model_score(lm, ["", *" theca."], "the cat.", ["cat"]), TINY_SCORES["the café"] + 1, rtol=1e-6)


def test_apostrophes_and_hyphens_are_parts_of_words(host):
    assert_allclose(model_score(None, ["", *" ab'-"], "a'b a-b", ["a", "b", "a'b"]), 1, rtol=1e-6)


@pytest.mark.parametrize("separator", ["|", "▁"])
def test_chinese_needs_no_spaces_where_a_vocabulary_has_a_separator(host, tmp_path, separator):
    labels = ["", separator, *"北京我a"]
    by_characters = load(tmp_path, TINY.replace("the", "北").replace("cat", "京"))
    assert_allclose(model_score(by_characters, labels, "北京"), TINY_SCORES["the cat"], rtol=1e-6)
    assert_allclose(model_score(None, labels, "我北京a我", ["北京", "a", "京北"]), 2, rtol=1e-6)

    by_words = load(tmp_path, TINY.replace("the", "我").replace("cat", "北京"))
    labels[1] = " "
    assert_allclose(model_score(by_words, labels, "我 北京"), TINY_SCORES["the cat"], rtol=1e-6)


def test_hotwords_as_people_type_them(host):
    assert_allclose(model_score(None, ["", *" ijoés"], "is josé", ["İs", "Jose\u0301"]), 2, rtol=1e-6)


def test_a_suppressed_word_spares_those_that_begin_alike(host):
    labels = ["", *" theiry"]
    scores = spoken(labels, "their", 30)
    scores[0, 2, labels.index("y")] = 26
    assert CTCDecoder(labels, hotword_weight=-100).decode(scores, hotwords=["the"]) == ["their"]


def test_an_unknown_word_costs_the_same_with_or_without_unk(host, tmp_path):
    for text in (TINY, TINY.replace("1=6", "1=5").replace("-2.5\t<unk>\t0\n", "")):
        score = model_score(load(tmp_path, text), ["", *" thecafé"], "the fé")
        assert_allclose(score, -0.25 - 18 / np.log(10) - 1, rtol=1e-6)


def test_a_model_of_no_weight_changes_nothing(host, tmp_path):
    labels, scores = ["", *" theca"], 3 * np.random.default_rng(0).normal(size=(2, 9, 7))
    with_model = CTCDecoder(labels, load(tmp_path, TINY), alpha=0, beta=0, beam=9).decode_nbest(scores, 3)
    np.testing.assert_equal(with_model, CTCDecoder(labels, beam=9).decode_nbest(scores, 3))


def test_a_model_of_another_language_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"spell only 0 of the language model's 3 words.*'the', 'cat', 'café'"):
        CTCDecoder(["", *" абв"], load(tmp_path, TINY))
    with pytest.raises(ValueError, match=r"spell only 0 of .* each is a word"):
        CTCDecoder(["", *"thecafé"], load(tmp_path, TINY))
    with pytest.raises(ValueError, match="spell only 1 of"):
        CTCDecoder(
            ["", *" абв"], load(tmp_path, arpa_of({(word,): (-2, 0) for word in ["ба", *map(str, range(30))]}, 1))
        )


def test_the_blank():
    scores = spoken(["a", "_", "<pad>"], ["a", "_", "<pad>", "a"])
    assert CTCDecoder(["a", "_", "<pad>"]).decode(scores) == ["a_a"]
    for blank in (1, np.int8(1), "_"):
        assert CTCDecoder(["a", "_", "<pad>"], blank=blank).decode(scores) == ["aa"]


def test_a_tokenizer_may_have_more_special_tokens_than_its_model():
    labels = ["a", "|", "[PAD]", "<s>", "</s>"]
    assert CTCDecoder(labels).decode(spoken(labels[:3], "a|a")) == ["a a"]
    for wrong, columns in ((labels, 2), (labels, 6), ([*labels, "b"], 5)):
        with pytest.raises(ValueError, match=f"a column for each of the {len(wrong)} labels, but has {columns}"):
            CTCDecoder(wrong).decode(np.zeros((1, 2, columns)))


@pytest.mark.parametrize(
    ("labels", "options", "error", "message"),
    [
        (["a", "b"], {}, ValueError, "no label is <pad>.*blank="),
        ([], {}, ValueError, "no label is"),
        (["<pad>", "<blank>"], {}, ValueError, "several labels could be the blank.*blank="),
        (["a"], {"blank": "_"}, ValueError, "no label is '_'"),
        (["a"], {"blank": 1}, ValueError, 'blank must be below 1.*add ""'),
        (["a"], {"blank": -1}, ValueError, "blank must be at least 0"),
        ("abc", {"blank": 0}, TypeError, "labels must be a list of strings, not str"),
        ({"", "a"}, {}, TypeError, "a set will not do"),
        (["", None], {}, TypeError, "entry 1 is of type NoneType"),
        ({0: "", 1: "a"}, {}, TypeError, "entry 0 is of type int"),
        ({"": 0, "a": 2}, {}, ValueError, "must be 0 to 1, but none is 1"),
        ({"": 0, "a": 0}, {}, ValueError, "none is 1"),
        ({"eng": {"a": 0}}, {}, TypeError, "the id of the label 'eng' must be an integer"),
        ([""], {"lm": "model.arpa"}, TypeError, "NgramModel.from_arpa"),
        ([""], {"alpha": -1}, ValueError, "alpha must be from 0 to"),
        ([""], {"beta": np.nan}, ValueError, "beta must be from"),
        ([""], {"beta": "1"}, TypeError, "beta must be a number"),
        ([""], {"beam": 0}, ValueError, "beam must be at least 1"),
        ([""], {"beam": 2.5}, TypeError, "beam must be an integer"),
        ([""], {"beam_margin": -10}, ValueError, "beam_margin must be from 0 to inf"),
        ([""], {"label_floor": 0.01}, ValueError, "label_floor must be from -inf to 0"),
        ([""], {"hotword_weight": np.inf}, ValueError, "hotword_weight must be from"),
    ],
)
def test_bad_settings_are_named(labels, options, error, message):
    with pytest.raises(error, match=message):
        CTCDecoder(labels, **options)


def test_a_setting_cannot_be_changed_in_vain():
    with pytest.raises(AttributeError):
        CTCDecoder([""]).alpha = 0.7


def test_hotwords_are_for_one_call_and_are_checked(host):
    labels = ["", " ", "a", "b"]
    decoder, scores, hotwords = CTCDecoder(labels), np.array([[[0.0, 0, 9, 8]]]), ["b"]
    assert decoder.decode(scores, hotwords=hotwords) == ["b"]
    hotwords.clear()
    assert decoder.decode(scores, hotwords=hotwords) == ["a"]
    assert decoder.decode(scores, hotwords={"B\r\n"}) == ["b"]
    assert CTCDecoder(labels, hotword_weight=-5).decode(scores, hotwords=iter(["a"])) == ["b"]
    with pytest.raises(TypeError, match="hotwords must be a list of strings, not str"):
        decoder.decode(scores, hotwords="ab")
    assert decoder.decode(scores, hotwords=None) == ["a"]
    with pytest.raises(TypeError, match=r"not a mapping.*hotword_weight"):
        decoder.decode(scores, hotwords={"a": -20})
    with pytest.raises(ValueError, match="cannot spell the hotword 'a B2': none of them has '2'"):
        decoder.decode(scores, hotwords=["ab", "a B2"])
