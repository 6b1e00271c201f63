"""Filtering, ordering and slicing a batch by rows, against nested Python lists."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuseq import Batch, LoD, Ragged
from tests.batch.samples import contents, sample, values
from tests.layout.strategies import level_lengths, nested, row_numbers


def sequences_of(levels):
    return row_numbers(levels[-1:])


@given(levels=level_lengths(), data=st.data())
def test_a_mask_filters_rows(device, levels, data):
    batch, rows = sample(device, levels), sum(levels[-1])
    flags = data.draw(st.lists(st.booleans(), min_size=rows, max_size=rows))
    mask = Ragged(np.array(flags, bool), batch.lod)
    expected = nested([[n for n in sequence if flags[n]] for sequence in sequences_of(levels)], levels[:-1])
    assert contents(device, batch[mask]) == contents(device, batch[device.put(mask)]) == expected


def test_a_mask_of_fewer_levels_filters_inner_sequences(device):
    batch = sample(device, [[2, 0, 1], [1, 3, 2]])
    assert contents(device, batch[batch["ids"].sum(axis=2) > 0]) == [[[1, 2, 3]], [], [[4, 5]]]


@given(levels=level_lengths(), data=st.data())
def test_positions_order_and_repeat_rows(device, levels, data):
    batch = sample(device, levels)
    picks = [data.draw(st.lists(st.integers(-n, n - 1), max_size=5)) if n else [] for n in levels[-1]]
    lod = LoD.from_lengths(*levels[:-1], list(map(len, picks)))
    index = Ragged(np.array([at for pick in picks for at in pick], np.int32), lod)
    expected = [[sequence[at] for at in pick] for sequence, pick in zip(sequences_of(levels), picks, strict=True)]
    assert contents(device, batch[device.put(index)]) == nested(expected, levels[:-1])


@given(levels=level_lengths(), spans=st.lists(st.slices(6), min_size=1, max_size=4))
def test_slices_apply_an_axis_at_a_time(device, levels, spans):
    def sliced(entries, spans):
        return [sliced(entry, spans[1:]) for entry in entries[spans[0]]] if spans else entries

    spans = spans[: len(levels) + 1]
    assert contents(device, sample(device, levels)[tuple(spans)]) == sliced(row_numbers(levels), spans)


def test_a_position_drops_its_axis_but_a_sequences_number_does_not(device):
    batch = sample(device, [[4, 1, 2]], data_id=3, frame_shape=(1, 3))
    last = batch[:, -1]
    assert (contents(device, last), last.lod, last.data_id, last.frame_shape) == ([3, 4, 6], None, 3, (1, 3))
    assert contents(device, batch[0, -3:]) == [[1, 2, 3]]
    assert contents(device, batch[-1, 0]) == [5]
    assert contents(device, batch[[2, 0], [1, 2]]) == [6, 2]
    assert contents(device, batch[batch.lengths > 1, :1]) == [[0], [5]]
    assert contents(device, batch[:, [0, -1]]) == [[0, 3], [4, 4], [5, 6]]


def test_one_field_filters_and_orders_the_others(device):
    batch = sample(device, [[4, 0, 3]])
    assert contents(device, batch[batch["strs"] != "row 1"]) == [[0, 2, 3], [], [4, 5, 6]]
    assert contents(device, batch[np.argsort(-batch["ids"], axis=1)][:, :2]) == [[3, 2], [], [6, 5]]
    assert contents(device, batch[Ragged.from_list([[], [], []])]) == [[], [], []]


@pytest.mark.parametrize("kind", ["slice", "mask on the host", "mask on the GPU", "positions on the GPU"])
def test_more_fields_cost_no_more_uploads_or_synchronisations(emulated, kind):
    def cost(count):
        lod, numbers = LoD([0, 4, 6]), np.arange(6)
        fields = {f"ids {n}": emulated.put(numbers) for n in range(count)}
        batch = Batch(fields | {f"words {n}": list("abcdef") for n in range(count)}, lod)
        key = Ragged(numbers % 2 == 0 if "mask" in kind else numbers % 2, lod)
        key = np.s_[:, -3:] if kind == "slice" else emulated.put(key) if "GPU" in kind else key
        record = emulated.emulator.start_record()
        picked = batch[key]
        spent = record.uploads, record.waits
        assert ["abcdef"[n] for n in values(picked, "ids 0").tolist()] == values(picked, "words 0").tolist()
        return spent

    assert cost(1) == cost(4)
    assert cost(1)[1] == {"mask on the GPU": 2, "positions on the GPU": 1}.get(kind, 0)


def test_lengths_are_the_last_levels():
    assert Batch({}, LoD.from_lengths([2, 1], [4, 0, 3])).lengths.tolist() == [4, 0, 3]
    with pytest.raises(ValueError, match="no offsets"):
        _ = Batch({"a": [1]}).lengths


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (Ragged([True] * 3, [0, 1, 3]), ValueError, "the batch and the mask have different offsets: sequence 0"),
        (Ragged([0], [0, 1]), ValueError, "the batch has 2 sequences, but the index has 1"),
        (Ragged([0, 1], [0, 1, 2]), IndexError, "index 1 is out of range for sequence 1, which has length 1"),
        (Ragged(np.ones((3, 3), bool), [0, 2, 3]), IndexError, r"one entry per row, but has rows of shape \(3,\)"),
        (Ragged([0.0, 0.0], [0, 1, 2]), IndexError, "booleans, or one integer per row"),
        (["ids", "strs"], IndexError, r"batch.select\(\*names\)"),
        (np.ones(3, bool), IndexError, r"but there are 2 sequences; .* Ragged\(mask, x.lod\)"),
        (np.s_[:, 1], IndexError, "out of range for sequence 1"),
        (np.s_[:, :, 0], IndexError, "up to 2 indices.*take a field first"),
        (np.s_[..., 0], IndexError, "no ellipsis"),
        (np.s_[:, "ids"], IndexError, "batch.select"),
        (np.s_[:, [True, False]], IndexError, "must be a Ragged"),
    ],
)
def test_a_bad_index_is_explained(host, key, error, message):
    with pytest.raises(error, match=message):
        sample(host, [[2, 1]])[key]


def test_a_batch_without_offsets_takes_no_ragged_index():
    with pytest.raises(IndexError, match="no offsets"):
        Batch({"a": [1]})[Ragged([True], [0, 1])]


def test_a_mask_on_a_gpu_does_not_pull_the_fields_there(gpu):
    mask = gpu.put(Ragged([True, False], [0, 2]))
    with pytest.raises(ValueError, match=f"field 'a' is on cpu, but the index is on {gpu.name}"):
        Batch({"a": [1, 2]}, [0, 2])[mask]
    assert Batch({"a": ["x", "y"]}, [0, 2])[mask]["a"].tolist() == [["x"]]
