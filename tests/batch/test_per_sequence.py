"""Fields with one entry for each sequence. Every entry spells out its path, so that one out of place shows."""

import copy
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

from cuseq import Batch, LoD, Ragged

# A document's number is the hundreds of its sentences' numbers, and a sentence's is the tens of its words'.
DOCUMENTS = {
    "document": [1, 2, 3],
    "title": ["1", "2", "3"],
    "sentence": [[11, 12], [21, 22, 23], [31, 32]],
    "word": [[[111, 112], [121]], [[211], [221, 222, 223], [231]], [[311], [321, 322]]],
}
REVIEWS = {"ids": [[7, 8], [], [9]], "label": [1, 0, 2]}  # as many rows as sequences


def batch_of(columns, device):
    return Batch.from_arrow(pa.table(columns)).to_device(device.name)


def listed(batch):
    return batch.to_arrow().to_pydict()


def test_a_label_beside_a_list_is_a_plain_array(device):
    batch = batch_of(REVIEWS, device)
    assert batch.per_sequence == ("label",)
    assert device.get(batch["label"]).tolist() == [1, 0, 2]
    assert listed(batch) == REVIEWS
    assert listed(batch[1:1]) == {"ids": [], "label": []}


def test_the_groups_of_polars_and_pandas(pd, pl):
    log = {"user": ["bo", "al", "bo"], "page": [1, 2, 3]}
    for groups in (
        pl.DataFrame(log).group_by("user").agg("page").sort("user"),
        pd.DataFrame(log).groupby("user").agg(list),
    ):
        assert listed(Batch.from_arrow(groups)) == {"user": ["al", "bo"], "page": [[2], [1, 3]]}


def test_a_null_sequence_may_be_read_as_empty():
    table = pa.table({"ids": [[7, 8], None, [9]], "label": [1, 0, 2]})
    assert listed(Batch.from_arrow(table, nulls="empty")) == REVIEWS
    with pytest.raises(ValueError, match="nulls must be"):
        Batch.from_arrow(table, nulls="drop")


def test_only_per_sequence_says_which_fields_are():
    assert listed(Batch({"ids": [7, 8, 9], "label": [1, 0, 2]}, [0, 2, 2, 3], per_sequence=["label"])) == REVIEWS
    assert listed(Batch({"label": [1, 0, 2]}, [0, 2, 2, 3])) == {"label": [[1, 0], [], [2]]}
    batch = Batch.from_arrow(DOCUMENTS)
    assert batch.per_sequence == ("document", "title", "sentence")
    assert listed(Batch({**batch}, per_sequence=batch.per_sequence)) == DOCUMENTS
    assert Batch(batch.select("sentence"), data_id=1).lod == batch.lod


@pytest.mark.parametrize(
    ("fields", "lod", "names", "error", "message"),
    [
        ({"a": [1]}, [0, 2], None, ValueError, r"has 1 rows, but .* pass per_sequence=\['a'\]"),
        ({"a": [1, 2]}, [0, 2], "a", ValueError, "field 'a' has 2 entries, but there are 1 sequences"),
        ({"a": [1]}, None, ["a"], ValueError, "must have fewer levels than the batch"),
        ({"a": Ragged([1], [0, 1])}, [0, 1], ["a"], ValueError, "must have fewer levels than the batch"),
        ({"a": Ragged([1], [0, 0, 1])}, LoD([0, 1, 1], [0, 1]), ["a"], ValueError, "have different offsets"),
        ({"a": [1]}, [0, 1], ["b"], ValueError, "per_sequence names 'b', but the fields are"),
        ({"a": [1]}, [0, 1], {"b": [1]}, TypeError, "per_sequence takes only names"),
    ],
)
def test_bad_input_is_named(fields, lod, names, error, message):
    with pytest.raises(error, match=message):
        Batch(fields, lod, per_sequence=names)


def picked(lists, parts):
    """Python's own indexing, one axis at a time."""
    if not parts or not isinstance(lists, list):
        return lists
    part, *inner = parts
    if isinstance(part, int):
        return picked(lists[part], inner)
    return [picked(entry, inner) for entry in (lists[part] if isinstance(part, slice) else [lists[at] for at in part])]


ALL = slice(None)


@pytest.mark.parametrize(
    "key",
    [
        (slice(1, None),),
        (slice(None, None, -1),),
        ([2, 0, 2],),
        ([],),
        (ALL, slice(1, None)),
        (ALL, slice(2, None)),
        (ALL, [1, 0]),
        (ALL, -1),
        (ALL, ALL, 0),
        (ALL, ALL, slice(1, None)),
        (slice(1, None), 1, slice(None, None, -1)),
        ([2, 1], 0, -1),
    ],
    ids=str,
)
def test_an_index_applies_as_far_as_a_field_has_axes(device, key):
    assert listed(batch_of(DOCUMENTS, device)[key]) == {name: picked(lists, key) for name, lists in DOCUMENTS.items()}


