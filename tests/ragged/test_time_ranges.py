"""Dates and durations at the ends of their range are right, by Python's integers, or are refused. None wraps round."""

import datetime
import itertools
import operator
import zoneinfo
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cuseq
from cuseq import Ragged, paddle

pytestmark = pytest.mark.filterwarnings("error")

NAT = -(2**63)
LARGEST = 2**63 - 1
EDGES = [-LARGEST, -(2**62), -(2**32), -3, 0, 1, 2**32 - 1, 2**62, LARGEST]
NANOSECONDS = {"W": 604_800 * 10**9, "D": 86_400 * 10**9, "7s": 7 * 10**9, "3s": 3 * 10**9, "us": 1000, "ns": 1}


def of_counts(sequences, dtype):
    return Ragged.from_list([np.array(counts, np.int64).view(dtype) for counts in sequences])


def counts(times):
    return times.astype(np.int64).tolist()


def assert_exact_or_refused(call, expected):
    if all(abs(count) <= LARGEST for count in expected):
        assert counts(call().ravel()) == expected
    else:
        with pytest.raises(ValueError, match="beyond the range"):
            call()


def nanoseconds():
    return Ragged.from_list([["2024-03-01", "2024-03-05"], []], dtype="M8[ns]")


def alone(time):
    return Ragged(np.array([time]), [0, 1, 1])


# Two units


