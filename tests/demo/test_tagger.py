import gzip
import io
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cuseq import Ragged
from cuseq.demo import _text
from cuseq.demo.__main__ import main
from cuseq.demo._model import read_model
from cuseq.demo._tagger import Tagger


@pytest.fixture(scope="module")
def model():
    return read_model()


@pytest.fixture(scope="module")
def golden(shared):
    return np.load(shared / "golden/tagger/zh_dev.npz")


@pytest.fixture(scope="module")
def treebank(shared):
    """The lines of each sentence."""
    text = gzip.decompress((shared / "data/ud_chinese_gsdsimp/zh_gsdsimp-ud-dev.conllu.gz").read_bytes()).decode()
    return [block.split("\n") for block in text.strip().split("\n\n")]


@pytest.fixture(scope="module")
def sentences(treebank):
    return [line.removeprefix("# text = ") for lines in treebank for line in lines if line.startswith("# text = ")]


def test_ids_equal_paddles_but_for_marks(model, golden, sentences):
    ids = Tagger(model, "cpu").ids(sentences)
    assert_array_equal(ids.lengths, golden["lengths"])
    is_word = np.array([character.isalnum() for character in "".join(sentences)])
    assert_array_equal(ids.values[is_word], golden["ids"][is_word])


def test_a_character_keeps_its_own_id_if_the_model_lacks_its_half_width_form(model):
    vocabulary = {"OOV": 0, "。": 1, ",": 2, "，": 3, "℃": 4, "°C": 5}
    ids = Tagger(model._replace(vocabulary=vocabulary), "cpu").ids(["。，、﹑℃！"])
    assert ids.values.tolist() == [1, 2, 2, 2, 4, 0]


def test_tags_and_emissions_equal_paddles(device, model, golden):
    tagger, ids = Tagger(model, device.name), Ragged.from_lengths(golden["ids"], golden["lengths"])
    ids = ids[:3] if device.emulator else ids
    assert_array_equal(tagger.tags(ids), golden["tags"][: len(ids.values)])
    emissions = device.get(tagger.emissions(ids[:8])).values
    assert_allclose(emissions, golden["first_emissions"][: len(emissions)], atol=2e-4)


def test_quantised_it_gives_nearly_all_of_paddles_tags(cpu, model, golden):
    tagger, ids = Tagger(model, "cpu", quantize=True), Ragged.from_lengths(golden["ids"], golden["lengths"])
    assert np.mean(tagger.tags(ids) == golden["tags"]) >= 0.999
    assert not np.array_equal(tagger.emissions(ids[:8]).values, Tagger(model, "cpu").emissions(ids[:8]).values)


def test_the_command_quantises_only_when_asked(cpu, caplog):
    for arguments, is_quantized in (([], False), (["--quantize"], True)):
        with caplog.at_level("DEBUG", "cuseq"):
            assert main([*arguments, "--device", "cpu"]) == 0
        assert ("runs on rnn_int16" in caplog.text) == is_quantized


@pytest.mark.slow
def test_all_tags_equal_paddles_in_the_emulator(emulated, model, golden):
    emulated.emulator.orders = (2,)
    ids = Ragged.from_lengths(golden["ids"], golden["lengths"])
    assert_array_equal(Tagger(model, emulated.name).tags(ids), golden["tags"])


def spans(words):
    """The tag of each `(word, tag)`, by where the word starts and stops in the text without its blanks."""
    edges = itertools.accumulate((len(word.replace(" ", "")) for word, _ in words), initial=0)
    return dict(zip(itertools.pairwise(edges), (tag for _, tag in words), strict=True))


def test_the_manuals_figures_on_the_treebank(treebank, sentences, tmp_path, capsys):
    (tmp_path / "text.txt").write_text("\n".join(sentences), encoding="utf-8")
    assert main([str(tmp_path / "text.txt"), "--device", "cpu"]) == 0
    ours = spans([word.rsplit("/", 1) for word in capsys.readouterr().out.split()])
    rows = [line.split("\t") for lines in treebank for line in lines if not line.startswith("#")]
    gold = spans([(row[1], row[3]) for row in rows])
    tag_at = {position: tag for span, tag in ours.items() for position in range(*span)}
    marks = np.mean([tag_at[start] == "w" for (start, _), tag in gold.items() if tag == "PUNCT"])
    word_f1 = 2 * len(ours.keys() & gold.keys()) / (len(ours) + len(gold))
    assert (round(marks, 3), round(word_f1, 3)) == (0.986, 0.745)


def test_a_long_line_in_pieces_is_tagged_as_it_would_be_whole(model, sentences):
    tagger, line = Tagger(model, "cpu"), "".join(sentences)[: 3 * _text.LONGEST_PIECE + 500]
    batch = list(_text.pieces(io.StringIO(line)))
    assert len(batch) == 4
    assert_array_equal(_text.printed_tags(batch, tagger([piece.seen() for piece in batch]))[:-1], tagger([line]))
