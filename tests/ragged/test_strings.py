"""Strings take memory in proportion to their text, and behave alike whichever dtype that gives them."""

import pickle
import tracemalloc

import numpy as np
import pytest

from cuseq import Ragged, paddle

EVEN = [["a", "cd", "a"], [], ["b"]]
UNEVEN = [["a", "cd"] * 500, [], ["b" * 1000]]

both = pytest.mark.parametrize("lists", [EVEN, UNEVEN], ids=["even", "uneven"])


def each(function, lists):
    return [list(map(function, words)) for words in lists]


@pytest.mark.parametrize("form", [list, np.array])
@pytest.mark.parametrize("letter", ["a", b"a"])
@pytest.mark.parametrize(
    "join", [Ragged.from_list, lambda lists: np.concatenate([Ragged.from_list([words]) for words in lists])]
)
def test_memory_follows_the_text(join, letter, form):
    lists = [[letter] * 20_000, [letter * 10_000]]
    tracemalloc.start()
    x = join(list(map(form, lists)))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2_000_000
    assert x.tolist() == lists


def test_ordinary_strings_have_numpys_dtype():
    assert Ragged.from_list(EVEN).dtype == "U2"
    assert Ragged.from_list(UNEVEN).dtype == object
    assert Ragged.from_list(UNEVEN, dtype=str).dtype == "U1000"


@both
def test_comparing(lists):
    x = Ragged.from_list(lists)
    assert (x == "a").tolist() == each(lambda word: word == "a", lists)
    assert (x < "c").tolist() == each(lambda word: word < "c", lists)
    assert np.isin(x, ["cd", "z"]).tolist() == each(lambda word: word == "cd", lists)
    assert np.isin(x, "cd", invert=True).tolist() == each(lambda word: word != "cd", lists)
    assert np.isin(x, "cd").dtype == bool
    assert np.strings.str_len(x).tolist() == each(len, lists)


@both
@pytest.mark.parametrize("descending", [False, True])
def test_sorting(lists, descending):
    x = Ragged.from_list(lists)
    places = [sorted(range(len(words)), key=words.__getitem__, reverse=descending) for words in lists]
    assert x.argsort(descending=descending).tolist() == places
    x.sort(descending=descending)
    assert x.tolist() == [sorted(words, reverse=descending) for words in lists]


@both
def test_conversions(lists):
    x = Ragged.from_list(lists)
    assert [words.tolist() for words in x.to_list()] == pickle.loads(pickle.dumps(x)).tolist() == lists
    assert x.to_padded()[2, :2].tolist() == [lists[2][0], ""]
    assert x.to_padded("<pad>")[2, :2].tolist() == [lists[2][0], "<pad>"]
    assert "'a', 'cd'" in repr(x)
    pytest.importorskip("pyarrow")
    assert x.to_arrow().to_pylist() == lists


def test_a_string_is_never_cut_short():
    x = Ragged.from_list(EVEN)
    with pytest.raises(ValueError, match=r"5 characters, which <U2 would cut short.*astype\(object\)"):
        x[x == "a"] = "<unk>"
    with pytest.raises(ValueError, match="cut short"):
        paddle.sequence_pad(x[..., None][..., [0, 0]], ["<pad>", ""])
    x[2] = np.array(["z"], "U9")
    x = x.astype(object)
    x[x == "a"] = "<unk>"
    assert x.tolist() == [["<unk>", "cd", "<unk>"], [], ["z"]]
