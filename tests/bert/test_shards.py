import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cuseq import Batch
from cuseq.bert import process_eval_inputs, read_shard, to_eval_rows, to_trainer_block
from tests.bert.reference import blocks_of, rows_of

WIDTH = 6
DTYPES = {"input_ids": "i2", "segment_ids": "i1", "masked_lm_positions": "i2", "masked_lm_ids": "i2"}
SAMPLES = {
    "input_ids": [[101, 5, 102], [101, 6, 7, 8, 9, 102], [], [101, 102]],
    "segment_ids": [[0, 0, 1], [0, 0, 0, 1, 1, 1], [], [0, 1]],
    "masked_lm_positions": [[1], [2, 5], [], [0]],
    "masked_lm_ids": [[50], [70, 30000], [], [99]],
    "next_sentence_labels": [1, 0, 0, 1],
}
LABELS = [[0, 50, 0], [0, 0, 70, 0, 0, 30000], [], [0, 0]]
either_layout = pytest.mark.parametrize("fixed", [True, False])


def padded(rows, dtype=int):
    return np.array([[*row, *[0] * (WIDTH - len(row))] for row in rows], dtype).reshape(-1, WIDTH)


def write(folder, fixed, options=(), **changes):
    keys = SAMPLES | ({"input_mask": [[1] * len(ids) for ids in SAMPLES["input_ids"]]} if fixed else {}) | changes
    with h5py.File(folder / "part.hdf5", "w") as file:
        for key, rows in keys.items():
            dtype = DTYPES.get(key, "i1")
            if rows is None:
                continue
            if key == "next_sentence_labels" or isinstance(rows, np.ndarray):
                file[key] = rows if isinstance(rows, np.ndarray) else np.array(rows, dtype)
            elif fixed:
                file.create_dataset(key, data=padded(rows, dtype), **dict(options))
            else:
                dataset = file.create_dataset(key, (len(rows),), h5py.vlen_dtype(dtype))
                for number, row in enumerate(rows):
                    dataset[number] = row
    return folder / "part.hdf5"


def listed(field):
    return [sequence.tolist() for sequence in field.to_list()]


@either_layout
@pytest.mark.parametrize(("start", "stop"), [(0, None), (1, 3), (1, 2), (2, 3), (2, 2), (3, 99), (9, None)])
def test_a_range_of_either_layout(tmp_path, fixed, start, stop):
    batch = read_shard(write(tmp_path, fixed), start, stop)
    repeated = [[1, 1, 1], [0] * 6, [], [1, 1]]
    expected = SAMPLES["input_ids"], SAMPLES["segment_ids"], LABELS, repeated
    assert list(batch) == ["input_ids", "segment_ids", "masked_lm_labels", "next_sentence_labels"]
    assert [listed(batch[name]) for name in batch] == [rows[start:stop] for rows in expected]
    assert [batch[name].dtype for name in batch] == [np.int16, np.int8, np.int16, np.int8]


def test_a_mask_with_holes_keeps_labels_on_their_tokens(tmp_path):
    batch = read_shard(write(tmp_path, True, input_mask=[[0, 1, 1], [1, 0, 1, 0, 0, 1], [], [1]]))
    assert listed(batch["input_ids"]) == [[5, 102], [101, 7, 102], [], [101]]
    assert listed(batch["masked_lm_labels"]) == [[50, 0], [0, 70, 30000], [], [0]]


@either_layout
def test_a_range_reads_only_that_range(tmp_path, fixed, monkeypatch):
    path = write(
        tmp_path,
        fixed,
        **{key: rows * 500 for key, rows in SAMPLES.items()},
        **({"input_mask": [[1] * 6] * 2000} if fixed else {}),
    )
    keys, read = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda self, key: keys.append(key) or read(self, key))
    assert len(read_shard(path, 1000, 1003)) == 3
    assert keys == [slice(1000, 1003)] * (5 + fixed)


@either_layout
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"masked_lm_ids": None}, "sample 1 has no masked_lm_ids"),
        ({"next_sentence_labels": [1, 0, 0]}, "sample 3 has no next_sentence_labels"),
        ({"masked_lm_positions": [[1], [2, 5], [], [2]]}, "sample 3 has masked position 2, .* its 2 tokens"),
        ({"masked_lm_positions": [[1], [2, 6], [], []]}, "sample 1 has masked position 6"),
        ({"masked_lm_positions": [[1], [-1], [], []]}, "sample 1 has masked position -1"),
        ({"masked_lm_ids": np.ones((4, 1), int)}, "sample 1 has 2 masked_lm_positions, but 1 masked_lm_ids"),
        ({"segment_ids": np.ones((4, 7), int)}, "sample 1 has 7 segment_ids for 6 input_ids"),
        ({"segment_ids": np.ones((4, 6))}, "sample 1 has segment_ids of the wrong kind: float64"),
    ],
)
def test_a_bad_shard_names_the_file_and_the_sample(tmp_path, fixed, changes, message):
    with pytest.raises(ValueError, match=f"part.hdf5: {message}"):
        read_shard(write(tmp_path, fixed, **changes), 1)


def test_the_fixed_layout_needs_its_mask(tmp_path):
    with pytest.raises(ValueError, match="sample 0 has no input_mask"):
        read_shard(write(tmp_path, True, input_mask=None))


