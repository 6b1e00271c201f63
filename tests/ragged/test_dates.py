"""Dates and durations, with NaT as NumPy treats it."""

import datetime
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import cuseq
from cuseq import Ragged
from tests.ragged.test_along import quietly

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NAT = np.iinfo(np.int64).min
SECOND = np.timedelta64(1, "s")
REDUCTIONS = [np.min, np.max, np.argmin, np.argmax, np.nanmin, np.nanmax]
TRANSFORMS = [np.sort, np.minimum.accumulate, np.maximum.accumulate]
TRANSFORMS.append(lambda x, axis: np.argsort(x, axis, stable=True))


@st.composite
def times(draw, dtypes, counts=(NAT, NAT + 1, -5, 0, 3, 2**53 + 1, 2**63 - 1)):
    lengths, shape = draw(st.lists(st.integers(0, 5), max_size=4)), draw(st.sampled_from([(), (2,)]))
    values = np.random.default_rng(draw(st.integers(0, 99))).choice(counts, (sum(lengths), *shape))
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    return Ragged.from_lengths(values.view(dtype.newbyteorder("=")).astype(dtype), lengths)


def assert_as_numpy(function, x, reduces):
    for ours, sequence in zip(function(x, axis=1), x, strict=True):
        if len(sequence) or not reduces:
            assert_array_equal(ours, quietly(function, sequence.astype(x.dtype.newbyteorder("=")), axis=0), strict=True)


def clicks():
    return Ragged.from_list([["2024-03-02", "2024-03-01"], [], ["2024-01-01", "NaT"]], dtype="M8[s]")


@pytest.mark.parametrize("function", REDUCTIONS + TRANSFORMS)
def test_order(host, function):
    @given(times(["M8[ns]", "m8[s]", ">M8[D]"]))
    def holds(x):
        assert_as_numpy(function, x, function in REDUCTIONS)

    holds()


@pytest.mark.parametrize("function", [np.sum, np.mean, np.cumsum, np.median, np.diff])
def test_durations_add_up(host, function):
    @given(times(["m8[ns]"], counts=(NAT, -5, 0, 3, 4, 8, 2**53 + 1)))
    def holds(x):
        assert_as_numpy(function, x, function not in (np.cumsum, np.diff))

    holds()


@pytest.mark.parametrize("operation", ["sum", "mean", "min", "max"])
def test_rolling(host, operation):
    @given(times(["m8[ms]"], counts=(NAT, -5, 0, 3, 4, 8)))
    def holds(x):
        for ours, sequence in zip(cuseq.rolling(x, 2, operation), x, strict=True):
            for step, found in enumerate(ours):
                assert_array_equal(found, getattr(sequence[max(step - 1, 0) : step + 1], operation)(0), strict=True)

    holds()


def test_an_empty_sequence_gives_nat(host):
    x = clicks()
    assert all(np.isnat(function(x, axis=1)[1]) for function in (np.min, np.max, np.nanmin, np.nanmax, np.median))
    assert x.argmax(axis=1).tolist() == [0, -1, 1]
    assert np.isnat(np.diff(x).mean(axis=1)).tolist() == [False, True, True]


def test_quantiles_of_dates():
    assert np.median(clicks(), axis=1).astype(str).tolist() == ["2024-03-01T12:00:00", "NaT", "NaT"]
    assert np.quantile(clicks(), 0.75, axis=1)[0] == np.quantile(clicks()[0], 0.75)


def test_other_axes():
    x = Ragged(np.array([[3, 1], [2, 5]], "M8[D]"), [0, 2])
    assert_array_equal([x.min(), x.max(), np.nanmax(x)], np.array([1, 5, 5], "M8[D]"), strict=True)
    assert_array_equal(x.max(axis=2).values, x.values.max(axis=1), strict=True)
    assert_array_equal(np.sort(x).values, np.sort(x.values), strict=True)
    assert_array_equal(cuseq.segment_reduce(x.values, [2], "min"), x.values.min(0, keepdims=True), strict=True)


