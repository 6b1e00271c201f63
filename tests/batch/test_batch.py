import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import cuseq
from cuseq import Batch, LoD, Ragged
from tests.batch.samples import contents, fields_of, sample, values
from tests.layout.strategies import as_lists, level_lengths, row_numbers

NESTED = [[2, 0, 1], [4, 5, 3]]


def test_fields_are_kept_as_given():
    ids, lod = np.arange(3), LoD([0, 1, 3])
    batch = Batch({"ids": ids, "words": ["a", "b\0", "北京"]}, lod, data_id=4, frame_shape=[2, 3])
    assert batch["ids"].values is ids
    assert batch["ids"].lod is batch.lod is lod
    assert as_lists(batch["words"]) == [["a"], ["b\0", "北京"]]
    assert (len(batch), list(batch), "ids" in batch, "other" in batch) == (2, ["ids", "words"], True, False)
    assert (batch.data_id, batch.frame_shape, batch.device) == (4, (2, 3), "cpu")
    assert Batch({"ids": ids})["ids"] is ids


def test_ragged_fields_bring_their_offsets(device):
    batch = sample(device, NESTED)
    assert contents(device, Batch({**batch, "more": values(batch, "ids")})) == row_numbers(NESTED)


def test_select_shares_the_fields_and_keeps_the_rest():
    batch = Batch(fields_of(range(3)), [0, 3], data_id=2, frame_shape=(1, 3))
    chosen = batch.select("value", "ids")
    assert (list(chosen), chosen.lod, chosen.data_id, chosen.frame_shape) == (["value", "ids"], batch.lod, 2, (1, 3))
    assert chosen["ids"].values is batch["ids"].values
    with pytest.raises(KeyError, match="no field 'grad'"):
        batch.select("grad")


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ([{"a": [1, 2], "b": ["x"]}], {}, ValueError, "field 'b' has 1 rows, but field 'a' has 2"),
        ([{"a": [1, 2]}, [0, 3]], {}, ValueError, "field 'a' has 2 rows, but the lengths add up to 3"),
        ([{"a": Ragged([1, 2], [0, 1, 2])}, [0, 2, 2]], {}, ValueError, "field 'a' and lod have different offsets"),
        ([{"a": 1}], {}, ValueError, "at least one dimension"),
        ([{"a": scipy.sparse.eye(2, format="coo")}], {}, TypeError, "tocsr"),
        ([{0: [1]}], {}, TypeError, "name must be a string"),
        ([[1, 2]], {}, TypeError, "must be a dict"),
        ([{}], {"data_id": 0.5}, TypeError, "data_id must be an integer"),
        ([{}], {"frame_shape": (2, 2, 3)}, ValueError, r"must be \(height, width\)"),
    ],
)
def test_a_bad_batch_is_named(arguments, options, error, message):
    with pytest.raises(error, match=message):
        Batch(*arguments, **options)


def test_fields_share_a_device(gpu):
    with pytest.raises(ValueError, match=f"field 'a' is on cpu, but field 'b' is on {gpu.name}"):
        Batch({"a": np.zeros(1), "b": gpu.put(np.zeros(1))})
    with pytest.raises(ValueError, match=f"field 'ids' has .* on {gpu.name} in batch 1"):
        Batch.concat([Batch(fields_of([0])), sample(gpu, rows=1)])


@given(levels=level_lengths(), has_lod=st.booleans(), data=st.data())
def test_indexing_equals_that_of_lists(device, levels, has_lod, data):
    batch = sample(device, levels) if has_lod else sample(device, rows=len(levels[0]))
    expected = row_numbers(levels) if has_lod else list(range(len(levels[0])))
    count = len(expected)
    span = data.draw(st.slices(count + 2))
    assert contents(device, batch[span]) == expected[span]
    numbers = data.draw(st.lists(st.integers(-count, count - 1), max_size=5)) if count else []
    assert contents(device, batch[numbers]) == [expected[n] for n in numbers]
    assert [contents(device, batch[n]) for n in numbers] == [[expected[n]] for n in numbers]
    mask = np.arange(count) % 2 == 0
    assert contents(device, batch[device.put(mask)]) == expected[::2]