@either_layout
def test_a_truncated_or_missing_file(tmp_path, fixed):
    path = write(tmp_path, fixed)
    whole = path.read_bytes()
    for size in (0, 50, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"part.hdf5: sample 2 and those after it cannot be read"):
            read_shard(path, 2)
    with pytest.raises(FileNotFoundError, match="absent"):
        read_shard(tmp_path / "absent.hdf5")


def test_a_damaged_chunk_spoils_only_its_own_samples(tmp_path):
    path = write(tmp_path, True, {"chunks": (1, WIDTH), "compression": "gzip"})
    with h5py.File(path) as file:
        chunk = file["input_ids"].id.get_chunk_info(2)
    with path.open("r+b") as file:
        file.seek(chunk.byte_offset)
        file.write(bytes(chunk.size))
    assert len(read_shard(path, 0, 2)) == 2
    with pytest.raises(ValueError, match=r"part.hdf5: sample 2 has damaged input_ids"):
        read_shard(path, 1)


@pytest.mark.parametrize("dtype", [np.int16, np.int64])
def test_from_a_shard_to_the_flat_layouts(device, tmp_path, dtype):
    lengths = list(map(len, SAMPLES["input_ids"]))
    fields = SAMPLES["input_ids"], SAMPLES["segment_ids"], [[1] * length for length in lengths], LABELS
    samples = list(zip(*map(padded, fields), SAMPLES["next_sentence_labels"], lengths, strict=True))
    batch = read_shard(write(tmp_path, False)).to_device(device.name)
    assert_array_equal(
        device.get(to_trainer_block(batch, WIDTH, dtype=dtype)), blocks_of([samples], dtype), strict=True
    )
    assert_array_equal(device.get(to_eval_rows(batch, WIDTH, dtype=dtype)), rows_of(samples, dtype), strict=True)
    assert to_eval_rows(batch[:0], WIDTH).shape == (0, 4 * WIDTH + 2)


def test_what_does_not_fit_the_flat_layouts_is_refused(device, tmp_path):
    batch = read_shard(write(tmp_path, False))
    wide = Batch({**batch, "input_ids": np.arange(11) + 32_765}).to_device(device.name)
    with pytest.raises(ValueError, match="sample 1 has input_ids that int16 cannot hold"):
        to_trainer_block(wide, WIDTH)
    with pytest.raises(ValueError, match="sequence 1 has length 6"):
        to_trainer_block(batch, 5)
    with pytest.raises(ValueError, match="no field 'segment_ids'"):
        to_eval_rows(batch.select("input_ids"), WIDTH)


@pytest.mark.parametrize("key", ["input_ids", "masked_lm_positions", "masked_lm_ids"])
def test_the_other_byte_order_is_read_right_or_refused(tmp_path, monkeypatch, key):
    monkeypatch.setitem(DTYPES, key, np.dtype("i2").newbyteorder())
    batch = read_shard(write(tmp_path, True))
    assert [listed(batch["input_ids"]), listed(batch["masked_lm_labels"])] == [SAMPLES["input_ids"], LABELS]
    with pytest.raises(ValueError, match=f"part.hdf5: sample 0 has variable-length {key} in a foreign byte order"):
        read_shard(write(tmp_path, False))


@either_layout
@pytest.mark.parametrize("key", SAMPLES)
@pytest.mark.parametrize("position", [0, 5])
def test_a_damaged_key_name(tmp_path, fixed, key, position):
    path = write(tmp_path, fixed)
    data = bytearray(path.read_bytes())
    data[data.index(key.encode()) + position] ^= 0xFF
    path.write_bytes(data)
    with pytest.raises(ValueError, match=r"part.hdf5: sample 0 has no \w+: the file holds .*\\x"):
        read_shard(path)


def test_hugging_faces_no_label_is_no_label(device):
    fields = {"input_ids": [101, 103, 102], "segment_ids": [0] * 3, "masked_lm_labels": [-100, 7, -100]}
    batch = Batch(fields | {"next_sentence_labels": [1] * 3}, [0, 3]).to_device(device.name)
    (step,), _ = process_eval_inputs(to_eval_rows(batch, 4), 4, 1, need_sort=False)
    assert (step.masked_lm_ids.tolist(), step.num_valid.tolist()) == ([7], [1])
    assert batch["masked_lm_labels"].tolist() == [[-100, 7, -100]]


def test_an_additive_mask_is_refused(tmp_path):
    mask = np.where(padded(SAMPLES["input_ids"]) != 0, 0, -10_000)
    with pytest.raises(ValueError, match="sample 2 has a negative input_mask"):
        read_shard(write(tmp_path, True, input_mask=mask), 1)


def test_a_next_sentence_label_for_each_sample(device):
    fields = {
        "input_ids": [101, 102],
        "segment_ids": [0, 1],
        "masked_lm_labels": [0, 7],
        "next_sentence_labels": [0, 1],
    }
    batch = Batch(fields, [0, 2, 2], per_sequence=["next_sentence_labels"]).to_device(device.name)
    assert to_eval_rows(batch, 2).tolist() == [[101, 102, 0, 1, 1, 1, 0, 7, 0, 2], [0] * 8 + [1, 0]]
    with pytest.raises(TypeError, match="'segment_ids' must hold one integer for each token, not for each sample"):
        to_eval_rows(Batch(fields, [0, 2, 2], per_sequence=["segment_ids"]), 2)