def test_comparing_subtracting_and_indexing():
    x = clicks()
    assert (x > np.datetime64("2024-03-01")).values.tolist() == [True, False, False, False]
    assert (x != x).values.tolist() == np.isnat(x).values.tolist() == [False, False, False, True]
    assert_array_equal(((x - x.min(axis=1, keepdims=True)) / SECOND).values, [86_400, 0, np.nan, np.nan])
    assert x[~np.isnat(x)].lengths.tolist() == [2, 0, 1]
    assert np.array_equal(x[np.argsort(x)], np.sort(x), equal_nan=True)
    assert_array_equal((np.diff(x, prepend=x[:, :1]) / SECOND).values, [0, -86_400, 0, np.nan])
    x[:1, 0] = np.datetime64("2020-01-01")
    assert x[0, 0] == np.datetime64("2020-01-01")


def test_pythons_dates_and_durations_are_operands():
    assert (clicks() > datetime.date(2024, 3, 1)).values.tolist() == [True, False, False, False]
    assert (datetime.datetime(2024, 3, 3) - clicks() > datetime.timedelta(hours=30)).sum(axis=1).tolist() == [1, 0, 1]


def test_pandas_timestamps_keep_their_nanoseconds():
    pandas = pytest.importorskip("pandas")
    x = Ragged.from_list([[1, 2]], dtype="M8[ns]")
    assert (x - pandas.Timestamp(1) == pandas.Timedelta(1)).values.tolist() == [False, True]


def test_numbers_times_pythons_duration_are_durations():
    hours = Ragged.from_list([[0.5], [2]]) * datetime.timedelta(hours=1)
    assert (hours / SECOND).tolist() == [[1800], [7200]]


def test_functions_take_pythons_dates_beside_nanoseconds():
    x, day = Ragged.from_list([["2024-03-01", "2024-03-05"]], dtype="M8[ns]"), datetime.date(2024, 3, 2)
    raised = np.array(["2024-03-02", "2024-03-05"], "M8[ns]")
    for found in (x.clip(day), np.where(x < day, day, x), np.where(x > day, x, day)):
        assert_array_equal(found.values, raised, strict=True)
    assert (np.diff(x, prepend=day) / np.timedelta64(1, "D")).tolist() == [[-1, 4]]
    assert np.isin(x, [day, datetime.date(2024, 3, 5)]).tolist() == [[False, True]]
    assert np.isin(x, datetime.datetime(2024, 3, 1)).tolist() == [[True, False]]


@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[s]"])
def test_pandas_nat_works_with_dates_and_durations(dtype):
    pandas = pytest.importorskip("pandas")
    x = Ragged.from_list([[1, 2]], dtype=dtype)
    assert_array_equal(np.where(x > x.min(), x, pandas.NaT).values, np.array([NAT, 2], dtype), strict=True)


def test_a_time_that_would_wrap_round_is_refused():
    dates = Ragged.from_list([["2024-03-01"]], dtype="M8[ns]")
    assert (dates < datetime.date(2262, 4, 11)).all() and (dates > datetime.date(1677, 9, 22)).all()
    for far in (datetime.date(2262, 4, 12), datetime.date(1677, 9, 21), datetime.datetime.max):
        with pytest.raises(ValueError, match=r"range of nanoseconds.*x.astype\('datetime64\[us\]'\)"):
            _ = dates < far
    assert (dates.astype("datetime64[us]") < datetime.datetime.max).all()
    with pytest.raises(ValueError, match="range of NumPy's microseconds"):
        _ = np.diff(clicks()) < datetime.timedelta.max


def assigned(key, value, dtype):
    x = Ragged.from_list([[0]], dtype=dtype)
    x[key] = value
    return x.values


# Each puts one time into an array of this dtype.
STORES = {
    "from_list": lambda time, dtype: Ragged.from_list([[], [time]], dtype=dtype).values,
    "from_list of rows": lambda time, dtype: Ragged.from_list([[[time]]], dtype=dtype, levels=1).values[0],
    "from_list of arrays": lambda time, dtype: Ragged.from_list([np.array([time], object)], dtype=dtype).values,
    "astype": lambda time, dtype: Ragged.from_list([[time]]).astype(dtype).values,
    "to_padded": lambda time, dtype: Ragged.from_list([[], [0]], dtype=dtype).to_padded(time)[0],
    "full_like": lambda time, dtype: np.full_like(Ragged.from_list([[0]]), time, dtype).values,
    "x[0, 0] =": lambda time, dtype: assigned((0, 0), time, dtype),
    "x[0] =": lambda time, dtype: assigned(0, [time], dtype),
    "x[:] =": lambda time, dtype: assigned(slice(None), Ragged.from_list([[time]]), dtype),
}