def test_a_range_views_every_field_and_restarts_both_levels(device):
    batch = sample(device, NESTED, data_id=3, frame_shape=(1, 3))
    part = batch[2:]
    assert (part.lod, part.data_id, part.frame_shape) == (LoD([0, 1], [0, 3]), 3, (1, 3))
    assert all(device.xp.may_share_memory(values(part, name), values(batch, name)) for name in ("ids", "value"))
    assert device.xp.may_share_memory(values(part, "in").data, values(batch, "in").data)
    assert np.shares_memory(values(part, "strs"), values(batch, "strs"))


@pytest.mark.parametrize("key", [3, [0, -4], [True], [0.0], (0, 2), (0, 0, 0, 0)])
def test_a_bad_index_raises(numpy, key):
    with pytest.raises(IndexError):
        sample(numpy, NESTED)[key]


@given(levels=level_lengths(), has_lod=st.booleans(), cuts=st.lists(st.integers(0, 6), max_size=3))
def test_concat_undoes_slicing(device, levels, has_lod, cuts):
    batch = sample(device, levels, data_id=7) if has_lod else sample(device, rows=6, data_id=7)
    edges = [0, *sorted(cuts), None]
    joined = Batch.concat(batch[edges[n] : edges[n + 1]] for n in range(len(edges) - 1))
    assert (contents(device, joined), joined.lod, joined.data_id) == (contents(device, batch), batch.lod, 7)


def test_concat_never_cuts_a_string_short():
    batches = [Batch({"s": strings}) for strings in (np.array(["a"]), [], np.array(["longer"]), ["longest of all"])]
    assert Batch.concat(batches)["s"].tolist() == ["a", "longer", "longest of all"]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Batch({"a": [1]}, [0, 1], data_id=1), "batch 1 has data_id 1, but batch 0 has 0"),
        (Batch({"a": [1]}, [0, 1], frame_shape=(1, 1)), "batch 1 has frame_shape"),
        (Batch({"b": [1]}, [0, 1]), r"batch 1 has fields \['b'\]"),
        (Batch({"a": [1]}), "batch 1 has no offsets"),
        (Batch({"a": [1]}, LoD([0, 1], [0, 1])), "different numbers of levels"),
        (Batch({"a": [1.5]}, [0, 1]), "field 'a' has float64 rows"),
        (Batch({"a": [[1, 2]]}, [0, 1]), r"rows of shape \(2,\) in batch 1"),
    ],
)
def test_concat_names_a_mismatch(other, message):
    with pytest.raises(ValueError, match=message):
        Batch.concat([Batch({"a": [1]}, [0, 1]), other])


def test_concat_needs_batches():
    with pytest.raises(ValueError, match="at least one"):
        Batch.concat([])
    with pytest.raises(TypeError, match=r"batches\[0\] must be a Batch"):
        Batch.concat([{"a": [1]}])


@given(levels=level_lengths(), data=st.data())
def test_from_steps_equals_a_loop(device, levels, data):
    steps = [sample(device, rows=step + 1, first=10 * step) for step in range(4)]
    picks = [(step, data.draw(st.integers(0, step))) for length in levels[-1] for step in range(length)]
    lod = LoD.from_lengths(*levels)
    batch = Batch.from_steps(steps, [row for _, row in picks], lod)
    assert batch.lod is lod
    assert contents(device, Batch({name: values(batch, name) for name in batch})) == [10 * t + row for t, row in picks]


def test_from_steps_checks_each_row_against_its_own_step(device):
    steps = [sample(device, rows=1), sample(device, rows=3)]
    with pytest.raises(IndexError, match=r"select_rows\[2\] is 1, but batch 0 has 1 rows"):
        Batch.from_steps(steps, [0, 2, 1], [0, 2, 3])
    with pytest.raises(IndexError, match=r"select_rows\[1\] is -1"):
        Batch.from_steps(steps, [0, -1], [0, 2])
    with pytest.raises(ValueError, match="sequence 0 has length 3, but there are 2 batches"):
        Batch.from_steps(steps, [0, 0, 0], [0, 3])
    with pytest.raises(ValueError, match="select_rows has 1 rows"):
        Batch.from_steps(steps, [0], [0, 2])


