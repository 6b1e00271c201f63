import gzip
import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cuseq.demo import _text
from cuseq.demo._model import read_model
from cuseq.demo._tagger import Tagger


@pytest.fixture(scope="module")
def model():
    return read_model()


@pytest.fixture(scope="module")
def golden(shared):
    return np.load(shared / "golden/tagger/zh_dev.npz")


@pytest.fixture(scope="module")
def sentences(shared):
    treebank = gzip.decompress((shared / "data/ud_chinese_gsdsimp/zh_gsdsimp-ud-dev.conllu.gz").read_bytes())
    return [line.removeprefix("# text = ") for line in treebank.decode().split("\n") if line.startswith("# text = ")]


def test_ids_equal_paddles(model, golden, sentences):
    ids = Tagger(model, "cpu").ids(sentences)
    assert_array_equal(ids.lengths, golden["lengths"])
    assert_array_equal(ids.values, golden["ids"])


def test_tags_and_emissions_equal_paddles(device, model, golden, sentences):
    tagger = Tagger(model, device.name)
    texts = sentences[:3] if device.emulator else sentences
    assert_array_equal(tagger(texts), golden["tags"][: sum(map(len, texts))])
    emissions = device.get(tagger.emissions(tagger.ids(texts[:8]))).values
    assert_allclose(emissions, golden["first_emissions"][: len(emissions)], atol=2e-4)


@pytest.mark.slow
def test_all_tags_equal_paddles_in_the_emulator(emulated, model, golden, sentences):
    emulated.emulator.orders = (2,)
    assert_array_equal(Tagger(model, emulated.name)(sentences), golden["tags"])


def test_a_long_line_in_pieces_is_tagged_as_it_would_be_whole(model, sentences):
    tagger, line = Tagger(model, "cpu"), "".join(sentences)[: 3 * _text.LONGEST_PIECE + 500]
    batch = list(_text.pieces(io.StringIO(line)))
    assert len(batch) == 4
    assert_array_equal(_text.printed_tags(batch, tagger([piece.seen() for piece in batch]))[:-1], tagger([line]))