@pytest.mark.parametrize("kind", "Mm")
@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(NANOSECONDS, 2)))
def test_a_change_of_unit_is_exact_or_refused(kind, source, target):
    last = min(LARGEST * NANOSECONDS[target] // NANOSECONDS[source], LARGEST - 1)
    for count in [*EDGES, last, last + 1, -last]:
        x = of_counts([[count, NAT]], f"{kind}8[{source}]")
        expected = count * NANOSECONDS[source] // NANOSECONDS[target]
        assert_exact_or_refused(lambda x=x: x.astype(f">{kind}8[{target}]")[0, :1], [expected])
    assert np.isnat(x[:, 1:].astype(f"{kind}8[{target}]")).all()


def test_months_follow_the_calendar():
    months = Ragged.from_list([["1677-10", "2024-03", "NaT"]], dtype="M8[M]")
    expected = np.array(["1677-10-01", "2024-03-01", "NaT"], "M8[ns]")
    assert_array_equal(months.astype("M8[ns]").values, expected, strict=True)
    assert np.array_equal(months.astype("M8[ns]").astype("M8[M]"), months, equal_nan=True)
    assert (months > np.datetime64("2024-02-29", "W")).tolist() == [[False, True, False]]
    with pytest.raises(ValueError, match="1677-09-01 is beyond"):
        (months - 1).astype("M8[ns]")
    with pytest.raises(TypeError, match="months and years differ in length"):
        nanoseconds() + np.timedelta64(1, "M")


@pytest.mark.parametrize("text", ["1677-09-21T00:12:43.145224192", "2262-04-11T23:47:16.854775808", "9999-12-31"])
def test_text_just_beyond_the_range_is_refused(text):
    with pytest.raises(ValueError, match="beyond the range of nanoseconds"):
        Ragged.from_list([[text, "2000-01-01T00:00:00.000000001"]]).astype("M8")


def test_text_at_the_ends_of_the_range_is_read():
    ends = Ragged.from_list([["1677-09-21T00:12:43.145224193", "2262-04-11T23:47:16.854775807Z", "NaT"]])
    assert counts(ends.astype("M8[ns]")) == counts(ends.astype(bytes).astype("M8[ns]")) == [[-LARGEST, LARGEST, NAT]]


# Each takes a Ragged of two sequences, and one date.
MEETINGS = {
    "<": operator.lt,
    "== on the left": lambda x, time: np.equal(time, x),
    "in": lambda x, time: np.array(time in x),
    "-": operator.sub,
    "one for each sequence": lambda x, time: x > [[time], [time]],
    "maximum": np.maximum,
    "clip": lambda x, time: x.clip(max=time),
    "clip to both": lambda x, time: np.clip(x, x.min(), time),
    "where": lambda x, time: np.where(x > x.min(), x, time),
    "isin": np.isin,
    "isin a list": lambda x, time: np.isin(x, [time, x.max()]),
    "prepend": lambda x, time: np.diff(x, prepend=time),
    "append": lambda x, time: np.diff(x, append=[[time], [time]]),
    "concatenate": lambda x, time: np.concatenate([x, alone(time)]),
    "concatenate rows": lambda x, time: np.concatenate([alone(time), x], axis=1),
    "concatenate to a dtype": lambda x, time: np.concatenate([alone(time)], dtype=x.dtype),
    "from_list of arrays": lambda x, time: Ragged.from_list([x[0], np.array([time])]),
    "from_list of scalars": lambda x, time: Ragged.from_list([[x.min(), np.datetime64(time)]]),
    "array_equal": lambda x, time: np.array(np.array_equal(x[:, 1:], alone(time))),
    "to_padded": lambda x, time: x.to_padded(time),
    "sequence_pad": lambda x, time: paddle.sequence_pad(x[..., None][..., [0, 0]], [time, time])[0],
    "sequence_pool": lambda x, time: paddle.sequence_pool(x, "max", time),
}


@pytest.mark.parametrize("meet", MEETINGS.values(), ids=list(MEETINGS))
@pytest.mark.parametrize("form", [np.datetime64, str, datetime.date.fromisoformat])
def test_wherever_two_units_meet(meet, form):
    with pytest.raises(ValueError, match=r"9999-12-31 is beyond the range of nanoseconds"):
        meet(nanoseconds(), form("9999-12-31"))
    found = meet(nanoseconds(), form("2024-03-05")).ravel()
    assert_array_equal(found, meet(nanoseconds(), np.datetime64("2024-03-05", "ns")).ravel(), strict=True)


def test_a_fine_operand_does_not_wrap_coarse_values():
    with pytest.raises(ValueError, match="9999-12-31 is beyond the range of nanoseconds"):
        alone(np.datetime64("9999-12-31")) + np.timedelta64(1, "ns")


def test_out_may_have_another_unit():
    x = nanoseconds()
    days = x.astype("M8[D]")
    np.add(days, np.timedelta64(1, "D"), out=x, where=days > days.min())
    expected = np.array(["2024-03-01", "2024-03-06"], "M8[ns]")
    assert_array_equal(x.values, expected, strict=True)
    with pytest.raises(ValueError, match="beyond the range of nanoseconds"):
        np.add(days, np.timedelta64(10**6, "D"), out=x)
    assert_array_equal(x.values, expected)


def test_a_zone_that_only_agrees_with_utc_in_winter_is_refused():
    winter = datetime.datetime(2024, 3, 2)
    assert (nanoseconds() < winter.replace(tzinfo=zoneinfo.ZoneInfo("UTC"))).tolist() == [[True, False], []]
    with pytest.raises(ValueError, match="not in UTC"):
        _ = nanoseconds() < winter.replace(tzinfo=zoneinfo.ZoneInfo("Europe/London"))


def in_tokyo():
    pa = pytest.importorskip("pyarrow")
    table = pa.table({"key": [1, 1], "time": pa.array([0, 7200], pa.timestamp("s", "Asia/Tokyo"))})
    return cuseq.Batch.group_by(table, "key")["time"]


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x + np.timedelta64(1, "ms"),
        lambda x: x.astype("M8[us]"),
        lambda x: x.clip(x.min()),
        lambda x: np.concatenate([x, x], axis=1),
        lambda x: cuseq.rolling(x, 2, "mean"),
        lambda x: Ragged(np.median(x, axis=1), [0, 1]),
        np.sort,
        lambda x: Ragged.from_list(x.to_list()),
        lambda x: x[..., None].max(axis=2),
        lambda x: np.sort(x[..., None], axis=2)[..., 0],
        lambda x: np.take_along_axis(x, x.argsort(), 1),
        lambda x: x - (x - x.min(axis=1, keepdims=True)),
        lambda x: cuseq.rolling(x, 2, "max"),
    ],
)
def test_results_keep_the_zone_of_a_batchs_field_and_no_other(change):
    zoned = in_tokyo()
    for x, zone in ((zoned, "Asia/Tokyo"), (of_counts([[0, 7200]], "M8[s]"), None)):
        assert cuseq.Batch({"time": change(x)}).to_arrow()["time"].type.value_type.tz == zone


