"""A `Batch` keeps the time zone of a column. Outside one, UTC is read and any other zone is refused."""

import copy
import datetime
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cuseq import Batch, Ragged

pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")

pytestmark = pytest.mark.filterwarnings("error")

TIMES = pd.to_datetime(["2025-01-02 08:00", "2025-01-01 08:00", None]).as_unit("us").tz_localize("Asia/Tokyo")
FRAME = pd.DataFrame({"user": [1, 1, 2], "time": TIMES})
TOKYO = pa.timestamp("us", "Asia/Tokyo")
GROUPED = pa.array([[TIMES[1], TIMES[0]], [None]], pa.list_(TOKYO))


def events():
    return Batch.group_by(FRAME, "user", order_by="time")


def times_of(batch):
    return batch.to_arrow()["time"].combine_chunks()


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pl.from_pandas,
        pa.table,
        dict,
        lambda frame: frame.set_index("time"),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: Batch(dict(frame)),
        lambda frame: Batch(pl.from_pandas(frame).to_dict()),
        Batch.from_arrow,
    ],
)
def test_eight_in_tokyo_stays_eight_in_tokyo(convert):
    batch = Batch.group_by(convert(FRAME), "user", order_by="time")
    assert batch["time"].values[0] == np.datetime64("2024-12-31T23:00")
    assert times_of(batch).equals(GROUPED)


def test_copies_keep_the_zone(device, tmp_path):
    batch = events().to_device(device.name)
    naive = Batch({"time": np.zeros(9, "M8[us]")})
    pq.write_table(batch.to_arrow(), tmp_path / "events.parquet")
    for same in (
        batch[[1, 0]][::-1],
        batch[batch["user"] > 0],
        Batch.concat([batch[:1], batch[1:]]),
        Batch({**batch, "more": batch["user"] + 1}),
        batch.to_device(device.name, out=naive),
        copy.deepcopy(events()),
        *(pickle.loads(pickle.dumps(events(), protocol)) for protocol in (2, 5)),
        Batch.from_arrow(pq.read_table(tmp_path / "events.parquet")),
        Batch.from_arrow(pl.DataFrame(batch)),
    ):
        assert times_of(same).equals(GROUPED)
    assert times_of(batch[:, 0]).type == times_of(batch[:0, 0]).type == TOKYO
    assert batch["time"].to_arrow().equals(GROUPED)


def test_a_reused_buffer_does_not_pass_its_zone_on():
    naive = Batch({"time": np.zeros(2, "M8[us]")})
    assert times_of(naive.to_device("cpu", out=events())).type == pa.timestamp("us")


def test_the_lists_of_pandas_keep_their_zone_and_nanoseconds():
    frame = FRAME.assign(time=TIMES.as_unit("ns") + pd.Timedelta(1, "ns"))
    found = times_of(Batch.from_arrow(frame.groupby("user").agg(list)))
    assert found.flatten().equals(pa.array(frame["time"]))


def test_concat_does_not_mix_zones():
    for zone in ("UTC", None):
        other = Batch.group_by(FRAME.assign(time=TIMES.tz_convert(zone)), "user")
        with pytest.raises(ValueError, match=r"field 'time' has .* but datetime64\[us\] in Asia/Tokyo rows"):
            Batch.concat([events(), other])


def test_the_view_names_the_zone_and_marks_its_values_as_utc():
    assert "time: datetime64[us, Asia/Tokyo] = [2024-12-31T23:00Z, " in repr(events())


@pytest.mark.parametrize(
    "read",
    [
        Ragged.from_arrow,
        Ragged.from_list,
        lambda lists: Ragged.from_list([lists.values.to_pandas()]),
        lambda lists: Ragged(lists.values, [0, 1]),
        lambda lists: Ragged(pl.Series(lists.values), [0, 1]),
        lambda lists: Ragged(lists.values.to_pandas().astype("category"), [0, 1]),
    ],
)
def test_a_lone_ragged_reads_utc_and_refuses_other_zones(read):
    for zone in ("UTC", "+00:00", "Etc/UTC"):
        x = read(pa.array([[3_600_000]], pa.list_(pa.timestamp("ms", zone))))
        assert x.to_arrow().to_pylist() == [[datetime.datetime(1970, 1, 1, 1)]]
    with pytest.raises(ValueError, match=r"timestamps in Asia/Tokyo.*convert them to UTC first, or .* a Batch"):
        read(pa.array([[0]], pa.list_(TOKYO)))