def test_adjacent_batches_group_by_data_id_and_minus_one_stands_alone():
    batches = [Batch({}, data_id=data_id) for data_id in (0, 0, 1, -1, -1, 1, 1, 0)]
    groups = [[batches.index(batch) for batch in group] for group in Batch.group_by_data_id(batches)]
    assert groups == [[0, 1], [2], [3], [4], [5, 6], [7]]
    assert Batch.group_by_data_id([]) == []


def test_a_sparse_field_selects_multiplies_and_moves(device):
    x, dense = sample(device, NESTED)["in"], fields_of(range(12))["in"].toarray()
    weights = np.arange(16.0).reshape(8, 2)
    assert (len(x), x.device, x.ndim, x.lod) == (3, device.name, 4, LoD.from_lengths(*NESTED))
    assert device.get(x @ device.put(weights)).values.tolist() == (dense @ weights).tolist()
    assert device.get(x.segment_ids()).tolist() == [0] * 4 + [1] * 5 + [2] * 3
    assert x[[2]].to_device("cpu").values.toarray().tolist() == dense[9:].tolist()
    assert x.to_device("cpu").to_list()[0][1].toarray().tolist() == dense[4:9].tolist()
    assert x[:, :, 1:2].to_device("cpu").values.toarray().tolist() == dense[[1, 5, 10]].tolist()
    assert x.to_device("cpu")[2, 0, -1].toarray().tolist() == dense[11:].tolist()
    for refused in (x.sum, x.to_padded, x.to_arrow, lambda: x + 1, lambda: np.exp(x)):
        with pytest.raises(TypeError, match="field is sparse"):
            refused()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: cuseq.softmax(x, axis=1),
        lambda x: cuseq.logsumexp(x, axis=1),
        cuseq.to_time_major,
        lambda x: cuseq.from_time_major(x.values, x.lod),
        lambda x: cuseq.gru(x, np.ones((3, 8)), np.ones((3, 1))),
        lambda x: cuseq.gru(x.values, np.ones((3, 8)), np.ones((3, 1)), lengths=x.lengths),
        lambda x: cuseq.viterbi(x, np.ones((8, 8))),
        lambda x: cuseq.fill_packs(x, cuseq.pack(x.lengths, 4), 4),
        lambda x: cuseq.gather_rows(x.values, [0]),
        lambda x: cuseq.gather_rows(np.ones(2), x),
        lambda x: cuseq.segment_reduce(x.values, x.lengths, "sum"),
        lambda x: cuseq.paddle.sequence_pool(x, "sum"),
        lambda x: cuseq.paddle.sequence_expand_as(x, Ragged([1, 2, 3], [0, 1, 2, 3])),
        lambda x: Ragged(x.values, x.lod),
        lambda x: Ragged(np.ones((3, 8)), x.lod) + x,
    ],
)
def test_functions_say_that_a_sparse_field_must_be_dense(device, call):
    with pytest.raises(TypeError, match=r"sparse.*toarray\(\)"):
        call(sample(device, [[2, 1]])["in"])


def test_offsets_may_be_a_list_of_levels():
    lod = LoD([0, 2], [0, 1, 3])
    assert Batch({"a": [1, 2, 3]}, [[0, 2], [0, 1, 3]]).lod == Ragged([1, 2, 3], lod.levels).lod == lod
    assert Ragged.from_lengths([1, 2, 3], lod).lod is lod


def test_select_takes_names_one_by_one():
    with pytest.raises(TypeError, match=r"must be a string, not \['a'\]"):
        Batch({"a": [1]}).select(["a"])


def test_concat_does_not_pad_many_strings_to_a_long_one():
    parts = [Batch({"word": np.array(words)}) for words in (["a"] * 2000, ["b" * 1000])]
    words = Batch.concat(parts)["word"]
    assert (words.dtype, words.tolist()) == (object, ["a"] * 2000 + ["b" * 1000])