@pytest.mark.parametrize("store", STORES.values(), ids=list(STORES))
class TestStoringTimes:
    @pytest.mark.parametrize("count", [1, -1, 1000, NAT, NAT + 1, 2**63 - 1])
    @pytest.mark.parametrize(("kind", "dtype"), [("Timestamp", "M8[ns]"), ("Timedelta", "m8[ns]")])
    def test_pandas_nanoseconds_and_nat_are_kept(self, store, kind, dtype, count):
        time = getattr(pytest.importorskip("pandas"), kind)(count)
        assert_array_equal(store(time, dtype), np.array([count]).view(dtype), strict=True)

    @pytest.mark.parametrize("count", [1, 1000])
    def test_pandas_utc_is_read_and_another_zone_is_refused(self, store, count):
        time = pytest.importorskip("pandas").Timestamp(count, tz="Asia/Tokyo")
        with pytest.raises(ValueError, match=r"not in UTC.*astimezone\(datetime.timezone.utc\)"):
            store(time, "M8[ns]")
        assert store(time.astimezone(datetime.timezone.utc), "M8[ns]").view(np.int64) == [count]

    @pytest.mark.parametrize("form", [lambda time: time, datetime.datetime.isoformat])
    def test_pythons_utc_is_read_and_another_zone_is_refused(self, store, form):
        time = datetime.datetime(2024, 3, 1, 8, tzinfo=datetime.timezone(datetime.timedelta(hours=9)))
        with pytest.raises(ValueError, match=r"not in UTC.*replace\(tzinfo=None\)"):
            store(form(time), "M8[s]")
        assert store(form(time.replace(tzinfo=None)), "M8[s]") == np.datetime64("2024-03-01T08")
        assert store(form(time.astimezone(datetime.timezone.utc)), "M8[s]") == np.datetime64("2024-02-29T23")

    @pytest.mark.parametrize("form", [str, np.datetime64])
    def test_the_year_9999_does_not_become_1816(self, store, form):
        with pytest.raises(ValueError, match="9999-12-31 is beyond the range of nanoseconds"):
            store(form("9999-12-31"), "M8[ns]")
        assert store(form("9999-12-31"), "M8[us]").tolist() == [datetime.datetime(9999, 12, 31)]

    @pytest.mark.parametrize(
        ("time", "kind"),
        [
            (datetime.datetime.max, "M8"),
            (datetime.datetime(2262, 4, 12), "M8"),
            (datetime.datetime(1677, 9, 21), "M8"),
            (datetime.timedelta(200_000), "m8"),
            (datetime.timedelta(106_752), "m8"),
            (datetime.timedelta(-106_752), "m8"),
        ],
    )
    def test_a_time_that_would_wrap_round_is_refused(self, store, time, kind):
        with pytest.raises(ValueError, match="range of nanoseconds"):
            store(time, f"{kind}[ns]")
        assert store(time, f"{kind}[us]").tolist() == [time]


@pytest.mark.parametrize(
    "there_and_back",
    [
        lambda x: Ragged.from_padded(x.to_padded(np.datetime64("NaT")), x.lengths),
        lambda x: Ragged.from_list(x.to_list()),
        lambda x: Ragged.from_list(x.tolist(), dtype=x.dtype),
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: x.astype(np.int64).astype(x.dtype),
    ],
)
def test_conversions_keep_every_date(there_and_back):
    result = there_and_back(clicks())
    assert result.lod == clicks().lod
    assert_array_equal(result.values, clicks().values, strict=True)


@pytest.mark.parametrize("call", [np.sum, np.nansum, np.std, cuseq.softmax, lambda x: cuseq.rolling(x, 2, "sum")])
def test_what_has_no_meaning_says_how_to_get_numbers(host, call):
    with pytest.raises(TypeError, match=r"not datetime64\[s\]; subtract a date"):
        call(clicks())


def test_a_gpu_cannot_hold_them(gpu):
    with pytest.raises(TypeError, match=r"datetime64\[s\] values cannot move to cuda"):
        clicks().to_device(gpu.name)