def test_an_integer_a_mask_and_pairs():
    batch = Batch.from_arrow(DOCUMENTS)
    assert listed(batch[-1]) == listed(batch[batch["document"] > 2]) == listed(batch[2:])
    assert listed(batch[[2, 0], [1, 0]]) == {
        "document": [3, 1],
        "title": ["3", "1"],
        "sentence": [32, 11],
        "word": [[321, 322], [111, 112]],
    }
    assert batch[:, :, 0].per_sequence == ("document", "title")
    assert batch[:, 0, 0].per_sequence == ()


def test_a_ragged_index_leaves_the_fields_above_it(device):
    batch = batch_of(DOCUMENTS, device)
    seconds = [[[112], []], [[], [222], []], [[], [322]]]
    assert listed(batch[batch["word"] % 10 == 2]) == DOCUMENTS | {"word": seconds}
    firsts = {"sentence": [[11], [21], [31]], "word": [[[111, 112]], [[211]], [[311]]]}
    assert listed(batch[batch["sentence"] % 10 == 1]) == DOCUMENTS | firsts
    positions = Ragged.from_list([[1, 0], [], [0]])
    assert listed(batch_of(REVIEWS, device)[positions]) == REVIEWS | {"ids": [[8, 7], [], [9]]}


@pytest.mark.parametrize("columns", [DOCUMENTS, REVIEWS])
def test_copies_keep_them(device, columns):
    batch = batch_of(columns, device)
    host = batch.to_device("cpu")
    for same in (
        Batch(batch),
        Batch.concat([batch[:1], batch[:0], batch[1:]]),
        copy.copy(batch),
        copy.deepcopy(host),
        pickle.loads(pickle.dumps(host)),
        host.to_device(device.name, out=Batch({})),
        batch.select(*batch),
    ):
        assert (listed(same), same.per_sequence) == (columns, batch.per_sequence)


@pytest.mark.parametrize("columns", [DOCUMENTS, REVIEWS])
def test_polars_keeps_them(device, columns, pl):
    batch = batch_of(columns, device)
    same = Batch.from_arrow(pl.DataFrame(batch))
    assert (listed(same), same.per_sequence) == (columns, batch.per_sequence)


def test_vectors_come_back_through_parquet(tmp_path):
    fields = {"ids": [1, 2, 3, 4], "vector": np.array([[1.0, 2], [3, 4]])}
    pq.write_table(Batch(fields, [0, 2, 4], per_sequence=["vector"]).to_arrow(), tmp_path / "batch.parquet")
    back = Batch.from_arrow(pq.read_table(tmp_path / "batch.parquet"))
    np.testing.assert_array_equal(back["vector"], fields["vector"], strict=True)


def test_a_sparse_field():
    batch = Batch({"classes": scipy.sparse.eye(2, format="csr")}, [0, 3, 3], per_sequence=["classes"])
    assert pickle.loads(pickle.dumps(batch[::-1]))["classes"].toarray().tolist() == [[0, 1], [1, 0]]


def test_concat_does_not_mix_rows_and_sequences():
    with pytest.raises(ValueError, match="per_sequence must be the same in all"):
        Batch.concat([Batch({"a": [1]}, [0, 1]), Batch({"a": [1]}, [0, 1], per_sequence=["a"])])


def test_new_sequences_get_an_entry_for_each_row(device):
    regrouped = listed(Batch.group_by(batch_of(DOCUMENTS, device), "title"))
    assert regrouped["document"] == [[1] * 3, [2] * 5, [3] * 3]
    assert regrouped["sentence"] == [[word // 10 for word in words] for words in regrouped["word"]]
    steps = [batch_of(REVIEWS, device)] * 2
    assert listed(Batch.from_steps(steps, [2, 1], [0, 2])) == {"ids": [[9, 8]], "label": [[2, 1]]}


def test_the_views_show_each_entry_beside_its_sequences():
    assert "label: int64 per sequence = [1, 0, 2]" in repr(Batch.from_arrow(REVIEWS))
    batch = Batch.from_arrow({"title": ["one", "none", "two"], "word": [[[1], [2]], [], [[3]]]})
    assert "per sequence of level 0 = ['one', 'none', 'two']" in repr(batch)
    lines = batch._repr_html_().split("<tr")[2:]
    assert [("one" in line.replace("none", ""), "two" in line) for line in lines] == [(1, 0), (1, 0), (0, 1)]
