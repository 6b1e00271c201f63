"""What another format cannot hold is refused."""

import datetime

import numpy as np
import pytest

from cuseq import Batch, Ragged

pa = pytest.importorskip("pyarrow")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize(
    "lists", [[[b"a\0b"], [b"", b"\0c"]], [[b"a\0"], []], [["a\0b"]], [["a\0"]], [[[b"a\0b", b"c"]]]]
)
def test_nul_bytes_go_out_and_come_back(lists):
    x = Ragged.from_list(lists)
    assert x.to_arrow().to_pylist() == Ragged.from_arrow(x.to_arrow()).to_arrow().to_pylist() == lists
    pytest.importorskip("awkward")
    assert x.to_awkward().to_list() == lists


@pytest.mark.parametrize("time", [np.array([1], "M8[15s]"), np.array([1], "m8[2ms]"), np.array([2**32], "M8[D]")])
def test_times_that_arrow_would_change_are_refused(time):
    with pytest.raises(TypeError, match="Arrow has no type for these"):
        Ragged(time, [0, 1]).to_arrow()


def test_objects_keep_their_zone_and_nanoseconds():
    pandas = pytest.importorskip("pandas")
    column = pandas.Series(pandas.to_datetime([1], unit="ns", utc=True)).dt.tz_convert("Asia/Tokyo")
    times = Ragged(column.to_numpy(), [0, 1]).to_arrow().values
    assert (times.type, times.cast(pa.int64()).to_pylist()) == (pa.timestamp("ns", "Asia/Tokyo"), [1])
    durations = Ragged(np.array([pandas.Timedelta(1, "ns")], object), [0, 1]).to_arrow().values
    assert durations.equals(pa.array([1], pa.duration("ns")))


@pytest.mark.parametrize(
    "other", [5, datetime.date(2025, 1, 1), datetime.datetime(2025, 1, 1, tzinfo=datetime.timezone.utc)]
)
def test_objects_that_arrow_would_take_for_the_first_ones_kind_are_refused(other):
    times = [datetime.datetime(2025, 1, 1, 8), other]
    for convert in (Batch({"t": np.array(times)}).to_arrow, lambda: Batch.from_arrow({"t": [times]})):
        with pytest.raises(TypeError, match="mixes integers, dates, or timestamps with and without a zone"):
            convert()


def test_a_time_of_day_does_not_lose_its_zone():
    with pytest.raises(TypeError, match="times of day have no time zone"):
        Batch({"t": [datetime.time(8, tzinfo=datetime.timezone.utc)]}).to_arrow()


def test_days_go_to_arrow():
    days = Ragged(np.array(["2024-02-29", "NaT"], "M8[D]"), [0, 2])
    assert days.to_arrow().to_pylist() == [[datetime.date(2024, 2, 29), None]]


@pytest.mark.parametrize(
    ("package", "export"),
    [
        ("pyarrow", lambda x: x.to_arrow().values.to_pylist()),
        ("awkward", lambda x: x.to_awkward().to_list()[0]),
        ("torch", lambda x: x.to_jagged().values().tolist()),
        ("torch", lambda x: x.to_packed().data.tolist()),
    ],
)
def test_the_other_byte_order_goes_out_as_the_same_numbers(package, export):
    pytest.importorskip(package)
    assert export(Ragged(np.array([101, 103, 102], np.dtype(np.int16).newbyteorder()), [0, 3])) == [101, 103, 102]


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("thing", [Ragged([1], [0, 1]), Batch({"x": [1]}), Batch({"x": [1]}, [0, 1])])
def test_numpy_refuses_to_save_and_leaves_the_file_alone(tmp_path, save, thing):
    path = tmp_path / ("earlier.npy" if save is np.save else "earlier.npz")
    path.write_bytes(b"earlier")
    with pytest.raises(TypeError, match=r"does not take a (Batch|Ragged);"):
        save(path, thing)
    assert path.read_bytes() == b"earlier"


def test_a_batch_is_not_taken_for_an_array_of_its_names():
    for convert in (np.asarray, lambda batch: Ragged(batch, [0, 1]), lambda batch: Batch({"inner": batch})):
        with pytest.raises(TypeError, match="a Batch is not an array"):
            convert(Batch({"x": [1]}))