def test_a_field_that_has_a_zone_takes_timestamps_in_any():
    x = in_tokyo()
    one_in_utc = datetime.datetime(1970, 1, 1, 10, tzinfo=zoneinfo.ZoneInfo("Asia/Tokyo"))
    assert (x > one_in_utc).tolist() == [[False, True]]
    x[0, 0] = one_in_utc
    assert counts(x) == [[3600, 7200]]


@pytest.mark.parametrize("name", sorted(MEETINGS.keys() - {"from_list of scalars"}))  # which are NumPy's own
@pytest.mark.parametrize("text", ["1970-01-01T10:00+09:00", "1969-12-31T21:30:00-03:30", "1970-01-01T01:00:00+00:00"])
def test_a_zoned_field_meets_any_offset_and_no_time_that_lacks_one(name, text):
    meet, x = MEETINGS[name], Ragged(in_tokyo().values, [0, 2, 2])
    expected = meet(x, np.datetime64(3600, "s")).ravel()
    aware = datetime.datetime.fromisoformat(text)
    for time in (text, aware):
        assert_array_equal(meet(x, time).ravel(), expected)
    for time in ("1970-01-01T10:00", aware.replace(tzinfo=None), aware.date()):
        with pytest.raises(ValueError, match="no time zone, so beside timestamps in Asia/Tokyo"):
            meet(x, time)


@pytest.mark.parametrize("unit", "DWMY")
def test_local_timestamps_are_not_cut_down_to_the_days_of_utc(unit):
    with pytest.raises(ValueError, match="Asia/Tokyo are held in UTC"):
        in_tokyo().astype(f"M8[{unit}]")


def test_the_days_of_a_field_in_utc_are_plain_dates():
    pa = pytest.importorskip("pyarrow")
    x = cuseq.Batch.from_arrow({"time": pa.array([[90_000]], pa.list_(pa.timestamp("s", "UTC")))})["time"]
    assert x.astype("M8[D]").to_arrow().to_pylist() == [[datetime.date(1970, 1, 2)]]
    assert (x > "1970-01-02").all()


@pytest.mark.parametrize("count", [1e30, -np.inf, 2**63 + 5])
def test_a_count_that_does_not_fit_is_refused(count):
    with pytest.raises(ValueError, match="beyond the range"):
        Ragged.from_list([[count]]).astype("m8[s]")


def test_a_duration_is_not_taken_for_a_date():
    with pytest.raises(TypeError, match="add or subtract a date"):
        Ragged.from_list([[np.datetime64("2020-01-01"), np.timedelta64(1, "D")]])
    with pytest.raises(TypeError, match="add or subtract a date"):
        nanoseconds().astype("m8[s]")


# Arithmetic


def test_operators_are_exact_or_refused():
    for a, b in itertools.product(EDGES, EDGES):
        x, y = of_counts([[a]], "m8[ns]"), of_counts([[b]], "m8[ns]")
        assert_exact_or_refused(lambda x=x, y=y: x + y, [a + b])
        assert_exact_or_refused(lambda x=x, y=y: x - y, [a - b])
        assert_exact_or_refused(lambda x=x, b=b: x * b, [a * b])
        pair = of_counts([[b, a], []], "M8[ns]")
        assert_exact_or_refused(lambda pair=pair: np.diff(pair), [a - b])
        assert_exact_or_refused(lambda pair=pair: np.diff(Ragged(pair.values[None], [0, 1])), [a - b])


def test_nat_is_no_overflow():
    x = of_counts([[NAT, LARGEST]], "m8[s]")
    assert counts(x - x) == counts(x * 0) == [[NAT, 0]]
    assert counts(x * np.nan) == [[NAT, NAT]]


def test_a_refused_update_changes_nothing():
    x = of_counts([[1, LARGEST]], "m8[s]")
    with pytest.raises(ValueError, match=r"beyond the range of timedelta64\[s\]"):
        x += x
    assert counts(x) == [[1, LARGEST]]


def test_the_mean_of_200_times_1000_days(host):
    x = Ragged.from_list([np.full(200, np.timedelta64(1000, "D"), "m8[ns]")])
    wide = Ragged(x.values[None], [0, 1])
    for means in (x.mean(), x.mean(axis=1), cuseq.rolling(x, 200, "mean"), wide.mean(axis=2), wide.mean(axis=(1, 2))):
        assert (means == np.timedelta64(1000, "D")).all()
    for each in (x, wide):
        for total in (np.sum, np.nansum, np.cumsum):
            with pytest.raises(ValueError, match=r"a sum of these durations is beyond.*timedelta64\[us\]"):
                total(each, axis=-1)
    assert x.astype("m8[us]").sum() == np.timedelta64(200_000, "D")


