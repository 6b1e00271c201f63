"""Short sequences of single numbers, which the kernels reduce several at a time."""

import numpy as np
import pytest

from cuseq import Ragged
from cuseq._ops.table import forced
from tests.segment.loops import check, sample

pytestmark = pytest.mark.usefixtures("build")
every_operation = pytest.mark.parametrize("operation", ["sum", "mean", "min", "max", "argmin", "argmax"])


def mostly_short(seed):
    generator = np.random.default_rng(seed)
    around_the_reads = [15, 16, 17, 18, 31, 32, 33, 34, 48, 49, 100, 600]
    return generator.permutation(np.concatenate([generator.integers(0, 10, 250), around_the_reads * 3]))


@every_operation
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_against_a_loop(cpu, operation, dtype):
    lengths = mostly_short(0)
    check(cpu, operation, sample(lengths.sum(), (), dtype, operation), lengths.tolist())


@pytest.mark.parametrize("length", [1, 16, 17, 18, 32])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_an_extreme_at_every_position_of_equal_neighbours(length, dtype):
    positions = np.arange(100) % length
    x = Ragged.from_padded((np.arange(length) >= positions[:, None]).astype(dtype), [length] * 100)
    assert x.argmax(axis=1).tolist() == (-x).argmin(axis=1).tolist() == positions.tolist()


@every_operation
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("odd_values", [[], [0.0, -0.0], [np.inf, -np.inf], [np.nan, -np.nan, np.inf, -np.inf]])
def test_a_sequence_has_the_same_bits_alone(operation, dtype, odd_values):
    generator, lengths = np.random.default_rng(1), mostly_short(1)
    values = generator.standard_normal(lengths.sum()).astype(dtype)
    if odd_values:
        is_odd = generator.random(len(values)) < (0.9 if 0 in odd_values else 0.03)
        values[is_odd] = generator.choice(odd_values, is_odd.sum())
    x = Ragged.from_lengths(values, lengths)
    alone = [getattr(x[number : number + 1], operation)(axis=1) for number in range(len(x))]
    assert getattr(x, operation)(axis=1).tobytes() == np.concatenate(alone).tobytes()


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16", "uint32", "uint64", ">u8"])
@pytest.mark.parametrize("operation", ["sum", "prod", "min", "max", "argmin", "argmax"])
def test_narrow_and_unsigned_integers_run_on_the_signed_kernels(cpu, operation, dtype):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    lists = [[low, high, high // 2 + 1], [], [high, high], [low], [high // 2, high // 2 + 1, 1]]
    is_summed_as_int64 = operation in ("sum", "prod") and np.dtype(dtype).kind != "u"
    with forced("segment_cpu" if is_summed_as_int64 else "segment_signed"):
        found = getattr(Ragged.from_list(lists, dtype=dtype), operation)(axis=1)
    empty = {"sum": 0, "prod": 1, "min": high, "max": low}.get(operation, -1)
    expected = [getattr(np.array(each, dtype), operation)() if each else empty for each in lists]
    assert found.tolist() == list(map(int, expected))
    assert found.dtype == expected[0].dtype
