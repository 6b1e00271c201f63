"""Strings take memory in proportion to their text, and behave alike whichever dtype that gives them."""

import pickle
import tracemalloc

import numpy as np
import pytest

from cuseq import Batch, Ragged, paddle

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


@pytest.mark.parametrize("null", [None, np.nan])
@pytest.mark.parametrize("copies", [1, 5000])
def test_a_null_string_sorts_last_and_changes_no_padding(null, copies):
    x = Ragged.from_list([[null, "b", "c", "a"], ["a"]] * copies, dtype=object)
    assert np.sort(x).tolist()[:2] == [["a", "b", "c", null], ["a"]]
    assert x.argsort(descending=True).tolist()[:2] == [[2, 1, 3, 0], [0]]
    assert x.to_padded()[1].tolist() == ["a", "", "", ""]


def test_sorting_no_strings():
    x = Ragged.from_list(EVEN)[1:2]
    assert (np.sort(x).tolist(), np.sort(x).dtype) == ([[]], x.dtype)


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


def test_an_update_cuts_no_string_short():
    x = Ragged.from_list(EVEN)
    with pytest.raises(ValueError, match="the result holds a string of 3 characters"):
        x += "!"
    np.add(x, "!", out=x, where=x != "cd")
    assert x.tolist() == [["a!", "cd", "a!"], [], ["b!"]]


def test_one_long_string_does_not_inflate_the_others():
    x, long = Ragged.from_list([["a"] * 1000, ["c"]]), "b" * 1000
    chosen = np.where(x == "c", long, x)
    assert (chosen.dtype, chosen.tolist()) == (object, [["a"] * 1000, [long]])
    assert np.where(x == "c", "<unk>", x).dtype == "U5"
    assert Ragged.from_lengths([np.array([word]) for word in chosen.values], [1001]).dtype == object


@pytest.mark.parametrize("letter", ["a", b"a"])
def test_batches_join_whichever_dtype_their_strings_got(letter):
    lists = [[letter], [letter] * 1000 + [letter * 1000]]
    joined = Batch.concat(Batch({"word": Ragged.from_list([words])}) for words in lists)
    assert joined["word"].tolist() == lists


def test_numbers_beside_strings_stay_numbers():
    words, numbers = Ragged.from_list([["a"]]), Ragged.from_list([[1]])
    assert np.concatenate([words, numbers]).tolist() == [["a"], [1]]
    assert Ragged.from_list([words[0], numbers[0]]).tolist() == [["a"], [1]]