def test_sums_and_means_are_exact_or_refused(host):
    for three in np.random.default_rng(0).choice(EDGES, (100, 3)).tolist():
        x = of_counts([three], "m8[ns]")
        windows = [three[:1], three[:2], three[1:]]
        assert_exact_or_refused(lambda x=x: x.sum(axis=1), [sum(three)])
        assert_exact_or_refused(lambda x=x: x.cumsum(axis=1), list(itertools.accumulate(three)))
        assert_exact_or_refused(lambda x=x: cuseq.rolling(x, 2, "sum"), list(map(sum, windows)))
        assert counts(x.mean(axis=1)) == [int(Fraction(sum(three), 3))]
        assert counts(cuseq.rolling(x, 2, "mean")) == [[int(Fraction(sum(each), len(each))) for each in windows]]
        assert counts(of_counts([three], "M8[ns]").mean(axis=1)) == [sum(three) // 3]


def test_a_sum_with_nat_is_nat_however_large(host):
    assert counts(of_counts([[LARGEST, NAT, LARGEST], [1]], "m8[ns]").sum(axis=1)) == [NAT, 1]


@pytest.mark.parametrize("middle", [np.median, np.mean, np.nanmean, lambda x, axis: np.quantile(x, 0.5, axis)])
def test_midway_between_1700_and_2200(host, middle):
    first, last = datetime.datetime(1700, 1, 1), datetime.datetime(2200, 1, 1)
    x = Ragged.from_list([[first, last], []], dtype="M8[ns]")
    assert middle(x, axis=1).astype("M8[us]").tolist() == [first + (last - first) / 2, None]


def test_quantiles_of_the_widest_spans(host):
    pairs = list(itertools.combinations_with_replacement(EDGES, 2))
    x = of_counts(pairs, "m8[ns]")
    assert counts(np.median(x, axis=1)) == [int(Fraction(a + b, 2)) for a, b in pairs]
    for q in (0, 0.25, 0.75, 1):
        for found, (a, b) in zip(counts(np.quantile(x, q, axis=1)), pairs, strict=True):
            assert abs(found - a - (b - a) * Fraction(q)) <= 1 + (b - a) / 2**53  # the weight is a float


@pytest.mark.parametrize("kind", "Mm")
def test_nanmean_skips_nat(host, kind):
    x = of_counts([[2, NAT, 6], [NAT], []], f"{kind}8[s]")
    assert_array_equal(np.nanmean(x, axis=1), np.array([4, NAT, NAT]).view(x.dtype), strict=True)
    assert counts(np.nanmean(x)) == 4
    assert counts(x.mean(axis=1)) == [NAT] * 3


def test_nansum_skips_nat(host):
    assert counts(np.nansum(of_counts([[2, NAT, 6], [NAT], []], "m8[s]"), axis=1)) == [8, 0, 0]


def test_the_rolling_mean_of_padded_dates(host):
    padded = np.array([[2, 6], [4, 9]]).view("M8[s]")[..., None]
    assert counts(cuseq.rolling(padded, 2, "mean", lengths=[2, 1])[..., 0]) == [[2, 4], [4, 0]]


@pytest.mark.parametrize("count", [2**61, -(2**61)])
@pytest.mark.parametrize(
    ("scale", "fits", "overflows"),
    [(np.multiply, 3, 4), (np.multiply, -2.0, -4.0), (np.true_divide, 0.5, -0.25), (np.floor_divide, 0.5, 0.125)],
)
def test_scaling_a_duration_up_to_the_edge(count, scale, fits, overflows):
    x = Ragged(np.array([1, count, "NaT"], "m8[ns]"), [0, 3])
    np.testing.assert_array_equal(scale(x, fits).values, scale(x.values, fits), strict=True)
    for factor in (overflows, x.with_values(np.array([1, overflows, 0]))):
        with pytest.raises(ValueError, match="beyond the range"):
            scale(x, factor)
