"""The reductions, scans and row copies of every build, on several threads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cuseq
from cuseq import Ragged
from cuseq._ops import segment
from cuseq._ops.table import forced
from tests.ragged.test_along import FUNCTIONS, with_gaps
from tests.ragged.test_along import check as check_function
from tests.segment.loops import OPERATIONS, apply, check, flat, sample
from tests.segment.test_rolling import check as check_rolling

pytestmark = pytest.mark.usefixtures("build")
# Around a vector and a block.
LENGTHS = [0, *range(1, 19), 31, 32, 33, 64, 65, 0, 1023, 1024, 1025, 2049, 3]
MANY = np.random.default_rng(0).integers(0, 12, 30_000)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("shape", [(), (3,), (35,)])
def test_parts_of_vectors_and_blocks(cpu, on_threads, operation, dtype, shape):
    with forced("segment_cpu"):  # or NumPy would sort lengths like these
        on_threads(3, check, cpu, operation, sample(sum(LENGTHS), shape, dtype, operation), LENGTHS)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("shape", [(), (3,)])
def test_nan_and_infinities_anywhere(cpu, operation, shape):
    generator = np.random.default_rng(0)
    values = sample(sum(LENGTHS), shape, np.float32, operation)
    positions = np.cumsum(LENGTHS)[1:] - generator.integers(1, np.maximum(LENGTHS[1:], 1) + 1)
    values[positions] = generator.choice([np.nan, np.inf, -np.inf], values[positions].shape)
    check(cpu, operation, values, LENGTHS)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_results_do_not_depend_on_the_threads(on_threads, operation):
    x = Ragged.from_lengths(np.random.default_rng(0).standard_normal(MANY.sum(), np.float32), MANY)
    alone, *others = (flat(on_threads(count, apply, operation, x)).tobytes() for count in (1, 2, 7))
    assert others == [alone, alone]


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("shape", [(), (3,)])
def test_numpys_functions_on_parts_of_vectors_and_blocks(cpu, on_threads, name, shape):
    on_threads(3, check_function, cpu, name, with_gaps(LENGTHS, shape))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_every_rank_of_awkward_orders(cpu, dtype):
    rising, generator = np.arange(150), np.random.default_rng(0)
    ends = (np.finfo if np.dtype(dtype).kind == "f" else np.iinfo)(dtype)
    orders = [rising, rising[::-1], abs(rising - 75), rising % 3, rising > 140, generator.permutation(rising)]
    orders.append(np.array([ends.min, ends.max], dtype)[generator.integers(0, 2, 150)])
    block = np.stack([order.astype(dtype) for order in orders])
    x, ordered = Ragged.from_padded(block, [150] * len(block)), np.sort(block)
    for rank in rising:
        found = segment.select(x.values, x.lod, "select", np.full((1, len(x)), rank))
        assert_array_equal(found[0].T, ordered[:, [rank, min(rank + 1, 149)]], strict=True)


@pytest.mark.parametrize(("operation", "dtype"), [("sum", "i8"), ("mean", "f4"), ("min", "i4"), ("max", "f8")])
@pytest.mark.parametrize("shape", [(), (19,)])
def test_rolling_windows(cpu, operation, dtype, shape):
    check_rolling(cpu, with_gaps([0, 4, 5, 6, 23], shape, dtype).values, [0, 4, 5, 6, 23], 5, operation)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_variance(cpu, shape):
    x = Ragged.from_lengths(sample(sum(LENGTHS), shape, np.float64) + 1e9, LENGTHS)
    expected = [sequence.var(axis=0) if len(sequence) else np.full(shape, np.nan) for sequence in x]
    assert_allclose(x.var(axis=1), expected, rtol=1e-9)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99, 1])
def test_any_and_all_of_rare_and_common_flags(on_threads, share):
    counts = np.random.default_rng(0).integers(1, 256, MANY.sum(), np.uint8)
    counts[np.random.default_rng(1).random(MANY.sum()) >= share] = 0
    x, true = Ragged.from_lengths(counts.view(bool), MANY), Ragged.from_lengths(counts > 0, MANY).sum(axis=1)
    assert_array_equal(on_threads(3, x.any, 1), true > 0)
    assert_array_equal(on_threads(3, x.all, 1), true == MANY)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp_to_a_few_units_in_the_last_place(dtype):
    gaps = np.linspace(0, 0.99 * np.log(np.finfo(dtype).tiny), 5000).astype(dtype)
    x = Ragged.from_lengths(np.stack([0 * gaps, gaps], axis=1).ravel(), [2] * len(gaps))
    exact = (1 / (1 + np.exp(-gaps.astype(np.longdouble)))).astype(dtype)
    assert_allclose(cuseq.softmax(x).values[1::2], exact, rtol=3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "M8[s]", "c16", "S3", "U7", "i4,f8"])
def test_rows_of_any_size_are_copied_on_threads(on_threads, dtype):
    generator, dtype = np.random.default_rng(0), np.dtype(dtype)
    values = generator.integers(1, 60, (MANY.sum(), dtype.itemsize), np.uint8).view(dtype)[:, 0]
    x, index = Ragged.from_lengths(values, MANY), generator.permutation(len(values))
    assert on_threads(3, cuseq.gather_rows, values, index).tobytes() == values[index].tobytes()
    assert cuseq.scatter_rows(values[index], index).tobytes() == values.tobytes()
    for side, kept in (("right", np.arange(12) < MANY[:, None]), ("left", np.arange(12)[::-1] < MANY[:, None])):
        expected = np.zeros(kept.shape, dtype)
        expected[kept] = values
        assert x.to_padded(np.zeros((), dtype), width=12, side=side).tobytes() == expected.tobytes()
        assert Ragged.from_padded(expected, MANY, side=side).values.tobytes() == values.tobytes()
        expected[~kept] = values[0]
        assert on_threads(3, x.to_padded, values[0, ...], width=12, side=side).tobytes() == expected.tobytes()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("lengths", [MANY, np.array([3, 150_000, 0, 7])])
def test_time_major_order_on_threads(on_threads, lengths, reverse):
    x = Ragged.from_lengths(np.arange(lengths.sum()), lengths)
    steps = np.repeat(x.offsets[1:] - 1, lengths) - x.values if reverse else x.values - x.offsets[:-1].repeat(lengths)
    expected = np.lexsort([-lengths.repeat(lengths), steps])
    assert_array_equal(on_threads(3, cuseq.to_time_major, x, reverse=reverse), expected)
    assert_array_equal(on_threads(3, cuseq.from_time_major, expected, x.lod, reverse=reverse).values, x.values)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "f2", "f4", "f8", "c8", "c16", "M8[ms]", "m8[D]"])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_differences_of_any_type_on_threads(on_threads, dtype, shape):
    generator = np.random.default_rng(0)
    values = (generator.integers(-1, 2, (MANY.sum(), *shape)) * 30_100).astype(dtype)
    if values.dtype.kind in "Mm":
        values[::7] = "NaT"
    elif values.dtype.kind == "c":
        values.imag = generator.random(values.shape)
    x = Ragged.from_lengths(values, MANY)
    expected = np.diff(values, axis=0)[np.diff(x.segment_ids()) == 0]
    with forced("segment_cpu"):
        assert_array_equal(on_threads(3, np.diff, x, axis=1).values, expected, strict=True)


@pytest.mark.parametrize("dtype", ["M8[ns]", "m8[ns]"])
@pytest.mark.parametrize("shape", [(), (2,)])
def test_means_of_times_across_their_whole_range(on_threads, dtype, shape):
    lengths = MANY[:300]
    counts = np.random.default_rng(0).integers(1 - 2**63, 2**63, (lengths.sum(), *shape))
    x = Ragged.from_lengths(counts.view(dtype), lengths)
    exact = Ragged.from_lengths(counts, lengths)

    def mean(rows):
        total = rows.astype(object).sum(axis=0, keepdims=True)
        return (total // len(rows) if dtype[0] == "M" else abs(total) // len(rows) * np.sign(total))[0]

    assert_array_equal(x.mean(axis=1).view("i8")[lengths > 0], [mean(rows) for rows in exact if len(rows)])
    windows = [mean(rows[max(stop - 3, 0) : stop]) for rows in exact for stop in range(1, len(rows) + 1)]
    assert_array_equal(cuseq.rolling(x, 3, "mean").values.view("i8"), windows)


def test_one_row_for_each_sequence_is_repeated_on_threads(on_threads):
    x = Ragged.from_lengths(np.zeros(MANY.sum(), np.int64), MANY)
    each = np.arange(len(MANY))
    assert_array_equal(on_threads(3, np.add, x, each[:, None]).values, each.repeat(MANY))
